"""The files of --kg-names and --kg-aliases."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.filters import clean
from kg.predicates import ALIASES
from pipeline.readers.formats.syntax import ParsedRows, mask, to_columns
from pipeline.readers.graphs import columns, names, triples
from pipeline.readers.graphs.columns import values_in
from pipeline.readers.graphs.names import ID, PAIR, NameTables
from pipeline.readers.graphs.reader import ALIAS_PARTS, ID_PARTS, GraphRows, Reader, Role
from pipeline.readers.headers import IDS, ROW_NUMBERS, filled_width, find_header, plain_name, top_row
from pipeline.readers.tables import Chunk, Table
from pipeline.support import console

_ID_COLUMN = re.compile("|".join([*IDS, *ROW_NUMBERS, "unnamed0|.+id|item|uri|iri|code|key|entity|relation|property"]))
_MENTION_COLUMNS = ("mention", "alias", "name", "别名", "指称", "提及")
# An id is kept without the angle brackets of an IRI, and one of Wikidata's without the IRI around it.
_IRI = r"^<?(?:https?://\S*/([QPL]\d+)|(https?://[^\s>]*))>?$"
_ENOUGH_ALIASES = 50  # A lead of so many settles their order, and the rest of the graph needn't be read.
_BLANK_OR_COUNT = r"^\s*\d*[\s,;]*$"


@dataclass(frozen=True)
class Names(Reader):
    """Reads a file of --kg-names.

    `columns` has the id's, the name's, and then those of aliases. Without a header, any further cell is an alias.
    """

    has_header: bool = False
    commas: bool = True  # Whether commas part the aliases in a cell.
    predicates: tuple[str, ...] = ()  # The ids that the graph uses as predicates.

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> GraphRows:
        records = self._usable(records)
        ids, entities = self._ids_and_names(records)
        entities = self.with_senses(entities, [ids])
        alias_lists = self._alias_lists(records.columns[0])
        alias_entities = entities.take(pc.list_parent_indices(alias_lists))
        aliases = pa.table([alias_lists.flatten(), alias_entities], ALIAS_PARTS).filter(pc.field("mention") != "")
        # A table may name the predicates too.
        is_predicate = mask(pc.is_in(ids, pa.array(self.predicates, pa.string())))
        entity_ids = pa.table([entities, ids], ID_PARTS).filter(~is_predicate)
        return GraphRows(records.rejected, Counter(), aliases=aliases, ids=entity_ids)

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        tables = []
        for chunk in chunks:
            records = self._usable(chunk.records())
            tables.append(names.pairs(*self._ids_and_names(records)))
        return tables

    def listings_in(self, chunks: list[Chunk], named: list[pa.Table]) -> list[pa.Table]:
        return [names.listings(table["id"].combine_chunks(), table["name"].combine_chunks()) for table in named]

    def _usable(self, records: ParsedRows) -> ParsedRows:
        """The records that have cells for an id and a name."""
        records = self.below_header(records)
        records = records.only(~mask(pc.match_substring_regex(records.raw, _BLANK_OR_COUNT)))
        widths = records.columns[0].value_lengths().to_numpy()
        return records.reject(widths <= max(self.columns[:2]), "no id and name")

    def _ids_and_names(self, records: ParsedRows) -> tuple[pa.Array, pa.Array]:
        ids, entities = (clean(pc.list_element(records.columns[0], at)) for at in self.columns[:2])
        return pc.replace_substring_regex(ids, _IRI, r"\1\2"), entities

    def _alias_lists(self, cells: pa.Array) -> pa.Array:
        """A list of aliases for each record, or no lists at all if the header has no column for them."""
        if not self.has_header:
            return pc.list_slice(cells, 2)
        alias_columns = self.columns[2:]
        if not alias_columns:
            return pa.array([], cells.type)

        def aliases_in(row: list[str | None]) -> list[str]:
            return [alias for at in alias_columns for alias in values_in(row[at] or "", None, self.commas, True)]

        rows = pc.list_slice(cells, 0, self.width, return_fixed_size_list=True)
        return pa.array(map(aliases_in, rows.to_pylist()), cells.type)


@dataclass(frozen=True)
class Aliases(Reader):
    """Reads a file of --kg-aliases."""

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> GraphRows:
        rows = to_columns(self.below_header(records), self.width, self.columns)
        return GraphRows(rows.rejected, Counter(), aliases=pa.table(rows.columns, ALIAS_PARTS))


def names_reader(table: Table) -> Names:
    return _names_by_header(table) or _names_by_values(table)


def _names_by_header(table: Table) -> Names | None:
    """The reader for a file whose top row names the column of ids, or None if it has no such header."""
    header = top_row(table)
    headings = [plain_name(columns.property_name(cell)) for cell in header.cells]
    id_places = [at for at, name in enumerate(headings) if _ID_COLUMN.fullmatch(name)]
    if not id_places or any(re.fullmatch(ID, cell) for cell in header.cells):
        return None
    id_at = next((at for at in id_places if headings[at].endswith("id")), id_places[0])

    name_places = [at for at, name in enumerate(headings) if at != id_at and _is_name_column(name)]
    if name_places:
        name_at = name_places[0]
    elif len(headings) == 2:
        name_at = 1 - id_at
    else:
        return None

    alias_names = set(map(plain_name, ALIASES))
    alias_places = [at for at, name in enumerate(headings) if name in alias_names or columns.is_synonym(name)]
    cells = columns.sampled(table, header.line, len(headings))
    commas = all(columns.commas_separate(cells[at], Role.ALIAS) for at in alias_places)
    return Names(len(headings), (id_at, name_at, *alias_places), header.line, PAIR, has_header=True, commas=commas)


def _is_name_column(heading: str) -> bool:
    return columns.is_name(heading) or heading.endswith("label")


def _names_by_values(table: Table) -> Names:
    """The reader for a file without a header. The id is the first cell, unless the second looks more like one."""
    rows = [record.cells for record in table.sample if len(record.cells) > 1 and all(record.cells[:2])]
    if not rows:
        raise InputError(
            f"{table.path} has one column ({console.listed(table.sample[0].cells)}).\n"
            "Each row of --kg-names is an id, its name, and then any aliases."
        )

    def signs_of_ids(at: int) -> int:
        numbers = sum(row[at].isdecimal() for row in rows)
        return numbers + sum(bool(re.fullmatch(ID, row[at])) for row in rows)

    places = (1, 0) if signs_of_ids(1) > signs_of_ids(0) else (0, 1)
    return Names(2, places, 0, PAIR)


def is_alias_column(cell: str) -> bool:
    return plain_name(cell) in _MENTION_COLUMNS or triples.is_part(cell)


def aliases_reader(table: Table) -> Aliases:
    """The reader for a file of --kg-aliases. The mention comes first, unless a header or `in_order` puts it second."""
    if filled_width(table) != 2:
        raise InputError(f"{table.path} must have two columns.\nEach row of --kg-aliases is a mention and its entity.")
    header = find_header(table, lambda cells: len(cells) == 2 and all(map(is_alias_column, cells)))
    if not header:
        return Aliases(2, (0, 1), 0, ALIAS_PARTS)
    first, second = map(plain_name, header.cells[:2])
    places = (1, 0) if second in _MENTION_COLUMNS and (first == "name" or first not in _MENTION_COLUMNS) else (0, 1)
    return Aliases(2, places, header.line, ALIAS_PARTS)


def in_order(aliases: Aliases, table: Table, names_of_graph: Iterable[pa.Array]) -> Aliases:
    """The reader with its columns in the order in which more of the sample's aliases lead to entities of the graph."""
    cells = columns.sampled(table, aliases.header_line, aliases.width)
    found = [np.zeros(len(column), np.bool_) for column in cells]
    for entities in names_of_graph:
        for is_found, column in zip(found, cells, strict=True):
            is_found |= mask(pc.is_in(pc.utf8_lower(pa.array(column, pa.string())), pc.utf8_lower(entities)))
        if abs(int(found[0].sum()) - int(found[1].sum())) >= _ENOUGH_ALIASES:
            break
    mentions_found, entities_found = (found[at].sum() for at in aliases.columns)
    if not mentions_found and not entities_found:
        console.warn(
            f"{table.path}: none of its first rows names an entity of the graph, so its aliases may lead nowhere."
        )
    if mentions_found > entities_found:
        return replace(aliases, columns=aliases.columns[::-1])
    return aliases
