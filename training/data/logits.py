"""A model's outputs for some rows, as an Arrow column and as a file of that one column."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from kg.ragged import Array, offsets_of
from pipeline.storage import fs

COLUMN = "logits"


def to_column(outputs: list[Array]) -> pa.Array:
    """A flat list for each row. For NER it holds one token's logits after another's. A score has 64 bits."""
    offsets = offsets_of(np.array([row.size for row in outputs]))
    values = np.concatenate([row.ravel() for row in outputs])
    return pa.LargeListArray.from_arrays(offsets, values)


def from_column(column: pa.Array, width: int, is_ner: bool) -> list[Array]:
    """Each row's outputs. For NER they are `[token, tag]`, with `width` tags."""
    ends = np.cumsum(column.value_lengths().to_numpy())
    rows = np.split(column.flatten().to_numpy(), ends[:-1])
    if is_ner:
        return [row.reshape(-1, width) for row in rows]
    return rows


def write(path: Path, outputs: list[Array]) -> None:
    batch = pa.record_batch({COLUMN: to_column(outputs)})
    with fs.create(str(path)) as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)


def read(path: Path) -> pa.Array:
    """The file's column, memory-mapped. Raises `pa.ArrowException` if the file is damaged."""
    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    column = reader.get_batch(0)[COLUMN]
    column.validate(full=True)
    return column
