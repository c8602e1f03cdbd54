"""The process that runs a Beam job with workers; see `pipeline.jobs.launcher`. Its units come on standard input."""

import os
import pickle
import signal
import sys
import threading
from typing import Any, NoReturn

import grpc

from pipeline.beam.runner import run_units
from pipeline.support import process
from pipeline.worker import RESUME, UnitError


def _leave(status: int, message: str = "") -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    os._exit(status)


def _die_with_parent() -> None:
    os.read(0, 1)  # The parent writes nothing more, so this returns when it is gone.
    os.killpg(0, signal.SIGKILL)


def _on_thread_failure(failure: threading.ExceptHookArgs) -> None:
    """End the job if a worker process has died, which only the thread that waits for it notices."""
    if failure.thread and failure.thread.name == "run_worker":
        error = UnitError(f"A worker process died ({failure.exc_value}). Did it run out of memory?\n{RESUME}")
        _leave(1, str(error))


def _listen_on_loopback() -> None:
    """Beam's local runner binds its servers to every interface, with no authentication, and has no option for it."""
    new_server = grpc.server

    def new_loopback_server(*arguments: Any, **options: Any) -> Any:
        server = new_server(*arguments, **options)
        bind = server.add_insecure_port
        server.add_insecure_port = lambda address: bind(address.replace("[::]", "localhost"))
        return server

    grpc.server = new_loopback_server


def main() -> None:
    process.tune()
    pickled_units, runner, workers = pickle.load(sys.stdin.buffer)  # From the parent process, never from a file.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    if runner.is_local:
        _listen_on_loopback()
    threading.excepthook = _on_thread_failure
    try:
        run_units(pickled_units, runner, workers)
    except BaseException as error:
        _leave(1, f"{type(error).__name__}: {str(error).strip()}")
    _leave(0)


if __name__ == "__main__":
    main()
