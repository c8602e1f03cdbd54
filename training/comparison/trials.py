"""Trials, each of one view and one seed: which ones a comparison trains, and the test rows that all are scored on."""

from collections.abc import Callable, Sequence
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
from training.data.views import NO_GRAPH, OVERLAP, SAME_STEPS, VIEWS, why_unfit
from training.tasks.classification import Task
from training.tasks.metrics import Tally

_SHUFFLED_UNLABELLED = "shuffled_unlabelled"
_READ_UNLABELLED = (UNLABELLED, _SHUFFLED_UNLABELLED)
_QUICK_VIEWS = (NO_GRAPH, OVERLAP, "append", "marks", "shuffled", "shuffled_marks")


class Method(NamedTuple):
    """What a name in --views stands for: a view, or a way of training that is named as views are."""

    settings: dict[str, Any]
    control: str | None = None  # What it must beat, as well as `none`. The controls and `none` have no control.
    as_control: str | None = None  # If it is a control: what it shows the model, in words.


def methods() -> dict[str, Method]:
    """All methods by name, in the order in which they are trained and shown."""
    views = {name: Method({"knowledge": name}, view.control, view.as_control) for name, view in VIEWS.items()}
    return views | {
        UNLABELLED: Method({"knowledge": "marks"}, control=_SHUFFLED_UNLABELLED),
        _SHUFFLED_UNLABELLED: Method(
            {"knowledge": "marks", "wrong_kinds": True}, as_control="the same texts with wrong kinds"
        ),
        SAME_STEPS: Method({"knowledge": NO_GRAPH}, as_control="none trained for as many steps"),
    }


def control_of(view: str) -> str | None:
    return methods()[view].control


def is_candidate(view: str) -> bool:
    """Whether a user might choose the view. That is so for all but the controls."""
    return view in (NO_GRAPH, OVERLAP) or control_of(view) is not None


def settings_of(view: str, manifest: Manifest) -> dict[str, Any]:
    """The training settings that make the view. Only the two that are named for the unlabelled split read it."""
    settings = methods()[view].settings
    if UNLABELLED in manifest.splits and view not in _READ_UNLABELLED:
        return settings | {"no_unlabelled": True}
    return settings


def choose_views(named: Sequence[str], manifest: Manifest, quick: bool) -> list[str]:
    """The views that --views has `named`, with `none`. If it names none, they are all that suit the shards."""
    known = _QUICK_VIEWS if quick else tuple(methods())
    if not named:
        return [view for view in known if view != SAME_STEPS and not _why_unfit(view, manifest)]
    views = {view.strip().replace("-", "_") for view in named}
    for view in sorted(views):
        if view not in known:
            takes = "--quick takes" if quick else "takes"
            raise InputError(f"--views has {view!r}, but {takes} only: {','.join(known)}.")
        reason = _why_unfit(view, manifest)
        if reason:
            raise InputError(reason)
    controls = {control for control in map(control_of, views) if control}
    if SAME_STEPS in views and SAME_STEPS not in controls:
        raise InputError(f"--views has {SAME_STEPS}, which takes its number of steps from cag.\nAdd cag.")
    if quick:  # It has one seed, for which `run_trials` adds no control.
        views |= controls
        if controls and manifest.texts == 2:
            views.add(OVERLAP)
    return [view for view in known if view in views or view == NO_GRAPH]


def _why_unfit(view: str, manifest: Manifest) -> str | None:
    if view in _READ_UNLABELLED:
        if UNLABELLED not in manifest.splits:
            return f"--views has {view}, and these shards have no such split.\nInject again with --unlabelled."
        if not manifest.is_ner:
            return f"--views has {view}, but a classifier with labels doesn't learn from that split.\nLeave it out."
    return why_unfit(methods()[view].settings["knowledge"], manifest)


class Trial(NamedTuple):
    """What one view gave with one seed."""

    task: Task  # It has the thresholds that were tuned on dev.
    outputs: list[Array]  # For the test rows.
    metrics: dict[str, Any]  # As in a run's metrics.json.
    log: list[dict[str, Any]]
    run: str | None  # The run's folder. A quick trial has none.


Trials = dict[str, list[Trial]]  # By view, and then by seed.
Tallies = dict[str, list[Tally]]


class ScoredRows:
    """The test rows, grouped into the cases that the interval takes as independent.

    `case` has each row's case, and each of the `subsets` says whether each case is in it.
    """

    def __init__(self, shards: str, manifest: Manifest, task: Task, most: int | None, cache: Path) -> None:
        test = open_split(shards, manifest, "test", cache, task.columns)
        train = open_split(shards, manifest, "train", cache, task.columns)
        self.rows = read_whole(shards, manifest, "test", task.sample(test, most))
        self.are_pairs = manifest.texts == 2
        self.case = task.cases(self.rows)

        test_hashes = self.rows["text_hash"]
        train_hashes = train.column("text_hash")
        shared_hashes = train_hashes.filter(pc.is_in(train_hashes, test_hashes))
        in_train = self._any_by_case(np.isin(test_hashes.to_numpy(), shared_hashes.to_numpy()))
        with_facts = self._any_by_case(pc.list_value_length(self.rows["facts"]).to_numpy())
        self.subsets = {"with_facts": with_facts, "without_facts": ~with_facts, "not_in_train": ~in_train}

    def tallies(self, trials: list[Trial]) -> list[Tally]:
        """A tally for each seed, with the cases as its rows."""
        return [trial.task.tally(trial.outputs, self.rows).grouped(self.case) for trial in trials]

    def tallies_within(self, trials: list[Trial], in_subset: Array) -> list[Tally]:
        """A tally for each seed, made as if the subset's cases were all."""
        indices = np.flatnonzero(in_subset[self.case])
        rows = self.rows.take(indices)
        number_in_subset = np.cumsum(in_subset) - 1
        case = number_in_subset[self.case[indices]]
        tallies = []
        for trial in trials:
            outputs = [trial.outputs[index] for index in indices]
            tallies.append(trial.task.tally(outputs, rows).grouped(case))
        return tallies

    def gain(self, trials: list[Trial], other_trials: list[Trial]) -> Difference:
        """How much better the `trials` score than the others."""
        task = trials[0].task
        difference = paired_difference(self.tallies(trials), self.tallies(other_trials), task.span)
        return difference.as_gain(task.sign)

    def _any_by_case(self, values: Array) -> Array:
        return np.bincount(self.case, values) > 0


def run_trials(views: list[str], seeds: range, train: Callable[[str, int], Trial], test: ScoredRows) -> Trials:
    """Train every view with every seed.

    A control that wasn't asked for is trained only if its view beats `none`, since otherwise it decides nothing. So
    is `overlap`, which a view of pairs must beat too.
    """
    trials: Trials = {view: [] for view in views}
    for seed in seeds:
        for view in views:
            trials[view].append(train(view, seed))
    if len(seeds) == 1:
        return trials
    for view in views:
        control = control_of(view)
        if not control or test.gain(trials[view], trials[NO_GRAPH]).low <= 0:
            continue
        for rival in (OVERLAP, control) if test.are_pairs else (control,):
            if rival not in trials:
                trials[rival] = [train(rival, seed) for seed in seeds]
    return trials
