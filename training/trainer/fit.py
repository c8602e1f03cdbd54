"""From a recipe to a finished run: train its stages, join the graph's votes, score it, and save it."""

import contextlib
import functools
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from kg.errors import InputError
from kg.ragged import Array
from pipeline.storage import folders
from pipeline.support import console
from training import runs
from training.data.examples import Examples
from training.data.splits import Shards, SplitRows, labelled_rows, read_whole, sample_indices
from training.graph_model import token_votes
from training.graph_model.graph_alone import GraphAlone
from training.graph_model.votes import Votes, best_on_dev, by_train_rows, chosen_weight
from training.model.classifier import Classifier, infer, save_model
from training.model.devices import Machine
from training.settings import TrainingSettings
from training.tasks import registry
from training.trainer import saving
from training.trainer.checkpoints import Checkpoints, Progress, read_shared_stage, write_shared_stage
from training.trainer.loop import Loop, Stepper
from training.trainer.recipe import Recipe, Stage
from training.trainer.summary import announce, only_label

_TRAIN_ROWS_CHECKED = 200


@dataclass(frozen=True)
class TrainingJob:
    recipe: Recipe
    output: Path
    checkpoint_steps: int = 1000
    overwrite: bool = False


class _Trained(NamedTuple):
    """The last stage of a run, once it is trained. Its seconds of training include those of the earlier stages."""

    stage: Stage
    progress: Progress
    steps_per_epoch: int
    first_stage: dict[str, Any] | None  # The work that went into unlabelled text, as metrics.json has it.


class _Joined(NamedTuple):
    """How the graph joins a trained encoder."""

    votes: Votes | None  # Those that the model doesn't hold in a table of its own.
    dev_outputs: list[Array]  # The model's, without `votes`.
    metrics: dict[str, Any]


def fit(job: TrainingJob, machine: Machine) -> dict[str, Any]:
    """Train, resume, or find the run already done. Returns the content of its metrics.json.

    Under torchrun every process calls this, and `machine.gather(None)` makes them wait for each other.
    """
    recipe = job.recipe
    runs.check_place(job.output, recipe.shards.folder)
    with runs.claim(job.output) if machine.is_main else contextlib.nullcontext():
        machine.gather(None)
        if not job.overwrite and runs.is_finished(job.output, recipe.identity):
            if machine.is_main:
                saving.say_finished(recipe, job.output)
            return saving.read_metrics(job.output)

        folders.check_unread(str(job.output), "--output", recipe.folders_read)
        stages = _checked_stages(recipe, job.output / runs.UNFINISHED / "cache", machine)
        machine.gather(None)
        if machine.is_main:
            runs.begin(job.output, recipe.identity, job.overwrite)
        machine.gather(None)

        trained = _train(stages, job, machine)
        metrics, votes, test_outputs = _score(trained, recipe, machine)
        machine.gather(None)  # Saving deletes the cache, which another process may still be reading.
        if machine.is_main:
            model = trained.stage.model
            view_state = dict(model.view.state)
            save_encoder = functools.partial(save_model, model)
            saving.save(recipe, job.output, model.task, view_state, votes, metrics, test_outputs, save_encoder)
    machine.gather(None)  # So that every process may open the run.
    return metrics


def _checked_stages(recipe: Recipe, cache: Path, machine: Machine) -> Iterator[Stage]:
    """The recipe's stages. The first is made at once, and if it refuses the encoder or the rows, nothing is left."""
    stages = recipe.stages(cache, machine)
    try:
        return chain([next(stages)], stages)
    except InputError:
        shutil.rmtree(cache, ignore_errors=True)
        with contextlib.suppress(OSError):  # It may hold an earlier run's checkpoints.
            cache.parent.rmdir()
        raise


def _train(stages: Iterator[Stage], job: TrainingJob, machine: Machine) -> _Trained:
    unfinished = job.output / runs.UNFINISHED
    folder = unfinished / "checkpoints"
    earlier_seconds = 0.0
    first_stage = None
    for stage in stages:
        stepper = Stepper(stage, machine)
        if machine.is_main and not first_stage:
            console.note(stepper.machine.introduction())
        checkpoints = Checkpoints(folder, disposable=job.overwrite)
        loop = Loop(stepper, stage.dev, checkpoints, job.checkpoint_steps, unfinished / runs.LOSS_LOG)
        if stage.shared:
            progress = _run_or_reuse(loop, stage.shared)
            first_stage = _work(stage, progress) | {"seconds": round(progress.training_seconds, 3)}
        else:
            if machine.is_main:
                announce(job.recipe, stage.schedule, stepper.steps_per_epoch)
            progress = loop.run()
        progress.training_seconds += earlier_seconds
        earlier_seconds = progress.training_seconds
        # A stage's checkpoints lie inside those of the one before, and so go whenever those do.
        folder /= "next-stage"
    return _Trained(stage, progress, stepper.steps_per_epoch, first_stage)


def _run_or_reuse(loop: Loop, entry: Path) -> Progress:
    """Train a stage and keep its weights in this entry of the cache, or take them from there."""
    machine = loop.machine
    with folders.in_use(entry):
        found = read_shared_stage(entry)
        is_found_by_all = all(machine.gather(found is not None))
        if machine.is_main:
            work = f"{len(loop.stepper.examples):,} rows in {loop.stepper.total_steps:,} steps"
            if is_found_by_all:
                work += f", taken from {entry}"
            console.note(f"Learning the graph's kinds from unlabelled text: {work}")
        if found and is_found_by_all:
            weights, progress = found
            loop.model.load_state_dict(weights, strict=False)
            return progress
        progress = loop.run()
        if machine.is_main:
            write_shared_stage(entry, loop.model.shared_weights(), progress)
        return progress


