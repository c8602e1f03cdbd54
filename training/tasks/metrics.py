"""Scores, from predictions and labels."""

from typing import Any

import numpy as np

from kg.support.ragged import Array
from training.tasks.tally import Tally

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
