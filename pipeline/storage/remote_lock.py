"""A lock on a folder on S3, or on other remote storage.

A job writes an object of its own under the folder and then lists them: it holds the lock if no other is alive. Listings
are strongly consistent, so of two jobs at least one sees the other. A holder rewrites its object every few seconds. One
that stops is dead: at once on its own machine, where it also holds a file lock, and elsewhere after `EXPIRY` seconds.
"""

import contextlib
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from kg.errors import CagbertError
from pipeline.storage import fs
from pipeline.support import console

EXPIRY = 60.0
_RENEWAL = 5.0
_FOLDER = ".cagbert-leases"


@contextlib.contextmanager
def lease(folder: str, local: Path, waiting: str) -> Iterator[Callable[[], None]]:
    """Hold the lock, and yield a check that it is still held.

    `local` is this machine's folder of file locks, and `waiting` the note to show if another job has the lock.
    """
    leases = fs.join(folder, _FOLDER)
    name = uuid.uuid4().hex
    our_lease = fs.join(leases, name)
    done = threading.Event()

    def check() -> None:
        if not fs.is_file(our_lease):
            raise CagbertError(f"This job stalled, and another took over {folder}.\nRun it again.")

    def renew() -> None:
        while not done.wait(_RENEWAL):
            with contextlib.suppress(OSError, CagbertError):
                check()
                fs.write(our_lease, b"")

    local.mkdir(parents=True, exist_ok=True)
    renewer = threading.Thread(target=renew, daemon=True)
    with filelock.FileLock(local / name):
        try:
            while not _take(leases, name, local):
                if waiting:
                    console.note(waiting)
                waiting = ""
                time.sleep(random.uniform(0.5, 2))
            renewer.start()
            yield check
        finally:
            done.set()
            if renewer.is_alive():
                renewer.join()
            with contextlib.suppress(OSError):
                fs.remove(our_lease)
    (local / name).unlink(missing_ok=True)


def _take(leases: str, name: str, local: Path) -> bool:
    """Try once to take the lock with the lease `name`, and remove the leases of dead jobs."""
    our_lease = fs.join(leases, name)
    fs.write(our_lease, b"")
    entries = [entry for entry in fs.entries(leases) if entry.is_file and not fs.DRAFT.fullmatch(entry.base_name)]
    renewed_at = {entry.base_name: entry.mtime.timestamp() for entry in entries}
    now = renewed_at.pop(name, None)  # This is by the server's clock, so that the machines' clocks don't matter.

    def is_alive(other: str) -> bool:
        if now is None:  # Our own lease is gone, so no other's age can be told.
            return True
        return now - renewed_at[other] < EXPIRY and not _died_here(local / other)

    alive = list(filter(is_alive, renewed_at))
    for other in renewed_at.keys() - alive:
        fs.remove(fs.join(leases, other))
    if alive:
        fs.remove(our_lease)
    return now is not None and not alive


def _died_here(path: Path) -> bool:
    """Whether a lease's file lock is on this machine, and no process holds it. If so, it is removed."""
    if not path.exists():
        return False
    try:
        with filelock.FileLock(path, blocking=False):
            path.unlink(missing_ok=True)
    except filelock.Timeout:
        return False
    return True
