"""The recipe for fine-tuning a pretrained encoder on the shards' labels."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from kg.support import console
from pipeline.tokenizer.load import canonical_name
from training.data.examples import Examples
from training.data.shards import Shards
from training.data.splits import EVALUATION_SEED, labelled_rows, sample
from training.data.views.base import View
from training.data.views.registry import check_view
from training.model.classifier import Classifier, build_model
from training.model.devices import Machine
from training.model.encoders import check_fit
from training.settings import Given, TrainingSettings
from training.tasks.classification import Task
from training.tasks.registry import task_for, task_to_train
from training.trainer import recognition
from training.trainer.defaults import Situation
from training.trainer.recipe import Objective, Recipe, Stage

_ROWS_CHECKED, _ROWS_AT_ONCE = 5_000, 1024


def recipe(folder: str, given: Given, earlier: Path | None = None, settings: TrainingSettings | None = None) -> Recipe:
    """Unless the `settings` are settled already, they follow from the flags, and from the run in `earlier`, if any."""
    shards = Shards(folder)
    task_to_train(folder, shards.manifest)
    encoder = canonical_name(given.get("model") or shards.manifest.tokenizer)
    given = given | {"model": encoder}
    situation = Situation.of(shards, [labelled_rows(shards.manifest, "train")], encoder, given)
    settings = settings or recognition.settle(given, situation, earlier)[0]
    check_view(settings.knowledge, shards.manifest)
    task = task_for(shards.manifest.task, shards.manifest.labels, None, settings)

    def stages(cache: Path, machine: Machine) -> Iterator[Stage]:
        examples = fit_to_labels(shards, task, settings, cache, machine)
        torch.manual_seed(settings.seed)
        model = pretrained(shards, task, settings, examples.view)
        objective = Objective(lambda rows: {"targets": task.targets(rows)}, task.loss_sum)
        yield Stage(model, examples, objective, settings, *scored(shards, model, settings, cache), fits_votes=True)

    return Recipe(shards, given, settings, stages, situation.rows(given), [folder, *filter(os.path.isdir, [encoder])])


def fit_to_labels(shards: Shards, task: Task, settings: TrainingSettings, cache: Path, machine: Machine) -> Examples:
    """Fit the task and the view to the labelled train rows, and return those. Warns of what can't be learnt."""
    rows = shards.rows("train", cache, task.columns + settings.view.columns)
    chosen = sample(len(rows), settings.max_train_rows, settings.seed)
    task.fit(rows, chosen)
    if settings.class_weights == "balanced":
        task.balance(map(rows.take, np.array_split(chosen, 1 + len(chosen) // _ROWS_AT_ONCE)))
    if machine.is_main:
        checked = chosen[sample(len(chosen), _ROWS_CHECKED, 0)]
        for warning in shards.manifest.unlearnable() + (task.unlearnable(rows.take(checked)) if task.per_token else []):
            console.warn(warning)
    view = settings.view.with_state(settings.view.fit(rows, chosen))
    return Examples(rows, view, shards.max_length, chosen, settings.seed, training=True)


def pretrained(shards: Shards, task: Task, settings: TrainingSettings, view: View) -> Classifier:
    name = settings.model or ""
    model = build_model(name, task, settings, view)
    check_fit(name, model.encoder, shards.manifest.tokenizer, shards.tokenizer.decode(), shards.max_length)
    return model


def scored(
    shards: Shards, model: Classifier, settings: TrainingSettings, cache: Path
) -> tuple[Examples | None, Examples | None]:
    """The dev and the test examples. None for a split that has no labelled row."""

    def of(split: str) -> Examples | None:
        if not labelled_rows(shards.manifest, split):
            return None
        rows = shards.rows(split, cache, model.task.columns + model.view.columns)
        chosen = model.task.sample(rows, settings.max_eval_rows)
        return Examples(rows, model.view, shards.max_length, chosen, EVALUATION_SEED)

    return of("dev"), of("test")
