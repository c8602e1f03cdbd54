"""The names that are nearest to a span: by the cosine of their grams, each weighted by how rare it is (TF-IDF).

Grams are the pieces by which texts are compared, whatever the order of their words. A word that is written with spaces
gives its character trigrams, and its first letters, which hold its stem: "dystonic" is then nearer to "dystonia" than
to "myotonic". Han characters and the like give themselves and their pairs.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array, offsets_of, owners_of, sorted_distinct
from kg.scripts import unspaced_characters, word_characters
from kg.spelling import respell
from kg.text import decode

_BITS = 20
_GRAMS = 1 << _BITS  # Each gram is hashed to a number below this.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_STEM_LENGTHS = (4, 5)
# It matches a plural or a possessive, and the British "ae" and "oe". Its two groups are what stays of each.
_ENDING_OR_BRITISH_VOWEL = r"(?i)([a-z]{3})['’]?s\b|[ao](e)"

# A span's rarest grams find its candidates, until they have led to so many names. That bounds its cost in any graph.
_NAMES_VISITED = 8_000
_CANDIDATES = 32
_SPANS_AT_ONCE = 64
_NAMES_AT_ONCE = 1 << 16


def grams_of(texts: pa.Array) -> tuple[Array, Array]:
    """Each text's distinct grams, in order, and the offsets of each text's."""
    written = decode(pc.replace_substring_regex(texts, _ENDING_OR_BRITISH_VOWEL, r"\1\2"))
    respelt = respell(written.codes)
    # With these zeros around them, any gram can be read at any code point. Each is then one place further on.
    codes = np.concatenate([[0], respelt.codes, np.zeros(max(_STEM_LENGTHS))]).astype(np.uint64)
    letters = codes * word_characters()[codes]
    characters = codes * unspaced_characters()[codes]

    at_letter = np.flatnonzero(letters)
    at_word = at_letter[letters[at_letter - 1] == 0]
    at_character = np.flatnonzero(characters)
    at_pair = at_character[characters[at_character + 1] > 0]
    places = [at_letter, at_character, at_pair]
    grams = [
        _hashed(letters[at_letter - 1], letters[at_letter], letters[at_letter + 1]),
        _hashed(characters[at_character]),
        _hashed(characters[at_pair], characters[at_pair + 1]),
    ]
    for length in _STEM_LENGTHS:
        stems = letters[at_word + np.arange(length)[:, None]]
        stems *= np.logical_and.accumulate(stems > 0)  # A stem ends with its word.
        places.append(at_word)
        grams.append(_hashed(*stems))

    text_of_code = owners_of(np.diff(respelt.offsets(written)))
    text_of_gram = text_of_code[np.concatenate(places) - 1]
    keys = sorted_distinct(text_of_gram << _BITS | np.concatenate(grams))
    offsets = np.searchsorted(keys, np.arange(len(texts) + 1) << _BITS)
    return (keys & (_GRAMS - 1)).astype(np.int32), offsets


class NameVectors:
    """Some names, searchable by their grams.

    Name `n` has the `grams` from `offsets[n]` to `offsets[n + 1]`. Each gram's weight is by default taken from how
    rare it is among these names.
    """

    def __init__(self, grams: Array, offsets: Array, weights: Array | None = None) -> None:
        self.grams = grams
        self.offsets = offsets
        self._by_name = _matrix(np.ones(len(grams), np.int8), grams, offsets)
        self._by_gram = self._by_name.T.tocsr()
        self._counts = np.diff(self._by_gram.indptr)
        if weights is None:
            weights = (1 + np.log(len(offsets) / (1 + self._counts), dtype=np.float32)) ** 2
        self.weights = weights
        parts = (self._by_name[at : at + _NAMES_AT_ONCE] for at in range(0, len(offsets), _NAMES_AT_ONCE))
        self._lengths = np.sqrt(np.concatenate([part @ weights for part in parts]))

    @staticmethod
    def from_batches(batches: Iterable[pa.Array], weights: Array | None = None) -> "NameVectors":
        grams = []
        sizes = []
        for names in batches:
            batch_grams, offsets = grams_of(names)
            grams.append(batch_grams)
            sizes.append(np.diff(offsets))
        return NameVectors(np.concatenate(grams), offsets_of(np.concatenate(sizes)), weights)

    def nearest(self, spans: pa.Array, least: float) -> Iterator[list[tuple[int, float]]]:
        """For each span, some names' numbers with their cosines, which are at `least` so high."""
        for start in range(0, len(spans), _SPANS_AT_ONCE):
            grams, offsets = grams_of(spans[start : start + _SPANS_AT_ONCE])
            queries = _matrix(self.weights[grams], grams, offsets)
            candidates = list(self._candidates(grams, offsets))
            # Each span is paired with each of its candidates.
            span = owners_of(np.array([len(names) for names in candidates]))
            name = np.concatenate(candidates)
            shared = queries[span].multiply(self._by_name[name]).sum(axis=1)
            span_lengths = np.sqrt(queries.sum(axis=1))
            cosines = shared / (span_lengths[span] * self._lengths[name])
            is_near = cosines >= least
            found = list(zip(name[is_near].tolist(), cosines[is_near].round(5).tolist(), strict=True))
            bounds = np.searchsorted(span[is_near], np.arange(len(candidates) + 1))
            for low, high in pairwise(bounds):
                yield found[low:high]

    def _candidates(self, grams: Array, offsets: Array) -> Iterator[Array]:
        """For each span, the names that its rarest grams make likeliest."""
        span = owners_of(np.diff(offsets))
        grams = grams[np.lexsort((self._counts[grams], span))]
        visited = offsets_of(self._counts[grams])
        is_used = visited[:-1] - visited[offsets[span]] < _NAMES_VISITED
        grams = grams[is_used]
        bounds = np.searchsorted(span[is_used], np.arange(len(offsets)))

        queries = _matrix(self.weights[grams], np.arange(len(grams), dtype=np.int32), bounds, len(grams))
        shared = queries @ self._by_gram[grams]
        scores = shared.data / self._lengths[shared.indices]
        for low, high in pairwise(shared.indptr.tolist()):
            names = shared.indices[low:high]
            if len(names) > _CANDIDATES:
                names = names[np.argpartition(-scores[low:high], _CANDIDATES)[:_CANDIDATES]]
            yield names


def _hashed(*columns: Array) -> Array:
    """The number of each gram, whose code points are one from each of `columns`."""
    state = np.full(len(columns[0]), len(columns), np.uint64)
    for column in columns:
        state = (state ^ state >> np.uint64(29) ^ column << np.uint64(8)) * _MIXER
    return (state >> np.uint64(64 - _BITS)).astype(np.int64)


def _matrix(values: Array, grams: Array, offsets: Array, width: int = _GRAMS) -> Any:
    """A sparse matrix with a row for each text, and a column for each gram."""
    from scipy.sparse import csr_array  # A command that finds no near name is spared the import.

    narrow_offsets = offsets.astype(np.int32)  # With 64-bit offsets, scipy would widen the grams too.
    return csr_array((values, grams, narrow_offsets), (len(offsets) - 1, width))
