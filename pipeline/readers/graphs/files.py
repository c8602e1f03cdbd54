"""Opening a graph's files, and choosing each one's layout."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from kg.errors import InputError
from pipeline.readers.formats import rdf
from pipeline.readers.graphs import json_lists, linked_data, name_files, obo, terms, triples, wide
from pipeline.readers.graphs.opening import Commented, open_graph
from pipeline.readers.graphs.reader import PARTS, Reader
from pipeline.readers.headers import filled_width
from pipeline.readers.layouts import choose
from pipeline.readers.tables import Table, open_table
from pipeline.settings import GraphSettings, ReadSettings


class GraphLayout(NamedTuple):
    name: str
    fits: Callable[[Table], object]
    reader: Callable[[Table, GraphSettings], Reader]
    is_evident: bool = False  # Whether `fits` is certain, so that no flag can overrule it.


def _is_vocabulary(table: Table) -> bool:
    return isinstance(table, Commented) and any(table.names[:1]) and bool(wide.fits(table))


def _vocabulary(table: Table, settings: GraphSettings) -> wide.Wide:
    """As CTD's: a wide table with its header in a comment, and only bars between values."""
    return wide.reader(table, replace(settings, kg_value_separator=settings.kg_value_separator or "|"))


# The first that fits is taken.
LAYOUTS = (
    GraphLayout("rdf", lambda table: isinstance(table.syntax, rdf.NTriples | rdf.Document), linked_data.reader, True),
    GraphLayout("conceptnet", lambda table: isinstance(table.syntax, rdf.ConceptNet), linked_data.reader, True),
    GraphLayout("obo", lambda table: isinstance(table.syntax, obo.Stanzas), obo.reader, True),
    GraphLayout("patterns", json_lists.are_patterns, json_lists.patterns_reader, True),
    GraphLayout("lists", json_lists.fits, json_lists.reader),
    GraphLayout("geonames", wide.is_geonames, wide.geonames_reader),
    GraphLayout("hanlp", terms.is_hanlp, lambda table, _: terms.lines_reader(table, terms.HANLP)),
    GraphLayout("jieba", terms.is_jieba, lambda table, _: terms.lines_reader(table, terms.JIEBA)),
    GraphLayout("vocabulary", _is_vocabulary, _vocabulary),
    GraphLayout("terms", terms.are_terms, terms.reader),
    GraphLayout("names", terms.are_names, terms.names_reader),
    GraphLayout("columns", lambda table: False, terms.columns_reader),
    GraphLayout("wide", wide.fits, wide.reader),
    GraphLayout("triples", lambda table: True, triples.reader),
)


class GraphFile(NamedTuple):
    table: Table
    layout: str
    reader: Reader

    def describe(self) -> str:
        has_header = self.reader.header_line > getattr(self.table, "last_comment", 0)
        header = f"; header on line {self.reader.header_line}" if has_header else ""
        return f"{self.layout} layout, {self.table.describe()}; {self.reader.describe()}{header}"


def inspect(path: str, settings: GraphSettings) -> GraphFile:
    reader: Reader
    if path in settings.kg_names:
        table = open_graph(path, ReadSettings(encoding=settings.encoding))
        name, reader = "--kg-names", name_files.names_reader(table)
    elif path in settings.kg_aliases:
        table = open_table(path, ReadSettings(encoding=settings.encoding), name_files.is_alias_column, 2)
        name, reader = "--kg-aliases", name_files.aliases_reader(table)
    else:
        table = open_graph(path, settings.reading)
        layout = _layout_of(table, settings)
        name, reader = layout.name, layout.reader(table, settings)
    if isinstance(table, Commented):
        reader = replace(reader, header_line=max(reader.header_line, table.last_comment))
    return GraphFile(table, name, reader)


def _layout_of(table: Table, settings: GraphSettings) -> GraphLayout:
    """With several files, the flags are for those whose syntax or header doesn't say what they are."""
    given = settings.kg_layout
    if settings.kg_columns and not given:
        roles = {role.strip() for role in settings.kg_columns.lower().split(",")}
        given = "triples" if roles & set(PARTS[1:]) else "wide"
    stated = next((layout for layout in LAYOUTS if layout.is_evident and layout.fits(table)), None)
    stated = stated or (LAYOUTS[-1] if triples.has_header(table) else None)
    given = given or (stated and stated.name)
    if not given and settings.kg_names and filled_width(table) == len(PARTS):  # Its ids and numbers have names.
        given = "wide" if wide.fits(table) else "triples"
    layout = choose(LAYOUTS, table, given, "--kg-layout")
    if layout.is_evident and not stated:
        raise InputError(f"{table.path} is not in the {layout.name} layout.\nLeave out --kg-layout, or name another.")
    return stated or layout
