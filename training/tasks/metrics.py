"""Scores, from predictions and labels.

What each row adds to a metric, so that a comparison can tell how much its score owes to the choice of rows.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kg.ragged import Array


@dataclass(frozen=True)
class Tally:
    """The metric is a mean of ratios of sums: most have one ratio, and macro F1 has one for each label.

    Entry `i` says that row `row[i]` adds `above[i]` and `below[i]` to ratio `ratio[i]`. A row has at most one entry for
    a ratio, and needs none where it adds nothing, so the size doesn't grow with the number of labels.
    """

    row: Array
    ratio: Array
    above: Array
    below: Array
    rows: int

    @staticmethod
    def of_rows(above: Array, below: Array | float = 1.0) -> "Tally":
        """One ratio, from an entry for each row. By default the metric is the mean of `above`."""
        rows = len(above)
        return Tally(np.arange(rows), np.zeros(rows, np.int64), above.astype(float), np.zeros(rows) + below, rows)

    @staticmethod
    def of_entries(row: Array, ratio: Array, above: Array, below: Array, rows: int) -> "Tally":
        """Entries with the same row and ratio are added up."""
        keys, entry = np.unique(ratio.astype(np.int64) * rows + row, return_inverse=True)
        return Tally(keys % rows, keys // rows, np.bincount(entry, above), np.bincount(entry, below), rows)

    def grouped(self, group_of_row: Array) -> "Tally":
        """With each group as one row. They are numbered from 0."""
        return Tally.of_entries(group_of_row[self.row], self.ratio, self.above, self.below, int(group_of_row.max()) + 1)

    def only(self, is_kept: Array) -> "Tally":
        kept, numbers = is_kept[self.row], np.cumsum(is_kept) - 1
        return Tally(numbers[self.row[kept]], self.ratio[kept], self.above[kept], self.below[kept], int(is_kept.sum()))

    def by_row(self) -> tuple[Array, Array]:
        """All that each row adds above, and below."""
        return np.bincount(self.row, self.above, self.rows), np.bincount(self.row, self.below, self.rows)

    def score(self) -> float:
        """The mean of the ratios that have anything below."""
        above, below = self._sums()
        return float(_ratio(_ratio(above, below).sum(), np.count_nonzero(below)))

    def scores_without_each_row(self) -> Array:
        above, below = self._sums()
        ratios, below_without = _ratio(above, below), below[self.ratio] - self.below
        change = _ratio(above[self.ratio] - self.above, below_without) - ratios[self.ratio]
        emptied = (self.below > 0) & (below_without <= 0)
        total = ratios.sum() + np.bincount(self.row, change, self.rows)
        return _ratio(total, np.count_nonzero(below) - np.bincount(self.row, emptied, self.rows))

    def _sums(self) -> tuple[Array, Array]:
        return np.bincount(self.ratio, self.above), np.bincount(self.ratio, self.below)


def _ratio(above: Array, below: Array | np.integer | int) -> Array:
    return above / np.maximum(below, 1)


Metrics = dict[str, float]
COUNTS = ("rows", "questions")  # The metrics that are no scores.
TEST_NOT_IN_TRAIN = "test_not_in_train"


def scores_by_title(metrics: dict[str, Any]) -> dict[str, Metrics]:
    """The lines of a run's table of scores, from its metrics.json."""
    titles = {"dev": "dev", "test": "test", TEST_NOT_IN_TRAIN: "test, not in train"}
    found = {title: metrics[name] for name, title in titles.items() if metrics.get(name)}
    alone = metrics.get("graph_only", {}) if metrics.get("parameters") != 0 else {}
    return found | {f"{split}, graph only": alone[split] for split in ("dev", "test") if split in alone}


def f1_of(correct: Array | int, predicted: Array | int, actual: Array | int) -> Array:
    return 2 * np.asarray(correct) / np.maximum(np.add(predicted, actual), 1)


def precision_recall_f1(correct: int, predicted: int, actual: int) -> Metrics:
    f1 = float(f1_of(correct, predicted, actual))
    return {"precision": correct / max(predicted, 1), "recall": correct / max(actual, 1), "f1": f1}


def macro_f1(correct: Array, predicted: Array, actual: Array) -> float:
    """The mean over the labels that are predicted or occur."""
    seen = predicted + actual > 0
    return float(f1_of(correct, predicted, actual)[seen].mean()) if seen.any() else 0.0


def classification(predicted: Array, actual: Array, labels: int, positive: int | None) -> Metrics:
    """`f1` is the `positive` label's where there is one, and else the macro F1."""
    counts = [np.bincount(values, minlength=labels) for values in (actual[predicted == actual], predicted, actual)]
    metrics = {"accuracy": float((predicted == actual).mean()), "macro_f1": macro_f1(*counts)}
    if positive is None:
        return {**metrics, "f1": metrics["macro_f1"]}
    return {**metrics, **precision_recall_f1(*(int(count[positive]) for count in counts))}


def multilabel(predicted: Array, actual: Array) -> Metrics:
    """From boolean `[row, label]` arrays. `accuracy` is the share of rows with every label right."""
    counts = [(predicted & actual).sum(axis=0), predicted.sum(axis=0), actual.sum(axis=0)]
    micro = precision_recall_f1(*(int(count.sum()) for count in counts))
    exact = float((predicted == actual).all(axis=1).mean())
    return {"micro_f1": micro["f1"], "macro_f1": macro_f1(*counts), **micro, "accuracy": exact}


def tally(metric: str, correct: Array, predicted: Array, actual: Array) -> Tally:
    """Of precision, recall or an F1 that is no macro F1, from each row's counts."""
    if metric in ("precision", "recall"):
        return Tally.of_rows(correct, predicted if metric == "precision" else actual)
    return Tally.of_rows(2 * correct, np.add(predicted, actual, dtype=float))


def macro_f1_tally(row: Array, label: Array, is_correct: Array, rows: int) -> Tally:
    """From an entry for each label that a row is predicted to have, and another for each that it has."""
    return Tally.of_entries(row, label, is_correct, np.ones(len(row)), rows)


def average_precision(ranks: Array) -> float:
    return float((np.arange(1, len(ranks) + 1) / ranks).mean())


def ranks_of_right_answers(scores: Array, relevant: Array, question: Array) -> list[Array]:
    """For each question that has a right answer, by its number. Of answers that tie, the wrong ones rank first."""
    order = np.lexsort((relevant, -scores, question))
    ranked = np.split(relevant[order], np.flatnonzero(np.diff(question[order])) + 1)
    return [np.flatnonzero(answers) + 1 for answers in ranked if answers.any()]


def ranking(scores: Array, relevant: Array, question: Array) -> Metrics:
    """MRR and MAP over the questions that have a right answer."""
    answered = ranks_of_right_answers(scores, relevant, question)
    questions = max(len(answered), 1)
    return {
        "mrr": float(sum(1 / ranks[0] for ranks in answered) / questions),
        "map": sum(map(average_precision, answered)) / questions,
        "questions": len(answered),
    }


def best_threshold(scores: Array, actual: Array) -> float:
    """The cut, halfway between two scores, above which predicting a label gives the highest F1."""
    order = np.argsort(-scores, kind="stable")
    ranked = np.append(scores[order], 0.0)
    f1 = f1_of(np.cumsum(actual[order]), np.arange(1, len(order) + 1), int(actual.sum()))
    best = np.argmax(np.where(ranked[:-1] > ranked[1:], f1, -1))
    return float(ranked[best : best + 2].mean()) if actual.any() else 0.5
