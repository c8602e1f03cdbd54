"""Reading and writing the files of a job, through pyarrow.fs."""

import contextlib
import hashlib
import json
import os
import posixpath
import uuid
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.fs

from kg.errors import InputError

_BLOCK = 1 << 22


def _locate(path: str) -> tuple[pyarrow.fs.FileSystem, str]:
    if "://" in path:
        raise InputError(f"{path} is a URL, and only local paths can be used.\nCopy the files to a local disk.")
    return pyarrow.fs.LocalFileSystem(), os.path.abspath(path)


def absolute(path: str) -> str:
    """`path` as any worker can find it."""
    return _locate(path)[1]


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def _info(path: str) -> pyarrow.fs.FileInfo:
    filesystem, inner = _locate(path)
    return filesystem.get_file_info(inner)


def is_file(path: str) -> bool:
    return _info(path).type == pyarrow.fs.FileType.File


def is_folder(path: str) -> bool:
    return _info(path).type == pyarrow.fs.FileType.Directory


def size(path: str) -> int:
    return _info(path).size


def names_in(folder: str) -> list[str]:
    """The sorted names of what `folder` holds; none if it doesn't exist."""
    filesystem, inner = _locate(folder)
    return sorted(info.base_name for info in filesystem.get_file_info(pyarrow.fs.FileSelector(inner, True)))


def open_file(path: str) -> pa.NativeFile:
    filesystem, inner = _locate(path)
    return filesystem.open_input_file(inner)


def read(path: str) -> bytes:
    with open_file(path) as file:
        return file.read()


def read_json(path: str) -> Any:
    return json.loads(read(path))


def blocks(path: str) -> Iterator[bytes]:
    with open_file(path) as file:
        while block := file.read(_BLOCK):
            yield block


def sha256(path: str) -> str:
    digest = hashlib.sha256()
    for block in blocks(path):
        digest.update(block)
    return digest.hexdigest()


def fingerprint(*parts: object) -> str:
    """A hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def create(path: str) -> Iterator[pa.NativeFile]:
    """Write a file that appears whole or not at all."""
    filesystem, inner = _locate(path)
    folder, name = posixpath.split(inner)
    filesystem.create_dir(folder)
    draft = join(folder, f".{name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with filesystem.open_output_stream(draft, compression=None) as stream:
            yield stream
        filesystem.move(draft, inner)
    finally:
        remove(draft)


def write(path: str, data: bytes | pa.Buffer) -> None:
    with create(path) as stream:
        stream.write(data)


def write_json(path: str, value: object) -> None:
    write(path, json_line(value, indent=2))


def json_line(value: object, indent: int | None = None) -> bytes:
    # A file name that isn't UTF-8 holds lone surrogates, which backslashreplace turns into JSON's own escapes.
    return (json.dumps(value, ensure_ascii=False, indent=indent) + "\n").encode(errors="backslashreplace")


def move(source: str, target: str) -> None:
    filesystem, inner = _locate(target)
    filesystem.create_dir(posixpath.dirname(inner))
    filesystem.move(_locate(source)[1], inner)


def remove(path: str) -> None:
    """Delete a file, or a folder with all that it holds, if it exists."""
    filesystem, inner = _locate(path)
    if is_folder(path):
        filesystem.delete_dir(inner)
    elif is_file(path):
        filesystem.delete_file(inner)
