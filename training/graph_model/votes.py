"""Votes: how the graph's model joins an encoder's outputs, and how far it is trusted. It needs no torch."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg.ragged import Array
from training.data.splits import sample_indices
from training.graph_model import mixing
from training.graph_model.graph_alone import GraphAlone, GraphModel
from training.graph_model.matches import LINKS, OVERLAP
from training.graph_model.pair_votes import PairVotes
from training.graph_model.rules import Rules
from training.graph_model.shares import LabelShares
from training.tasks.classification import Task

_MOST_ROWS = 2_000
_MOST_CELLS = 1 << 20  # Rows times labels.
_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)
_WEIGHTS_WITHOUT_DEV = _WEIGHTS[:4]
# An encoder that has learnt a few pairs by heart is far surer than their votes, and no more often right.
_PAIRS_WEIGHTS = (*_WEIGHTS, 8.0)
_PAIRS_WEIGHT_WITHOUT_DEV = 4.0
_SHARPNESSES = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4)
_PAIRS_SHARPNESSES = (0.06, 0.09, 0.12, 0.18, *_SHARPNESSES)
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
        model: GraphModel
        if task.is_ner:
            model = Rules(task.labels, **state)
        elif state["source"] in (LINKS, OVERLAP):
            model = PairVotes(task, **state)
        else:
            model = LabelShares(task, **state)
        mix = mixing.Mix(*stored["mix"]) if stored.get("mix") else None
        return Votes(model, float(stored["weight"]), mix, stored.get("alone", False))

    def stored(self) -> dict[str, Any]:
        """As run.json has it."""
        return {"weight": self.weight, "mix": self.mix, "alone": self.alone, **self.model.state()}

    def describe(self) -> str:
        if isinstance(self.model, PairVotes):
            return "the votes of the pair's marks alone" if self.alone else "the encoder, with the votes of its marks"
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
    if model.describe():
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
    """How far an encoder should trust the votes: by dev if there is one, or else by the train rows."""
    model = graph_alone.model
    if isinstance(model, Rules) or not graph_alone.has_labels:
        return 1.0
    if dev_outputs:
        loss = _loss_on_dev(model, graph_alone, dev_outputs)
        weights: tuple[float, ...] = _PAIRS_WEIGHTS if isinstance(model, PairVotes) else _WEIGHTS
    elif isinstance(model, PairVotes):
        return 1.0 if graph_alone.task.scale else _PAIRS_WEIGHT_WITHOUT_DEV
    else:
        loss, _ = _loss_when_left_out(model, graph_alone)
        weights = _WEIGHTS_WITHOUT_DEV
    return min(weights, key=lambda weight: loss(weight) + _PRICE_OF_WEIGHT * weight)


def do_kinds_tell_labels(graph_alone: GraphAlone) -> bool | None:
    """Whether the names' kinds say much of the train rows' labels. None if too few rows share kinds to judge by."""
    assert isinstance(graph_alone.model, LabelShares)
    loss, rows_voted_on = _loss_when_left_out(graph_alone.model, graph_alone)
    if rows_voted_on < _LEAST_ROWS_VOTED_ON:
        return None
    return min(map(loss, _WEIGHTS_WITHOUT_DEV)) <= (1 - _LEAST_EXPLAINED) * loss(0)


def _loss_on_dev(
    model: LabelShares | PairVotes, graph_alone: GraphAlone, outputs: list[Array]
) -> Callable[[float], float]:
    """The loss of the encoder's `outputs` plus the votes at a weight. Few rows tell that better than accuracy."""
    task = graph_alone.task
    chosen = sample_indices(len(outputs), _most_rows(task), 0)
    rows = graph_alone.scored["dev"].take(chosen)
    logits = np.array([outputs[row] for row in chosen])
    if task.scale:
        return functools.partial(_loss_of_scores, model, task, list(logits), rows)
    voted = model.votes(rows)
    truth = _one_hot(task, rows)
    sharpnesses = _PAIRS_SHARPNESSES if isinstance(model, PairVotes) else _SHARPNESSES

    def loss(weight: float) -> float:
        # An encoder may be too sure, so the sum is scaled by whatever suits it best.
        return min(_loss(task, sharpness * (logits + weight * voted), truth) for sharpness in sharpnesses)

    return loss


def _loss_of_scores(model: GraphModel, task: Task, outputs: list[Array], rows: pa.RecordBatch, weight: float) -> float:
    """The negative log-likelihood of a regression's errors, if they are normal. A constant is left out."""
    errors = task.probabilities(np.array(model.added_to(outputs, rows, weight))) - task.targets(rows)
    return len(rows) * float(np.log(np.square(errors).mean() + 1e-12)) / 2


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
    return min(_MOST_ROWS, _MOST_CELLS // len(task.output_names))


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
