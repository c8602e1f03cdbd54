"""Ragged data as flat arrays: item `i` is `values[offsets[i]:offsets[i + 1]]`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def offsets_of(lengths: Array) -> Array:
    """Where each item starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners_of(lengths: Array) -> Array:
    """The item that each value belongs to: lengths 2, 3 give 0 0 1 1 1."""
    return np.repeat(np.arange(len(lengths)), lengths)


def positions_within(lengths: Array) -> Array:
    """Each value's index within its own item: lengths 2, 3 give 0 1 0 1 2."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def ranges(starts: Array, lengths: Array) -> Array:
    """`start, start + 1, …` for each start and length, joined."""
    return np.repeat(starts, lengths) + positions_within(lengths)


def sorted_distinct(keys: Array) -> Array:
    """`np.unique` for keys that aren't negative. That would hash them first, which takes ten times as long."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]
