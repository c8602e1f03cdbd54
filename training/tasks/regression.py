"""A score for a text or a pair."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.ragged import Array
from training.data.splits import SplitRows
from training.tasks.classification import IGNORED, Decision, Task
from training.tasks.metrics import Metrics, Tally

_AGREEMENT = 0.05  # Two answers that are less than so many deviations apart count as one.


class Regression(Task):
    """An output is the score, in 64 bits. The head and the loss work in units of `scale`, so any range learns alike."""

    metric_names = ("pearson", "spearman", "rmse")
    problem_type = "regression"
    tallies_add_up = False

    @property
    def output_names(self) -> list[str]:
        return ["score"]

    @property
    def sign(self) -> int:  # type: ignore[override]
        return -1 if self.main_metric == "rmse" else 1

    @property
    def span(self) -> float:  # type: ignore[override]
        if self.scale and self.main_metric == "rmse":
            _, deviation = self.scale
            return deviation
        return 1.0

    def check(self) -> None:
        """A regression has no labels to check. `fit` refuses scores that are all the same."""

    def fit(self, rows: SplitRows, chosen: Array) -> None:
        scores = rows.column("label").to_numpy()[chosen]
        if scores.min() == scores.max():
            raise InputError(f"Every train row has the score {scores[0]:g}.\nCheck the label column.")
        self.scale = float(scores.mean()), _root_mean_square(scores - scores.mean())

    def balance(self, batches: Iterable[pa.RecordBatch]) -> None:
        raise InputError("--class-weights is for labels, and these shards have scores.\nLeave it out.")

    def targets(self, batch: pa.RecordBatch) -> Array:
        return self.probabilities(batch["label"].to_numpy())[:, None].astype(np.float32)

    def loss_sum(self, logits: Any, targets: Any) -> Any:
        return ((logits - targets).square() * (targets != IGNORED)).sum()

    def distance(self, logits: Any, teacher: Any) -> Any:
        return (logits - teacher).square().sum(dim=-1)

    def probabilities(self, logits: Any) -> Any:
        """Scores as deviations from the mean: what the model learns, and what an export is compared on."""
        assert self.scale
        mean, deviation = self.scale
        return (np.asarray(logits, np.float64) - mean) / deviation

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return {name: float(_pseudo_values(name, outputs, rows).mean()) for name in self.metric_names}

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Tally:
        return Tally.of_rows(_pseudo_values(self.main_metric, outputs, rows))

    def decide(self, outputs: list[Array], rows: pa.RecordBatch, top: int | None = None) -> Iterable[Decision]:
        """Each row's score, rounded to seven digits beyond the leading ones that all the train scores share."""
        assert self.scale
        mean, deviation = self.scale
        shared_digits = int(math.log10(max(abs(mean) / deviation, 1)))
        digits = 7 + shared_digits
        return (Decision(float(f"{output[0]:.{digits}g}"), {}) for output in outputs)

    def agree(self, one: Decision, other: Decision) -> bool:
        return bool(abs(self.probabilities(one.label) - self.probabilities(other.label)) < _AGREEMENT)


def _pseudo_values(metric: str, outputs: list[Array], rows: pa.RecordBatch) -> Array:
    """The metric, plus each row's influence on it. So their mean is the metric, and their spread gives its interval."""
    predicted = np.array(outputs, np.float64)[:, 0]
    actual = rows["label"].to_numpy()
    if metric == "rmse":
        errors = predicted - actual
        rmse = _root_mean_square(errors)
        if not rmse:
            return errors
        return rmse * (1 + np.square(errors / rmse)) / 2
    if predicted.min() == predicted.max() or actual.min() == actual.max():
        return np.zeros(len(rows))
    if metric == "spearman":
        predicted = _ranks(predicted)
        actual = _ranks(actual)
    x = _standardised(predicted)
    y = _standardised(actual)
    correlation = (x * y).mean()
    return x * y + correlation * (1 - (x * x + y * y) / 2)


def _standardised(values: Array) -> Array:
    centred = values - values.mean()
    return centred / _root_mean_square(centred)


def _root_mean_square(values: Array) -> float:
    """It takes no squares, which would overflow, or vanish, for scores of an extreme size."""
    return float(np.hypot.reduce(np.abs(values)) / np.sqrt(len(values)))


def _ranks(values: Array) -> Array:
    """Each value's rank, from 1. Equal values share their mean rank."""
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[index]
