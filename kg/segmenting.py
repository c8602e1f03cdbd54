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

from kg import trie
from kg.kernels import kernel, prefetch
from kg.ragged import Array
from kg.spelling import Speller, respell
from kg.text import decode

_BLOCK_CODES = 0x9FD6  # No code point from here on is in one of jieba's blocks.
_ADDED_COUNT = 100_000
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
_OUTSIDE = 1.0  # No log probability is positive.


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
        """A long tag needs a count or a Han word before it, or the last word of a phrase would be taken for one."""
        tag = r"(?:(?:(?<![a-zA-Z\s])|(?=\s+[a-z]{1,4}$))\s+([A-Za-z_]+))?"
        match = re.fullmatch(r"(?s)(.+?)(?:\s+([0-9]{1,12}))?" + tag, line.strip())
        if match and match[3] and not match[3].islower() and match[1][-1].isascii():
            return Word(line.strip())  # jieba's tags are in small letters, so "Tab 60 Max" is a word.
        return Word(match[1], int(match[2]) if match[2] else None, match[3] or "n") if match else Word("")


class Segmenter:
    """The user's `added` lines win over jieba's, and `spell` gives them the form that the texts will have.

    `commonness` has, by trie node, the bit length of a word's count: negative for an everyday word that is no noun.
    `structure` has `COMPOUND`, `PROPER` or `FIXED`.
    """

    def __init__(self, added: tuple[str, ...], spell: Speller) -> None:
        dictionary = read_dictionary()
        self._unknown = -math.log(pc.sum(dictionary["count"]).as_py())
        english = [Word(word, _EVERYDAY_COUNT, "u") for word in ENGLISH_FUNCTION_WORDS.split()]
        jiebas, others = len(dictionary), _as_table([*english, *map(Word.parse, added)], spell)
        dictionary = pa.concat_tables([dictionary, others]).combine_chunks()
        words, counts = pc.ascii_lower(dictionary["word"].chunk(0)), dictionary["count"].to_numpy()
        # math.log, as jieba has it: numpy's can differ in the last bit, and so break a tie the other way.
        distinct = pc.dictionary_encode(dictionary["count"].chunk(0))
        logs = [math.log(count) + self._unknown if count else -np.inf for count in distinct.dictionary.to_pylist()]
        self._logs, weight_numbers = np.array(logs), distinct.indices.to_numpy()
        weights = self._logs[weight_numbers]
        is_single = pc.utf8_length(words).to_numpy() == 1

        self._singles = np.full(_BLOCK_CODES + 1, _OUTSIDE)
        self._singles[0x4E00:_BLOCK_CODES] = -np.inf
        self._singles[[ord(character) for character in string.ascii_lowercase + string.digits + "+#&._%-"]] = -np.inf
        if spell is respell and pc.any(pc.match_substring(others["word"], " ")).as_py():
            self._singles[ord(" ")] = -np.inf  # A hyphen has become a space, which would end the block inside the word.
        singles = np.minimum(decode(words.filter(is_single)).codes[::2], _BLOCK_CODES)
        self._singles[singles] = np.where(self._singles[singles] == _OUTSIDE, _OUTSIDE, weights[is_single])

        longer = decode(words.filter(~is_single))
        self.words = np.zeros(trie.size_for(2 * trie.count_nodes(longer)), np.int64)  # Sparse, for fewer collisions.
        nodes = trie.insert(self.words, longer)
        self._log_of_node = np.zeros(len(self.words), np.min_scalar_type(max(len(logs), 256)))  # Small, for the cache.
        self._log_of_node[nodes] = weight_numbers[~is_single]
        self.commonness = np.zeros(len(self.words), np.int8)
        tags = pc.utf8_slice_codeunits(dictionary["tag"], 0, 2)
        is_noun, is_proper = (pc.is_in(tags, pa.array(wanted)).to_numpy() for wanted in (_NOUN_TAGS, _PROPER_TAGS))
        is_noun = is_noun | (pc.utf8_length(dictionary["tag"]).to_numpy() > 4)  # A user's own tag, such as disease.
        self.structure = np.zeros(len(self.words), np.int8)
        self.structure[nodes] = np.where(np.arange(len(tags)) < jiebas, PROPER * is_proper, FIXED)[~is_single]
        self.is_noun = np.zeros(len(self.words), np.bool_)
        self.is_noun[nodes] = is_noun[~is_single]
        bits = np.frexp(counts)[1]
        self.commonness[nodes] = np.where(is_noun | (counts < _EVERYDAY_COUNT), bits, -bits)[~is_single]

    def segment(self, codes: Array) -> Segmentation:
        """Segment respelt `codes`, which end in a zero. Latin letters stay single: linking has a rule for them."""
        words = trie.find(self.words, codes)
        weights = _weights_of(words.node, self._log_of_node, self._logs)
        return Segmentation(_best_path(codes, self._singles, self._unknown, weights, *words[:3]), words)


@lru_cache(maxsize=2)
def segmenter_with(added: tuple[str, ...], spell: Speller = respell) -> Segmenter:
    return Segmenter(added, spell)


def _as_table(words: list[Word], spell: Speller) -> pa.Table:
    """A word given no count is common enough to be kept whole."""
    words = [word for word in words if "\0" not in word.word]
    respelt = (
        spell(decode(pa.array([word.word for word in words])).codes).codes.tobytes().decode("utf-32-le").split("\0")
    )
    counts = [_ADDED_COUNT if word.frequency is None else word.frequency for word in words]
    table = pa.table({"word": respelt[:-1], "count": counts, "tag": [word.tag for word in words]})
    return table.filter(pc.not_equal(table["word"], ""))


@kernel
def _weights_of(nodes: Array, log_of_node: Array, logs: Array) -> Array:
    weights = np.empty(len(nodes))
    for match in range(len(nodes)):
        prefetch(log_of_node, nodes[min(match + 32, len(nodes) - 1)])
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
    block_end, following = len(codes), 0.0
    for at in range(len(codes) - 1, -1, -1):
        single = singles[min(codes[at], _BLOCK_CODES)]
        block_end = at if single == _OUTSIDE else block_end
        best, best_step = single + following, 1
        match = first[at]
        while match >= 0:
            end = at + length[match]
            candidate = weights[match] + score[end] if end <= block_end else -np.inf
            wins = (candidate > best) | ((candidate == best) & (best_step == 1) & (candidate > -np.inf))
            best, best_step = (candidate if wins else best), (length[match] if wins else best_step)
            match = shorter[match]
        best = unknown + following if best == -np.inf else best
        following = 0.0 if single == _OUTSIDE else best
        score[at], step[at] = following, best_step
    starts_word = np.empty(len(codes), np.bool_)
    next_start = 0
    for at in range(len(codes)):
        starts_word[at] = at == next_start
        next_start += step[at] * starts_word[at]
    return starts_word
