"""Word boundaries by jieba's dictionary and its best-path rule (`HMM=False`), over a batch of code points."""

import importlib.util
import math
import re
import string
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import DTypeLike

from kg import trie
from kg.kernels import kernel, prefetch
from kg.ragged import Array
from kg.spelling import Speller, respell
from kg.text import decode, to_string

_BLOCK_CODES = 0x9FD6  # No code point from here on is in one of jieba's blocks.
_ADDED_COUNT = 100_000  # A user's word that is given no count is common enough to be kept whole.
_EVERYDAY_COUNT = 500
# Nouns and names of all kinds, verbs and adjectives used as nouns, abbreviations, and words for times such as 唐朝.
_NOUN_TAGS = ("n", "ng", "nr", "ns", "nt", "nz", "vn", "an", "j", "t")
ENGLISH_FUNCTION_WORDS = (
    "about after all also am an and any are as at be been but by can did do does for from get had has have he her him "
    "his how if in into is it its many me more most much my no not of on one or our out she so some than that the "
    "their them then there these they this to up was we were what when where which who why will with would you your"
)
# A word is a compound of its parts, a name or idiom that is more than its parts, or one that the user wants whole.
COMPOUND, PROPER, FIXED = range(3)
_PROPER_TAGS = ("nr", "ns", "i")
_OUTSIDE = 1.0  # This weight marks a character outside jieba's blocks. No log probability is positive.
_AHEAD = 32  # Weights are prefetched this many matches ahead.
# A word, and maybe a count and a tag. A long tag needs a count or a Han word before it, or the last word of a phrase
# would be taken for one.
_DICTIONARY_LINE = re.compile(
    r"(?s)(.+?)(?:\s+([0-9]{1,12}))?(?:(?:(?<![a-zA-Z\s])|(?=\s+[a-z]{1,4}$))\s+([A-Za-z_]+))?"
)


class Segmentation(NamedTuple):
    starts_word: Array
    words: trie.Matches  # Every dictionary word of two or more characters in the text, on the best path or not.


