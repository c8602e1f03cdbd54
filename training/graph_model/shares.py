"""Classifying by kinds: the share of each label among the labelled rows that have a name of that kind.

A row's outputs are the labels' overall shares, moved by each of its kinds as in naive Bayes. Counting needs no fitting,
and leaving a row out of the counts is a subtraction, so the model can be cross-validated at no cost.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from kg.ragged import Array
from training.graph_model.matches import longest_in, numbered_kinds
from training.tasks.classification import Task
from training.tasks.kind_labels import object_of

_MOST_KINDS = 4096
_MOST_CELLS = 1 << 20  # Kinds times labels.
_LONGEST_KIND = 80
_SMOOTHING = 1.0  # Each kind is taken to have so many more rows, with the labels' overall shares.
# A kind that is named as a label is, or that --kind-labels gives one, counts as seen with it in so many rows.
_ROWS_OF_A_NAMESAKE = 2
_ROWS_OF_A_RULE = 20
_PAIRS_AT_ONCE = 4096


class LabelShares:
    """A classifier by kinds.

    `counts` has, for each kind, its `rows` and how many of them have each label. `overall` is that for all rows.
    """

    def __init__(self, task: Task, source: str, counts: dict[str, Any], overall: dict[str, Any]) -> None:
        self.source = source
        self.kinds = list(counts)
        self._counts = counts
        self._overall = overall
        self._several_labels = task.several_labels
        # These have a line for each kind, and a last one for all rows.
        self._with_label = np.zeros((len(counts) + 1, len(task.labels)))
        self._rows = np.zeros((len(counts) + 1, 1))
        number_of = {label: number for number, label in enumerate(task.labels)}
        for line, counted in enumerate([*counts.values(), overall]):
            self._rows[line] = counted["rows"]
            for label, rows in counted["labels"].items():
                self._with_label[line, number_of[label]] = rows
        added_rows = 1 if task.several_labels else len(task.labels) / 2
        self._prior = (self._with_label[-1] + 0.5) / (self._rows[-1] + added_rows)
        self._moves = self._move(self._with_label, self._rows)

    @staticmethod
    def fit(
        task: Task, source: str, rows: pa.RecordBatch, kind_labels: dict[str, str], seen: list[str]
    ) -> "LabelShares":
        """Count in `rows`, which are all labelled or all unlabelled. `seen` are the kinds of a wider sample."""
        counts = _counts_without_rows(task, kind_labels, seen)
        overall: dict[str, Any] = {"rows": 0, "labels": {}}
        if rows["label"].null_count:  # How often each kind occurs then says how common its label is.
            kinds = list(counts)
            _, kind_numbers = _kinds_of_rows(rows, source, kinds)
            for kind in kind_numbers.tolist():
                _count(overall, list(counts[kinds[kind]]["labels"]))
            return LabelShares(task, source, counts, overall)

        commonest = [kind for kind, _ in longest_in(rows, source).commonest_kinds() if len(kind) <= _LONGEST_KIND]
        kinds = commonest[: min(_MOST_KINDS, _MOST_CELLS // len(task.labels))]
        labels = [label if isinstance(label, list) else [label] for label in rows["label"].to_pylist()]
        for row, kind in zip(*_kinds_of_rows(rows, source, kinds), strict=True):
            counted = counts.setdefault(kinds[kind], {"rows": 0, "labels": {}})
            _count(counted, labels[row])
        for row_labels in labels:
            _count(overall, row_labels)
        return LabelShares(task, source, counts, overall)

    def state(self) -> dict[str, Any]:
        return {"source": self.source, "counts": self._counts, "overall": self._overall}

    def describe(self) -> list[str]:
        """Each kind with its commonest label, the commonest kind first."""
        lines = []
        for kind in sorted(self._counts, key=lambda kind: -self._counts[kind]["rows"]):
            labels = self._counts[kind]["labels"]
            if labels:
                lines.append(f"{kind} → {max(labels, key=labels.get)}")
        return lines

    def outputs(self, rows: pa.RecordBatch) -> list[Array]:
        return list(self.prior_logits() + self.votes(rows))

    def added_to(self, outputs: list[Array], rows: pa.RecordBatch, weight: float) -> list[Array]:
        return list(np.array(outputs) + weight * self.votes(rows))

    def prior_logits(self) -> Array:
        return self._logits(self._prior).astype(np.float32)

    def votes(self, rows: pa.RecordBatch, own_labels: Array | None = None) -> Array:
        """How far each row's kinds move the logits. With the 0s and 1s of its `own_labels`, a row isn't counted."""
        row, kind = _kinds_of_rows(rows, self.source, self.kinds)
        summed = np.zeros((len(rows), len(self._prior)), np.float32)
        for start in range(0, len(row), _PAIRS_AT_ONCE):
            owners = row[start : start + _PAIRS_AT_ONCE]
            lines = kind[start : start + _PAIRS_AT_ONCE]
            if own_labels is None:
                np.add.at(summed, owners, self._moves[lines])
            else:
                others = np.maximum(self._with_label[lines] - own_labels[owners], 0)
                np.add.at(summed, owners, self._move(others, self._rows[lines] - 1))
        # The kinds of one row say much the same, so they don't add up in full.
        kinds_in_row = np.maximum(np.bincount(row, minlength=len(rows)), 1)
        return summed / np.sqrt(kinds_in_row, dtype=np.float32)[:, None]

    def _move(self, with_label: Array, rows: Array) -> Array:
        shares = (with_label + _SMOOTHING * self._prior) / (np.maximum(rows, with_label) + _SMOOTHING)
        return self._logits(shares) - self._logits(self._prior)

    def _logits(self, shares: Array) -> Array:
        if self._several_labels:
            return np.log(shares / (1 - shares))
        return np.log(shares)


def _counts_without_rows(task: Task, kind_labels: dict[str, str], seen: list[str]) -> dict[str, Any]:
    """What is taken as known before any row is counted, from the kinds' names and from --kind-labels."""
    counts = {}
    label_named = {label.casefold(): label for label in task.labels}
    for kind in seen:
        label = label_named.get(object_of(kind).casefold())
        if label:
            counts[kind] = {"rows": _ROWS_OF_A_NAMESAKE, "labels": {label: _ROWS_OF_A_NAMESAKE}}
    for kind, label in kind_labels.items():
        counts[kind] = {"rows": _ROWS_OF_A_RULE, "labels": {label: _ROWS_OF_A_RULE}}
    return counts


def _kinds_of_rows(rows: pa.RecordBatch, source: str, known: list[str]) -> tuple[Array, Array]:
    """The distinct pairs of a row, and the number of a `known` kind that one of its names has."""
    matches = longest_in(rows, source)
    match, kind = numbered_kinds(matches.kinds, known)
    pairs = np.unique(matches.row[match] * len(known) + kind)
    return np.divmod(pairs, max(len(known), 1))


def _count(counted: dict[str, Any], labels: list[str]) -> None:
    counted["rows"] += 1
    for label in labels:
        counted["labels"][label] = counted["labels"].get(label, 0) + 1
