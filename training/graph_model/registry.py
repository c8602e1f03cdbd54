"""Which model of the graph suits a task, and the form in which a run keeps one."""

from typing import Any, NamedTuple

import pyarrow as pa

from kg.support.ragged import Array
from training.graph_model.rules import Rules
from training.graph_model.shares import Shares
from training.tasks.classification import Task

GraphModel = Rules | Shares
TASKS = ("ner", "single", "pair", "multilabel")  # A kind can't rank answers, or give a score.


class Votes(NamedTuple):
    """A model of the graph, and the weight at which it is added to an encoder's outputs."""

    model: GraphModel
    weight: float

    @staticmethod
    def restore(task: Task, stored: dict[str, Any]) -> "Votes":
        state = {name: value for name, value in stored.items() if name != "weight"}
        return Votes(Rules(task.labels, **state) if task.per_token else Shares(task, **state), float(stored["weight"]))

    def stored(self) -> dict[str, Any]:
        return {"weight": self.weight, **self.model.state()}

    def added_to(self, outputs: list[Array], rows: pa.RecordBatch) -> list[Array]:
        return self.model.added_to(outputs, rows, self.weight)
