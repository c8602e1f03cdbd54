"""NER rows: from tokens and their tags to a text and its spans."""

import re
from typing import Any

from kg.scripts import unspaced_characters
from pipeline.readers.formats import json_records
from pipeline.readers.formats.syntax import UnreadableError

TAG = re.compile(r"O|[BIMESLU](?:[-_](\S+))?")
_UNTYPED = "ENTITY"


def looks_tagged(label: str) -> bool:
    """Whether a label is a sequence of tags, or a list of spans."""
    if re.match(r'\[\s*(\{.*"start\w*"|\[\s*"?\d+"?\s*,\s*"?\d+"?\s*,)', label):
        return True
    tags = re.findall(r"""[^\s\[\],"']+""", label[:2000].rpartition(" ")[0] if len(label) > 2000 else label)
    typed = any(tag == "O" or len(tag) > 2 for tag in tags)
    return len(tags) > 1 and typed and all(map(TAG.fullmatch, tags))


def read_tagged(text: str, label: str) -> tuple[str, list[dict[str, Any]] | None]:
    """A row's text and spans. `text` and `label` are lists, in JSON or between spaces; or `label` lists the spans."""
    tags = _as_list(label)
    if tags is not None and not any(isinstance(tag, str) for tag in tags):
        return text, [_checked_span(span, text) for span in tags]
    tags = label.split() if tags is None else tags
    tokens = _as_list(text) or re.split("[ \x02]+", text.strip(" "))
    if not all(isinstance(item, str) for item in [*tokens, *tags]):
        raise UnreadableError("tokens and tags must be strings")
    if not tags:
        # With no tags to count by, only single characters between spaces are surely tokens, and not plain text.
        return (_join(tokens)[0] if _as_list(text) or all(len(token) == 1 for token in tokens) else text), None
    if len(tokens) != len(tags):
        if len(text) != len(tags):
            raise UnreadableError(f"{len(tokens)} tokens but {len(tags)} tags")
        tokens = list(text)
    text, starts = _join(tokens)
    spans: list[dict[str, Any]] = []
    open_type = None
    for token, start, tag in zip(tokens, starts, tags, strict=True):
        if not (match := TAG.fullmatch(tag)):
            raise UnreadableError(f"{tag[:20]!r} is not a tag such as O, B-LOC or I-LOC")
        kind = None if tag == "O" else match[1] or _UNTYPED
        if kind and (tag[0] in "BSU" or kind != open_type):
            spans.append({"start": start, "end": start, "type": kind})
        if kind:
            spans[-1]["end"] = start + len(token)
        open_type = None if tag[0] in "ESLU" else kind
    return text, spans


def _join(tokens: list[str]) -> tuple[str, list[int]]:
    """The text, and each token's start in it. Words get spaces between them; characters and Chinese words don't."""
    unspaced, are_words = unspaced_characters(), any(len(token) > 1 for token in tokens)
    parts: list[str] = []
    starts, length = [], 0
    for token in tokens:
        if are_words and token and parts and not unspaced[ord(token[0])] and not unspaced[ord(parts[-1][-1])]:
            parts.append(" ")
            length += 1
        starts.append(length)
        parts += [token] if token else []
        length += len(token)
    return "".join(parts), starts


def _as_list(cell: str) -> list[Any] | None:
    if not re.match(r'\[\s*["{\[\]]', cell):
        return None
    try:
        return json_records.decode(cell)
    except UnreadableError:
        return None


def _checked_span(span: Any, text: str) -> dict[str, Any]:
    try:
        if isinstance(span, dict):
            span = span["start"], span["end"], span.get("type") or span["label"]
        start, end, kind = int(span[0]), int(span[1]), span[2]
    except (KeyError, IndexError, TypeError, ValueError):
        kind = None
    if not isinstance(kind, str) or not 0 <= start < end <= len(text):
        raise UnreadableError("a span needs a start, an end and a type, and must lie within the text")
    return {"start": start, "end": end, "type": kind}
