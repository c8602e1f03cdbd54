"""Opening a graph's files, and choosing each one's layout."""

from collections.abc import Callable
from typing import NamedTuple

from kg.errors import InputError
from pipeline.readers.formats import rdf
from pipeline.readers.graphs import linked_data, name_files, triples, wide
from pipeline.readers.graphs.reader import PARTS, Reader
from pipeline.readers.layouts import choose
from pipeline.readers.tables import Table, open_table
from pipeline.settings import GraphSettings, ReadSettings


class Layout(NamedTuple):
    name: str
    fits: Callable[[Table], object]
    reader: Callable[[Table, GraphSettings], Reader]
    is_evident: bool = False  # Whether `fits` is certain, so that no flag can overrule it.


# The first that fits is taken.
LAYOUTS = (
    Layout("rdf", lambda table: isinstance(table.syntax, rdf.NTriples | rdf.Document), linked_data.reader, True),
    Layout("conceptnet", lambda table: isinstance(table.syntax, rdf.ConceptNet), linked_data.reader, True),
    Layout("wide", wide.fits, wide.reader),
    Layout("triples", lambda table: True, triples.reader),
)


class GraphFile(NamedTuple):
    table: Table
    layout: str
    reader: Reader

    def describe(self) -> str:
        header = f"; header on line {self.reader.header_line}" if self.reader.header_line > 0 else ""
        return f"{self.layout} layout, {self.table.describe()}; {self.reader.describe()}{header}"


def inspect(path: str, settings: GraphSettings) -> GraphFile:
    if path in settings.kg_names:
        table = open_table(path, ReadSettings(encoding=settings.encoding), wide.is_name, 2)
        return GraphFile(table, "--kg-names", name_files.names_reader(table))
    if path in settings.kg_aliases:
        table = open_table(path, ReadSettings(encoding=settings.encoding), name_files.is_alias_column, 2)
        return GraphFile(table, "--kg-aliases", name_files.aliases_reader(table))
    table = open_table(path, settings.reading, triples.is_part, len(PARTS), rdf.sniff)
    if table.width == 1 and not settings.kg_separator:
        table = open_table(path, settings.reading, triples.is_part, 2, rdf.sniff)
    layout = _layout_of(table, settings)
    return GraphFile(table, layout.name, layout.reader(table, settings))


def _layout_of(table: Table, settings: GraphSettings) -> Layout:
    """With several files, the flags are for those whose syntax or header doesn't say what they are."""
    given = settings.kg_layout
    if settings.kg_columns and not given:
        given = "wide" if "value" in settings.kg_columns.lower() else "triples"
    stated = next((layout for layout in LAYOUTS if layout.is_evident and layout.fits(table)), None)
    stated = stated or (LAYOUTS[-1] if triples.has_header(table) else None)
    layout = choose(LAYOUTS, table, given or (stated and stated.name), "--kg-layout")
    if layout.is_evident and not stated:
        raise InputError(f"{table.path} is not in the {layout.name} layout.\nLeave out --kg-layout, or name another.")
    return stated or layout
