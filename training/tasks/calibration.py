"""From a model's probabilities to how often such an answer is right: logistic regression on dev (Platt scaling).

An answer's `evidence` is one or more probabilities, of which the first is its score. The weights are one for each of
their log-odds, and then a bias.
"""

from typing import Any

import numpy as np

from kg.ragged import Array

_NEAREST_TO_CERTAIN = 1e-7
_SLOPE_RIDGE = 1.0
_BIAS_RIDGE = 1e-3
# Where dev says little, the score's slope is drawn to this, so answers keep their order even if dev has no mistake.
_USUAL_SLOPE = 0.5
_BINS = 10
_THRESHOLDS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def fit(evidence: Array, is_right: Array) -> list[float]:
    """The weights with the least cross-entropy on these answers, plus a ridge penalty.

    The targets stay short of 0 and 1, as Platt's do, so that a small dev split without a mistake claims little.
    """
    from scipy.optimize import minimize  # Prediction only applies the weights, and is spared this import.

    right = is_right.sum()
    wrong = (~is_right).sum()
    targets = np.where(is_right, (right + 1) / (right + 2), 1 / (wrong + 2))
    features = _features(evidence)
    ridge = np.append(np.full(evidence.shape[1], _SLOPE_RIDGE), _BIAS_RIDGE)
    usual_weights = np.zeros(len(ridge))
    usual_weights[0] = _USUAL_SLOPE

    def loss(weights: Array) -> float:
        logits = features @ weights
        cross_entropy = np.logaddexp(0, logits) - targets * logits
        return cross_entropy.sum() + ridge @ (weights - usual_weights) ** 2 / 2

    def gradient(weights: Array) -> Array:
        return features.T @ (sigmoid(features @ weights) - targets) + ridge * (weights - usual_weights)

    def hessian(weights: Array) -> Array:
        chances = sigmoid(features @ weights)
        return (features.T * (chances * (1 - chances))) @ features + np.diag(ridge)

    # The loss is nearly flat along the bias on few answers, so scipy's default tolerance would stop too early.
    result = minimize(loss, np.zeros(len(ridge)), method="trust-exact", jac=gradient, hess=hessian, tol=1e-10)
    return result.x.round(6).tolist()


def apply(weights: list[float], evidence: Array) -> Array:
    """Each answer's calibrated confidence."""
    return sigmoid(_features(evidence) @ weights).round(4)


def report(confidences: Array, is_right: Array) -> dict[str, Any]:
    """The expected calibration error, over ten equal ranges; and what is left of the answers above each threshold."""
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(np.int64)
    gaps = np.bincount(bins, confidences - is_right)
    coverage = []
    for threshold in _THRESHOLDS:
        kept = is_right[confidences >= threshold]
        if len(kept):
            share = len(kept) / len(is_right)
            coverage.append({"min_confidence": threshold, "coverage": share, "precision": float(kept.mean())})
    return {"error": float(np.abs(gaps).sum() / len(is_right)), "coverage": coverage}


def sigmoid(logits: Array) -> Array:
    """The logistic function, in 64 bits, and written so that no logit overflows."""
    return 0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2)


def _features(evidence: Array) -> Array:
    """The log-odds of each probability, and a 1 for the bias."""
    chances = np.clip(evidence, _NEAREST_TO_CERTAIN, 1 - _NEAREST_TO_CERTAIN)
    return np.column_stack([np.log(chances / (1 - chances)), np.ones(len(chances))])
