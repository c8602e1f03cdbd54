"""The names of numbered labels, which Hugging Face's `datasets` keeps in a table's metadata."""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa


def features_of(schema: pa.Schema) -> list[Any]:
    """For each column, its description if that holds a ClassLabel; else None."""
    with suppress(ValueError, LookupError, TypeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return [features[name] if '"ClassLabel"' in json.dumps(features.get(name)) else None for name in schema.names]
    return [None] * len(schema)


def named(value: Any, feature: Any) -> Any:
    """-1 stands for no label, and so does a list of nothing else."""
    if isinstance(feature, list) and feature:
        feature = {"feature": feature[0]}
    if not isinstance(feature, dict):
        return value
    if isinstance(value, list):
        items = [named(item, feature.get("feature", feature)) for item in value]
        return None if items and set(map(type, items)) == {type(None)} else items
    if isinstance(value, dict):
        return {key: named(item, feature.get("feature", feature).get(key)) for key, item in value.items()}
    if isinstance(value, int) and feature.get("_type") == "ClassLabel":
        return None if value < 0 else feature["names"][value] if value < len(feature.get("names", ())) else value
    return value
