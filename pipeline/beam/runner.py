"""Running units on a Beam runner."""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, PortableOptions, SetupOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from pipeline.beam import staging
from pipeline.settings import Runner
from pipeline.worker import FOR_THE_USER, perform, perform_unclaimed

_WORKER = (
    "import kg.support.process as p; p.tune(); p.skip_optional_imports(); "
    "import pipeline.beam, apache_beam.runners.worker.sdk_worker_main as w; w.main([])"
)


def run_units(pickled_units: list[bytes], runner: Runner, workers: int) -> None:
    """One straight chain, which is the only shape that every runner executes correctly."""
    options = PipelineOptions(list(runner.options))
    if runner.is_dask:
        from pipeline.beam import dask

        chosen = dask.runner_for(options)
    else:
        chosen = _local_runner(workers, options) if runner.is_local else runner.runner
    with tempfile.TemporaryDirectory(prefix="cagbert-") as staged:
        is_cluster = not (runner.is_local or runner.is_dask)
        if is_cluster and options.view_as(PortableOptions).environment_type != "LOOPBACK":
            setup = options.view_as(SetupOptions)
            setup.extra_packages = [*(setup.extra_packages or []), str(staging.write_wheel(Path(staged)))]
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
        dask.wait(result)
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
