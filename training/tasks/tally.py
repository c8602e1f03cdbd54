"""What each row adds to a metric, so that a comparison can tell how much its score owes to the choice of rows."""

from dataclasses import dataclass

import numpy as np

from kg.support.ragged import Array


@dataclass(frozen=True)
class Tally:
    """The metric is a mean of ratios of sums: most have one ratio, and macro F1 has one for each label.

    Entry `i` says that row `row[i]` adds `above[i]` and `below[i]` to ratio `ratio[i]`. A row has at most one entry for
    a ratio, and needs none where it adds nothing, so the size doesn't grow with the number of labels.
    """

    row: Array
    ratio: Array
    above: Array
    below: Array
    rows: int

    @staticmethod
    def of_rows(above: Array, below: Array | float = 1.0) -> "Tally":
        """One ratio, from an entry for each row. By default the metric is the mean of `above`."""
        rows = len(above)
        return Tally(np.arange(rows), np.zeros(rows, np.int64), above.astype(float), np.zeros(rows) + below, rows)

    @staticmethod
    def of_entries(row: Array, ratio: Array, above: Array, below: Array, rows: int) -> "Tally":
        """Entries with the same row and ratio are added up."""
        keys, entry = np.unique(ratio.astype(np.int64) * rows + row, return_inverse=True)
        return Tally(keys % rows, keys // rows, np.bincount(entry, above), np.bincount(entry, below), rows)

    def grouped(self, group_of_row: Array) -> "Tally":
        """With each group as one row. They are numbered from 0."""
        return Tally.of_entries(group_of_row[self.row], self.ratio, self.above, self.below, int(group_of_row.max()) + 1)

    def only(self, is_kept: Array) -> "Tally":
        kept, numbers = is_kept[self.row], np.cumsum(is_kept) - 1
        return Tally(numbers[self.row[kept]], self.ratio[kept], self.above[kept], self.below[kept], int(is_kept.sum()))

    def by_row(self) -> tuple[Array, Array]:
        """All that each row adds above, and below."""
        return np.bincount(self.row, self.above, self.rows), np.bincount(self.row, self.below, self.rows)

    def score(self) -> float:
        """The mean of the ratios that have anything below."""
        above, below = self._sums()
        return float(_ratio(_ratio(above, below).sum(), np.count_nonzero(below)))

    def scores_without_each_row(self) -> Array:
        above, below = self._sums()
        ratios, below_without = _ratio(above, below), below[self.ratio] - self.below
        change = _ratio(above[self.ratio] - self.above, below_without) - ratios[self.ratio]
        emptied = (self.below > 0) & (below_without <= 0)
        total = ratios.sum() + np.bincount(self.row, change, self.rows)
        return _ratio(total, np.count_nonzero(below) - np.bincount(self.row, emptied, self.rows))

    def _sums(self) -> tuple[Array, Array]:
        return np.bincount(self.ratio, self.above), np.bincount(self.ratio, self.below)


def _ratio(above: Array, below: Array | np.integer | int) -> Array:
    return above / np.maximum(below, 1)
