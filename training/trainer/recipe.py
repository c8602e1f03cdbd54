"""What a run learns from, and the model that it starts with."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.shards.manifest import TOKENIZER, read_manifest, read_verified
from pipeline.tokenizer.load import canonical_name
from training.data.examples import Examples
from training.data.splits import EVALUATION_SEED, labelled_rows, open_split, sample
from training.data.views.registry import check_view
from training.model.classifier import Classifier, build_model
from training.model.devices import Machine
from training.model.encoders import check_fit
from training.settings import TrainingSettings
from training.tasks.classification import Task
from training.tasks.registry import task_to_train
from training.trainer.steps import Objective


class Recipe:
    """Fine-tuning a pretrained encoder on the shards' labels."""

    distillation: dict[str, Any] | None = None

    def __init__(self, shards: str, settings: TrainingSettings) -> None:
        self.shards, self.manifest = shards, read_manifest(shards)
        self.task = self._task()
        check_view(settings.knowledge, self.task.per_token)
        self.name = canonical_name(settings.model or self.manifest.tokenizer)
        self.settings = replace(settings, model=self.name)
        self.tokenizer = read_verified(shards, TOKENIZER, self.manifest.files[TOKENIZER])
        self.max_length: int = self.manifest.settings["max_length"]
        self.columns = self.task.columns + settings.view.columns

    def model(self, cache: Path) -> Classifier:
        model = build_model(self.name, self.task, self.settings)
        check_fit(self.name, model.encoder.config, self.manifest.tokenizer, self.tokenizer.decode(), self.max_length)
        return model

    def objective(self) -> Objective:
        return Objective(lambda rows: {"targets": self.task.targets(rows)}, self.task.loss_sum)

    def train_examples(self, cache: Path, machine: Machine) -> Examples:
        rows, settings = open_split(self.shards, self.manifest, "train", cache, self.columns), self.settings
        chosen = sample(len(rows), settings.max_train_rows, settings.seed)
        return Examples(rows, settings.view, self.max_length, chosen, settings.seed, training=True)

    def scored_examples(self, split: str, cache: Path) -> Examples | None:
        """None if the split has no labelled row."""
        if not labelled_rows(self.manifest, split):
            return None
        rows = open_split(self.shards, self.manifest, split, cache, self.columns)
        chosen = self.task.sample(rows, self.settings.max_eval_rows)
        return Examples(rows, self.settings.view, self.max_length, chosen, EVALUATION_SEED)

    def _task(self) -> Task:
        return task_to_train(self.shards, self.manifest)
