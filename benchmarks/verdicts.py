"""How often `training.compare` says `helps`, on simulated runs whose true scores are known.

Test cases differ in how hard they are, each view is better at some than at others, and each run has luck of its own,
on every case and as a whole. The simulated tallies go through the command's own interval and rule.
"""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from kg.ragged import Array
from pipeline.support import console
from training.comparison.intervals import Difference, paired_difference
from training.comparison.summary import judge
from training.tasks.metrics import Tally

_USUAL, _FAILED = 0.75, 0.5
_OF_VIEW, _OF_RUN = 0.3, 0.3  # Deviations, beside one of 1 in the cases' own hardness.
# The true gains over none, of the view and of its control.
TRUTHS = {
    "no difference": (0.0, 0.0),
    "none, and the control is worse": (0.0, -0.2),
    "wrong facts gain as much": (0.2, 0.2),
    "+2 points": (0.02, 0.0),
    "+20 points": (0.2, 0.0),
}


@dataclass(frozen=True)
class Experiment:
    cases: int = 1000
    seeds: int = 3
    seed_noise: float = 0.01
    failures: float = 0.0  # The share of runs that fail to learn.
    entities: bool = False  # F1 over up to five entities a case, in place of accuracy.

    def share_of_helps(self, gain: float, control_gain: float, repeats: int) -> float:
        random = np.random.default_rng(0)
        verdicts = (judge("append", *self.differences(random, gain, control_gain), True) for _ in range(repeats))
        return sum(found.verdict == "helps" for found in verdicts) / repeats

    def differences(
        self, random: np.random.Generator, gain: float, control_gain: float
    ) -> tuple[Difference, Difference]:
        """The view's, from none and from its control."""
        hardness = random.normal(size=self.cases)
        sizes = random.integers(0, 6, self.cases) if self.entities else np.ones(self.cases)
        none, view, control = (self._tallies(random, hardness, sizes, true) for true in (0, gain, control_gain))
        return paired_difference(view, none), paired_difference(view, control)

    def _tallies(self, random: np.random.Generator, hardness: Array, sizes: Array, gain: float) -> list[Tally]:
        scores = np.clip(_USUAL + gain + random.normal(0, self.seed_noise, self.seeds), 0.001, 0.999)
        scores[random.random(self.seeds) < self.failures] = _FAILED
        shape = (self.seeds, self.cases)
        felt = hardness + random.normal(0, _OF_VIEW, self.cases) + random.normal(0, _OF_RUN, shape)
        right = sizes * (felt < ndtri(scores)[:, None] * np.sqrt(1 + _OF_VIEW**2 + _OF_RUN**2))
        if self.entities:
            return list(map(Tally.of_rows, 2 * right, right + random.poisson(0.5, shape) + sizes))
        return list(map(Tally.of_rows, right))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000)
    repeats = parser.parse_args().repeats
    experiments = {
        f"{cases:,} rows, seed noise {100 * noise:g}": Experiment(cases, seed_noise=noise)
        for cases, noise in itertools.product((100, 1000, 10_000), (0, 0.01, 0.03))
    } | {
        "2 seeds": Experiment(seeds=2),
        "5 seeds": Experiment(seeds=5),
        "10 seeds": Experiment(seeds=10),
        "F1": Experiment(entities=True),
        "a run in five fails": Experiment(failures=0.2),
    }
    print(f"Unless named: 3 seeds, 1,000 rows, seed noise of 1 point, accuracy. {repeats:,} repeats a cell.")
    rows = [
        [name, *(f"{experiment.share_of_helps(*gains, repeats):.1%}" for gains in TRUTHS.values())]
        for name, experiment in experiments.items()
    ]
    print(console.table([["verdict is helps", *TRUTHS], *rows]))


if __name__ == "__main__":
    main()
