"""The pieces by which texts are compared for likeness, whatever the order of their words.

A word that is written with spaces gives its character trigrams, and its first letters, which hold its stem: "dystonic"
is then nearer to "dystonia" than to "myotonic". Han characters and the like give themselves and their pairs.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.scripts import unspaced_characters, word_characters
from kg.spelling import respell
from kg.support.ragged import Array
from kg.text import decode

_BITS = 20
GRAMS = 1 << _BITS  # Each is hashed to a number below this.
_STEMS = (4, 5)  # Letters.
_ENGLISH_ENDING, _BRITISH_VOWEL = r"(?i)([a-z]{3})['’]?s\b|[ao](e)", r"\1\2"
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def grams_of(texts: pa.Array) -> tuple[Array, Array]:
    """Each text's distinct grams, in order, and the offsets of each text's."""
    written = decode(pc.replace_substring_regex(texts, _ENGLISH_ENDING, _BRITISH_VOWEL))
    respelt = respell(written.codes)
    codes = np.concatenate([[0], respelt.codes, np.zeros(max(_STEMS))]).astype(np.uint64)
    letters, signs = codes * word_characters()[codes], codes * unspaced_characters()[codes]
    in_word, unspaced = np.flatnonzero(letters), np.flatnonzero(signs)
    starts, paired = in_word[letters[in_word - 1] == 0], unspaced[signs[unspaced + 1] > 0]
    found = [
        (in_word, _hashed(letters[in_word - 1], letters[in_word], letters[in_word + 1])),
        (unspaced, _hashed(signs[unspaced])),
        (paired, _hashed(signs[paired], signs[paired + 1])),
    ]
    for size in _STEMS:
        stems = letters[starts + np.arange(size)[:, None]]
        found.append((starts, _hashed(*stems * np.logical_and.accumulate(stems > 0))))
    places, grams = (np.concatenate(parts) for parts in zip(*found, strict=True))
    owners = np.repeat(np.arange(len(texts)), np.diff(respelt.offsets(written)))
    keys = np.sort(owners[places - 1] << _BITS | grams)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return (keys & GRAMS - 1).astype(np.int32), np.searchsorted(keys, np.arange(len(texts) + 1) << _BITS)


def _hashed(*columns: Array) -> Array:
    state = np.full(len(columns[0]), len(columns), np.uint64)
    for column in columns:
        state = (state ^ state >> np.uint64(29) ^ column << np.uint64(8)) * _MIXER
    return (state >> np.uint64(64 - _BITS)).astype(np.int64)
