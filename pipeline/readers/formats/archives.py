"""A file's bytes, unpacked if they are compressed. Kinds are told by content, never by name."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import pyarrow as pa

from kg.errors import InputError
from pipeline.storage import fs
from pipeline.support import console

MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "xz": rb"\xfd7zXZ\x00",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "Parquet": rb"PAR1[\x00-\x1f]",
}
_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_CONTROL_BYTES = bytes([0, 1, *range(3, 9), *range(14, 27), *range(28, 32)])  # ERNIE's files put a 2 between tokens.
_FOLDER_OR_CLUTTER = re.compile(r"/$|^__MACOSX/|(^|/)\.DS_Store$")
_DAMAGE = (EOFError, OSError, ValueError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def kind_of(path: str) -> str | None:
    """A compression's name, `Parquet`, `xlsx`, or None for a plain file."""
    with fs.open_file(path) as file:
        start = file.read(16)
        kind = next((name for name, magic in MAGIC.items() if re.match(magic, start)), None)
        if kind == "zip":
            with reporting_damage(path, kind), zipfile.ZipFile(file) as archive:
                return "xlsx" if "xl/workbook.xml" in archive.namelist() else kind
    return kind


def blocks(path: str, kind: str | None, size: int) -> Iterator[bytes]:
    """The unpacked content, `size` bytes at a time."""
    with fs.open_file(path) as file, reporting_damage(path, kind), _unpacked(path, file, kind) as stream:
        while block := stream.read(size):
            yield block


def refuse_if_binary(path: str, text: bytes) -> None:
    control_bytes = len(text) - len(text.translate(None, _CONTROL_BYTES))
    if control_bytes > max(8, len(text) // 20):
        raise InputError(
            f"{path} is a binary file, not text.\n"
            "Give the data as TSV, CSV, JSON, Parquet or xlsx. If it is text, name its --encoding."
        )


@contextlib.contextmanager
def reporting_damage(path: str, kind: str | None, errors: tuple[type[Exception], ...] = _DAMAGE) -> Iterator[None]:
    """Turn the `errors` of unpacking a file of this `kind` into a message. A plain file's errors pass unchanged."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except errors as error:
        if kind is None:
            raise
        cause = console.shorten(str(error) or type(error).__name__, 120)
        raise InputError(
            f"{path} is a damaged or cut-off {kind} file ({cause}).\nCopy or download it again."
        ) from error


@contextlib.contextmanager
def _unpacked(path: str, file: pa.NativeFile, kind: str | None) -> Iterator[IO[bytes] | io.BufferedIOBase]:
    if not kind:
        yield file
        return
    if kind != "zip":
        yield _UNPACKERS[kind](file)
        return
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if not _FOLDER_OR_CLUTTER.search(name)]
        if len(names) != 1:
            raise InputError(
                f"{path} holds {len(names)} files ({console.listed(names)}), and only a zip of one can be read.\n"
                "Unpack it, and give the files inside."
            )
        try:
            member = archive.open(names[0])
        except RuntimeError as error:  # It is encrypted, or its compression is unknown.
            raise InputError(f"{path} can't be unpacked here ({error}).\nUnpack it first.") from error
        with member:
            yield member
