"""Running a stage: a list of units, each of which writes its file and then a receipt.

Receipts give the progress bar, the final check and resuming, on every runner alike.

Bringing a folder up to date, be it a store or shards. If that fails or is killed, what was there stays whole.
"""

import contextlib
import pickle
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

from kg import kernels
from kg.errors import CagbertError, ChangedInputError, InputError
from pipeline.jobs import launcher
from pipeline.settings import Runner
from pipeline.storage import folders, fs
from pipeline.support import console
from pipeline.worker import FAILURES, Receipt, Unit, process_name, receipt_path

_POLL_SECONDS, _LOG_SECONDS = 0.25, 30.0


def run_stage(label: str, units: Sequence[Unit], work: str, runner: Runner, bytes_per_worker: int) -> list[Receipt]:
    """Run the units that an earlier job didn't finish, and return all receipts in order.

    A local worker process is worth its start only for `bytes_per_worker` of input. A receipt that was found, and not
    made by this call, has `resumed` set.
    """
    folder = fs.join(work, "receipts")
    earlier = _finished(units, folder)
    if todo := [unit for unit in units if unit.name not in earlier]:
        if earlier:
            console.note(f"{label}: resuming, with {len(earlier):,} of {len(units):,} units already done.")
        failure = fs.join(folder, f"failure-{uuid.uuid4().hex}")
        pickled_units = [pickle.dumps((unit, folder, failure, process_name())) for unit in todo]
        workers = min(len(todo), runner.workers_for(sum(unit.size for unit in todo), bytes_per_worker))
        with _progress(label, units, folder, sum(unit.size for unit in units if unit.name in earlier)):
            launcher.launch(pickled_units, runner, workers)
        if fs.is_file(failure):
            note = fs.read_json(failure)
            raise FAILURES[note["kind"]](note["message"])
    receipts = [earlier.get(unit.name) or _read_receipt(unit, folder) for unit in units]
    _count_compiling(receipts)
    return receipts


def _count_compiling(receipts: list[Receipt]) -> None:
    """Workers compile side by side, so the stage waited as long as the slowest took."""
    readings: dict[str, list[float]] = {}
    for receipt in receipts:
        worker, *seconds = receipt.pop("compiling", [""])
        if worker != process_name() and not receipt.get("resumed"):
            readings.setdefault(worker, []).extend(seconds)
    kernels.count_as_compiling(max((max(times) - min(times) for times in readings.values()), default=0))


def _finished(units: Sequence[Unit], folder: str) -> dict[str, Receipt]:
    present = set(fs.names_in(folder))
    claimed = [unit for unit in units if f"{unit.name}.json" in present]
    finished = {}
    for unit, digest in zip(claimed, fs.sha256_of_each(unit.path for unit in claimed), strict=True):
        with contextlib.suppress(ValueError):
            receipt = fs.read_json(receipt_path(unit, folder))
            if receipt["sha256"] == digest:
                finished[unit.name] = {**receipt, "resumed": True}
        if unit.name not in finished:
            fs.remove(receipt_path(unit, folder))
    return finished


def _read_receipt(unit: Unit, folder: str) -> Receipt:
    try:
        return fs.read_json(receipt_path(unit, folder))
    except FileNotFoundError as error:
        raise CagbertError(
            f"The runner finished, but a unit's receipt is not in {folder}.\n"
            "Workers on other machines need the store and the output on S3, or on a disk that they share."
        ) from error


@contextlib.contextmanager
def _progress(label: str, units: Sequence[Unit], folder: str, resumed: int) -> Iterator[None]:
    """`resumed` is the size of the units that were done before."""
    sizes, finished = {f"{unit.name}.json": unit.size for unit in units}, threading.Event()
    total, started = sum(sizes.values()), time.monotonic()

    def watch() -> None:
        """A bar on a terminal, and elsewhere a line now and then."""
        with console.progress(label, total, "B") as bar, contextlib.suppress(OSError):
            while not finished.wait(
                _LOG_SECONDS if bar.disable else _POLL_SECONDS * (8 if fs.is_remote(folder) else 1)
            ):
                done = [sizes[name] for name in fs.names_in(folder) if name in sizes]
                if not bar.disable:
                    bar.update(sum(done) - bar.n)
                    continue
                rate = (sum(done) - resumed) / (time.monotonic() - started)
                left = f", about {bar.format_interval((total - sum(done)) / rate)} left" if rate > 0 else ""
                console.note(f"{label}: {len(done):,} of {len(sizes):,} units{left}")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


Record = TypeVar("Record")


class Build(Generic[Record]):
    """A `Record` describes the folder's content, and is the last thing written."""

    is_costly = False  # Whether its finished units are kept even when an input is refused.

    def __init__(self, folder: str, runner: Runner) -> None:
        self.folder, self.work, self.runner = folder, folders.work_folder(folder), runner

    def up_to_date(self) -> Record:
        with folders.lock(self.folder) as check_lock:
            if (record := self.inspect()) is None:
                try:
                    record = self.run()
                except InputError as error:
                    if not (self.is_costly or isinstance(error, ChangedInputError)):
                        self.tidy()  # Running again would fail again, so there is nothing to keep for resuming.
                    raise
                check_lock()
                self.commit(record)
            self.tidy()
        return record

    def inspect(self) -> Record | None:
        """None if there is work to do. A job that this one waited for may have done it."""
        raise NotImplementedError

    def run(self) -> Record:
        """Write all that is new, where no reader sees it yet."""
        raise NotImplementedError

    def commit(self, record: Record) -> None:
        raise NotImplementedError

    def tidy(self) -> None:
        """Remove whatever the folder's record doesn't list."""
        raise NotImplementedError
