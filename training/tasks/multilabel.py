"""Any number of labels for a text."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array
from training.tasks import metrics
from training.tasks.classification import IGNORED, Decision, Task
from training.tasks.metrics import Metrics, Tally

_EXAMPLES_FOR_OWN_THRESHOLD = 30


class Multilabel(Task):
    metric_names = ("micro_f1", "macro_f1", "f1", "precision", "recall", "accuracy")
    several_labels, problem_type = True, "multi_label_classification"

    def check(self) -> None:
        if not self.labels:
            super().check()

    def targets(self, batch: pa.RecordBatch) -> Array:
        targets = np.zeros((len(batch), len(self.labels)), np.float32)
        owners = np.repeat(np.arange(len(batch)), pc.list_value_length(batch["label"]).to_numpy())
        targets[owners, self._numbers(batch["label"].flatten())] = 1
        return targets

    def balance(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Each label's rows weigh as much, together, as the rows without it."""
        yes, no = np.sum([(hot.sum(axis=0), (1 - hot).sum(axis=0)) for hot in map(self.targets, batches)], axis=0)
        self._weights = np.maximum(no, 1) / np.maximum(yes, 1)

    def loss_sum(self, logits: Any, targets: Any) -> Any:
        from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

        losses = cross_entropy(logits, targets, reduction="none", pos_weight=self.weights_for(logits))
        return (losses * (targets != IGNORED)).mean(dim=1).sum()

    def distance(self, logits: Any, teacher: Any) -> Any:
        """Each label is a choice of its own, between yes and no."""
        import torch

        ours, theirs = (torch.nn.functional.logsigmoid(torch.stack([yes, -yes], -1)) for yes in (logits, teacher))
        return (theirs.exp() * (theirs - ours)).sum(dim=-1).mean(dim=-1)

    def probabilities(self, logits: Array) -> Array:
        return sigmoid(logits)

    def tune(self, outputs: list[Array], rows: pa.RecordBatch) -> None:
        """One threshold for all labels, but its own for a label that dev has often enough not to overfit."""
        scores, actual = sigmoid(np.array(outputs)), self.targets(rows) > 0
        shared = metrics.best_threshold(scores.ravel(), actual.ravel())
        self.thresholds = [
            metrics.best_threshold(column, truth) if truth.sum() >= _EXAMPLES_FOR_OWN_THRESHOLD else shared
            for column, truth in zip(scores.T, actual.T, strict=True)
        ]

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return metrics.multilabel(self._chosen(sigmoid(np.array(outputs))), self.targets(rows) > 0)

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Tally:
        predicted, actual = self._chosen(sigmoid(np.array(outputs))), self.targets(rows) > 0
        if self.main_metric == "accuracy":
            return Tally.of_rows((predicted == actual).all(axis=1))
        correct = predicted & actual
        if self.main_metric == "macro_f1":
            row, label = np.hstack([np.nonzero(predicted), np.nonzero(actual)])
            return metrics.macro_f1_tally(row, label, correct[row, label], len(rows))
        return metrics.tally(self.main_metric, correct.sum(axis=1), predicted.sum(axis=1), actual.sum(axis=1))

    def decide(self, outputs: list[Array], rows: pa.RecordBatch, top: int | None = None) -> Iterable[Decision]:
        for scores in sigmoid(np.array(outputs)):
            is_chosen = self._chosen(scores)
            chosen = [self.labels[index] for index in np.flatnonzero(is_chosen)]
            yield Decision(chosen, self._named(scores, top), [(np.where(is_chosen, scores, 1 - scores).prod(),)])

    def uncertainties(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        return sigmoid(-np.abs(outputs)).sum(axis=1)

    def _are_right(self, decision: Decision, gold: Any) -> list[bool]:
        return [set(decision.label) == set(gold)]

    def _chosen(self, scores: Array) -> Array:
        return scores > np.asarray(self.thresholds or 0.5)


def sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2)
