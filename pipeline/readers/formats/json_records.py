"""JSON Lines and JSON arrays.

Arrow's JSON reader doesn't fit: it gives a column one type, so it fails on `1` beside `"1"` or on one bad line.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.kernels import kernel
from kg.ragged import Array
from pipeline.readers.formats import syntax
from pipeline.readers.formats.syntax import ParsedRows, Syntax, UnreadableError, checked, split_lines, with_cells

# Numbers stay as they were written.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_ARRAY = re.compile(rb'\s*\[(?=\s*[{\["\]])')
_WRAPPED_ARRAY = re.compile(
    rb"\s*\{\s*(?:" + _STRING + rb"\s*:\s*(?:" + _STRING + rb"|[\w.+-]+)\s*,\s*)*+"
    rb'"(?i:data|rows|records|items|examples|samples|triples|results|train|dev|test)"\s*:\s*\[(?=\s*[{\[])'
)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class JsonLines(Syntax):
    """An object's cells are its values under `keys`. With no keys, records are arrays or single values."""

    keys: tuple[str, ...] = ()

    def describe(self) -> str:
        return "JSON Lines"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        rows = self.split(data, source, first_line)
        return with_cells(rows, [self._cells(_flat(value)) for value in _values(rows)])

    def split(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        return split_lines(data, source, first_line)

    def keys_in(self, pieces: Iterable[bytes], source: str) -> tuple[str, ...]:
        """Of all the records. A piece is only parsed if a quick scan finds a key in it that no earlier one has."""
        keys, seen = dict[str, None](), set[int]()
        for data in pieces:
            hashes = set(_key_hashes(np.frombuffer(data, np.uint8)).tolist())
            if not hashes <= seen:
                seen |= hashes
                records = map(_flat, _values(self.split(data, source, 1)))
                keys |= {key: None for record in records if isinstance(record, dict) for key in record}
            if not keys or len(keys) > syntax.COLUMNS:  # With none in the first piece, the records are arrays.
                break
        return tuple(key for key in keys if not _SURROGATE.search(key))

    def _cells(self, value: Any) -> list[str] | UnreadableError:
        if isinstance(value, UnreadableError):
            return value
        if isinstance(value, dict) != bool(self.keys):
            return UnreadableError("a JSON object among arrays" if isinstance(value, dict) else "not a JSON object")
        values = map(value.get, self.keys) if self.keys else value if isinstance(value, list) else [value]
        cells = [cell if isinstance(cell, str) else to_cell(cell) for cell in values]
        if self.keys and value.keys().isdisjoint(self.keys):
            return UnreadableError(f"none of the keys {', '.join(self.keys[:6])}")
        return UnreadableError("half of a surrogate pair") if _SURROGATE.search("".join(cells)) else cells


@dataclass(frozen=True)
class JsonArray(JsonLines):
    """What follows an array's opening bracket; or, if not `bracketed`, values that span lines, one after another."""

    bracketed: bool = True

    def describe(self) -> str:
        return "JSON array" if self.bracketed else "JSON values"

    def split(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        starts, ends, _ = _elements(np.frombuffer(data, np.uint8))
        lines = first_line + np.searchsorted(np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")), starts)
        raw = pa.array(
            [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)], pa.binary()
        )
        return checked(ParsedRows(source, [], lines, raw))

    def boundary(self, data: bytes) -> int:
        ends = _elements(np.frombuffer(data, np.uint8))[1]
        # A number or a string is only seen to be whole by the comma after it, so that goes with it.
        cuts = [end + data.startswith(b",", end) for end in ends[-2:].tolist() if not data.startswith(b"]", end)]
        return cuts[-1] if cuts else 0

    def check_end(self, data: bytes, source: str) -> None:
        rest = data[_elements(np.frombuffer(data, np.uint8))[2] :]
        if self.bracketed and rest.startswith(b"]") and re.search(rb"[\[{]", re.sub(_STRING, b"", rest)):
            raise InputError(f"{source} has more data after its first JSON array.\nGive each array a file of its own.")
        if not rest.startswith(b"]") if self.bracketed else rest:
            raise InputError(
                f"{source} is cut off, or its JSON brackets or quotes don't match.\nCopy or mend the file."
            )


def sniff_json(head: bytes) -> tuple[JsonLines, int] | None:
    """The syntax, and the bytes that come before its first record, if `head` is JSON."""
    lines = [line for line in map(bytes.strip, head[: 1 << 16].split(b"\n")[:50]) if line]
    whole = sum(bool(re.fullmatch(rb'(?s)\{\s*".*\}|\[\s*["\d].*\]', line)) for line in lines)
    starts_array = _ARRAY.match(head) or _WRAPPED_ARRAY.match(head)
    if starts_array and not (len(lines) > 1 and lines[0].endswith((b"}", b"]")) and whole > 1):
        return JsonArray(), starts_array.end()
    if whole and 2 * whole >= len(lines):
        return JsonLines(), 0
    if re.match(rb"\s*\{\s*" + _STRING + rb"\s*:", head):
        return (JsonArray(bracketed=False) if lines[0] == b"{" else JsonLines()), 0
    return None


def to_cell(value: Any) -> str:
    """A value that isn't a string, as a cell. Lists stay JSON, which the readers of labels understand."""
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def decode(text: str) -> Any:
    """A JSON value, with its numbers as strings."""
    if (
        text.count("[") + text.count("{") > syntax.NESTING
        and _depth(np.frombuffer(text.encode(), np.uint8)) > syntax.NESTING
    ):
        raise UnreadableError(f"JSON nested deeper than the limit of {syntax.NESTING} levels")
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise UnreadableError(f"not valid JSON: {error.msg}") from error


def _flat(value: Any) -> Any:
    """Label Studio keeps a task's own columns in an object under `data`. They take its place."""
    if not isinstance(value, dict) or not isinstance(value.get("data"), dict):
        return value
    parts = (cell.items() if key == "data" else [(key, cell)] for key, cell in value.items())
    return dict(chain.from_iterable(parts))


def _values(rows: ParsedRows) -> list[Any]:
    values = []
    for text in rows.raw.view(pa.string()).to_pylist():
        try:
            values.append(decode(text.lstrip("\ufeff")))
        except UnreadableError as error:
            values.append(error.with_traceback(None))
    return values


@kernel
def _string_end(data: Array, at: int) -> int:
    """The closing quote of the string that opens at `at`, or beyond the end."""
    at += 1
    while at < len(data) and data[at] != 34:
        at += 1 + (data[at] == 92)
    return at


@kernel
def _depth(data: Array) -> int:
    at = depth = deepest = 0
    while at < len(data):
        if data[at] == 34:
            at = _string_end(data, at)
        else:
            depth += (data[at] | 32 == 123) - (data[at] | 32 == 125)  # [ and {, ] and }
            deepest = max(deepest, depth)
        at += 1
    return deepest


@kernel
def _key_hashes(data: Array) -> Array:
    """A hash of each key of the records in `data`, and of the objects directly in those, together with its depth."""
    hashes = np.empty(len(data) // 3 + 1, np.int64)
    at = depth = count = 0
    while at < len(data):
        if data[at] == 34:
            start, at = at, _string_end(data, at)
            after = at + 1
            while after < len(data) and data[after] <= 32:
                after += 1
            if depth <= 2 and after < len(data) and data[after] == 58:  # :
                hashes[count] = depth
                for byte in data[start:at]:
                    hashes[count] = hashes[count] * 1_000_003 + byte
                count += 1
        elif data[at] == 10 and at + 1 < len(data) and data[at + 1] == 123:  # A line that is cut short left it open.
            depth = 0
        else:
            depth += (data[at] | 32 == 123) - (data[at] | 32 == 125)
        at += 1
    return hashes[:count]


@kernel
def _elements(data: Array) -> tuple[Array, Array, int]:
    """The starts and ends of the whole values in `data`, and where the scan stopped.

    That is at the array's closing bracket, at the start of an unfinished value, or at the end.
    """
    starts, ends = np.empty(len(data) // 2 + 1, np.int32), np.empty(len(data) // 2 + 1, np.int32)
    at = depth = count = 0
    start = -1
    while at < len(data):
        byte, end = data[at], -1
        if depth == 0 and (byte == 44 or byte == 93):  # , and ]
            if start < 0 and byte == 93:
                break
            end = at if start >= 0 else -1
        elif start >= 0 or byte > 32:
            start = at if start < 0 else start
            if byte == 34:
                at = _string_end(data, at)
            elif byte | 32 == 123:
                depth += 1
            elif byte | 32 == 125 and depth:
                depth -= 1
                end = at + 1 if depth == 0 else -1
        if end >= 0:
            starts[count], ends[count] = start, end
            count, start, at = count + 1, -1, end
        else:
            at += 1
    return starts[:count], ends[:count], start if start >= 0 else at
