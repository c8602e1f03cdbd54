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

_SAME = 0.05  # In deviations: how near two answers must be to count as one.


class Regression(Task):
    """An output is the score, in 64 bits. The head and the loss work in units of `scale`, so any range learns alike."""

    metric_names = ("pearson", "spearman", "rmse")
    problem_type, tallies_add_up = "regression", False

    @property
    def output_names(self) -> list[str]:
        return ["score"]

    @property
    def sign(self) -> int:  # type: ignore[override]
        return -1 if self.main_metric == "rmse" else 1

    @property
    def span(self) -> float:  # type: ignore[override]
        return self.scale[1] if self.scale and self.main_metric == "rmse" else 1.0

    def check(self) -> None:
        pass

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
        return (np.asarray(logits, np.float64) - self.scale[0]) / self.scale[1]

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return {name: float(_shares(name, outputs, rows).mean()) for name in self.metric_names}

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Tally:
        return Tally.of_rows(_shares(self.main_metric, outputs, rows))

    def decide(self, outputs: list[Array], rows: pa.RecordBatch, top: int | None = None) -> Iterable[Decision]:
        """Rounded to seven digits, beyond the leading ones that all the train scores share."""
        assert self.scale
        digits = 7 + int(math.log10(max(abs(self.scale[0]) / self.scale[1], 1)))
        return (Decision(float(f"{output[0]:.{digits}g}"), {}) for output in outputs)

    def agree(self, one: Decision, other: Decision) -> bool:
        return bool(abs(self.probabilities(one.label) - self.probabilities(other.label)) < _SAME)


def _shares(metric: str, outputs: list[Array], rows: pa.RecordBatch) -> Array:
    """The metric, plus each row's influence on it. So their mean is the metric, and their spread gives its interval."""
    both = np.array(outputs, np.float64)[:, 0], rows["label"].to_numpy()
    if metric == "rmse":
        errors = both[0] - both[1]
        root = _root_mean_square(errors)
        return root * (1 + np.square(errors / root)) / 2 if root else errors
    if any(values.min() == values.max() for values in both):
        return np.zeros(len(rows))
    centred = (values - values.mean() for values in (map(_ranks, both) if metric == "spearman" else both))
    x, y = (values / _root_mean_square(values) for values in centred)
    return x * y + (x * y).mean() * (1 - (x * x + y * y) / 2)


def _root_mean_square(values: Array) -> float:
    """Without squares, which would overflow, or vanish, for scores of an extreme size."""
    return float(np.hypot.reduce(np.abs(values)) / np.sqrt(len(values)))


def _ranks(values: Array) -> Array:
    """Equal values share their mean rank."""
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[index]
