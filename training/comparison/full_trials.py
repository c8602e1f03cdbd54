"""Trials that fine-tune the encoder. Each is an ordinary run, so a comparison resumes as its runs do."""

import json
from dataclasses import replace
from pathlib import Path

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
from training.trainer.defaults import default_votes, takes_votes
from training.trainer.fit import TrainingJob, fit


class FullTrials:
    """With `overwrite`, it replaces runs with other settings. Those with the same ones are always kept."""

    def __init__(self, shards: str, folder: Path, given: Given, steps: int, overwrite: bool, machine: Machine) -> None:
        self.shards, self.folder, self._manifest = shards, folder, read_manifest(shards)
        # Settled once, so that every view and seed has the same recipe.
        self.given, seed = given, given.get("seed", 0)
        first = self._flags(NO_GRAPH, seed)
        recipe = fine_tuning.recipe(shards, first, folder / f"{NO_GRAPH}-{seed}")
        self.settings, self._rows = recipe.settings, recipe.rows
        self.checkpoint_steps, self.overwrite, self.machine = steps, overwrite, machine
        self._same_steps: dict[int, int] = {}

    def expressible(self, views: list[str], named: bool) -> list[str]:
        """Those that the encoder can be shown. Another is refused if the user `named` it, and else left out."""
        kept = []
        for view in views:
            is_new_tree = view in VIEWS and VIEWS[view].is_tree and not any(self.folder.glob(f"{view}-*/{runs.RUN}"))
            if not (reason := is_new_tree and why_inexpressible(view, load_config(self.settings.model or ""))):
                kept.append(view)
            elif named:
                raise InputError(f"{reason}.\nLeave it out of --views.")
            elif self.machine.is_main:
                console.note(f"{reason}. It is left out.")
        return kept

    def train(self, view: str, seed: int) -> Trial:
        if view == SAME_STEPS and self.settings.steps_per_epoch:
            view = NO_GRAPH  # Every view takes the same steps already.
        given, folder = self._flags(view, seed), self.folder / f"{view}-{seed}"
        settings = replace(self.settings, no_unlabelled=False, votes=self._votes(given, folder))
        settings = replace(settings, seed=seed, **settings_of(view, self._manifest))
        if view == SAME_STEPS:  # The same epochs too, so that it has as many chances to be chosen on dev.
            settings = replace(settings, steps_per_epoch=self._same_steps[seed])
        recipe = fine_tuning.recipe(self.shards, given, settings=settings)
        if self.machine.is_main:
            console.note(f"View {view}, seed {seed}")
        overwrite = self.overwrite and not runs.holds(folder, recipe.identity())
        job = TrainingJob(recipe, folder, self.checkpoint_steps, overwrite)
        metrics = fit(job, self.machine)
        process.release_memory()
        if control_of(view) == SAME_STEPS:
            self._same_steps[seed] = metrics["train"]["steps"] // settings.epochs
        task = runs.read_run(job.output).to_task()
        try:
            column = logits.read(job.output / runs.TEST_LOGITS)
            log = [json.loads(line) for line in (job.output / runs.LOSS_LOG).read_bytes().splitlines()]
        except (FileNotFoundError, ValueError, pa.ArrowException) as error:
            raise InputError(f"{job.output} is damaged ({error}).\nDelete it, and it is trained again.") from error
        outputs = logits.from_column(column, len(task.output_names), task.is_ner)
        return Trial(task, outputs, metrics, log, str(job.output))

    def _flags(self, view: str, seed: int) -> Given:
        """--votes is only for the views that can take them."""
        given: Given = self.given | settings_of(view, self._manifest) | {"seed": seed}
        takes_them = takes_votes(given["knowledge"], self._manifest)
        return {name: value for name, value in given.items() if name != "votes" or takes_them}

    def _votes(self, given: Given, folder: Path) -> bool | None:
        """The one default that depends on the view. Without --overwrite, a run that is there keeps its own."""
        if "votes" in given:
            return given["votes"]
        if not self.overwrite and (earlier := runs.last_begun(folder)):
            return earlier.settings["votes"]
        return default_votes(self.settings.recipe, given["knowledge"], self._manifest, self._rows)
