"""The recipe for fine-tuning a pretrained encoder: on the unlabelled split, if there is one, and then on the labels."""

import functools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from kg.errors import InputError
from pipeline.settings import UNLABELLED
from pipeline.shards import Manifest
from pipeline.support import console
from pipeline.tokenizer.load import canonical_name
from training.data.examples import Examples
from training.data.splits import EVALUATION_SEED, Shards, labelled_rows, sample_indices
from training.data.views import NO_GRAPH, View, check_view
from training.graph_model.graph_alone import GraphAlone, check_kind_labels, why_impossible
from training.graph_model.matches import MARKS
from training.model.classifier import Classifier, build_model
from training.model.devices import Machine
from training.model.encoders import check_suits_shards, load_config
from training.settings import Given, TrainingSettings, parts_of
from training.tasks.classification import Task
from training.tasks.registry import scored_rows, task_of, task_to_train
from training.trainer import first_stage
from training.trainer.recipe import Objective, Recipe, Schedule, Stage
from training.trainer.resolve import DatasetProfile, reads_unlabelled, resolve, schedule_after_first_stage, takes_votes

_ROWS_CHECKED = 5_000
_ROWS_AT_ONCE = 1024
_POOR_GRAPH = "The graph says little of the labels in these few rows, so it is left out. --knowledge append uses it."


def recipe(folder: str, given: Given, output: Path | None = None, like: TrainingSettings | None = None) -> Recipe:
    """The recipe for the shards in `folder`. `output` and `like` are as for `resolve`."""
    shards = Shards(folder)
    manifest = shards.manifest
    train_rows = labelled_rows(manifest, "train")
    _check_flags(shards, given)

    encoder = canonical_name(given.get("model") or manifest.tokenizer)
    given = given | {"model": encoder}
    profile = DatasetProfile(shards, [train_rows], functools.partial(load_config, encoder))
    settings, _, is_graph_poor = resolve(given, profile, output, like)
    check_view(settings.knowledge, manifest, settings.links)
    task = task_of(manifest, settings)
    task.check()
    _check_settings(settings, manifest)

    def stages(cache: Path, machine: Machine) -> Iterator[Stage]:
        graph_alone = None if why_impossible(manifest) else GraphAlone(shards, settings, cache)
        examples = fit_to_labels(shards, task, settings, cache, machine) if train_rows else None
        view = examples.view if examples else settings.view.with_state({})
        has_first_stage = reads_unlabelled(settings, manifest)
        torch.manual_seed(0 if has_first_stage else settings.seed)
        model = pretrained(shards, task, settings, view)
        dev, test = dev_and_test(shards, model, settings, cache)

        first = None
        if graph_alone and has_first_stage:
            first = first_stage.stage(model, graph_alone)
        if machine.is_main and not first:
            _note_unused_split(settings, manifest)
        if machine.is_main and is_graph_poor:
            console.note(_POOR_GRAPH)

        if examples is None:
            assert first
            yield first._replace(dev=dev, test=test, graph_alone=graph_alone)
            return
        schedule = Schedule.of(settings)
        if first:
            yield first
            schedule = schedule_after_first_stage(settings, len(examples))
        objective = Objective(lambda rows: {"targets": task.targets(rows)}, task.loss_sum)
        yield Stage(model, examples, objective, schedule, dev, test, graph_alone)

    folders_read = [folder]
    if os.path.isdir(encoder):
        folders_read.append(encoder)
    return Recipe(shards, given, settings, stages, profile.examples(given), folders_read)


