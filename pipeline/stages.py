"""Running a stage: a list of units, each of which writes its file and then a receipt.

Receipts give the progress bar, the final check and resuming, on every runner alike.
"""

import contextlib
import pickle
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from kg.errors import CagbertError, InputError
from kg.support import cli, console, process
from kg.support.process import usable_cores
from pipeline import launching, storage

Receipt = dict[str, Any]
_POLL_SECONDS = 0.25


class Unit(Protocol):
    @property
    def name(self) -> str:
        """Holds the fingerprint of all that decides the unit's file."""

    @property
    def size(self) -> int:
        """Bytes of input, for progress and the choice of workers."""

    @property
    def path(self) -> str:
        """The file that it writes."""

    def run(self) -> Receipt:
        """The receipt has at least the file's `sha256`."""


@dataclass(frozen=True)
class Runner:
    """Beam's `--runner`, `--direct_num_workers` and remaining options."""

    name: str = "DirectRunner"
    workers: int | None = None
    options: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 0:
            raise InputError(f"--direct_num_workers is {self.workers}, but must be at least 1, or 0 for every core.")

    @property
    def is_local(self) -> bool:
        return self.name.lower().removesuffix("runner") in ("direct", "fnapi")

    @property
    def is_dask(self) -> bool:
        return self.name.lower().removesuffix("runner") == "dask"

    def needs_copy(self, source: str, work: str) -> bool:
        """Whether the workers may be unable to read `source`, though they can read `work`."""
        return not self.is_local and storage.is_remote(work) and not storage.is_remote(source)

    def workers_for(self, size: int, bytes_per_worker: int) -> int:
        """The local workers for `size` bytes of input."""
        cores = usable_cores()
        if self.workers is not None:
            return self.workers or cores
        return max(1, min(cores, size // bytes_per_worker))


def run_stage(label: str, units: Sequence[Unit], work: str, runner: Runner, bytes_per_worker: int) -> list[Receipt]:
    """Run the units that an earlier job didn't finish, and return all receipts in order.

    A local worker process is worth its start only for `bytes_per_worker` of input. A receipt that was found, and not
    made by this call, has `resumed` set.
    """
    folder = storage.join(work, "receipts")
    earlier = _finished(units, folder)
    if todo := [unit for unit in units if unit.name not in earlier]:
        if earlier:
            console.note(f"{label}: resuming, with {len(earlier):,} of {len(units):,} units already done.")
        failure = storage.join(folder, f"failure-{uuid.uuid4().hex}")
        orders = [pickle.dumps((unit, folder, failure)) for unit in todo]
        workers = min(len(todo), runner.workers_for(sum(unit.size for unit in todo), bytes_per_worker))
        with _progress(label, units, folder):
            launching.launch(orders, runner, workers)
        if storage.is_file(failure):
            note = storage.read_json(failure)
            raise (InputError if note["input"] else CagbertError)(note["message"])
    return [earlier.get(unit.name) or _read_receipt(unit, folder) for unit in units]


def perform(order: bytes) -> None:
    """Run a unit on a worker. A failure leaves a note, since Beam buries its message in pages of traceback."""
    process.tune()
    unit, folder, failure = pickle.loads(order)  # Made by `run_stage`, and never read from a file.
    if storage.is_file(failure):
        return
    try:
        started = time.perf_counter()
        receipt = unit.run()
        storage.write_json(_receipt_path(unit, folder), {**receipt, "seconds": time.perf_counter() - started})
    except (CagbertError, OSError, MemoryError) as error:
        message = cli.message_of(error)
        try:
            storage.write_json(failure, {"message": message, "input": isinstance(error, InputError)})
        except OSError:  # The disk is full, or this worker can't reach it.
            raise launching.UnitError(message) from None


def _receipt_path(unit: Unit, folder: str) -> str:
    return storage.join(folder, f"{unit.name}.json")


def _finished(units: Sequence[Unit], folder: str) -> dict[str, Receipt]:
    present = set(storage.names_in(folder))
    claimed = [unit for unit in units if f"{unit.name}.json" in present]
    finished = {}
    for unit, digest in zip(claimed, storage.sha256_of_each(unit.path for unit in claimed), strict=True):
        with contextlib.suppress(ValueError):
            receipt = storage.read_json(_receipt_path(unit, folder))
            if receipt["sha256"] == digest:
                finished[unit.name] = {**receipt, "resumed": True}
        if unit.name not in finished:
            storage.remove(_receipt_path(unit, folder))
    return finished


def _read_receipt(unit: Unit, folder: str) -> Receipt:
    try:
        return storage.read_json(_receipt_path(unit, folder))
    except FileNotFoundError as error:
        raise CagbertError(
            f"The runner finished, but a unit's receipt is not in {folder}.\n"
            "Workers on other machines need --store and --output on S3, or on a disk that they share."
        ) from error


@contextlib.contextmanager
def _progress(label: str, units: Sequence[Unit], folder: str) -> Iterator[None]:
    sizes, finished = {f"{unit.name}.json": unit.size for unit in units}, threading.Event()

    def watch() -> None:
        with console.progress(label, sum(sizes.values()), "B") as bar, contextlib.suppress(OSError):
            while not bar.disable and not finished.wait(_POLL_SECONDS * (8 if storage.is_remote(folder) else 1)):
                bar.update(sum(sizes.get(name, 0) for name in storage.names_in(folder)) - bar.n)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
