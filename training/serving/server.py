"""uvicorn's server, with the model's threads and the store's watcher started and stopped beside it."""

import asyncio
import functools
import socket
from typing import Any, cast

import uvicorn

from training.prediction.loaded import LoadedRun
from training.serving import connections
from training.serving.app import Routes
from training.serving.batching import Batcher
from training.serving.metrics import Metrics
from training.serving.settings import ServeSettings
from training.serving.watching import StoreWatcher

_STOPPING = "The server is stopping."
_UNACCEPTED = 2048  # Connections that the system holds until they are accepted.


class Server(uvicorn.Server):
    def __init__(self, run: LoadedRun, settings: ServeSettings) -> None:
        metrics = Metrics()
        self.batcher = Batcher(run, settings.batch_tokens, settings.stuck_seconds, metrics.batches.observe)
        self._settings, self._watcher = settings, StoreWatcher(run)
        self._clients = connections.Clients(settings, metrics)
        metrics.report_on(self.batcher, self._watcher)
        config = uvicorn.Config(
            Routes(run, settings, self.batcher, self._watcher, metrics).app(),
            http=cast(Any, functools.partial(connections.Connection, self._clients)),
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_level="warning",
            backlog=connections.ACCEPTED_AT_ONCE,
            timeout_keep_alive=settings.keep_alive_seconds,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self.batcher.start()
        self._watching = asyncio.create_task(self._watcher.watch(self._settings.store_seconds))
        await super().startup(sockets)
        for listener in sockets or ():  # asyncio took its one number for this too.
            listener.listen(_UNACCEPTED)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Requests that don't finish in time are refused, where uvicorn would cancel each with a traceback."""
        self._watching.cancel()
        finishing = asyncio.create_task(super().shutdown(sockets))
        await asyncio.wait([finishing], timeout=self._settings.stop_seconds)
        self.batcher.close(_STOPPING)
        while not (await asyncio.wait([finishing], timeout=0.2))[0]:
            self._clients.drop_all(_STOPPING)
        await finishing