def fit_to_labels(shards: Shards, task: Task, settings: TrainingSettings, cache: Path, machine: Machine) -> Examples:
    """Fit the task and the view to the labelled train rows, and return those. Warns of what can't be learnt."""
    rows = shards.rows("train", cache, task.columns + settings.view.columns)
    chosen = sample_indices(len(rows), settings.max_train_rows, settings.seed)
    task.fit(rows, chosen)
    if settings.class_weights == "balanced":
        batches = np.array_split(chosen, 1 + len(chosen) // _ROWS_AT_ONCE)
        task.balance(map(rows.take, batches))
    if machine.is_main:
        warnings = shards.manifest.label_warnings()
        if task.is_ner:
            checked = chosen[sample_indices(len(chosen), _ROWS_CHECKED, 0)]
            warnings += task.unlearnable(rows.take(checked))
        for warning in warnings:
            console.warn(warning)
    view = settings.view.with_state(settings.view.fit(rows, chosen))
    return Examples(rows, view, shards.max_length, chosen, settings.seed, training=True)


def pretrained(shards: Shards, task: Task, settings: TrainingSettings, view: View) -> Classifier:
    """The encoder of --model under a new head. One that can't read the shards' tokens is refused."""
    name = settings.model or ""
    model = build_model(name, task, settings, view)
    check_suits_shards(name, model.encoder, shards.manifest.tokenizer, shards.tokenizer.decode(), shards.max_length)
    return model


def dev_and_test(
    shards: Shards, model: Classifier, settings: TrainingSettings, cache: Path
) -> tuple[Examples | None, Examples | None]:
    """The examples that a run is scored on. None for a split that has no labelled row."""

    def examples_of(split: str) -> Examples | None:
        if not labelled_rows(shards.manifest, split):
            return None
        rows = shards.rows(split, cache, model.task.columns + model.view.columns)
        chosen = scored_rows(model.task, rows, split, settings)
        return Examples(rows, model.view, shards.max_length, chosen, EVALUATION_SEED)

    return examples_of("dev"), examples_of("test")


def _check_flags(shards: Shards, given: Given) -> None:
    """Refuse flags that these shards rule out, and shards that have nothing to learn from."""
    manifest = shards.manifest
    asked, _ = parts_of(given)
    check_kind_labels(asked, manifest)
    reason = why_impossible(manifest)
    if reason and asked.votes:
        raise InputError(f"--votes can't be used: {reason}")
    if reason or labelled_rows(manifest, "train"):
        task_to_train(shards.folder, manifest, TrainingSettings(kind_labels=asked.kind_labels))
        return
    with tempfile.TemporaryDirectory(prefix="cagbert-") as cache:
        _ = GraphAlone(shards, asked, Path(cache)).kind_labels  # Without any, this lists the graph's kinds.
    if asked.no_unlabelled or UNLABELLED not in manifest.splits:
        raise InputError(
            f"{shards.folder} has no labelled train rows, so an encoder can learn only from an unlabelled split.\n"
            f"Give {console.command('inject')} the texts with --unlabelled, or train with --graph-only."
        )


def _check_settings(settings: TrainingSettings, manifest: Manifest) -> None:
    views_without_labels = (NO_GRAPH, MARKS) if manifest.is_ner else (NO_GRAPH,)
    if not labelled_rows(manifest, "train") and settings.knowledge not in views_without_labels:
        raise InputError(f"With no labelled row, --knowledge can only be {' or '.join(views_without_labels)}.")
    if settings.votes and not takes_votes(settings.knowledge, manifest, settings.pair_votes):
        raise InputError(f"The {settings.knowledge} view takes no votes here.\nUse marks, or leave --votes out.")


def _note_unused_split(settings: TrainingSettings, manifest: Manifest) -> None:
    """Say why a run with no first stage doesn't learn from the unlabelled split, unless the user asked for that."""
    if UNLABELLED not in manifest.splits or settings.no_unlabelled:
        return
    impossible = why_impossible(manifest)
    if impossible:
        reason = impossible.splitlines()[0]
    elif reads_unlabelled(settings, manifest):
        reason = "no kind of name tells a label in the train rows. Label more, or give --kind-labels."
    else:
        reason = "a classifier learns from it only if there is no labelled row."
    console.note(f"The unlabelled split is not used: {reason}")
