"""brat's standoff files: each document is a .txt file, and its annotations are in the .ann file beside it."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from kg.errors import InputError
from pipeline.readers import paths
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.encodings import open_text
from pipeline.readers.formats.gathered import Gathered, Gathering
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import UnreadableError
from pipeline.readers.tables import Table

_MENTION = re.compile(r"(T\S*)\s+(\S+)\s+(\d+ \d+(?:;\d+ \d+)*)(?:\s(.*))?")
_LINK = re.compile(r"N\S*\s+\S+\s+(\S+)\s+(\S+).*")
_LEFT_OUT = re.compile(r"([REAM#]\S*|\*)\s.*|\s*")  # Relations, events, attributes, notes and equivalences.


def open_collection(source: str, encoding: str | None) -> Table:
    """A record's line is its document's number."""
    syntax = Gathered("a row for each document", gather=lambda: _documents(source, encoding))
    return Table(source, syntax, names=("id", "text", "spans"))


def fits(sample: Sample) -> bool:
    return isinstance(sample.table.syntax, Gathered)


def read(sample: Sample) -> Table:
    if not fits(sample):
        raise InputError(f"{sample.table.path} is not brat's.\nGive the folder that holds the .txt and .ann files.")
    return sample.table


def _documents(source: str, encoding: str | None) -> Iterator[Gathering]:
    """A text without an .ann file is unlabelled."""
    files = set(paths.files_of(source))
    folder = posixpath.dirname(source) if source in files else source
    for number, stem in enumerate(sorted({path[:-4] for path in files}), 1):
        name = stem.removeprefix(folder).lstrip("/")
        try:
            if f"{stem}.txt" not in files:
                raise UnreadableError("an .ann file without its .txt")
            text, label = _text_of(f"{stem}.txt", encoding), ""
            if f"{stem}.ann" in files:
                text, label = _annotated(text, _text_of(f"{stem}.ann", encoding))
            yield number, [name, text, label], ""
        except UnreadableError as error:
            yield number, [name], str(error)


def _text_of(path: str, encoding: str | None) -> str:
    try:
        return b"".join(open_text(path, None, encoding)[0].blocks(1 << 20)).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnreadableError("bytes that aren't valid in the file's encoding; see --encoding") from error


def _annotated(text: str, annotations: str) -> tuple[str, str]:
    """The text as its offsets count it, and its spans."""
    mentions, links = [], dict[str, list[str]]()
    for line in re.split(r"\r?\n", annotations):
        if mention := _MENTION.fullmatch(line):
            mentions.append((mention[1], mention[2], list(map(int, re.split("[ ;]", mention[3]))), mention[4] or ""))
        elif link := _LINK.fullmatch(line):
            links.setdefault(link[1], []).append(link[2])
        elif not _LEFT_OUT.fullmatch(line):
            raise UnreadableError(f"its .ann file has the line {line[:40]!r}")
    # Windows may have added carriage returns after the offsets were counted.
    text = max(
        [text.replace("\r\n", "\n"), text],
        key=lambda spelling: sum(spelling[ends[0] : ends[-1]] == words for _, _, ends, words in mentions),
    )
    spans = [
        span | {"type": kind, "ids": links.get(name, [])}
        for name, kind, ends, words in mentions
        for span in _fragments(text, ends, words)
    ]
    return text, to_cell(spans)


def _fragments(text: str, ends: list[int], words: str) -> Iterator[dict[str, Any]]:
    """A mention in several parts is a span for each, unless only white space, such as a line end, lies between."""
    if not any(text[end:start].strip() for end, start in zip(ends[1::2], ends[2::2], strict=False)):
        yield {"start": ends[0], "end": ends[-1], "text": words or text[ends[0] : ends[-1]]}
        return
    for start, end in zip(ends[::2], ends[1::2], strict=True):
        yield {"start": start, "end": end, "text": words[: end - start] or text[start:end]}
        words = words[end - start + 1 :]
