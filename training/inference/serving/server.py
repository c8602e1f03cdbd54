"""uvicorn's server, with a deadline for each client and a bound on their number.

Both need a subclass of uvicorn's HTTP protocol, since nothing public reaches a client whose headers are not whole:

- An app, and so any middleware, is called only once the headers are complete.
- `timeout_keep_alive` starts only after an answer, and the first byte of the next request cancels it.
- `limit_concurrency` closes no connection. It counts the silent ones, and refuses the requests that do arrive.

The subclass only hears when a connection or a request begins and ends. It uses none of uvicorn's state.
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
from training.inference.serving.app import Routes
from training.inference.serving.batching import Batcher
from training.inference.serving.monitoring import Metrics, Watcher
from training.inference.serving.services import Service
from training.settings import ServeSettings

_MOST_CONNECTIONS = 4096
# asyncio accepts this many connections at once, and a surplus one is closed about four turns of its loop later.
_ACCEPTED_AT_ONCE = 8
_SPARE_DESCRIPTORS = 96  # For those surplus connections, and for the stores and libraries.
_MOST_UNACCEPTED = 2048  # Connections that the system holds until they are accepted.
_STOPPING = "The server is stopping."


class Server(uvicorn.Server):
    """Starts and stops the model's threads and the watcher together with uvicorn."""

    def __init__(self, service: Service, settings: ServeSettings) -> None:
        metrics = Metrics()
        self.batcher = Batcher(service, settings.batch_tokens, settings.stuck_seconds, metrics.batch_seconds.observe)
        self._settings = settings
        self._watcher = Watcher(self.batcher)
        self._clients = _Clients(settings, metrics)
        metrics.report_on(self.batcher, self._watcher)
        routes = Routes(settings, self.batcher, self._watcher, metrics)
        config = uvicorn.Config(
            routes.app(),
            http=cast(Any, functools.partial(_Connection, self._clients)),
            loop="asyncio",
            ws="none",
            lifespan="off",
            log_level="warning",
            backlog=_ACCEPTED_AT_ONCE,
            timeout_keep_alive=settings.keep_alive_seconds,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self.batcher.start()
        self._watching = asyncio.create_task(self._watcher.watch(self._settings.store_seconds))
        await super().startup(sockets)
        # asyncio takes `backlog` both for how many connections it accepts at once and for how many may queue for
        # that. Only the first should be small.
        for listener in sockets or ():
            listener.listen(_MOST_UNACCEPTED)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Let the requests finish for a while, and then refuse the rest.

        uvicorn's own `timeout_graceful_shutdown` would cancel each of those with a traceback.
        """
        self._watching.cancel()
        finishing = asyncio.create_task(super().shutdown(sockets))
        await asyncio.wait([finishing], timeout=self._settings.stop_seconds)
        self.batcher.close(_STOPPING)
        await asyncio.wait([finishing], timeout=0.2)
        while not finishing.done():
            self._clients.drop_awaited(_STOPPING)
            await asyncio.wait([finishing], timeout=0.2)
        await finishing


class _Clients:
    """The server's open connections.

    One is `awaited` while it is the client's turn, with a timer that will drop it. The longest awaited is first.
    """

    def __init__(self, settings: ServeSettings, metrics: Metrics) -> None:
        self.settings = settings
        self.metrics = metrics
        self.connected: set[_Connection] = set()
        self.awaited: dict[_Connection, asyncio.TimerHandle] = {}

    def make_room(self) -> None:
        """If there are too many, drop the one that was awaited the longest: the newest, if all others are busy."""
        limit = _most_connections()
        if len(self.connected) > limit:
            longest_awaited = next(iter(self.awaited))
            longest_awaited.drop(503, f"The server has {limit:,} connections already.")

    def drop_awaited(self, detail: str) -> None:
        for connection in list(self.awaited):
            connection.drop(503, detail)


class _Connection(HttpToolsProtocol):
    def __init__(self, clients: _Clients, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._clients = clients
        self._requests_begun = 0
        self._requests_received = 0
        self._requests_answered = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._client_transport = transport
        self._clients.connected.add(self)
        self._restart_deadline()
        self._clients.make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._requests_begun += 1
        self._restart_deadline()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._requests_received += 1
        self._restart_deadline()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._requests_answered += 1
        self._restart_deadline()

    def drop(self, status: int, detail: str) -> None:
        """Close at once, even if the client has stopped reading. One that may expect an answer is told why."""
        may_expect_answer = self._requests_begun > self._requests_answered or self._requests_begun == 0
        if may_expect_answer and not self._client_transport.is_closing():
            self._client_transport.write(_raw_refusal(status, detail))
            self._clients.metrics.dropped_connections.labels(status).inc()
        self._forget()
        self._client_transport.abort()

    def _restart_deadline(self) -> None:
        """Start the client's time again, unless the server owes it an answer."""
        self._cancel_deadline()
        if self._requests_received > self._requests_answered or self not in self._clients.connected:
            return
        settings = self._clients.settings
        seconds = settings.request_seconds
        detail = f"The request did not arrive whole within {seconds:g} seconds."
        is_between_requests = self._requests_begun > 0 and self._requests_begun == self._requests_received
        if is_between_requests:
            # uvicorn closes an idle connection itself, but then waits for ever for the client to read what is left.
            seconds += settings.keep_alive_seconds
        self._clients.awaited[self] = asyncio.get_running_loop().call_later(seconds, self.drop, 408, detail)

    def _cancel_deadline(self) -> None:
        timer = self._clients.awaited.pop(self, None)
        if timer:
            timer.cancel()

    def _forget(self) -> None:
        self._cancel_deadline()
        self._clients.connected.discard(self)


def _most_connections() -> int:
    descriptors = os.sysconf("SC_OPEN_MAX") - _SPARE_DESCRIPTORS
    return min(max(descriptors, _ACCEPTED_AT_ONCE), _MOST_CONNECTIONS)


def _raw_refusal(status: int, detail: str) -> bytes:
    """A whole HTTP response, to write straight to a client that is being dropped."""
    body = fs.json_line({"detail": detail})
    head = (
        f"HTTP/1.1 {status} {http.HTTPStatus(status).phrase}\r\n"
        "content-type: application/json\r\n"
        f"content-length: {len(body)}\r\n"
        "connection: close\r\n\r\n"
    )
    return head.encode() + body
