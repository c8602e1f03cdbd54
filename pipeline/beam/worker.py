"""A local worker process."""

import json
import os
import shlex
import sys
from pathlib import Path

from apache_beam.runners.worker import sdk_worker_main


def command() -> str:
    """The shell command that starts a worker.

    Beam's multi_processing mode leaves its own unquoted, and hangs if the interpreter's path has a space. `-P` keeps a
    user's `pipeline.py` in the working folder from shadowing this package.
    """
    root = str(Path(__file__).parents[2])
    program = f"import sys; sys.path.append({root!r}); import {__name__} as worker; worker.main()"
    return "exec " + shlex.join([sys.executable, "-P", "-c", program])


def main() -> None:
    # A bare FnApiRunner passes no options on, so a worker would log at INFO.
    os.environ["PIPELINE_OPTIONS"] = json.dumps({"options": {"default_sdk_harness_log_level": "ERROR"}})
    sdk_worker_main.main(sys.argv)
