"""Running a stage: a list of units, each of which writes its files and then a receipt."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from kg.errors import CagbertError, InputError
from pipeline import console, storage

Receipt = dict[str, Any]

# A worker process takes about two seconds to start, in which one process injects about this much.
_BYTES_PER_WORKER = 16 << 20
_POLL_SECONDS = 0.2


class Unit(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int:
        """Bytes of input, for progress and the choice of workers."""

    def run(self) -> Receipt: ...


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

    def workers_for(self, units: Sequence[Unit]) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if self.workers is not None:
            return min(self.workers or cores, len(units))
        return max(1, min(cores, len(units), sum(unit.size for unit in units) // _BYTES_PER_WORKER))


def perform(unit: Unit, receipts: str) -> None:
    """Run a unit on a worker. A failure leaves a note, since Beam buries its message in pages of traceback."""
    try:
        receipt = unit.run()
    except (CagbertError, OSError) as error:
        note = {"message": str(error), "input": isinstance(error, InputError)}
        storage.write_json(storage.join(receipts, f"{unit.name}.failed"), note)
        return
    storage.write_json(storage.join(receipts, f"{unit.name}.json"), receipt)


def run_stage(label: str, units: Sequence[Unit], work: str, runner: Runner) -> list[Receipt]:
    """Run `units` as a Beam job, and return their receipts in order."""
    from pipeline.beam.runner import run_units

    receipts = storage.join(work, "receipts")
    finished = threading.Event()
    watcher = threading.Thread(target=_show_progress, args=(label, units, receipts, finished), daemon=True)
    watcher.start()
    try:
        run_units(units, receipts, runner)
    finally:
        finished.set()
        watcher.join()
    return [_read_receipt(unit, receipts) for unit in units]


def _read_receipt(unit: Unit, receipts: str) -> Receipt:
    path = storage.join(receipts, unit.name)
    if storage.is_file(f"{path}.json"):
        return storage.read_json(f"{path}.json")
    if storage.is_file(f"{path}.failed"):
        note = storage.read_json(f"{path}.failed")
        raise (InputError if note["input"] else CagbertError)(note["message"])
    raise CagbertError(f"The runner finished, but {path}.json is missing.\nCan every worker write to that folder?")


def _show_progress(label: str, units: Sequence[Unit], receipts: str, finished: threading.Event) -> None:
    sizes = {f"{unit.name}.json": unit.size for unit in units}
    with console.progress(label, sum(sizes.values()), "B") as bar:
        while not bar.disable and not finished.wait(_POLL_SECONDS):
            bar.update(sum(sizes.get(name, 0) for name in storage.names_in(receipts)) - bar.n)
