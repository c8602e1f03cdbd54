"""The difference between two views' scores, with an interval that covers both the seeds and the test rows."""

from typing import NamedTuple

import numpy as np

from kg.ragged import Array
from training.tasks.metrics import Tally

CONFIDENCE = 0.92  # A verdict looks at one end, so it errs at most 4% of the time: under 5%, with room to spare.
_POWER = 0.8


class Noise(NamedTuple):
    """The variances in a difference between two runs, on `cases` test cases. `seeds` pairs of runs showed them."""

    of_cases: float  # Which cases were drawn, alike for every seed.
    of_seeds: float  # A run's luck as a whole.
    of_both: float  # A run's luck on each case.
    cases: int
    seeds: int
    span: float = 1.0  # Of the metric.

    def margin(self, share: float = (1 + CONFIDENCE) / 2) -> float:
        """How far the mean difference is from the true one, at most, in this `share` of comparisons.

        What varies with the seed, and what doesn't, each get their own t interval, and the two add as squares
        (Banerjee's rule). A bootstrap, or Welch's degrees of freedom, would trust three seeds that agree by chance.
        """
        from scipy.special import stdtrit  # It is slow to import, and the command's help doesn't need it.

        t_squared_cases = stdtrit(max(self.cases - 1, 1), share) ** 2
        t_squared_seeds = stdtrit(max(self.seeds - 1, 1), share) ** 2
        of_one_run = max(t_squared_seeds * (self.of_seeds + self.of_both), t_squared_cases * self.of_both)
        # One imagined case fixed and one broken, so that a handful of changes all one way isn't taken for certainty.
        of_imagined_cases = 2 * (self.span / self.cases) ** 2
        return float(np.sqrt(t_squared_cases * (self.of_cases + of_imagined_cases) + of_one_run / self.seeds))

    def findable(self) -> float:
        """The true difference whose interval would leave out zero in `_POWER` of such comparisons."""
        return self.margin() + self.margin(_POWER)

    def scaled(self, seeds: int, times_the_cases: float = 1) -> "Noise":
        """The noise that a larger comparison can expect."""
        return Noise(
            of_cases=self.of_cases / times_the_cases,
            of_seeds=max(self.of_seeds, 0),
            of_both=self.of_both / times_the_cases,
            cases=round(self.cases * times_the_cases),
            seeds=seeds,
            span=self.span,
        )


class Difference(NamedTuple):
    """A mean difference and its interval. It has no `noise` if there are too few cases to measure that."""

    mean: float
    low: float
    high: float
    noise: Noise | None = None

    def as_gain(self, sign: int) -> "Difference":
        """The difference, turned round if lower scores are better."""
        if sign > 0:
            return self
        return Difference(-self.mean, -self.high, -self.low, self.noise)


def scores_of(tallies: list[Tally]) -> Array:
    """Each seed's score."""
    return np.array([tally.score() for tally in tallies])


def paired_difference(tallies: list[Tally], other_tallies: list[Tally], span: float = 1.0) -> Difference:
    """One view's score minus another's, from their tallies for the same seeds and the same cases.

    With one seed, the interval covers only the cases. `span` is the width of the metric's range.
    """
    by_seed = scores_of(tallies) - scores_of(other_tallies)
    mean = float(by_seed.mean())
    seeds = len(by_seed)
    denominators = [tally.by_row()[1] for tally in (*tallies, *other_tallies)]
    cases = int(np.any(denominators, axis=0).sum())
    bound = span
    if abs(mean) > span:  # An RMSE has no true bound.
        bound = 2 * abs(mean)
    if cases < 2:
        return Difference(mean, -bound, bound)

    by_case = _influence(tallies) - _influence(other_tallies)
    of_both = 0.0
    of_seeds = 0.0
    # Both the spread between seeds and the mean over them hold `of_both`, which must count only once.
    if seeds > 1:
        of_both = float(by_case.var(axis=0, ddof=1).sum())
        of_seeds = float(by_seed.var(ddof=1)) - of_both
    of_mean = float((by_case.mean(axis=0) ** 2).sum())
    of_cases = max(of_mean - of_both / seeds, 0)
    noise = Noise(of_cases, of_seeds, of_both, cases, seeds, span)
    margin = noise.margin()
    return Difference(mean, max(mean - margin, -bound), min(mean + margin, bound), noise)


def _influence(tallies: list[Tally]) -> Array:
    """How far each case moves each seed's score, from what it would be without that case (the jackknife)."""
    without = np.array([tally.scores_without_each_row() for tally in tallies])
    return without.mean(axis=1, keepdims=True) - without
