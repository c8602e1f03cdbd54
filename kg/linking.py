"""Finding the graph's names in text."""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg import inflections, trie
from kg.scripts import CODE_POINTS, word_characters
from kg.segmenting import COMPOUND, FIXED, Segmenter, segmenter_with
from kg.store import ONLY_ALIAS, Store
from kg.support.kernels import kernel
from kg.support.ragged import Array
from kg.text import Texts, decode

_MIN_CROSSING_LENGTH = 3
_PIECE = 1 << 18  # Code points linked at a time. Each trie takes the other's place in the processor's cache.
# Characters that make a word about the name before them, as in 癫痫病, 糖尿病人 and 南京市.
_SUFFIXES = "病症炎癌瘤痛人者药片丸剂科型性类族省市县区镇村树"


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
    """`words` are lines for the dictionary, and `blocked` names never link.

    Unless `lenient` is set, it follows the papers: no alias links, no inflected form, and no name inside a word.
    """

    def __init__(
        self, store: Store, words: tuple[str, ...] = (), blocked: tuple[str, ...] = (), lenient: bool = True
    ) -> None:
        self._store, self._words, self._lenient = store, words, lenient
        self._blocked = trie.look_up(store.name_trie, decode(pa.array(blocked, pa.string())).folded())

    def link(self, texts: Texts) -> Mentions:
        """The leftmost longest names in folded `texts` that start and end on a word boundary.

        A name of three or more characters that the dictionary doesn't know may cross boundaries, since the segmenter
        had no way to keep it whole. A noun may lie inside a word whose other parts are words, or a suffix. No name
        starts or ends inside a Latin word or a number.
        """
        return self.search(texts, links=True, matches=False)[0]

    def match(self, texts: Texts) -> Mentions:
        """Every name in folded `texts`, overlapping ones too, whatever the words. Longest first at each place."""
        return self.search(texts, links=False, matches=True)[1]

    def search(self, texts: Texts, links: bool, matches: bool) -> tuple[Mentions, Mentions]:
        """What `link` and `match` give, or nothing for one that isn't wanted, from one search for the names."""
        linked, matched = [], []
        for start, codes in _pieces(texts) if links or matches else ():
            names = self._names_in(codes)
            if links:
                words = self.segmenter
                tables: tuple[Any, ...] = (words.commonness, words.structure, _suffixes(), self._lenient)
                linked.append(_choose(codes, word_characters(), *words.segment(codes), names, *tables))
                linked[-1][:2] += start
            if matches:
                matched.append(_every(codes, word_characters(), names))
                matched[-1][:2] += start
        return self._mentions(linked), self._mentions(matched)

    def passed_over(self, texts: Texts) -> Iterator[tuple[int, int, str]]:
        """The start and end of each name in folded `texts` that didn't link, and why."""
        names, linked = self._find(texts.codes), self.link(texts)
        spans = list(zip(linked.start.tolist(), linked.end.tolist(), strict=True))
        taken = set(zip(linked.start.tolist(), linked.name.tolist(), strict=True))
        for start in np.flatnonzero(names.first >= 0).tolist():
            match = names.first[start]
            while match >= 0:
                end, node = start + int(names.length[match]), names.node[match]
                overlapping = [last - first for first, last in spans if first < end and start < last]
                if node in self._blocked:
                    yield start, end, "blocked by --block-names"
                elif not self._lenient and self._store.name_of_node[node] >= ONLY_ALIAS:
                    yield start, end, "an alias, which --select first doesn't follow"
                elif not overlapping:
                    yield start, end, "it doesn't start and end on word boundaries"
                elif (start, self._store.name_of_node[node] & ~ONLY_ALIAS) not in taken:
                    longer = max(overlapping) > end - start
                    yield start, end, "a longer name has its place" if longer else "another name fits the words better"
                match = names.shorter[match]

    @cached_property
    def segmenter(self) -> Segmenter:
        return segmenter_with(self._words)

    def _find(self, codes: Array) -> trie.Matches:
        return (inflections.find if self._lenient else trie.find)(self._store.name_trie, codes)

    def _names_in(self, codes: Array) -> trie.Matches:
        """A name that may not link gets the length 0, so that a shorter one at its place still can."""
        names = self._find(codes)
        if len(self._blocked):
            names.length[np.isin(names.node, self._blocked)] = 0
        if not self._lenient and self._store.info.aliases:
            names.length[self._store.name_of_node[names.node] >= ONLY_ALIAS] = 0
        return names

    def _mentions(self, found: list[Array]) -> Mentions:
        starts, ends, nodes, commonness = np.concatenate([np.array(Mentions.none()), *found], axis=1)
        return Mentions(starts, ends, self._store.name_of_node.take(nodes) & ~ONLY_ALIAS, commonness)


