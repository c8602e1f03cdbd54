"""Views: what the model sees of a stored row. Text tokens keep their places in all of them but `cag`'s extra rows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.support.ragged import Array, positions_within, ranges
from pipeline.shards.schema import FACT_SPANS
from training.data.splits import SplitRows

WHOLE_ROW = -1


class Row(NamedTuple):
    """A stored row. `facts` has a line for each fact, and a column for each of `FACT_SPANS`."""

    ids: Array
    types: Array
    text_length: int
    facts: Array


class ModelInput(NamedTuple):
    """One model input, whose first `text_length` tokens are text.

    In the `kbert` view, `branches` has three rows with an entry for each later token: the number of its branch from 1,
    and the start and end of the mention that the branch hangs from.
    """

    ids: Array
    types: Array
    positions: Array
    text_length: int
    branches: Array | None = None


class Examples:
    """Some rows of a split under one view. Example `i` is made from row `row[i]`.

    `other[i]` is the fact that a `cag` example is generated from, or the row whose facts `shuffled` borrows.
    """

    def __init__(
        self, rows: SplitRows, chosen: Array, view: str, max_length: int, seed: int = 0, training: bool = False
    ) -> None:
        self.rows, self.view, self.max_length = rows, view, max_length
        self.row, self.other = chosen, np.full(len(chosen), WHOLE_ROW)
        if view == "cag" and training:
            counts = pc.list_value_length(rows.column("facts")).to_numpy()[chosen] + 1
            self.row, self.other = np.repeat(chosen, counts), positions_within(counts) - 1
        elif view == "shuffled":
            self.other = donors(rows.column("text_hash").to_numpy(), chosen, seed)

    def __len__(self) -> int:
        return len(self.row)

    def take(self, examples: Array) -> tuple[list[ModelInput], pa.RecordBatch]:
        """The examples' sequences, and the rows that hold their labels."""
        batch, other = self.rows.take(self.row[examples]), self.other[examples]
        rows = _unpack(batch)
        if self.view == "shuffled":
            lenders = _unpack(self.rows.take(np.maximum(other, 0)))
            return [
                _text(row) if index == WHOLE_ROW else _borrowed(row, donor, self.max_length)
                for row, donor, index in zip(rows, lenders, other, strict=True)
            ], batch
        if self.view == "cag":
            pairs = zip(rows, other, strict=True)
            return [_text(row) if fact == WHOLE_ROW else _generated(row, fact) for row, fact in pairs], batch
        make = {"append": _appended, "kbert": _branched, "none": _text}[self.view]
        return [make(row) for row in rows], batch

    def lengths(self) -> Array:
        """About how many tokens each example has, for putting those of like length together."""
        if self.view in ("append", "kbert"):
            return pc.list_value_length(self.rows.column("input_ids")).to_numpy()[self.row]
        return self.rows.column("text_length").to_numpy()[self.row]


def check_view(view: str, task: str) -> None:
    if view == "cag" and task == "ner":
        raise InputError(
            "--knowledge cag can't be used for NER: its generated rows cut the text short, so the row's spans would no "
            "longer be its labels.\nUse append or kbert."
        )


def needs_graph(view: str) -> bool:
    """Whether the model sees facts when it predicts."""
    return view not in ("cag", "none")


def _unpack(batch: pa.RecordBatch) -> Iterator[Row]:
    def split(lists: pa.Array, values: Array) -> list[Array]:
        bounds = (lists.offsets.to_numpy() - lists.offsets[0].as_py()).tolist()
        return [values[start:end] for start, end in pairwise(bounds)]

    ids, types = (split(batch[name], batch[name].flatten().to_numpy()) for name in ("input_ids", "token_type_ids"))
    facts = batch["facts"].flatten()
    spans = split(batch["facts"], np.column_stack([facts.field(name).to_numpy() for name in FACT_SPANS]))
    return map(Row, ids, types, batch["text_length"].to_pylist(), spans)


def _in_order(ids: Array, types: Array, text_length: int) -> ModelInput:
    return ModelInput(ids, types, np.arange(len(ids)), text_length)


def _appended(row: Row) -> ModelInput:
    return _in_order(row.ids, row.types, row.text_length)


def _text(row: Row) -> ModelInput:
    return _in_order(row.ids[: row.text_length], row.types[: row.text_length], row.text_length)


def _branched(row: Row) -> ModelInput:
    """K-BERT's sentence tree, with the branches after the text: attention doesn't care where a token stands."""
    mention_start, mention_end, predicate_start, _, object_end = row.facts.T
    sizes, text = object_end - predicate_start, np.arange(row.text_length)
    branches = np.repeat([np.arange(1, len(sizes) + 1), mention_start, mention_end], sizes, axis=1)
    return ModelInput(
        row.ids[np.concatenate([text, ranges(predicate_start, sizes)])],
        row.types[np.concatenate([text, branches[1]])],
        np.concatenate([text, ranges(mention_end, sizes)]),
        row.text_length,
        branches,
    )


def _generated(row: Row, fact: int) -> ModelInput:
    """The mention's text up to the mention's end, then the predicate and the object. A pair's other text stays."""
    mention_start, mention_end, predicate_start, _, object_end = row.facts[fact]
    # A literal [SEP] in the text has other ids, so the next one closes the mention's text.
    separator = mention_end + np.argmax(row.ids[mention_end : row.text_length] == row.ids[row.text_length - 1])
    kept = np.r_[:mention_end, predicate_start:object_end, separator : row.text_length]
    types = np.where(kept < row.text_length, row.types[kept], row.types[mention_start])
    return _in_order(row.ids[kept], types, len(kept))


def _borrowed(row: Row, donor: Row, max_length: int) -> ModelInput:
    """The row's text, then as many of the donor's facts as fit whole."""
    end = donor.text_length
    if len(donor.facts):
        object_ends = donor.facts[:, -1]
        ends = object_ends + len(donor.ids) - object_ends[-1]  # Each has a full stop as long as the last one's.
        end = ends[ends - donor.text_length <= max_length - row.text_length].max(initial=end)
    ids = np.concatenate([row.ids[: row.text_length], donor.ids[donor.text_length : end]])
    types = np.concatenate([row.types[: row.text_length], donor.types[donor.text_length : end]])
    return _in_order(ids, types, row.text_length)


def donors(text_hashes: Array, chosen: Array, seed: int) -> Array:
    """For each chosen row, a random row of the split with another text; `WHOLE_ROW` if all texts are the same."""
    order = np.argsort(text_hashes, kind="stable")
    first, after = (np.searchsorted(text_hashes[order], text_hashes[chosen], side) for side in ("left", "right"))
    others = len(order) - (after - first)
    drawn = np.random.default_rng(seed).integers(np.maximum(others, 1))
    return np.where(others > 0, order[(after + drawn) % len(order)], WHOLE_ROW)
