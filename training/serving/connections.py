"""Deadlines for clients, and a bound on their number. uvicorn has neither for a request that is only partly sent."""

import asyncio
import http
import os
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pipeline.storage import fs
from training.serving.metrics import Metrics
from training.serving.settings import ServeSettings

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
