"""Views: what the model sees of a stored row. Text tokens keep their places in all of them but `cag`'s extra rows.

No view imports torch before the model calls it, since an export runs without torch.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.ragged import Array, offsets_of, positions_within, ranges
from pipeline.shards import FACT_SPANS, Manifest
from training.data.pair_features import PairFeatures, tokens_of
from training.data.splits import SplitRows, sample_indices

NO_GRAPH = "none"
OVERLAP = "overlap"
SAME_STEPS = "none_same_steps"  # The control of `cag`: no graph, but as many steps of training.
WHOLE_ROW = -1  # An example's `other`, if it is the row as it stands, with nothing borrowed or generated.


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


def in_order(ids: Array, types: Array, text_length: int) -> ModelInput:
    """A sequence whose positions count up from 0."""
    return ModelInput(ids, types, np.arange(len(ids)), text_length)


class Row(NamedTuple):
    """A stored row. `facts` has a line for each fact, and a column for each of `FACT_SPANS`."""

    ids: Array
    types: Array
    text_length: int
    facts: Array

    def text(self) -> ModelInput:
        return in_order(self.ids[: self.text_length], self.types[: self.text_length], self.text_length)


def unpack(batch: pa.RecordBatch) -> Iterator[Row]:
    ids = _by_row(batch["input_ids"], batch["input_ids"].flatten().to_numpy())
    types = _by_row(batch["token_type_ids"], batch["token_type_ids"].flatten().to_numpy())
    facts = batch["facts"].flatten()
    spans = np.column_stack([facts.field(name).to_numpy() for name in FACT_SPANS])
    return map(Row, ids, types, batch["text_length"].to_pylist(), _by_row(batch["facts"], spans))


def _by_row(lists: pa.Array, values: Array) -> list[Array]:
    """Cut `values`, which has an entry for each item of the `lists`, as those are cut."""
    bounds = lists.offsets.to_numpy() - lists.offsets[0].as_py()
    return [values[start:end] for start, end in pairwise(bounds.tolist())]


class View:
    """What a view decides. The defaults make the `none` view: the text alone."""

    needs_graph = False  # Whether it needs the graph to predict.
    shows_facts = False
    is_tree = False  # Whether it needs an encoder that obeys its positions, and `narrow`.
    voters: str | None = None  # The input whose table lines a tagger also fits `training.graph_model.token_votes` to.
    columns: tuple[str, ...] = ()  # The shards' columns that it reads, beside those that a `Row` holds.
    kinds: list[str] | None = None  # The kinds that it knows, if it reads marks in place of facts.
    control: str | None = None  # The view that it must beat, as well as `none`, to be said to help.
    as_control: str | None = None  # If it is a control, which can't predict: what it shows the model, in words.
    why_no_ner: str | None = None  # Why it can't be used for NER, if it can't.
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
        """Each example's row, and a number that `inputs` gets back as `other`, such as a donor's row or a fact's."""
        return chosen, np.full(len(chosen), WHOLE_ROW)

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        """The sequences of some examples. `batch` has the row of each, and `rows` is the whole split."""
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


class Append(View):
    """The text followed by its facts, as the shards hold it."""

    needs_graph = True
    shows_facts = True
    control = "shuffled"

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        return [in_order(row.ids, row.types, row.text_length) for row in unpack(batch)]

    def lengths(self, rows: SplitRows) -> Array:
        return pc.list_value_length(rows.column("input_ids")).to_numpy()


class Shuffled(View):
    """The control of `Append` and `KBert`: the text followed by the facts of another row, its donor."""

    needs_graph = True
    shows_facts = True
    as_control = "other rows' facts"

    def examples(self, rows: SplitRows, chosen: Array, seed: int, training: bool) -> tuple[Array, Array]:
        return chosen, donors(rows.column("text_hash").to_numpy(), chosen, seed)

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        donor_batch = rows.take(np.maximum(other, 0))
        sequences = []
        for row, donor, donor_index in zip(unpack(batch), unpack(donor_batch), other, strict=True):
            if donor_index == WHOLE_ROW:
                sequences.append(row.text())
            else:
                sequences.append(_with_borrowed_facts(row, donor, max_length))
        return sequences


