"""Running units on a Beam runner."""

from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from pipeline.beam import worker
from pipeline.stages import Runner, Unit, perform


def run_units(units: Sequence[Unit], receipts: str, runner: Runner) -> None:
    """One straight chain, which is the only shape that every runner executes correctly."""
    options = PipelineOptions(list(runner.options))
    chosen = _local_runner(runner.workers_for(units), options) if runner.is_local else runner.name
    with beam.Pipeline(chosen, options) as pipeline:
        pipeline | "Units" >> beam.Create(units) | "Perform" >> beam.Map(perform, receipts).with_input_types(Any, str)


def _local_runner(workers: int, options: PipelineOptions) -> FnApiRunner:
    """Beam's DirectRunner first tries to download Prism, so online and offline users would get different runners."""
    direct = options.view_as(DirectOptions)
    direct.direct_num_workers = workers
    if direct.direct_running_mode == "multi_threading":
        return FnApiRunner()
    direct.direct_running_mode = "in_memory" if workers == 1 else None
    if workers == 1:
        return FnApiRunner()
    return FnApiRunner(SubprocessSDKEnvironment.from_command_string(worker.command()))
