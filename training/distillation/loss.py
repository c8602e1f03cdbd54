"""What a student minimises."""

import numpy as np
import pyarrow as pa
from torch import Tensor

from kg.support.ragged import Array
from training.data import logits as stored
from training.tasks.classification import IGNORED, Task


class SoftObjective:
    """Hinton's distillation loss, for rows that carry a teacher's logits.

    A labelled row gives the teacher `weight`, and its label the rest. An unlabelled row has only the teacher.
    """

    def __init__(self, task: Task, temperature: float, weight: float) -> None:
        self.task, self.temperature, self.weight = task, temperature, weight

    def targets(self, rows: pa.RecordBatch) -> dict[str, Array]:
        """The labels, the teacher's logits, and their weight for each row or token."""
        task, labelled = self.task, rows["label"].is_valid().to_numpy(zero_copy_only=False)
        outputs = stored.from_column(rows[stored.COLUMN], len(task.output_names), task.per_token)
        weights = np.where(labelled, self.weight, 1).astype(np.float32)
        if task.per_token:
            weights = weights[:, None] * task.tagged(rows)
            outputs = [np.pad(row, [(0, weights.shape[1] - len(row)), (0, 0)]) for row in outputs]
        teacher = np.stack(outputs)
        if task.scale:
            teacher = task.probabilities(teacher).astype(np.float32)
        labels = np.full_like(teacher, IGNORED) if task.problem_type else np.full(weights.shape, IGNORED)
        if labelled.any():
            known = task.targets(rows.filter(labelled))
            labels[(labelled, *map(slice, known.shape[1:]))] = known
        return {"targets": labels, "teacher": teacher, "weights": weights}

    def loss_sum(self, logits: Tensor, targets: Tensor, teacher: Tensor, weights: Tensor) -> Tensor:
        distance = (weights * self.task.distance(logits / self.temperature, teacher / self.temperature)).sum()
        # The square keeps the gradient's size from falling with the temperature.
        return (1 - self.weight) * self.task.loss_sum(logits, targets) + self.temperature**2 * distance
