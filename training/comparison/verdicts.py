"""The views that can be compared, their controls, and the rule for a verdict."""

from typing import NamedTuple

from kg.errors import InputError
from training.comparison.intervals import Difference
from training.data.examples import check_view

BASELINE, SAME_STEPS = "none", "none_same_steps"
CONTROLS = {"append": "shuffled", "kbert": "shuffled", "cag": SAME_STEPS}
_ORDER = (BASELINE, "append", "kbert", "cag", "shuffled", SAME_STEPS)
_QUICK = (BASELINE, "append", "shuffled")
_UNEARNED = {
    "shuffled": "beats none, but not other rows' facts",
    SAME_STEPS: "beats none, but not none trained for as many steps",
}


class Verdict(NamedTuple):
    verdict: str
    reason: str


def choose_views(listed: str | None, task: str, quick: bool) -> list[str]:
    """The views of `--views`, with the baseline, in the order in which they are trained and shown."""
    known = _QUICK if quick else _ORDER
    if listed is None:
        return [view for view in known if view != SAME_STEPS and (view, task) != ("cag", "ner")]
    views = {view.strip().replace("-", "_") for view in listed.split(",")}
    for view in sorted(views):
        if view not in known:
            raise InputError(f"--views has {view!r}, but {'--quick ' * quick}takes only: {','.join(known)}.")
        check_view(view, task)
    if quick and "append" in views:
        views.add(CONTROLS["append"])  # With one seed, it would not be added later.
    if SAME_STEPS in views and "cag" not in views:
        raise InputError(f"--views has {SAME_STEPS}, which takes its number of steps from cag.\nAdd cag.")
    return [view for view in known if view in views or view == BASELINE]


def judge(view: str, over_baseline: Difference, over_control: Difference | None, enough_seeds: bool) -> Verdict:
    """`over_control` is needed only for a view that has a control and beats the baseline."""
    if view == BASELINE:
        return Verdict("unclear", "the baseline")
    if not enough_seeds:
        return Verdict("unclear", "one seed can't show the noise between seeds")
    if over_baseline.high < 0:
        return Verdict("hurts", "worse than none")
    if over_baseline.low <= 0:
        return Verdict("unclear", "within the noise of none")
    if view not in CONTROLS:
        return Verdict("unclear", "beats none, but as a control, without the right facts")
    if over_control and over_control.low > 0:
        return Verdict("helps", f"beats none and {CONTROLS[view]}")
    return Verdict("unclear", _UNEARNED[CONTROLS[view]])
