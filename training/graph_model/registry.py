"""Which model of the graph suits a task, and the form in which a run keeps one."""

from typing import Any, NamedTuple

import pyarrow as pa

from kg.ragged import Array
from training.graph_model.mixing import Mix, mixed
from training.graph_model.rules import Rules
from training.graph_model.shares import LabelShares
from training.tasks.classification import Task

GraphModel = Rules | LabelShares
TASKS = ("ner", "single", "pair", "multilabel")  # A kind can't rank answers, or give a score.


class Votes(NamedTuple):
    """A model of the graph, and how it joins an encoder's outputs: added at a `weight`, by a `mix`, or `alone`."""

    model: GraphModel
    weight: float
    mix: Mix | None = None
    alone: bool = False

    @staticmethod
    def restore(task: Task, stored: dict[str, Any]) -> "Votes":
        state = {name: value for name, value in stored.items() if name not in Votes._fields}
        model = Rules(task.labels, **state) if task.is_ner else LabelShares(task, **state)
        mix = Mix(*stored["mix"]) if stored.get("mix") else None
        return Votes(model, float(stored["weight"]), mix, stored.get("alone", False))

    def stored(self) -> dict[str, Any]:
        return {"weight": self.weight, "mix": self.mix, "alone": self.alone, **self.model.state()}

    def describe(self) -> str:
        if self.alone:
            return "the graph alone"
        return self.mix.describe() if self.mix else "the encoder, with the graph's votes"

    def added_to(self, outputs: list[Array], rows: pa.RecordBatch) -> list[Array]:
        if self.alone:
            return self.model.outputs(rows)
        if self.mix and isinstance(self.model, Rules):
            return mixed(self.mix, self.model, outputs, rows)
        return self.model.added_to(outputs, rows, self.weight)
