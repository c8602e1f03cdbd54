"""Some rows of a split under one view."""

import numpy as np
import pyarrow as pa

from kg.support.ragged import Array
from training.data.splits import SplitRows
from training.data.views.base import ModelInput, View


class Examples:
    """Example `i` is made from row `row[i]`. By default they are all the rows."""

    def __init__(
        self,
        rows: SplitRows,
        view: View,
        max_length: int,
        chosen: Array | None = None,
        seed: int = 0,
        training: bool = False,
    ) -> None:
        self.rows, self.view, self.max_length = rows, view, max_length
        self.row, self._other = view.examples(rows, np.arange(len(rows)) if chosen is None else chosen, seed, training)

    def __len__(self) -> int:
        return len(self.row)

    def take(self, examples: Array) -> tuple[list[ModelInput], pa.RecordBatch]:
        """The examples' sequences, and the rows that hold their labels."""
        batch = self.rows.take(self.row[examples])
        return self.view.inputs(batch, self._other[examples], self.rows, self.max_length), batch
