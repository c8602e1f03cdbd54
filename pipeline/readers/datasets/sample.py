"""A dataset file's header and first rows, from which its layout and its columns are found."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.gathered import Gathering
from pipeline.readers.headers import filled_width, plain_name
from pipeline.readers.tables import Table
from pipeline.settings import ReadSettings


@dataclass(frozen=True)
class Sample:
    """`texts` is the number of texts in a row, where it is known. `names` are the header's cells, if there is one."""

    table: Table
    settings: ReadSettings
    texts: int | None
    header_line: int = 0
    names: tuple[str, ...] = ()
    narrowed_to: int | None = None  # In place of the table's width, where rows go on with more labels.
    bookkeeping: tuple[str, ...] = ()  # The plain names of columns that are neither text nor label.

    @cached_property
    def plain_text(self) -> str:
        """The start of a text file that is not JSON, and has no --separator; else empty."""
        is_plain = isinstance(self.table.syntax, Delimited) and not self.settings.separator
        return self.table.head[: 1 << 16].decode(errors="replace") if is_plain else ""

    @cached_property
    def width(self) -> int:
        return self.narrowed_to or len(self.names) or filled_width(self.table)

    @cached_property
    def rows(self) -> list[list[str]]:
        return [record.cells for record in self.table.sample if record.line > self.header_line]

    def records(self) -> Iterator[Gathering]:
        """Every row below the header that holds anything, and not only the first. A good one has all its cells."""
        for line, cells, fault in self.table.records():
            if line > self.header_line and any(cells):
                yield line, cells if fault else cells + [""] * (self.width - len(cells)), fault

    @cached_property
    def values(self) -> list[list[str]]:
        """For each column, its cells that aren't blank."""
        whole = [row for row in self.rows if len(row) >= self.width]
        return [[cell for row in whole if (cell := row[at].strip())] for at in range(self.width)]

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """`values`, by each column's `plain_name`."""
        return dict(zip(map(plain_name, self.names), self.values, strict=False))
