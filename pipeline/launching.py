"""Starting a stage's Beam job, so that it can always be ended.

Beam hangs for ever when a worker process dies, and leaves threads that keep Python from exiting. So any job with
workers runs in a child, in a process group of its own, which is killed whole when the child or this process ends.
"""

import collections
import contextlib
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from typing import TYPE_CHECKING

from kg import console
from kg.errors import CagbertError

if TYPE_CHECKING:
    from pipeline.stages import Runner

RESUME = "Run the command again: it resumes from the finished units."
_LOG_LINES = 200
_MARK = "cagbert failure: "


class UnitError(Exception):
    """A message that can be found again in whatever Beam wraps around it."""

    def __init__(self, message: str) -> None:
        super().__init__(message if message.startswith(_MARK) else f"{_MARK}{message.encode(errors='replace').hex()}.")


def launch(orders: list[bytes], runner: "Runner", workers: int) -> None:
    if runner.is_local and workers == 1:
        from pipeline.beam.runner import run_orders

        try:
            return run_orders(orders, runner, workers)
        except Exception as error:
            if message := _marked(str(error)):
                raise CagbertError(message) from None
            raise
    # -P keeps a user's pipeline.py in the working folder from shadowing this package.
    command = [sys.executable, "-P", "-m", "pipeline.beam.child"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(_import_path())}
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        start_new_session=True,
    ) as child:
        assert child.stdin and child.stdout
        log: list[bytes] = []
        reader = threading.Thread(
            target=lambda: log.extend(collections.deque(child.stdout or [], _LOG_LINES)), daemon=True
        )
        reader.start()
        try:
            with contextlib.suppress(BrokenPipeError):
                pickle.dump((orders, runner, workers), child.stdin)
                child.stdin.flush()
            child.wait()
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            reader.join(5)
    if child.returncode:
        text = b"".join(log).decode(errors="replace")
        last = console.shorten(text.strip().rpartition("\n")[2], 300) if child.returncode > 0 else "it was killed"
        raise CagbertError(_marked(text) or f"The Beam job failed: {last}\n{RESUME}")
    return None


def _import_path() -> list[str]:
    root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    shadowing = [path for path in sys.path if os.path.exists(os.path.join(path, "pipeline.py"))]
    return [*(path for path in sys.path if path and path not in shadowing), root]


def _marked(text: str) -> str | None:
    found = re.search(f"{_MARK}([0-9a-f]+)\\.", text)
    return found and bytes.fromhex(found[1]).decode()
