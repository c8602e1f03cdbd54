"""Metrics: their scores, from predictions and labels, and their tallies, which say what each row adds to a score."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kg.ragged import Array

Metrics = dict[str, float]
COUNTS = ("rows", "questions")  # The entries of `Metrics` that are no scores.
TEST_NOT_IN_TRAIN = "test_not_in_train"


def scores_by_title(metrics: dict[str, Any]) -> dict[str, Metrics]:
    """The lines of a run's table of scores, from its metrics.json."""
    titles = {"dev": "dev", "test": "test", TEST_NOT_IN_TRAIN: "test, not in train"}
    lines = {title: metrics[name] for name, title in titles.items() if metrics.get(name)}
    if metrics.get("parameters") == 0:  # The run is the graph alone, whose scores these already are.
        return lines
    graph_alone = metrics.get("graph_only", {})
    for split in ("dev", "test"):
        if split in graph_alone:
            lines[f"{split}, graph only"] = graph_alone[split]
    return lines


def f1_of(correct: Array | int, predicted: Array | int, actual: Array | int) -> Array:
    return 2 * np.asarray(correct) / np.maximum(np.add(predicted, actual), 1)


def precision_recall_f1(correct: int, predicted: int, actual: int) -> Metrics:
    f1 = float(f1_of(correct, predicted, actual))
    return {"precision": correct / max(predicted, 1), "recall": correct / max(actual, 1), "f1": f1}


def _macro_f1(correct: Array, predicted: Array, actual: Array) -> float:
    """The mean F1 of the labels that are predicted or occur, from each label's counts."""
    is_seen = predicted + actual > 0
    if not is_seen.any():
        return 0.0
    return float(f1_of(correct, predicted, actual)[is_seen].mean())


def classification(predicted: Array, actual: Array, labels: int, positive: int | None) -> Metrics:
    """The scores of one label for each row. `f1` is the `positive` label's if there is one, and else the macro F1."""
    is_correct = predicted == actual
    counts = [np.bincount(numbers, minlength=labels) for numbers in (actual[is_correct], predicted, actual)]
    metrics = {"accuracy": float(is_correct.mean()), "macro_f1": _macro_f1(*counts)}
    if positive is None:
        return {**metrics, "f1": metrics["macro_f1"]}
    positive_counts = [int(count[positive]) for count in counts]
    return {**metrics, **precision_recall_f1(*positive_counts)}


def multilabel(predicted: Array, actual: Array) -> Metrics:
    """The scores of boolean `[row, label]` arrays. `accuracy` is the share of rows with every label right."""
    counts = [(predicted & actual).sum(axis=0), predicted.sum(axis=0), actual.sum(axis=0)]
    totals = [int(count.sum()) for count in counts]
    micro = precision_recall_f1(*totals)
    accuracy = float((predicted == actual).all(axis=1).mean())
    return {"micro_f1": micro["f1"], "macro_f1": _macro_f1(*counts), **micro, "accuracy": accuracy}


def ranking(scores: Array, relevant: Array, question: Array) -> Metrics:
    """MRR and MAP over the questions that have a right answer."""
    answered = ranks_of_right_answers(scores, relevant, question)
    questions = max(len(answered), 1)
    return {
        "mrr": float(sum(map(reciprocal_rank, answered)) / questions),
        "map": sum(map(average_precision, answered)) / questions,
        "questions": len(answered),
    }


def ranks_of_right_answers(scores: Array, relevant: Array, question: Array) -> list[Array]:
    """The ranks, from 1, for each question that has a right answer. Of answers that tie, the wrong ones rank first."""
    order = np.lexsort((relevant, -scores, question))
    question_starts = np.flatnonzero(np.diff(question[order])) + 1
    by_question = np.split(relevant[order], question_starts)
    return [np.flatnonzero(is_right) + 1 for is_right in by_question if is_right.any()]


def reciprocal_rank(ranks: Array) -> float:
    return 1 / ranks[0]


def average_precision(ranks: Array) -> float:
    return float((np.arange(1, len(ranks) + 1) / ranks).mean())


def best_threshold(scores: Array, actual: Array) -> float:
    """The cut, halfway between two scores, above which predicting a label gives the highest F1."""
    if not actual.any():
        return 0.5
    order = np.argsort(-scores, kind="stable")
    ranked = np.append(scores[order], 0.0)
    f1 = f1_of(np.cumsum(actual[order]), np.arange(1, len(order) + 1), int(actual.sum()))
    can_cut_after = ranked[:-1] > ranked[1:]
    best = np.argmax(np.where(can_cut_after, f1, -1))
    return float(ranked[best : best + 2].mean())


