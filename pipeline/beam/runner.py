"""Running a stage's units on a Beam runner, be it local, Dask or a cluster's, and checking that runner's options."""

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
from apache_beam.options.pipeline_options import (
    DirectOptions,
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    _BeamArgumentParser,
)
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import PipelineResult, PipelineRunner, create_runner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from kg.errors import InputError
from pipeline.settings import RunnerSettings
from pipeline.support import cli
from pipeline.worker import FOR_THE_USER, RESUME, UnitError, perform, perform_unclaimed

_WORKER_PROGRAM = (
    "import pipeline.support.process as p; p.tune(); p.skip_optional_imports(); "
    "import pipeline.beam, apache_beam.runners.worker.sdk_worker_main as w; w.main([])"
)
_WHEEL_PACKAGES = ("kg", "pipeline", "training")
_WHEEL_FILE = b"Wheel-Version: 1.0\nGenerator: cagbert\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def run_units(pickled_units: list[bytes], runner: RunnerSettings, workers: int) -> None:
    """Run the units as one straight chain, which is the only shape that every runner executes correctly."""
    options = PipelineOptions(list(runner.options))
    beam_runner = _beam_runner(runner, workers, options)
    is_cluster = not (runner.is_local or runner.is_dask)
    with tempfile.TemporaryDirectory(prefix="cagbert-") as scratch:
        if is_cluster:
            _send_this_code(options, Path(scratch))
        pipeline = beam.Pipeline(beam_runner, options)
        if runner.is_local and workers > 1:
            # This runner deals elements out in advance, so an element is only a turn at claiming units.
            turns = beam.Create(range(4 * workers))
            pipeline | "Turns" >> turns | "Perform" >> beam.Map(perform_unclaimed, pickled_units, scratch)
        else:
            pipeline | "Units" >> beam.Create(pickled_units) | "Perform" >> beam.Map(perform)
        result = pipeline.run()
        shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)  # Under IPython, Beam leaves it.
    if is_cluster:
        note = f"{runner.runner} job {_job_id(result)} has started. It goes on if this command is stopped."
        print(FOR_THE_USER + note, flush=True)
    if runner.is_dask:
        _wait_for_dask(result)
    else:
        result.wait_until_finish()


def _beam_runner(runner: RunnerSettings, workers: int, options: PipelineOptions) -> PipelineRunner | str:
    if runner.is_dask:
        return _dask_runner(options)
    if runner.is_local:
        return _local_runner(workers, options)
    return runner.runner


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
    command = "exec " + shlex.join([sys.executable, "-P", "-c", _WORKER_PROGRAM])
    return FnApiRunner(SubprocessSDKEnvironment.from_command_string(command))


def _dask_runner(options: PipelineOptions) -> PipelineRunner:
    """Make the runner itself, since Beam doesn't know its short name."""
    from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner  # Dask may not be installed.

    dask = options.view_as(DaskOptions)
    if not dask.npartitions and not dask.partition_size:
        dask.partition_size = 1  # Else up to 128 units go to one worker.
    return DaskRunner()


def _wait_for_dask(result: PipelineResult) -> None:
    """Wait for the job, and fail once no worker has been at work for too long.

    Dask gives a dead worker's units to the others, but would wait for ever if none is left, or if they pause.
    """
    import distributed

    patience = float(os.environ.get("CAGBERT_WORKER_TIMEOUT", 60))
    last_at_work = time.monotonic()
    paused = 0
    while not all(future.done() for future in result.futures):
        with contextlib.suppress(TimeoutError):
            distributed.wait(result.futures, timeout=1)
        with contextlib.suppress(OSError, TimeoutError):
            client = result.client
            if client.status == "running":
                workers = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=patience)["workers"]
                tasks = client.sync(client.scheduler.processing, workers=None, callback_timeout=patience)
                paused = sum(worker["status"] == "paused" for worker in workers.values())
                if any(worker["status"] == "running" and tasks.get(name) for name, worker in workers.items()):
                    last_at_work = time.monotonic()
        if time.monotonic() - last_at_work > patience:
            advice = "Start some."
            if paused:
                advice = f"{paused} paused for lack of memory: raise their --memory-limit."
            raise UnitError(
                f"The Dask cluster has had no worker at work for {patience:.0f} seconds.\n{advice} {RESUME}"
            )
    result.wait_until_finish()


def _job_id(result: PipelineResult) -> str:
    if hasattr(result, "job_id"):
        return result.job_id()
    return getattr(result, "_job_id", "")


def _send_this_code(options: PipelineOptions, scratch: Path) -> None:
    """Have Beam install this very code on a cluster's workers, with its dependencies."""
    if options.view_as(PortableOptions).environment_type == "LOOPBACK":
        return
    setup = options.view_as(SetupOptions)
    wheel = _write_wheel(scratch)
    setup.extra_packages = [*(setup.extra_packages or []), str(wheel)]


def _write_wheel(folder: Path) -> Path:
    """Pack the installed files, since an install has no pyproject.toml to build from."""
    root = Path(__file__).parents[2]
    installed = importlib.metadata.distribution("cagbert")
    name = f"cagbert-{installed.version}"
    files = {}
    for package in _WHEEL_PACKAGES:
        for path in sorted((root / package).rglob("*")):
            if path.is_file() and path.parent.name != "__pycache__":
                files[path.relative_to(root).as_posix()] = path.read_bytes()
    files[f"{name}.dist-info/METADATA"] = (installed.read_text("METADATA") or "").encode()
    files[f"{name}.dist-info/WHEEL"] = _WHEEL_FILE

    wheel = folder / f"{name}-py3-none-any.whl"
    record = []
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for relative, data in files.items():
            archive.writestr(relative, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record.append(f"{relative},sha256={digest},{len(data)}\n")
        record.append(f"{name}.dist-info/RECORD,,\n")
        archive.writestr(f"{name}.dist-info/RECORD", "".join(record))
    return wheel


def fault_in(runner: RunnerSettings, our_flags: Iterable[str]) -> str | None:
    """What is wrong with the runner's options, if anything. Beam would only log a flag that it doesn't know."""
    parser = _options_parser(runner)
    try:
        _, unknown = parser.parse_known_args(runner.options)
    except InputError as error:
        return str(error)
    if not unknown:
        return None
    return cli.describe_unknown(unknown[0], [*parser._option_string_actions, *our_flags])


def option_names(runner: RunnerSettings) -> list[str]:
    """The names of the options that Beam takes with this runner."""
    return [flag.removeprefix("--") for flag in _options_parser(runner)._option_string_actions]


def _options_parser(runner: RunnerSettings) -> _BeamArgumentParser:
    """A parser of Beam's options. A runner's own are registered by importing it."""
    try:
        if runner.is_dask:
            importlib.import_module("dask")
            importlib.import_module("apache_beam.runners.dask.dask_runner")
        elif not runner.is_local:
            create_runner(runner.runner)
    except ValueError as error:
        raise InputError(
            f"--runner {runner.runner} is unknown.\nUse DirectRunner, DaskRunner, or another of Beam's."
        ) from error
    parser = _BeamArgumentParser(allow_abbrev=False, add_help=False)
    parser.error = _refuse
    groups_by_name = {str(group): group for group in PipelineOptions.__subclasses__()}
    for group in groups_by_name.values():
        group._add_argparse_args(parser)
    return parser


def _refuse(message: str) -> NoReturn:
    raise InputError(message)
