"""The examples that a view makes of some rows of a split."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from kg.ragged import Array
from training.data import windows
from training.data.splits import SplitRows
from training.data.views import ModelInput, View


class Examples:
    """Example `i` is made from row `row[i]`, or from a window of it.

    `chosen` are the indices of the rows to use, and default to all. `training` lets the view add rows of its own.
    """

    def __init__(
        self,
        rows: SplitRows,
        view: View,
        max_length: int,
        chosen: Array | None = None,
        seed: int = 0,
        training: bool = False,
    ) -> None:
        self.rows = rows
        self.view = view
        self.max_length = max_length
        self._chosen = np.arange(len(rows)) if chosen is None else chosen
        row, other = view.examples(rows, self._chosen, seed, training)

        # Lengths count the two special tokens around a text, and a window's size doesn't.
        lengths = rows.column("text_length").to_numpy()[row].astype(np.int64)
        window_size = windows.text_room(max_length, view.shows_facts)
        needs_windows = (lengths > max_length) & ("offsets" in rows.schema.names)
        source, self._start = windows.plan_windows(lengths - 2, needs_windows, window_size)
        self._cutter = windows.Cutter(rows.one, window_size, max_length)
        self.row = row[source]
        self._other = other[source]
        self.text_lengths = np.where(self._start < 0, lengths[source], window_size + 2)

    def __len__(self) -> int:
        return len(self.row)

    def take(self, examples: Array) -> tuple[list[ModelInput], pa.RecordBatch]:
        """The examples' sequences, and the rows that hold their labels."""
        rows = self.row[examples]
        starts = self._start[examples]
        if starts.max(initial=-1) < 0:
            batch = self.rows.take(rows)
        else:
            batch = pa.concat_batches(map(self._cutter.cut, rows.tolist(), starts.tolist()))
        sequences = self.view.inputs(batch, self._other[examples], self.rows, self.max_length)
        return sequences, batch

    def lengths(self) -> Array:
        """About how many tokens each example has."""
        row_lengths = self.view.lengths(self.rows)[self.row]
        return np.where(self._start < 0, row_lengths, self.max_length)

    def whole_rows(self) -> pa.RecordBatch:
        """The chosen rows, not cut into windows."""
        return self.rows.take(self._chosen)

    def by_row(self, outputs: list[Array]) -> list[Array]:
        """An output for each of `whole_rows`, from an output for each example."""
        first_examples = np.flatnonzero(self._start <= 0).tolist()
        row_outputs = []
        for first, after in pairwise([*first_examples, len(self)]):
            if self._start[first] < 0:
                row_outputs.append(outputs[first])
            else:
                row_outputs.append(windows.stitch(outputs[first:after], self._start[first:after]))
        return row_outputs
