"""The model of a pair that needs no encoder: a regression on the counts of its marks.

An encoder needs thousands of labels to learn that two texts share words, and this needs dozens.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from kg.ragged import Array
from training.data.pair_features import COMMONNESSES, OVERLAP_FEATURES, SHARINGS, PairFeatures, tokens_of
from training.graph_model.matches import LINKS, OVERLAP
from training.tasks.classification import Task, softmax

# On the squares of the weights, beside the loss of all rows.
PENALTY = 3.0
# The features are scaled by hand, since standardising would let a rare link weigh as much as the overlap.
_SCALE_OF_SHARES = 2.0
_SCALE_OF_COUNTS = 0.3
_SCALE_OF_LINKS = 0.5
_SCALE_OF_DIFFERENCES = 0.5
_ITERATIONS = 200
_ROWS_AT_ONCE = 1024


class PairVotes:
    """`weights` has a line for each column of `counted`, and a last one that every row gets.

    For labels it is a logistic regression, and `prior` has the logits of the labels' overall shares. For a score it is
    a linear one, in the units of the task's scale.
    """

    def __init__(
        self, task: Task, source: str, features: dict[str, Any], weights: list[list[float]], prior: list[float]
    ) -> None:
        self.source = source
        self.kinds: list[str] = []
        self._scale = task.scale
        self._features = PairFeatures(**features)
        self._weights = np.array(weights)
        self._prior = np.array(prior)

    @staticmethod
    def fit(task: Task, features: PairFeatures, rows: pa.RecordBatch) -> "PairVotes":
        columns = counted(features, rows, rows[LINKS] if features.reads_links else None)
        mean = columns.mean(axis=0)
        centred = np.column_stack([columns - mean, np.ones(len(rows))])
        targets = task.targets(rows)
        if task.scale:
            penalty = PENALTY * np.identity(centred.shape[1])
            weights = np.linalg.solve(centred.T @ centred + penalty, centred.T @ targets)
            prior = np.zeros(1)
        else:
            weights = _logistic_regression(centred, targets, len(task.labels))
            prior = np.log((np.bincount(targets, minlength=len(task.labels)) + 0.5) / len(rows))
        weights[-1] -= mean @ weights[:-1]
        source = LINKS if features.reads_links else OVERLAP
        return PairVotes(task, source, features.state(), weights.round(6).tolist(), prior.round(6).tolist())

    def state(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "features": self._features.state(),
            "weights": self._weights.tolist(),
            "prior": self._prior.tolist(),
        }

    def describe(self) -> list[str]:
        if self.source == LINKS:
            return ["what the two texts share, their lengths, and how the graph joins their names"]
        return ["what the two texts share, and their lengths; no graph"]

    def outputs(self, rows: pa.RecordBatch) -> list[Array]:
        if self._scale:
            mean, deviation = self._scale
            return list(mean + deviation * self._linear(rows))
        return list(self._linear(rows).astype(np.float32))

    def votes(self, rows: pa.RecordBatch) -> Array:
        """How far each row's marks move the logits."""
        return (self._linear(rows) - self._prior).astype(np.float32)

    def added_to(self, outputs: list[Array], rows: pa.RecordBatch, weight: float) -> list[Array]:
        """Logits add up. Two scores are averaged, and the encoder's weighs 1."""
        if self._scale:
            return list((np.array(outputs) + weight * np.array(self.outputs(rows))) / (1 + weight))
        return list(np.array(outputs) + weight * self.votes(rows))

    def _linear(self, rows: pa.RecordBatch) -> Array:
        columns = counted(self._features, rows, rows[LINKS] if self.source == LINKS else None)
        return columns @ self._weights[:-1] + self._weights[-1]


def counted(features: PairFeatures, rows: pa.RecordBatch, links: pa.Array | None) -> Array:
    """A line of numbers for each row, from its tokens and these `links`."""
    pieces = []
    for start in range(0, max(len(rows), 1), _ROWS_AT_ONCE):
        piece_links = None if links is None else links.slice(start, _ROWS_AT_ONCE)
        pieces.append(_counted(features, rows.slice(start, _ROWS_AT_ONCE), piece_links))
    return np.concatenate(pieces)


def _counted(features: PairFeatures, rows: pa.RecordBatch, links: pa.Array | None) -> Array:
    """The shares and counts of each side's tokens, by how the other has them; which links it has; and its length.

    The two sides' numbers are added and subtracted, so that few rows can learn what holds for both.
    """
    tokens = tokens_of(rows)
    width = 1 + features.count
    cells = tokens.row[:, None] * width + features.of_tokens(tokens, links)
    counts = np.bincount(cells.ravel(), minlength=len(rows) * width).reshape(len(rows), width)
    by_side = counts[:, 1:].reshape(len(rows), features.count // 2, 2)
    overlap = by_side[:, : OVERLAP_FEATURES // 2]
    lengths = overlap.sum(axis=1, keepdims=True)
    by_sharing = overlap.reshape(len(rows), SHARINGS, COMMONNESSES, 2).sum(axis=2)
    overlap = np.concatenate([overlap, by_sharing], axis=1)

    sided = np.concatenate(
        [
            _SCALE_OF_SHARES * overlap / np.maximum(lengths, 1),
            _SCALE_OF_COUNTS * np.log1p(overlap),
            _SCALE_OF_LINKS * (by_side[:, OVERLAP_FEATURES // 2 :] > 0),
            np.log1p(lengths),
        ],
        axis=1,
    )
    difference = sided[..., 0] - sided[..., 1]
    return np.column_stack([sided.sum(axis=2), _SCALE_OF_DIFFERENCES * difference])


def _logistic_regression(columns: Array, targets: Array, labels: int) -> Array:
    from scipy.optimize import minimize

    one_hot = targets[:, None] == np.arange(labels)
    penalties = np.append(np.full(columns.shape[1] - 1, PENALTY), 1e-3)[:, None]

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(-1, labels)
        probabilities = softmax(columns @ weights)
        loss = -np.log(probabilities[one_hot] + 1e-300).sum() + (penalties * weights**2).sum() / 2
        gradient = columns.T @ (probabilities - one_hot) + penalties * weights
        return loss, gradient.ravel()

    start = np.zeros(columns.shape[1] * labels)
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS})
    return found.x.reshape(-1, labels)
