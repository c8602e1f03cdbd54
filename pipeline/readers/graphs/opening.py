"""Opening a graph's file as a table: its separator, and the `#` comments above its rows, which may hold the header."""

import re
from dataclasses import dataclass, fields, replace
from itertools import takewhile

from pipeline.readers.formats import delimited, rdf, unread
from pipeline.readers.formats.syntax import ParsedRows, Syntax
from pipeline.readers.formats.unread import Unread
from pipeline.readers.graphs import columns, json_lists, obo, triples
from pipeline.readers.headers import filled_width
from pipeline.readers.tables import Record, Table, open_table
from pipeline.settings import ReadSettings

_AS_TURTLE = "Open it in Protégé, and save it as Turtle."
_FROM_JSON_LD = (
    "Save it as Turtle with Protégé. Or, if its @context is in the file itself, this writes graph.ttl:\n"
    'python -c "import sys, pyoxigraph as o; o.serialize(o.parse(path=sys.argv[1], format=o.RdfFormat.JSON_LD), '
    "'graph.ttl')\" FILE"
)
_UNREAD = (
    Unread(
        rb'(?s)\s*[\[{].*?(?:"@(?:context|graph)"\s*:|"@id"\s*:.*"https?://[^"]*"\s*:\s*\[)', "JSON-LD", _FROM_JSON_LD
    ),
    Unread(
        rb'\s*\{\s*"graphs"\s*:\s*\[\s*\{',
        "an ontology in OBO Graphs' JSON",
        "Give its .obo or .owl file, which is published beside it. Protégé or `robot convert` also saves it as OBO.",
    ),
    Unread(
        rb"(?:C[L\d]\d{6}|\d+)\|[A-Z]{3}\|(?:[^|\n]*\|){16}\r?\n",
        "UMLS's MRCONSO.RRF, or a file of its form",
        "Keep the lines of the languages and sources that you need. Then load each name with its concept's id:\n"
        f"--kg-separator '|' --kg-quoting none --kg-columns id,{'skip,' * 13}name",
    ),
    Unread(
        rb"C[L\d]\d{6}\|(?:[^|\n]*\|){4,}\r?\n",
        "one of UMLS's RRF files, which has no names",
        "Give MRCONSO.RRF, or join the two by concept and save a table with the columns id, name and type.",
    ),
    Unread(rb"(?:\s*#.*\n)*\s*(?:Prefix|Ontology)\s*\(", "an ontology in OWL's functional syntax", _AS_TURTLE),
    Unread(rb"(?:\s*#.*\n)*\s*(?:Prefix: \w*: <|Ontology: <)", "an ontology in OWL's Manchester syntax", _AS_TURTLE),
    Unread(rb"\s*\*NEWRECORD\s", "MeSH in its ASCII format", "Give MeSH as N-Triples, or a vocabulary of CTD's."),
)
_COMMENTS = re.compile(rb'(?:\s*"?#[^\n]*\n)++')


@dataclass(frozen=True)
class Commented(Table):
    """A table whose rows start after the line `last_comment`. Its `names` are from a header among the comments."""

    last_comment: int = 0

    def _parse_start(self) -> ParsedRows:
        records = super()._parse_start()
        return records.only(records.lines > self.last_comment)


def open_graph(path: str, settings: ReadSettings) -> Table:
    def sniff(head: bytes) -> tuple[Syntax, tuple[str, ...]] | None:
        unread.refuse(path, head, _UNREAD)
        return rdf.sniff(head) or obo.sniff(head) or json_lists.sniff(head)

    table = open_table(path, settings, triples.is_part, 3, sniff)
    if (
        isinstance(table.syntax, delimited.Delimited)
        and not settings.separator
        and table.preamble <= len("\ufeff".encode())
    ):
        table = _separated(table, settings)
    return table if table.names else _without_comments(table)


def _is_column(cell: str) -> bool:
    return columns.is_known(cell) or triples.is_part(cell)


def _separated(table: Table, settings: ReadSettings) -> Table:
    """With a separator that is judged without the comments, and may make just two columns."""
    comments = _COMMENTS.match(table.head)
    rows = (comments and table.head[comments.end() :].lstrip()) or table.head

    def split_into(least: int) -> Table:
        separator = delimited.sniff_separator(rows, table.path, _is_column if least < 3 else triples.is_part, least)
        return replace(table, syntax=delimited.for_separator(separator, settings.quoting).settled(rows))

    three = split_into(3) if comments else table
    width = _without_comments(three).width
    if width >= 3 and getattr(three.syntax, "separator", "") == "\t":
        return three
    pairs = _without_comments(two := split_into(2))
    is_clear = getattr(two.syntax, "separator", "") == "\t" or all(
        map(_is_column, pairs.names or pairs.sample[0].cells)
    )
    return two if width < 2 or (pairs.width == 2 and is_clear) else three


def _without_comments(table: Table) -> Table:
    comments = list(takewhile(lambda record: _is_comment(record, table), table.sample))
    if not comments or len(comments) == len(table.sample):
        return table
    same = {field.name: getattr(table, field.name) for field in fields(Table)}
    rows = Commented(**same, last_comment=comments[-1].line)
    for record in reversed(comments):
        names = [cell.strip() for cell in (record.cells[0].lstrip().lstrip("#"), *record.cells[1:])]
        while names and not names[-1]:
            names.pop()
        if len(names) >= max(filled_width(rows), 2) and any(map(_is_column, names)) and max(map(len, names)) <= 60:
            return replace(rows, names=tuple(names))
    return rows


def _is_comment(record: Record, table: Table) -> bool:
    """`#1 Record` may be a subject, and `#metoo` a name in a list."""
    first, filled = record.cells[0].strip(), [cell for cell in record.cells if cell.strip()]
    if not first.startswith("#"):
        return False
    is_alone = len(filled) == 1 and len(table.sample[-1].cells) > 1
    return (
        bool(re.match(r"#(#|\s|$)", first))
        or is_alone
        or (len(filled) > 1 and 2 * sum(map(_is_column, filled)) > len(filled))
        or first.endswith("_id")
    )
