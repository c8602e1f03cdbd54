"""Finding the graph's names in text."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kg import trie
from kg.segmenting import segmenter_with
from kg.store import ONLY_ALIAS, Store
from kg.support.kernels import kernel
from kg.support.ragged import Array
from kg.text import Texts, decode, word_characters

_MIN_CROSSING_LENGTH = 3
_PIECE = 1 << 16  # Code points linked at a time, so that the working arrays stay in the processor's cache.


class Mentions(NamedTuple):
    """In text order. `start` and `end` index the batch's code points, and `name` is the store's number for the name.

    `commonness` is the segmenter's, and 0 for a name that isn't in its dictionary.
    """

    start: Array
    end: Array
    name: Array
    commonness: Array

    @staticmethod
    def none() -> "Mentions":
        return Mentions(*np.empty((4, 0), np.int64))


class Linker:
    """`words` are lines for the dictionary. `blocked` names never link, nor do aliases unless `aliases` is set."""

    def __init__(
        self, store: Store, words: tuple[str, ...] = (), blocked: tuple[str, ...] = (), aliases: bool = True
    ) -> None:
        self._store, self._segmenter = store, segmenter_with(words)
        self._blocked = trie.look_up(store.name_trie, decode(pa.array(blocked, pa.string())).folded())
        self._skips_aliases = not aliases and store.info.aliases > 0

    def link(self, texts: Texts) -> Mentions:
        """The leftmost longest names in folded `texts` that start and end on a word boundary.

        A name of three or more characters that the dictionary doesn't know may cross boundaries, since the segmenter
        had no way to keep it whole. No name starts or ends inside a Latin word or a number.
        """
        cuts = texts.offsets[np.searchsorted(texts.offsets, np.arange(0, len(texts.codes), _PIECE))]
        found = [np.array(Mentions.none())]
        for start, end in pairwise(np.unique(np.append(cuts, len(texts.codes)))):
            codes = texts.codes[start:end]
            starts_word, words = self._segmenter.segment(codes)
            piece = _choose(
                codes, word_characters(), starts_word, words, self._names_in(codes), self._segmenter.commonness
            )
            piece[:2] += start
            found.append(piece)
        starts, ends, nodes, commonness = np.concatenate(found, axis=1)
        return Mentions(starts, ends, self._store.name_of_node[nodes] & ~ONLY_ALIAS, commonness)

    def _names_in(self, codes: Array) -> trie.Matches:
        """A name that may not link gets the length 0, so that a shorter one at its place still can."""
        names = trie.find(self._store.name_trie, codes)
        if len(self._blocked):
            names.length[np.isin(names.node, self._blocked)] = 0
        if self._skips_aliases:
            names.length[self._store.name_of_node[names.node] >= ONLY_ALIAS] = 0
        return names


@kernel
def _choose(
    codes: Array, in_word: Array, starts_word: Array, words: trie.Matches, names: trie.Matches, commonness: Array
) -> Array:
    """The start, end, trie node and commonness of each mention, as four rows.

    `in_word` says by code point what Latin words are made of. `words` are the dictionary's matches in `codes`,
    `starts_word` its boundaries, and `names` the graph's matches.
    """
    mentions = np.empty((4, len(codes)), np.int64)
    count, at = 0, 0
    while at < len(codes):
        match = names.first[at]
        if match >= 0 and at and in_word[codes[at - 1]] and in_word[codes[at]]:
            match = -1
        while match >= 0:
            length = names.length[match]
            end, word = at + length, words.first[at]
            while word >= 0 and words.length[word] != length:
                word = words.shorter[word]
            fits = (starts_word[at] and starts_word[end]) or (length >= _MIN_CROSSING_LENGTH and word < 0)
            if length and fits and not (in_word[codes[end - 1]] and in_word[codes[end]]):
                mentions[0, count], mentions[1, count], mentions[2, count] = at, end, names.node[match]
                mentions[3, count] = words.node[word] if word >= 0 else -1
                count += 1
                at = end - 1
                break
            match = names.shorter[match]
        at += 1
    for mention in range(count):  # Apart, so that the cache misses overlap.
        mentions[3, mention] = commonness[mentions[3, mention]] * (mentions[3, mention] >= 0)
    return mentions[:, :count].copy()
