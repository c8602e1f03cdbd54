"""Reading and writing the files of a job through pyarrow.fs. A path is local, or a URL such as `s3://bucket/key`."""

import contextlib
import errno
import functools
import hashlib
import io
import json
import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import pyarrow as pa
import pyarrow.fs

from kg.errors import InputError

WORK = ".cagbert-work"  # The name of a job's folder of scratch files.
DRAFT = re.compile(r"\..+\.[0-9a-f]{8}\.cagbert-tmp")  # The name of a file while `create` writes it.
_URL = re.compile(r"([\w+]+)://([^/]*)/?(.*)", re.DOTALL)
_BUCKET = re.compile(r"[\w.-]+")
_HOST = re.compile(r"([\w.-]+@)?[\w.-]*(:\d+)?")
_URL_OPTION = re.compile(r"\?\w+=")
_SURROGATE = re.compile("[\ud800-\udfff]")  # Python decodes each byte of a name that is not UTF-8 to one.
_WITH_FOLDERS = ("local", "hdfs")  # Unlike object stores, these file systems show a file while it is written.
_SPOOLED_BYTES = 64 << 20
_BLOCK = 8 << 20  # Blocks are large, since after each a thread that hashes must wait for its turn at Python.


def is_remote(path: str) -> bool:
    return bool(_URL.match(path))


