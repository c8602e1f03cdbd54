"""The table of new names that `cagbert count` writes, read as a term list once a user has gone through it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.readers.datasets.labels import YES, YES_OR_NO
from pipeline.readers.datasets.predictions import unescaped
from pipeline.readers.formats.syntax import ParsedRows
from pipeline.readers.graphs.reader import EntityReader, Role, Statement
from pipeline.readers.headers import top_row
from pipeline.readers.tables import Table
from pipeline.settings import GraphSettings

READ_COLUMNS = ("name", "type", "other_spellings", "same_as", "nearest")
BETWEEN_SPELLINGS = " | "


@dataclass(frozen=True)
class NewNames(EntityReader):
    """`columns` has the places of `READ_COLUMNS`."""

    def describe(self) -> str:
        return "each row is a new name, or an alias of the entry that same_as confirms or names"

    def entities(self, records: ParsedRows, dropped: Counter[str]) -> Iterator[list[Statement]]:
        for row in records.columns[0].to_pylist():
            row += [""] * self.width
            name, entity_type, spellings, same_as, nearest = (unescaped(row[at]).strip() for at in self.columns)
            if not name:
                continue
            aliases = [spelling for spelling in spellings.split(BETWEEN_SPELLINGS) if spelling]
            entry = nearest if same_as.lower() in YES else same_as
            if entry.lower() in YES_OR_NO:
                yield [(name, "type", entity_type, Role.VALUE), *((name, "", alias, Role.ALIAS) for alias in aliases)]
            else:
                yield [(entry, "", alias, Role.ALIAS) for alias in (name, *aliases)]


def fits(table: Table) -> bool:
    return set(READ_COLUMNS) <= set(top_row(table).cells)


def reader(table: Table, settings: GraphSettings) -> NewNames:
    line, names = top_row(table)
    return NewNames(len(names), tuple(map(names.index, READ_COLUMNS)), line)
