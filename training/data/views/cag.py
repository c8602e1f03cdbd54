"""The CAGBERT paper's view: each fact generates one more row to train on, and prediction sees the text alone."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.support.ragged import Array, positions_within
from training.data.splits import SplitRows
from training.data.views.base import SAME_STEPS, WHOLE_ROW, ModelInput, Row, View, in_order, unpack


class Cag(View):
    control = SAME_STEPS
    not_for_tagging = "its generated rows cut the text short, so the row's spans would no longer be its labels"

    def examples(self, rows: SplitRows, chosen: Array, seed: int, training: bool) -> tuple[Array, Array]:
        counts = pc.list_value_length(rows.column("facts")).to_numpy()[chosen] * training + 1
        return np.repeat(chosen, counts), positions_within(counts) - 1

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        pairs = zip(unpack(batch), other, strict=True)
        return [row.text() if fact == WHOLE_ROW else _generated(row, fact) for row, fact in pairs]


def _generated(row: Row, fact: int) -> ModelInput:
    """The mention's text up to the mention's end, then the predicate and the object. A pair's other text stays."""
    mention_start, mention_end, predicate_start, _, object_end = row.facts[fact]
    # The next separator closes the mention's text.
    separator = mention_end + np.argmax(row.ids[mention_end : row.text_length] == row.ids[row.text_length - 1])
    kept = np.r_[:mention_end, predicate_start:object_end, separator : row.text_length]
    types = np.where(kept < row.text_length, row.types[kept], row.types[mention_start])
    return in_order(row.ids[kept], types, len(kept))
