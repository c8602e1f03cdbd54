"""The step that serves a run or an index over HTTP, and its command."""

import os
import signal
import socket
import sys

from kg.errors import InputError
from pipeline.support import cli, console, process
from training.inference.serving.services import RunService, Service
from training.settings import ServeSettings


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.SettingsParser("serve", ServeSettings, "--run out/student --backend onnx")
    run(parser.settings(argv))


def run(settings: ServeSettings) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    from training.inference.serving.server import Server

    server = Server(open_service(settings), settings)
    if process.is_tuned():
        # By default, the encoder's thread would wait up to 5 ms after each batch for its turn to run Python.
        sys.setswitchinterval(0.0003)

    def stop(*_: object) -> None:
        server.should_exit = True

    with listen(settings.host, settings.port) as listener:
        # uvicorn raises the signal again once it has stopped, which without a handler would kill the process.
        signal.signal(signal.SIGINT, stop)
        signal.signal(signal.SIGTERM, stop)
        print(console.printable(f"Serving {settings.run or settings.index} at {_url_of(listener)}"), flush=True)
        server.run([listener])
    if not server.batcher.has_ended(within_seconds=1):
        os._exit(0)  # A thread can't be interrupted inside the model, and Python would crash if it exited around one.


def open_service(settings: ServeSettings) -> Service:
    if settings.run:
        return RunService(settings)
    from training.retrieval.service import IndexService  # A run needs none of a search's libraries.

    return IndexService(settings)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(f"Can't listen on {host}, port {port}: {error}\nGive another --port or --host.") from error
    # Without this, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if listener.family == socket.AF_INET6:
        host = f"[{host}]"
    return f"http://{host}:{port}"


if __name__ == "__main__":
    sys.exit(main())
