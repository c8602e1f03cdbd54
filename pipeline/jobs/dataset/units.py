"""What a worker does to inject a dataset: read a chunk, inject it, and write its shard."""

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
from pipeline.jobs.dataset.folder import ShardsFolder
from pipeline.jobs.parts import part_path
from pipeline.readers.datasets import misreadings
from pipeline.readers.datasets.labels import label_counts
from pipeline.readers.datasets.rows import Layout, read_rows
from pipeline.readers.formats import syntax
from pipeline.readers.tables import Chunk
from pipeline.settings import InjectionSettings
from pipeline.shards import to_table, write_shard
from pipeline.storage import fs, store_folder
from pipeline.tokenizer.batch import BatchTokenizer
from pipeline.worker import Receipt

REJECTED_EXAMPLES = 3
_TEXT_COLUMNS = ("text_a", "text_b")
_ROWS_FOR_LACKING_TERMS = 1000
_LACKING_TERMS = 30
_injector_lock = threading.Lock()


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
    held_out: str | None = None  # For the unlabelled split, the file that `write_held_out_hashes` wrote.

    @property
    def size(self) -> int:
        return self.chunk.size

    @property
    def path(self) -> str:
        return fs.join(self.folder, part_path(self.split, self.name))

    def run(self) -> Receipt:
        columns, _, rejected = read_rows(self.chunk.records(), self.layout)
        rows_read = len(columns["label"])
        if self.held_out:
            columns = _without_held_out(columns, self.held_out)
        labels = label_counts(columns["label"])
        if len(labels) > syntax.LABELS:
            raise syntax.too_many_labels(self.chunk.source)
        injector = _injector(self.spec)
        injected = injector.inject(columns["text_a"], columns.get("text_b"), coded=True)
        table = to_table({**columns, **injected.columns})

        counts = injected.counts | {"rows_unlabelled": table["label"].null_count}
        if self.held_out:
            counts["rows_held_out"] = rows_read - len(table)
        if _are_spans(columns["label"]):
            counts["rows_with_overlapping_spans"] = _count_rows_with_overlaps(columns["label"])
        if rejected:
            ShardsFolder(self.folder).write_rejected(self.name, rejected)
        receipt = {
            "name": self.name,
            "rows": len(table),
            "sha256": write_shard(self.path, table),
            "labels": list(labels),
            "label_counts": list(labels.values()),
            "counts": counts,
            "first": _first_row(table),
        }
        is_first_of_file = self.name.startswith("00000")
        if is_first_of_file:
            receipt["lacking"] = _lacking_terms(injector, columns["text_a"])
        receipt["rejected"] = len(rejected)
        receipt["examples"] = [row.describe() for row in rejected[:REJECTED_EXAMPLES]]
        return receipt


def _first_row(table: pa.Table) -> str | None:
    """The first row as the summary shows it."""
    if not len(table):
        return None
    [row] = table.select(["text_a", "text_b", "label"])[:1].to_pylist()
    return misreadings.describe_row(row)


def _lacking_terms(injector: BatchInjector, texts: pa.Array) -> dict[str, int]:
    """Common terms of the texts that the graph lacks, for the report."""
    if not injector.finder:
        return {}
    step = 1 + len(texts) // _ROWS_FOR_LACKING_TERMS
    return lacking_terms(injector.finder, texts[::step], _LACKING_TERMS)


def _are_spans(labels: pa.Array) -> bool:
    return pa.types.is_list(labels.type) and pa.types.is_struct(labels.type.value_type)


def _count_rows_with_overlaps(labels: pa.Array) -> int:
    rows = pc.list_parent_indices(labels).to_numpy()
    spans = labels.flatten()
    starts = spans.field("start").to_numpy()
    ends = spans.field("end").to_numpy()
    order = np.argsort(rows << 32 | starts, kind="stable")  # By row, as they already are, and then by start.
    starts = starts.take(order)
    ends = ends.take(order)
    overlaps_previous = (np.diff(rows) == 0) & (starts[1:] < ends[:-1])
    return len(np.unique(rows[1:][overlaps_previous]))


def write_held_out_hashes(folder: str, shards: Iterable[str], work: str) -> str:
    """Write the hashes of the texts in the shards of dev and test. Returns the file's path, named by its content.

    Those texts are kept out of the unlabelled split, where a model would learn from them.
    """
    hashes = []
    for shard in shards:
        with fs.open_file(fs.join(folder, shard)) as file:
            table = pq.ParquetFile(file).read(list(_TEXT_COLUMNS))
        columns = {name: table[name].combine_chunks() for name in _TEXT_COLUMNS}
        hashes.append(_hashes_without_spaces(columns))
    data = np.unique(np.concatenate(hashes)).astype("<i8").tobytes()
    path = fs.join(work, f"held-out-{hashlib.sha256(data).hexdigest()[:16]}")
    fs.write(path, data)
    return path


def _without_held_out(columns: dict[str, pa.Array], hashes_path: str) -> dict[str, pa.Array]:
    held_out = np.frombuffer(fs.read(hashes_path), "<i8")
    is_kept = ~np.isin(_hashes_without_spaces(columns), held_out)
    return {name: column.filter(is_kept) for name, column in columns.items()}


def _hashes_without_spaces(columns: dict[str, pa.Array]) -> Array:
    """Hash each row's texts. White space doesn't count, since a labelled text may have been cut up and joined again."""
    texts = [columns[name].fill_null("") for name in _TEXT_COLUMNS if name in columns]
    joined = pc.binary_join_element_wise(*texts, "")
    without_spaces = pc.replace_substring_regex(joined, r"[\s\pZ]+", "")
    return hash_slices(*decode(without_spaces))


def write_graph_names(spec: InjectorSpec, path: str) -> None:
    """Write a sample of the graph's names with their kinds, which the trainer swaps into unlabelled texts."""
    injector = _injector(spec)
    with fs.create(path) as file:
        pq.write_table(injector.sample_names(), file)


def _injector(spec: InjectorSpec) -> BatchInjector:
    """This process's injector, which is made once however many threads ask for it."""
    with _injector_lock:
        return _make_injector(spec)


@functools.lru_cache(maxsize=1)
def _make_injector(spec: InjectorSpec) -> BatchInjector:
    content = fs.read_json(spec.path)
    store = None
    if spec.store:
        store = _open_store(spec.store, spec.store_fingerprint)
    tokenizer = BatchTokenizer(content["tokenizer"])
    return BatchInjector(store, tokenizer, InjectionSettings(**content["settings"]))


def _open_store(folder: str, fingerprint: str | None) -> Store:
    if not fs.is_folder(folder):
        raise CagbertError(f"A worker can't find the store {folder}.\nGive a --store on S3 or on a shared disk.")
    info = store_folder.read_info(folder)
    if info.fingerprint != fingerprint:
        raise CagbertError(f"The store {folder} was rebuilt while this job ran.\nRun the job again.")
    return store_folder.open_store(folder, info)
