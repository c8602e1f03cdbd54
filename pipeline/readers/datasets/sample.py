"""A dataset file's header and first rows, from which its layout and its columns are found."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.headers import filled_width, plain_name
from pipeline.readers.tables import GatheredRecord, Table
from pipeline.settings import ReadSettings

_PLAIN_TEXT_BYTES = 1 << 16


@dataclass(frozen=True)
class Sample:
    """The start of a table, with what is known of it so far."""

    table: Table
    settings: ReadSettings
    texts: int | None  # The number of texts in a row, where it is known.
    is_labelled: bool = True  # Whether its labels are wanted.
    header_line: int = 0
    names: tuple[str, ...] = ()  # The header's cells, if there is one.
    narrowed_to: int | None = None  # Replaces the table's width, as where rows go on with more labels.
    bookkeeping: tuple[str, ...] = ()  # The plain names of columns that are neither text nor label.

    @cached_property
    def plain_text(self) -> str:
        """The start of a text file that is not JSON, and has no --separator; else empty."""
        if not isinstance(self.table.syntax, Delimited) or self.settings.separator:
            return ""
        return self.table.head[:_PLAIN_TEXT_BYTES].decode(errors="replace")

    @cached_property
    def width(self) -> int:
        return self.narrowed_to or len(self.names) or filled_width(self.table)

    @cached_property
    def rows(self) -> list[list[str]]:
        """The cells of the first rows below the header."""
        return [record.cells for record in self.table.sample if record.line > self.header_line]

    def records(self) -> Iterator[GatheredRecord]:
        """Every row of the whole file that is below the header and holds anything. Good rows are padded to `width`."""
        for line, cells, fault in self.table.records():
            if line <= self.header_line or not any(cells):
                continue
            if not fault:
                cells = cells + [""] * (self.width - len(cells))
            yield line, cells, fault

    @cached_property
    def values(self) -> list[list[str]]:
        """For each column, its cells that aren't blank."""
        whole_rows = [row for row in self.rows if len(row) >= self.width]
        columns = []
        for at in range(self.width):
            cells = [row[at].strip() for row in whole_rows]
            columns.append([cell for cell in cells if cell])
        return columns

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """`values`, by each column's `plain_name`."""
        return dict(zip(map(plain_name, self.names), self.values, strict=False))

    def first_value(self, name: str) -> str:
        """The first cell that isn't blank in the column of this plain name; empty if there is none."""
        cells = self.by_name.get(name)
        return cells[0] if cells else ""
