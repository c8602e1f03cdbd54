"""The rule for a verdict."""

from typing import NamedTuple

from training.comparison.intervals import Difference
from training.comparison.methods import control_of, methods
from training.data.views.base import BASELINE


class Verdict(NamedTuple):
    verdict: str
    reason: str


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
    return Verdict("unclear", f"beats none, but not {methods()[control].as_control}")