@dataclass(frozen=True)
class Tally:
    """What each row adds to a metric, so that a comparison can tell how much a score owes to the choice of rows.

    The metric is a mean of ratios of sums: most have one ratio, and macro F1 has one for each label. Entry `i` says
    that row `row[i]` adds `numerator[i]` and `denominator[i]` to ratio `ratio[i]`. A row has at most one entry for a
    ratio, and needs none where it adds nothing, so the size doesn't grow with the number of labels.
    """

    row: Array
    ratio: Array
    numerator: Array
    denominator: Array
    rows: int

    @staticmethod
    def of_rows(numerator: Array, denominator: Array | float = 1.0) -> "Tally":
        """One ratio, from an entry for each row. By default the metric is the mean of `numerator`."""
        rows = len(numerator)
        return Tally(
            row=np.arange(rows),
            ratio=np.zeros(rows, np.int64),
            numerator=numerator.astype(float),
            denominator=np.zeros(rows) + denominator,
            rows=rows,
        )

    @staticmethod
    def of_entries(row: Array, ratio: Array, numerator: Array, denominator: Array, rows: int) -> "Tally":
        """A tally of any entries. Those with the same row and ratio are added up."""
        keys, entry = np.unique(ratio.astype(np.int64) * rows + row, return_inverse=True)
        return Tally(keys % rows, keys // rows, np.bincount(entry, numerator), np.bincount(entry, denominator), rows)

    def grouped(self, group_of_row: Array) -> "Tally":
        """A tally with each group as one row. The groups are numbered from 0."""
        groups = int(group_of_row.max()) + 1
        return Tally.of_entries(group_of_row[self.row], self.ratio, self.numerator, self.denominator, groups)

    def only(self, is_kept: Array) -> "Tally":
        """A tally of the rows that are kept, numbered anew."""
        new_number = np.cumsum(is_kept) - 1
        entries = is_kept[self.row]
        return Tally(
            row=new_number[self.row[entries]],
            ratio=self.ratio[entries],
            numerator=self.numerator[entries],
            denominator=self.denominator[entries],
            rows=int(is_kept.sum()),
        )

    def by_row(self) -> tuple[Array, Array]:
        """All that each row adds to the numerators, and to the denominators."""
        return np.bincount(self.row, self.numerator, self.rows), np.bincount(self.row, self.denominator, self.rows)

    def score(self) -> float:
        """The mean of the ratios whose denominators aren't zero."""
        numerators, denominators = self._by_ratio()
        ratios = _divide(numerators, denominators)
        return float(_divide(ratios.sum(), np.count_nonzero(denominators)))

    def scores_without_each_row(self) -> Array:
        numerators, denominators = self._by_ratio()
        ratios = _divide(numerators, denominators)
        # What is left of each entry's ratio without that entry.
        numerator_left = numerators[self.ratio] - self.numerator
        denominator_left = denominators[self.ratio] - self.denominator
        change = _divide(numerator_left, denominator_left) - ratios[self.ratio]
        empties_ratio = (self.denominator > 0) & (denominator_left <= 0)

        sums = ratios.sum() + np.bincount(self.row, change, self.rows)
        counts = np.count_nonzero(denominators) - np.bincount(self.row, empties_ratio, self.rows)
        return _divide(sums, counts)

    def _by_ratio(self) -> tuple[Array, Array]:
        return np.bincount(self.ratio, self.numerator), np.bincount(self.ratio, self.denominator)


def _divide(numerator: Array, denominator: Array | np.integer | int) -> Array:
    """The denominators are counts, and one of 0 is taken as 1."""
    return numerator / np.maximum(denominator, 1)


def tally(metric: str, correct: Array, predicted: Array, actual: Array) -> Tally:
    """The tally of precision, recall or an F1 that is no macro F1, from each row's counts."""
    if metric == "precision":
        return Tally.of_rows(correct, predicted)
    if metric == "recall":
        return Tally.of_rows(correct, actual)
    return Tally.of_rows(2 * correct, np.add(predicted, actual, dtype=float))


def macro_f1_tally(row: Array, label: Array, is_correct: Array, rows: int) -> Tally:
    """The tally of macro F1, from an entry for each label that a row is predicted to have, and for each that it has."""
    return Tally.of_entries(row, label, is_correct, np.ones(len(row)), rows)
