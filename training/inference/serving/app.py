"""The routes, and what they refuse.

GET /openapi.json: the routes, with the requests and answers of the run that is served.
"""

import asyncio
import contextlib
import json
import time
import traceback
from collections.abc import Iterator
from typing import Any

import prometheus_client
import pyarrow as pa
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from kg.errors import CagbertError, InputError
from pipeline.api import as_tuples
from pipeline.storage import fs
from pipeline.support import cli, console
from training import runs
from training.inference import writers
from training.inference.loaded import CONFIDENCE, LoadedRun, Prediction
from training.inference.serving.batching import Batcher, UnavailableError
from training.inference.serving.monitoring import Metrics, StoreWatcher
from training.settings import ServeSettings

Schema = dict[str, Any]
_TEXT: Schema = {"type": "string"}
_COUNT: Schema = {"type": "integer"}
_TEXT_OR_NULL: Schema = {"type": ["string", "null"]}
_REFUSALS = {
    408: "The request did not arrive whole in time",
    413: "The body is too large, or has too many texts",
    422: "The request is not as described",
    500: "The model failed on these texts",
    503: "The server is full, unhealthy or stopping; send the request again",
}


def describe(info: runs.RunInfo, settings: ServeSettings) -> dict[str, Any]:
    predict = {
        "operationId": "predict",
        "summary": "A prediction for each text, in order",
        "requestBody": {"required": True, **_json_content("Request", f"At most {settings.max_body_bytes:,} bytes")},
        "responses": {
            "200": _json_content("Predictions", "Offsets count the code points of a text"),
            **{str(status): _json_content("Refusal", about) for status, about in _REFUSALS.items()},
        },
    }
    health = {
        "200": _json_content("Health", "It can answer"),
        "503": _json_content("Health", "It can't, and `problem` says why"),
    }
    metrics = {"200": {"description": "In Prometheus' text format", "content": {"text/plain": {"schema": _TEXT}}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "cagbert", "version": "1"},
        "servers": [{"url": "."}],  # Beside this document, under whatever path a proxy puts it.
        "paths": {
            "/predict": {"post": predict},
            "/health": {"get": {"operationId": "health", "responses": health}},
            "/metrics": {"get": {"operationId": "metrics", "responses": metrics}},
        },
        "components": {"schemas": _schemas(info, settings)},
    }


def _schemas(info: runs.RunInfo, settings: ServeSettings) -> dict[str, Schema]:
    texts = _list(_TEXT) | {"minItems": info.texts, "maxItems": info.texts}
    asked = {
        "texts": _list(texts if info.texts == 2 else {"anyOf": [_TEXT, texts]}) | {"maxItems": settings.max_texts},
        "top_k": {"type": ["integer", "null"], "minimum": 1, "description": "Keep only so many labels' scores"},
    }
    health = {
        "status": {"enum": ["ok", "failing"]},
        "problem": _TEXT_OR_NULL,
        "task": _TEXT,
        "texts": _COUNT,
        "labels": _list(_TEXT),
        "graph": _TEXT_OR_NULL,
        "store_warning": _TEXT_OR_NULL,
        "limits": _object({"max_body_bytes": _COUNT, "max_texts": _COUNT}),
        "waiting": _COUNT,
        "batches": _COUNT,
    }
    columns = [column for column in writers.schema([], info) if column.name != "error"]
    return {
        "Request": _object(asked) | {"required": ["texts"], "additionalProperties": False},
        "Prediction": _of_arrow(pa.struct(columns)),
        "Predictions": _object({"predictions": _list(_named("Prediction"))}),
        "Health": _object(health),
        "Refusal": _object({"detail": _TEXT}),
    }


def _of_arrow(kind: pa.DataType) -> Schema:
    """A prediction is the same in JSON as in a Parquet file, so its shape is declared once, for the file."""
    if pa.types.is_struct(kind):
        return _object({field.name: _of_field(field) for field in kind})
    if pa.types.is_map(kind):
        return {"type": "object", "additionalProperties": _of_arrow(kind.item_type)}
    if pa.types.is_list(kind):
        return _list(_of_arrow(kind.value_type))
    return {"type": {"string": "string", "int32": "integer", "double": "number", "bool": "boolean"}[str(kind)]}


def _of_field(field: pa.Field) -> Schema:
    """An object within another may be absent, and a run may have no calibration."""
    described = _of_arrow(field.type)
    may_be_null = pa.types.is_struct(field.type) or field.name == CONFIDENCE
    return described | ({"type": [described["type"], "null"]} if may_be_null else {})


