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
RENEWAL = 5.0
_FOLDER = ".cagbert-leases"


@contextlib.contextmanager
def lease(folder: str, local: Path, waiting: str) -> Iterator[Callable[[], None]]:
    """Hold the lock. `local` is this machine's folder of file locks, and `waiting` the note to show if it is taken."""
    leases, name = fs.join(folder, _FOLDER), uuid.uuid4().hex
    our_lease, done = fs.join(leases, name), threading.Event()

    def check() -> None:
        if not fs.is_file(our_lease):
            raise CagbertError(f"This job stalled, and another took over {folder}.\nRun it again.")

    def renew() -> None:
        while not done.wait(RENEWAL):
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
    fs.write(fs.join(leases, name), b"")
    found = (entry for entry in fs.entries(leases) if entry.is_file and not fs.DRAFT.fullmatch(entry.base_name))
    times = {entry.base_name: entry.mtime.timestamp() for entry in found}
    now = times.pop(name, None)  # By the server's clock, so that the machines' clocks don't matter.
    alive = [other for other in times if now is None or (now - times[other] < EXPIRY and not _died_here(local / other))]
    for other in times.keys() - alive:
        fs.remove(fs.join(leases, other))
    if alive:
        fs.remove(fs.join(leases, name))
    return now is not None and not alive


def _died_here(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with filelock.FileLock(path, blocking=False):
            path.unlink(missing_ok=True)
    except filelock.Timeout:
        return False
    return True
