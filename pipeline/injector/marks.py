"""The `marks` column: each match of a name, placed in its row's text and tokens."""

import numpy as np
import pyarrow as pa

from kg.linking import Mentions
from kg.support.ragged import Array
from kg.text import Texts
from pipeline.shards.schema import MARK, list_column
from pipeline.tokenizer.wordpiece import Tokens


def marks_column(
    texts: Texts, tokens: Tokens, kept: Array, between: int, matches: Mentions, kinds: pa.Array
) -> pa.Array:
    """`matches.name` indexes `kinds`, and `between` counts the special tokens between a pair's texts.

    A match that begins beyond the `kept[row, field]` tokens is left out.
    """
    text = np.searchsorted(texts.offsets, matches.start, side="right") - 1
    row, field = np.divmod(text, kept.shape[1])
    first = tokens.offsets[text]
    low = np.searchsorted(tokens.ends, matches.start, side="right")
    high = np.minimum(np.searchsorted(tokens.starts, matches.end), first + kept[row, field])
    shift, shown = 1 + field * (kept[row, 0] + between) - first, low < high
    numbers = (field, matches.start - texts.offsets[text], matches.end - texts.offsets[text], low + shift, high + shift)
    parts = [*(pa.array(values[shown], pa.int32()) for values in numbers), kinds.take(matches.name[shown])]
    marks = pa.StructArray.from_arrays(parts, fields=list(MARK))
    return list_column(np.searchsorted(row[shown], np.arange(len(kept) + 1)), marks)