def donors(text_hashes: Array, chosen: Array, seed: int) -> Array:
    """For each chosen row, a random row of the split with another text; `WHOLE_ROW` if all texts are the same."""
    order = np.argsort(text_hashes, kind="stable")
    sorted_hashes = text_hashes[order]
    first_copy = np.searchsorted(sorted_hashes, text_hashes[chosen], "left")
    after_copies = np.searchsorted(sorted_hashes, text_hashes[chosen], "right")
    candidates = len(order) - (after_copies - first_copy)
    drawn = np.random.default_rng(seed).integers(np.maximum(candidates, 1))
    return np.where(candidates > 0, order[(after_copies + drawn) % len(order)], WHOLE_ROW)


def _with_borrowed_facts(row: Row, donor: Row, max_length: int) -> ModelInput:
    """The row's text, then as many of the donor's facts as fit whole."""
    end = donor.text_length
    if len(donor.facts):
        object_ends = donor.facts[:, -1]
        fact_ends = object_ends + len(donor.ids) - object_ends[-1]  # Each has a full stop as long as the last one's.
        fits = fact_ends - donor.text_length <= max_length - row.text_length
        end = fact_ends[fits].max(initial=end)
    ids = np.concatenate([row.ids[: row.text_length], donor.ids[donor.text_length : end]])
    types = np.concatenate([row.types[: row.text_length], donor.types[donor.text_length : end]])
    return in_order(ids, types, row.text_length)


class Cag(View):
    """The CAGBERT paper's view: each fact generates one more row to train on, and prediction sees the text alone."""

    control = SAME_STEPS
    why_no_ner = "its generated rows cut the text short, so the row's spans would no longer be its labels"

    def examples(self, rows: SplitRows, chosen: Array, seed: int, training: bool) -> tuple[Array, Array]:
        if not training:
            return super().examples(rows, chosen, seed, training)
        counts = 1 + pc.list_value_length(rows.column("facts")).to_numpy()[chosen]
        # A row's examples are `WHOLE_ROW`, which is -1, and then its facts from 0.
        return np.repeat(chosen, counts), positions_within(counts) - 1

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        return [_generated(row, fact) for row, fact in zip(unpack(batch), other, strict=True)]


def _generated(row: Row, fact: int) -> ModelInput:
    """The mention's text up to the mention's end, then the predicate and the object. A pair's other text stays."""
    if fact == WHOLE_ROW:
        return row.text()
    mention_start, mention_end, predicate_start, _, object_end = row.facts[fact]
    # The next separator closes the mention's text.
    separator_id = row.ids[row.text_length - 1]
    separator = mention_end + np.argmax(row.ids[mention_end : row.text_length] == separator_id)
    kept = np.r_[:mention_end, predicate_start:object_end, separator : row.text_length]
    types = np.where(kept < row.text_length, row.types[kept], row.types[mention_start])
    return in_order(row.ids[kept], types, len(kept))


class KBert(Append):
    """K-BERT's sentence tree, with the branches after the text: attention doesn't care where a token stands.

    The input `branch` numbers a token's branch, with 0 for text. `anchors` has the start and the end of the mention
    that the branch hangs from.
    """

    is_tree = True

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        return [_as_tree(row) for row in unpack(batch)]

    def narrow(self, visible: Any, inputs: dict[str, Any]) -> Any:
        branch = inputs["branch"]
        anchors = inputs["anchors"]
        slots = branch.new_ones(branch.shape[1]).cumsum(0) - 1  # This is `arange`, without importing torch.
        hangs_from = (anchors[:, :, :1] <= slots) & (slots < anchors[:, :, 1:])
        same_branch = branch[:, :, None] == branch[:, None, :]
        return visible & (same_branch | hangs_from | hangs_from.transpose(1, 2))


def _as_tree(row: Row) -> ModelInput:
    mention_start, mention_end, predicate_start, _, object_end = row.facts.T
    sizes = object_end - predicate_start
    text = np.arange(row.text_length)
    branch = np.repeat(np.arange(len(sizes) + 1), [row.text_length, *sizes])
    anchors = np.concatenate([[[0, 0]], row.facts[:, :2]])[branch]
    # A branch's tokens have the type of their mention, and the positions that follow it.
    ids = row.ids[np.concatenate([text, ranges(predicate_start, sizes)])]
    types = row.types[np.concatenate([text, np.repeat(mention_start, sizes)])]
    positions = np.concatenate([text, ranges(mention_end, sizes)])
    return ModelInput(ids, types, positions, row.text_length, {"branch": branch}, {"anchors": anchors})


