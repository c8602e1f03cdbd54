"""Layouts whose annotations stand apart from their document's text: brat's and PubTator's."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from kg.errors import InputError
from pipeline.readers import paths
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.encodings import open_text
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import UnreadableError
from pipeline.readers.tables import Gathered, GatheredRecord, Table

_NAMES = ("id", "text", "spans")
_DESCRIPTION = "a row for each document"

# brat: each document is a .txt file, and its annotations are in the .ann file beside it.

_BRAT_MENTION = re.compile(r"(T\S*)\s+(\S+)\s+(\d+ \d+(?:;\d+ \d+)*)(?:\s(.*))?")
_BRAT_LINK = re.compile(r"N\S*\s+\S+\s+(\S+)\s+(\S+).*")
_BRAT_LEFT_OUT = re.compile(r"([REAM#]\S*|\*)\s.*|\s*")  # Relations, events, attributes, notes and equivalences.


class _BratMention(NamedTuple):
    id: str
    type: str
    offsets: list[int]  # The start and the end of each of its fragments.
    words: str


def open_brat_collection(source: str, encoding: str | None) -> Table:
    """A table of the documents in a folder, or of one. A record's line is its document's number."""
    syntax = Gathered(_DESCRIPTION, gather=lambda: _brat_documents(source, encoding))
    return Table(source, syntax, names=_NAMES)


def is_brat(sample: Sample) -> bool:
    """Whether `open_brat_collection` made the table. No other is gathered before its layout is chosen."""
    return isinstance(sample.table.syntax, Gathered)


def read_brat(sample: Sample) -> Table:
    if not is_brat(sample):
        raise InputError(f"{sample.table.path} is not brat's.\nGive the folder that holds the .txt and .ann files.")
    return sample.table


def _brat_documents(source: str, encoding: str | None) -> Iterator[GatheredRecord]:
    """A record for each document. A text without an .ann file is unlabelled."""
    files = set(paths.files_of(source))
    folder = posixpath.dirname(source) if source in files else source
    stems = sorted({path[: -len(".txt")] for path in files})
    for number, stem in enumerate(stems, 1):
        name = stem.removeprefix(folder).lstrip("/")
        try:
            if f"{stem}.txt" not in files:
                raise UnreadableError("an .ann file without its .txt")
            text = _read_text(f"{stem}.txt", encoding)
            label = ""
            if f"{stem}.ann" in files:
                annotations = _read_text(f"{stem}.ann", encoding)
                text, label = _with_brat_spans(text, annotations)
            yield number, [name, text, label], ""
        except UnreadableError as error:
            yield number, [name], str(error)


def _read_text(path: str, encoding: str | None) -> str:
    try:
        file, _ = open_text(path, None, encoding)
        return b"".join(file.blocks(1 << 20)).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnreadableError("bytes that aren't valid in the file's encoding; see --encoding") from error


def _with_brat_spans(text: str, annotations: str) -> tuple[str, str]:
    """The text as its offsets count it, and a cell of its spans."""
    mentions, entry_ids = _parse_ann(annotations)

    def mentions_in_place(candidate: str) -> int:
        return sum(candidate[offsets[0] : offsets[-1]] == words for _, _, offsets, words in mentions)

    # Windows may have added carriage returns after the offsets were counted.
    text = max(text.replace("\r\n", "\n"), text, key=mentions_in_place)
    spans = []
    for mention in mentions:
        for span in _fragments(text, mention):
            spans.append(span | {"type": mention.type, "ids": entry_ids.get(mention.id, [])})
    return text, to_cell(spans)


def _parse_ann(annotations: str) -> tuple[list[_BratMention], dict[str, list[str]]]:
    """The mentions of an .ann file, and by each one's id the ids of the entries that it is linked to."""
    mentions = []
    entry_ids: dict[str, list[str]] = {}
    for line in re.split(r"\r?\n", annotations):
        mention = _BRAT_MENTION.fullmatch(line)
        if mention:
            mention_id, entity_type, written_offsets, words = mention.groups("")
            offsets = list(map(int, re.split("[ ;]", written_offsets)))
            mentions.append(_BratMention(mention_id, entity_type, offsets, words))
            continue
        link = _BRAT_LINK.fullmatch(line)
        if link:
            mention_id, entry_id = link.groups()
            entry_ids.setdefault(mention_id, []).append(entry_id)
        elif not _BRAT_LEFT_OUT.fullmatch(line):
            raise UnreadableError(f"its .ann file has the line {line[:40]!r}")
    return mentions, entry_ids