def _work(stage: Stage, progress: Progress) -> dict[str, Any]:
    return {"rows": len(stage.examples), "steps": progress.step, "tokens": progress.tokens}


def _score(trained: _Trained, recipe: Recipe, machine: Machine) -> tuple[dict[str, Any], Votes | None, list[Array]]:
    """Join the graph in, calibrate, and score. Returns the metrics, the votes to save, and the outputs on test."""
    stage, progress, steps_per_epoch, first_stage = trained
    task = stage.model.task
    started = machine.clock()
    votes, dev_outputs, findings = _join_graph(stage, recipe.settings, machine)

    def with_votes(outputs: list[Array], split: str) -> list[Array]:
        if votes and stage.graph_alone:
            return votes.added_to(outputs, stage.graph_alone.scored[split])
        return outputs

    scores = {}
    test_outputs = []
    if stage.dev:
        dev_outputs = with_votes(dev_outputs, "dev")
        rows = stage.dev.whole_rows()
        task.tune(dev_outputs, rows)
        task.calibrate(dev_outputs, rows)
        scores["dev"] = task.report(dev_outputs, rows)
    if stage.test:
        test_outputs = with_votes(infer(stage.model, stage.test, machine, "Scoring test"), "test")
        rows = stage.test.whole_rows()
        scores["test"] = task.report(test_outputs, rows)
        findings |= registry.scores_not_in_train(task, test_outputs, rows, recipe.shards)
    if scores:
        findings["only_label"] = only_label(task, test_outputs or dev_outputs, rows)
    else:
        findings["only_label"] = _only_label_in_train(stage.model, recipe.shards, votes, machine)
    if stage.graph_alone:
        findings["graph_only"] = stage.graph_alone.scores() | {"rules": stage.graph_alone.describe()}
    if first_stage:
        findings["first_stage"] = first_stage

    metrics = {
        **scores,
        "seconds": {
            "injection": recipe.shards.manifest.seconds["injection"],
            "training": round(progress.training_seconds, 3),
            "evaluation": round(progress.evaluation_seconds + machine.clock() - started, 3),
        },
        "main_metric": task.main_metric,
        "positive_label": task.positive_label,
        "best_epoch": (progress.best_step or progress.step) // steps_per_epoch,
        "train": _work(stage, progress),
        "parameters": sum(parameter.numel() for parameter in stage.model.parameters()),
        "device": machine.for_width(stage.model.encoder.config.hidden_size).describe(),
        **findings,
    }
    return metrics, votes, test_outputs


def _join_graph(stage: Stage, settings: TrainingSettings, machine: Machine) -> _Joined:
    """Weigh the graph's votes, and then choose among the encoder, the graph alone and their mix, as `settings` ask."""
    model = stage.model
    graph_alone = stage.graph_alone
    dev_outputs = infer(model, stage.dev, machine, "Scoring dev") if stage.dev else []
    if not graph_alone:
        return _Joined(None, dev_outputs, {})

    votes = None
    metrics: dict[str, Any] = {}
    if settings.votes and model.task.is_ner and graph_alone.has_labels:
        table = model.tables["votes"]
        metrics["vote_weight"], dev_outputs = token_votes.fit_into(
            table, model.task, stage.examples, stage.dev, dev_outputs
        )
    elif settings.votes:
        metrics["vote_weight"] = chosen_weight(graph_alone, dev_outputs)
        if metrics["vote_weight"]:
            votes = Votes(graph_alone.model, metrics["vote_weight"])

    if settings.best_answer:
        if stage.dev:
            votes = best_on_dev(model.task, graph_alone, votes, dev_outputs)
        else:
            votes = _best_without_dev(model, graph_alone, votes, machine)
        metrics["answers_with"] = votes.describe() if votes else "the encoder"
    return _Joined(votes, dev_outputs, metrics)


def _best_without_dev(
    model: Classifier, graph_alone: GraphAlone, votes: Votes | None, machine: Machine
) -> Votes | None:
    """The train rows' choice; but the graph alone, where only that tells the labels apart."""
    votes = by_train_rows(graph_alone, votes)
    if graph_alone.has_labels and _only_label_in_train(model, graph_alone.shards, votes, machine):
        alone = Votes(graph_alone.model, 1.0, alone=True)
        if not _only_label_in_train(model, graph_alone.shards, alone, machine):
            return alone
    return votes


def _only_label_in_train(model: Classifier, shards: Shards, votes: Votes | None, machine: Machine) -> str | None:
    """As `only_label`, on some labelled train rows."""
    labelled = labelled_rows(shards.manifest, "train")
    if model.task.is_ner or not labelled:
        return None
    rows = read_whole(shards.folder, shards.manifest, "train", sample_indices(labelled, _TRAIN_ROWS_CHECKED, 0))
    outputs = infer(model, Examples(SplitRows([rows]), model.view, shards.max_length), machine)
    if votes:
        outputs = votes.added_to(outputs, rows)
    return only_label(model.task, outputs, rows)