_LENGTH_BUCKETS = (3, 4, 6, 10)  # The length of a name, in characters, at which each bucket but the first begins.
_FEATURES_PER_PLACE = len(_LENGTH_BUCKETS) + 2  # There is one for any length, and one for each bucket.
_FEATURES_PER_KIND = 4 * 2 * _FEATURES_PER_PLACE  # A token has one of four places, in a mark that is nested or not.
_MOST_FEATURES = 4096
_MOST_FEATURES_ON_A_TOKEN = 32
_ROWS_COUNTED = 20_000
_LEAST_MARKS_OF_A_KIND = 2


class Marks(View):
    """The graph's names add learnt vectors to the tokens that they cover, and no token is added.

    Under a mark, a token has a feature for each of the name's kinds, crossed with its place in the name and with
    whether a longer mark contains this one; and the same again, crossed with the name's length. Only features that the
    train rows have get a vector, so the table is small whatever the graph.

    `kinds` are numbered from 1; 0 is that of a name with none of them. `features` are the table's lines from 1. A token
    keeps at `most` so many.
    """

    needs_graph = True
    columns = ("marks",)
    control: str | None = "shuffled_marks"
    voters = "marks"

    def __init__(self, kinds: Sequence[str] = (), features: Sequence[int] = (), most: int = 1) -> None:
        self.kinds = list(kinds)
        self._features = list(features)
        self._most = most
        self._possible_features = (len(kinds) + 1) * _FEATURES_PER_KIND
        self._line_of_feature = np.zeros(self._possible_features, np.int64)
        self._line_of_feature[self._features] = np.arange(len(features)) + 1

    @cached_property
    def _known_kinds(self) -> pa.Array:
        """Made when it is first needed, since making an Arrow array imports pandas, and `VIEWS` is made on import."""
        return pa.array(self.kinds, pa.string())

    def fit(self, rows: SplitRows, chosen: Array) -> dict[str, Any]:
        batch = rows.take(chosen[sample_indices(len(chosen), _ROWS_COUNTED, 0)])
        kind_counts = pc.value_counts(batch["marks"].flatten().field("kinds").flatten()).to_pylist()
        kinds = sorted(item["values"] for item in kind_counts if item["counts"] >= _LEAST_MARKS_OF_A_KIND)
        token, feature = Marks(kinds)._token_features(batch["marks"], batch["text_length"].to_numpy())
        features, counts = np.unique(feature, return_counts=True)
        commonest = features[np.argsort(-counts, kind="stable")[:_MOST_FEATURES]]
        most = np.bincount(token[np.isin(feature, commonest)]).max(initial=1)
        return {"kinds": kinds, "features": commonest.tolist(), "most": int(min(most, _MOST_FEATURES_ON_A_TOKEN))}

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        lengths = batch["text_length"].to_numpy()
        token, feature = self._token_features(self._marks_shown(batch, other, rows), lengths)

        # Sorted by token and then by line, a token's commonest features come first, and are the ones that it keeps.
        line = self._line_of_feature[feature]
        pairs = token * self._possible_features + line
        token, line = np.divmod(np.sort(pairs[line > 0]), self._possible_features)
        rank = positions_within(np.bincount(token))
        is_kept = rank < self._most
        lines = np.zeros((lengths.sum(), self._most), np.int64)
        lines[token[is_kept], rank[is_kept]] = line[is_kept]
        return _with_marks(batch, lines)

    def tables(self, width: int) -> dict[str, tuple[int, ...]]:
        return {"marks": (len(self._features) + 1, width)}

    def embed(self, words: Any, tables: Any, inputs: dict[str, Any]) -> Any:
        return _add_marks(words, tables, inputs)

    def _marks_shown(self, batch: pa.RecordBatch, other: Array, rows: SplitRows) -> pa.Array:
        return batch["marks"]

    def _token_features(self, row_marks: pa.Array, lengths: Array) -> tuple[Array, Array]:
        """Distinct pairs of a token, counted through all the rows' `lengths`, and a feature that it has."""
        marks = row_marks.flatten()
        row = np.repeat(np.arange(len(row_marks)), row_marks.value_lengths().fill_null(0).to_numpy())
        field, start, end, first_token, end_token = (
            marks.field(name).to_numpy().astype(np.int64)
            for name in ("field", "start", "end", "mention_start", "mention_end")
        )
        is_inside = _is_inside_another(2 * row + field, end)
        length_bucket = 1 + np.searchsorted(_LENGTH_BUCKETS, end - start, side="right")
        # A mark of another row may reach beyond this row's text.
        end_in_text = np.minimum(end_token, lengths[row] - 1)
        tokens_covered = np.maximum(end_in_text - first_token, 0)

        # From here on there is an entry for each token under each kind of each mark.
        mark, kind = self._kinds_of(marks.field("kinds"))
        token = ranges(first_token[mark], tokens_covered[mark])
        kind = np.repeat(kind, tokens_covered[mark])
        mark = np.repeat(mark, tokens_covered[mark])
        place_in_name = 2 * (token > first_token[mark]) + (token < end_token[mark] - 1)
        feature = kind * _FEATURES_PER_KIND + (2 * place_in_name + is_inside[mark]) * _FEATURES_PER_PLACE

        # A token and a feature are packed into one number, so that repeated pairs can be dropped.
        token_in_batch = offsets_of(lengths)[row[mark]] + token
        pairs = token_in_batch * self._possible_features + feature
        distinct_pairs = np.unique([pairs, pairs + length_bucket[mark]])
        return np.divmod(distinct_pairs, self._possible_features)

    def _kinds_of(self, kinds: pa.Array) -> tuple[Array, Array]:
        """Pairs of a mark and the number of a known kind that it has. A mark with none has kind 0."""
        numbers = pc.index_in(kinds.flatten(), self._known_kinds).fill_null(-1).to_numpy() + 1
        is_known = numbers > 0
        mark = np.repeat(np.arange(len(kinds)), kinds.value_lengths().to_numpy())[is_known]
        kindless = np.flatnonzero(np.bincount(mark, minlength=len(kinds)) == 0)
        return np.append(mark, kindless), np.append(numbers[is_known], np.zeros_like(kindless))


