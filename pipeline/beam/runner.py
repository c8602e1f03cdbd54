"""Running units on a Beam runner.

Checking Beam's own flags before any work is done.

What Beam's Dask runner needs to run a stage well.

Sending this very code to a cluster's workers, as a wheel that Beam installs with its dependencies.
"""

import base64
import contextlib
import hashlib
import importlib
import importlib.metadata
import os
import shlex
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

import apache_beam as beam
import distributed
from apache_beam.options.pipeline_options import (
    DirectOptions,
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    _BeamArgumentParser,
)
from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner, DaskRunnerResult
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import create_runner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from kg.errors import InputError
from pipeline.settings import Runner
from pipeline.support import cli
from pipeline.worker import FOR_THE_USER, RESUME, UnitError, perform, perform_unclaimed

_PACKAGES = ("kg", "pipeline", "training")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: cagbert\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: Path) -> Path:
    """From the installed files, since an install has no pyproject.toml to build from."""
    root, installed = Path(__file__).parents[2], importlib.metadata.distribution("cagbert")
    paths = [path for package in _PACKAGES for path in sorted((root / package).rglob("*")) if path.is_file()]
    files = {
        path.relative_to(root).as_posix(): path.read_bytes() for path in paths if path.parent.name != "__pycache__"
    }
    name = f"cagbert-{installed.version}"
    files |= {f"{name}.dist-info/METADATA": (installed.read_text("METADATA") or "").encode()}
    files |= {f"{name}.dist-info/WHEEL": _WHEEL}
    digests = (base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode() for data in files.values())
    record = [f"{path},sha256={digest},{len(files[path])}\n" for path, digest in zip(files, digests, strict=True)]
    with zipfile.ZipFile(wheel := folder / f"{name}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
        archive.writestr(f"{name}.dist-info/RECORD", "".join(record) + f"{name}.dist-info/RECORD,,\n")
    return wheel


_WORKER = (
    "import pipeline.support.process as p; p.tune(); p.skip_optional_imports(); "
    "import pipeline.beam, apache_beam.runners.worker.sdk_worker_main as w; w.main([])"
)


def run_units(pickled_units: list[bytes], runner: Runner, workers: int) -> None:
    """One straight chain, which is the only shape that every runner executes correctly."""
    options = PipelineOptions(list(runner.options))
    if runner.is_dask:
        chosen = runner_for(options)
    else:
        chosen = _local_runner(workers, options) if runner.is_local else runner.runner
    with tempfile.TemporaryDirectory(prefix="cagbert-") as staged:
        is_cluster = not (runner.is_local or runner.is_dask)
        if is_cluster and options.view_as(PortableOptions).environment_type != "LOOPBACK":
            setup = options.view_as(SetupOptions)
            setup.extra_packages = [*(setup.extra_packages or []), str(write_wheel(Path(staged)))]
        pipeline = beam.Pipeline(chosen, options)
        if runner.is_local and workers > 1:  # This runner deals elements out in advance, so each is only a turn.
            turns = beam.Create(range(4 * workers))
            pipeline | "Turns" >> turns | "Perform" >> beam.Map(perform_unclaimed, pickled_units, staged)
        else:
            pipeline | "Units" >> beam.Create(pickled_units) | "Perform" >> beam.Map(perform)
        result = pipeline.run()
        shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)  # Under IPython, Beam leaves it.
    if is_cluster:
        job = result.job_id() if hasattr(result, "job_id") else getattr(result, "_job_id", "")
        print(
            f"{FOR_THE_USER}{runner.runner} job {job} has started. It goes on if this command is stopped.", flush=True
        )
    if runner.is_dask:
        wait(result)
    else:
        result.wait_until_finish()


def _local_runner(workers: int, options: PipelineOptions) -> FnApiRunner:
    """Beam's DirectRunner first tries to download Prism, so online and offline users would get different runners."""
    direct = options.view_as(DirectOptions)
    direct.direct_num_workers = workers
    if workers == 1:
        direct.direct_running_mode = "in_memory"
    if workers == 1 or direct.direct_running_mode == "multi_threading":
        return FnApiRunner()
    # Beam's multi_processing mode builds this command unquoted, and hangs if the interpreter's path has a space.
    direct.direct_running_mode = None
    command = "exec " + shlex.join([sys.executable, "-P", "-c", _WORKER])
    return FnApiRunner(SubprocessSDKEnvironment.from_command_string(command))


def fault_in(runner: Runner, our_flags: Iterable[str]) -> str | None:
    """What is wrong with the runner's options, if anything. Beam would only log a flag that it doesn't know."""
    parser = _parser(runner)
    try:
        unknown = parser.parse_known_args(runner.options)[1]
    except InputError as error:
        return str(error)
    return cli.describe_unknown(unknown[0], [*parser._option_string_actions, *our_flags]) if unknown else None


def names(runner: Runner) -> list[str]:
    """Of the options that Beam takes with this runner."""
    return [flag.removeprefix("--") for flag in _parser(runner)._option_string_actions]


def _parser(runner: Runner) -> _BeamArgumentParser:
    try:
        if runner.is_dask:
            importlib.import_module("dask")
            importlib.import_module("apache_beam.runners.dask.dask_runner")  # Registers its options.
        elif not runner.is_local:
            create_runner(runner.runner)
    except ValueError as error:
        raise InputError(
            f"--runner {runner.runner} is unknown.\nUse DirectRunner, DaskRunner, or another of Beam's."
        ) from error
    parser = _BeamArgumentParser(allow_abbrev=False, add_help=False)
    parser.error = _refuse
    for options in {str(options): options for options in PipelineOptions.__subclasses__()}.values():
        options._add_argparse_args(parser)
    return parser


def _refuse(message: str) -> NoReturn:
    raise InputError(message)


def runner_for(options: PipelineOptions) -> DaskRunner:
    """An instance, since Beam doesn't know the short name."""
    dask = options.view_as(DaskOptions)
    if not dask.npartitions and not dask.partition_size:
        dask.partition_size = 1  # Else up to 128 units go to one worker.
    return DaskRunner()


def wait(result: DaskRunnerResult) -> None:
    """Dask gives a dead worker's units to the others, but would wait for ever if none is left, or if they pause."""
    patience = float(os.environ.get("CAGBERT_WORKER_TIMEOUT", 60))
    last_seen, paused = time.monotonic(), 0
    while not all(future.done() for future in result.futures):
        with contextlib.suppress(TimeoutError):
            distributed.wait(result.futures, timeout=1)
        with contextlib.suppress(OSError, TimeoutError):
            if (client := result.client).status == "running":
                workers = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=patience)["workers"]
                busy = client.sync(client.scheduler.processing, workers=None, callback_timeout=patience)
                paused = sum(worker["status"] == "paused" for worker in workers.values())
                if any(worker["status"] == "running" and busy.get(name) for name, worker in workers.items()):
                    last_seen = time.monotonic()
        if time.monotonic() - last_seen > patience:
            advice = f"{paused} paused for lack of memory: raise their --memory-limit." if paused else "Start some."
            raise UnitError(
                f"The Dask cluster has had no worker at work for {patience:.0f} seconds.\n{advice} {RESUME}"
            )
    result.wait_until_finish()
