"""GET /openapi.json: the routes, with the requests and answers of the run that is served."""

from typing import Any

import pyarrow as pa

from training import runs
from training.prediction import writers
from training.prediction.loaded import CONFIDENCE
from training.serving.settings import ServeSettings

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
        "requestBody": {"required": True, **_json("Request", f"At most {settings.max_body_bytes:,} bytes")},
        "responses": {
            "200": _json("Predictions", "Offsets count the code points of a text"),
            **{str(status): _json("Refusal", about) for status, about in _REFUSALS.items()},
        },
    }
    health = {"200": _json("Health", "It can answer"), "503": _json("Health", "It can't, and `problem` says why")}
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


def _json(name: str, description: str) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": _named(name)}}}
