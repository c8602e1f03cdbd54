"""What to do after a comparison: how to settle an unclear verdict, and which run to use."""

from typing import Any

from training.comparison.intervals import Difference
from training.comparison.methods import control_of
from training.comparison.trials import Trials
from training.data.views.base import BASELINE

_WORTH_FINDING = 0.01
_MOST_SEEDS, _SEEDS_WITH_MORE_ROWS = 30, (5, 10, 30)
_TIMES_THE_ROWS = (1.5, 2, 3, 5, 10, 20, 50, 100, 1000)


def to_settle(gains: list[Difference], rows: int) -> dict[str, Any]:
    """The gain that these seeds and rows could have found, and those that would find the one seen, or one point.

    `gains` are over the baseline, and over the control if it was trained. A count is None if none within reach will do.
    """
    noises = [gain.noise for gain in gains if gain.noise]
    sought = max(min(abs(gain.mean) for gain in gains), _WORTH_FINDING * (noises[0].span if noises else 1))
    if not noises:
        return {"findable": 1.0, "gain": sought, "seeds": None, "test_rows": None}
    now = max(noises[0].seeds, 2)
    plans = [(seeds, 1.0) for seeds in range(now + (noises[0].seeds > 1), _MOST_SEEDS + 1)]
    plans += [(max(seeds, now), times) for seeds in _SEEDS_WITH_MORE_ROWS for times in _TIMES_THE_ROWS[:5]]
    plans += [(max(_MOST_SEEDS, now), times) for times in _TIMES_THE_ROWS[5:]]
    enough = (plan for plan in plans if all(noise.scaled(*plan).findable() <= sought for noise in noises))
    seeds, times = next(enough, (None, 0))
    test_rows = None if seeds is None else rows if times == 1 else int(float(f"{rows * times:.2g}"))
    return {
        "findable": max(noise.findable() for noise in noises),
        "gain": sought,
        "seeds": seeds,
        "test_rows": test_rows,
    }


def run_to_use(trials: Trials, views: dict[str, Any]) -> tuple[str | None, str | None]:
    """The view that did best on dev, and its best run there. With no dev, the first run of a view that helps."""
    task = trials[BASELINE][0].task
    if "dev" not in trials[BASELINE][0].metrics:
        helping = (view for view in trials if views[view]["verdict"] == "helps")
        return None, trials[next(helping, BASELINE)][0].run
    candidates = [view for view in trials if view == BASELINE or control_of(view)]
    best = max(candidates, key=lambda view: task.sign * views[view]["scores"]["dev"][task.main_metric]["mean"])
    return best, max(trials[best], key=lambda trial: task.sign * trial.metrics["dev"][task.main_metric]).run
