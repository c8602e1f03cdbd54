"""PubTator: a document's title and abstract, as `900|t|…` and `900|a|…`, and then a line for each mention."""

import re
from collections.abc import Iterator

from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.gathered import Gathering
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.tables import Table

_PASSAGE = re.compile(r"(?s)([^\s|]+)\|([a-z])\|(.*)")
_TITLE = re.compile(r"[^\s|]+\|t\|")
_DOCUMENT = re.compile(r'(?m)^"?([^\s|]+)\|t\|.*\n\s*"?\1(\|a\||"?[\t,;])')
_BETWEEN_IDS = re.compile(r"[|+,;]")
_VARIANT = re.compile("Mutation|Variant|SNP")  # One id of these has bars in it: `p|SUB|R|12|H`.


def fits(sample: Sample) -> bool:
    text = sample.plain_text or "\n".join("\t".join(record.cells) for record in sample.table.sample[:20])
    return bool(_DOCUMENT.search(text))


def read(sample: Sample) -> Table:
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
