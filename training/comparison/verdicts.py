"""The views that can be compared, their controls, and the rule for a verdict."""

from typing import NamedTuple

from kg.errors import InputError
from pipeline.shards.manifest import Manifest
from training.comparison.intervals import Difference
from training.data.views.base import BASELINE, SAME_STEPS
from training.data.views.registry import VIEWS, check_view, why_unfit

_QUICK = (BASELINE, "append", "marks", "shuffled", "shuffled_marks")


class Verdict(NamedTuple):
    verdict: str
    reason: str


def control_of(view: str) -> str | None:
    """None for the baseline and the controls, which are no candidates."""
    return VIEWS[view].control if view in VIEWS else None


def choose_views(listed: str | None, manifest: Manifest, quick: bool) -> list[str]:
    """The views of `--views`, with the baseline, in the order in which they are trained and shown."""
    known = _QUICK if quick else (*VIEWS, SAME_STEPS)
    if listed is None:
        return [view for view in known if view in VIEWS and not why_unfit(view, manifest)]
    views = {view.strip().replace("-", "_") for view in listed.split(",")}
    for view in sorted(views):
        if view not in known:
            raise InputError(f"--views has {view!r}, but {'--quick ' * quick}takes only: {','.join(known)}.")
        if view != SAME_STEPS:
            check_view(view, manifest)
    if quick:  # With one seed, controls would not be added later.
        views.update(filter(None, list(map(control_of, views))))
    if SAME_STEPS in views and SAME_STEPS not in map(control_of, views):
        raise InputError(f"--views has {SAME_STEPS}, which takes its number of steps from cag.\nAdd cag.")
    return [view for view in known if view in views or view == BASELINE]


def judge(view: str, over_baseline: Difference, over_control: Difference | None, enough_seeds: bool) -> Verdict:
    """From the view's gains. `over_control` is needed only if it has a control and beats the baseline."""
    if view == BASELINE:
        return Verdict("unclear", "the baseline")
    if not enough_seeds:
        return Verdict("unclear", "one seed can't show the noise between seeds")
    if over_baseline.high < 0:
        return Verdict("hurts", "worse than none")
    if over_baseline.low <= 0:
        return Verdict("unclear", "within the noise of none")
    if not (control := control_of(view)):
        return Verdict("unclear", "beats none, but as a control, without the right facts")
    if over_control and over_control.low > 0:
        return Verdict("helps", f"beats none and {control}")
    unbeaten = "none trained for as many steps" if control == SAME_STEPS else VIEWS[control].as_control
    return Verdict("unclear", f"beats none, but not {unbeaten}")
