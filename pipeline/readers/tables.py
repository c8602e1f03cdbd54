"""Opening a file of any kind as a table: its syntax, a sample of its records, and the chunks that workers read.

Graphs and datasets alike then choose a layout for the table. One that makes a record of several lines, or of several
files, gathers them into a new table.
"""

import codecs
import hashlib
import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from pipeline.readers import paths
from pipeline.readers.formats import archives, delimited, json_records, parquet_xlsx
from pipeline.readers.formats.encodings import TextFile, open_text
from pipeline.readers.formats.parquet_xlsx import Sheet
from pipeline.readers.formats.syntax import CELLS, COLUMNS, RECORD_BYTES, ParsedRows, Syntax, mask, record_too_long
from pipeline.settings import ReadSettings
from pipeline.storage import fs
from pipeline.support import console

_BATCH_ROWS = 256
# A record's first line, its cells, and why it can't be used. The reason is empty for a good record.
GatheredRecord = tuple[int, list[str], str]


@dataclass(frozen=True)
class Gathered(Sheet):
    """The driver runs `gather`, and workers get its records as Arrow pieces. `name` says all that decides them."""

    gather: Callable[[], Iterator[GatheredRecord]] | None = field(default=None, repr=False, compare=False)

    def describe(self) -> str:
        return self.name or ""

    def settled(self, data: bytes) -> "Gathered":
        return replace(self, gather=None)

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        rows = super().parse(data, source, first_line)
        faults = pa.ipc.open_stream(data).read_all()["fault"]
        return rows.reject(mask(faults.is_valid()), faults.drop_null().to_pylist())

    def batches(self, path: str, text: TextFile | None) -> Iterator[pa.RecordBatch]:
        assert self.gather
        records = self.gather()
        while batch := list(islice(records, _BATCH_ROWS)):
            lines, cells, faults = zip(*batch, strict=True)
            reasons = pa.array([fault or None for fault in faults], pa.string())
            yield pa.record_batch({"line": lines, "cells": pa.array(cells, CELLS), "fault": reasons})


def in_order(records: ParsedRows) -> Iterator[GatheredRecord]:
    """Good and rejected records alike, in the order of their lines. A rejected one has its text for its one cell."""
    no_faults = [""] * len(records)
    good = zip(records.lines.tolist(), records.columns[0].to_pylist(), no_faults, strict=True)
    rejected = ((row.line, [row.text], row.reason) for row in records.rejected)
    return heapq.merge(good, rejected)


_MOST_KEYS = 64
_SAMPLE_BYTES = 1 << 18
_SAMPLE_ROWS = 2000

# From a text file's head: its syntax and its columns' names, or None if the file is of another kind.
_Sniffer = Callable[[bytes], tuple[Syntax, tuple[str, ...]] | None]


class Piece(NamedTuple):
    """Whole records. `start` is their place in the file, if its own bytes can be read for them."""

    data: bytes
    syntax: Syntax
    first_line: int
    start: int | None


