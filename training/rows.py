"""A split's labelled rows, read at random from a memory-mapped Arrow file, so that they needn't fit in memory."""

import os
from pathlib import Path

import filelock
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kg.arrays import Array, offsets_of
from pipeline import storage
from pipeline.manifest import Manifest, read_verified
from pipeline.shards import FACT_SPANS

_COLUMNS = ["label", "input_ids", "token_type_ids", "text_length", "text_hash"]
_TASK_COLUMNS = {"ner": ["offsets"], "ranking": ["qid", "text_a"]}


class Rows:
    def __init__(self, batches: list[pa.RecordBatch], schema: pa.Schema) -> None:
        self._batches, self.schema = batches, schema
        self._starts = offsets_of(np.array([len(batch) for batch in batches], np.int64))

    @staticmethod
    def from_table(table: pa.Table) -> "Rows":
        return Rows(table.to_batches(), table.schema)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array([batch[name] for batch in self._batches], self.schema.field(name).type)

    def take(self, indices: Array) -> pa.RecordBatch:
        """Some rows, in the order asked for. `Table.take` would first join the whole file in memory."""
        if len(self._batches) == 1:
            return self._batches[0].take(indices)
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        places = zip(owners.tolist(), (indices - self._starts[owners]).tolist(), strict=True)
        return pa.concat_batches([self._batches[owner].slice(row, 1) for owner, row in places])


def open_split(shards: str, manifest: Manifest, split: str, cache: Path) -> Rows:
    """The split's labelled rows. The first process to ask copies them, verified, into `cache`."""
    files = manifest.splits[split].files
    path = cache / f"{split}-{storage.fingerprint([file.sha256 for file in files])[:16]}.arrow"
    cache.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock"):
        if not path.exists():
            _write_cache(shards, manifest, split, path)
    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    return Rows([reader.get_batch(index) for index in range(reader.num_record_batches)], reader.schema)


def _write_cache(shards: str, manifest: Manifest, split: str, path: Path) -> None:
    draft, writer = path.with_suffix(".tmp"), None
    try:
        for file in manifest.splits[split].files:
            table = _read_shard(read_verified(shards, file.path, file.sha256), manifest.task)
            writer = writer or pa.ipc.new_file(str(draft), table.schema)
            writer.write_table(table)
    finally:
        if writer:
            writer.close()
    os.replace(draft, path)


def _read_shard(data: bytes, task: str) -> pa.Table:
    spans = [f"facts.list.element.{name}" for name in FACT_SPANS]
    table = pq.ParquetFile(pa.BufferReader(data)).read([*_COLUMNS, *spans, *_TASK_COLUMNS.get(task, [])])
    return table.filter(table["label"].is_valid()) if table["label"].null_count else table
