"""Finding the graph's names in text."""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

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
_FIRST_HAN = 0x3400
_LAST_HAN = 0x9FFF
_SPACE = ord(" ")
_LONGEST_STRETCH = 32  # A stretch of more code points without Han is no part of a Chinese sentence.
_NO_VARIANT = -1  # A match has this node if the graph has the name only with other capitals or accents.
# Code points are linked in pieces of this many, since each trie takes the other's place in the processor's cache.
_PIECE = 1 << 18
# The rows of an array of found names, which has a column for each.
_START, _END, _NODE, _COMMONNESS = range(4)
# Characters that make a word about the name before them, as in 癫痫病, 糖尿病人 and 南京市.
_SUFFIXES = "病症炎癌瘤痛人者药片丸剂科型性类族省市县区镇村树"


class Mentions(NamedTuple):
    """The names found in a batch of texts, in text order.

    `start` and `end` index the batch's code points, and `name` is the store's number for the name. `commonness` is the
    segmenter's, and 0 for a name that isn't in its dictionary.
    """

    start: Array
    end: Array
    name: Array
    commonness: Array

    @staticmethod
    def none() -> "Mentions":
        return Mentions(*np.empty((4, 0), np.int64))


class MentionFinder:
    """Finds a store's names in texts. `words` are more lines for the dictionary, and `blocked` names never link.

    Unless `lenient` is set, it follows the papers: no alias links, no inflected form, and no name inside a word.
    """

    def __init__(
        self, store: Store, words: tuple[str, ...] = (), blocked: tuple[str, ...] = (), lenient: bool = True
    ) -> None:
        self._store = store
        self._words = words
        self._lenient = lenient
        blocked_nodes = store.nodes(pa.array(blocked, pa.string()))
        self._blocked = np.setdiff1d(blocked_nodes, [_NO_VARIANT])
        function_words = decode(pa.array(ENGLISH_FUNCTION_WORDS.split()))
        self._function_words = trie.look_up(store.name_trie, function_words)

    @cached_property
    def segmenter(self) -> Segmenter:
        return segmenter_with(self._words, self._store.respell)

    def link(self, texts: Texts) -> Mentions:
        """The leftmost longest names in `texts` that start and end on a word boundary.

        A name of three or more characters that the dictionary doesn't know may cross boundaries, since the segmenter
        had no way to keep it whole. A noun may lie inside a word whose other parts are words, or a suffix. No name
        starts or ends inside a Latin word or a number.
        """
        linked, _ = self.search(texts, links=True, matches=False)
        return linked

    def match(self, texts: Texts) -> Mentions:
        """Every name in `texts`, overlapping ones too, whatever the words. At each place the longest comes first.

        An English function word in small letters is left out, whatever the graph says.
        """
        _, matched = self.search(texts, links=False, matches=True)
        return matched

    def search(self, texts: Texts, links: bool, matches: bool) -> tuple[Mentions, Mentions]:
        """What `link` and `match` give, or nothing for one that isn't wanted, from one search for the names."""
        if not links and not matches:
            return Mentions.none(), Mentions.none()
        linked = []
        matched = []
        for start, written in _pieces(texts):
            text = self._store.respell(written)
            names = self._find_allowed(text)
            if links:
                found = self._links_among(names, text)
                linked.append(_placed_in_batch(found, text, start))
            if matches:
                found = self._matches_among(names, text)
                matched.append(_placed_in_batch(found, text, start))
        return self._mentions(linked), self._mentions(matched)

    def passed_over(self, texts: Texts) -> Iterator[tuple[int, int, str]]:
        """The start and end of each name in `texts` that didn't link, and why."""
        linked = self.link(texts)
        linked_spans = list(zip(linked.start.tolist(), linked.end.tolist(), strict=True))
        linked_names = set(zip(linked.start.tolist(), linked.name.tolist(), strict=True))

        text = self._store.respell(texts.codes)
        names = self._find(text)
        starts, found = names.starting_at(np.flatnonzero(names.first >= 0))
        ends = starts + names.length[found]
        nodes = names.node[found]
        cuts_word = _is_inside_word(text.codes, starts) | _is_inside_word(text.codes, ends)
        starts, ends = text.as_written(starts, ends)

        for match in np.lexsort((-ends, starts)):
            start = int(starts[match])
            end = int(ends[match])
            node = nodes[match]
            name = self._store.name_of_node[node]
            overlapping_lengths = [last - first for first, last in linked_spans if first < end and start < last]
            if node == _NO_VARIANT or name & variants.STAND_IN:
                if not cuts_word[match]:  # Else it is no more than some letters of another word.
                    yield start, end, "the graph has it only in capitals, or with other accents"
            elif node in self._blocked:
                yield start, end, "blocked by --block-names"
            elif not self._lenient and name >= ONLY_ALIAS:
                yield start, end, "an alias, which --select first doesn't follow"
            elif not overlapping_lengths:
                yield start, end, "it doesn't start and end on word boundaries"
            elif (start, name & ~ONLY_ALIAS) in linked_names:
                continue
            elif max(overlapping_lengths) > end - start:
                yield start, end, "a longer name has its place"
            else:
                yield start, end, "another name fits the words better"

    def _find_allowed(self, text: Respelt) -> trie.Matches:
        """As `_find`, but a name that may not link has the length 0, so that a shorter one at its place still can."""
        names = self._find(text)
        names.length[names.node == _NO_VARIANT] = 0
        if len(self._blocked):
            names.length[np.isin(names.node, self._blocked)] = 0
        if not self._lenient and self._store.info.aliases:
            names.length[self._store.name_of_node[names.node] >= ONLY_ALIAS] = 0
        return names

    def _find(self, text: Respelt) -> trie.Matches:
        """Every name at every place of `text`; if lenient, in its inflected forms too."""
        if self._lenient:
            return inflections.find(self._find_as_spelt, text)
        return self._find_as_spelt(text)

    def _find_as_spelt(self, text: Respelt) -> trie.Matches:
        """The trie's matches. One that begins a word has the node of the variant meant there, or `_NO_VARIANT`."""
        store = self._store
        names = trie.find(store.name_trie, text.codes)
        starts = np.flatnonzero((names.first >= 0) & (text.codes < UNTAGGED))
        starts = starts[~_is_inside_word(text.codes, starts)]
        if len(starts):
            starts, found = names.starting_at(starts)
            ends = starts + names.length[found]
            forms = names.node[found]
            tags = text.tags(starts, ends)
            in_chinese = _are_in_chinese(text.codes, starts, ends)
            names.node[found] = variants.choose(store.name_trie, store.name_of_node, forms, tags, in_chinese)
        return names

    def _links_among(self, names: trie.Matches, text: Respelt) -> Array:
        """The `names` that `link` gives, as an array of found names."""
        segmenter = self.segmenter
        starts_word, words = segmenter.segment(text.codes)
        found = _choose_links(
            text.codes,
            word_characters(),
            starts_word,
            words,
            names,
            segmenter.commonness,
            segmenter.structure,
            _suffixes(),
            self._lenient,
        )
        everyday = np.flatnonzero(found[_COMMONNESS] < 0)
        is_acronym = variants.is_acronym(self._store.name_trie, found[_NODE, everyday])
        found[_COMMONNESS, everyday[is_acronym]] = 0  # WHO is not the everyday word "who".
        return found

    def _matches_among(self, names: trie.Matches, text: Respelt) -> Array:
        """The `names` that `match` gives, as an array of found names."""
        found = _every_match(text.codes, word_characters(), names)
        if (self._function_words < 0).all():
            return found
        function_words = np.flatnonzero(np.isin(found[_NODE], self._function_words))
        starts = found[_START, function_words]
        has_small_initial = text.codes[starts] == text.written[text.origin[starts]]
        return np.delete(found, function_words[has_small_initial], axis=1)

    def _mentions(self, found_in_pieces: list[Array]) -> Mentions:
        nothing = np.array(Mentions.none())
        starts, ends, nodes, commonness = np.concatenate([nothing, *found_in_pieces], axis=1)
        names = self._store.name_of_node.take(nodes) & ~ONLY_ALIAS
        return Mentions(starts, ends, names, commonness)


