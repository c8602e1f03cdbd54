"""The difference between two views' scores, with an interval that covers both the seeds and the test rows."""

from typing import NamedTuple

import numpy as np

from kg.ragged import Array
from training.tasks.metrics import Tally

CONFIDENCE = 0.92  # A verdict looks at one end, so it errs at most 4% of the time: under 5%, with room to spare.
POWER = 0.8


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
        from scipy.special import stdtrit  # Here, so that a missing extra is reported as the commands report errors.

        over_cases, over_seeds = (stdtrit(max(count - 1, 1), share) ** 2 for count in (self.cases, self.seeds))
        of_runs = max(over_seeds * (self.of_seeds + self.of_both), over_cases * self.of_both) / self.seeds
        # One imagined case fixed and one broken, so that a handful of changes all one way isn't taken for certainty.
        return float(np.sqrt(over_cases * (self.of_cases + 2 * (self.span / self.cases) ** 2) + of_runs))

    def findable(self) -> float:
        """The true difference whose interval would leave out zero in `POWER` of such comparisons."""
        return self.margin() + self.margin(POWER)

    def scaled(self, seeds: int, times_the_cases: float = 1) -> "Noise":
        """What a larger comparison can expect."""
        of_cases, of_both = self.of_cases / times_the_cases, self.of_both / times_the_cases
        return Noise(of_cases, max(self.of_seeds, 0), of_both, round(self.cases * times_the_cases), seeds, self.span)


class Difference(NamedTuple):
    mean: float
    low: float
    high: float
    noise: Noise | None = None

    def as_gain(self, sign: int) -> "Difference":
        """Turned round if lower scores are better."""
        return self if sign > 0 else Difference(-self.mean, -self.high, -self.low, self.noise)


def scores_of(tallies: list[Tally]) -> Array:
    """Each seed's score."""
    return np.array([tally.score() for tally in tallies])


def paired_difference(ours: list[Tally], theirs: list[Tally], span: float = 1.0) -> Difference:
    """From the tallies of the same seeds on the same cases. With one seed, the interval covers only the cases.

    `span` is the width of the metric's range.
    """
    by_seed = scores_of(ours) - scores_of(theirs)
    mean, seeds = float(by_seed.mean()), len(by_seed)
    cases = int(np.any([tally.by_row()[1] for tally in (*ours, *theirs)], axis=0).sum())
    most = max(span, 2 * abs(mean)) if abs(mean) > span else span
    if cases < 2:
        return Difference(mean, -most, most)
    by_case = _influence(ours) - _influence(theirs)
    of_both = float(by_case.var(axis=0, ddof=1).sum()) if seeds > 1 else 0.0
    # Both the mean over seeds and the spread between them hold `of_both`, which must count only once.
    of_cases = max(float((by_case.mean(axis=0) ** 2).sum()) - of_both / seeds, 0)
    noise = Noise(of_cases, float(by_seed.var(ddof=1)) - of_both if seeds > 1 else 0.0, of_both, cases, seeds, span)
    return Difference(mean, max(mean - noise.margin(), -most), min(mean + noise.margin(), most), noise)


def _influence(tallies: list[Tally]) -> Array:
    """How far each case moves each seed's score, from what it would be without that case (the jackknife)."""
    without = np.array([tally.scores_without_each_row() for tally in tallies])
    return without.mean(axis=1, keepdims=True) - without
