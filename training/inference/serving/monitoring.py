"""What GET /metrics tells Prometheus.

Looking at the store on disk, while the server answers from its own copy.
"""

import asyncio

import prometheus_client as prometheus

from pipeline.storage import store_folder
from pipeline.support import cli, console
from training.inference.loaded import LoadedRun
from training.inference.serving.batching import Batcher


class StoreWatcher:
    """A store that is being replaced, or that can't be used, leaves the one in use in place, and sets `warning`."""

    def __init__(self, run: LoadedRun) -> None:
        self._run, self._checked = run, object()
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
        """Files that were written over in place keep their store's fingerprint, so only their hashes can tell."""
        stamps = store_folder.stamps(store)
        if self._run.refresh():
            console.note(f"Serving the rebuilt store {store}")
        elif stamps != self._checked:
            store_folder.read_checked(store)
        self._checked = stamps


_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "cagbert_requests", "Requests to /predict, by status; 499 if the client left", ["status"], registry=registry
        )
        self.dropped = prometheus.Counter(
            "cagbert_dropped_connections", "Closed for slowness (408) or for room (503)", ["status"], registry=registry
        )
        self.texts = prometheus.Counter("cagbert_texts", "Texts or pairs that were answered", registry=registry)
        self.seconds = prometheus.Histogram(
            "cagbert_request_seconds", "Of the answered requests to /predict", buckets=_SECONDS, registry=registry
        )
        self.batches = prometheus.Summary("cagbert_batch_seconds", "Of the model's batches", registry=registry)

    def report_on(self, batcher: Batcher, watcher: StoreWatcher) -> None:
        for name, about, read in (
            ("waiting_requests", "Queued or being computed", lambda: len(batcher.unanswered)),
            ("healthy", "1 while /health says ok", lambda: batcher.problem() is None),
            ("store_warning", "1 while the store on disk is not the one served", lambda: watcher.warning is not None),
        ):
            prometheus.Gauge(f"cagbert_{name}", about, registry=self.registry).set_function(read)
