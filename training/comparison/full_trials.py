"""Trials that fine-tune the encoder. Each is an ordinary run, so a comparison resumes as its runs do."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from kg.errors import InputError
from pipeline.shards import read_manifest
from pipeline.support import console, process
from training import runs
from training.comparison.trials import Trial, control_of, settings_of
from training.data import logits
from training.data.views import NO_GRAPH, SAME_STEPS, VIEWS
from training.model.classifier import why_inexpressible
from training.model.devices import Machine
from training.model.encoders import load_config
from training.settings import Given
from training.trainer import fine_tuning
from training.trainer.fit import TrainingJob, fit
from training.trainer.resolve import takes_votes


class FullTrials:
    """Trains a run in `folder` for each view and seed that it is asked for.

    With `overwrite`, it replaces runs with other settings. Those with the same ones are always kept.
    """

    def __init__(self, shards: str, folder: Path, given: Given, steps: int, overwrite: bool, machine: Machine) -> None:
        self.shards = shards
        self.folder = folder
        self.given = given
        self.checkpoint_steps = steps
        self.overwrite = overwrite
        self.machine = machine
        self._manifest = read_manifest(shards)
        self._same_steps: dict[int, int] = {}  # For each seed, the steps in an epoch of the view that adds rows.
        # Every run is like the first, so that those added later have its recipe, even if the defaults have changed.
        seed = given.get("seed", 0)
        first_run = folder / f"{NO_GRAPH}-{seed}"
        self.settings = fine_tuning.recipe(shards, self._flags(NO_GRAPH, seed), first_run).settings

    def expressible(self, views: list[str], named: bool) -> list[str]:
        """The views that the encoder can be shown. Another is refused if the user `named` it, and else left out."""
        kept = []
        for view in views:
            reason = self._why_inexpressible(view)
            if not reason:
                kept.append(view)
            elif named:
                raise InputError(f"{reason}.\nLeave it out of --views.")
            elif self.machine.is_main:
                console.note(f"{reason}. It is left out.")
        return kept

    def train(self, view: str, seed: int) -> Trial:
        if view == SAME_STEPS and self.settings.steps_per_epoch:
            view = NO_GRAPH  # Every view takes the same steps already.
        folder = self.folder / f"{view}-{seed}"
        recipe = fine_tuning.recipe(self.shards, self._flags(view, seed), like=self.settings)
        if self.machine.is_main:
            console.note(f"View {view}, seed {seed}")
        overwrite = self.overwrite and not runs.holds(folder, recipe.identity)
        metrics = fit(TrainingJob(recipe, folder, self.checkpoint_steps, overwrite), self.machine)
        process.release_memory()
        if control_of(view) == SAME_STEPS:
            self._same_steps[seed] = metrics["train"]["steps"] // recipe.settings.epochs
        return _read_trial(folder, metrics)

    def _why_inexpressible(self, view: str) -> str | None:
        is_tree = view in VIEWS and VIEWS[view].is_tree
        if not is_tree or any(self.folder.glob(f"{view}-*/{runs.RUN}")):
            return None
        return why_inexpressible(view, load_config(self.settings.model or ""))

    def _flags(self, view: str, seed: int) -> Given:
        given: Given = self.given | settings_of(view, self._manifest) | {"seed": seed}
        if view == NO_GRAPH or not takes_votes(given["knowledge"], self._manifest, self.settings.pair_votes):
            given.pop("votes", None)
        if view == SAME_STEPS:  # It has the same epochs too, and so as many chances to be chosen on dev.
            given["steps_per_epoch"] = self._same_steps[seed]
        return given


def _read_trial(run: Path, metrics: dict[str, Any]) -> Trial:
    task = runs.read_run(run).to_task()
    try:
        column = logits.read(run / runs.TEST_LOGITS)
        log = [json.loads(line) for line in (run / runs.LOSS_LOG).read_bytes().splitlines()]
    except (FileNotFoundError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{run} is damaged ({error}).\nDelete it, and it is trained again.") from error
    outputs = logits.from_column(column, len(task.output_names), task.is_ner)
    return Trial(task, outputs, metrics, log, str(run))
