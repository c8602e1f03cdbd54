"""The recipe for fine-tuning a pretrained encoder: on the unlabelled split, if there is one, and then on the labels."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from kg.errors import InputError
from pipeline.settings import UNLABELLED
from pipeline.support import console
from pipeline.tokenizer.load import canonical_name
from training.data.examples import Examples
from training.data.splits import EVALUATION_SEED, Shards, labelled_rows, sample
from training.data.views import NO_GRAPH, View, check_view
from training.graph_model.graph_alone import GraphAlone, why_impossible
from training.graph_model.matches import MARKS
from training.model.classifier import Classifier, build_model
from training.model.devices import Machine
from training.model.encoders import check_fit
from training.settings import Given, TrainingSettings, parts_of
from training.tasks.classification import Task
from training.tasks.registry import scored_rows, task_of, task_to_train
from training.trainer import first_stage, recognition
from training.trainer.defaults import DatasetProfile, facts_would_distract, reads_unlabelled, takes_votes
from training.trainer.recipe import Objective, Recipe, Stage

_ROWS_CHECKED, _ROWS_AT_ONCE = 5_000, 1024
_NOTHING_TO_TEACH = "no kind of name tells a label in the train rows. Label more, or give --kind-labels."
_POOR_GRAPH = "The graph says little of the labels in these few rows, so it is left out. --knowledge append uses it."
_ONLY_FOR_TAGGING = "a classifier learns from it only if there is no labelled row."


def recipe(folder: str, given: Given, earlier: Path | None = None, settings: TrainingSettings | None = None) -> Recipe:
    """Unless the `settings` are settled already, they follow from the flags, and from the run in `earlier`, if any."""
    shards = Shards(folder)
    manifest, asked = shards.manifest, parts_of(asdict(TrainingSettings()) | given)[0]
    has_labels, no_baseline = bool(labelled_rows(manifest, "train")), why_impossible(manifest)
    if no_baseline and (asked.kind_labels or asked.votes):
        raise InputError(f"{'--kind-labels' if asked.kind_labels else '--votes'} can't be used: {no_baseline}")
    if has_labels or no_baseline:
        task_to_train(folder, manifest, TrainingSettings(kind_labels=asked.kind_labels))
    else:
        _check_without_labels(shards, asked)
    encoder = canonical_name(given.get("model") or shards.manifest.tokenizer)
    given = given | {"model": encoder}
    situation = DatasetProfile.of(shards, [labelled_rows(shards.manifest, "train")], encoder, given)
    settings = settings or recognition.settle(given, situation, earlier)[0]
    check_view(settings.knowledge, manifest)
    task = task_of(manifest, settings)
    task.check()
    if not has_labels and settings.knowledge not in (views := (NO_GRAPH, MARKS)[: 1 + task.is_ner]):
        raise InputError(f"With no labelled row, --knowledge can only be {' or '.join(views)}.")
    if settings.votes and not takes_votes(settings.knowledge, manifest):
        raise InputError(f"The {settings.knowledge} view takes no votes here.\nUse marks, or leave --votes out.")

    def stages(cache: Path, machine: Machine) -> Iterator[Stage]:
        baseline = None if no_baseline else GraphAlone(shards, settings, cache)
        examples = fit_to_labels(shards, task, settings, cache, machine) if has_labels else None
        has_first = reads_unlabelled(settings, manifest)
        torch.manual_seed(0 if has_first else settings.seed)
        model = pretrained(shards, task, settings, examples.view if examples else settings.view.with_state({}))
        dev, test = scored(shards, model, settings, cache)
        # Earlier runs have no such setting, and of those only a tagger has votes.
        votes = "votes" in model.tables if settings.votes is None else settings.votes
        first = first_stage.stage(model, baseline) if baseline and has_first else None
        if machine.is_main and not first and UNLABELLED in manifest.splits and not settings.no_unlabelled:
            why = no_baseline or (_NOTHING_TO_TEACH if has_first else _ONLY_FOR_TAGGING)
            console.note(f"The unlabelled split is not used: {why.splitlines()[0]}")
        if machine.is_main and settings.knowledge == NO_GRAPH and facts_would_distract(given, situation):
            console.note(_POOR_GRAPH)
        if examples is None:
            assert first
            yield first._replace(dev=dev, test=test, baseline=baseline, fits_votes=votes)
            return
        if first:
            yield first
        objective = Objective(lambda rows: {"targets": task.targets(rows)}, task.loss_sum)
        schedule = first_stage.schedule_after(settings, len(examples)) if first else settings
        yield Stage(model, examples, objective, schedule, dev, test, baseline, votes)

    return Recipe(shards, given, settings, stages, situation.rows(given), [folder, *filter(os.path.isdir, [encoder])])


def _check_without_labels(shards: Shards, asked: TrainingSettings) -> None:
    with tempfile.TemporaryDirectory(prefix="cagbert-") as cache:
        _ = GraphAlone(shards, asked, Path(cache)).kind_labels  # Without any, this lists the graph's kinds.
    if asked.no_unlabelled or UNLABELLED not in shards.manifest.splits:
        raise InputError(
            f"{shards.folder} has no labelled train rows, so an encoder can learn only from an unlabelled split.\n"
            f"Give {console.command('inject')} the texts with --unlabelled, or train with --graph-only."
        )


def fit_to_labels(shards: Shards, task: Task, settings: TrainingSettings, cache: Path, machine: Machine) -> Examples:
    """Fit the task and the view to the labelled train rows, and return those. Warns of what can't be learnt."""
    rows = shards.rows("train", cache, task.columns + settings.view.columns)
    chosen = sample(len(rows), settings.max_train_rows, settings.seed)
    task.fit(rows, chosen)
    if settings.class_weights == "balanced":
        task.balance(map(rows.take, np.array_split(chosen, 1 + len(chosen) // _ROWS_AT_ONCE)))
    if machine.is_main:
        checked = chosen[sample(len(chosen), _ROWS_CHECKED, 0)]
        for warning in shards.manifest.unlearnable() + (task.unlearnable(rows.take(checked)) if task.is_ner else []):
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
        chosen = scored_rows(model.task, rows, split, settings)
        return Examples(rows, model.view, shards.max_length, chosen, EVALUATION_SEED)

    return of("dev"), of("test")
