"""Running units on a Beam runner."""

import shlex
import sys

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from pipeline.settings import Runner
from pipeline.worker import perform

_WORKER = "import kg.support.process as p; p.tune(); import apache_beam.runners.worker.sdk_worker_main as w; w.main([])"


def run_units(pickled_units: list[bytes], runner: Runner, workers: int) -> None:
    """One straight chain, which is the only shape that every runner executes correctly."""
    options = PipelineOptions(list(runner.options))
    if runner.is_dask:
        from pipeline.beam import dask

        chosen = dask.runner_for(options)
    else:
        chosen = _local_runner(workers, options) if runner.is_local else runner.name
    pipeline = beam.Pipeline(chosen, options)
    pipeline | "Units" >> beam.Create(pickled_units) | "Perform" >> beam.Map(perform)
    result = pipeline.run()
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