def _pieces(texts: Texts) -> Iterator[tuple[int, Array]]:
    """The start and the code points of each piece, which is about `_PIECE` long and holds whole texts."""
    size = len(texts.codes)
    first_texts = np.searchsorted(texts.offsets, np.arange(0, size, _PIECE))
    cuts = np.unique(np.append(texts.offsets[first_texts], size))
    for start, end in pairwise(cuts):
        yield start, texts.codes[start:end]


def _placed_in_batch(found: Array, text: Respelt, start: int) -> Array:
    """`found`, with its starts and ends moved from `text` to the batch, in which `text` was written at `start`."""
    spans = found[_START : _END + 1]
    spans[:] = text.as_written(*np.ascontiguousarray(spans))
    spans += start
    return found


def _is_inside_word(codes: Array, places: Array) -> Array:
    """Whether each place is between two characters of a Latin word. Before the first comes the last, a zero."""
    in_word = word_characters()
    return in_word[codes[places - 1]] & in_word[codes[places]]


@cache
def _suffixes() -> Array:
    """By code point: whether it is one of `_SUFFIXES`."""
    table = np.zeros(CODE_POINTS, np.bool_)
    table[list(map(ord, _SUFFIXES))] = True
    return table


@kernel
def _are_in_chinese(codes: Array, starts: Array, ends: Array) -> Array:
    """Whether each span is part of a short stretch without Han, of up to two words, that has Han on either side.

    Each text of `codes` ends in a zero, and before the first code point comes the last.
    """
    in_chinese = np.zeros(len(starts), np.bool_)
    for span in range(len(starts)):
        low = starts[span]
        high = ends[span]
        while 0 < codes[low - 1] < _FIRST_HAN and high - low <= _LONGEST_STRETCH:
            low -= 1
        while 0 < codes[high] < _FIRST_HAN and high - low <= _LONGEST_STRETCH:
            high += 1
        if _FIRST_HAN <= codes[low - 1] <= _LAST_HAN or _FIRST_HAN <= codes[high] <= _LAST_HAN:
            spaces = 0
            for at in range(low + 1, high - 1):
                spaces += codes[at] == _SPACE and not starts[span] <= at < ends[span]
            in_chinese[span] = spaces <= 1 and high - low <= _LONGEST_STRETCH
    return in_chinese


