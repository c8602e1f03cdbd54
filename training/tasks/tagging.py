"""Between spans and BIO tags. Tag 0 is O; type `t` begins with `2t + 1` and goes on with `2t + 2`."""

import math
from typing import NamedTuple

import numpy as np

from kg.scripts import word_characters
from kg.support.ragged import Array

Span = tuple[int, int, int]  # Start, end, and the type's number.


class Words(NamedTuple):
    """What gets a tag: each one's start and end in the text, and the token that stands for it."""

    spans: Array
    token: Array


def words_of(tokens: Array, text: str) -> Words:
    """Tokens that meet between two letters or digits are one word. In Han, every character is a word of its own.

    So are tokens that share a character, as its bytes do. The space that a token begins with is no part of a word.
    """
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    in_word = np.append(word_characters()[codes], False)
    solid = np.append(np.flatnonzero(~np.strings.isspace(codes.view("<U1"))), len(text))
    starts = solid[np.searchsorted(solid, tokens[:, 0])]
    real = np.flatnonzero(starts < tokens[:, 1])
    starts, ends = starts[real], tokens[real, 1]
    goes_on = (starts[1:] < ends[:-1]) | ((starts[1:] == ends[:-1]) & in_word[starts[1:]] & in_word[ends[:-1] - 1])
    first = np.flatnonzero(np.append(True, ~goes_on)[: len(real)])
    spans = np.column_stack([starts[first], ends[np.append(first[1:], len(real))[: len(first)] - 1]])
    if len(spans) and in_word[spans[-1, 1] - 1]:  # The length limit may have cut the last word.
        spans[-1, 1] += np.argmin(in_word[spans[-1, 1] :])
    return Words(spans, real[first])


def tag_names(types: list[str]) -> list[str]:
    return ["O", *(f"{prefix}-{kind}" for kind in types for prefix in "BI")]


def to_tags(spans: list[Span], words: Array) -> Array:
    """Tag every word that a span overlaps. `words` has a line of start and end for each."""
    tags, (starts, ends) = np.zeros(len(words), np.int64), np.ascontiguousarray(words.T)
    for start, end, kind in spans:
        covered = np.arange(np.searchsorted(ends, start, side="right"), np.searchsorted(starts, end))
        tags[covered] = 2 * kind + 2
        tags[covered[:1]] = 2 * kind + 1
    return tags


def to_spans(tags: Array, words: Array) -> list[tuple[Span, slice]]:
    """Each span with its words. As in conlleval, an I that continues nothing begins an entity."""
    kinds = (tags - 1) // 2
    begins = np.flatnonzero((tags % 2 == 1) | (np.diff(kinds, prepend=-2) != 0)).tolist()
    return [
        ((int(words[first, 0]), int(words[after - 1, 1]), int(kinds[first])), slice(first, after))
        for first, after in zip(begins, [*begins[1:], len(tags)], strict=False)
        if tags[first]
    ]


def best_valid_tags(logits: Array) -> Array:
    """The likeliest tags in which every I follows a B or an I of its type (Viterbi)."""
    tags = logits.argmax(axis=1)
    before = np.append(0, tags)[:-1]
    if ((tags == 0) | (tags % 2 == 1) | (tags == before) | (tags == before + 1)).all():
        return tags
    # O and B follow the best path so far, and an I the better of its own B and I. With so few choices for each word,
    # plain floats are several times faster than arrays.
    inside_tags = range(2, logits.shape[1], 2)
    best, leaders, after_inside = [0.0] + [-math.inf] * (logits.shape[1] - 1), [], []
    for scores in map(np.ndarray.tolist, logits):
        top, follows_inside = max(best), 0  # A bit for each I that follows itself.
        leaders.append(best.index(top))
        best[0] = top + scores[0]
        for tag in inside_tags:
            if best[tag] > best[tag - 1]:
                follows_inside |= 1 << tag
                best[tag] += scores[tag]
            else:
                best[tag] = best[tag - 1] + scores[tag]
            best[tag - 1] = top + scores[tag - 1]
        after_inside.append(follows_inside)
    path = [tag := best.index(max(best))]
    for leader, follows_inside in zip(leaders[:0:-1], after_inside[:0:-1], strict=True):
        if not follows_inside >> tag & 1:
            tag = tag - 1 if tag in inside_tags else leader
        path.append(tag)
    return np.array(path[::-1])
