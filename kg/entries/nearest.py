"""The names that are nearest to a span: by the cosine of their grams, each weighted by how rare it is (TF-IDF).

The pieces by which texts are compared for likeness, whatever the order of their words.

A word that is written with spaces gives its character trigrams, and its first letters, which hold its stem: "dystonic"
is then nearer to "dystonia" than to "myotonic". Han characters and the like give themselves and their pairs.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array, offsets_of
from kg.scripts import unspaced_characters, word_characters
from kg.spelling import respell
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


# A span's rarest grams find its candidates, until they have led to so many names. That bounds its cost in any graph.
_NAMES_VISITED = 8_000
_CANDIDATES = 32
_SPANS_AT_ONCE, _NAMES_AT_ONCE = 64, 1 << 16


class NameVectors:
    """Name `n` has the `grams` from `offsets[n]` to `offsets[n + 1]`. `weights` are by default those of these names."""

    def __init__(self, grams: Array, offsets: Array, weights: Array | None = None) -> None:
        self.grams, self.offsets = grams, offsets
        self._by_name = _matrix(np.ones(len(grams), np.int8), grams, offsets)
        self._by_gram = self._by_name.T.tocsr()
        self._counts = np.diff(self._by_gram.indptr)
        self.weights = (1 + np.log(len(offsets) / (1 + self._counts), dtype=np.float32)) ** 2
        self.weights = self.weights if weights is None else weights
        parts = (self._by_name[at : at + _NAMES_AT_ONCE] for at in range(0, len(offsets), _NAMES_AT_ONCE))
        self._lengths = np.sqrt(np.concatenate([part @ self.weights for part in parts]))

    @staticmethod
    def of(batches: Iterable[pa.Array], weights: Array | None = None) -> "NameVectors":
        grams, offsets = zip(*map(grams_of, batches), strict=True)
        sizes = np.concatenate(list(map(np.diff, offsets)))
        return NameVectors(np.concatenate(grams), offsets_of(sizes), weights)

    def nearest(self, spans: pa.Array, least: float) -> Iterator[list[tuple[int, float]]]:
        """For each span, some names' numbers with their cosines, which are at `least` so high."""
        for start in range(0, len(spans), _SPANS_AT_ONCE):
            grams, offsets = grams_of(spans[start : start + _SPANS_AT_ONCE])
            asked = _matrix(self.weights[grams], grams, offsets)
            names = list(self._candidates(grams, offsets))
            span = np.repeat(np.arange(len(names)), [len(found) for found in names])
            name = np.concatenate(names)
            shared = asked[span].multiply(self._by_name[name]).sum(axis=1)
            cosines = shared / (np.sqrt(asked.sum(axis=1))[span] * self._lengths[name])
            span, name, cosines = (values[cosines >= least] for values in (span, name, cosines.round(5)))
            pairs = list(zip(name.tolist(), cosines.tolist(), strict=True))
            yield from (pairs[low:high] for low, high in pairwise(np.searchsorted(span, np.arange(len(names) + 1))))

    def _candidates(self, grams: Array, offsets: Array) -> Iterator[Array]:
        span = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        grams = grams[np.lexsort((self._counts[grams], span))]
        before = offsets_of(self._counts[grams])
        is_used = before[:-1] - before[offsets[span]] < _NAMES_VISITED
        bounds, grams = np.searchsorted(span[is_used], np.arange(len(offsets))), grams[is_used]
        found = _matrix(self.weights[grams], np.arange(len(grams), dtype=np.int32), bounds, len(grams))
        found = found @ self._by_gram[grams]
        scores = found.data / self._lengths[found.indices]
        for low, high in pairwise(found.indptr.tolist()):
            best = np.argpartition(-scores[low:high], _CANDIDATES)[:_CANDIDATES] if high - low > _CANDIDATES else ...
            yield found.indices[low:high][best]


def _matrix(values: Array, grams: Array, offsets: Array, width: int = GRAMS) -> Any:
    """With 64-bit offsets, scipy would widen the grams too."""
    from scipy.sparse import csr_array  # A command that finds no near name is spared the import.

    return csr_array((values, grams, offsets.astype(np.int32)), (len(offsets) - 1, width))