def read_dictionary() -> pa.Table:
    """jieba's dictionary: `word`, `count` and part-of-speech `tag`."""
    # jieba is located, not imported: importing it sets up logging, and using it trusts a cache in the temporary folder.
    spec = importlib.util.find_spec("jieba")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'jieba'", name="jieba")
    return pyarrow.csv.read_csv(
        Path(spec.origin).with_name("dict.txt"),
        pyarrow.csv.ReadOptions(column_names=["word", "count", "tag"], use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
    ).combine_chunks()


class Word(NamedTuple):
    """A line of a dictionary in jieba's format."""

    word: str
    frequency: int | None = None
    tag: str = "n"

    @staticmethod
    def parse(line: str) -> "Word":
        line = line.strip()
        match = _DICTIONARY_LINE.fullmatch(line)
        if not match:
            return Word("")
        word, count, tag = match.groups()
        if tag and not tag.islower() and word[-1].isascii():
            return Word(line)  # jieba's tags are in small letters, so "Tab 60 Max" is a word.
        frequency = int(count) if count else None
        return Word(word, frequency, tag or "n")


class Segmenter:
    """Cuts texts into words, by jieba's dictionary and the user's `added` lines, which win over jieba's.

    `spell` gives the added words the form that the texts will have. `words` is the trie of all words of two or more
    characters, and three arrays describe each of its nodes:

    - `commonness` is the bit length of the word's count, and negative for an everyday word that is no noun;
    - `structure` is `COMPOUND`, `PROPER` or `FIXED`;
    - `is_noun` goes by the word's tag.
    """

    def __init__(self, added: tuple[str, ...], spell: Speller) -> None:
        jieba_words = read_dictionary()
        english = [Word(word, _EVERYDAY_COUNT, "u") for word in ENGLISH_FUNCTION_WORDS.split()]
        added_words = _as_table([*english, *map(Word.parse, added)], spell)
        dictionary = pa.concat_tables([jieba_words, added_words]).combine_chunks()
        words = pc.ascii_lower(dictionary["word"].chunk(0))
        is_single = pc.utf8_length(words).to_numpy() == 1
        is_longer = ~is_single

        # math.log, as jieba has it: numpy's can differ in the last bit, and so break a tie the other way.
        self._unknown = -math.log(pc.sum(jieba_words["count"]).as_py())
        distinct = pc.dictionary_encode(dictionary["count"].chunk(0))
        logs = [math.log(count) if count else -np.inf for count in distinct.dictionary.to_pylist()]
        self._logs = np.array(logs) + self._unknown
        log_numbers = distinct.indices.to_numpy()

        # Respelling makes a hyphen a space, which would otherwise end the block inside an added word.
        joins_spaces = spell is respell and pc.any(pc.match_substring(added_words["word"], " ")).as_py()
        single_weights = self._logs[log_numbers[is_single]]
        self._singles = _weights_of_characters(words.filter(is_single), single_weights, joins_spaces)

        longer = decode(words.filter(is_longer))
        self.words = np.zeros(trie.size_for(2 * trie.count_nodes(longer)), np.int64)  # A sparse trie collides less.
        nodes = trie.insert(self.words, longer)

        def by_node(by_word: Array, dtype: DTypeLike) -> Array:
            table = np.zeros(len(self.words), dtype)
            table[nodes] = by_word[is_longer]
            return table

        is_noun, is_proper = _nouns_and_proper_words(dictionary["tag"])
        is_from_jieba = np.arange(len(dictionary)) < len(jieba_words)
        counts = dictionary["count"].to_numpy()
        _, bits = np.frexp(counts)
        smallest_type = np.min_scalar_type(max(len(logs), 256))  # More of a small table fits the processor's cache.
        self._log_of_node = by_node(log_numbers, smallest_type)
        self.commonness = by_node(np.where(is_noun | (counts < _EVERYDAY_COUNT), bits, -bits), np.int8)
        self.structure = by_node(np.where(is_from_jieba, PROPER * is_proper, FIXED), np.int8)
        self.is_noun = by_node(is_noun, np.bool_)

    def segment(self, codes: Array) -> Segmentation:
        """Segment respelt `codes`, which end in a zero. Latin letters stay single: linking has a rule for them."""
        words = trie.find(self.words, codes)
        weights = _weights_of(words.node, self._log_of_node, self._logs)
        starts_word = _best_path(codes, self._singles, self._unknown, weights, words.first, words.shorter, words.length)
        return Segmentation(starts_word, words)


@lru_cache(maxsize=2)
def segmenter_with(added: tuple[str, ...], spell: Speller = respell) -> Segmenter:
    return Segmenter(added, spell)


def _as_table(words: list[Word], spell: Speller) -> pa.Table:
    """The `words`, respelt, in the columns of `read_dictionary`."""
    words = [word for word in words if "\0" not in word.word]
    written = decode(pa.array([word.word for word in words]))
    respelt = to_string(spell(written.codes).codes).split("\0")[:-1]
    counts = [_ADDED_COUNT if word.frequency is None else word.frequency for word in words]
    table = pa.table({"word": respelt, "count": counts, "tag": [word.tag for word in words]})
    return table.filter(pc.not_equal(table["word"], ""))


def _weights_of_characters(single_words: pa.Array, weights: Array, joins_spaces: bool) -> Array:
    """The `singles` of `_best_path`, from the words of one character and their `weights`.

    With `joins_spaces`, a space doesn't end a block.
    """
    in_block = string.ascii_lowercase + string.digits + "+#&._%-"
    if joins_spaces:
        in_block += " "
    singles = np.full(_BLOCK_CODES + 1, _OUTSIDE)
    singles[0x4E00:_BLOCK_CODES] = -np.inf
    singles[list(map(ord, in_block))] = -np.inf
    codes = np.minimum(decode(single_words).codes[::2], _BLOCK_CODES)
    singles[codes] = np.where(singles[codes] == _OUTSIDE, _OUTSIDE, weights)
    return singles


def _nouns_and_proper_words(tags: pa.ChunkedArray) -> tuple[Array, Array]:
    """Whether each of the dictionary's `tags` is a noun's, and whether it is that of a name or an idiom."""
    prefixes = pc.utf8_slice_codeunits(tags, 0, 2)
    is_users_tag = pc.utf8_length(tags).to_numpy() > 4  # A user's own tag, such as disease, is a noun's.
    is_noun = pc.is_in(prefixes, pa.array(_NOUN_TAGS)).to_numpy() | is_users_tag
    is_proper = pc.is_in(prefixes, pa.array(_PROPER_TAGS)).to_numpy()
    return is_noun, is_proper


@kernel
def _weights_of(nodes: Array, log_of_node: Array, logs: Array) -> Array:
    """The log probability of the word at each of `nodes`."""
    weights = np.empty(len(nodes))
    for match in range(len(nodes)):
        prefetch(log_of_node, nodes[min(match + _AHEAD, len(nodes) - 1)])
        weights[match] = logs[log_of_node[np.uint32(nodes[match])]]
    return weights


@kernel
def _best_path(
    codes: Array, singles: Array, unknown: float, weights: Array, first: Array, shorter: Array, length: Array
) -> Array:
    """Whether a word of the likeliest segmentation starts at each position.

    jieba solves each block of Han and ASCII characters by itself, from its end, and gives a tie to the longer word.
    `singles` has each character's log probability as a word (-inf if it is none, `_OUTSIDE` if it ends a block), and
    `unknown` stands in where no word starts. The last three arrays are the `Matches`, and `weights` goes with them.
    """
    score = np.empty(len(codes))
    step = np.empty(len(codes), np.uint32)
    block_end = len(codes)
    following = 0.0  # This is the score from the next position to the block's end.
    for at in range(len(codes) - 1, -1, -1):
        single = singles[min(codes[at], _BLOCK_CODES)]
        if single == _OUTSIDE:
            block_end = at
        best = single + following
        best_step = 1
        match = first[at]
        while match >= 0:
            end = at + length[match]
            candidate = weights[match] + score[end] if end <= block_end else -np.inf
            wins = (candidate > best) | ((candidate == best) & (best_step == 1) & (candidate > -np.inf))
            if wins:
                best = candidate
                best_step = length[match]
            match = shorter[match]
        if best == -np.inf:
            best = unknown + following
        following = 0.0 if single == _OUTSIDE else best
        score[at] = following
        step[at] = best_step

    starts_word = np.empty(len(codes), np.bool_)
    next_start = 0
    for at in range(len(codes)):
        starts_word[at] = at == next_start
        next_start += step[at] * starts_word[at]
    return starts_word