class Record(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """A file whose syntax is known.

    `names` are the columns' names where the format itself has them. `preamble` is the number of bytes before the first
    record. `head` is a text file's first megabyte, as UTF-8 without a byte-order mark.
    """

    path: str
    syntax: Syntax
    text: TextFile | None = None
    names: tuple[str, ...] = ()
    preamble: int = 0
    head: bytes = field(default=b"", repr=False)

    def pieces(self, size: int) -> Iterator[Piece]:
        """The file in pieces of about `size` bytes."""
        if isinstance(self.syntax, parquet_xlsx.Sheet):
            pieces = self.syntax.pieces(self.path, self.text, size)
            return (Piece(data, self.syntax.settled(data), 1, None) for data in pieces)
        assert self.text is not None
        return self._text_pieces(self.text, size)

    @cached_property
    def sample(self) -> list[Record]:
        """The first records that hold anything."""
        records = self.first_records
        cells = records.columns[0][:_SAMPLE_ROWS].to_pylist()
        first = list(map(Record, records.lines.tolist(), cells))
        sample = [record for record in first if "".join(record.cells).strip()]
        if not sample and self.names:
            # Under the format's own names, a blank record is still a row: a frame may hold one empty text.
            sample = first
        if not sample and records.rejected:
            raise InputError(f"{self.path} has no readable row. See {records.rejected[0].describe()}\nMend the file.")
        if not sample:
            raise InputError(f"{self.path} is empty: it has no rows.\nCheck the file.")
        if max(len(record.cells) for record in sample) > COLUMNS:
            raise InputError(f"{self.path} has more than {COLUMNS:,} columns.\nCheck that it is the right file.")
        return sample

    @cached_property
    def width(self) -> int:
        """The commonest number of cells; of equally common ones, the greatest."""
        widths = Counter(len(record.cells) for record in self.sample)
        return len(self.names) or max(widths, key=lambda width: (widths[width], width))

    def read_as(self, syntax: Syntax, names: tuple[str, ...] = ()) -> "Table":
        """The same text in a layout's syntax, which may know the columns' names."""
        if isinstance(self.syntax, parquet_xlsx.Sheet | json_records.JsonLines):
            raise InputError(f"{self.path} is {self.syntax.describe()}, not plain text.\nLeave out --layout.")
        return replace(self, syntax=syntax, names=names)

    def records(self) -> Iterator[GatheredRecord]:
        """Every record, one at a time."""
        for piece in self.pieces(_SAMPLE_BYTES):
            yield from in_order(piece.syntax.parse(piece.data, self.path, piece.first_line))

    def gathered(self, about: str, names: tuple[str, ...], gather: Callable[[], Iterator[GatheredRecord]]) -> "Table":
        """The table that a layout makes of this one's `records`."""
        return replace(self, syntax=Gathered(about, gather=gather), names=names)

    def describe(self) -> str:
        if self.text:
            return f"{self.text.describe()}, {self.syntax.describe()}"
        return self.syntax.describe()

    @cached_property
    def first_records(self) -> ParsedRows:
        """The records of the first piece that isn't blank."""
        return self._parse_start()

    def _parse_start(self) -> ParsedRows:
        for piece in self.pieces(_SAMPLE_BYTES):
            if piece.data.strip():
                return piece.syntax.parse(piece.data, self.path, piece.first_line)
        return delimited.Delimited("\t", False).parse(b"", self.path, 1)

    def _text_pieces(self, text: TextFile, size: int) -> Iterator[Piece]:
        syntax = self.syntax
        held = b""  # What is read, and is in no piece yet. It begins on `line`, at the byte `start`.
        line = 1
        start = 0
        for block in text.blocks(size):
            if len(held) >= size:  # Cut only once more follows, so that a small file is one piece.
                syntax = syntax.settled(held)
                end = syntax.boundary(held)
                if end:
                    yield Piece(held[:end], syntax, line, start if text.is_plain else None)
                    is_line_end = np.frombuffer(held, np.uint8, end) == ord("\n")
                    line += int(np.count_nonzero(is_line_end))
                    start += end
                    held = held[end:]
                elif len(held) > 2 * RECORD_BYTES:
                    raise record_too_long(self.path, line)
            preamble = block[: max(self.preamble - start, 0)]
            line += preamble.count(b"\n")
            start += len(preamble)
            held += block[len(preamble) :]
        syntax = syntax.settled(held)
        syntax.check_end(held, self.path)
        if held:
            yield Piece(held, syntax, line, start if text.is_plain else None)


def open_table(
    path: str, settings: ReadSettings, is_name: Callable[[str], bool], least: int, sniff: _Sniffer | None = None
) -> Table:
    """Find out what kind of file `path` is.

    The caller knows the column names that it expects (`is_name`), how many cells a row has at `least`, and may `sniff`
    for syntaxes that only it reads.
    """
    kind = archives.kind_of(path)
    if kind == "Parquet":
        return Table(path, parquet_xlsx.Sheet(), names=parquet_xlsx.parquet_names(path))
    if kind == "xlsx":
        flag = "--kg-sheet" if least > 2 else "--sheet"
        return _open_workbook(path, settings.sheet, flag)

    text, start = open_text(path, kind, settings.encoding)
    head = start.removeprefix(codecs.BOM_UTF8)
    separator = settings.separator
    excel_hint = re.match(rb"sep=([^\r\n])\r?\n", head)
    if excel_hint:
        head = head[excel_hint.end() :]
        separator = separator or excel_hint[1].decode("latin-1")
    preamble = len(start) - len(head)

    if not separator:
        sniffed = sniff(head) if sniff else None
        if sniffed:
            syntax, names = sniffed
            return Table(path, syntax, text, names, preamble, head)
        sniffed_json = json_records.sniff_json(head)
        if sniffed_json:
            json_syntax, first_record = sniffed_json
            table = Table(path, json_syntax, text, preamble=preamble + first_record, head=head)
            return _with_json_keys(table, json_syntax, is_name)
        separator = delimited.sniff_separator(head, path, is_name, least)
    syntax = delimited.for_separator(separator, settings.quoting).settled(head)
    return Table(path, syntax, text, preamble=preamble, head=head)


def _open_workbook(path: str, sheet: str | None, flag: str) -> Table:
    name, others = parquet_xlsx.choose_sheet(path, sheet)
    if others and not sheet:
        console.warn(f"{path}: only the sheet {name} is read, not {console.listed(others)}. {flag} chooses another.")
    return Table(path, parquet_xlsx.Sheet(name))


def _with_json_keys(table: Table, syntax: json_records.JsonLines, is_name: Callable[[str], bool]) -> Table:
    """The table with its records' keys for its columns. Of very many keys, the known names are preferred."""
    pieces = (piece.data for piece in table.pieces(4 * _SAMPLE_BYTES))
    keys = syntax.keys_in(pieces, table.path)[: COLUMNS + 1]
    if len(keys) > _MOST_KEYS:  # Every record gets a cell for every key.
        known_keys = tuple(filter(is_name, keys))
        keys = (known_keys or keys)[:_MOST_KEYS]
    return replace(table, syntax=replace(syntax, keys=keys), names=keys)


@dataclass(frozen=True)
class Chunk:
    """A piece that a worker can read by itself.

    It holds whole records of the user's file `source`, at `start` in `path`: that file, or an unpacked piece of it.
    """

    source: str
    syntax: Syntax
    first_line: int
    sha256: str
    path: str
    start: int
    size: int

    def records(self) -> ParsedRows:
        with fs.open_file(self.path) as file:
            data = file.read_at(self.size, self.start)
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise paths.changed_error(self.source)
        return self.syntax.parse(data, self.source, self.first_line)

    def identity(self) -> list[object]:
        """What decides the records, for a fingerprint."""
        return [repr(self.syntax), self.first_line, self.sha256]


def cut(table: Table, scratch: str, size: int, copy: bool) -> list[Chunk]:
    """The chunks of a table. A file that can't be read from the middle is unpacked into `scratch`, piece by piece.

    So is any file if `copy` is set, for workers that can read `scratch` but not the file.
    """
    chunks = []
    for data, syntax, first_line, start in table.pieces(size):
        digest = hashlib.sha256(data).hexdigest()
        if copy or start is None:
            path = fs.join(scratch, "pieces", digest)
            fs.write(path, data)
            start = 0
        else:
            path = fs.absolute(table.path)
        chunks.append(Chunk(table.path, syntax, first_line, digest, path, start, len(data)))
    return chunks


class _Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def fits(self) -> Callable[[Any], object]:
        """A quick test of whether a file has this layout, from a sample of it."""


_Layout = TypeVar("_Layout", bound=_Named)


def choose_layout(layouts: Sequence[_Layout], sample: object, given: str | None, flag: str) -> _Layout:
    """The layout that `flag` names; else the first that fits. The last must fit every file."""
    if not given:
        return next(layout for layout in layouts if layout.fits(sample))
    by_name = {layout.name: layout for layout in layouts}
    if given.lower() not in by_name:
        raise InputError(f"{flag} is {given!r}, but must be one of: {', '.join(sorted(by_name))}.")
    return by_name[given.lower()]
