"""Between spans of text and BIO tags of tokens. Tag 0 is O; type `t` begins with `2t + 1` and goes on with `2t + 2`."""

import numpy as np

from kg.support.ragged import Array

Span = tuple[int, int, int]  # Start, end, and the type's number.


def tag_names(types: list[str]) -> list[str]:
    return ["O", *(f"{prefix}-{kind}" for kind in types for prefix in "BI")]


def to_tags(spans: list[Span], tokens: Array) -> Array:
    """Tag every token that a span overlaps. `tokens` has a line of start and end for each."""
    tags = np.zeros(len(tokens), np.int64)
    for start, end, kind in spans:
        covered = np.flatnonzero((tokens[:, 0] < end) & (tokens[:, 1] > start))
        tags[covered] = 2 * kind + 2
        tags[covered[:1]] = 2 * kind + 1
    return tags


def to_spans(tags: Array, tokens: Array) -> list[tuple[Span, slice]]:
    """Each span with its tokens. As in conlleval, an I that continues nothing begins an entity."""
    kinds = (tags - 1) // 2
    begins = np.flatnonzero((tags % 2 == 1) | (np.diff(kinds, prepend=-2) != 0)).tolist()
    return [
        ((int(tokens[first, 0]), int(tokens[after - 1, 1]), int(kinds[first])), slice(first, after))
        for first, after in zip(begins, [*begins[1:], len(tags)], strict=False)
        if tags[first]
    ]
