"""What workers do to inject a dataset: read a chunk, inject it, and write its shard.

Keeping the texts of dev and test out of the unlabelled split, where a model would learn from them.
"""

import functools
import hashlib
import threading
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kg.errors import CagbertError
from kg.gaps import lacking_terms
from kg.ragged import Array
from kg.store import Store
from kg.text import decode, hash_slices
from pipeline.injector.batch import BatchInjector
from pipeline.jobs import parts
from pipeline.readers.datasets import guard
from pipeline.readers.datasets.labels import label_counts
from pipeline.readers.datasets.rows import Layout, read_rows
from pipeline.readers.formats import syntax
from pipeline.readers.tables import Chunk
from pipeline.settings import InjectionSettings
from pipeline.shards import to_table, write_shard
from pipeline.storage import fs, store_folder
from pipeline.tokenizer.batch import BatchTokenizer
from pipeline.worker import Receipt

_TEXTS = ("text_a", "text_b")


def write(shards: Iterable[str], work: str) -> str:
    """Write the hashes of these shards' texts. Returns the file's path, which is named by its content."""
    hashes = []
    for path in shards:
        with fs.open_file(path) as file:
            table = pq.ParquetFile(file).read(list(_TEXTS))
        hashes.append(_hashes({name: table[name].combine_chunks() for name in _TEXTS}))
    data = np.unique(np.concatenate(hashes)).astype("<i8").tobytes()
    fs.write(path := fs.join(work, f"held-out-{hashlib.sha256(data).hexdigest()[:16]}"), data)
    return path


def left_out(columns: dict[str, pa.Array], path: str) -> dict[str, pa.Array]:
    """The rows whose texts are not among those that `write` put in `path`."""
    is_kept = ~np.isin(_hashes(columns), np.frombuffer(fs.read(path), "<i8"))
    return {name: column.filter(is_kept) for name, column in columns.items()}


def _hashes(columns: dict[str, pa.Array]) -> Array:
    """White space doesn't count, since a labelled text may have been cut into tokens and joined again."""
    texts = [columns[name].fill_null("") for name in _TEXTS if name in columns]
    return hash_slices(*decode(pc.replace_substring_regex(pc.binary_join_element_wise(*texts, ""), r"[\s\pZ]+", "")))


EXAMPLES = 3
_ROWS_FOR_TERMS, _TERMS = 1000, 30
_starting = threading.Lock()


@dataclass(frozen=True)
class InjectorSpec:
    """What a worker needs to make the injector.

    `path` is a JSON file of the `tokenizer` and the `settings`, named by its content: both are too large to send along.
    """

    store: str | None
    store_fingerprint: str | None
    path: str


@dataclass(frozen=True)
class InjectUnit:
    name: str
    folder: str
    split: str
    chunk: Chunk
    layout: Layout
    spec: InjectorSpec
    held_out: str | None = None  # As `held_out.write` gives it, for the unlabelled split.

    @property
    def size(self) -> int:
        return self.chunk.size

    @property
    def path(self) -> str:
        return fs.join(self.folder, parts.shard_path(self.split, self.name))

    def run(self) -> Receipt:
        columns, _, rejected = read_rows(self.chunk.records(), self.layout)
        rows_read = len(columns["label"])
        if self.held_out:
            columns = left_out(columns, self.held_out)
        labels = label_counts(columns["label"])
        if len(labels) > syntax.LABELS:
            raise syntax.too_many_labels(self.chunk.source)
        with _starting:
            injector = _injector(self.spec)
        injected = injector.inject(columns["text_a"], columns.get("text_b"), coded=True)
        table = to_table({**columns, **injected.columns})
        counts = injected.counts | {"rows_unlabelled": table["label"].null_count}
        if self.held_out:
            counts["rows_held_out"] = rows_read - len(table)
        if rejected:
            parts.write_rejected(self.folder, self.name, rejected)
        return {
            "name": self.name,
            "rows": len(table),
            "sha256": write_shard(self.path, table),
            "labels": list(labels),
            "label_counts": list(labels.values()),
            "counts": counts | _overlaps(columns["label"]),
            "first": next(map(guard.shown, table.select(["text_a", "text_b", "label"])[:1].to_pylist()), None),
            **({"lacking": _lacking(injector, columns["text_a"])} if self.name.startswith("00000") else {}),
            "rejected": len(rejected),
            "examples": [row.describe() for row in rejected[:EXAMPLES]],
        }


def write_graph_names(spec: InjectorSpec, path: str) -> None:
    """A sample of the graph's names with their kinds, which the trainer swaps into unlabelled texts."""
    with _starting:
        injector = _injector(spec)
    with fs.create(path) as file:
        pq.write_table(injector.sample_names(), file)


def _lacking(injector: BatchInjector, texts: pa.Array) -> dict[str, int]:
    """For the report, from the first unit of each file."""
    if not injector.linker:
        return {}
    return lacking_terms(injector.linker, texts[:: 1 + len(texts) // _ROWS_FOR_TERMS], _TERMS)


def _overlaps(labels: pa.Array) -> dict[str, int]:
    if not (pa.types.is_list(labels.type) and pa.types.is_struct(labels.type.value_type)):
        return {}
    row = pc.list_parent_indices(labels).to_numpy()
    start, end = (labels.flatten().field(name).to_numpy() for name in ("start", "end"))
    order = np.argsort(row << 32 | start, kind="stable")
    start, end = start.take(order), end.take(order)
    return {"rows_with_overlapping_spans": len(np.unique(row[1:][(np.diff(row) == 0) & (start[1:] < end[:-1])]))}


@functools.lru_cache(maxsize=1)
def _injector(spec: InjectorSpec) -> BatchInjector:
    parts, store = fs.read_json(spec.path), _open_store(spec.store, spec.store_fingerprint) if spec.store else None
    return BatchInjector(store, BatchTokenizer(parts["tokenizer"]), InjectionSettings(**parts["settings"]))


def _open_store(folder: str, fingerprint: str | None) -> Store:
    if not fs.is_folder(folder):
        raise CagbertError(f"A worker can't find the store {folder}.\nGive a --store on S3 or on a shared disk.")
    info = store_folder.read_info(folder)
    if info.fingerprint != fingerprint:
        raise CagbertError(f"The store {folder} was rebuilt while this job ran.\nRun the job again.")
    return store_folder.open_store(folder, info)
