"""What the server takes, beside the run."""

from kg.support.settings import setting
from training.step_settings import LoadingSettings


class ServeSettings(LoadingSettings):
    """Serve a finished run: POST /predict with {"texts": [text or [text, text], …]}.

    It also answers GET /health, /metrics and /openapi.json. There is no authentication, so it listens only on this
    machine unless --host says otherwise.
    """

    host: str = setting("the address to listen on", default="127.0.0.1")
    port: int = setting("0 takes any free one", default=8000)
    max_body_bytes: int = setting("of a request", default=1 << 20, least=1)
    max_texts: int = setting("in a request", default=256, least=1)
    batch_tokens: int = setting(
        "that the model reads at once; other requests get their turn between batches", default=2048, least=1
    )
    request_seconds: float = setting("that a client has to send a whole request", default=30, least=0.01, metavar="S")
    keep_alive_seconds: int = setting(
        "that an idle connection stays open; give more than your proxy keeps its own", default=75, least=1, metavar="S"
    )
    stuck_seconds: float = setting(
        "on one batch, after which /health says that the model is stuck", default=60, least=0.01, metavar="S"
    )
    stop_seconds: float = setting("that requests have to finish after SIGTERM", default=30, least=0, metavar="S")
    store_seconds: float = setting("between looks for a rebuilt store", default=2, least=0.01, metavar="S")
