"""Opening a file of any kind as a table: its syntax, a sample of its records, and its pieces.

Chunks: pieces of a file that a worker can read by itself.
"""

import codecs
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kg.errors import InputError
from pipeline.readers import paths
from pipeline.readers.formats import archives, delimited, json_records, parquet_xlsx
from pipeline.readers.formats.encodings import TextFile, open_text
from pipeline.readers.formats.gathered import Gathered, Gathering, in_order
from pipeline.readers.formats.syntax import COLUMNS, RECORD_BYTES, ParsedRows, Syntax, record_too_long
from pipeline.settings import ReadSettings
from pipeline.storage import fs
from pipeline.support import console

_MOST_KEYS = 64
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 18, 2000

Sniffer = Callable[[bytes], tuple[Syntax, tuple[str, ...]] | None]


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
    """`names` are the columns' names where the format itself has them. `preamble` is the bytes before any record.

    `head` is a text file's first megabyte, as UTF-8 without a byte-order mark.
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
        first = list(map(Record, records.lines.tolist(), records.columns[0][:_SAMPLE_ROWS].to_pylist()))
        # Under the format's own names, a blank record is still a row: a frame may hold one empty text.
        sample = [record for record in first if "".join(record.cells).strip()] or (first if self.names else [])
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

    def records(self) -> Iterator[Gathering]:
        """Every record, one at a time."""
        for piece in self.pieces(_SAMPLE_BYTES):
            yield from in_order(piece.syntax.parse(piece.data, self.path, piece.first_line))

    def gathered(self, about: str, names: tuple[str, ...], gather: Callable[[], Iterator[Gathering]]) -> "Table":
        """The table that a layout makes of this one's `records`."""
        return replace(self, syntax=Gathered(about, gather=gather), names=names)

    def describe(self) -> str:
        return ", ".join([*([self.text.describe()] if self.text else []), self.syntax.describe()])

    @cached_property
    def first_records(self) -> ParsedRows:
        return self._parse_start()

    def _parse_start(self) -> ParsedRows:
        for piece in self.pieces(_SAMPLE_BYTES):
            if piece.data.strip():
                return piece.syntax.parse(piece.data, self.path, piece.first_line)
        return delimited.Delimited("\t", False).parse(b"", self.path, 1)

    def _text_pieces(self, text: TextFile, size: int) -> Iterator[Piece]:
        syntax, line, start, held = self.syntax, 1, 0, b""
        for block in text.blocks(size):
            if len(held) >= size:  # Cut only once more follows, so that a small file is one piece.
                syntax = syntax.settled(held)
                if end := syntax.boundary(held):
                    yield Piece(held[:end], syntax, line, start if text.is_plain else None)
                    line += int(np.count_nonzero(np.frombuffer(held, np.uint8, end) == ord("\n")))
                    start, held = start + end, held[end:]
                elif len(held) > 2 * RECORD_BYTES:
                    raise record_too_long(self.path, line)
            skipped = block[: max(self.preamble - start, 0)]
            line, start, held = line + skipped.count(b"\n"), start + len(skipped), held + block[len(skipped) :]
        syntax = syntax.settled(held)
        syntax.check_end(held, self.path)
        if held:
            yield Piece(held, syntax, line, start if text.is_plain else None)


def open_table(
    path: str, settings: ReadSettings, is_name: Callable[[str], bool], least: int, sniff: Sniffer | None = None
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
        name, others = parquet_xlsx.choose_sheet(path, settings.sheet)
        if others and not settings.sheet:
            console.warn(
                f"{path}: only the sheet {name} is read, not {console.listed(others)}. {flag} chooses another."
            )
        return Table(path, parquet_xlsx.Sheet(name))
    text, head = open_text(path, kind, settings.encoding)
    mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    head, separator = head[mark:], settings.separator
    if hint := re.match(rb"sep=([^\r\n])\r?\n", head):  # Excel's.
        mark, head, separator = mark + hint.end(), head[hint.end() :], separator or hint[1].decode("latin-1")
    if not separator and sniff and (special := sniff(head)):
        return Table(path, special[0], text, special[1], mark, head)
    if not separator and (found := json_records.sniff_json(head)):
        table = Table(path, found[0], text, preamble=mark + found[1], head=head)
        keys = found[0].keys_in((piece.data for piece in table.pieces(4 * _SAMPLE_BYTES)), path)[: COLUMNS + 1]
        if len(keys) > _MOST_KEYS:  # Every record gets a cell for every key.
            keys = tuple(filter(is_name, keys))[:_MOST_KEYS] or keys[:_MOST_KEYS]
        return replace(table, syntax=replace(found[0], keys=keys), names=keys)
    syntax = delimited.for_separator(
        separator or delimited.sniff_separator(head, path, is_name, least), settings.quoting
    )
    return Table(path, syntax.settled(head), text, preamble=mark, head=head)


@dataclass(frozen=True)
class Chunk:
    """Whole records of the user's file `source`, found at `start` in `path`: that file, or an unpacked piece of it."""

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
            raise paths.changed(self.source)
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
        digest, start = hashlib.sha256(data).hexdigest(), None if copy else start
        path = fs.join(scratch, "pieces", digest) if start is None else fs.absolute(table.path)
        if start is None:
            fs.write(path, data)
        chunks.append(Chunk(table.path, syntax, first_line, digest, path, start or 0, len(data)))
    return chunks
