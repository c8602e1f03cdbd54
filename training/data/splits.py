"""Reading the splits of a folder of shards.

Training takes rows at random from a memory-mapped Arrow copy of a split, so that they needn't fit in memory.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kg.ragged import Array, offsets_of
from pipeline.shards import FACT_SPANS, TOKENIZER, Manifest, Split, read_manifest, read_verified
from pipeline.storage import fs

# The rows that are scored don't change with --seed, so that runs can be compared row by row.
EVALUATION_SEED = 0
_COLUMNS = ["label", "input_ids", "token_type_ids", "text_length", "text_hash"]
_COLUMNS += [f"facts.list.element.{name}" for name in FACT_SPANS]
_OPTIONAL_COLUMNS = ("id", "qid")  # One input file may have such a column, and another not.
_LEAST_SHARDS_SAMPLED = 32


class SplitRows:
    """A split's rows, in several batches that are never joined."""

    def __init__(self, batches: list[pa.RecordBatch], schema: pa.Schema | None = None) -> None:
        self.schema = schema or batches[0].schema
        self._batches = batches
        self._starts = offsets_of(np.array([len(batch) for batch in batches], np.int64))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array([batch[name] for batch in self._batches], self.schema.field(name).type)

    def pieces(self, most: int) -> Iterator[pa.RecordBatch]:
        """All rows in order, up to `most` at a time, without a copy."""
        for batch in self._batches:
            for start in range(0, len(batch), most):
                yield batch.slice(start, most)

    def one(self, index: int) -> pa.RecordBatch:
        """One row, without a copy."""
        owner = np.searchsorted(self._starts, index, side="right") - 1
        return self._batches[owner].slice(index - self._starts[owner], 1)

    def take(self, indices: Array) -> pa.RecordBatch:
        """Some rows, in the order asked for. `Table.take` would first join the whole file in memory."""
        if len(self._batches) == 1:
            return self._batches[0].take(indices)
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        rows = indices - self._starts[owners]
        places = zip(owners.tolist(), rows.tolist(), strict=True)
        return pa.concat_batches([self._batches[owner].slice(row, 1) for owner, row in places])


class Shards:
    """A folder of shards, with its manifest."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.max_length: int = self.manifest.settings["max_length"]

    @functools.cached_property
    def tokenizer(self) -> bytes:
        """The content of tokenizer.json."""
        return read_verified(self.folder, TOKENIZER, self.manifest.files[TOKENIZER])

    def rows(self, split: str, cache: Path, columns: Iterable[str], unlabelled: bool = False) -> SplitRows:
        return open_split(self.folder, self.manifest, split, cache, columns, unlabelled)


def read_tables(
    shards: str, manifest: Manifest, split: str, columns: list[str] | None = None, unlabelled: bool = False
) -> Iterator[pa.Table]:
    """A verified table for each shard of the split: its labelled rows, or with `unlabelled` all of them."""
    for file in manifest.splits[split].files:
        content = read_verified(shards, file.path, file.sha256)
        table = pq.ParquetFile(pa.BufferReader(content)).read(columns)
        for name in _OPTIONAL_COLUMNS:
            if columns is None or name in columns:
                table = _with_last_column(table, name)
        if not unlabelled and table["label"].null_count:
            table = table.filter(table["label"].is_valid())
        yield table


def _with_last_column(table: pa.Table, name: str) -> pa.Table:
    """Move an optional column to the end, or add it there as nulls, so that all shards' tables have one schema."""
    if name not in table.column_names:
        return table.append_column(name, pa.nulls(len(table), pa.string()))
    return table.drop_columns(name).append_column(name, table[name])


def open_split(
    shards: str, manifest: Manifest, split: str, cache: Path, more: Iterable[str] = (), unlabelled: bool = False
) -> SplitRows:
    """The split's labelled rows, or all of them. The first process to ask copies them, verified, into `cache`.

    `more` are the columns that the task and the view need.
    """
    columns = list(dict.fromkeys([*_COLUMNS, *more]))
    hashes = [file.sha256 for file in manifest.splits[split].files]
    key = fs.fingerprint(hashes, columns, unlabelled, _OPTIONAL_COLUMNS)
    path = cache / f"{split}-{key[:16]}.arrow"
    cache.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock"):
        if not path.exists():
            _write_cache(read_tables(shards, manifest, split, columns, unlabelled), path)
    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    batches = [reader.get_batch(index) for index in range(reader.num_record_batches)]
    return SplitRows(batches, reader.schema)


def _write_cache(content: Iterator[pa.Table], path: Path) -> None:
    first = next(content)
    draft = path.with_suffix(".tmp")
    with pa.ipc.new_file(str(draft), first.schema) as writer:
        for table in itertools.chain([first], content):
            writer.write_table(table)
    draft.replace(path)


def read_whole(shards: str, manifest: Manifest, split: str, chosen: Array, unlabelled: bool = False) -> pa.RecordBatch:
    """Some of the rows that `open_split` gives, in its order, with their texts and their facts' words."""
    taken = []
    start = 0
    for table in read_tables(shards, manifest, split, unlabelled=unlabelled):
        is_in_table = (start <= chosen) & (chosen < start + len(table))
        taken.append(table.take(chosen[is_in_table] - start))
        start += len(table)
    return pa.concat_tables(taken).combine_chunks().to_batches()[0]


def sample_indices(count: int, most: int | None, seed: int) -> Array:
    """Up to `most` random indices below `count`, ascending."""
    if most is None or most >= count:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))


def read_sample(shards: str, manifest: Manifest, split: str, most: int) -> pa.RecordBatch:
    """Some whole rows, labelled or not, of a split of any size."""
    smaller = with_few_shards(manifest, split, most)
    chosen = sample_indices(smaller.splits[split].rows, most, 0)
    return read_whole(shards, smaller, split, chosen, unlabelled=True)


def with_few_shards(manifest: Manifest, split: str, rows: int) -> Manifest:
    """A manifest of that split alone, cut to some random shards that hold so many `rows`.

    Sampling from those takes a bounded time, however large the split is.
    """
    files = [file for file in manifest.splits[split].files if file.rows]
    order = np.random.default_rng(0).permutation(len(files))
    rows_so_far = np.cumsum([files[index].rows for index in order])
    count = max(1 + np.searchsorted(rows_so_far, rows), _LEAST_SHARDS_SAMPLED)
    kept = [files[index] for index in np.sort(order[:count])]
    smaller = replace(manifest.splits[split], files=kept, rows=sum(file.rows for file in kept))
    return replace(manifest, splits={split: smaller})


def rows_with(tokens: int, split: Split) -> int:
    """About how many of the split's rows it takes to have so many `tokens` of text. The split may have fewer."""
    return math.ceil(tokens * split.rows / split.counts["text_tokens"])


def labelled_rows(manifest: Manifest, split: str) -> int:
    """How many of the split's rows have a label; 0 if there is no such split."""
    if split not in manifest.splits:
        return 0
    return manifest.splits[split].rows - manifest.splits[split].counts["rows_unlabelled"]
