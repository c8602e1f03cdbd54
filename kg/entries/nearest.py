"""The names that are nearest to a span: by the cosine of their grams, each weighted by how rare it is (TF-IDF)."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from kg.entries.grams import GRAMS, grams_of
from kg.support.ragged import Array, offsets_of

# A span's rarest grams find its candidates, until they have led to so many names. That bounds its cost in any graph.
_NAMES_VISITED = 8_000
_CANDIDATES = 32
_SPANS_AT_ONCE, _NAMES_AT_ONCE = 64, 1 << 16


class Names:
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
    def of(batches: Iterable[pa.Array], weights: Array | None = None) -> "Names":
        grams, offsets = zip(*map(grams_of, batches), strict=True)
        sizes = np.concatenate(list(map(np.diff, offsets)))
        return Names(np.concatenate(grams), offsets_of(sizes), weights)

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
