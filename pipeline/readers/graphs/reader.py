"""A reader turns a file's records into triples and aliases."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from pipeline.readers.chunks import Chunk
from pipeline.readers.formats.syntax import ParsedRows, Rejected
from pipeline.readers.graphs.names import NameTables

PARTS, ALIAS_PARTS = ("subject", "predicate", "object"), ("mention", "entity")


class Read(NamedTuple):
    malformed: list[Rejected]
    dropped: Counter[str]  # The other rows that are left out, by reason.
    triples: pa.Table = pa.schema(dict.fromkeys(PARTS, pa.string())).empty_table()
    aliases: pa.Table = pa.schema(dict.fromkeys(ALIAS_PARTS, pa.string())).empty_table()


@dataclass(frozen=True)
class Reader:
    """Workers get a copy, and its `repr` is part of their units' fingerprints. `parts` says what `columns` hold."""

    width: int
    columns: tuple[int, ...]
    header_line: int = 0
    parts: tuple[str, ...] = PARTS

    def describe(self) -> str:
        return ", ".join(part for _, part in sorted(zip(self.columns, self.parts, strict=False)))

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> Read:
        raise NotImplementedError

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        """The ids that the file names, with their names, the best first. They are gathered before any file is read."""
        return []

    def below_header(self, records: ParsedRows) -> ParsedRows:
        records = replace(records, rejected=[row for row in records.rejected if row.line > self.header_line])
        return records.only(records.lines > self.header_line)


def named(rows: ParsedRows, columns: list[pa.Array], tables: NameTables | None) -> Read:
    """The triples in `columns`, with names in place of ids."""
    if not tables:
        return Read(rows.rejected, Counter(), pa.table(columns, PARTS))
    spelt, unnamed = tables.spell(columns, [])
    return Read(rows.rejected, Counter(unnamed_id=int(unnamed.sum())), pa.table(spelt, PARTS).filter(~unnamed))
