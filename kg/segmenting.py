"""Word boundaries by jieba's dictionary and its best-path rule (`HMM=False`), over a batch of code points."""

import importlib.util
import math
import string
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kg import trie
from kg.arrays import Array
from kg.compiled import kernel
from kg.text import decode

_BLOCK_CODES = 0x9FD6  # No code point from here on is in one of jieba's blocks.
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


class Segmenter:
    def __init__(self) -> None:
        dictionary = read_dictionary()
        words, counts = dictionary["word"].chunk(0), dictionary["count"].to_numpy()
        self._unknown = -math.log(counts.sum())
        # math.log, as jieba has it: numpy's can differ in the last bit, and so break a tie the other way.
        distinct = pc.dictionary_encode(dictionary["count"].chunk(0))
        logs = np.array([math.log(count) + self._unknown for count in distinct.dictionary.to_pylist()])
        weights = logs[distinct.indices.to_numpy()]
        is_single = pc.utf8_length(words).to_numpy() == 1

        self._singles = np.full(_BLOCK_CODES + 1, _OUTSIDE)
        self._singles[0x4E00:_BLOCK_CODES] = -np.inf
        self._singles[[ord(character) for character in string.ascii_lowercase + string.digits + "+#&._%-"]] = -np.inf
        singles = np.minimum(decode(words.filter(is_single)).codes[::2], _BLOCK_CODES)
        self._singles[singles] = np.where(self._singles[singles] == _OUTSIDE, _OUTSIDE, weights[is_single])

        longer = decode(words.filter(~is_single)).folded()
        self._trie = np.zeros(trie.size_for(2 * trie.count_nodes(longer)), np.int64)  # Sparse, for fewer collisions.
        self._weights = np.zeros(len(self._trie))
        self._weights[trie.insert(self._trie, longer)] = weights[~is_single]

    def segment(self, codes: Array) -> Segmentation:
        """Segment folded `codes`, which end in a zero. Latin letters stay single: linking has its own rule for them."""
        words = trie.find(self._trie, codes)
        weights = self._weights.take(words.node)
        return Segmentation(_best_path(codes, self._singles, self._unknown, weights, *words[:3]), words)


@cache
def default_segmenter() -> Segmenter:
    return Segmenter()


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
            wins = (candidate > best) | ((candidate == best) & (best_step == 1) & (end <= block_end))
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
