"""What training minimises: the error on the labels, and for a student also the distance from its teacher."""

import pyarrow as pa
from torch import Tensor
from torch.nn import functional

from kg.support.ragged import Array
from training.tasks.classification import IGNORED, Task


class Objective:
    def __init__(self, task: Task) -> None:
        self.task = task

    def targets(self, rows: pa.RecordBatch) -> list[Array]:
        return [self.task.targets(rows)]

    def loss_sum(self, logits: Tensor, *targets: Tensor) -> Tensor:
        """Summed over rows, or over tokens, so that processes and accumulated batches can share one divisor."""
        (labels,) = targets
        if self.task.several_labels:
            losses = functional.binary_cross_entropy_with_logits(logits.float(), labels, reduction="none")
            return (losses * (labels != IGNORED)).mean(dim=1).sum()
        flat = logits.float().flatten(0, -2)
        return functional.cross_entropy(flat, labels.flatten(), ignore_index=IGNORED, reduction="sum")
