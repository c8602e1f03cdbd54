"""A single file that the user names for a command's results."""

import contextlib
import glob
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from kg.errors import InputError
from pipeline.storage import fs


def is_stream(path: str) -> bool:
    """A pipe, a device, or a file that the shell has opened, as /dev/stdout may be."""
    if fs.is_remote(path) or not os.path.exists(path) or os.path.isdir(path):
        return False
    return not os.path.isfile(path) or path.startswith(("/dev/fd/", "/proc/")) or is_stdout(path)


def is_stdout(path: str) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(1))
    except OSError:
        return False


@contextlib.contextmanager
def create(path: str) -> Iterator[IO[bytes]]:
    """A stream is written to. A file, or the one that a link leads to, is replaced whole and keeps its mode."""
    if is_stream(path):
        with open(path, "ab") as stream:
            yield stream
        return
    exists = os.path.exists(target := fs.resolved(path))
    if exists and not os.access(target, os.W_OK):
        raise InputError(f"{path} is read-only.\nName another file.")
    with fs.create(target) as file:
        if not fs.is_remote(target) and os.name == "posix":
            _clear_abandoned_drafts(target, file)
        if exists:
            shutil.copymode(target, file.name)
        yield file


def _clear_abandoned_drafts(target: str, draft: IO[bytes]) -> None:
    """Remove what killed commands left of `target`. A living one holds a lock on its draft, as this one then does."""
    import fcntl

    folder, name = os.path.split(target)
    with contextlib.suppress(OSError):  # Some file systems have no locks.
        fcntl.flock(draft, fcntl.LOCK_EX)
    for path in Path(folder).glob(f".{glob.escape(name)}.????????.cagbert-tmp"):
        with contextlib.suppress(OSError), path.open("rb") as other:
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