def _locate(path: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """The file system that `path` is on, and its path within that."""
    url = _URL.match(path)
    if not url:
        path = os.path.abspath(path)
    if _SURROGATE.search(path):
        raise InputError(f"The name {path} is not UTF-8.\nRename it, for instance with convmv.")
    if not url:
        return pyarrow.fs.LocalFileSystem(), path
    scheme, host, key = url.groups()
    key = key.rstrip("/")
    valid_host = _BUCKET if scheme == "s3" else _HOST
    # The messages from here on leave the URL out, since it may hold a secret.
    if not valid_host.fullmatch(host) or _URL_OPTION.search(key):
        raise InputError(
            "A URL must be like s3://bucket/key, with no keys or options in it.\n"
            "Set them in the environment: for S3, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    if scheme == "s3":
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        addressing = os.environ.get("CAGBERT_S3_ADDRESSING") or "path"
        filesystem = _s3_filesystem(host, endpoint, addressing)
        root = host
    else:
        filesystem, root = _filesystem_and_root(scheme, host)
    if not key:
        return filesystem, root
    return filesystem, join(root, key)


@functools.cache
def _s3_filesystem(bucket: str, endpoint: str | None, addressing: str) -> pyarrow.fs.FileSystem:
    if addressing not in ("path", "virtual"):
        raise InputError(f"CAGBERT_S3_ADDRESSING is {addressing!r}, but must be path or virtual.")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region:
        region = "us-east-1" if endpoint else pyarrow.fs.resolve_s3_region(bucket)
    return pyarrow.fs.S3FileSystem(
        region=region,
        endpoint_override=endpoint,
        force_virtual_addressing=addressing == "virtual",
        connect_timeout=10,
        request_timeout=60,
    )


@functools.cache
def _filesystem_and_root(scheme: str, host: str) -> tuple[pyarrow.fs.FileSystem, str]:
    try:
        return pyarrow.fs.FileSystem.from_uri(f"{scheme}://{host}/")
    except (pa.ArrowException, ImportError, ValueError) as error:
        raise InputError(
            f"A {scheme}:// path can't be used: {error}\nUse a local path, s3://, gs://, abfs://, hdfs:// or file://. "
            "Aliyun OSS and Tencent COS are s3://, with AWS_ENDPOINT_URL and CAGBERT_S3_ADDRESSING=virtual."
        ) from error


def absolute(path: str) -> str:
    """`path` as any worker can find it."""
    _, inner = _locate(path)  # This also checks a URL.
    if is_remote(path):
        return path.rstrip("/")
    return inner


def resolved(path: str) -> str:
    """`path` made absolute, with every link followed. A `file://` URL becomes a local path."""
    if path.startswith("file://"):
        _, path = _locate(path)
    else:
        path = absolute(path)
    if is_remote(path):
        return path
    return os.path.realpath(path)


def is_within(path: str, other: str) -> bool:
    """Whether `path` is `other`, by whatever name, or lies under it."""
    with contextlib.suppress(OSError):
        if os.path.samefile(path, other):
            return True
    path = join(resolved(path), "")  # With a slash at its end, so that data2 is not within data.
    other = join(resolved(other), "")
    return path.startswith(other)


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def _info(path: str) -> pyarrow.fs.FileInfo:
    filesystem, inner = _locate(path)
    return filesystem.get_file_info(inner)


def is_file(path: str) -> bool:
    return _info(path).type == pyarrow.fs.FileType.File


def is_folder(path: str) -> bool:
    return _info(path).type == pyarrow.fs.FileType.Directory


def size(path: str) -> int | None:
    """A file's size in bytes; None if there is no such file."""
    return _info(path).size


def stamp(path: str) -> tuple[int | None, int | None]:
    """A file's size and the time of its last change."""
    info = _info(path)
    return info.size, info.mtime_ns


def entries(folder: str) -> list[pyarrow.fs.FileInfo]:
    """What `folder` holds; nothing if it doesn't exist."""
    filesystem, inner = _locate(folder)
    return filesystem.get_file_info(pyarrow.fs.FileSelector(inner, allow_not_found=True))


def names_in(folder: str) -> list[str]:
    try:
        return sorted(info.base_name for info in entries(folder))
    except UnicodeDecodeError as error:
        raise InputError(f"{folder} holds a name that is not UTF-8.\nRename it, for instance with convmv.") from error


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


def sha256_of_each(paths: Iterable[str]) -> list[str | None]:
    """The SHA-256 of each file, or None for one that is missing. Several are hashed at once."""
    with ThreadPoolExecutor(4) as executor:
        return list(executor.map(_sha256_if_present, paths))


def _sha256_if_present(path: str) -> str | None:
    return sha256(path) if is_file(path) else None


def fingerprint(*parts: object) -> str:
    """A hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def create(path: str, durable: bool = True) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all.

    If it is `durable`, that holds after a power cut too. A job's scratch files never are: their hashes are checked.
    """
    filesystem, inner = _locate(path)
    folder, name = posixpath.split(inner)
    draft = join(folder, f".{name}.{uuid.uuid4().hex[:8]}.cagbert-tmp")
    if is_remote(path):
        # A remote stream publishes what it has got when it is closed, also on an exception, so it is opened last.
        with tempfile.SpooledTemporaryFile(_SPOOLED_BYTES) as spool:
            yield spool
            spool.seek(0)
            if filesystem.type_name in _WITH_FOLDERS:
                filesystem.create_dir(folder)
                _upload(spool, filesystem, draft)
                filesystem.move(draft, inner)
            else:
                _upload(spool, filesystem, inner)
        return
    try:
        os.makedirs(folder, exist_ok=True)
        with open(draft, "wb") as file:
            yield file
        if durable and WORK not in inner:
            move(draft, inner)
        else:
            os.replace(draft, inner)
    except OSError as error:
        if error.errno and not error.filename:
            raise OSError(error.errno, error.strerror, path) from error
        raise
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def _upload(source: IO[bytes], filesystem: pyarrow.fs.FileSystem, inner: str) -> None:
    with filesystem.open_output_stream(inner, compression=None) as stream:
        shutil.copyfileobj(source, stream, _BLOCK)


def write(path: str, data: bytes | pa.Buffer) -> str:
    """Write a file whole, and return the SHA-256 of `data`."""
    with create(path) as file:
        file.write(data)
    return hashlib.sha256(data).hexdigest()


class HashingWriter(io.RawIOBase):
    """Passes bytes on to `file`, and keeps their SHA-256."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.digest = hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.digest.update(data)
        return self._file.write(data)


def copy(source: str, target: str) -> None:
    with create(target) as file:
        file.writelines(blocks(source))


def write_json(path: str, value: object) -> None:
    write(path, json_line(value, indent=2))


def json_line(value: object, indent: int | None = None) -> bytes:
    text = json.dumps(value, ensure_ascii=False, indent=indent) + "\n"
    # A file name that isn't UTF-8 holds lone surrogates, which backslashreplace turns into JSON's own escapes.
    return text.encode(errors="backslashreplace")


def move(source: str, target: str) -> None:
    """Move a file. After a power cut, `target` is the earlier file or the new one, whole."""
    if is_remote(source) or is_remote(target):
        copy(source, target)
        remove(source)
    else:
        folder = os.path.dirname(os.path.abspath(target))
        os.makedirs(folder, exist_ok=True)
        force_to_disk([source])
        os.replace(source, target)
        force_to_disk([folder, os.path.dirname(folder)])  # The folder may be new itself.


def force_to_disk(paths: Iterable[str | os.PathLike[str]]) -> None:
    """Wait until these local files, or these folders' lists of names, would outlast a power cut."""
    for path in paths:
        if is_remote(os.fspath(path)):
            continue
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EACCES):  # Not every folder can be opened, or forced.
                raise


def remove(path: str) -> None:
    """Delete a file, or a folder with all that it holds, if it exists."""
    filesystem, inner = _locate(path)
    if is_folder(path):
        filesystem.delete_dir(inner)
    elif is_file(path):
        filesystem.delete_file(inner)
