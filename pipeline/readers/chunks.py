"""Chunks: pieces of a file that a worker can read by itself."""

import hashlib
from dataclasses import dataclass

from pipeline.readers import paths
from pipeline.readers.formats.syntax import ParsedRows, Syntax
from pipeline.readers.tables import Table
from pipeline.storage import fs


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