def _pieces(texts: Texts) -> Iterator[tuple[int, Array]]:
    cuts = texts.offsets[np.searchsorted(texts.offsets, np.arange(0, len(texts.codes), _PIECE))]
    return ((start, texts.codes[start:end]) for start, end in pairwise(np.unique(np.append(cuts, len(texts.codes)))))


@cache
def _suffixes() -> Array:
    table = np.zeros(CODE_POINTS, np.bool_)
    table[list(map(ord, _SUFFIXES))] = True
    return table


@kernel
def _word(words: trie.Matches, start: int, end: int) -> int:
    """The dictionary's node for these code points, or -1."""
    word = words.first[start]
    while word >= 0 and words.length[word] != end - start:
        word = words.shorter[word]
    return words.node[word] if word >= 0 else -1


@kernel
def _is_part(
    codes: Array, at: int, end: int, starts_word: Array, words: trie.Matches, structure: Array, suffixes: Array
) -> bool:
    """Whether these code points lie inside one word, and leave of it only other words or a suffix."""
    first, last = at, at + 1
    while not starts_word[last]:
        last += 1
    if end > last:
        return False
    while not starts_word[first]:
        first -= 1
    whole = structure[_word(words, first, last)]
    has_suffix = last == end + 1 and suffixes[codes[end]]
    left = first == at or (whole == COMPOUND and _word(words, first, at) >= 0)
    right = last == end or has_suffix or (whole == COMPOUND and _word(words, end, last) >= 0)
    return whole != FIXED and left and right


@kernel
def _choose(
    codes: Array,
    in_word: Array,
    starts_word: Array,
    words: trie.Matches,
    names: trie.Matches,
    commonness: Array,
    structure: Array,
    suffixes: Array,
    lenient: bool,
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
            end, word = at + length, _word(words, at, at + length)
            fits = (starts_word[at] and starts_word[end]) or (length >= _MIN_CROSSING_LENGTH and word < 0)
            if length and lenient and not fits and _is_part(codes, at, end, starts_word, words, structure, suffixes):
                fits = word < 0 or commonness[word] >= 0
            if length and fits and not (in_word[codes[end - 1]] and in_word[codes[end]]):
                mentions[0, count], mentions[1, count], mentions[2, count] = at, end, names.node[match]
                mentions[3, count] = word
                count += 1
                at = end - 1
                break
            match = names.shorter[match]
        at += 1
    for mention in range(count):  # Apart, so that the cache misses overlap.
        mentions[3, mention] = commonness[mentions[3, mention]] * (mentions[3, mention] >= 0)
    return mentions[:, :count].copy()


@kernel
def _every(codes: Array, in_word: Array, names: trie.Matches) -> Array:
    """As `_choose`, but all the matches that cut no Latin word, and no commonness."""
    found, count = np.zeros((4, len(names.node)), np.int64), 0
    for at in range(len(codes)):
        match = names.first[at]
        if match >= 0 and at and in_word[codes[at - 1]] and in_word[codes[at]]:
            continue
        while match >= 0:
            end = at + names.length[match]
            if end > at and not (in_word[codes[end - 1]] and in_word[codes[end]]):
                found[0, count], found[1, count], found[2, count] = at, end, names.node[match]
                count += 1
            match = names.shorter[match]
    return found[:, :count].copy()