def _is_inside_another(text: Array, end: Array) -> Array:
    """Whether each mark lies inside another, from the number of its `text` and its `end` there.

    Marks come in text order, longest first, so one is inside another if it ends no later than any before it.
    """
    reach = (text << 32) + end
    is_inside = np.zeros(len(end), np.bool_)
    is_inside[1:] = np.maximum.accumulate(reach)[:-1] >= reach[1:]
    return is_inside


class ShuffledMarks(Marks):
    """The control of `Marks`: a donor's marks, which keep their tokens' numbers as far as this row's text goes."""

    control = None
    as_control = "other rows' marks"

    def examples(self, rows: SplitRows, chosen: Array, seed: int, training: bool) -> tuple[Array, Array]:
        return chosen, donors(rows.column("text_hash").to_numpy(), chosen, seed)

    def _marks_shown(self, batch: pa.RecordBatch, other: Array, rows: SplitRows) -> pa.Array:
        return _borrowed(rows, other, "marks")


class Overlap(View):
    """The marks of a pair that need no graph: each of a token's `PairFeatures` adds a learnt vector to it."""

    def __init__(self, common: Sequence[Sequence[int]] = (), predicates: Sequence[str] | None = None) -> None:
        self._features = PairFeatures(common, predicates)

    def fit(self, rows: SplitRows, chosen: Array) -> dict[str, Any]:
        texts = rows.take(sample_indices(len(rows), _ROWS_COUNTED, 0))
        links = None
        if self.needs_graph:
            links = rows.take(chosen[sample_indices(len(chosen), _ROWS_COUNTED, 0)])["links"]
        return PairFeatures.fit(texts, links).state()

    def inputs(self, batch: pa.RecordBatch, other: Array, rows: SplitRows, max_length: int) -> list[ModelInput]:
        lines = self._features.of_tokens(tokens_of(batch), self.links_shown(batch, other, rows))
        return _with_marks(batch, lines)

    def tables(self, width: int) -> dict[str, tuple[int, ...]]:
        return {"marks": (self._features.count + 1, width)}

    def embed(self, words: Any, tables: Any, inputs: dict[str, Any]) -> Any:
        return _add_marks(words, tables, inputs)

    def links_shown(self, batch: pa.RecordBatch, other: Array, rows: SplitRows) -> pa.Array | None:
        return None


