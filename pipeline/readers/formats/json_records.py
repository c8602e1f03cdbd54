"""JSON Lines and JSON arrays.

Arrow's JSON reader doesn't fit: it gives a column one type, so it fails on `1` beside `"1"` or on one bad line.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.kernels import kernel
from kg.ragged import Array
from pipeline.readers.formats import syntax
from pipeline.readers.formats.syntax import (
    ParsedRows,
    Syntax,
    UnreadableError,
    checked_records,
    split_lines,
    with_cells,
)

# Numbers stay as they were written.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_ARRAY = re.compile(rb'\s*\[(?=\s*[{\["\]])')
_WRAPPED_ARRAY = re.compile(
    rb"\s*\{\s*(?:" + _STRING + rb"\s*:\s*(?:" + _STRING + rb"|[\w.+-]+)\s*,\s*)*+"
    rb'"(?i:data|rows|records|items|examples|samples|triples|results|train|dev|test)"\s*:\s*\[(?=\s*[{\[])'
)
_WHOLE_RECORD = re.compile(rb'(?s)\{\s*".*\}|\[\s*(?:"|[\d.]+\s*[,\]]).*(?<=\])')
_SURROGATE = re.compile("[\ud800-\udfff]")

_QUOTE = ord('"')
_BACKSLASH = ord("\\")
_COLON = ord(":")
_COMMA = ord(",")
_SPACE = ord(" ")
_LF = ord("\n")
_CLOSING_BRACKET = ord("]")
_OPENING_BRACE = ord("{")
_CLOSING_BRACE = ord("}")
_TO_BRACE = 32  # Setting this bit turns [ into { and ] into }, so that one comparison finds either.


@dataclass(frozen=True)
class JsonLines(Syntax):
    """A record on each line.

    An object's cells are its values under `keys`. With no keys, records are arrays or single values.
    """

    keys: tuple[str, ...] = ()

    def describe(self) -> str:
        return "JSON Lines"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        rows = self.split(data, source, first_line)
        return with_cells(rows, [self._cells(_flattened(value)) for value in _values(rows)])

    def split(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        """Rows with no column yet, one for each record."""
        return split_lines(data, source, first_line)

    def keys_in(self, pieces: Iterable[bytes], source: str) -> tuple[str, ...]:
        """The keys of all the records. A piece is parsed only if a quick scan finds a new key in it."""
        keys: dict[str, None] = {}
        seen_hashes: set[int] = set()
        for data in pieces:
            hashes = set(_key_hashes(np.frombuffer(data, np.uint8)).tolist())
            if not hashes <= seen_hashes:
                seen_hashes |= hashes
                rows = self.split(data, source, 1)
                records = map(_flattened, _values(rows))
                keys |= {key: None for record in records if isinstance(record, dict) for key in record}
            if not keys or len(keys) > syntax.COLUMNS:  # With none in the first piece, the records are arrays.
                break
        return tuple(key for key in keys if not _SURROGATE.search(key))

    def _cells(self, record: Any) -> list[str] | UnreadableError:
        if isinstance(record, UnreadableError):
            return record
        values: Iterable[Any]
        if self.keys:
            if not isinstance(record, dict):
                return UnreadableError("not a JSON object")
            if record.keys().isdisjoint(self.keys):
                return UnreadableError(f"none of the keys {', '.join(self.keys[:6])}")
            values = map(record.get, self.keys)
        elif isinstance(record, dict):
            return UnreadableError("a JSON object among arrays")
        elif isinstance(record, list):
            values = record
        else:
            values = [record]
        cells = as_cells(values)
        if _SURROGATE.search("".join(cells)):
            return UnreadableError("half of a surrogate pair")
        return cells


@dataclass(frozen=True)
class JsonArray(JsonLines):
    """What follows an array's opening bracket; or, if not `bracketed`, values that span lines, one after another."""

    bracketed: bool = True

    def describe(self) -> str:
        return "JSON array" if self.bracketed else "JSON values"

    def split(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        data_bytes = np.frombuffer(data, np.uint8)
        starts, ends, _ = _elements(data_bytes)
        line_ends = np.flatnonzero(data_bytes == _LF)
        lines = first_line + np.searchsorted(line_ends, starts)
        raw = [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        return checked_records(ParsedRows(source, [], lines, pa.array(raw, pa.binary())))

    def boundary(self, data: bytes) -> int:
        _, ends, _ = _elements(np.frombuffer(data, np.uint8))
        for end in reversed(ends[-2:].tolist()):
            # A number or a string is only seen to be whole by the comma after it, so that goes with it.
            if data.startswith(b",", end):
                return end + 1
            if not data.startswith(b"]", end):
                return end
        return 0

    def check_end(self, data: bytes, source: str) -> None:
        _, _, stop = _elements(np.frombuffer(data, np.uint8))
        rest = data[stop:]
        is_whole = rest.startswith(b"]") if self.bracketed else not rest
        if not is_whole:
            raise InputError(
                f"{source} is cut off, or its JSON brackets or quotes don't match.\nCopy or mend the file."
            )
        without_strings = re.sub(_STRING, b"", rest)
        if re.search(rb"[\[{]", without_strings):
            raise InputError(f"{source} has more data after its first JSON array.\nGive each array a file of its own.")


def sniff_json(head: bytes) -> tuple[JsonLines, int] | None:
    """The syntax, and the number of bytes that come before its first record, if `head` is JSON."""
    first_lines = head[: 1 << 16].split(b"\n")[:50]
    lines = [line.strip() for line in first_lines if line.strip()]
    whole_records = sum(bool(_WHOLE_RECORD.fullmatch(line)) for line in lines)
    is_record_per_line = whole_records > 1 and lines[0].endswith((b"}", b"]"))
    array_start = _ARRAY.match(head) or _WRAPPED_ARRAY.match(head)
    if array_start and not is_record_per_line:
        return JsonArray(), array_start.end()
    if whole_records and 2 * whole_records >= len(lines):
        return JsonLines(), 0
    if not re.match(rb"\s*\{\s*" + _STRING + rb"\s*:", head):
        return None
    if lines[0] == b"{":
        return JsonArray(bracketed=False), 0
    return JsonLines(), 0


def to_cell(value: Any) -> str:
    """A value that isn't a string, as a cell. Lists stay JSON, which the readers of labels understand."""
    if value is None:
        return ""
    return json.dumps(value, ensure_ascii=False, default=str)


def as_cells(values: Iterable[Any]) -> list[str]:
    """Each string as it is, and any other value as `to_cell` spells it."""
    return [value if isinstance(value, str) else to_cell(value) for value in values]


def decode(text: str) -> Any:
    """A JSON value, with its numbers as strings."""
    may_be_too_deep = text.count("[") + text.count("{") > syntax.NESTING
    if may_be_too_deep and _depth(np.frombuffer(text.encode(), np.uint8)) > syntax.NESTING:
        raise UnreadableError(f"JSON nested deeper than the limit of {syntax.NESTING} levels")
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise UnreadableError(f"not valid JSON: {error.msg}") from error


def _values(rows: ParsedRows) -> list[Any]:
    """Each row's JSON value, or the error that says why it has none."""
    values = []
    for text in rows.raw.view(pa.string()).to_pylist():
        try:
            values.append(decode(text.lstrip("\ufeff")))
        except UnreadableError as error:
            values.append(error.with_traceback(None))
    return values


def _flattened(record: Any) -> Any:
    """The record with the columns under `data`, where Label Studio keeps a task's own, in the place of that key."""
    if not isinstance(record, dict) or not isinstance(record.get("data"), dict):
        return record
    flat = {}
    for key, value in record.items():
        if key == "data":
            flat.update(value)
        else:
            flat[key] = value
    return flat


@kernel
def _string_end(data: Array, at: int) -> int:
    """The closing quote of the string that opens at `at`, or beyond the end."""
    at += 1
    while at < len(data) and data[at] != _QUOTE:
        at += 1 + (data[at] == _BACKSLASH)
    return at


@kernel
def _depth(data: Array) -> int:
    """How deeply the arrays and objects in `data` are nested."""
    at = depth = deepest = 0
    while at < len(data):
        if data[at] == _QUOTE:
            at = _string_end(data, at)
        else:
            brace = data[at] | _TO_BRACE
            depth += (brace == _OPENING_BRACE) - (brace == _CLOSING_BRACE)
            deepest = max(deepest, depth)
        at += 1
    return deepest


@kernel
def _key_hashes(data: Array) -> Array:
    """A hash of each key of the records in `data`, and of the objects directly in those, together with its depth."""
    hashes = np.empty(len(data) // 3 + 1, np.int64)
    at = depth = count = 0
    while at < len(data):
        if data[at] == _QUOTE:
            start = at
            at = _string_end(data, at)
            after = at + 1
            while after < len(data) and data[after] <= _SPACE:
                after += 1
            if depth <= 2 and after < len(data) and data[after] == _COLON:
                hashes[count] = depth
                for byte in data[start:at]:
                    hashes[count] = hashes[count] * 1_000_003 + byte
                count += 1
        elif data[at] == _LF and at + 1 < len(data) and data[at + 1] == _OPENING_BRACE:
            depth = 0  # A line that is cut short may have left its record open.
        else:
            brace = data[at] | _TO_BRACE
            depth += (brace == _OPENING_BRACE) - (brace == _CLOSING_BRACE)
        at += 1
    return hashes[:count]


@kernel
def _elements(data: Array) -> tuple[Array, Array, int]:
    """The starts and ends of the whole values in `data`, and where the scan stopped.

    That is at the array's closing bracket, at the start of an unfinished value, or at the end.
    """
    starts = np.empty(len(data) // 2 + 1, np.int32)
    ends = np.empty(len(data) // 2 + 1, np.int32)
    at = depth = count = 0
    start = -1  # It is negative between values.
    while at < len(data):
        byte = data[at]
        end = -1
        if depth == 0 and byte in (_COMMA, _CLOSING_BRACKET):
            if start >= 0:
                end = at
            elif byte == _CLOSING_BRACKET:
                break
        elif start >= 0 or byte > _SPACE:
            if start < 0:
                start = at
            if byte == _QUOTE:
                at = _string_end(data, at)
            elif byte | _TO_BRACE == _OPENING_BRACE:
                depth += 1
            elif byte | _TO_BRACE == _CLOSING_BRACE and depth:
                depth -= 1
                if depth == 0:
                    end = at + 1
        if end >= 0:
            starts[count] = start
            ends[count] = end
            count += 1
            start = -1
            at = end
        else:
            at += 1
    stop = start if start >= 0 else at
    return starts[:count], ends[:count], stop
