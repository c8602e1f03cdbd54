"""TSV, CSV and their kin.

Arrow's CSV reader doesn't fit: it takes no `|||`, gives no line for a row that spans lines, and lets one stray quote
swallow the rest of the file. Here a quote opens a quoted cell only if a closing quote ends that cell; else it is text.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.kernels import kernel
from kg.ragged import Array
from pipeline.readers.formats import syntax
from pipeline.readers.formats.syntax import ParsedRows, Syntax, binary_array, checked_records

_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", "\n": "no separator"}
# The separators that are tried, in order, each with the share of rows that it must split alike.
_LEAST_SHARE = {"\t": 0.5, "|||": 0.5, "$$": 0.5, ",": 0.75, ";": 0.75, "|": 0.75}
_SNIFFED_BYTES = 1 << 17
_QUOTE = ord('"')
_SPACE = ord(" ")
_CR = ord("\r")
_LF = ord("\n")


class _Scanned(NamedTuple):
    """Records as flat arrays. Each array of offsets starts with 0."""

    text: Array  # The bytes of all the cells.
    cell_ends: Array  # The cells' offsets into `text`.
    record_cells: Array  # The records' offsets into the cells.
    record_ends: Array  # The records' offsets into the bytes that were scanned.
    lines: Array  # The number of line ends before each record.

    def cells(self) -> pa.Array:
        return binary_array(self.text, self.cell_ends)


@dataclass(frozen=True)
class Delimited(Syntax):
    """Cells between separators. `quoted` is None while a TSV hasn't shown whether its quotes are CSV's or text."""

    separator: str
    quoted: bool | None

    def describe(self) -> str:
        name = _NAMES.get(self.separator, repr(self.separator))
        if self.quoted and self.separator == "\t":
            return f"{name} with quoted cells"
        return name

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        scanned = _scanned(data, self.separator, bool(self.quoted))
        cells = pa.ListArray.from_arrays(scanned.record_cells, scanned.cells().view(pa.string()))
        lines = first_line + scanned.lines.astype(np.int64)
        raw = binary_array(data, scanned.record_ends)
        return checked_records(ParsedRows(source, [cells], lines, raw))

    def boundary(self, data: bytes) -> int:
        if self.quoted and b'"' in data:
            scanned = _scanned(data, self.separator, quoted=True, final=False)
            return int(scanned.record_ends[-1])
        return super().boundary(data)

    def settled(self, data: bytes) -> "Delimited":
        if self.quoted is not None or b'"' not in data:
            return self
        whole_lines = data[: data.rfind(b"\n") + 1] or data
        return replace(self, quoted=_shows_quoting(self.separator, whole_lines))


def for_separator(separator: str, quoting: str | None) -> Delimited:
    """The syntax with the user's `quoting`, or else with the one that is usual for this separator."""
    if quoting in ("csv", "none"):
        return Delimited(separator, quoted=quoting == "csv")
    if separator == "\t":
        return Delimited(separator, quoted=None)
    return Delimited(separator, quoted=len(separator) == 1)


def sniff_separator(head: bytes, path: str, is_name: Callable[[str], bool], least: int) -> str:
    """The separator that splits a header into known names, or else most rows into the same `least` or more cells."""
    head = head[: head.rfind(b"\n", 0, _SNIFFED_BYTES) + 1] or head
    shares = {}
    for separator in _LEAST_SHARE:
        if separator.encode() not in head:
            continue
        records = for_separator(separator, None).settled(head).parse(head, path, 1)
        rows = [row for row in records.columns[0].to_pylist() if "".join(row).strip()]
        if any(sum(map(is_name, row[: syntax.COLUMNS])) >= least for row in rows[:3]):
            return separator
        if _is_one_column(rows, is_name):
            continue
        widths = Counter(len(row) for row in rows if len(row) >= least)
        shares[separator] = max(widths.values(), default=0) / max(len(rows), 1)
    for separator, share in shares.items():
        if share >= _LEAST_SHARE[separator]:
            return separator
    if not re.search(r"(?i)\.csv(\.\w+)?$", path):
        return "\t"
    return ";" if shares.get(";", 0) > shares.get(",", 0) else ","


def _is_one_column(rows: list[list[str]], is_name: Callable[[str], bool]) -> bool:
    """Whether the rows are one column under its header, and were split only where a text holds the separator."""
    if len(rows) < 2 or len(rows[0]) != 1 or not is_name(rows[0][0]):
        return False
    return any(len(row) == 1 for row in rows[1:])


