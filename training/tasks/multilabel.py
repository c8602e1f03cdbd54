"""Any number of labels for a text."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array
from training.tasks import metrics
from training.tasks.calibration import sigmoid
from training.tasks.classification import IGNORED, Decision, Task
from training.tasks.metrics import Metrics, Tally

_EXAMPLES_FOR_OWN_THRESHOLD = 30


class Multilabel(Task):
    metric_names = ("micro_f1", "macro_f1", "f1", "precision", "recall", "accuracy")
    several_labels = True
    problem_type = "multi_label_classification"

    def check(self) -> None:
        """One label is enough, since a row may be without it."""
        if not self.labels:
            super().check()

    def targets(self, batch: pa.RecordBatch) -> Array:
        targets = np.zeros((len(batch), len(self.labels)), np.float32)
        row = np.repeat(np.arange(len(batch)), pc.list_value_length(batch["label"]).to_numpy())
        targets[row, self._label_numbers(batch["label"].flatten())] = 1
        return targets

    def balance(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Weigh the loss so that each label's rows count as much, together, as the rows without it."""
        counts = [(targets.sum(axis=0), (1 - targets).sum(axis=0)) for targets in map(self.targets, batches)]
        rows_with, rows_without = np.sum(counts, axis=0)
        self._weights = np.maximum(rows_without, 1) / np.maximum(rows_with, 1)

    def loss_sum(self, logits: Any, targets: Any) -> Any:
        from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

        losses = cross_entropy(logits, targets, reduction="none", pos_weight=self.weights_for(logits))
        return (losses * (targets != IGNORED)).mean(dim=1).sum()

    def distance(self, logits: Any, teacher: Any) -> Any:
        """The mean divergence of the labels, each of which is a choice of its own between yes and no."""
        import torch
        from torch.nn.functional import logsigmoid

        student_logs = logsigmoid(torch.stack([logits, -logits], -1))
        teacher_logs = logsigmoid(torch.stack([teacher, -teacher], -1))
        return (teacher_logs.exp() * (teacher_logs - student_logs)).sum(dim=-1).mean(dim=-1)

    def probabilities(self, logits: Array) -> Array:
        return sigmoid(logits)

    def tune(self, outputs: list[Array], rows: pa.RecordBatch) -> None:
        """Fit one threshold for all labels, but its own for a label that dev has often enough not to overfit."""
        scores = sigmoid(np.array(outputs))
        actual = self.targets(rows) > 0
        shared = metrics.best_threshold(scores.ravel(), actual.ravel())
        self.thresholds = [shared] * len(self.labels)
        for label in np.flatnonzero(actual.sum(axis=0) >= _EXAMPLES_FOR_OWN_THRESHOLD):
            self.thresholds[label] = metrics.best_threshold(scores[:, label], actual[:, label])

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        predicted = self._is_chosen(sigmoid(np.array(outputs)))
        return metrics.multilabel(predicted, self.targets(rows) > 0)

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Tally:
        predicted = self._is_chosen(sigmoid(np.array(outputs)))
        actual = self.targets(rows) > 0
        if self.main_metric == "accuracy":
            return Tally.of_rows((predicted == actual).all(axis=1))
        correct = predicted & actual
        if self.main_metric == "macro_f1":
            row, label = np.hstack([np.nonzero(predicted), np.nonzero(actual)])
            return metrics.macro_f1_tally(row, label, correct[row, label], len(rows))
        return metrics.tally(self.main_metric, correct.sum(axis=1), predicted.sum(axis=1), actual.sum(axis=1))

    def decide(self, outputs: list[Array], rows: pa.RecordBatch, top: int | None = None) -> Iterable[Decision]:
        for scores in sigmoid(np.array(outputs)):
            is_chosen = self._is_chosen(scores)
            labels = [self.labels[index] for index in np.flatnonzero(is_chosen)]
            chance_all_right = np.where(is_chosen, scores, 1 - scores).prod()
            yield Decision(labels, self._scores_by_label(scores, top), [(chance_all_right,)])

    def uncertainties(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        return sigmoid(-np.abs(outputs)).sum(axis=1)

    def _are_right_in_row(self, decision: Decision, gold: Any) -> list[bool]:
        return [set(decision.label) == set(gold)]

    def _is_chosen(self, scores: Array) -> Array:
        return scores > np.asarray(self.thresholds or 0.5)
