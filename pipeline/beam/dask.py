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
