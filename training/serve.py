"""Serve a finished run: GET /health, and POST /predict with {"texts": [text or [text, text], …]}.

There is no authentication, so it listens only on this machine unless --host says otherwise.
"""

import signal
import socket
import sys

from kg.errors import InputError
from kg.support import cli, console
from pipeline.api import text_columns
from training.cli.flags import add_model_flags
from training.prediction.loaded import LoadedRun

_SECONDS_TO_FINISH = 30


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.Parser("training.serve", __doc__, "--run out/student --backend onnx")
    add_model_flags(parser)
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free one (default: 8000)")
    parser.add_argument("--max-body-bytes", type=int, metavar="N", help="of a request (default: 1048576)")
    parser.add_argument("--max-texts", type=int, metavar="N", help="in a request (default: 256)")
    parser.add_argument(
        "--store-seconds", type=float, metavar="S", help="between looks for a rebuilt store (default: 2)"
    )
    arguments = parser.parse_all(argv)

    import uvicorn

    from training.serving.app import ServerSettings, make_app

    settings = cli.settings_from(ServerSettings, arguments)
    run = LoadedRun.from_flags(arguments)
    run.infer(text_columns([("北京 is far",) * run.info.texts]))  # So that no request waits for the kernels.
    config = uvicorn.Config(make_app(run, settings), log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
    server = uvicorn.Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises it again once it has stopped.
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    with _listen(arguments.host, arguments.port) as listener:
        host, port = listener.getsockname()[:2]
        print(
            console.printable(f"Serving {arguments.run} at http://{f'[{host}]' if ':' in host else host}:{port}"),
            flush=True,
        )
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Can't listen on {host}, port {port}: {error}\nGive another --port or --host.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else an answer's body waits 40 ms behind its head.
    return listener


if __name__ == "__main__":
    sys.exit(main())
