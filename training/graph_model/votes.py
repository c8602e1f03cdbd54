"""Votes: how the graph's model joins an encoder's outputs, and how far it is trusted. It needs no torch."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg.ragged import Array
from training.data.splits import sample_indices
from training.graph_model import mixing
from training.graph_model.graph_alone import GraphAlone, GraphModel
from training.graph_model.rules import Rules
from training.graph_model.shares import LabelShares
from training.tasks.classification import Task

_MOST_ROWS = 2_000
_MOST_CELLS = 1 << 20  # Rows times labels.
_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)
_WEIGHTS_WITHOUT_DEV = _WEIGHTS[:4]
_SHARPNESSES = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4)
_PRICE_OF_WEIGHT = 0.5  # In the log-likelihood of all rows, so that a few of them can't earn a large weight by luck.
_LEAST_EXPLAINED = 0.2  # Of the train labels' loss, for a graph that tells them.
_LEAST_ROWS_VOTED_ON = 20


class Votes(NamedTuple):
    """A model of the graph, and how it joins an encoder's outputs: added at a `weight`, by a `mix`, or `alone`."""

    model: GraphModel
    weight: float
    mix: mixing.Mix | None = None
    alone: bool = False

    @staticmethod
    def restore(task: Task, stored: dict[str, Any]) -> "Votes":
        """The opposite of `stored`. `mix` and `alone` may be absent: adding them would change the run's fingerprint."""
        state = {name: value for name, value in stored.items() if name not in Votes._fields}
        model = Rules(task.labels, **state) if task.is_ner else LabelShares(task, **state)
        mix = mixing.Mix(*stored["mix"]) if stored.get("mix") else None
        return Votes(model, float(stored["weight"]), mix, stored.get("alone", False))

    def stored(self) -> dict[str, Any]:
        """As run.json has it."""
        return {"weight": self.weight, "mix": self.mix, "alone": self.alone, **self.model.state()}

    def describe(self) -> str:
        if self.alone:
            return "the graph alone"
        if self.mix:
            return self.mix.describe()
        return "the encoder, with the graph's votes"

    def added_to(self, outputs: list[Array], rows: pa.RecordBatch) -> list[Array]:
        if self.alone:
            return self.model.outputs(rows)
        if self.mix and isinstance(self.model, Rules):
            return mixing.mixed(self.mix, self.model, outputs, rows)
        return self.model.added_to(outputs, rows, self.weight)


def best_on_dev(task: Task, graph_alone: GraphAlone, votes: Votes | None, outputs: list[Array]) -> Votes | None:
    """The best of the encoder, the graph alone and their mixes. None is the encoder alone.

    `outputs` are the encoder's on dev, and `votes` are those that it would have had.
    """
    rows = graph_alone.scored["dev"]
    model = graph_alone.model

    def score(candidate: Votes | None) -> float:
        answers = candidate.added_to(outputs, rows) if candidate else outputs
        tuned = copy.copy(task)
        tuned.tune(answers, rows)
        return task.sign * tuned.score(answers, rows)[task.main_metric]

    candidates = [by_train_rows(graph_alone, votes), None]  # The first wins a tie.
    if isinstance(model, Rules) and graph_alone.has_labels:
        candidates += [Votes(model, 1.0, mix) for mix in mixing.MIXES]
    if model.kinds:
        candidates.append(Votes(model, 1.0, alone=True))
    return max(candidates, key=score)


def by_train_rows(graph_alone: GraphAlone, votes: Votes | None) -> Votes | None:
    """A tagger's mix, as its train rows suggest it. A classifier keeps its `votes`, which are weighed already."""
    model = graph_alone.model
    if not (isinstance(model, Rules) and graph_alone.has_labels):
        return votes
    mix = mixing.by_train_rows(model, graph_alone.train)
    return Votes(model, 1.0, mix) if mix else None


def chosen_weight(graph_alone: GraphAlone, dev_outputs: list[Array]) -> float:
    """How far a classifier should trust the graph's kinds: by dev if there is one, or else by the train rows."""
    shares = graph_alone.model
    if not (isinstance(shares, LabelShares) and graph_alone.has_labels):
        return 1.0
    if dev_outputs:
        loss = _loss_on_dev(shares, graph_alone, dev_outputs)
        weights: tuple[float, ...] = _WEIGHTS
    else:
        loss, _ = _loss_when_left_out(shares, graph_alone)
        weights = _WEIGHTS_WITHOUT_DEV
    return min(weights, key=lambda weight: loss(weight) + _PRICE_OF_WEIGHT * weight)


def is_shown_poor(graph_alone: GraphAlone) -> bool:
    """Whether enough train rows share kinds to judge the graph by, and those say little of their labels."""
    assert isinstance(graph_alone.model, LabelShares)
    loss, rows_voted_on = _loss_when_left_out(graph_alone.model, graph_alone)
    if rows_voted_on < _LEAST_ROWS_VOTED_ON:
        return False
    return min(map(loss, _WEIGHTS_WITHOUT_DEV)) > (1 - _LEAST_EXPLAINED) * loss(0)


def _loss_on_dev(shares: LabelShares, graph_alone: GraphAlone, outputs: list[Array]) -> Callable[[float], float]:
    """The loss of the encoder's `outputs` plus the votes at a weight. Few rows tell that better than accuracy."""
    task = graph_alone.task
    chosen = sample_indices(len(outputs), _most_rows(task), 0)
    rows = graph_alone.scored["dev"].take(chosen)
    logits = np.array([outputs[row] for row in chosen])
    voted = shares.votes(rows)
    truth = _one_hot(task, rows)

    def loss(weight: float) -> float:
        # An encoder may be too sure, so the sum is scaled by whatever suits it best.
        return min(_loss(task, sharpness * (logits + weight * voted), truth) for sharpness in _SHARPNESSES)

    return loss


def _loss_when_left_out(shares: LabelShares, graph_alone: GraphAlone) -> tuple[Callable[[float], float], int]:
    """With each train row left out of the counts: the graph's loss at a weight, and how many rows get any vote."""
    task = graph_alone.task
    rows = graph_alone.train.take(sample_indices(len(graph_alone.train), _most_rows(task), 0))
    truth = _one_hot(task, rows)
    voted = shares.votes(rows, own_labels=truth)

    def loss(weight: float) -> float:
        return _loss(task, shares.prior_logits() + weight * voted, truth)

    has_a_vote = np.abs(voted).max(axis=1) > 1e-6
    return loss, int(has_a_vote.sum())


def _most_rows(task: Task) -> int:
    return min(_MOST_ROWS, _MOST_CELLS // len(task.labels))


def _loss(task: Task, logits: Array, truth: Array) -> float:
    probabilities = task.probabilities(logits)
    where_absent = 1 - probabilities if task.several_labels else 1
    likelihoods = np.where(truth > 0, probabilities, where_absent)
    return float(-np.log(np.maximum(likelihoods, 1e-4)).sum())


def _one_hot(task: Task, rows: pa.RecordBatch) -> Array:
    """A 0 or a 1 for each label of each row."""
    targets = task.targets(rows)
    if task.several_labels:
        return targets
    return (targets[:, None] == np.arange(len(task.labels))).astype(np.float32)
