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


def words_of(tokens: Array, text: str, text_ends: Array | None = None) -> Words:
    """Tokens that meet between two letters or digits are one word. In Han, every character is a word of its own.

    So are tokens that share a character, as its bytes do. The space that a token begins with is no part of a word.
    `text` may be several, with a line end after each; they then end at `text_ends`.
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
    # The length limit may have cut a text's last word.
    last = np.searchsorted(spans[:, 0], [len(text)] if text_ends is None else text_ends) - 1
    last, breaks = last[last >= 0], np.flatnonzero(~in_word)
    last = last[in_word[spans[last, 1] - 1]]
    spans[last, 1] = breaks[np.searchsorted(breaks, spans[last, 1])]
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


def entities_in(tags: Array, begins_row: Array) -> tuple[Array, Array, Array]:
    """Each entity's first word, the one after its last, and its type, among the words of some rows.

    As in conlleval, an I that continues nothing begins an entity.
    """
    types = (tags - 1) // 2
    first = np.flatnonzero((tags % 2 == 1) | (np.diff(types, prepend=-2) != 0) | begins_row)
    after, is_entity = np.append(first[1:], len(tags))[: len(first)], tags[first] > 0
    return first[is_entity], after[is_entity], types[first[is_entity]]


def continues_nothing(tags: Array, begins_row: Array) -> Array:
    """Whether each word's tag is an I that follows no B or I of its type."""
    before = np.where(begins_row, 0, np.roll(tags, 1))
    return (tags > 0) & (tags % 2 == 0) & (tags != before) & (tags != before + 1)


def best_valid_tags(logits: Array) -> Array:
    """The likeliest tags in which every I follows a B or an I of its type (Viterbi)."""
    if not len(logits):
        return np.empty(0, np.int64)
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
