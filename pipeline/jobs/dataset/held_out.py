"""Keeping the texts of dev and test out of the unlabelled split, where a model would learn from them."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kg.support.ragged import Array
from kg.text import decode, hash_slices
from pipeline.storage import fs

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
