"""TSV, CSV and their kin.

Arrow's CSV reader doesn't fit: it takes no `|||`, gives no line for a row that spans lines, and lets one stray quote
swallow the rest of the file. Here a quote opens a quoted cell only if a closing quote ends that cell; else it is text.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.kernels import kernel
from kg.ragged import Array
from pipeline.readers.formats import syntax
from pipeline.readers.formats.syntax import ParsedRows, Syntax, binary_array, checked

_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons", "\n": "no separator"}
_CANDIDATES = ("\t", "|||", "$$", ",", ";", "|")
_SNIFFED_BYTES = 1 << 17
_QUOTE, _SPACE, _CR, _LF = 34, 32, 13, 10


@dataclass(frozen=True)
class Delimited(Syntax):
    """`quoted` is None while a TSV hasn't shown whether its quotes are CSV's or part of the text."""

    separator: str
    quoted: bool | None

    def describe(self) -> str:
        quoted = self.quoted and self.separator == "\t"
        return _NAMES.get(self.separator, repr(self.separator)) + (" with quoted cells" if quoted else "")

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        text, cell_ends, record_cells, record_ends, lines = self._scan(data, final=True)
        cells = pa.ListArray.from_arrays(record_cells, binary_array(text, cell_ends).view(pa.string()))
        return checked(
            ParsedRows(source, [cells], first_line + lines.astype(np.int64), binary_array(data, record_ends))
        )

    def boundary(self, data: bytes) -> int:
        return int(self._scan(data, final=False)[3][-1]) if self.quoted and b'"' in data else super().boundary(data)

    def settled(self, data: bytes) -> "Delimited":
        if self.quoted is not None or b'"' not in data:
            return self
        return replace(self, quoted=_shows_quoting(self.separator, data[: data.rfind(b"\n") + 1] or data))

    def _scan(self, data: bytes, final: bool) -> tuple[Array, ...]:
        octets, separator = np.frombuffer(data, np.uint8), np.frombuffer(self.separator.encode(), np.uint8)
        return _scan(octets, separator, bool(self.quoted), final, syntax.RECORD_BYTES)


def for_separator(separator: str, quoting: str | None) -> Delimited:
    usual = None if separator == "\t" else len(separator) == 1
    return Delimited(separator, {"csv": True, "none": False}.get(quoting or "", usual))


def sniff_separator(head: bytes, path: str, is_name: Callable[[str], bool], least: int) -> str:
    """The separator that splits a header into known names, or else most rows into the same `least` or more cells."""
    head = head[: head.rfind(b"\n", 0, _SNIFFED_BYTES) + 1] or head
    shares = {}
    for separator in _CANDIDATES:
        if separator.encode() not in head:
            continue
        records = for_separator(separator, None).settled(head).parse(head, path, 1).columns[0]
        rows = [row for row in records.to_pylist() if any(cell.strip() for cell in row)]
        if any(sum(map(is_name, row[: syntax.COLUMNS])) >= least for row in rows[:3]):
            return separator
        if (
            len(rows) > 1
            and len(rows[0]) == 1
            and is_name(rows[0][0])
            and sum(len(row) > 1 for row in rows) < len(rows) - 1
        ):
            continue  # One column under its header, with this separator in some of the texts.
        widths = Counter(len(row) for row in rows if len(row) >= least)
        shares[separator] = max(widths.values(), default=0) / max(len(rows), 1)
    for separator, share in shares.items():
        if share >= (0.5 if separator in _CANDIDATES[:3] else 0.75):
            return separator
    if re.search(r"(?i)\.csv(\.\w+)?$", path):
        return ";" if shares.get(";", 0) > shares.get(",", 0) else ","
    return "\t"


def _shows_quoting(separator: str, data: bytes) -> bool | None:
    """Whether `data` was written with CSV's quoting, as pandas and spreadsheets write TSV; None if it doesn't say."""
    octets, parts = np.frombuffer(data, np.uint8), np.frombuffer(separator.encode(), np.uint8)
    bare, quoted = (_scan(octets, parts, mode, True, syntax.RECORD_BYTES) for mode in (False, True))
    width = np.bincount(np.diff(quoted[2])).argmax()
    if np.count_nonzero(np.diff(quoted[2]) != width) < np.count_nonzero(np.diff(bare[2]) != width):
        return True
    cells = binary_array(bare[0], bare[1])
    marked = cells.filter(pc.match_substring(cells, '"'))
    if pc.match_substring_regex(marked, '^"([^"]|"")*"$').false_count:
        return False  # A writer that quotes would have quoted these cells, and doubled their quotes.
    first = [cell for cell in cells[: bare[2][1]].to_pylist() if not re.fullmatch(rb"[-+.\d]*", cell)]
    quotes_all = width > 1 and first and all(cell.startswith(b'"') for cell in first) and len(marked) >= len(bare[4])
    # Excel also quotes each cell that holds a comma.
    for_commas = len(marked) > 1 and pc.match_substring(cells, ",").true_count == len(marked)
    for_commas = for_commas and not pc.match_substring(marked, ",").false_count
    return True if quotes_all or for_commas or pc.match_substring_regex(marked, '."".').true_count else None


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

    Returns the cells' bytes, the cells' offsets into those, the records' offsets into the cells and into `data`, and
    the number of line ends before each record. A quoted cell has at most `longest` bytes.
    """
    size, lead = len(data), separator[0]
    text, cell_ends = np.empty(size, np.uint8), np.empty(size + 2, np.int32)
    record_cells, record_ends, lines = (
        np.empty(size + 2, np.int32),
        np.empty(size + 2, np.int32),
        np.empty(size + 2, np.int32),
    )
    cell_ends[0] = record_cells[0] = record_ends[0] = lines[0] = 0
    at = written = cells = records = line = 0
    while at < size or cells > record_cells[records]:
        opening, is_quoted = at, False
        while quoted and opening < size and data[opening] == _SPACE and lead != _SPACE:
            opening += 1
        if quoted and opening < size and data[opening] == _QUOTE:
            closing = _closing_quote(data, opening + 1)
            after = closing + 1
            while after < size and data[after] != lead and (data[after] == _SPACE or data[after] == _CR):
                after += 1
            if closing - opening <= longest:
                if after + len(separator) > size and not final and not (after < size and data[after] == _LF):
                    break
                is_quoted = closing < size and (
                    after == size or data[after] == _LF or _starts_with(data, after, separator)
                )
            if is_quoted:
                at = opening + 1
                while at < closing:
                    text[written] = data[at]
                    written += data[at] != _CR or data[at + 1] != _LF
                    line += data[at] == _LF
                    at += 1 + (data[at] == _QUOTE)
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
            at, line, records = min(at + 1, size), line + 1, records + 1
            record_cells[records], record_ends[records], lines[records] = cells, at, line
    cells = record_cells[records]
    return text, cell_ends[: cells + 1], record_cells[: records + 1], record_ends[: records + 1], lines[:records]
