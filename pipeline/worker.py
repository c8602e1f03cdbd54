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
FAILURES = (ChangedInputError, InputError, CagbertError)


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


def perform(pickled_unit: bytes) -> None:
    """Run a unit on a worker. A failure leaves a note, since Beam buries its message in pages of traceback."""
    unit, folder, failure, driver = pickle.loads(pickled_unit)  # Made by `run_stage`, and never read from a file.
    if process_name() != driver:
        process.tune()
    if fs.is_file(failure):
        return
    try:
        started, compiled = kernels.clock(), kernels.seconds_compiling()
        receipt = unit.run() | {"seconds": max(kernels.clock() - started, 1e-4)}
        compiling = [process_name(), compiled, kernels.seconds_compiling()]
        fs.write_json(receipt_path(unit, folder), receipt | {"compiling": compiling})
    except (CagbertError, OSError, MemoryError) as error:
        message = cli.message_of(error)
        try:
            fs.write_json(failure, {"message": message, "kind": _kind_of(error)})
        except OSError:  # The disk is full, or this worker can't reach it.
            raise UnitError(message) from None


def _kind_of(error: Exception) -> int:
    """Its place among the `FAILURES`."""
    return next((place for place, kind in enumerate(FAILURES) if isinstance(error, kind)), len(FAILURES) - 1)


def perform_unclaimed(_turn: int, pickled_units: list[bytes], claims: str) -> None:
    """Run each unit that no other worker of this machine has claimed, so that a faster one does more."""
    for number, pickled_unit in enumerate(pickled_units):
        try:
            os.mkdir(os.path.join(claims, str(number)))
        except FileExistsError:
            continue
        perform(pickled_unit)


def process_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def receipt_path(unit: Unit, folder: str) -> str:
    return fs.join(folder, f"{unit.name}.json")


RESUME = "Run the command again: it resumes from the finished units."
FOR_THE_USER = "cagbert note: "  # Begins a line of the Beam job's output that is shown.
_MARK = "cagbert failure: "


class UnitError(Exception):
    """A message that can be found again in whatever Beam wraps around it."""

    def __init__(self, message: str) -> None:
        super().__init__(message if message.startswith(_MARK) else f"{_MARK}{message.encode(errors='replace').hex()}.")


def marked_message(text: str) -> str | None:
    found = re.search(f"{_MARK}([0-9a-f]+)\\.", text)
    return found and bytes.fromhex(found[1]).decode()
