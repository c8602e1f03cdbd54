"""The keys under which the store holds names."""

import pyarrow as pa

from kg.text import decode


def name_keys(names: pa.Array) -> pa.Array:
    """Each name's key in the store, as a binary value. Names with equal keys are one name."""
    return decode(names).folded().to_binary()