def _shows_quoting(separator: str, data: bytes) -> bool | None:
    """Whether `data` was written with CSV's quoting, as pandas and spreadsheets write TSV; None if it doesn't say."""
    bare = _scanned(data, separator, quoted=False)
    bare_widths = np.diff(bare.record_cells)
    quoted_widths = np.diff(_scanned(data, separator, quoted=True).record_cells)
    width = np.bincount(quoted_widths).argmax()
    if np.count_nonzero(quoted_widths != width) < np.count_nonzero(bare_widths != width):
        return True

    cells = bare.cells()
    with_quotes = cells.filter(pc.match_substring(cells, '"'))
    if pc.match_substring_regex(with_quotes, '^"([^"]|"")*"$').false_count:
        return False  # A writer that quotes would have quoted these cells, and doubled their quotes.

    # Some writers quote every cell that isn't a number.
    first_row = cells[: bare_widths[0]].to_pylist()
    first_texts = [cell for cell in first_row if not re.fullmatch(rb"[-+.\d]*", cell)]
    quotes_first_row = bool(first_texts) and all(cell.startswith(b'"') for cell in first_texts)
    if width > 1 and quotes_first_row and len(with_quotes) >= len(bare.lines):
        return True
    # Excel quotes each cell that holds a comma.
    as_many_with_commas = len(with_quotes) > 1 and pc.match_substring(cells, ",").true_count == len(with_quotes)
    if as_many_with_commas and not pc.match_substring(with_quotes, ",").false_count:
        return True
    if pc.match_substring_regex(with_quotes, '."".').true_count:
        return True
    return None


def _scanned(data: bytes, separator: str, quoted: bool, final: bool = True) -> _Scanned:
    data_bytes = np.frombuffer(data, np.uint8)
    separator_bytes = np.frombuffer(separator.encode(), np.uint8)
    return _Scanned(*_scan(data_bytes, separator_bytes, quoted, final, syntax.RECORD_BYTES))


@kernel
def _starts_with(data: Array, at: int, prefix: Array) -> bool:
    matched = 0
    while matched < len(prefix) and at + matched < len(data) and data[at + matched] == prefix[matched]:
        matched += 1
    return matched == len(prefix)


@kernel
def _closing_quote(data: Array, at: int) -> int:
    """The first quote from `at` that isn't doubled, or the end."""
    while at < len(data):
        if data[at] == _QUOTE:
            if at + 1 == len(data) or data[at + 1] != _QUOTE:
                return at
            at += 1
        at += 1
    return len(data)


@kernel
def _scan(data: Array, separator: Array, quoted: bool, final: bool, longest: int) -> tuple[Array, ...]:
    """Split `data` into records. Unless it is `final`, stop before a record that later bytes could change.

    Returns the fields of `_Scanned`. A quoted cell has at most `longest` bytes.
    """
    size = len(data)
    lead = separator[0]
    text = np.empty(size, np.uint8)
    cell_ends = np.empty(size + 2, np.int32)
    record_cells = np.empty(size + 2, np.int32)
    record_ends = np.empty(size + 2, np.int32)
    lines = np.empty(size + 2, np.int32)
    cell_ends[0] = record_cells[0] = record_ends[0] = lines[0] = 0
    at = written = cells = records = line = 0
    while at < size or cells > record_cells[records]:
        opening = at
        is_quoted = False
        while quoted and opening < size and data[opening] == _SPACE and lead != _SPACE:
            opening += 1
        if quoted and opening < size and data[opening] == _QUOTE:
            closing = _closing_quote(data, opening + 1)
            after = closing + 1
            while after < size and data[after] != lead and (data[after] == _SPACE or data[after] == _CR):
                after += 1
            if closing - opening <= longest:
                ends_line = after < size and data[after] == _LF
                if after + len(separator) > size and not final and not ends_line:
                    break
                is_quoted = closing < size and (after == size or ends_line or _starts_with(data, after, separator))
            if is_quoted:
                at = opening + 1
                while at < closing:
                    text[written] = data[at]
                    written += data[at] != _CR or data[at + 1] != _LF  # The CR of a CRLF is overwritten.
                    line += data[at] == _LF
                    at += 1 + (data[at] == _QUOTE)  # A doubled quote is written once.
                at = after
        if not is_quoted:
            while at < size:
                byte = data[np.uint64(at)]
                if byte == _LF or (byte == lead and (len(separator) == 1 or _starts_with(data, at, separator))):
                    break
                text[np.uint64(written)] = byte
                written += 1
                at += 1
            while (at == size or data[at] == _LF) and written > cell_ends[cells] and text[written - 1] == _CR:
                written -= 1
        if at == size and not final:
            break
        cells += 1
        cell_ends[cells] = written
        if at < size and data[at] != _LF:
            at += len(separator)
        else:
            at = min(at + 1, size)
            line += 1
            records += 1
            record_cells[records] = cells
            record_ends[records] = at
            lines[records] = line
    cells = record_cells[records]
    return text, cell_ends[: cells + 1], record_cells[: records + 1], record_ends[: records + 1], lines[:records]
