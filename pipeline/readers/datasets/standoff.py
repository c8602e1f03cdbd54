"""brat's standoff files: each document is a .txt file, and its annotations are in the .ann file beside it.

PubTator: a document's title and abstract, as `900|t|…` and `900|a|…`, and then a line for each mention.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from kg.errors import InputError
from pipeline.readers import paths
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.encodings import open_text
from pipeline.readers.formats.gathered import Gathered, Gathering
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import UnreadableError
from pipeline.readers.tables import Table

_MENTION = re.compile(r"(T\S*)\s+(\S+)\s+(\d+ \d+(?:;\d+ \d+)*)(?:\s(.*))?")
_LINK = re.compile(r"N\S*\s+\S+\s+(\S+)\s+(\S+).*")
_LEFT_OUT = re.compile(r"([REAM#]\S*|\*)\s.*|\s*")  # Relations, events, attributes, notes and equivalences.


def open_brat_collection(source: str, encoding: str | None) -> Table:
    """A record's line is its document's number."""
    syntax = Gathered("a row for each document", gather=lambda: _documents(source, encoding))
    return Table(source, syntax, names=("id", "text", "spans"))


def is_brat(sample: Sample) -> bool:
    return isinstance(sample.table.syntax, Gathered)


def read_brat(sample: Sample) -> Table:
    if not is_brat(sample):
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


_PASSAGE = re.compile(r"(?s)([^\s|]+)\|([a-z])\|(.*)")
_TITLE = re.compile(r"[^\s|]+\|t\|")
_DOCUMENT = re.compile(r'(?m)^"?([^\s|]+)\|t\|.*\n\s*"?\1(\|a\||"?[\t,;])')
_BETWEEN_IDS = re.compile(r"[|+,;]")
_VARIANT = re.compile("Mutation|Variant|SNP")  # One id of these has bars in it: `p|SUB|R|12|H`.


def is_pubtator(sample: Sample) -> bool:
    text = sample.plain_text or "\n".join("\t".join(record.cells) for record in sample.table.sample[:20])
    return bool(_DOCUMENT.search(text))


def read_pubtator(sample: Sample) -> Table:
    table = sample.table
    if sample.plain_text:  # A spreadsheet may have changed the separator, and quoted the passages.
        mention = re.search(r'(?m)^"?[^\s|,;]+([\t,;])"?\d+"?\1"?\d+"?\1', sample.plain_text)
        separator = mention[1] if mention else "\t"
        is_quoted = separator != "\t" or bool(re.search(rb'(?m)^"[^\s|]+\|[ta]\|', table.head))
        table = table.read_as(Delimited(separator, is_quoted))
    return table.gathered("a row for each document", ("id", "text", "spans"), lambda: map(_document, _blocks(table)))


def _blocks(table: Table) -> Iterator[list[Gathering]]:
    """A title starts a document, since not every file has a blank line before it."""
    block: list[Gathering] = []
    for line, cells, fault in table.records():
        while cells and not cells[-1].strip():
            cells.pop()
        if block and cells and _TITLE.match(cells[0]):
            yield block
            block = []
        if cells and not cells[0].startswith("#"):
            block.append((line, cells, fault))
    if block:
        yield block


def _document(block: list[Gathering]) -> Gathering:
    """Its text is the passages with a space between, as the offsets count it. Relations are left out."""
    document_id, passages, spans = block[0][1][0].partition("|")[0], list[str](), []
    for line, cells, fault in block:
        passage = _PASSAGE.fullmatch("\t".join(cells))
        is_mention = len(cells) > 4 and cells[1].strip().isdecimal() and cells[2].strip().isdecimal()
        is_relation = len(cells) > 3 and not cells[1].strip().isdecimal()
        if fault or not (passage or (passages and (is_mention or is_relation))):
            return line, cells, fault or "neither a passage, nor a mention or a relation below one"
        if (passage[1] if passage else cells[0].strip()) != document_id:
            return line, cells, f"a line of another document, within {document_id}"
        if passage:
            passages.append(passage[3])
        elif is_mention:
            start, end, words, kind, written, *_ = (cell.strip() for cell in [*cells[1:], ""])
            parts = map(str.strip, [written] if _VARIANT.search(kind) else _BETWEEN_IDS.split(written))
            ids = [part for part in parts if part not in ("", "-", "-1", "None")]
            spans.append({"start": start, "end": end, "text": words, "type": kind, "ids": ids})
    return block[0][0], [document_id, " ".join(filter(None, passages)), to_cell(spans)], ""
