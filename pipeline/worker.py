"""What a worker does with a unit, and how its failure gets back to the driver."""

import os
import pickle
import re
import socket
from typing import Any, Protocol

from kg import kernels
from kg.errors import CagbertError, ChangedInputError, InputError
from pipeline.storage import fs
from pipeline.support import cli, process

Receipt = dict[str, Any]

FAILURES = (ChangedInputError, InputError, CagbertError)  # The narrowest comes first.
RESUME = "Run the command again: it resumes from the finished units."
FOR_THE_USER = "cagbert note: "  # A line of the Beam job's output that begins with this is shown.
_FAILURE_MARK = "cagbert failure: "


class Unit(Protocol):
    """A piece of a stage's work, which writes one file."""

    @property
    def name(self) -> str:
        """A name that holds the fingerprint of all that decides the unit's file."""

    @property
    def size(self) -> int:
        """The bytes of its input, for progress and the choice of workers."""

    @property
    def path(self) -> str:
        """The file that it writes."""

    def run(self) -> Receipt:
        """Write the file, and return a receipt that has at least its `sha256`."""


def perform(pickled_unit: bytes) -> None:
    """Run a unit on a worker. A failure leaves a note, since Beam buries its message in pages of traceback."""
    # `run_stage` made this pickle, and it is never read from a file.
    unit, receipts_folder, failure_path, driver = pickle.loads(pickled_unit)
    if process_name() != driver:
        process.tune()
    if fs.is_file(failure_path):
        return
    try:
        stopwatch = kernels.Stopwatch()
        receipt = _run(unit)
        receipt["seconds"] = max(stopwatch.working(), 1e-4)
        # Two readings, and not their difference, since threads of one process wait for the same compiling.
        receipt["compiling"] = [process_name(), stopwatch.compiled_before, kernels.seconds_compiling()]
        fs.write_json(receipt_path(unit, receipts_folder), receipt)
    except (CagbertError, OSError, MemoryError) as error:
        message = cli.message_of(error)
        try:
            fs.write_json(failure_path, {"message": message, "kind": _place_in_failures(error)})
        except OSError:  # The disk is full, or this worker can't reach it.
            raise UnitError(message) from None


def _run(unit: Unit) -> Receipt:
    try:
        return unit.run()
    except ModuleNotFoundError as error:
        extra = cli.extra_with(error.name)
        if not extra:
            raise
        raise CagbertError(
            f"A worker, on {socket.gethostname()}, has no {error.name}.\n"
            f"Install cagbert with the extra {extra} on every worker, or start them from the trainer's image."
        ) from error


def _place_in_failures(error: Exception) -> int:
    for place, kind in enumerate(FAILURES):
        if isinstance(error, kind):
            return place
    return FAILURES.index(CagbertError)


def perform_unclaimed(_turn: int, pickled_units: list[bytes], claims_folder: str) -> None:
    """Run each unit that no other worker of this machine has claimed, so that a faster one does more."""
    for number, pickled_unit in enumerate(pickled_units):
        try:
            os.mkdir(os.path.join(claims_folder, str(number)))
        except FileExistsError:
            continue
        perform(pickled_unit)


def process_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def receipt_path(unit: Unit, folder: str) -> str:
    return fs.join(folder, f"{unit.name}.json")


class UnitError(Exception):
    """A failure whose message `marked_message` can find again in whatever Beam wraps around it."""

    def __init__(self, message: str) -> None:
        if not message.startswith(_FAILURE_MARK):
            encoded = message.encode(errors="replace").hex()
            message = f"{_FAILURE_MARK}{encoded}."
        super().__init__(message)


def marked_message(text: str) -> str | None:
    """The message of a `UnitError` that is quoted in `text`, if there is one."""
    match = re.search(f"{_FAILURE_MARK}([0-9a-f]+)\\.", text)
    if not match:
        return None
    return bytes.fromhex(match[1]).decode()
