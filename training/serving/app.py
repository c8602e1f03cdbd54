"""The routes, and what they refuse."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from kg.errors import CagbertError, InputError, require_at_least
from kg.support import cli, console
from pipeline.api import as_tuples
from pipeline.storage import fs
from training.prediction.loaded import LoadedRun
from training.serving.batching import Batcher

_SHAPE = 'The body must be JSON such as {"texts": ["a text"]}, with "top_k" if you like.'
_MOST_WAITING = 1024  # Requests.


@dataclass(frozen=True)
class ServerSettings:
    max_body_bytes: int = 1 << 20
    max_texts: int = 256
    store_seconds: float = 2.0

    def __post_init__(self) -> None:
        require_at_least(self, max_body_bytes=1, max_texts=1, store_seconds=0.01)


def make_app(run: LoadedRun, settings: ServerSettings) -> FastAPI:
    batcher = Batcher(run)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        watching = asyncio.create_task(_watch_store(run, settings.store_seconds))
        yield
        watching.cancel()
        batcher.close()

    async def health(_: Request) -> Response:
        about = {"task": run.info.task, "texts": run.info.texts, "labels": run.info.labels, "graph": run.graph}
        limits = {name: limit for name, limit in asdict(settings).items() if name.startswith("max")}
        return _json({"status": "ok", **about, "limits": limits, "waiting": len(batcher), "batches": batcher.batches})

    async def predict(request: Request) -> Response:
        texts, top_k = _parse(await _body(request, settings.max_body_bytes), run, settings.max_texts)
        if len(batcher) >= _MOST_WAITING:
            raise HTTPException(503, f"{_MOST_WAITING:,} requests are waiting already.", {"Retry-After": "1"})
        try:
            return _json({"predictions": await batcher.predict(texts, top_k) if texts else []})
        except CagbertError as error:
            console.error(str(error))
            raise HTTPException(500, str(error)) from error

    # The pages of documentation would load scripts from the internet.
    app = FastAPI(title="cagbert", lifespan=lifespan, openapi_url=None)
    app.add_route("/health", health, ["GET"])
    app.add_route("/predict", predict, ["POST"])
    return app


def _json(value: dict[str, Any]) -> Response:
    return Response(fs.json_line(value), media_type="application/json")


async def _body(request: Request, most: int) -> bytearray:
    """One that says it is too large is refused unread."""
    body, size = bytearray(), int(request.headers.get("content-length", 0))
    if size <= most:
        with contextlib.suppress(ClientDisconnect):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    break
    if max(size, len(body)) > most:
        raise HTTPException(413, f"The body is over the limit of {most:,} bytes. Send fewer or shorter texts.")
    return body


def _parse(body: bytearray, run: LoadedRun, most: int) -> tuple[list[tuple[str, ...]], int | None]:
    try:
        asked = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(422, f"{_SHAPE} It is not valid JSON.") from error
    if not isinstance(asked, dict) or not isinstance(asked.get("texts"), list) or asked.keys() - {"texts", "top_k"}:
        raise HTTPException(422, _SHAPE)
    if len(asked["texts"]) > most:
        raise HTTPException(413, f"There are {len(asked['texts']):,} texts, and the limit is {most:,} a request.")
    if type(top_k := asked.get("top_k")) not in (int, type(None)):
        raise HTTPException(422, "top_k must be a whole number.")
    try:
        run.check(texts := as_tuples(iter(asked["texts"])), top_k)
    except InputError as error:
        raise HTTPException(422, str(error)) from error
    return texts, top_k


async def _watch_store(run: LoadedRun, seconds: float) -> None:
    """A store that is being replaced, or that can't be used, leaves the one in use in place."""
    said = None
    while True:
        await asyncio.sleep(seconds)
        try:
            if await asyncio.to_thread(run.refresh):
                console.note(f"Serving the rebuilt store {run.store}")
            said = None
        except (CagbertError, OSError) as error:
            if said != (said := cli.message_of(error)):
                console.warn(f"The earlier graph is still served. {said}")
