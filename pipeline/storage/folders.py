"""Taking a place to write without harming anything else: an entry of the cache, an output folder or an output file."""

import contextlib
import errno
import glob
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import filelock

from kg.errors import CagbertError, InputError
from pipeline.storage import fs, remote_lock
from pipeline.support import console

LOCK = ".cagbert-lock"


# The cache.


def cache_folder() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root) / "cagbert"


@contextlib.contextmanager
def in_use(folder: str | Path) -> Iterator[None]:
    """Keep `cache clear` from removing `folder`, if it is an entry of the cache. It needn't exist yet.

    Any number of processes can use an entry at once. Each holds a file lock of its own, so one that dies doesn't count.
    """
    entry = Path(fs.resolved(str(folder)))
    with contextlib.ExitStack() as held:
        if entry.parent.parent == cache_folder().resolve():
            claim = Path(f"{entry}.{uuid.uuid4().hex}.in-use")
            # A cache that can't be written to can't be cleared either.
            with contextlib.suppress(OSError), _gate(entry):
                held.callback(_remove_claim, claim)
                held.enter_context(filelock.FileLock(claim))
        yield


def remove_unless_in_use(entry: Path) -> bool:
    """Remove an entry of the cache, unless a living process claims it, and say whether it was removed."""
    try:
        with _gate(entry).acquire(blocking=False):
            for claim in entry.parent.glob(f"{glob.escape(entry.name)}.*.in-use"):
                claim_lock = filelock.FileLock(claim)
                claim_lock.acquire(blocking=False)  # This fails while the claim's process is alive.
                claim_lock.release()
                _remove_claim(claim)
            fs.remove(str(entry))
    except filelock.Timeout:
        return False
    return True


def _gate(entry: Path) -> filelock.BaseFileLock:
    """A lock that keeps an entry from being claimed while it is removed. Like the claims, it lies beside the entry."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(f"{entry}.lock")


def _remove_claim(claim: Path) -> None:
    with contextlib.suppress(OSError):
        claim.unlink()


# A job's output folder.


def check_owned(folder: str, flag: str, is_ours: Callable[[str], bool]) -> None:
    """Refuse a folder that holds anything visible but what `is_ours` accepts."""
    if fs.is_file(folder):
        raise InputError(f"{folder} is a file.\nGive {flag} a new or empty folder.")
    foreign = [name for name in fs.names_in(folder) if not name.startswith(".") and not is_ours(name)]
    if foreign:
        raise InputError(
            f"{folder} holds files that this command didn't write ({console.listed(foreign)}).\n"
            f"Give {flag} a new or empty folder, or move those."
        )


def check_unread(output: str, flag: str, inputs: Iterable[str]) -> None:
    """Refuse to write over, or around, anything that the command reads."""
    for path in inputs:
        if fs.is_within(path, output):
            how = "is" if fs.is_within(output, path) else "holds"
            raise InputError(f"{flag} {output} {how} the input {path}, which would be lost.\nName another.")


@contextlib.contextmanager
def lock(folder: str) -> Iterator[Callable[[], None]]:
    """Keep other jobs out of `folder`; a job that died doesn't count. Yields a check that the lock is still held."""
    waiting = f"Waiting for another job that is writing to {folder} …"
    if fs.is_remote(folder):
        with remote_lock.lease(folder, cache_folder() / "leases", waiting) as check:
            yield check
        return
    with in_use(folder):
        try:
            os.makedirs(folder, exist_ok=True)
            held = filelock.FileLock(os.path.join(folder, LOCK))
            try:
                held.acquire(blocking=False)
            except filelock.Timeout:
                console.note(waiting)
                held.acquire()
        except OSError as error:
            error_class = CagbertError if error.errno == errno.ENOSPC else InputError
            raise error_class(f"Can't write to {folder}: {error.strerror}.\nChoose another folder.") from error
        try:
            yield lambda: None  # Only the process's end releases a local lock.
        finally:
            held.release()


def work_folder(folder: str) -> str:
    """The folder of scratch files and receipts. It outlives a job that is killed, so that the next one can resume."""
    return fs.join(fs.absolute(folder), fs.WORK)


def remove_drafts(folder: str) -> None:
    """Remove the unfinished files that killed jobs left in `folder`."""
    for name in filter(fs.DRAFT.fullmatch, fs.names_in(folder)):
        fs.remove(fs.join(folder, name))


# A single file that the user names for a command's results.


def is_stream(path: str) -> bool:
    """Whether `path` is a pipe, a device, or a file that the shell has opened, as /dev/stdout may be."""
    if fs.is_remote(path) or not os.path.exists(path) or os.path.isdir(path):
        return False
    return not os.path.isfile(path) or path.startswith(("/dev/fd/", "/proc/")) or is_stdout(path)


def is_stdout(path: str) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(1))
    except OSError:
        return False


@contextlib.contextmanager
def create_output_file(path: str) -> Iterator[IO[bytes]]:
    """Open a command's output file.

    A stream is written to. A file, or the one that a link leads to, is replaced whole and keeps its mode.
    """
    if is_stream(path):
        with open(path, "ab") as stream:
            yield stream
        return
    target = fs.resolved(path)
    exists = os.path.exists(target)
    if exists and not os.access(target, os.W_OK):
        raise InputError(f"{path} is read-only.\nName another file.")
    with fs.create(target) as file:
        if not fs.is_remote(target) and os.name == "posix":
            _clear_abandoned_drafts(target, file)
        if exists:
            shutil.copymode(target, file.name)
        yield file


def _clear_abandoned_drafts(target: str, draft: IO[bytes]) -> None:
    """Lock this command's `draft`, and remove the unlocked drafts of `target`, which killed commands left."""
    import fcntl  # Windows lacks it.

    folder, name = os.path.split(target)
    with contextlib.suppress(OSError):  # Some file systems have no locks.
        fcntl.flock(draft, fcntl.LOCK_EX)
    for path in Path(folder).glob(f".{glob.escape(name)}.????????.cagbert-tmp"):
        with contextlib.suppress(OSError), path.open("rb") as other:
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
