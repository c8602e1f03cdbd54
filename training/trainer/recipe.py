"""What a run learns from, and the model that it starts with."""

import os
import sys
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from kg.support.ragged import Array
from pipeline.shards.manifest import TOKENIZER, read_manifest, read_verified
from pipeline.tokenizer.load import canonical_name
from training import runs
from training.data.examples import Examples
from training.data.splits import EVALUATION_SEED, SplitRows, labelled_rows, open_split, sample
from training.data.views.registry import check_view
from training.model.classifier import Classifier, build_model
from training.model.devices import Machine
from training.model.encoders import check_fit, load_config
from training.settings import Given, TrainingSettings
from training.tasks.classification import Task
from training.tasks.registry import default_positive, task_for, task_to_train
from training.trainer import defaults
from training.trainer.steps import Objective

_ROWS_CHECKED = 5_000


class Recipe:
    """Fine-tuning a pretrained encoder on the shards' labels."""

    fits_votes = True

    def __init__(self, shards: str, given: Given, earlier: Path | None = None) -> None:
        """If the folder `earlier` holds what these flags meant to an earlier release, that is what they mean."""
        self.shards, self.manifest = shards, read_manifest(shards)
        self.tokenizer = read_verified(shards, TOKENIZER, self.manifest.files[TOKENIZER])
        self.max_length: int = self.manifest.settings["max_length"]
        self.name = self._model_name(given.get("model"))
        self._check()
        self.rows = self._train_rows(given.get("max_train_rows") or sys.maxsize)
        if "train" in self.manifest.splits:  # A long text is several examples.
            train = self.manifest.splits["train"]
            self.rows = round(self.rows * max(train.counts["text_tokens"] / train.rows / self.max_length, 1))
        self.rarer = None if "positive_label" in given else default_positive(shards, self.manifest)
        given = {**given, "model": self.name}
        if not (found := self._recognise(earlier, defaults.formerly(given))):
            settings = defaults.today(
                {"positive_label": self.rarer, **given}, self.manifest, self.rows, self._pretrained_config
            )
            found = self._recognise(earlier, [settings]) or (settings, None)
        self.settings, self.rules = found
        check_view(self.settings.knowledge, self.manifest)
        self.task = self._task()
        self.columns = self.task.columns + self.settings.view.columns
        self.view, self.view_state = self.settings.view, dict[str, Any]()

    def identity(self, settings: TrainingSettings, rules: int | None) -> runs.Identity:
        return runs.identity_of(self.manifest.fingerprint_under(rules), settings, self.distillation(rules))

    def distillation(self, rules: int | None = None) -> dict[str, Any] | None:
        return None

    def prepare(self, cache: Path) -> None:
        """Fit the task, the view and the class weights to the train rows."""
        rows, chosen = self._labelled(cache)
        self.task.fit(rows, chosen)
        self.view_state = self.view.fit(rows, chosen)
        self.view = type(self.view)(**self.view_state)
        if self.settings.class_weights == "balanced":
            self.task.balance(rows.take(some) for some in np.array_split(chosen, 1 + len(chosen) // 1024))

    def warnings(self, cache: Path) -> list[str]:
        if not labelled_rows(self.manifest, "train"):
            return []
        if not self.task.per_token:
            return self.manifest.unlearnable()
        rows, chosen = self._labelled(cache)
        checked = rows.take(chosen[sample(len(chosen), _ROWS_CHECKED, 0)])
        return self.manifest.unlearnable() + self.task.unlearnable(checked)

    def reads(self) -> list[str]:
        """The folders that the run must not replace."""
        return [self.shards, *[self.name] * os.path.isdir(self.name)]

    def model(self, cache: Path) -> Classifier:
        model = build_model(self.name, self.task, self.settings, self.view)
        check_fit(self.name, model.encoder, self.manifest.tokenizer, self.tokenizer.decode(), self.max_length)
        return model

    def objective(self) -> Objective:
        return Objective(lambda rows: {"targets": self.task.targets(rows)}, self.task.loss_sum)

    def train_examples(self, cache: Path, machine: Machine) -> Examples:
        rows, chosen = self._labelled(cache)
        return Examples(rows, self.view, self.max_length, chosen, self.settings.seed, training=True)

    def scored_examples(self, split: str, cache: Path) -> Examples | None:
        """None if the split has no labelled row."""
        if not labelled_rows(self.manifest, split):
            return None
        rows = open_split(self.shards, self.manifest, split, cache, self.columns)
        chosen = self.task.sample(rows, self.settings.max_eval_rows)
        return Examples(rows, self.view, self.max_length, chosen, EVALUATION_SEED)

    def _recognise(
        self, earlier: Path | None, meanings: list[TrainingSettings]
    ) -> tuple[TrainingSettings, int | None] | None:
        """The settings of the run in `earlier`; and the injection rules of its shards, if they were rewritten since."""
        for rules, settings in product([None, *range(1, self.manifest.inputs["rules"])], meanings):
            if earlier and runs.holds(earlier, self.identity(settings, rules), finished=rules is not None):
                return settings, rules
        return None

    def _labelled(self, cache: Path) -> tuple[SplitRows, Array]:
        rows = open_split(self.shards, self.manifest, "train", cache, self.columns)
        return rows, sample(len(rows), self.settings.max_train_rows, self.settings.seed)

    def _model_name(self, given: str | None) -> str:
        return canonical_name(given or self.manifest.tokenizer)

    def _check(self) -> None:
        task_to_train(self.shards, self.manifest)

    def _train_rows(self, most: int) -> int:
        return min(labelled_rows(self.manifest, "train"), most)

    def _pretrained_config(self) -> Any:
        return load_config(self.name)

    def _task(self) -> Task:
        return task_for(self.manifest.task, self.manifest.labels, None, self.settings)