class PairMarks(Overlap):
    """What `marks` is for pairs: their overlap, and how the graph joins the names of their two texts."""

    needs_graph = True
    columns = ("links",)
    control: str | None = "shuffled_marks"

    def __init__(self, common: Sequence[Sequence[int]] = (), predicates: Sequence[str] = ()) -> None:
        super().__init__(common, predicates)

    def links_shown(self, batch: pa.RecordBatch, other: Array, rows: SplitRows) -> pa.Array:
        return batch["links"]


class ShuffledPairMarks(PairMarks):
    """The control of `PairMarks`: the row's own overlap, and a donor's links."""

    control = None
    as_control = "other rows' marks"

    def examples(self, rows: SplitRows, chosen: Array, seed: int, training: bool) -> tuple[Array, Array]:
        return chosen, donors(rows.column("text_hash").to_numpy(), chosen, seed)

    def links_shown(self, batch: pa.RecordBatch, other: Array, rows: SplitRows) -> pa.Array:
        return _borrowed(rows, other, "links")


def _with_marks(batch: pa.RecordBatch, lines: Array) -> list[ModelInput]:
    """The rows' texts, with these `lines` of the table of marks for all their tokens."""
    row_ends = np.cumsum(batch["text_length"].to_numpy())
    by_row = zip(unpack(batch), np.split(lines, row_ends[:-1]), strict=True)
    return [row.text()._replace(values={"marks": row_lines}) for row, row_lines in by_row]


def _add_marks(words: Any, tables: Any, inputs: dict[str, Any]) -> Any:
    from torch.nn.functional import embedding

    return words + embedding(inputs["marks"], tables["marks"], padding_idx=0).sum(dim=2)


def _borrowed(rows: SplitRows, row_donors: Array, column: str) -> pa.Array:
    """The donors' lists in a column, and null for a row that has no donor."""
    borrowed = rows.take(np.maximum(row_donors, 0))[column]
    return borrowed.take(pa.array(np.arange(len(borrowed)), mask=row_donors == WHOLE_ROW))


# A comparison shows the views in this order.
VIEWS: dict[str, View] = {
    NO_GRAPH: View(),
    OVERLAP: Overlap(),
    "append": Append(),
    "kbert": KBert(),
    "cag": Cag(),
    "marks": Marks(),
    "shuffled": Shuffled(),
    "shuffled_marks": ShuffledMarks(),
}
_WITH_LINKS: dict[str, View] = {"marks": PairMarks(), "shuffled_marks": ShuffledPairMarks()}


def view_named(name: str, has_links: bool) -> View:
    """The view that `name` stands for, on shards that have links between a pair's texts or on others."""
    if has_links and name in _WITH_LINKS:
        return _WITH_LINKS[name]
    return VIEWS[name]


def why_unfit(name: str, manifest: Manifest, has_links: bool | None = None) -> str | None:
    """Why the view can't be used on these shards, if it can't. A finished run says whether its own had links."""
    if name == OVERLAP:
        if manifest.texts == 2:
            return None
        return f"The {name} view marks what two texts share, and these shards have one text a row.\nUse another view."
    if not manifest.graph and name != NO_GRAPH:
        usable = f"{OVERLAP} or {NO_GRAPH}" if manifest.texts == 2 else NO_GRAPH
        return (
            f"The {name} view needs a graph, and these shards were made with none.\n"
            f"Inject again with --kg, or use the {usable} view."
        )
    view = view_named(name, manifest.settings["links"] if has_links is None else has_links)
    if manifest.is_ner and view.why_no_ner:
        return f"--knowledge {name} can't be used for NER: {view.why_no_ner}.\nUse marks, append or kbert."
    for column in ("marks", "links"):
        if column in view.columns and not manifest.settings[column]:
            return f"The {name} view reads {column}, and these shards have none.\nInject again with --marks."
    return None


def check_view(name: str, manifest: Manifest, has_links: bool | None = None) -> None:
    reason = why_unfit(name, manifest, has_links)
    if reason:
        raise InputError(reason)
