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

_MOST_KINDS, _MOST_CELLS, _LONGEST_KIND = 4096, 1 << 20, 80
_SMOOTHING = 1.0  # Each kind is taken to have so many more rows, with the labels' overall shares.
# A kind that is named as a label is, or that --kind-labels gives one, counts as seen with it in so many rows.
_ROWS_OF_A_NAMESAKE, _ROWS_OF_A_RULE = 2, 20
_PAIRS_AT_ONCE = 4096


class LabelShares:
    """`counts` has, for each kind, its `rows` and how many of them have each label. `overall` is that for all rows."""

    def __init__(self, task: Task, source: str, counts: dict[str, Any], overall: dict[str, Any]) -> None:
        self.source, self.kinds, self._counts, self._overall = source, list(counts), counts, overall
        self._several, labels = task.several_labels, task.labels
        number = {label: index for index, label in enumerate(labels)}
        self._with_label, self._rows = np.zeros((len(counts) + 1, len(labels))), np.zeros((len(counts) + 1, 1))
        for line, counted in enumerate([*counts.values(), overall]):
            self._rows[line] = counted["rows"]
            self._with_label[line, [number[label] for label in counted["labels"]]] = list(counted["labels"].values())
        self._prior = (self._with_label[-1] + 0.5) / (self._rows[-1] + (1 if self._several else len(labels) / 2))
        self._moves = self._move(self._with_label, self._rows)

    @staticmethod
    def fit(
        task: Task, source: str, rows: pa.RecordBatch, kind_labels: dict[str, str], seen: list[str]
    ) -> "LabelShares":
        """From `rows`, which are all labelled or all unlabelled. `seen` are the kinds of a wider sample."""
        by_name = {label.casefold(): label for label in task.labels}
        rules = {kind: (by_name.get(object_of(kind).casefold()), _ROWS_OF_A_NAMESAKE) for kind in seen}
        rules = {kind: rule for kind, rule in rules.items() if rule[0]}
        rules |= {kind: (label, _ROWS_OF_A_RULE) for kind, label in kind_labels.items()}
        counts: dict[str, Any] = {
            kind: {"rows": size, "labels": {label: size}} for kind, (label, size) in rules.items()
        }
        overall: dict[str, Any] = {"rows": 0, "labels": {}}
        if rows["label"].null_count:  # The rules then say how common each label is.
            for kind in _kinds_of_rows(rows, source, list(rules))[1].tolist():
                _count(overall, list(counts[list(rules)[kind]]["labels"]))
            return LabelShares(task, source, counts, overall)
        commonest = [kind for kind, _ in longest_in(rows, source).commonest_kinds() if len(kind) <= _LONGEST_KIND]
        kinds = commonest[: min(_MOST_KINDS, _MOST_CELLS // len(task.labels))]
        labels = [label if isinstance(label, list) else [label] for label in rows["label"].to_pylist()]
        for row, kind in zip(*_kinds_of_rows(rows, source, kinds), strict=True):
            _count(counts.setdefault(kinds[kind], {"rows": 0, "labels": {}}), labels[row])
        for of_row in labels:
            _count(overall, of_row)
        return LabelShares(task, source, counts, overall)

    def state(self) -> dict[str, Any]:
        return {"source": self.source, "counts": self._counts, "overall": self._overall}

    def describe(self) -> list[str]:
        commonest = sorted(self._counts.items(), key=lambda item: -item[1]["rows"])
        return [f"{kind} → {max(of['labels'], key=of['labels'].get)}" for kind, of in commonest if of["labels"]]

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
            of, lines = row[start : start + _PAIRS_AT_ONCE], kind[start : start + _PAIRS_AT_ONCE]
            if own_labels is None:
                np.add.at(summed, of, self._moves[lines])
            else:
                others = np.maximum(self._with_label[lines] - own_labels[of], 0)
                np.add.at(summed, of, self._move(others, self._rows[lines] - 1))
        # The kinds of one row say much the same, so they don't add up in full.
        return summed / np.sqrt(np.maximum(np.bincount(row, minlength=len(rows)), 1), dtype=np.float32)[:, None]

    def _move(self, with_label: Array, rows: Array) -> Array:
        shares = (with_label + _SMOOTHING * self._prior) / (np.maximum(rows, with_label) + _SMOOTHING)
        return self._logits(shares) - self._logits(self._prior)

    def _logits(self, shares: Array) -> Array:
        return np.log(shares / (1 - shares) if self._several else shares)


def _kinds_of_rows(rows: pa.RecordBatch, source: str, known: list[str]) -> tuple[Array, Array]:
    """The distinct pairs of a row, and the number of a `known` kind that one of its names has."""
    matches = longest_in(rows, source)
    match, kind = numbered_kinds(matches.kinds, known)
    return np.divmod(np.unique(matches.row[match] * len(known) + kind), max(len(known), 1))


def _count(counted: dict[str, Any], labels: list[str]) -> None:
    counted["rows"] += 1
    for label in labels:
        counted["labels"][label] = counted["labels"].get(label, 0) + 1
