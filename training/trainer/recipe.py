"""What a run learns from, and the model that it starts with."""

import os
import sys
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from kg.support.ragged import Array
from pipeline.shards.manifest import TOKENIZER, Manifest, read_manifest, read_verified
from pipeline.tokenizer.load import canonical_name
from training import released, request, runs
from training.data.examples import Examples
from training.data.splits import EVALUATION_SEED, SplitRows, labelled_rows, open_split, sample
from training.data.views.registry import check_view
from training.model.classifier import Classifier, build_model
from training.model.devices import Machine
from training.model.encoders import check_fit, load_config
from training.settings import SMALL_STUDENT, Given, TrainingSettings
from training.tasks.classification import Task
from training.tasks.registry import default_positive, task_for, task_to_train
from training.trainer import defaults, recognition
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
        self.positive_by_default = None if "positive_label" in given else default_positive(shards, self.manifest)
        self.given = {**given, "model": self.name}
        self.rows = self._examples(given)
        values = recognition.settle(self.given, earlier, self._choose, self._as_released)
        self.settings = TrainingSettings(**{field.name: values[field.name] for field in fields(TrainingSettings)})
        check_view(self.settings.knowledge, self.manifest)
        self.task = self._task()
        self.columns = self.task.columns + self.settings.view.columns
        self.view, self.view_state = self.settings.view, dict[str, Any]()

    def identity(self) -> runs.Identity:
        values = {"shards": self.manifest.fingerprint, **asdict(self.settings), **(self.distillation() or {})}
        shards = list(map(request.of_shards, self._manifests()))
        return runs.Identity.of(values, {"given": self.given, "shards": shards})

    def distillation(self) -> dict[str, Any] | None:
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

    def _manifests(self) -> list[Manifest]:
        return [self.manifest]

    def _examples(self, given: Given) -> int:
        rows = self._train_rows(given.get("max_train_rows") or sys.maxsize)
        if train := self.manifest.splits.get("train"):  # A long text is several examples.
            rows = round(rows * max(train.counts["text_tokens"] / train.rows / self.max_length, 1))
        return rows

    def _choose(self, given: Given) -> dict[str, Any]:
        given = {"positive_label": self.positive_by_default, **given}
        return asdict(defaults.choose(given, self.manifest, self._examples(given), self._pretrained_config))

    def _as_released(self, given: Given, had: dict[str, Any]) -> dict[str, Any]:
        if had["recipe"] is None:
            return released.settings_in_format_1(given)
        given, has_marks = (
            {"positive_label": self.positive_by_default, **given},
            bool(self.manifest.settings.get("marks")),
        )
        config = None if self.name == SMALL_STUDENT else self._pretrained_config
        return released.settings_in_format_2(given, self.rows, self.manifest.task, has_marks, config)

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
