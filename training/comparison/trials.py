"""Trials, each of one view and one seed, and the test rows that all are scored on.

What a comparison can train: each view, and the ways of training that are named as views are.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from kg.errors import InputError
from kg.ragged import Array
from pipeline.settings import UNLABELLED
from pipeline.shards import Manifest
from training.comparison.intervals import Difference, paired_difference
from training.data.splits import open_split, read_whole
from training.data.views import NO_GRAPH, SAME_STEPS, VIEWS, why_unfit
from training.tasks.classification import Task
from training.tasks.metrics import Tally

SHUFFLED_UNLABELLED = "shuffled_unlabelled"
_QUICK = (NO_GRAPH, "append", "marks", "shuffled", "shuffled_marks")


class Method(NamedTuple):
    settings: dict[str, Any]
    control: str | None = None  # None for the baseline and the controls, which are no candidates.
    as_control: str | None = None


def methods() -> dict[str, Method]:
    """In the order in which they are trained and shown."""
    views = {name: Method({"knowledge": name}, view.control, view.as_control) for name, view in VIEWS.items()}
    return views | {
        UNLABELLED: Method({"knowledge": "marks"}, SHUFFLED_UNLABELLED),
        SHUFFLED_UNLABELLED: Method(
            {"knowledge": "marks", "wrong_kinds": True}, None, "the same texts with wrong kinds"
        ),
        SAME_STEPS: Method({"knowledge": NO_GRAPH}, None, "none trained for as many steps"),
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
    return [view for view in known if view in views or view == NO_GRAPH]


def _why_unfit(view: str, manifest: Manifest) -> str | None:
    if view in (UNLABELLED, SHUFFLED_UNLABELLED):
        if UNLABELLED not in manifest.splits:
            return f"--views has {view}, and these shards have no such split.\nInject again with --unlabelled."
        if not manifest.is_ner:
            return f"--views has {view}, but a classifier with labels doesn't learn from that split.\nLeave it out."
    return why_unfit(methods()[view].settings["knowledge"], manifest)


class Trial(NamedTuple):
    """`task` has the thresholds that were tuned on dev, and `metrics` is as a run's metrics.json."""

    task: Task
    outputs: list[Array]
    metrics: dict[str, Any]
    log: list[dict[str, Any]]
    run: str | None


Trials = dict[str, list[Trial]]  # By view, and then by seed.
Tallies = dict[str, list[Tally]]


class ScoredRows:
    """The test rows, grouped into the cases that the interval takes as independent."""

    def __init__(self, shards: str, manifest: Manifest, task: Task, most: int | None, cache: Path) -> None:
        test, train = (open_split(shards, manifest, split, cache, task.columns) for split in ("test", "train"))
        self.rows = read_whole(shards, manifest, "test", task.sample(test, most))
        self.case = task.cases(self.rows)
        hashes = self.rows["text_hash"]
        seen = train.column("text_hash").filter(pc.is_in(train.column("text_hash"), hashes))
        with_facts = self.by_case(pc.list_value_length(self.rows["facts"]).to_numpy()) > 0
        in_train = self.by_case(np.isin(hashes.to_numpy(), seen.to_numpy())) > 0
        self.subsets = {"with_facts": with_facts, "without_facts": ~with_facts, "not_in_train": ~in_train}

    def by_case(self, values: Array) -> Array:
        return np.bincount(self.case, values)

    def tallies(self, trials: list[Trial]) -> list[Tally]:
        """One for each seed, with the cases as its rows."""
        return [trial.task.tally(trial.outputs, self.rows).grouped(self.case) for trial in trials]

    def tallies_of(self, trials: list[Trial], cases: Array) -> list[Tally]:
        """As if the rows of these `cases` were all."""
        rows = np.flatnonzero(cases[self.case])
        tallies = (trial.task.tally([trial.outputs[row] for row in rows], self.rows.take(rows)) for trial in trials)
        return [tally.grouped((np.cumsum(cases) - 1)[self.case[rows]]) for tally in tallies]

    def gain(self, ours: list[Trial], theirs: list[Trial]) -> Difference:
        task = ours[0].task
        return paired_difference(self.tallies(ours), self.tallies(theirs), task.span).as_gain(task.sign)


def run_trials(views: list[str], seeds: range, train: Callable[[str, int], Trial], test: ScoredRows) -> Trials:
    """A control that wasn't asked for is trained only if its view beats the baseline, since else it decides nothing."""
    trials: Trials = {view: [] for view in views}
    for seed in seeds:
        for view in views:
            trials[view].append(train(view, seed))
    for view in views:
        control = control_of(view)
        missing = control not in trials and len(seeds) > 1
        if control and missing and test.gain(trials[view], trials[NO_GRAPH]).low > 0:
            trials[control] = [train(control, seed) for seed in seeds]
    return trials
