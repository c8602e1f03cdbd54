"""Cutting a file of lines into chunks that workers read by themselves."""

import gzip
import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from kg.errors import InputError
from pipeline import storage

CHUNK_BYTES = 4 << 20
_GZIP = b"\x1f\x8b"
_BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class Chunk:
    """Whole lines of the user's file `source`, found at `start` in `path`: that file, or an unpacked piece of it."""

    source: str
    first_line: int
    path: str
    start: int
    size: int
    sha256: str

    def read(self) -> bytes:
        with storage.open_file(self.path) as file:
            data = file.read_at(self.size, self.start)
        if hashlib.sha256(data).hexdigest() != self.sha256:
            raise InputError(f"{self.source} changed while it was being read.\nRun the job again.")
        return data.removeprefix(_BOM) if self.first_line == 1 else data


def require_file(path: str, flag: str) -> None:
    if not storage.is_file(path):
        problem = "is a folder, not a file" if storage.is_folder(path) else "does not exist"
        raise InputError(f"{path} {problem}.\nCheck the path given to {flag}.")


def head(source: str) -> bytes:
    """The file's first lines."""
    return next(_pieces(source, 1 << 16), b"").removeprefix(_BOM)


def cut(source: str, scratch: str, chunk_bytes: int) -> list[Chunk]:
    """The chunks of `source`. A compressed file can't be read from the middle, so it is unpacked into `scratch`."""
    chunks = []
    in_place, line, start = not _is_compressed(source), 1, 0
    for piece in _pieces(source, chunk_bytes):
        digest = hashlib.sha256(piece).hexdigest()
        if in_place:
            chunks.append(Chunk(source, line, storage.absolute(source), start, len(piece), digest))
        else:
            chunks.append(Chunk(source, line, storage.join(scratch, digest), 0, len(piece), digest))
            storage.write(chunks[-1].path, piece)
        line += piece.count(b"\n")
        start += len(piece)
    return chunks


def _is_compressed(source: str) -> bool:
    with storage.open_file(source) as file:
        return file.read(len(_GZIP)) == _GZIP


def _pieces(source: str, size: int) -> Iterator[bytes]:
    """The content in pieces of about `size` bytes, each ending with a line."""
    with storage.open_file(source) as file:
        stream = gzip.GzipFile(fileobj=file, mode="rb") if _is_compressed(source) else file
        rest = b""
        try:
            while block := stream.read(size):
                end = block.rfind(b"\n") + 1
                if end:
                    yield rest + block[:end]
                    rest = b""
                rest += block[end:]
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{source} is a damaged or cut-off gzip file ({error}).\nCopy it again.") from error
        if rest:
            yield rest
