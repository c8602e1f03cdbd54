"""What workers do to inject a dataset: read a chunk, inject it, and write its shard."""

import functools
import threading
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import CagbertError
from pipeline import output, shards, storage, stores
from pipeline.injector import BatchInjector
from pipeline.readers import datasets, limits
from pipeline.readers.chunks import Chunk
from pipeline.settings import InjectionSettings
from pipeline.stages import Receipt
from pipeline.tokens import BatchTokenizer

EXAMPLES = 3
_starting = threading.Lock()


@dataclass(frozen=True)
class Recipe:
    """What a worker needs to make the injector.

    `path` is a JSON file of the `tokenizer` and the `settings`, named by its content: both are too large to send along.
    """

    store: str
    store_fingerprint: str
    path: str


@dataclass(frozen=True)
class InjectUnit:
    name: str
    folder: str
    split: str
    chunk: Chunk
    layout: datasets.Layout
    recipe: Recipe

    @property
    def size(self) -> int:
        return self.chunk.size

    @property
    def path(self) -> str:
        return storage.join(self.folder, output.shard_path(self.split, self.name))

    def run(self) -> Receipt:
        columns, _, rejected = datasets.read_rows(self.chunk.records(), self.layout)
        labels = _distinct_labels(columns["label"])
        if len(labels) > limits.LABELS:
            raise limits.too_many_labels(self.chunk.source)
        with _starting:
            injector = _injector(self.recipe)
        injected = injector.inject(columns["text_a"], columns.get("text_b"))
        table = shards.to_table({**columns, **injected.columns})
        if rejected:
            output.write_rejected(self.folder, self.name, rejected)
        return {
            "name": self.name,
            "rows": len(table),
            "sha256": shards.write_shard(self.path, table),
            "labels": labels.to_pylist(),
            "counts": {**injected.counts, "rows_unlabelled": table["label"].null_count},
            "rejected": len(rejected),
            "examples": [row.describe() for row in rejected[:EXAMPLES]],
        }


def _distinct_labels(labels: pa.Array) -> pa.Array:
    if pa.types.is_list(labels.type):
        labels = labels.flatten()
    return pc.unique(labels.field("type") if pa.types.is_struct(labels.type) else labels).drop_null()


@functools.lru_cache(maxsize=1)
def _injector(recipe: Recipe) -> BatchInjector:
    if not storage.is_folder(recipe.store):
        raise CagbertError(f"A worker can't find the store {recipe.store}.\nGive a --store on S3 or on a shared disk.")
    info = stores.read_info(recipe.store)
    if info.fingerprint != recipe.store_fingerprint:
        raise CagbertError(f"The store {recipe.store} was rebuilt while this job ran.\nRun the job again.")
    parts = storage.read_json(recipe.path)
    store = stores.open_store(recipe.store, info)
    return BatchInjector(store, BatchTokenizer(parts["tokenizer"]), InjectionSettings(**parts["settings"]))
