"""Weighing the evidence. An entry's score is the log-odds that it is the query's, up to a constant.

A softmax over a query's candidates, and over the outcome that nothing fits, gives each one's confidence. The weights
are those under which labelled queries are likeliest, and stay near their defaults where there are few.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kg.ragged import Array

_SCALE = 20  # A cosine that is 0.1 higher makes an entry about seven times as likely.
_SCALE_OF_WORDS_ALONE = 30
_USUAL_COSINE_OF_NO_FIT = 0.4
# Labelled queries all have an entry. So each counts again without it, at this weight, to teach that nothing may fit.
_WEIGHT_WITHOUT_ENTRY = 0.02


class Weights(NamedTuple):
    """A weight for each column of evidence, and the score of the outcome that nothing fits."""

    of_evidence: list[float]
    no_fit: float

    def scores(self, evidence: Array) -> Array:
        return evidence @ np.array(self.of_evidence)

    def confidences(self, scores: Array) -> Array:
        return np.exp(scores - np.logaddexp.reduce(scores, initial=self.no_fit))


class Case(NamedTuple):
    """A labelled query's candidates: their evidence, and whether each is right."""

    evidence: Array
    are_right: Array


def default_weights(has_vectors: bool, words: float, answers: float) -> Weights:
    """The weights of `fields.EVIDENCE`, given what `words` count beside vectors, and `answers` beside questions."""
    by_field = np.array([0.5, 0.5, answers]) / (1 + answers)
    of_vectors = by_field * _SCALE / np.sqrt(max(words, 1))
    of_words = of_vectors * words
    if not has_vectors:
        of_vectors = by_field * 0
        of_words = by_field * _SCALE_OF_WORDS_ALONE
    other_number = -(of_vectors.sum() + of_words.sum()) / 2
    weights = [*of_vectors.tolist(), *of_words.tolist(), float(other_number)]
    return Weights(weights, float(_USUAL_COSINE_OF_NO_FIT * of_vectors.sum()))


def fit(cases: Sequence[Case], default: Weights) -> Weights:
    """The likeliest weights. None falls below 0, and one that is below 0 by default is a rule, which stays as it is."""
    from scipy.optimize import minimize  # A search only applies the weights, and is spared this import.
    from scipy.special import log_softmax, logsumexp

    usual = np.array([*default.of_evidence, default.no_fit])
    spreads = np.append(np.abs(usual[:-1]) / 2 + 1, 10)
    evidence, are_right, are_there = _padded(cases, len(usual))
    is_no_fit = np.zeros_like(are_right)
    is_no_fit[:, -1] = True
    variants = [
        (are_there, np.where(are_right.any(axis=1, keepdims=True), are_right, is_no_fit), 1.0),
        (are_there & ~are_right, is_no_fit, _WEIGHT_WITHOUT_ENTRY),
    ]

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        deviations = (weights - usual) / spreads
        loss = deviations @ deviations / 2
        gradient = deviations / spreads
        for are_offered, are_wanted, share in variants:
            log_chances = log_softmax(np.where(are_offered, evidence @ weights, -np.inf), axis=1)
            of_wanted = np.where(are_wanted, log_chances, -np.inf)
            log_likelihoods = logsumexp(of_wanted, axis=1, keepdims=True)
            errors = np.exp(log_chances) - np.exp(of_wanted - log_likelihoods)
            loss -= share * log_likelihoods.sum()
            gradient += share * np.tensordot(errors, evidence, 2)
        return loss, gradient

    bounds: list[tuple[float | None, float | None]] = []
    bounds += [(weight, weight) if weight < 0 else (0, None) for weight in default.of_evidence]
    result = minimize(loss_and_gradient, usual, jac=True, method="L-BFGS-B", bounds=[*bounds, (None, None)])
    *of_evidence, no_fit = result.x.round(4).tolist()
    return Weights(of_evidence, no_fit)


def reciprocal_ranks(cases: Sequence[Case], weights: Weights) -> Array:
    """For each case, 1 over the rank of its first right candidate, or 0 if it has none."""
    reciprocals = []
    for evidence, are_right in cases:
        ranked = are_right[np.argsort(-weights.scores(evidence), kind="stable")]
        reciprocals.append(1 / (1 + ranked.argmax()) if ranked.any() else 0)
    return np.array(reciprocals)


def _padded(cases: Sequence[Case], width: int) -> tuple[Array, Array, Array]:
    """The cases as arrays of one shape. The last candidate is that nothing fits, and only it has the last evidence."""
    shape = (len(cases), max(len(case.are_right) for case in cases) + 1)
    evidence = np.zeros((*shape, width))
    are_right = np.zeros(shape, np.bool_)
    are_there = np.zeros(shape, np.bool_)
    for number, case in enumerate(cases):
        count = len(case.are_right)
        evidence[number, :count, :-1] = case.evidence
        are_right[number, :count] = case.are_right
        are_there[number, :count] = True
    evidence[:, -1, -1] = 1
    are_there[:, -1] = True
    return evidence, are_right, are_there
