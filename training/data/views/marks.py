"""Marks: the graph's names add learnt vectors to the tokens that they cover, and no token is added.

Under a mark, a token has a feature for each of the name's kinds, crossed with its place in the name and with whether a
longer mark contains this one; and the same again, crossed with the name's length. Only features that the train rows
have get a vector, so the table is small whatever the graph.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.support.ragged import Array, offsets_of, positions_within, ranges
from training.data.splits import SplitRows, sample
from training.data.views.append import donors
from training.data.views.base import WHOLE_ROW, ModelInput, View, unpack

_LENGTHS = (3, 4, 6, 10)  # In characters: where each bucket but the first begins.
_PER_PLACE = len(_LENGTHS) + 2
_PER_KIND = 4 * 2 * _PER_PLACE
_MOST_FEATURES, _MOST_ON_A_TOKEN, _ROWS_COUNTED = 4096, 32, 20_000
_PLACE = ("field", "start", "end", "mention_start", "mention_end")
_LEAST_MARKS = 2  # Of a kind, to learn it.


class Marks(View):
    """`kinds` are numbered from 1; 0 is that of a name with none of them. `features` are the table's lines from 1."""

    needs_graph, columns = True, ("marks",)
    control: str | None = "shuffled_marks"
    voters = "marks"

    def __init__(self, kinds: Sequence[str] = (), features: Sequence[int] = (), most: int = 1) -> None:
        self.kinds, self._features, self._most = list(kinds), list(features), most
        self._known = pa.array(self.kinds, pa.string())
        self._lines = np.zeros((len(kinds) + 1) * _PER_KIND, np.int64)
        self._lines[self._features] = np.arange(len(features)) + 1

    def fit(self, rows: SplitRows, chosen: Array) -> dict[str, Any]:
        batch = rows.take(chosen[sample(len(chosen), _ROWS_COUNTED, 0)])
        counted = pc.value_counts(batch["marks"].flatten().field("kinds").flatten()).to_pylist()
        kinds = sorted(item["values"] for item in counted if item["counts"] >= _LEAST_MARKS)
        token, feature = Marks(kinds).features_of(batch["marks"], batch["text_length"].to_numpy())
        features, counts = np.unique(feature, return_counts=True)
        features = features[np.argsort(-counts, kind="stable")[:_MOST_FEATURES]]
        most = np.bincount(token[np.isin(feature, features)]).max(initial=1)
        return {"kinds": kinds, "features": features.tolist(), "most": int(min(most, _MOST_ON_A_TOKEN))}

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        lengths = batch["text_length"].to_numpy()
        token, feature = self.features_of(self.marks_of(batch, other, rows), lengths)
        line = self._lines[feature]
        token, line = np.divmod(np.sort((token * len(self._lines) + line)[line > 0]), len(self._lines))
        place = positions_within(np.bincount(token))
        lines = np.zeros((lengths.sum(), self._most), np.int64)
        lines[token[place < self._most], place[place < self._most]] = line[place < self._most]
        by_row = np.split(lines, np.cumsum(lengths)[:-1])
        return [row.text()._replace(values={"marks": marks}) for row, marks in zip(unpack(batch), by_row, strict=True)]

    def tables(self, width: int) -> dict[str, tuple[int, ...]]:
        return {"marks": (len(self._features) + 1, width)}

    def embed(self, words: Any, tables: Any, inputs: dict[str, Any]) -> Any:
        from torch.nn.functional import embedding

        return words + embedding(inputs["marks"], tables["marks"], padding_idx=0).sum(dim=2)

    def marks_of(self, batch: pa.RecordBatch, other: Array, rows: SplitRows) -> pa.Array:
        return batch["marks"]

    def features_of(self, lists: pa.Array, lengths: Array) -> tuple[Array, Array]:
        """Distinct pairs of a token, counted through all the rows' `lengths`, and a feature that it has."""
        marks, row = lists.flatten(), np.repeat(np.arange(len(lists)), lists.value_lengths().fill_null(0).to_numpy())
        field, start, end, first_token, end_token = (marks.field(name).to_numpy().astype(np.int64) for name in _PLACE)
        is_inside = _is_inside_another(2 * row + field, end)
        length_bucket = 1 + np.searchsorted(_LENGTHS, end - start, side="right")
        # A mark of another row may reach beyond this row's text.
        tokens_covered = np.maximum(np.minimum(end_token, lengths[row] - 1) - first_token, 0)

        # From here on there is an entry for each token under each kind of each mark.
        mark, kind = self._kinds_of(marks.field("kinds"))
        token = ranges(first_token[mark], tokens_covered[mark])
        mark, kind = (np.repeat(values, tokens_covered[mark]) for values in (mark, kind))
        place_in_name = 2 * (token > first_token[mark]) + (token < end_token[mark] - 1)
        feature = kind * _PER_KIND + (2 * place_in_name + is_inside[mark]) * _PER_PLACE

        # A token and a feature are packed into one number, so that repeated pairs can be dropped.
        pairs = (offsets_of(lengths)[row[mark]] + token) * len(self._lines) + feature
        return np.divmod(np.unique([pairs, pairs + length_bucket[mark]]), len(self._lines))

    def _kinds_of(self, kinds: pa.Array) -> tuple[Array, Array]:
        """Pairs of a mark and the number of a known kind that it has. A mark with none has kind 0."""
        numbers = pc.index_in(kinds.flatten(), self._known).fill_null(-1).to_numpy() + 1
        mark = np.repeat(np.arange(len(kinds)), kinds.value_lengths().to_numpy())[numbers > 0]
        kindless = np.flatnonzero(np.bincount(mark, minlength=len(kinds)) == 0)
        return np.append(mark, kindless), np.append(numbers[numbers > 0], np.zeros_like(kindless))


def _is_inside_another(text: Array, end: Array) -> Array:
    """Marks come in text order, longest first, so one is inside another if it ends no later than any before it."""
    reach = (text << 32) + end
    return np.append(False, np.maximum.accumulate(reach)[:-1] >= reach[1:])[: len(end)]


class ShuffledMarks(Marks):
    control, as_control = None, "other rows' marks"

    def examples(self, rows: SplitRows, chosen: Array, seed: int, training: bool) -> tuple[Array, Array]:
        return chosen, donors(rows.column("text_hash").to_numpy(), chosen, seed)

    def marks_of(self, batch: pa.RecordBatch, other: Array, rows: SplitRows) -> pa.Array:
        """They keep their tokens' numbers, as far as this row's text goes."""
        lent = rows.take(np.maximum(other, 0))["marks"]
        return lent.take(pa.array(np.arange(len(lent)), mask=other == WHOLE_ROW))
