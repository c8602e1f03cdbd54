"""Trials, each of one view and one seed, and the test rows that all are scored on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from kg.support.ragged import Array
from pipeline.shards.manifest import Manifest
from training.comparison.intervals import Difference, paired_difference
from training.comparison.methods import control_of
from training.data.splits import open_split, read_whole
from training.data.views.base import BASELINE
from training.tasks.classification import Task
from training.tasks.tally import Tally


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
        if control and missing and test.gain(trials[view], trials[BASELINE]).low > 0:
            trials[control] = [train(control, seed) for seed in seeds]
    return trials
