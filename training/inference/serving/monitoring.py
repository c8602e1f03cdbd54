"""What the server keeps watch on: its store on disk, and the figures that GET /metrics gives Prometheus."""

import asyncio
from collections.abc import Callable

import prometheus_client as prometheus

from pipeline.storage import store_folder
from pipeline.support import cli, console
from training.inference.loaded import LoadedRun
from training.inference.serving.batching import Batcher

_SECONDS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class StoreWatcher:
    """Looks at the store on disk, while the server answers from its own copy, and takes it up once it is rebuilt.

    A store that is being replaced, or that can't be used, leaves the one in use in place, and sets `warning`.
    """

    def __init__(self, run: LoadedRun) -> None:
        self._run = run
        self._checked_stamps: object = object()  # Equal to no stamps, so that the first look checks the files.
        self.warning: str | None = None

    async def watch(self, seconds: float) -> None:
        while self._run.store is not None:
            await asyncio.sleep(seconds)
            try:
                await asyncio.to_thread(self._look, self._run.store)
                self.warning = None
            except Exception as error:
                warning = f"The earlier graph is still served. {cli.message_of(error)}"
                if warning != self.warning:
                    console.warn(warning)
                self.warning = warning

    def _look(self, store: str) -> None:
        stamps = store_folder.stamps(store)
        if self._run.refresh():
            console.note(f"Serving the rebuilt store {store}")
        elif stamps != self._checked_stamps:
            # Files that were written over in place keep their store's fingerprint, so only their hashes can tell.
            store_folder.read_checked(store)
        self._checked_stamps = stamps


class Metrics:
    def __init__(self) -> None:
        registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.registry = registry
        self.requests = prometheus.Counter(
            "cagbert_requests", "Requests to /predict, by status; 499 if the client left", ["status"], registry=registry
        )
        self.dropped_connections = prometheus.Counter(
            "cagbert_dropped_connections", "Closed for slowness (408) or for room (503)", ["status"], registry=registry
        )
        self.texts = prometheus.Counter("cagbert_texts", "Texts or pairs that were answered", registry=registry)
        self.request_seconds = prometheus.Histogram(
            "cagbert_request_seconds",
            "Of the answered requests to /predict",
            buckets=_SECONDS_BUCKETS,
            registry=registry,
        )
        self.batch_seconds = prometheus.Summary("cagbert_batch_seconds", "Of the model's batches", registry=registry)

    def report_on(self, batcher: Batcher, watcher: StoreWatcher) -> None:
        """Add the gauges, which are read whenever Prometheus asks."""
        self._add_gauge("cagbert_waiting_requests", "Queued or being computed", lambda: len(batcher.unanswered))
        self._add_gauge("cagbert_healthy", "1 while /health says ok", lambda: batcher.problem() is None)
        self._add_gauge(
            "cagbert_store_warning",
            "1 while the store on disk is not the one served",
            lambda: watcher.warning is not None,
        )

    def _add_gauge(self, name: str, description: str, read: Callable[[], float]) -> None:
        prometheus.Gauge(name, description, registry=self.registry).set_function(read)
