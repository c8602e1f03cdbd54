"""From a model's probabilities to how often such an answer is right: logistic regression on dev (Platt scaling).

An answer's `evidence` is one or more probabilities. The weights are one for each of their log-odds, and then a bias.
"""

from typing import Any

import numpy as np

from kg.ragged import Array

_NEAREST_TO_CERTAIN = 1e-7
_RIDGE, _ITERATIONS = 1.0, 50
_USUAL_SLOPE = 0.5  # Of the score, where dev says little. So answers keep their order though dev has no mistake.
_BINS = 10
_THRESHOLDS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def fit(evidence: Array, is_right: Array) -> list[float]:
    """The targets stay short of 0 and 1, as Platt's do, so that a small dev split without a mistake claims little."""
    right, wrong = is_right.sum(), (~is_right).sum()
    features, targets = _features(evidence), np.where(is_right, (right + 1) / (right + 2), 1 / (wrong + 2))
    weights, ridge = np.zeros(features.shape[1]), np.append(np.full(evidence.shape[1], _RIDGE), 1e-3)
    usual = np.eye(len(weights))[0] * _USUAL_SLOPE
    for _ in range(_ITERATIONS):  # Newton's method.
        chances = _sigmoid(features @ weights)
        curvature = (features.T * (chances * (1 - chances))) @ features + np.diag(ridge)
        step = np.linalg.solve(curvature, features.T @ (chances - targets) + ridge * (weights - usual))
        weights -= step / max(np.abs(step).max(), 1)
    return weights.round(6).tolist()


def apply(weights: list[float], evidence: Array) -> Array:
    return _sigmoid(_features(evidence) @ weights).round(4)


def report(confidences: Array, is_right: Array) -> dict[str, Any]:
    """The expected calibration error, over ten equal ranges; and what is left of the answers above each threshold."""
    gaps = np.bincount(np.minimum(confidences * _BINS, _BINS - 1).astype(np.int64), confidences - is_right)
    kept = {least: is_right[confidences >= least] for least in _THRESHOLDS}
    return {
        "error": float(np.abs(gaps).sum() / len(is_right)),
        "coverage": [
            {"min_confidence": least, "coverage": len(left) / len(is_right), "precision": float(left.mean())}
            for least, left in kept.items()
            if len(left)
        ],
    }


def _features(evidence: Array) -> Array:
    chances = np.clip(evidence, _NEAREST_TO_CERTAIN, 1 - _NEAREST_TO_CERTAIN)
    return np.column_stack([np.log(chances / (1 - chances)), np.ones(len(chances))])


def _sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(logits / 2)
