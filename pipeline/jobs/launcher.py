"""Starting a stage's Beam job, with the flags of Beam's that a command was given, so that it can always be ended.

Beam hangs for ever when a worker process dies, and leaves threads that keep Python from exiting. So any job with
workers runs in a child, in a process group of its own, which is killed whole when the child or this process ends.
"""

import collections
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from kg.errors import CagbertError, InputError
from pipeline.settings import RunnerSettings
from pipeline.support import cli, console
from pipeline.support.settings import public
from pipeline.worker import FOR_THE_USER, RESUME, marked_message

_LOG_LINES = 200
_waiting_children: list["_Child"] = []

Step = TypeVar("Step", bound=RunnerSettings)


def parse_command(argv: Sequence[str], name: str, settings: type[Step], example: str) -> Step:
    """A command's settings. The words that aren't its flags are taken for Beam's."""
    parser = cli.SettingsParser(name, settings, example)
    arguments, rest = parser.parse_own(argv)
    beam_words = [cli.respell(word, "_") for word in rest]
    return settings(**parser.given(arguments), beam=beam_words or None)


def checked_runner(settings: RunnerSettings, command: str) -> RunnerSettings:
    """A step's runner. An unknown one is refused, and so is an option that isn't Beam's."""
    runner = settings.part(RunnerSettings)
    # Importing Beam takes a second, which the usual command lines are spared.
    if not runner.beam and (runner.is_local or (runner.is_dask and find_spec("dask"))):
        return runner
    from pipeline.beam.runner import fault_in

    our_flags = [field.flag for field in public(type(settings))]
    fault = fault_in(runner, our_flags)
    if fault:
        raise InputError(f"{fault}\nSee {console.command(command)} --help")
    return runner


@contextlib.contextmanager
def head_start(runner: RunnerSettings, workers: int) -> Iterator[None]:
    """If the next launch will probably need a child, let it import Beam while this process plans the units."""
    if _needs_child(runner, workers):
        _waiting_children.append(_Child())
    try:
        yield
    finally:
        while _waiting_children:
            _waiting_children.pop().end()


def launch(pickled_units: list[bytes], runner: RunnerSettings, workers: int) -> None:
    """Have Beam run the units, and wait until it has."""
    if _needs_child(runner, workers):
        child = _waiting_children.pop() if _waiting_children else _Child()
        child.run(pickled_units, runner, workers)
        return
    from pipeline.beam.runner import run_units

    try:
        run_units(pickled_units, runner, workers)
    except Exception as error:
        message = marked_message(str(error))
        if message:
            raise CagbertError(message) from None
        raise


def _needs_child(runner: RunnerSettings, workers: int) -> bool:
    return workers > 1 or not runner.is_local


class _Child:
    """A process that imports Beam as soon as it is made, and then waits for its units."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pipeline.beam.child"],  # -P: a user's pipeline.py mustn't shadow ours.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONPATH": _import_path(), "no_grpc_proxy": _hosts_without_proxy()},
            start_new_session=True,
        )
        self._log = collections.deque[bytes](maxlen=_LOG_LINES)
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def run(self, pickled_units: list[bytes], runner: RunnerSettings, workers: int) -> None:
        assert self._process.stdin
        try:
            with contextlib.suppress(BrokenPipeError):
                pickle.dump((pickled_units, runner, workers), self._process.stdin)
                self._process.stdin.flush()
            status = self._process.wait()
        finally:
            self.end()
        if status:
            raise CagbertError(self._describe_failure(status))

    def end(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._reader.join(5)

    def _read_output(self) -> None:
        for line in self._process.stdout or ():
            self._log.append(line)
            _, _, note = line.decode(errors="replace").partition(FOR_THE_USER)
            if note:
                console.note(note.rstrip())

    def _describe_failure(self, status: int) -> str:
        log = b"".join(self._log).decode(errors="replace")
        cause = "it was killed"
        if status > 0:
            last_line = log.strip().rpartition("\n")[2]
            cause = console.shorten(last_line, 300)
        return marked_message(log) or f"The Beam job failed: {cause}\n{RESUME}"


def _import_path() -> str:
    """This process's import path, without the folders where a user's pipeline.py would shadow ours."""
    root = str(Path(__file__).absolute().parents[2])
    paths = [path for path in sys.path if path and not Path(path, "pipeline.py").exists()]
    return os.pathsep.join([*paths, root])


def _hosts_without_proxy() -> str:
    """The hosts that gRPC reaches directly. Local workers would else call their runner through a proxy, and hang."""
    hosts = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy")  # noqa: SIM112
    if not hosts:
        return "localhost"
    return f"{hosts},localhost"
