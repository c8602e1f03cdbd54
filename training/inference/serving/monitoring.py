"""What the server keeps watch on: its files on disk, and the figures that GET /metrics gives Prometheus."""

import asyncio
from collections.abc import Callable

import prometheus_client as prometheus

from pipeline.support import cli, console
from training.inference.serving.batching import Batcher

_SECONDS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Watcher:
    """Looks at the run or index on disk, and at its store, while the server answers from its own copies.

    It takes up a new one once that has loaded and answered. One that is being replaced, or that can't be used, leaves
    the one in use in place, and sets `warning`.
    """

    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher
        self.warning: str | None = None

    async def watch(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            try:
                latest = await asyncio.to_thread(self._batcher.service.latest)
            except Exception as error:
                warning = f"What was loaded earlier is still served. {cli.message_of(error)}"
                if warning != self.warning:
                    console.warn(warning)
                self.warning = warning
                continue
            self.warning = None
            if latest is not self._batcher.service:
                self._batcher.service = latest
                console.note(f"Serving the new model {latest.describe().model}")


class Metrics:
    def __init__(self) -> None:
        registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.registry = registry
        self.requests = prometheus.Counter(
            "cagbert_requests", "Requests for answers, by status; 499 if the client left", ["status"], registry=registry
        )
        self.dropped_connections = prometheus.Counter(
            "cagbert_dropped_connections", "Closed for slowness (408) or for room (503)", ["status"], registry=registry
        )
        self.texts = prometheus.Counter("cagbert_texts", "Texts or pairs that were answered", registry=registry)
        self.request_seconds = prometheus.Histogram(
            "cagbert_request_seconds",
            "Of the requests that were answered",
            buckets=_SECONDS_BUCKETS,
            registry=registry,
        )
        self.batch_seconds = prometheus.Summary("cagbert_batch_seconds", "Of the model's batches", registry=registry)
        self._served = prometheus.Info("cagbert_served", "The fingerprints of what is answering", registry=registry)

    def report_on(self, batcher: Batcher, watcher: Watcher) -> None:
        """Add the gauges, which are read whenever Prometheus asks."""
        self._add_gauge("cagbert_waiting_requests", "Queued or being computed", lambda: len(batcher.unanswered))
        self._add_gauge("cagbert_healthy", "1 while /health says ok", lambda: batcher.problem() is None)
        self._add_gauge(
            "cagbert_store_warning",
            "1 while the run, index or store on disk is not the one served",
            lambda: watcher.warning is not None,
        )

        self._service = lambda: batcher.service

    def text(self) -> bytes:
        """The figures as they are now."""
        served = self._service().describe()
        self._served.info({"model": served.model, "graph": served.graph or ""})
        return prometheus.generate_latest(self.registry)

    def _add_gauge(self, name: str, description: str, read: Callable[[], float]) -> None:
        prometheus.Gauge(name, description, registry=self.registry).set_function(read)
