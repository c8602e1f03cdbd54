"""The files of --kg-names and --kg-aliases."""

import re
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.filters import clean
from kg.predicates import ALIASES
from pipeline.readers.formats.syntax import ParsedRows, mask, to_columns
from pipeline.readers.graphs import columns, names, triples
from pipeline.readers.graphs.columns import values_in
from pipeline.readers.graphs.names import ID, PAIR, NameTables
from pipeline.readers.graphs.reader import ALIAS_PARTS, ID_PARTS, Read, Reader, Role
from pipeline.readers.headers import IDS, ROW_NUMBERS, filled_width, find_header, plain_name, top_row
from pipeline.readers.tables import Chunk, Table
from pipeline.support import console

_ID_COLUMN = re.compile("|".join([*IDS, *ROW_NUMBERS, "unnamed0|.+id|item|uri|iri|code|key|entity|relation|property"]))
_MENTION_COLUMNS = ("mention", "alias", "name", "别名", "指称", "提及")


@dataclass(frozen=True)
class Names(Reader):
    """After the id's and the name's, `columns` has those of aliases. Without a header, any further cell is one."""

    has_header: bool = False
    commas: bool = True  # Whether they part the aliases in a cell.
    predicates: tuple[str, ...] = ()  # The ids that the graph uses as such.

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> Read:
        (ids, entities), records = self._pairs(records)
        entities = self.with_senses(entities, [ids])
        cells = records.columns[0]
        if self.has_header:
            rows = pc.list_slice(cells, 0, self.width, return_fixed_size_list=True) if self.columns[2:] else cells[:0]
            listed = (
                [alias for at in self.columns[2:] for alias in values_in(row[at] or "", None, self.commas, True)]
                for row in rows.to_pylist()
            )
            more = pa.array(listed, cells.type)
        else:
            more = pc.list_slice(cells, 2)
        aliases = pa.table([more.flatten(), entities.take(pc.list_parent_indices(more))], ALIAS_PARTS)
        # A table may name the predicates too.
        named = pa.table([entities, ids], ID_PARTS).filter(~mask(pc.is_in(ids, pa.array(self.predicates, pa.string()))))
        return Read(records.rejected, Counter(), aliases=aliases.filter(pc.field("mention") != ""), ids=named)

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        return [names.pairs(*self._pairs(chunk.records())[0]) for chunk in chunks]

    def listings_in(self, chunks: list[Chunk], named: list[pa.Table]) -> list[pa.Table]:
        return [names.listings(table["id"].combine_chunks(), table["name"].combine_chunks()) for table in named]

    def _pairs(self, records: ParsedRows) -> tuple[list[pa.Array], ParsedRows]:
        """The id and name of each record that isn't rejected."""
        records = self.below_header(records)
        records = records.only(~mask(pc.match_substring_regex(records.raw, r"^\s*\d*[\s,;]*$")))  # Blank, or a count.
        sizes = records.columns[0].value_lengths().to_numpy()
        records = records.reject(sizes <= max(self.columns[:2]), "no id and name")
        ids, entities = (clean(pc.list_element(records.columns[0], at)) for at in self.columns[:2])
        ids = pc.replace_substring_regex(ids, r"^<?(?:https?://\S*/([QPL]\d+)|(https?://[^\s>]*))>?$", r"\1\2")
        return [ids, entities], records


@dataclass(frozen=True)
class Aliases(Reader):
    def read(self, records: ParsedRows, tables: NameTables | None = None) -> Read:
        rows = to_columns(self.below_header(records), self.width, self.columns)
        return Read(rows.rejected, Counter(), aliases=pa.table(rows.columns, ALIAS_PARTS))


def names_reader(table: Table) -> Names:
    """Without a header, the id is the first cell, unless the second looks more like one."""
    header = top_row(table)
    plain = [plain_name(columns.property_name(cell)) for cell in header.cells]
    ids = [at for at, name in enumerate(plain) if _ID_COLUMN.fullmatch(name)]
    ids.sort(key=lambda at: not plain[at].endswith("id"))
    named = [
        at for at, name in enumerate(plain) if at not in ids[:1] and (columns.is_name(name) or name[-5:] == "label")
    ]
    if ids and (named or len(plain) == 2) and not any(re.fullmatch(ID, cell) for cell in header.cells):
        others = [at for at, name in enumerate(plain) if name in map(plain_name, ALIASES) or columns.is_synonym(name)]
        cells = columns.sampled(table, header.line, len(plain))
        commas = all(columns.column(at, "", Role.ALIAS, cells[at]).commas for at in others)
        places = (ids[0], named[0] if named else 1 - ids[0], *others)
        return Names(len(plain), places, header.line, PAIR, has_header=True, commas=commas)
    rows = [record.cells for record in table.sample if len(record.cells) > 1 and all(record.cells[:2])]
    if not rows:
        raise InputError(
            f"{table.path} has one column ({console.listed(table.sample[0].cells)}).\n"
            "Each row of --kg-names is an id, its name, and then any aliases."
        )
    likeness = [sum(row[at].isdecimal() + bool(re.fullmatch(ID, row[at])) for row in rows) for at in (0, 1)]
    return Names(2, (1, 0) if likeness[1] > likeness[0] else (0, 1), 0, PAIR)


def is_alias_column(cell: str) -> bool:
    return plain_name(cell) in _MENTION_COLUMNS or triples.is_part(cell)


def aliases_reader(table: Table) -> Aliases:
    """The mention comes first, unless a header puts it second."""
    if filled_width(table) != 2:
        raise InputError(f"{table.path} must have two columns.\nEach row of --kg-aliases is a mention and its entity.")
    header = find_header(table, lambda cells: len(cells) == 2 and all(map(is_alias_column, cells)))
    places = (1, 0) if header and plain_name(header.cells[0]) not in _MENTION_COLUMNS else (0, 1)
    return Aliases(2, places, header.line if header else 0, ALIAS_PARTS)
