"""uvicorn's server, with the model's threads and the store's watcher started and stopped beside it.

Deadlines for clients, and a bound on their number. uvicorn has neither for a request that is only partly sent.
"""

import asyncio
import functools
import http
import os
import socket
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pipeline.storage import fs
from training.inference.loaded import LoadedRun
from training.inference.serving.app import Routes
from training.inference.serving.batching import Batcher
from training.inference.serving.monitoring import Metrics, StoreWatcher
from training.settings import ServeSettings

# asyncio accepts this many at once, and a surplus one is closed about four turns of its loop later.
ACCEPTED_AT_ONCE = 8
_SPARE_DESCRIPTORS = 96  # For those, and for the stores and libraries.
_MOST_CONNECTIONS = 4096


class Clients:
    """The connections on which the server is waiting for the client, with the timers that will end them."""

    def __init__(self, settings: ServeSettings, metrics: Metrics) -> None:
        self.settings, self.metrics = settings, metrics
        self.awaited: dict[Connection, asyncio.TimerHandle] = {}  # The longest awaited is first.

    def drop_all(self, detail: str) -> None:
        for connection in list(self.awaited):
            connection.drop(503, detail)


def most_connections() -> int:
    return min(max(os.sysconf("SC_OPEN_MAX") - _SPARE_DESCRIPTORS, ACCEPTED_AT_ONCE), _MOST_CONNECTIONS)


class Connection(HttpToolsProtocol):
    def __init__(self, clients: Clients, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._clients = clients
        self._begun = self._received = self._answered = 0  # Requests.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """With no room, the client that was awaited the longest goes: the new one, if all others are busy."""
        super().connection_made(transport)
        self._await_client()
        if len(self.connections) > most_connections():
            next(iter(self._clients.awaited)).drop(503, f"The server has {most_connections():,} connections already.")

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_awaiting()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._begun += 1
        self._await_client()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._received += 1
        self._await_client()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._answered += 1
        self._await_client()

    def drop(self, status: int, detail: str) -> None:
        """Close at once, even if the client has stopped reading. One that may expect an answer is told why."""
        if not self.transport.is_closing() and (self._begun > self._answered or not self._begun):
            body = fs.json_line({"detail": detail})
            head = f"HTTP/1.1 {status} {http.HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body)
            self._clients.metrics.dropped.labels(status).inc()
        self._stop_awaiting()
        self.connections.discard(self)
        self.transport.abort()

    def _await_client(self) -> None:
        """Start the client's time again, unless the server owes it an answer."""
        self._stop_awaiting()
        if self._received > self._answered or self not in self.connections:
            return
        seconds = self._clients.settings.request_seconds
        detail = f"The request did not arrive whole within {seconds:g} seconds."
        if self._begun == self._received > 0:  # uvicorn closes an idle one, but then waits for ever for it to read.
            seconds += self._clients.settings.keep_alive_seconds
        self._clients.awaited[self] = self.loop.call_later(seconds, self.drop, 408, detail)

    def _stop_awaiting(self) -> None:
        if timer := self._clients.awaited.pop(self, None):
            timer.cancel()


_STOPPING = "The server is stopping."
_UNACCEPTED = 2048  # Connections that the system holds until they are accepted.


class Server(uvicorn.Server):
    def __init__(self, run: LoadedRun, settings: ServeSettings) -> None:
        metrics = Metrics()
        self.batcher = Batcher(run, settings.batch_tokens, settings.stuck_seconds, metrics.batches.observe)
        self._settings, self._watcher = settings, StoreWatcher(run)
        self._clients = Clients(settings, metrics)
        metrics.report_on(self.batcher, self._watcher)
        config = uvicorn.Config(
            Routes(run, settings, self.batcher, self._watcher, metrics).app(),
            http=cast(Any, functools.partial(Connection, self._clients)),
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_level="warning",
            backlog=ACCEPTED_AT_ONCE,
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
