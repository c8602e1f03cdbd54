"""How far a classifier should trust the graph's kinds."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from kg.ragged import Array
from training.data.splits import sample
from training.graph_model.graph_alone import GraphAlone
from training.graph_model.shares import LabelShares
from training.tasks.classification import Task

_MOST_ROWS, _MOST_CELLS = 2_000, 1 << 20
_WEIGHTS, _SHARPNESSES = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0), (0.25, 0.35, 0.5, 0.7, 1.0, 1.4)
_WEIGHTS_WITHOUT_DEV = _WEIGHTS[:4]
_PRICE_OF_WEIGHT = 0.5  # In the log-likelihood of all rows, so that a few of them can't earn a large weight by luck.
_LEAST_EXPLAINED = 0.2  # Of the train labels' loss, for a graph that tells them.
_LEAST_VOTED_ON = 20


def on_dev(shares: LabelShares, baseline: GraphAlone, outputs: list[Array]) -> float:
    """By likelihood, which few rows tell better than accuracy. An encoder may be too sure, so the sum is scaled."""
    chosen = sample(len(outputs), _most_rows(baseline.task), 0)
    rows, logits = baseline.scored["dev"].take(chosen), np.array([outputs[row] for row in chosen])
    voted, truth = shares.votes(rows), _hot(baseline.task, rows)

    def cost(weight: float) -> float:
        losses = (_loss(baseline.task, scale * (logits + weight * voted), truth) for scale in _SHARPNESSES)
        return min(losses) + _PRICE_OF_WEIGHT * weight

    return min(_WEIGHTS, key=cost)


def cross_validated(shares: LabelShares, baseline: GraphAlone) -> float:
    loss = _left_out(shares, baseline)[0]
    return min(_WEIGHTS_WITHOUT_DEV, key=lambda weight: loss(weight) + _PRICE_OF_WEIGHT * weight)


def is_shown_poor(baseline: GraphAlone) -> bool:
    """Whether enough train rows share kinds to judge the graph by, and those say little of their labels."""
    assert isinstance(baseline.model, LabelShares)
    loss, voted_on = _left_out(baseline.model, baseline)
    return voted_on >= _LEAST_VOTED_ON and min(map(loss, _WEIGHTS_WITHOUT_DEV)) > (1 - _LEAST_EXPLAINED) * loss(0)


def _left_out(shares: LabelShares, baseline: GraphAlone) -> tuple[Callable[[float], float], int]:
    """With each train row left out of the counts: the graph's loss at a weight, and how many rows get any vote."""
    rows = baseline.train.take(sample(len(baseline.train), _most_rows(baseline.task), 0))
    voted = shares.votes(rows, truth := _hot(baseline.task, rows))
    voted_on = int((np.abs(voted).max(axis=1) > 1e-6).sum())
    return lambda weight: _loss(baseline.task, shares.prior_logits() + weight * voted, truth), voted_on


def _most_rows(task: Task) -> int:
    return min(_MOST_ROWS, _MOST_CELLS // len(task.labels))


def _loss(task: Task, logits: Array, truth: Array) -> float:
    chances = task.probabilities(logits)
    of_truth = np.where(truth > 0, chances, 1 - chances if task.several_labels else 1)
    return float(-np.log(np.maximum(of_truth, 1e-4)).sum())


def _hot(task: Task, rows: pa.RecordBatch) -> Array:
    """A 0 or a 1 for each label of each row."""
    targets = task.targets(rows)
    return targets if task.several_labels else (targets[:, None] == np.arange(len(task.labels))).astype(np.float32)
