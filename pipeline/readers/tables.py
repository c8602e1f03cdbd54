"""Splitting a chunk's lines into cells, and keeping account of those that can't be used."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.arrays import Array
from pipeline import console


class Rejected(NamedTuple):
    file: str
    line: int
    reason: str
    text: str

    def describe(self) -> str:
        return f"line {self.line} ({self.reason}): {console.shorten(self.text)}"


@dataclass(frozen=True)
class Rows:
    """Columns of strings. Row `i` stood on line `lines[i]` of `source`, as `raw[i]`."""

    source: str
    columns: list[pa.Array]
    lines: Array
    raw: pa.Array
    rejected: list[Rejected] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def only(self, keep: Array) -> "Rows":
        if keep.all():
            return self
        columns = [column.filter(keep) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[keep], raw=self.raw.filter(keep))

    def reject(self, faulty: Array, reason: str | list[str]) -> "Rows":
        """Move the rows marked `faulty` to `rejected`, with one reason, or one for each."""
        if not faulty.any():
            return self
        lines = self.lines[faulty].tolist()
        reasons = [reason] * len(lines) if isinstance(reason, str) else reason
        texts = self.raw.filter(faulty).cast(pa.binary()).to_pylist()
        found = [
            Rejected(self.source, line, why, text.rstrip(b"\r\n").decode(errors="backslashreplace"))
            for line, why, text in zip(lines, reasons, texts, strict=True)
        ]
        return replace(self.only(~faulty), rejected=sorted(self.rejected + found))


def mask(values: pa.Array) -> Array:
    return values.to_numpy(zero_copy_only=False)


def is_blank(strings: pa.Array) -> Array:
    return mask(pc.or_(pc.utf8_is_space(strings), pc.equal(strings, "")))


def read_lines(data: bytes, source: str, first_line: int) -> Rows:
    """One column: the lines that are UTF-8 and not blank, without their line ends."""
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    offsets = np.concatenate([[0], ends, [] if data.endswith(b"\n") else [len(data)]]).astype(np.int32)
    raw = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    rows = Rows(source, [], first_line + np.arange(len(raw)), raw)
    try:
        text = raw.cast(pa.string())
    except pa.ArrowInvalid:
        rows = rows.reject(np.array([not _is_utf8(line) for line in raw.to_pylist()]), "not UTF-8")
        text = rows.raw.cast(pa.string())
    text = pc.ascii_rtrim(text, "\r\n")
    return replace(rows, columns=[text]).only(~is_blank(text))


def split_cells(lines: Rows, width: int) -> Rows:
    """Split lines at tabs into `width` columns. A quote is an ordinary character; spare empty cells are allowed."""
    cells = pc.split_pattern(lines.columns[0], "\t", max_splits=width)
    counts, starts, values = pc.list_value_length(cells).to_numpy(), cells.offsets.to_numpy()[:-1], cells.flatten()
    faulty = counts < width
    faulty[counts > width] = ~is_blank(values.take(starts[counts > width] + width))
    found = pc.count_substring(lines.columns[0].filter(faulty), "\t").to_numpy() + 1
    rows = lines.reject(faulty, [f"expected {width} cells between tabs, found {count}" for count in found])
    return replace(rows, columns=[values.take(starts[~faulty] + column) for column in range(width)])


def _is_utf8(line: bytes) -> bool:
    try:
        line.decode()
    except UnicodeDecodeError:
        return False
    return True
