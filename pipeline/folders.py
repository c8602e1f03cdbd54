"""Taking a folder for a job's output without harming anything else in it."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from kg.errors import InputError
from pipeline import console, storage

WORK = ".work"
_LOCK = ".lock"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cagbert"


def check_owned(folder: str, flag: str, is_ours: Callable[[str], bool]) -> None:
    """Refuse a folder that holds anything visible but what `is_ours` accepts."""
    if storage.is_file(folder):
        raise InputError(f"{folder} is a file.\nGive {flag} a new or empty folder.")
    foreign = [name for name in storage.names_in(folder) if not name.startswith(".") and not is_ours(name)]
    if foreign:
        raise InputError(
            f"{folder} holds files that this command didn't write ({console.some(foreign)}).\n"
            f"Give {flag} a new or empty folder."
        )


@contextlib.contextmanager
def lock(folder: str) -> Iterator[None]:
    """Keep other jobs out of `folder`. The system releases the lock of a job that dies."""
    try:
        os.makedirs(folder, exist_ok=True)
        held = filelock.FileLock(os.path.join(folder, _LOCK))
        try:
            held.acquire(blocking=False)
        except filelock.Timeout:
            console.note(f"Waiting for another job that is writing to {folder} …")
            held.acquire()
    except OSError as error:
        raise InputError(f"Can't write to {folder}: {error.strerror}.\nChoose another folder.") from error
    try:
        yield
    finally:
        held.release()


@contextlib.contextmanager
def claim(folder: str) -> Iterator[str]:
    """Lock `folder`, and yield an empty scratch folder inside it."""
    work = storage.join(storage.absolute(folder), WORK)
    with lock(folder):
        try:
            storage.remove(work)
            yield work
        finally:
            with contextlib.suppress(OSError):  # The next job clears what a dying worker still writes.
                storage.remove(work)
