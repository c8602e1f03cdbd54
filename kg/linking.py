"""Finding the graph's names in text."""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg import inflections, trie, variants
from kg.kernels import kernel
from kg.ragged import Array
from kg.scripts import CODE_POINTS, word_characters
from kg.segmenting import COMPOUND, ENGLISH_FUNCTION_WORDS, FIXED, Segmenter, segmenter_with
from kg.spelling import UNTAGGED, Respelt
from kg.store import ONLY_ALIAS, Store
from kg.text import Texts, decode

_MIN_CROSSING_LENGTH = 3
_FIRST_HAN, _LAST_HAN, _SPACE = 0x3400, 0x9FFF, ord(" ")
_LONGEST_STRETCH = 32  # Code points.
_NO_VARIANT = -1  # In place of a node.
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


class MentionFinder:
    """`words` are lines for the dictionary, and `blocked` names never link.

    Unless `lenient` is set, it follows the papers: no alias links, no inflected form, and no name inside a word.
    """

    def __init__(
        self, store: Store, words: tuple[str, ...] = (), blocked: tuple[str, ...] = (), lenient: bool = True
    ) -> None:
        self._store, self._words, self._lenient = store, words, lenient
        self._blocked = np.setdiff1d(store.nodes(pa.array(blocked, pa.string())), [_NO_VARIANT])
        self._function_words = trie.look_up(store.name_trie, decode(pa.array(ENGLISH_FUNCTION_WORDS.split())))

    def link(self, texts: Texts) -> Mentions:
        """The leftmost longest names in `texts` that start and end on a word boundary.

        A name of three or more characters that the dictionary doesn't know may cross boundaries, since the segmenter
        had no way to keep it whole. A noun may lie inside a word whose other parts are words, or a suffix. No name
        starts or ends inside a Latin word or a number.
        """
        return self.search(texts, links=True, matches=False)[0]

    def match(self, texts: Texts) -> Mentions:
        """Every name in `texts`, overlapping ones too, whatever the words. Longest first at each place.

        An English function word in small letters is left out, whatever the graph says.
        """
        return self.search(texts, links=False, matches=True)[1]

    def search(self, texts: Texts, links: bool, matches: bool) -> tuple[Mentions, Mentions]:
        """What `link` and `match` give, or nothing for one that isn't wanted, from one search for the names."""
        linked, matched = [], []
        for start, written in _pieces(texts) if links or matches else ():
            text = self._store.respell(written)
            names = self._names_in(text)
            if links:
                linked.append(_placed(self._links_among(names, text), text, start))
            if matches:
                matched.append(_placed(self._matches_among(names, text), text, start))
        return self._mentions(linked), self._mentions(matched)

    def passed_over(self, texts: Texts) -> Iterator[tuple[int, int, str]]:
        """The start and end of each name in `texts` that didn't link, and why."""
        text, linked = self._store.respell(texts.codes), self.link(texts)
        spans = list(zip(linked.start.tolist(), linked.end.tolist(), strict=True))
        taken = set(zip(linked.start.tolist(), linked.name.tolist(), strict=True))
        names = self._find(text)
        starts, found = names.starting_at(np.flatnonzero(names.first >= 0))
        ends, nodes = starts + names.length[found], names.node[found]
        cuts_word = _is_inside_word(text.codes, starts) | _is_inside_word(text.codes, ends)
        starts, ends = text.as_written(starts, ends)
        for match in np.lexsort((-ends, starts)):
            start, end, node = int(starts[match]), int(ends[match]), nodes[match]
            name = self._store.name_of_node[node]
            overlapping = [last - first for first, last in spans if first < end and start < last]
            if node == _NO_VARIANT or name & variants.STAND_IN:
                if not cuts_word[match]:  # Else it is no more than some letters of another word.
                    yield start, end, "the graph has it only in capitals, or with other accents"
            elif node in self._blocked:
                yield start, end, "blocked by --block-names"
            elif not self._lenient and name >= ONLY_ALIAS:
                yield start, end, "an alias, which --select first doesn't follow"
            elif not overlapping:
                yield start, end, "it doesn't start and end on word boundaries"
            elif (start, name & ~ONLY_ALIAS) not in taken:
                longer = max(overlapping) > end - start
                yield start, end, "a longer name has its place" if longer else "another name fits the words better"

    @cached_property
    def segmenter(self) -> Segmenter:
        return segmenter_with(self._words, self._store.respell)

    def _find(self, text: Respelt) -> trie.Matches:
        return inflections.find(self._find_as_spelt, text) if self._lenient else self._find_as_spelt(text)

    def _find_as_spelt(self, text: Respelt) -> trie.Matches:
        """A match that begins a word has the node of the variant that is meant there, or `_NO_VARIANT`."""
        store = self._store
        names = trie.find(store.name_trie, text.codes)
        starts = np.flatnonzero((names.first >= 0) & (text.codes < UNTAGGED))
        if len(starts := starts[~_is_inside_word(text.codes, starts)]):
            starts, found = names.starting_at(starts)
            ends, forms = starts + names.length[found], names.node[found]
            tags, in_chinese = text.tags(starts, ends), _are_in_chinese(text.codes, starts, ends)
            names.node[found] = variants.choose(store.name_trie, store.name_of_node, forms, tags, in_chinese)
        return names

    def _names_in(self, text: Respelt) -> trie.Matches:
        """A name that may not link gets the length 0, so that a shorter one at its place still can."""
        names = self._find(text)
        names.length[names.node == _NO_VARIANT] = 0
        if len(self._blocked):
            names.length[np.isin(names.node, self._blocked)] = 0
        if not self._lenient and self._store.info.aliases:
            names.length[self._store.name_of_node[names.node] >= ONLY_ALIAS] = 0
        return names

    def _links_among(self, names: trie.Matches, text: Respelt) -> Array:
        words = self.segmenter
        tables: tuple[Any, ...] = (words.commonness, words.structure, _suffixes(), self._lenient)
        found = _choose(text.codes, word_characters(), *words.segment(text.codes), names, *tables)
        _, _, nodes, commonness = found
        everyday = np.flatnonzero(commonness < 0)
        commonness[everyday[variants.is_acronym(self._store.name_trie, nodes[everyday])]] = 0  # WHO is not "who".
        return found

    def _matches_among(self, names: trie.Matches, text: Respelt) -> Array:
        found = _every(text.codes, word_characters(), names)
        if (self._function_words < 0).all():
            return found
        listed = np.flatnonzero(np.isin(found[2], self._function_words))
        initials = found[0, listed]
        return np.delete(found, listed[text.codes[initials] == text.written[text.origin[initials]]], axis=1)

    def _mentions(self, found: list[Array]) -> Mentions:
        starts, ends, nodes, commonness = np.concatenate([np.array(Mentions.none()), *found], axis=1)
        return Mentions(starts, ends, self._store.name_of_node.take(nodes) & ~ONLY_ALIAS, commonness)


