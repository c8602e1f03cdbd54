"""What Beam's Dask runner needs to run a stage well."""

import contextlib
import os
import time

import distributed
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner, DaskRunnerResult

from pipeline.worker import RESUME, UnitError


def runner_for(options: PipelineOptions) -> DaskRunner:
    """An instance, since Beam doesn't know the short name."""
    dask = options.view_as(DaskOptions)
    if not dask.npartitions and not dask.partition_size:
        dask.partition_size = 1  # Else up to 128 units go to one worker.
    return DaskRunner()


def wait(result: DaskRunnerResult) -> None:
    """Dask gives a dead worker's units to the others, but would wait for ever if none is left."""
    patience = float(os.environ.get("CAGBERT_WORKER_TIMEOUT", 60))
    last_seen = time.monotonic()
    while not all(future.done() for future in result.futures):
        with contextlib.suppress(TimeoutError):
            distributed.wait(result.futures, timeout=1)
        with contextlib.suppress(OSError, TimeoutError):
            if result.client.status == "running" and result.client.nthreads(callback_timeout=patience):
                last_seen = time.monotonic()
        if time.monotonic() - last_seen > patience:
            raise UnitError(f"The Dask cluster has had no worker for {patience:.0f} seconds.\nStart some. {RESUME}")
    result.wait_until_finish()
