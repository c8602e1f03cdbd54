"""NER rows that are tokens with a tag each."""

import re
import unicodedata
from functools import lru_cache

from pipeline.readers.datasets.spans import Span
from pipeline.readers.datasets.values import join, strings_in
from pipeline.readers.formats.syntax import UnreadableError

# A type may have spaces in it, but what follows one is no other tag.
TAG = re.compile(r"O|([BIMESLU])(?:[-_](\S+(?: (?!O\b|[BIMESLU][-_])\S+)*))?|(\S+)[-_]([BIMES])")
OPENING, CLOSING = ("B", "S", "U"), ("E", "S", "L", "U")
_BARE_TYPE = re.compile(r"[^\W\d][\w./-]*")
_UNTYPED = "ENTITY"


def items_of(cell: str) -> list[str]:
    """Tokens or tags, as a list or between spaces. `[ 1 9 ]` is four characters, though numpy prints lists so."""
    listed = None if re.fullmatch(r"\[( \S)+", cell) else strings_in(cell)
    return re.split("[ \x02]+", cell.strip(" ")) if listed is None else listed


def looks_tagged(label: str) -> bool:
    tags = re.findall(r"""[^\s\x02\[\],"']+""", label[:2000].rpartition(" ")[0] if len(label) > 2000 else label)
    if len(tags) > 1 and re.search(r"""\w \w""", label[:2000]) and label.startswith("["):  # A type with a space.
        tags = strings_in(label) or tags
    typed = any(tag == "O" or len(tag) > 2 for tag in tags)
    are_bare = tags.count("O") > 1 and all(map(_BARE_TYPE.fullmatch, tags))
    return len(tags) > 1 and typed and (are_bare or all(map(TAG.fullmatch, tags)))


def are_numbered(text: str, label: str) -> bool:
    """Whether the label has a number for each token."""
    tags = items_of(label)
    return len(tags) > 1 and all(map(str.isdecimal, tags)) and len(tags) in (len(items_of(text)), len(text))


def read_tagged(text: str, tags: list[str]) -> tuple[str, list[Span] | None]:
    tokens = items_of(text)
    if not tags:
        # With no tags to count by, only single characters between spaces are surely tokens, and not plain text.
        return (join(tokens)[0] if strings_in(text) or all(len(token) == 1 for token in tokens) else text), None
    if len(tokens) != len(tags):
        if len(text) != len(tags):
            raise UnreadableError(f"{len(tokens)} tokens but {len(tags)} tags")
        tokens = list(text)
    text, starts = join(tokens)
    spans: list[Span] = []
    open_type = None
    for token, start, tag in zip(tokens, starts, tags, strict=True):
        if tag == "O":
            open_type = None
            continue
        place, kind = parts_of(tag)
        if place == "?" or (not place and any(parts_of(other)[0] not in ("", "O") for other in tags)):
            raise UnreadableError(f"{tag[:20]!r} is not a tag such as O, B-LOC or I-LOC")
        if kind and (place in OPENING or kind != open_type):
            spans.append({"start": start, "end": start, "type": kind})
        if kind:
            spans[-1]["end"] = start + len(token)
        open_type = None if place in CLOSING else kind
    return text, spans


@lru_cache(maxsize=4096)
def parts_of(tag: str) -> tuple[str, str | None]:
    """Its place in the entity, and the type. The place is "" for a bare type, and "?" for what is no tag."""
    if not (match := TAG.fullmatch(tag)):
        return ("" if _BARE_TYPE.fullmatch(tag) else "?"), tag
    kind = unicodedata.normalize("NFC", match[2] or match[3] or _UNTYPED)
    return ("O", None) if "O" in (tag, kind) else (match[1] or match[4], kind)
