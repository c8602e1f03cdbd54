"""The difference between two views' scores, with an interval that covers both the seeds and the test rows."""

from typing import NamedTuple

import numpy as np

from kg.support.ragged import Array

CONFIDENCE = 0.95


class Difference(NamedTuple):
    mean: float
    low: float
    high: float

    def as_gain(self, sign: int) -> "Difference":
        """Turned round if lower scores are better."""
        return self if sign > 0 else Difference(-self.mean, -self.high, -self.low)


def scores_of(tallies: Array) -> Array:
    """Each seed's score. `tallies[seed]` has two lines with an entry for each case; the score is their sums' ratio."""
    return tallies[:, 0].sum(axis=1) / np.maximum(tallies[:, 1].sum(axis=1), 1)


def paired_difference(ours: Array, theirs: Array) -> Difference:
    """From the tallies of the same seeds on the same cases. With one seed, the interval covers only the cases.

    Each source of noise gets its own t interval, and the two widths add as squares (Banerjee's rule). A bootstrap, or
    Welch's pooled degrees of freedom, would trust three seeds that agree by chance.
    """
    by_seed = scores_of(ours) - scores_of(theirs)
    mean, seeds = float(by_seed.mean()), len(by_seed)
    cases = int((ours[:, 1] + theirs[:, 1]).any(axis=0).sum())
    if cases < 2:
        return Difference(mean, -1.0, 1.0)
    by_case = (_influence(ours) - _influence(theirs)).mean(axis=0)
    # One imagined case fixed and one broken, so that a handful of changes all one way isn't taken for certainty.
    of_cases = _half_width((by_case**2).sum() * cases / (cases - 1) + 2 / cases**2, cases)
    of_seeds = _half_width(by_seed.var(ddof=1) / seeds, seeds) if seeds > 1 else 0.0
    half = float(np.hypot(of_cases, of_seeds))
    return Difference(mean, max(mean - half, -1.0), min(mean + half, 1.0))


def _influence(tallies: Array) -> Array:
    """How far each case moves each seed's score, to first order."""
    totals = np.maximum(tallies[:, 1].sum(axis=1, keepdims=True), 1)
    return (tallies[:, 0] - scores_of(tallies)[:, None] * tallies[:, 1]) / totals


def _half_width(variance: float, count: int) -> float:
    from scipy.special import stdtrit  # Here, so that a missing extra is reported as the commands report errors.

    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * np.sqrt(variance))
