"""A bounded sample of the shards, so that the report costs the same however large the dataset is."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kg.support.ragged import Array
from pipeline import storage
from pipeline.manifest import Manifest

_ROWS, _SHARDS = 4_000, 3
_COLUMNS = ["text_a", "text_b", "label", "facts", "input_ids", "text_length"]


def sample_rows(folder: str, manifest: Manifest) -> dict[str, pa.Table]:
    """For each split, random rows of a few random shards."""
    sample = {}
    for name, split in manifest.splits.items():
        files = [file for file in split.files if file.rows]
        files = [files[index] for index in drawn(len(files), _SHARDS)]
        rows, parts = sum(file.rows for file in files), []
        for file in files:
            with storage.open_file(storage.join(folder, file.path)) as source:
                table = pq.ParquetFile(source).read(_COLUMNS)
            parts.append(table.take(drawn(file.rows, -(-_ROWS * file.rows // rows))))
        sample[name] = pa.concat_tables(parts).combine_chunks()
    return sample


def drawn(count: int, most: int) -> Array:
    """Seeded, so that the report is the same on every run. Even steps would fall in with rows that come in cycles."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
