"""Some rows of a split under one view."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from kg.ragged import Array
from training.data import windows
from training.data.splits import SplitRows
from training.data.views import ModelInput, View


class Examples:
    """Example `i` is made from row `row[i]`, or from a window of it. By default they are of all the rows."""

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
        self._chosen = np.arange(len(rows)) if chosen is None else chosen
        row, other = view.examples(rows, self._chosen, seed, training)
        lengths = rows.column("text_length").to_numpy()[row].astype(np.int64)
        self._size = windows.text_room(max_length, view.shows_facts)
        self._cutter = windows.Cutter(rows.one, self._size, max_length)
        index, self._start = windows.plan(
            lengths - 2, (lengths > max_length) & ("offsets" in rows.schema.names), self._size
        )
        self.row, self._other = row[index], other[index]
        self.text_lengths = np.where(self._start < 0, lengths[index], self._size + 2)

    def __len__(self) -> int:
        return len(self.row)

    def take(self, examples: Array) -> tuple[list[ModelInput], pa.RecordBatch]:
        """The examples' sequences, and the rows that hold their labels."""
        rows, starts = self.row[examples], self._start[examples]
        if starts.max(initial=-1) < 0:
            batch = self.rows.take(rows)
        else:
            batch = pa.concat_batches(map(self._cutter.cut, rows.tolist(), starts.tolist()))
        return self.view.inputs(batch, self._other[examples], self.rows, self.max_length), batch

    def lengths(self) -> Array:
        """About how many tokens each has."""
        return np.where(self._start < 0, self.view.lengths(self.rows)[self.row], self.max_length)

    def whole_rows(self) -> pa.RecordBatch:
        return self.rows.take(self._chosen)

    def by_row(self, outputs: list[Array]) -> list[Array]:
        """What goes with `whole_rows`, from an output for each example."""
        firsts = np.append(np.flatnonzero(self._start <= 0), len(self)).tolist()
        return [
            outputs[low] if self._start[low] < 0 else windows.stitch(outputs[low:high], self._start[low:high])
            for low, high in pairwise(firsts)
        ]