def _object(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _json_content(name: str, description: str) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": _named(name)}}}


_SHAPE = 'The body must be JSON such as {"texts": ["a text"]}, with "top_k" if you like.'
_MOST_WAITING = 1024  # Requests.
_LARGE_BYTES, _MOST_LARGE = 64 << 10, 64  # Bodies take memory from when they begin to arrive, so few may be large.
_CLIENT_LEFT = 499  # As nginx logs it.


class Routes:
    def __init__(
        self, run: LoadedRun, settings: ServeSettings, batcher: Batcher, watcher: StoreWatcher, metrics: Metrics
    ) -> None:
        self._run, self._settings, self._batcher, self._watcher = run, settings, batcher, watcher
        self._metrics, self._large_requests = metrics, 0
        self._description = describe(run.info, settings)

    def app(self) -> FastAPI:
        app = FastAPI(openapi_url=None)  # Its own pages of documentation would load scripts from the internet.
        app.add_route("/predict", self.predict, ["POST"])
        app.add_route("/health", self.health, ["GET"])
        app.add_route("/metrics", self.metrics, ["GET"])
        app.add_route("/openapi.json", self.description, ["GET"])
        return app

    async def health(self, _: Request) -> Response:
        info, problem = self._run.info, self._batcher.problem()
        about = {
            "status": "failing" if problem else "ok",
            "problem": problem,
            "task": info.task,
            "texts": info.texts,
            "labels": info.labels,
            "graph": self._run.graph,
            "store_warning": self._watcher.warning,
            "limits": {"max_body_bytes": self._settings.max_body_bytes, "max_texts": self._settings.max_texts},
            "waiting": len(self._batcher.unanswered),
            "batches": self._batcher.batches,
        }
        return _json(about, 503 if problem else 200)

    async def metrics(self, _: Request) -> Response:
        text = prometheus_client.generate_latest(self._metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def description(self, _: Request) -> Response:
        return _json(self._description)

    async def predict(self, request: Request) -> Response:
        began = time.perf_counter()
        try:
            predictions = await self._predictions(request)
        except Exception as error:
            response = _refusal(error)
        else:
            response = _json({"predictions": predictions})
            self._metrics.texts.inc(len(predictions))
            self._metrics.seconds.observe(time.perf_counter() - began)
        self._metrics.requests.labels(response.status_code).inc()
        return response

    async def _predictions(self, request: Request) -> list[Prediction]:
        with contextlib.ExitStack() as places:
            texts, top_k = _parse(await self._body(request, places), self._run, self._settings.max_texts)
            if len(self._batcher.unanswered) >= _MOST_WAITING:
                raise UnavailableError(f"{_MOST_WAITING:,} requests are waiting already.")
            return await _unless_client_leaves(request, self._batcher.submit(texts, top_k)) if texts else []

    async def _body(self, request: Request, places: contextlib.ExitStack) -> bytearray:
        """One that says it is too large is refused unread."""
        body, most = bytearray(), self._settings.max_body_bytes
        too_large = f"The body is over the limit of {most:,} bytes. Send fewer or shorter texts."
        if int(request.headers.get("content-length", 0)) > most:
            raise HTTPException(413, too_large)
        async for chunk in request.stream():
            if len(body) + len(chunk) > most:
                raise HTTPException(413, too_large)
            if len(body) <= _LARGE_BYTES < len(body) + len(chunk):
                places.enter_context(self._place_for_large_request())
            body += chunk
        return body

    @contextlib.contextmanager
    def _place_for_large_request(self) -> Iterator[None]:
        if self._large_requests >= _MOST_LARGE:
            raise UnavailableError(f"{_MOST_LARGE} requests of over {_LARGE_BYTES:,} bytes are under way already.")
        self._large_requests += 1
        try:
            yield
        finally:
            self._large_requests -= 1


async def _unless_client_leaves(request: Request, answer: asyncio.Future[list[Prediction]]) -> list[Prediction]:
    leaving = asyncio.ensure_future(request.receive())  # After the body, the only message is that the client has left.
    try:
        either: list[asyncio.Future[Any]] = [answer, leaving]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ClientDisconnect
        return answer.result()
    finally:
        answer.cancel()
        leaving.cancel()


def _json(value: dict[str, Any], status: int = 200) -> Response:
    headers = {"Retry-After": "1"} if status == 503 else None
    return Response(fs.json_line(value), status, headers, "application/json")


def _refusal(error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=_CLIENT_LEFT)
    if isinstance(error, HTTPException):
        return _json({"detail": error.detail}, error.status_code)
    if isinstance(error, UnavailableError):
        return _json({"detail": str(error)}, 503)
    if isinstance(error, CagbertError | MemoryError):
        console.error(cli.message_of(error))
        return _json({"detail": cli.message_of(error)}, 500)
    console.error("".join(traceback.format_exception(error)).rstrip())
    return _json({"detail": "The model failed on this request. The server's log says how."}, 500)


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
