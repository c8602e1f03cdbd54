"""Views: what the model sees of a stored row. Text tokens keep their places in all of them but `cag`'s extra rows.

What a view decides. The defaults make the `none` view: the text alone.

No view imports torch, which an export runs without. The hooks that the model calls use only their tensors' methods.

The text followed by its facts, as the shards hold it; and its control, with another row's facts.

The CAGBERT paper's view: each fact generates one more row to train on, and prediction sees the text alone.

K-BERT's sentence tree, with the branches after the text: attention doesn't care where a token stands.

`branch` numbers a token's branch, with 0 for text. `anchors` has the start and end of the mention that it hangs from.

Marks: the graph's names add learnt vectors to the tokens that they cover, and no token is added.

Under a mark, a token has a feature for each of the name's kinds, crossed with its place in the name and with whether a
longer mark contains this one; and the same again, crossed with the name's length. Only features that the train rows
have get a vector, so the table is small whatever the graph.

The views, by name, in the order in which a comparison shows them.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.ragged import Array, offsets_of, positions_within, ranges
from pipeline.shards import FACT_SPANS, Manifest
from training.data.splits import SplitRows, sample

WHOLE_ROW = -1
NO_GRAPH, SAME_STEPS = "none", "none_same_steps"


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


class KBert(Append):
    is_tree = True

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        return [_branched(row) for row in unpack(batch)]

    def narrow(self, visible: Any, inputs: dict[str, Any]) -> Any:
        branch, anchors = inputs["branch"], inputs["anchors"]
        slots = branch.new_ones(branch.shape[1]).cumsum(0) - 1
        anchored = (anchors[:, :, :1] <= slots) & (slots < anchors[:, :, 1:])
        return visible & ((branch[:, :, None] == branch[:, None, :]) | anchored | anchored.transpose(1, 2))


def _branched(row: Row) -> ModelInput:
    mention_start, mention_end, predicate_start, _, object_end = row.facts.T
    sizes, text = object_end - predicate_start, np.arange(row.text_length)
    branch = np.repeat(np.arange(len(sizes) + 1), [row.text_length, *sizes])
    anchors = np.concatenate([[[0, 0]], row.facts[:, :2]])[branch]
    ids = row.ids[np.concatenate([text, ranges(predicate_start, sizes)])]
    types = row.types[np.concatenate([text, np.repeat(mention_start, sizes)])]
    positions = np.concatenate([text, ranges(mention_end, sizes)])
    return ModelInput(ids, types, positions, row.text_length, {"branch": branch}, {"anchors": anchors})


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


VIEWS: dict[str, View] = {
    NO_GRAPH: View(),
    "append": Append(),
    "kbert": KBert(),
    "cag": Cag(),
    "marks": Marks(),
    "shuffled": Shuffled(),
    "shuffled_marks": ShuffledMarks(),
}


def why_unfit(name: str, manifest: Manifest) -> str | None:
    """Why the view can't be used on these shards, if it can't."""
    if not manifest.graph and name != NO_GRAPH:
        return (
            f"The {name} view needs a graph, and these shards were made with none.\n"
            f"Inject again with --kg, or use the {NO_GRAPH} view."
        )
    if manifest.is_ner and (reason := VIEWS[name].not_for_tagging):
        return f"--knowledge {name} can't be used for NER: {reason}.\nUse marks, append or kbert."
    if "marks" in VIEWS[name].columns and not manifest.settings["marks"]:
        return f"The {name} view reads marks, and these shards have none.\nInject again with --marks."
    return None


def check_view(name: str, manifest: Manifest) -> None:
    if reason := why_unfit(name, manifest):
        raise InputError(reason)
