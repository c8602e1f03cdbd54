"""Finding the graph's names in text."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kg import trie
from kg.arrays import Array
from kg.compiled import kernel
from kg.segmenting import default_segmenter
from kg.store import Store
from kg.text import Texts, word_characters

_MIN_CROSSING_LENGTH = 3
_PIECE = 1 << 16  # Code points linked at a time, so that the working arrays stay in the processor's cache.


class Mentions(NamedTuple):
    """In text order. `start` and `end` index the batch's code points; `name` is the store's number for the name."""

    start: Array
    end: Array
    name: Array


def link(store: Store, texts: Texts) -> Mentions:
    """The leftmost longest names in folded `texts` that start and end on a word boundary.

    A name of three or more characters that the dictionary doesn't know may cross boundaries, since the segmenter had
    no way to keep it whole. No name starts or ends inside a Latin word or a number.
    """
    segmenter = default_segmenter()
    cuts = texts.offsets[np.searchsorted(texts.offsets, np.arange(0, len(texts.codes), _PIECE))]
    found = [np.empty((3, 0), np.int64)]
    for start, end in pairwise(np.unique(np.append(cuts, len(texts.codes)))):
        codes = texts.codes[start:end]
        starts_word, words = segmenter.segment(codes)
        piece = _choose(codes, word_characters(), starts_word, words, trie.find(store.name_trie, codes))
        piece[:2] += start
        found.append(piece)
    starts, ends, nodes = np.concatenate(found, axis=1)
    return Mentions(starts, ends, store.name_of_node[nodes])


@kernel
def _has_length(words: trie.Matches, at: int, length: int) -> bool:
    match = words.first[at]
    while match >= 0 and words.length[match] != length:
        match = words.shorter[match]
    return match >= 0


@kernel
def _choose(codes: Array, in_word: Array, starts_word: Array, words: trie.Matches, names: trie.Matches) -> Array:
    """The start, end and trie node of each mention, as three rows.

    `in_word` says by code point what Latin words are made of. `words` are the dictionary's matches in `codes`,
    `starts_word` its boundaries, and `names` the graph's matches.
    """
    mentions = np.empty((3, len(codes)), np.int64)
    count, at = 0, 0
    while at < len(codes):
        match = names.first[at]
        if match >= 0 and at and in_word[codes[at - 1]] and in_word[codes[at]]:
            match = -1
        while match >= 0:
            length = names.length[match]
            end = at + length
            if not (in_word[codes[end - 1]] and in_word[codes[end]]) and (
                (starts_word[at] and starts_word[end])
                or (length >= _MIN_CROSSING_LENGTH and not _has_length(words, at, length))
            ):
                mentions[0, count], mentions[1, count], mentions[2, count] = at, end, names.node[match]
                count += 1
                at = end - 1
                break
            match = names.shorter[match]
        at += 1
    return mentions[:, :count].copy()
