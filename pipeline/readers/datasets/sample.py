"""A dataset file's header and first rows, from which its layout and its columns are found."""

from dataclasses import dataclass
from functools import cached_property

from pipeline.readers.headers import filled_width, plain_name
from pipeline.readers.tables import Table


@dataclass(frozen=True)
class Sample:
    """`names` are the header's cells, if there is one. Only the first `width` cells of a row count."""

    table: Table
    header_line: int
    names: tuple[str, ...]
    narrowed_to: int | None = None

    @cached_property
    def width(self) -> int:
        return self.narrowed_to or len(self.names) or filled_width(self.table)

    @cached_property
    def rows(self) -> list[list[str]]:
        return [record.cells for record in self.table.sample if record.line > self.header_line]

    @cached_property
    def values(self) -> list[list[str]]:
        """For each column, its cells that aren't blank."""
        whole = [row for row in self.rows if len(row) >= self.width]
        return [[cell for row in whole if (cell := row[at].strip())] for at in range(self.width)]

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """`values`, by each column's `plain_name`."""
        return dict(zip(map(plain_name, self.names), self.values, strict=False))
