"""The text followed by its facts, as the shards hold it; and its control, with another row's facts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.support.ragged import Array
from training.data.splits import SplitRows
from training.data.views.base import WHOLE_ROW, ModelInput, Row, View, in_order, unpack


class Append(View):
    needs_graph, shows_facts, control = True, True, "shuffled"

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        return [in_order(row.ids, row.types, row.text_length) for row in unpack(batch)]

    def lengths(self, rows: SplitRows) -> Array:
        return pc.list_value_length(rows.column("input_ids")).to_numpy()


class Shuffled(View):
    needs_graph, shows_facts, as_control = True, True, "other rows' facts"

    def examples(self, rows: SplitRows, chosen: Array, seed: int, training: bool) -> tuple[Array, Array]:
        return chosen, donors(rows.column("text_hash").to_numpy(), chosen, seed)

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        return [
            row.text() if index == WHOLE_ROW else _borrowed(row, donor, max_length)
            for row, donor, index in zip(unpack(batch), unpack(rows.take(np.maximum(other, 0))), other, strict=True)
        ]


def _borrowed(row: Row, donor: Row, max_length: int) -> ModelInput:
    """The row's text, then as many of the donor's facts as fit whole."""
    end = donor.text_length
    if len(donor.facts):
        object_ends = donor.facts[:, -1]
        ends = object_ends + len(donor.ids) - object_ends[-1]  # Each has a full stop as long as the last one's.
        end = ends[ends - donor.text_length <= max_length - row.text_length].max(initial=end)
    ids = np.concatenate([row.ids[: row.text_length], donor.ids[donor.text_length : end]])
    types = np.concatenate([row.types[: row.text_length], donor.types[donor.text_length : end]])
    return in_order(ids, types, row.text_length)


def donors(text_hashes: Array, chosen: Array, seed: int) -> Array:
    """For each chosen row, a random row of the split with another text; `WHOLE_ROW` if all texts are the same."""
    order = np.argsort(text_hashes, kind="stable")
    first, after = (np.searchsorted(text_hashes[order], text_hashes[chosen], side) for side in ("left", "right"))
    others = len(order) - (after - first)
    drawn = np.random.default_rng(seed).integers(np.maximum(others, 1))
    return np.where(others > 0, order[(after + drawn) % len(order)], WHOLE_ROW)