def _placed(found: Array, text: Respelt, start: int) -> Array:
    """`found`, with its starts and ends moved from `text` to the batch, in which `text` was written at `start`."""
    found[:2] = text.as_written(*np.ascontiguousarray(found[:2]))
    found[:2] += start
    return found


def _is_inside_word(codes: Array, places: Array) -> Array:
    """Before the first code point comes the last, which is a zero."""
    return word_characters()[codes[places - 1]] & word_characters()[codes[places]]


def _pieces(texts: Texts) -> Iterator[tuple[int, Array]]:
    cuts = texts.offsets[np.searchsorted(texts.offsets, np.arange(0, len(texts.codes), _PIECE))]
    return ((start, texts.codes[start:end]) for start, end in pairwise(np.unique(np.append(cuts, len(texts.codes)))))


@cache
def _suffixes() -> Array:
    table = np.zeros(CODE_POINTS, np.bool_)
    table[list(map(ord, _SUFFIXES))] = True
    return table


@kernel
def _are_in_chinese(codes: Array, starts: Array, ends: Array) -> Array:
    """Whether each span is part of a short stretch without Han, of up to two words, that has Han on either side.

    Each text of `codes` ends in a zero, and before the first code point comes the last.
    """
    result = np.zeros(len(starts), np.bool_)
    for span in range(len(starts)):
        low, high = starts[span], ends[span]
        while 0 < codes[low - 1] < _FIRST_HAN and high - low <= _LONGEST_STRETCH:
            low -= 1
        while 0 < codes[high] < _FIRST_HAN and high - low <= _LONGEST_STRETCH:
            high += 1
        if _FIRST_HAN <= codes[low - 1] <= _LAST_HAN or _FIRST_HAN <= codes[high] <= _LAST_HAN:
            spaces = 0
            for at in range(low + 1, high - 1):
                spaces += codes[at] == _SPACE and not starts[span] <= at < ends[span]
            result[span] = spaces <= 1 and high - low <= _LONGEST_STRETCH
    return result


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
