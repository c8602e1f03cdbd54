"""Bringing a folder up to date in stages, so that a job which fails or is killed harms nothing, and can resume.

A stage is a list of units, each of which writes its file and then a receipt. Receipts give the progress bar, the final
check and resuming, on every runner alike.
"""

import contextlib
import functools
import pickle
import statistics
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from kg import kernels
from kg.errors import CagbertError, ChangedInputError, InputError
from pipeline.jobs import launcher
from pipeline.settings import RunnerSettings
from pipeline.storage import folders, fs
from pipeline.support import console
from pipeline.worker import FAILURES, Receipt, Unit, process_name, receipt_path

_POLL_SECONDS = 0.25
_REMOTE_POLL_SECONDS = 2.0
_LOG_SECONDS = 30.0

Record = TypeVar("Record")
# It is given an early unit's receipt, and how many times that unit's input is to be done in all.
Forecaster = Callable[[Receipt, float], None]


class Build(Generic[Record]):
    """The steps of writing a store, shards or predictions. A `Record` describes them, and is written last."""

    is_costly = False  # Whether its finished units are kept even when an input is refused.

    def __init__(self, folder: str, runner: RunnerSettings) -> None:
        self.folder = folder
        self.work = folders.work_folder(folder)
        self.runner = runner

    def up_to_date(self) -> Record:
        """Do whatever work the folder needs, and return its record."""
        with folders.lock(self.folder) as check_lock:
            record = self.inspect()
            if record is None:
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
        """The folder's record, or None if there is work to do. A job that this one waited for may have done it."""
        raise NotImplementedError

    def run(self) -> Record:
        """Write all that is new, where no reader sees it yet."""
        raise NotImplementedError

    def commit(self, record: Record) -> None:
        """Write the record, and so show readers what is new."""
        raise NotImplementedError

    def tidy(self) -> None:
        """Remove whatever the folder's record doesn't list."""
        raise NotImplementedError


def run_stage(
    label: str,
    units: Sequence[Unit],
    work: str,
    runner: RunnerSettings,
    bytes_per_worker: int,
    forecast: Forecaster | None = None,
) -> list[Receipt]:
    """Run the units that an earlier job didn't finish, and return all receipts in order.

    A local worker process is worth its start only for `bytes_per_worker` of input. A receipt that was found, and not
    made by this call, has `resumed` set.
    """
    folder = fs.join(work, "receipts")
    resumed = _resumed_receipts(units, folder)
    todo = [unit for unit in units if unit.name not in resumed]
    if todo:
        if resumed:
            console.note(f"{label}: resuming, with {len(resumed):,} of {len(units):,} units already done.")
        failure_path = fs.join(folder, f"failure-{uuid.uuid4().hex}")
        pickled_units = [pickle.dumps((unit, folder, failure_path, process_name())) for unit in todo]
        bytes_todo = sum(unit.size for unit in todo)
        workers = min(len(todo), runner.workers_for(bytes_todo, bytes_per_worker))
        watchers = [functools.partial(_show_progress, label, units, folder, bytes_todo)]
        if forecast and len(todo) > 1:
            watchers.append(functools.partial(_await_first, todo, folder, forecast))
        with _watched_by(watchers):
            launcher.launch(pickled_units, runner, workers)
        if fs.is_file(failure_path):
            failure = fs.read_json(failure_path)
            raise FAILURES[failure["kind"]](failure["message"])
    receipts = [resumed.get(unit.name) or _read_receipt(unit, folder) for unit in units]
    _count_workers_compiling(receipts)
    return receipts


def _resumed_receipts(units: Sequence[Unit], folder: str) -> dict[str, Receipt]:
    """The receipts of a stopped job whose files are whole, by their units' names. Its other receipts are removed."""
    present = set(fs.names_in(folder))
    with_receipt = [unit for unit in units if f"{unit.name}.json" in present]
    digests = fs.sha256_of_each(unit.path for unit in with_receipt)
    resumed = {}
    for unit, digest in zip(with_receipt, digests, strict=True):
        with contextlib.suppress(ValueError):
            receipt = fs.read_json(receipt_path(unit, folder))
            if receipt["sha256"] == digest:
                resumed[unit.name] = {**receipt, "resumed": True}
        if unit.name not in resumed:
            fs.remove(receipt_path(unit, folder))
    return resumed


def _read_receipt(unit: Unit, folder: str) -> Receipt:
    try:
        return fs.read_json(receipt_path(unit, folder))
    except FileNotFoundError as error:
        raise CagbertError(
            f"The runner finished, but a unit's receipt is not in {folder}.\n"
            "Workers on other machines need the store and the output on S3, or on a disk that they share."
        ) from error


def _count_workers_compiling(receipts: list[Receipt]) -> None:
    """Take `compiling` out of the receipts, and count how long the stage waited for other processes to compile.

    They compile side by side, so it waited as long as the slowest took.
    """
    readings_by_worker: dict[str, list[float]] = {}
    for receipt in receipts:
        worker, *readings = receipt.pop("compiling")
        if worker != process_name() and not receipt.get("resumed"):
            readings_by_worker.setdefault(worker, []).extend(readings)
    seconds_by_worker = [max(readings) - min(readings) for readings in readings_by_worker.values()]
    kernels.count_as_compiling(max(seconds_by_worker, default=0))


@contextlib.contextmanager
def _watched_by(watchers: Sequence[Callable[[threading.Event], None]]) -> Iterator[None]:
    """Run each in a thread, with an event that is set when the block ends."""
    finished = threading.Event()
    threads = [threading.Thread(target=watcher, args=[finished], daemon=True) for watcher in watchers]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        finished.set()
        for thread in threads:
            thread.join()


def _show_progress(label: str, units: Sequence[Unit], folder: str, bytes_todo: int, finished: threading.Event) -> None:
    """Follow the receipts in `folder`, with a bar on a terminal, and elsewhere with a line now and then."""
    sizes = {f"{unit.name}.json": unit.size for unit in units}
    total_bytes = sum(sizes.values())
    started = time.monotonic()
    with console.progress(label, total_bytes, "B") as bar, contextlib.suppress(OSError):
        while not finished.wait(_LOG_SECONDS if bar.disable else _seconds_between_looks(folder)):
            done = [sizes[name] for name in fs.names_in(folder) if name in sizes]
            if not bar.disable:
                bar.update(sum(done) - bar.n)
                continue
            line = f"{label}: {len(done):,} of {len(sizes):,} units"
            bytes_left = total_bytes - sum(done)
            rate = (bytes_todo - bytes_left) / (time.monotonic() - started)
            if rate > 0:
                line += f", about {bar.format_interval(bytes_left / rate)} left"
            console.note(line)


def _await_first(todo: Sequence[Unit], folder: str, forecast: Forecaster, finished: threading.Event) -> None:
    """Forecast from the first unit to finish, of those that are large enough to stand for the rest."""
    sizes = [unit.size for unit in todo]
    least_size = max(statistics.fmean(sizes) / 2, 1)
    large = {f"{unit.name}.json": unit for unit in todo if unit.size >= least_size}
    is_last_look = False
    with contextlib.suppress(OSError):
        while not is_last_look:
            is_last_look = finished.wait(_seconds_between_looks(folder))
            unit = next((large[name] for name in fs.names_in(folder) if name in large), None)
            if unit:
                forecast(_read_receipt(unit, folder), sum(sizes) / unit.size)
                return


def _seconds_between_looks(folder: str) -> float:
    if fs.is_remote(folder):
        return _REMOTE_POLL_SECONDS
    return _POLL_SECONDS
