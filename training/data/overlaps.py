"""Finding, among a long text's many spans, the few that touch a stretch of it."""

import numpy as np

from kg.support.ragged import Array


class SpanIndex:
    """The spans may come in any order, and may nest."""

    def __init__(self, starts: Array, ends: Array) -> None:
        self._order = np.argsort(starts, kind="stable")
        self._starts, self._ends = starts[self._order], ends[self._order]
        self._furthest_end = np.maximum.accumulate(self._ends)

    def overlapping(self, low: int, high: int) -> Array:
        """The indices, ascending, of the spans that start before `high` and end after `low`."""
        number = self._starts.dtype.type  # For a Python int, searchsorted would convert the whole array.
        near = slice(self._furthest_end.searchsorted(number(low), "right"), self._starts.searchsorted(number(high)))
        return np.sort(self._order[near][self._ends[near] > low])
