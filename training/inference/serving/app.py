"""The server's routes: what they answer, what they refuse, and how /openapi.json describes them."""

import asyncio
import contextlib
import json
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import prometheus_client
import pyarrow as pa
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field, conlist, create_model
from starlette.requests import ClientDisconnect

from kg.errors import CagbertError, InputError
from pipeline.api import as_tuples
from pipeline.storage import fs
from pipeline.support import cli, console
from training.inference.loaded import CONFIDENCE
from training.inference.serving.batching import Batcher, UnavailableError
from training.inference.serving.monitoring import Metrics, Watcher
from training.inference.serving.services import Served, Service
from training.settings import ServeSettings

_MOST_WAITING = 1024  # Requests.
# A body takes memory from when it begins to arrive, so only a few at once may be large.
_LARGE_BYTES = 64 << 10
_MOST_LARGE = 64
_CLIENT_LEFT = 499  # The status that nginx logs for it.
_EXPECTED_BODY = 'The body must be JSON such as {"texts": ["a text"]}, with "top_k" if you like.'
_REFUSALS = {
    408: "The request did not arrive whole in time",
    413: "The body is too large, or has too many texts",
    422: "The request is not as described",
    500: "The model failed on these texts",
    503: "The server is full, unhealthy or stopping; send the request again",
}
_PYTHON_TYPES = {pa.string(): str, pa.int32(): int, pa.float64(): float, pa.bool_(): bool}


@dataclass
class Limits:
    max_body_bytes: int
    max_texts: int


@dataclass
class Health(Served):
    status: Literal["ok", "failing"]
    problem: str | None
    store_warning: str | None  # Why a new run, index or store isn't served.
    limits: Limits
    waiting: int
    batches: int


@dataclass
class Refusal:
    detail: str


