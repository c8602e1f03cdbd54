"""The step that serves a run over HTTP, and its command."""

import os
import signal
import socket
import sys

from kg.errors import InputError
from pipeline.support import cli, console, process
from training.inference.loaded import LoadedRun
from training.settings import ServeSettings


@cli.command
def main(argv: list[str]) -> None:
    run(cli.SettingsParser("serve", ServeSettings, "--run out/student --backend onnx").settings(argv))


def run(settings: ServeSettings) -> None:
    """Until SIGTERM or Ctrl-C."""
    from training.inference.serving.server import Server

    loaded = LoadedRun.from_flags(settings, copies_store=True)
    loaded.warm_up()  # So that no request waits for the kernels.
    server = Server(loaded, settings)
    if process.is_tuned():  # After each batch, the encoder would else wait up to 5 ms for its thread's turn at Python.
        sys.setswitchinterval(0.0003)
    with listen(settings.host, settings.port) as listener:
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises it again once it has stopped.
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        host, port = listener.getsockname()[:2]
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        print(console.printable(f"Serving {settings.run} at {address}"), flush=True)
        server.run([listener])
    if not server.batcher.has_ended(within_seconds=1):
        os._exit(0)  # A thread can't be interrupted inside the model, and Python would crash if it exited around one.


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Can't listen on {host}, port {port}: {error}\nGive another --port or --host.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else an answer's body waits 40 ms behind its head.
    return listener


if __name__ == "__main__":
    sys.exit(main())
