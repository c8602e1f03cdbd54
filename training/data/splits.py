"""A split's rows, read at random from a memory-mapped Arrow file, so that they needn't fit in memory.

A folder of shards, as the trainer reads it.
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
_OPTIONAL = ("id", "qid")
_SHARDS_SAMPLED = 32


class SplitRows:
    def __init__(self, batches: list[pa.RecordBatch], schema: pa.Schema | None = None) -> None:
        self._batches, self.schema = batches, schema or batches[0].schema
        self._starts = offsets_of(np.array([len(batch) for batch in batches], np.int64))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array([batch[name] for batch in self._batches], self.schema.field(name).type)

    def pieces(self, most: int) -> Iterator[pa.RecordBatch]:
        """All rows in order, up to `most` at a time, without a copy."""
        return (batch.slice(start, most) for batch in self._batches for start in range(0, len(batch), most))

    def one(self, index: int) -> pa.RecordBatch:
        """Without a copy."""
        owner = np.searchsorted(self._starts, index, side="right") - 1
        return self._batches[owner].slice(index - self._starts[owner], 1)

    def take(self, indices: Array) -> pa.RecordBatch:
        """Some rows, in the order asked for. `Table.take` would first join the whole file in memory."""
        if len(self._batches) == 1:
            return self._batches[0].take(indices)
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        places = zip(owners.tolist(), (indices - self._starts[owners]).tolist(), strict=True)
        return pa.concat_batches([self._batches[owner].slice(row, 1) for owner, row in places])


def open_split(
    shards: str, manifest: Manifest, split: str, cache: Path, more: Iterable[str] = (), unlabelled: bool = False
) -> SplitRows:
    """The split's labelled rows, or all of them. The first process to ask copies them, verified, into `cache`.

    `more` are the columns that the task and the view need.
    """
    columns = list(dict.fromkeys([*_COLUMNS, *more]))
    key = fs.fingerprint([file.sha256 for file in manifest.splits[split].files], columns, unlabelled, _OPTIONAL)
    path = cache / f"{split}-{key[:16]}.arrow"
    cache.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock"):
        if not path.exists():
            _write_cache(tables(shards, manifest, split, columns, unlabelled), path)
    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    return SplitRows([reader.get_batch(index) for index in range(reader.num_record_batches)], reader.schema)


def read_whole(shards: str, manifest: Manifest, split: str, chosen: Array, unlabelled: bool = False) -> pa.RecordBatch:
    """Some of the rows that `open_split` gives, in its order, with their texts and their facts' words."""
    start, taken = 0, []
    for table in tables(shards, manifest, split, unlabelled=unlabelled):
        taken.append(table.take(chosen[(start <= chosen) & (chosen < start + len(table))] - start))
        start += len(table)
    return pa.concat_tables(taken).combine_chunks().to_batches()[0]


def with_few_shards(manifest: Manifest, split: str, rows: int) -> Manifest:
    """Of that split alone, with some random shards that hold so many `rows`. Sampling those takes a bounded time."""
    files = [file for file in manifest.splits[split].files if file.rows]
    order = np.random.default_rng(0).permutation(len(files))
    enough = 1 + np.searchsorted(np.cumsum([files[index].rows for index in order]), rows)
    files = [files[index] for index in np.sort(order[: max(enough, _SHARDS_SAMPLED)])]
    few = replace(manifest.splits[split], files=files, rows=sum(file.rows for file in files))
    return replace(manifest, splits={split: few})


def read_sample(shards: str, manifest: Manifest, split: str, most: int) -> pa.RecordBatch:
    """Some whole rows, labelled or not, of a split of any size."""
    few = with_few_shards(manifest, split, most)
    return read_whole(shards, few, split, sample(few.splits[split].rows, most, 0), unlabelled=True)


def rows_with(tokens: int, split: Split) -> int:
    """About how many of the split's rows have so many `tokens` of text. It may have fewer."""
    return math.ceil(tokens * split.rows / split.counts["text_tokens"])


def labelled_rows(manifest: Manifest, split: str) -> int:
    found = manifest.splits.get(split)
    return found.rows - found.counts["rows_unlabelled"] if found else 0


def _write_cache(content: Iterator[pa.Table], path: Path) -> None:
    first, draft = next(content), path.with_suffix(".tmp")
    with pa.ipc.new_file(str(draft), first.schema) as writer:
        for table in itertools.chain([first], content):
            writer.write_table(table)
    draft.replace(path)


def tables(
    shards: str, manifest: Manifest, split: str, columns: list[str] | None = None, unlabelled: bool = False
) -> Iterator[pa.Table]:
    for file in manifest.splits[split].files:
        table = pq.ParquetFile(pa.BufferReader(read_verified(shards, file.path, file.sha256))).read(columns)
        for name in _OPTIONAL:  # One input file may have it, and another not.
            if columns is None or name in columns:
                values = table[name] if name in table.column_names else pa.nulls(len(table), pa.string())
                table = table.select([other for other in table.column_names if other != name]).append_column(
                    name, values
                )
        yield table if unlabelled or not table["label"].null_count else table.filter(table["label"].is_valid())


def sample(count: int, most: int | None, seed: int) -> Array:
    if most is None or most >= count:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))


class Shards:
    def __init__(self, folder: str) -> None:
        self.folder, self.manifest = folder, read_manifest(folder)
        self.max_length: int = self.manifest.settings["max_length"]

    @functools.cached_property
    def tokenizer(self) -> bytes:
        """The content of tokenizer.json."""
        return read_verified(self.folder, TOKENIZER, self.manifest.files[TOKENIZER])

    def rows(self, split: str, cache: Path, columns: Iterable[str], unlabelled: bool = False) -> SplitRows:
        return open_split(self.folder, self.manifest, split, cache, columns, unlabelled)
