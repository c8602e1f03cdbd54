"""Opening a graph's file: its separator, the `#` comments above its rows, and the layout that it is read in."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from itertools import takewhile
from typing import NamedTuple

from kg.errors import InputError
from pipeline.readers.advice import UnclearError
from pipeline.readers.formats import delimited, rdf, unread
from pipeline.readers.formats.syntax import ParsedRows, Syntax
from pipeline.readers.formats.unread import Unread
from pipeline.readers.graphs import (
    columns,
    json_lists,
    linked_data,
    misreadings,
    name_files,
    name_lines,
    new_names,
    obo,
    terms,
    triples,
    wide,
)
from pipeline.readers.graphs.reader import PARTS, Reader
from pipeline.readers.headers import filled_width
from pipeline.readers.tables import Record, Table, choose_layout, open_table
from pipeline.settings import GraphSettings, ReadSettings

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
class _CommentedTable(Table):
    """A table whose rows start after the line `last_comment`. Its `names` are from a header among the comments."""

    last_comment: int = 0

    def _parse_start(self) -> ParsedRows:
        records = super()._parse_start()
        return records.only(records.lines > self.last_comment)


class GraphLayout(NamedTuple):
    name: str
    fits: Callable[[Table], object]
    reader: Callable[[Table, GraphSettings], Reader]
    is_evident: bool = False  # Whether `fits` is certain, so that no flag can overrule it.
    as_table: Callable[[Table], Table] | None = None  # Makes the table that `reader` reads, of a file that isn't one.
    check: Callable[[Table], None] | None = None  # Refuses a file for which the layout was only the last guess.


def _is_vocabulary(table: Table) -> bool:
    """Whether it is like CTD's vocabularies: a wide table with its header in a comment."""
    return isinstance(table, _CommentedTable) and any(table.names[:1]) and bool(wide.fits(table))


def _vocabulary_reader(table: Table, settings: GraphSettings) -> wide.Wide:
    """A wide table's reader, which by default splits a cell only at bars."""
    separator = settings.kg_value_separator or "|"
    return wide.reader(table, replace(settings, kg_value_separator=separator))


_TRIPLES = GraphLayout("triples", lambda table: True, triples.reader)
# The first that fits is taken.
LAYOUTS = (
    GraphLayout("rdf", linked_data.is_rdf, linked_data.reader, is_evident=True),
    GraphLayout("conceptnet", linked_data.is_conceptnet, linked_data.reader, is_evident=True),
    GraphLayout("obo", obo.fits, obo.reader, is_evident=True),
    GraphLayout("patterns", json_lists.are_patterns, json_lists.patterns_reader, is_evident=True),
    GraphLayout("new-names", new_names.fits, new_names.reader, is_evident=True),
    GraphLayout("lists", json_lists.are_lists, json_lists.lists_reader),
    GraphLayout("geonames", wide.is_geonames, wide.geonames_reader),
    GraphLayout("hanlp", terms.is_hanlp, terms.hanlp_reader),
    GraphLayout("jieba", terms.is_jieba, terms.jieba_reader),
    GraphLayout("vocabulary", _is_vocabulary, _vocabulary_reader),
    GraphLayout("synonyms", name_lines.fits, name_lines.reader, as_table=name_lines.as_table),
    GraphLayout("terms", terms.are_terms, terms.terms_reader),
    GraphLayout("names", terms.are_names, terms.names_reader, check=terms.check_names),
    GraphLayout("columns", lambda table: False, terms.columns_reader),
    GraphLayout("wide", wide.fits, wide.reader),
    _TRIPLES,
)


class GraphFile(NamedTuple):
    table: Table
    layout: str
    reader: Reader

    def describe(self) -> str:
        description = f"{self.layout} layout, {self.table.describe()}; {self.reader.describe()}"
        if self.reader.header_line > _last_comment(self.table):
            description += f"; header on line {self.reader.header_line}"
        return description


def inspect_graph(path: str, settings: GraphSettings) -> GraphFile:
    """Open one of the files that the settings name, and find out from a sample how to read it."""
    try:
        return _inspect(path, settings)
    except UnclearError as error:
        raise error.with_advice(lambda flags: _first_fact(path, replace(settings, **flags))) from None


def _first_fact(path: str, settings: GraphSettings) -> str | None:
    """What these settings make of the file's start, if that passes its check."""
    table, _, reader = _inspect(path, settings)
    rows = reader.read(reader.below_header(table.first_records))
    if not misreadings.pass_check(rows):
        return None
    others = [f"the id {id_}" for id_ in rows.ids["id"][:1].to_pylist()]
    others += [f"the alias {alias}" for alias in rows.aliases["mention"][:1].to_pylist()]
    return ", with ".join([misreadings.first_triple(rows.triples), *others])