class Routes:
    """The handlers are plain Starlette routes, and the one that answers reads its own body.

    A route with FastAPI's models costs more for each request. It also takes a body for JSON only if the content type
    says so, which that of `curl --data` doesn't, and it can't bound how many large bodies are arriving at once.
    """

    def __init__(self, settings: ServeSettings, batcher: Batcher, watcher: Watcher, metrics: Metrics) -> None:
        self._settings = settings
        self._batcher = batcher
        self._watcher = watcher
        self._metrics = metrics
        self._large_requests = 0
        self._descriptions: dict[str, dict[str, Any]] = {}  # The latest OpenAPI document, by its model.

    def app(self) -> FastAPI:
        app = FastAPI(openapi_url=None)  # Its own pages of documentation would load scripts from the internet.
        app.add_route(self._batcher.service.route, self.answer, ["POST"])
        app.add_route("/health", self.health, ["GET"])
        app.add_route("/metrics", self.metrics, ["GET"])
        app.add_route("/openapi.json", self.openapi, ["GET"])
        return app

    async def answer(self, request: Request) -> Response:
        began = time.perf_counter()
        try:
            answers = await self._answers(request)
        except Exception as error:
            response = _refusal_for(error)
        else:
            response = _json({self._batcher.service.answers_key: answers})
            self._metrics.texts.inc(len(answers))
            self._metrics.request_seconds.observe(time.perf_counter() - began)
        self._metrics.requests.labels(response.status_code).inc()
        return response

    async def health(self, _: Request) -> Response:
        problem = self._batcher.problem()
        health = Health(
            status="failing" if problem else "ok",
            problem=problem,
            **vars(self._batcher.service.describe()),
            store_warning=self._watcher.warning,
            limits=Limits(self._settings.max_body_bytes, self._settings.max_texts),
            waiting=len(self._batcher.unanswered),
            batches=self._batcher.batches,
        )
        status = 503 if problem else 200
        fields = vars(health) | {"limits": vars(health.limits)}  # `asdict` would copy every label.
        return _json(fields, status)

    async def metrics(self, _: Request) -> Response:
        return Response(self._metrics.text(), media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def openapi(self, _: Request) -> Response:
        service = self._batcher.service
        model = service.describe().model
        if model not in self._descriptions:
            self._descriptions = {model: _describe(service, self._settings)}
        return _json(self._descriptions[model])

    async def _answers(self, request: Request) -> list[Any]:
        with contextlib.ExitStack() as until_answered:
            body = await self._read_body(request, until_answered)
            texts, top_k = _parse(body, self._batcher.service, self._settings.max_texts)
            del body  # The request may wait long, and needs only its texts.
            if len(self._batcher.unanswered) >= _MOST_WAITING:
                raise UnavailableError(f"{_MOST_WAITING:,} requests are waiting already.")
            if not texts:
                return []
            answer = self._batcher.submit(texts, top_k)
            return await _unless_client_leaves(request, answer)

    async def _read_body(self, request: Request, until_answered: contextlib.ExitStack) -> bytearray:
        """Read a body up to the limit. One whose header says that it is too large is refused unread."""
        limit = self._settings.max_body_bytes
        too_large = f"The body is over the limit of {limit:,} bytes. Send fewer or shorter texts."
        if int(request.headers.get("content-length", 0)) > limit:
            raise HTTPException(413, too_large)
        body = bytearray()
        async for chunk in request.stream():
            size = len(body) + len(chunk)
            if size > limit:
                raise HTTPException(413, too_large)
            if len(body) <= _LARGE_BYTES < size:
                until_answered.enter_context(self._place_for_large_request())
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


def _parse(body: bytearray, service: Service, max_texts: int) -> tuple[list[tuple[str, ...]], int | None]:
    """The texts of a request, and its `top_k`."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(422, f"{_EXPECTED_BODY} It is not valid JSON.") from error
    has_texts = isinstance(fields, dict) and isinstance(fields.get("texts"), list)
    if not has_texts or fields.keys() - {"texts", "top_k"}:
        raise HTTPException(422, _EXPECTED_BODY)
    count = len(fields["texts"])
    if count > max_texts:
        raise HTTPException(413, f"There are {count:,} texts, and the limit is {max_texts:,} a request.")
    top_k = fields.get("top_k")
    if top_k is not None and type(top_k) is not int:  # isinstance would let true and false through.
        raise HTTPException(422, "top_k must be a whole number.")
    try:
        texts = as_tuples(iter(fields["texts"]))  # As a list, dicts would be taken for the rows of a table.
        service.check(texts, top_k)
    except InputError as error:
        raise HTTPException(422, str(error)) from error
    return texts, top_k


async def _unless_client_leaves(request: Request, answer: asyncio.Future[list[Any]]) -> list[Any]:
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


def _refusal_for(error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=_CLIENT_LEFT)
    if isinstance(error, HTTPException):
        return _json({"detail": error.detail}, error.status_code)
    if isinstance(error, UnavailableError):
        return _json({"detail": str(error)}, 503)
    if isinstance(error, CagbertError | MemoryError):
        message = cli.message_of(error)
        console.error(message)
        return _json({"detail": message}, 500)
    console.error("".join(traceback.format_exception(error)).rstrip())
    return _json({"detail": "The model failed on this request. The server's log says how."}, 500)


def _json(value: dict[str, Any], status: int = 200) -> Response:
    headers = {"Retry-After": "1"} if status == 503 else None
    return Response(fs.json_line(value), status, headers, "application/json")


def _describe(service: Service, settings: ServeSettings) -> dict[str, Any]:
    """The OpenAPI document of a service. FastAPI writes it, from an app that has the routes' models and never runs."""
    app = FastAPI(
        title="cagbert",
        version="1",
        servers=[{"url": "."}],  # Beside this document, under whatever path a proxy puts it.
        generate_unique_id_function=lambda route: route.name,
    )
    request_model: Any = _request_model(service.describe().texts, settings)
    answer = _python_type(service.answer_type(), service.answers_key)
    answers: Any = {service.answers_key: (conlist(answer), ...)}

    @app.post(
        service.route,
        name=service.route.lstrip("/"),
        summary=f"The {service.answers_key} for each text, in order",
        response_model=create_model(service.answers_key.title(), **answers),
        response_description="Offsets count the code points of a text",
        responses={status: {"model": Refusal, "description": reason} for status, reason in _REFUSALS.items()},
        openapi_extra={"requestBody": {"description": f"At most {settings.max_body_bytes:,} bytes"}},
    )
    def post(body: request_model) -> None: ...

    @app.get(
        "/health",
        response_model=Health,
        response_description="It can answer",
        responses={503: {"model": Health, "description": "It can't, and `problem` says why"}},
    )
    def health() -> None: ...

    @app.get("/metrics", response_class=PlainTextResponse, response_description="In Prometheus' text format")
    def metrics() -> None: ...

    return app.openapi()


def _request_model(texts: int, settings: ServeSettings) -> type[BaseModel]:
    row: Any = conlist(str, min_length=texts, max_length=texts)
    if texts == 1:
        row = str | row
    top_k = Annotated[int | None, Field(ge=1, description="Keep only so many hits, or labels' scores")]
    return create_model(
        "Request",
        __config__={"extra": "forbid"},
        texts=(conlist(row, max_length=settings.max_texts), ...),
        top_k=(top_k, None),
    )


def _python_type(arrow_type: pa.DataType, name: str) -> Any:
    """The annotation for an Arrow type. A struct becomes a model, named for its field: `facts` has each `Fact`."""
    if pa.types.is_list(arrow_type):
        return conlist(_python_type(arrow_type.value_type, name))
    if pa.types.is_map(arrow_type):
        value_type: Any = _python_type(arrow_type.item_type, name)
        return dict[str, value_type]
    if not pa.types.is_struct(arrow_type):
        return _PYTHON_TYPES[arrow_type]
    fields: dict[str, Any] = {}
    for field in arrow_type:
        annotation = _python_type(field.type, field.name)
        # An entity may have no entry, and a run no calibration.
        if pa.types.is_struct(field.type) or field.name == CONFIDENCE:
            annotation |= None
        fields[field.name] = (annotation, ...)
    return create_model(name.removesuffix("s").title(), **fields)
