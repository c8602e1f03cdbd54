"""What a comparison can train: each view, and the ways of training that are named as views are."""

from typing import Any, NamedTuple

from kg.errors import InputError
from pipeline.settings import TASKS, UNLABELLED
from pipeline.shards.manifest import Manifest
from training.data.views import registry
from training.data.views.base import BASELINE, SAME_STEPS

SHUFFLED_UNLABELLED = "shuffled_unlabelled"
_QUICK = (BASELINE, "append", "marks", "shuffled", "shuffled_marks")


class Method(NamedTuple):
    settings: dict[str, Any]
    control: str | None = None  # None for the baseline and the controls, which are no candidates.
    as_control: str | None = None


def methods() -> dict[str, Method]:
    """In the order in which they are trained and shown."""
    views = {name: Method({"knowledge": name}, view.control, view.as_control) for name, view in registry.VIEWS.items()}
    return views | {
        UNLABELLED: Method({"knowledge": "marks"}, SHUFFLED_UNLABELLED),
        SHUFFLED_UNLABELLED: Method(
            {"knowledge": "marks", "wrong_kinds": True}, None, "the same texts with wrong kinds"
        ),
        SAME_STEPS: Method({"knowledge": BASELINE}, None, "none trained for as many steps"),
    }


def control_of(view: str) -> str | None:
    return methods()[view].control


def settings_of(view: str, manifest: Manifest) -> dict[str, Any]:
    """Only the two that are named for it read the unlabelled split."""
    leaves_it_out = UNLABELLED in manifest.splits and view not in (UNLABELLED, SHUFFLED_UNLABELLED)
    return methods()[view].settings | ({"no_unlabelled": True} if leaves_it_out else {})


def choose_views(listed: str | None, manifest: Manifest, quick: bool) -> list[str]:
    """The views of `--views`, with the baseline."""
    known = _QUICK if quick else tuple(methods())
    if listed is None:
        return [view for view in known if view != SAME_STEPS and not _why_unfit(view, manifest)]
    views = {view.strip().replace("-", "_") for view in listed.split(",")}
    for view in sorted(views):
        if view not in known:
            raise InputError(f"--views has {view!r}, but {'--quick ' * quick}takes only: {','.join(known)}.")
        if reason := _why_unfit(view, manifest):
            raise InputError(reason)
    if quick:  # With one seed, controls would not be added later.
        views.update(filter(None, list(map(control_of, views))))
    if SAME_STEPS in views and SAME_STEPS not in map(control_of, views):
        raise InputError(f"--views has {SAME_STEPS}, which takes its number of steps from cag.\nAdd cag.")
    return [view for view in known if view in views or view == BASELINE]


def _why_unfit(view: str, manifest: Manifest) -> str | None:
    if view in (UNLABELLED, SHUFFLED_UNLABELLED):
        if UNLABELLED not in manifest.splits:
            return f"--views has {view}, and these shards have no such split.\nInject again with --unlabelled."
        if TASKS[manifest.task].labels != "spans":
            return f"--views has {view}, but a classifier with labels doesn't learn from that split.\nLeave it out."
    return registry.why_unfit(methods()[view].settings["knowledge"], manifest)