def _inspect(path: str, settings: GraphSettings) -> GraphFile:
    reader: Reader
    if path in settings.kg_names:
        table = _open(path, ReadSettings(encoding=settings.encoding))
        layout_name = "--kg-names"
        reader = name_files.names_reader(table)
    elif path in settings.kg_aliases:
        table = open_table(path, ReadSettings(encoding=settings.encoding), name_files.is_alias_column, 2)
        layout_name = "--kg-aliases"
        reader = name_files.aliases_reader(table)
    else:
        table = _open(path, settings.reading)
        [first, *others] = table.sample
        if not (others or table.names) and len(first.cells) > 1 and all(map(_is_column_name, first.cells)):
            raise InputError(f"{path} has a header but no rows.\nAdd rows, or leave the file out.")
        layout = _layout_of(table, settings)
        layout_name = layout.name
        if layout.check and not settings.kg_layout:
            layout.check(table)
        if layout.as_table:
            table = layout.as_table(table)
        reader = layout.reader(table, settings)
    if _last_comment(table) > reader.header_line:
        reader = replace(reader, header_line=_last_comment(table))
    if type(reader) is wide.Wide:
        table, reader = name_lines.grouped_by_id(table, reader)
    return GraphFile(table, layout_name, reader)


def _layout_of(table: Table, settings: GraphSettings) -> GraphLayout:
    """The layout that the file itself states, or else the one that the flags ask for, or else the first that fits.

    With several files, the flags are for those whose syntax or header doesn't say what they are.
    """
    stated = next((layout for layout in LAYOUTS if layout.is_evident and layout.fits(table)), None)
    if not stated and triples.has_header(table):
        stated = _TRIPLES

    name = settings.kg_layout
    if not name and settings.kg_columns:
        roles = {role.strip() for role in settings.kg_columns.lower().split(",")}
        name = "triples" if roles & {"predicate", "object"} else "wide"
    if not name and stated:
        return stated
    if not name and settings.kg_names and filled_width(table) == len(PARTS):
        # Its ids and numbers have names, so they are no sign of a term list.
        name = "wide" if wide.fits(table) else "triples"

    layout = choose_layout(LAYOUTS, table, name, "--kg-layout")
    if layout.is_evident and not stated:
        raise InputError(f"{table.path} is not in the {layout.name} layout.\nLeave out --kg-layout, or name another.")
    return stated or layout


def _open(path: str, settings: ReadSettings) -> Table:
    def sniff(head: bytes) -> tuple[Syntax, tuple[str, ...]] | None:
        unread.refuse_formats(path, head, _UNREAD)
        return rdf.sniff(head) or obo.sniff(head) or json_lists.sniff(head)

    table = open_table(path, settings, triples.is_part, len(PARTS), sniff)
    states_separator = table.preamble > len("\ufeff".encode())  # Excel's `sep=` line is above the rows.
    if isinstance(table.syntax, delimited.Delimited) and not settings.separator and not states_separator:
        table = _with_best_separator(table, settings)
    if table.names:
        return table
    return _without_comments(table)


def _with_best_separator(table: Table, settings: ReadSettings) -> Table:
    """The table with a separator that is judged without the comments, and may make just two columns."""
    comments = _COMMENTS.match(table.head)
    rows = table.head
    if comments:
        rows = table.head[comments.end() :].lstrip() or table.head

    def split_into(least: int, is_name: Callable[[str], bool]) -> Table:
        separator = delimited.sniff_separator(rows, table.path, is_name, least)
        syntax = delimited.for_separator(separator, settings.quoting).settled(rows)
        return replace(table, syntax=syntax)

    as_triples = split_into(3, triples.is_part) if comments else table
    width = _without_comments(as_triples).width
    if width >= 3 and _has_tabs(as_triples):
        return as_triples
    as_pairs = split_into(2, _is_column_name)
    pairs = _without_comments(as_pairs)
    is_clear = _has_tabs(as_pairs) or all(map(_is_column_name, pairs.names or pairs.sample[0].cells))
    if width < 2 or (pairs.width == 2 and is_clear):
        return as_pairs
    return as_triples


def _without_comments(table: Table) -> Table:
    """The table below the comments at its top. The last of those that could be a header gives its columns' names."""
    comments = list(takewhile(lambda record: _is_comment(record, table), table.sample))
    if not comments or len(comments) == len(table.sample):
        return table
    table_fields = {field.name: getattr(table, field.name) for field in fields(Table)}
    rows = _CommentedTable(**table_fields, last_comment=comments[-1].line)
    for record in reversed(comments):
        names = [cell.strip() for cell in record.cells]
        names[0] = names[0].lstrip("#").strip()
        while names and not names[-1]:
            names.pop()
        is_wide_enough = len(names) >= max(filled_width(rows), 2)
        if is_wide_enough and any(map(_is_column_name, names)) and max(map(len, names)) <= columns.LONGEST_NAME:
            return replace(rows, names=tuple(names))
    return rows


def _is_comment(record: Record, table: Table) -> bool:
    """Whether a record is a comment. A `#` isn't enough: `#1 Record` may be a subject, and `#metoo` a listed name."""
    first = record.cells[0].strip()
    if not first.startswith("#"):
        return False
    if re.match(r"#(#|\s|$)", first) or first.endswith("_id"):
        return True
    filled = [cell for cell in record.cells if cell.strip()]
    if len(filled) == 1:
        return len(table.sample[-1].cells) > 1
    return 2 * sum(map(_is_column_name, filled)) > len(filled)


def _last_comment(table: Table) -> int:
    return table.last_comment if isinstance(table, _CommentedTable) else 0


def _has_tabs(table: Table) -> bool:
    return isinstance(table.syntax, delimited.Delimited) and table.syntax.separator == "\t"


def _is_column_name(cell: str) -> bool:
    return columns.is_known(cell) or triples.is_part(cell)