@kernel
def _word_node(words: trie.Matches, start: int, end: int) -> int:
    """The dictionary's node for these code points, or -1."""
    word = words.first[start]
    while word >= 0 and words.length[word] != end - start:
        word = words.shorter[word]
    return words.node[word] if word >= 0 else -1


@kernel
def _is_part(
    codes: Array, start: int, end: int, starts_word: Array, words: trie.Matches, structure: Array, suffixes: Array
) -> bool:
    """Whether these code points lie inside one word, and leave of it only other words or a suffix."""
    word_end = start + 1
    while not starts_word[word_end]:
        word_end += 1
    if end > word_end:
        return False
    word_start = start
    while not starts_word[word_start]:
        word_start -= 1
    whole = structure[_word_node(words, word_start, word_end)]
    has_suffix = word_end == end + 1 and suffixes[codes[end]]
    left_fits = word_start == start or (whole == COMPOUND and _word_node(words, word_start, start) >= 0)
    right_fits = word_end == end or has_suffix or (whole == COMPOUND and _word_node(words, end, word_end) >= 0)
    return whole != FIXED and left_fits and right_fits


@kernel
def _choose_links(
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
    `starts_word` its boundaries, and `names` the graph's matches. `commonness` and `structure` are the segmenter's.
    """
    found = np.empty((4, len(codes)), np.int64)
    count = 0
    at = 0
    while at < len(codes):
        match = names.first[at]
        if match >= 0 and at and in_word[codes[at - 1]] and in_word[codes[at]]:
            match = -1
        while match >= 0:
            length = names.length[match]
            end = at + length
            word = _word_node(words, at, end)
            fits = (starts_word[at] and starts_word[end]) or (length >= _MIN_CROSSING_LENGTH and word < 0)
            if length and lenient and not fits and _is_part(codes, at, end, starts_word, words, structure, suffixes):
                fits = word < 0 or commonness[word] >= 0
            if length and fits and not (in_word[codes[end - 1]] and in_word[codes[end]]):
                found[_START, count] = at
                found[_END, count] = end
                found[_NODE, count] = names.node[match]
                found[_COMMONNESS, count] = word
                count += 1
                at = end - 1
                break
            match = names.shorter[match]
        at += 1
    # Each word's commonness is looked up in a loop of its own, so that the cache misses overlap.
    for mention in range(count):
        node = found[_COMMONNESS, mention]
        found[_COMMONNESS, mention] = commonness[node] * (node >= 0)
    return found[:, :count].copy()


@kernel
def _every_match(codes: Array, in_word: Array, names: trie.Matches) -> Array:
    """As `_choose_links`, but all the matches that cut no Latin word, and no commonness."""
    found = np.zeros((4, len(names.node)), np.int64)
    count = 0
    for at in range(len(codes)):
        match = names.first[at]
        if match >= 0 and at and in_word[codes[at - 1]] and in_word[codes[at]]:
            continue
        while match >= 0:
            end = at + names.length[match]
            if end > at and not (in_word[codes[end - 1]] and in_word[codes[end]]):
                found[_START, count] = at
                found[_END, count] = end
                found[_NODE, count] = names.node[match]
                count += 1
            match = names.shorter[match]
    return found[:, :count].copy()
