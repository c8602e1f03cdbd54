"""What every syntax makes of a piece of a file: records of cells, and an account of those that can't be used."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.ragged import Array
from pipeline.support import console

# These limits are far above real use. They keep a stray file from exhausting memory.
RECORD_BYTES = 4 << 20
NESTING = 64
LABELS = 20_000
COLUMNS = 16_384
WORKBOOK_BYTES = 1 << 30  # Unpacked.

CELLS = pa.list_(pa.string())


class UnreadableError(ValueError):
    """Why one row can't be used."""


class Rejected(NamedTuple):
    """A row that can't be used, with its place and the text that it was written as."""

    file: str
    line: int
    reason: str
    text: str

    def describe(self) -> str:
        return f"line {self.line} ({self.reason}): {console.shorten(' '.join(self.text.splitlines()))}"


@dataclass(frozen=True)
class ParsedRows:
    """Row `i` of the columns began on line `lines[i]` of `source`, and was written as the bytes `raw[i]`.

    Straight from a syntax, rows are *records*: their one column is each one's list of cells.
    """

    source: str
    columns: list[pa.Array]
    lines: Array
    raw: pa.Array
    rejected: list[Rejected] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def only(self, keep: Array) -> "ParsedRows":
        if keep.all():
            return self
        columns = [column.filter(keep) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[keep], raw=self.raw.filter(keep))

    def reject(self, faulty: Array, reason: str | Iterable[str]) -> "ParsedRows":
        """Move the rows marked `faulty` to `rejected`, with one reason, or one for each."""
        if not faulty.any():
            return self
        lines = self.lines[faulty].tolist()
        reasons = [reason] * len(lines) if isinstance(reason, str) else reason
        rejected = list(self.rejected)
        for line, row_reason, raw in zip(lines, reasons, self.raw.filter(faulty).to_pylist(), strict=True):
            text = raw.rstrip(b"\r\n").decode(errors="backslashreplace")
            rejected.append(Rejected(self.source, line, row_reason, text))
        return replace(self.only(~faulty), rejected=sorted(rejected))


@dataclass(frozen=True)
class Syntax:
    """How a kind of file writes its records. The default ends one at every line end."""

    def describe(self) -> str:
        raise NotImplementedError

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        """The records in `data`, which starts and ends on a record's boundary."""
        raise NotImplementedError

    def boundary(self, data: bytes) -> int:
        """The end of the last record in `data` that no later bytes could continue, or 0 if there is none."""
        return data.rfind(b"\n") + 1

    def settled(self, data: bytes) -> "Syntax":
        """This syntax, with whatever `data` shows that the file's start did not."""
        return self

    def check_end(self, data: bytes, source: str) -> None:
        """Refuse a file whose last piece, `data`, shows it to be incomplete."""


def record_too_long(source: str, line: int) -> InputError:
    return InputError(
        f"{source}, line {line}: the row is longer than the limit of {RECORD_BYTES >> 20} MB.\n"
        "Check that this is the right file and that its line ends are intact, or shorten the row."
    )


def too_many_labels(source: str) -> InputError:
    return InputError(
        f"{source} has more than {LABELS:,} distinct labels, which is the limit.\n"
        "Is the right column the label? Name the columns with --columns. For scores, set --task to regression."
    )


def mask(values: pa.Array) -> Array:
    """Arrow's booleans as NumPy's."""
    return values.to_numpy(zero_copy_only=False)


def is_blank(strings: pa.Array) -> Array:
    return mask(pc.or_(pc.utf8_is_space(strings), pc.equal(strings, "")))


def binary_array(data: bytes | Array, offsets: Array) -> pa.Array:
    """The slices of `data` between the `offsets`, without a copy of the bytes."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def checked_records(records: ParsedRows) -> ParsedRows:
    """Refuse a record over the length limit, and reject those that aren't valid in the file's encoding."""
    too_long = np.flatnonzero(pc.binary_length(records.raw).to_numpy() > RECORD_BYTES)
    if len(too_long):
        raise record_too_long(records.source, records.lines[too_long[0]])
    try:
        records.raw.cast(pa.string())
    except pa.ArrowInvalid:
        invalid = [raw.decode(errors="replace").encode() != raw for raw in records.raw.to_pylist()]
        return records.reject(np.array(invalid), "bytes that aren't valid in the file's encoding; see --encoding")
    return records


def split_lines(data: bytes, source: str, first_line: int) -> ParsedRows:
    """Checked rows with no column yet, one for each line that isn't blank."""
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    offsets = np.concatenate([[0], ends, [len(data)]])
    raw = binary_array(data, offsets)
    line_numbers = first_line + np.arange(len(raw))
    lines = checked_records(ParsedRows(source, [], line_numbers, raw))
    return lines.only(~is_blank(lines.raw.view(pa.string())))


def with_cells(rows: ParsedRows, results: list[list[str] | UnreadableError]) -> ParsedRows:
    """Records, from each row's cells or the reason that it has none."""
    faulty = np.array([isinstance(result, UnreadableError) for result in results], np.bool_)
    reasons = (str(result) for result in results if isinstance(result, UnreadableError))
    cells = [result for result in results if isinstance(result, list)]
    return replace(rows.reject(faulty, reasons), columns=[pa.array(cells, CELLS)])


def to_columns(records: ParsedRows, width: int, wanted: Iterable[int], keep_blank: bool = False) -> ParsedRows:
    """The `wanted` columns of the records that have `width` cells. Spare blank cells are allowed.

    A record with nothing in it is no row, unless `keep_blank` is set and it has just the right cells.
    """
    cells = records.columns[0]
    values = cells.flatten()
    bounds = cells.offsets.to_numpy() - cells.offsets[0].as_py()
    starts = bounds[:-1]
    ends = bounds[1:]
    counts = ends - starts

    filled_before = np.concatenate([[0], np.cumsum(~is_blank(values), dtype=np.int32)])
    is_row = filled_before[ends] > filled_before[starts]
    if keep_blank:
        is_row |= counts == width
    spare_starts = np.minimum(starts + width, ends)
    has_filled_spare = filled_before[ends] > filled_before[spare_starts]
    faulty = ((counts < width) | has_filled_spare)[is_row]
    reasons = (f"expected {width} cells, found {count}" for count in counts[is_row][faulty].tolist())
    rows = replace(records, columns=[]).only(is_row).reject(faulty, reasons)
    starts = starts[is_row][~faulty]
    return replace(rows, columns=[values.take(starts + column) for column in wanted])
