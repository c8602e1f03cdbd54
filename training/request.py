"""What a user asked for: the flags that were given, and the hashes of the files.

A fingerprint changes with every release that reads or injects differently, and settings change with every new default.
A request doesn't, so it is by their requests that a command finds its run finished, and a run knows its graph.

A graph's request and a dataset's have the `files`' hashes, the `flags` with their values, and which were `given`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from pipeline.shards import Manifest
from pipeline.storage import fs
from training import migrations

# A graph whose files and flags aren't known has a list of its fingerprints instead. None is no graph.
GraphRequest = dict[str, Any] | list[str] | None

_ENCODER_FILES = ("config.json", "model*.safetensors", "pytorch_model*.bin")


class RunRequest(TypedDict):
    given: dict[str, Any]  # The training flags.
    shards: list[dict[str, Any]]  # The request of --shards, and then of each --unlabelled.
    encoder: str | None  # As `of_encoder` gives it.


def of_graph(store: Mapping[str, Any] | None) -> GraphRequest:
    """The request in the fields of a store.json, or in a manifest's copy of them."""
    return store["request"] if store else None


def of_shards(manifest: Manifest) -> dict[str, Any]:
    return {
        "files": [[source.split, source.sha256] for source in manifest.sources],
        "flags": manifest.inputs["flags"],
        "given": manifest.given,
        "tokenizer": manifest.inputs["tokenizer"],
        "graph": of_graph(manifest.graph),
    }


def of_encoder(name: str | None) -> str | None:
    """A hash of the config and the weights in a model's folder. None for a hub's model, or a folder that is gone."""
    if not name or not Path(name, "config.json").is_file():
        return None
    paths = [str(path) for pattern in _ENCODER_FILES for path in sorted(Path(name).glob(pattern))]
    return fs.fingerprint(fs.sha256_of_each(paths))


def same_graph(one: GraphRequest, other: GraphRequest) -> bool:
    if one is None or other is None:
        return one is other
    if isinstance(one, dict) and isinstance(other, dict):
        return _same_files_and_flags(one, other)
    return not _fingerprints(one).isdisjoint(_fingerprints(other))


def same_shards(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return (
        one["tokenizer"] == other["tokenizer"]
        and _same_files_and_flags(one, other)
        and same_graph(one["graph"], other["graph"])
    )


def _fingerprints(graph: dict[str, Any] | list[str]) -> set[str]:
    return set(graph) if isinstance(graph, list) else migrations.graph_fingerprints(graph)


def _same_files_and_flags(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """A flag that neither gave may differ: its default changed, or it is new."""
    given = sorted({*one["given"], *other["given"]})

    def fingerprint(request: dict[str, Any]) -> str:
        # It is taken of JSON, in which a tuple equals the list that it becomes in a file.
        return fs.fingerprint(request["files"], [request["flags"].get(name) for name in given])

    return fingerprint(one) == fingerprint(other)