def _fragments(text: str, mention: _BratMention) -> Iterator[dict[str, Any]]:
    """A span for each fragment of a mention; or one for all, if only white space, such as a line end, lies between."""
    starts = mention.offsets[::2]
    ends = mention.offsets[1::2]
    words = mention.words
    gaps = [text[end:start] for end, start in zip(ends, starts[1:], strict=False)]
    if not "".join(gaps).strip():
        yield {"start": starts[0], "end": ends[-1], "text": words or text[starts[0] : ends[-1]]}
        return
    for start, end in zip(starts, ends, strict=True):
        length = end - start
        yield {"start": start, "end": end, "text": words[:length] or text[start:end]}
        words = words[length + 1 :]


# PubTator: a document's title and abstract, as `900|t|…` and `900|a|…`, and then a line for each mention.

_PASSAGE = re.compile(r"(?s)([^\s|]+)\|([a-z])\|(.*)")
_TITLE = re.compile(r"[^\s|]+\|t\|")
_DOCUMENT = re.compile(r'(?m)^"?([^\s|]+)\|t\|.*\n\s*"?\1(\|a\||"?[\t,;])')
_SEPARATOR_IN_MENTION = re.compile(r'(?m)^"?[^\s|,;]+([\t,;])"?\d+"?\1"?\d+"?\1')
_QUOTED_PASSAGE = re.compile(rb'(?m)^"[^\s|]+\|[ta]\|')
_BETWEEN_IDS = re.compile(r"[|+,;]")
_VARIANT = re.compile("Mutation|Variant|SNP")  # The id of one of these types has bars in it: `p|SUB|R|12|H`.
_NO_ID = ("", "-", "-1", "None")


def is_pubtator(sample: Sample) -> bool:
    text = sample.plain_text
    if not text:
        text = "\n".join("\t".join(record.cells) for record in sample.table.sample[:20])
    return bool(_DOCUMENT.search(text))


def read_pubtator(sample: Sample) -> Table:
    table = sample.table
    if sample.plain_text:  # A spreadsheet may have changed the separator, and quoted the passages.
        mention = _SEPARATOR_IN_MENTION.search(sample.plain_text)
        separator = mention[1] if mention else "\t"
        is_quoted = separator != "\t" or bool(_QUOTED_PASSAGE.search(table.head))
        table = table.read_as(Delimited(separator, is_quoted))
    return table.gathered(_DESCRIPTION, _NAMES, lambda: map(_pubtator_document, _records_by_document(table)))


def _records_by_document(table: Table) -> Iterator[list[GatheredRecord]]:
    """Each document's records. A title starts one, since not every file has a blank line before it."""
    records: list[GatheredRecord] = []
    for line, cells, fault in table.records():
        while cells and not cells[-1].strip():
            cells.pop()
        if not cells:
            continue
        if records and _TITLE.match(cells[0]):
            yield records
            records = []
        if not cells[0].startswith("#"):
            records.append((line, cells, fault))
    if records:
        yield records


def _pubtator_document(records: list[GatheredRecord]) -> GatheredRecord:
    """One record, whose text is the passages with a space between, as the offsets count it. Relations are left out."""
    first_line, first_cells, _ = records[0]
    document_id = first_cells[0].partition("|")[0]
    passages: list[str] = []
    spans = []
    for line, cells, fault in records:
        if fault:
            return line, cells, fault
        passage = _PASSAGE.fullmatch("\t".join(cells))
        is_mention = len(cells) > 4 and cells[1].strip().isdecimal() and cells[2].strip().isdecimal()
        is_relation = len(cells) > 3 and not cells[1].strip().isdecimal()
        if passage:
            written_id = passage[1]
        elif passages and (is_mention or is_relation):
            written_id = cells[0].strip()
        else:
            return line, cells, "neither a passage, nor a mention or a relation below one"
        if written_id != document_id:
            return line, cells, f"a line of another document, within {document_id}"
        if passage:
            passages.append(passage[3])
        elif is_mention:
            spans.append(_pubtator_span(cells))
    text = " ".join(words for words in passages if words)
    return first_line, [document_id, text, to_cell(spans)], ""


def _pubtator_span(cells: list[str]) -> dict[str, Any]:
    """The span of a mention's line, whose last cell, with the ids, may be missing."""
    _, start, end, words, entity_type, written_ids, *_ = map(str.strip, [*cells, ""])
    ids = [written_ids]
    if not _VARIANT.search(entity_type):
        ids = [part.strip() for part in _BETWEEN_IDS.split(written_ids)]
    ids = [part for part in ids if part not in _NO_ID]
    return {"start": start, "end": end, "text": words, "type": entity_type, "ids": ids}
