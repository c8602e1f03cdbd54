"""What a view decides. The defaults make the `none` view: the text alone.

No view imports torch, which an export runs without. The hooks that the model calls use only their tensors' methods.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg.support.ragged import Array
from pipeline.shards.schema import FACT_SPANS
from training.data.splits import SplitRows

WHOLE_ROW = -1
BASELINE, SAME_STEPS = "none", "none_same_steps"


class Row(NamedTuple):
    """A stored row. `facts` has a line for each fact, and a column for each of `FACT_SPANS`."""

    ids: Array
    types: Array
    text_length: int
    facts: Array

    def text(self) -> "ModelInput":
        return in_order(self.ids[: self.text_length], self.types[: self.text_length], self.text_length)


class ModelInput(NamedTuple):
    """One sequence, whose first `text_length` tokens are text.

    A view's own inputs go by name, with an entry for each token. Those in `places` hold the numbers of other tokens,
    and so move when the sequence is packed.
    """

    ids: Array
    types: Array
    positions: Array
    text_length: int
    values: Mapping[str, Array] = {}
    places: Mapping[str, Array] = {}


class View:
    needs_graph = False  # When it predicts.
    shows_facts = False
    is_tree = False  # Whether it needs an encoder that obeys its positions, and `narrow`.
    voters: str | None = None  # An input of table lines, from which a tagger also fits `training.model.votes`.
    columns: tuple[str, ...] = ()  # Of the shards, beside those that a `Row` holds.
    kinds: list[str] | None = None  # If it reads marks in place of facts, those that it knows.
    control: str | None = None  # What it must beat, as well as the baseline, to be said to help.
    as_control: str | None = None  # What it shows the model, if it is a control, which can't predict.
    not_for_tagging: str | None = None  # Why not, if so.
    state: Mapping[str, Any] = {}

    def fit(self, rows: SplitRows, chosen: Array) -> dict[str, Any]:
        """What it takes from the train rows, as JSON. A run records that, and gives it back as the class's keywords."""
        return {}

    def with_state(self, state: dict[str, Any]) -> "View":
        """A new view of this kind, with what `fit` returned."""
        view = type(self)(**state)
        view.state = state
        return view

    def examples(self, rows: SplitRows, chosen: Array, seed: int, training: bool) -> tuple[Array, Array]:
        """Each example's row, and a number that `inputs` gets back as `other`."""
        return chosen, np.full(len(chosen), WHOLE_ROW)

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        """For some examples, whose rows are `batch`."""
        return [row.text() for row in unpack(batch)]

    def lengths(self, rows: SplitRows) -> Array:
        """About how many tokens each row has, for putting those of like length together."""
        return rows.column("text_length").to_numpy()

    def tables(self, width: int) -> dict[str, tuple[int, ...]]:
        """The shapes of its own parameters, which start at zero. `width` is that of a word's embedding."""
        return {}

    def embed(self, words: Any, tables: Any, inputs: dict[str, Any]) -> Any:
        """What the encoder gets for `words`, a packed batch's embeddings."""
        return words

    def narrow(self, visible: Any, inputs: dict[str, Any]) -> Any:
        """Which slots see which, `[lane, slot, slot]`, given those that are `visible` as part of one sequence."""
        return visible


def unpack(batch: pa.RecordBatch) -> Iterator[Row]:
    def split(lists: pa.Array, values: Array) -> list[Array]:
        bounds = (lists.offsets.to_numpy() - lists.offsets[0].as_py()).tolist()
        return [values[start:end] for start, end in pairwise(bounds)]

    ids, types = (split(batch[name], batch[name].flatten().to_numpy()) for name in ("input_ids", "token_type_ids"))
    facts = batch["facts"].flatten()
    spans = split(batch["facts"], np.column_stack([facts.field(name).to_numpy() for name in FACT_SPANS]))
    return map(Row, ids, types, batch["text_length"].to_pylist(), spans)


def in_order(ids: Array, types: Array, text_length: int) -> ModelInput:
    return ModelInput(ids, types, np.arange(len(ids)), text_length)
