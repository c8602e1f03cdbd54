"""From shards to a finished run."""

import contextlib
import functools
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from kg.errors import InputError
from kg.ragged import Array
from pipeline.storage import folders, fs
from pipeline.support import console
from training import runs
from training.data.examples import Examples
from training.data.splits import Shards, SplitRows, labelled_rows, read_whole, sample
from training.graph_model.graph_alone import GraphAlone
from training.graph_model.registry import Votes
from training.model.classifier import infer, save_model
from training.model.devices import Machine
from training.tasks import unseen
from training.trainer import answers, checkpoints, defaults, saving, voting
from training.trainer.checkpoints import Checkpoints, Progress
from training.trainer.loop import Loop, Stepper
from training.trainer.recipe import Recipe, Stage

_TRAIN_ROWS_CHECKED = 200


@dataclass(frozen=True)
class TrainingJob:
    recipe: Recipe
    output: Path
    checkpoint_steps: int = 1000
    overwrite: bool = False


def fit(job: TrainingJob, machine: Machine) -> dict[str, Any]:
    """Train, resume, or find the run already done. Returns the content of its metrics.json."""
    recipe, unfinished = job.recipe, job.output / runs.UNFINISHED
    runs.check_place(job.output, recipe.shards.folder)
    with runs.claim(job.output) if machine.is_main else contextlib.nullcontext():
        machine.gather(None)
        if not job.overwrite and runs.is_finished(job.output, recipe.identity()):
            if machine.is_main:
                saving.say_finished(recipe, job.output)
            return fs.read_json(str(job.output / runs.METRICS))
        folders.check_unread(str(job.output), "--output", recipe.folders_read)
        stages = recipe.stages(unfinished / "cache", machine)
        first = _first_stage(stages, unfinished / "cache")
        machine.gather(None)
        if machine.is_main:
            runs.begin(job.output, recipe.identity(), job.overwrite)
        machine.gather(None)

        earlier_seconds, folder, about_shared = 0.0, unfinished / "checkpoints", {}
        for stage in chain([first], stages):
            stepper = Stepper(stage, machine)
            checkpoints = Checkpoints(folder, disposable=job.overwrite)
            loop = Loop(stepper, stage.dev, checkpoints, job.checkpoint_steps, unfinished / runs.LOSS_LOG)
            if stage.shared:
                progress = _run_or_reuse(loop, stage.shared)
                about = {"rows": len(stage.rows), "steps": progress.step, "tokens": progress.tokens}
                about_shared = {"first_stage": about | {"seconds": round(progress.training_seconds, 3)}}
            else:
                if machine.is_main:
                    defaults.announce(stage.schedule, recipe.rows, stepper.steps_per_epoch)
                progress = loop.run()
            progress.training_seconds += earlier_seconds
            # A stage's checkpoints lie inside those of the one before, and so go whenever those do.
            earlier_seconds, folder = progress.training_seconds, folder / "next-stage"
        metrics, votes, outputs = _measure(stage, stepper, progress, recipe)
        metrics |= about_shared
        machine.gather(None)  # Saving deletes the cache, which another process may still be reading.
        if machine.is_main:
            model, save_encoder = stage.model, functools.partial(save_model, stage.model)
            saving.save(recipe, job.output, model.task, dict(model.view.state), votes, metrics, outputs, save_encoder)
    machine.gather(None)  # So that every process may open the run.
    return metrics


def _run_or_reuse(loop: Loop, entry: Path) -> Progress:
    """Train a stage and keep its weights in this entry of the cache, or take them from there."""
    machine, stepper = loop.machine, loop.stepper
    with folders.in_use(entry):
        found = checkpoints.read_shared_stage(entry)
        is_shared = all(machine.gather(found is not None))
        if machine.is_main:
            work = f"{len(stepper.examples):,} rows in {stepper.total_steps:,} steps"
            console.note(
                f"Learning the graph's kinds from unlabelled text: {work}" + f", taken from {entry}" * is_shared
            )
        if found and is_shared:
            loop.model.load_state_dict(found[0], strict=False)
            return found[1]
        progress = loop.run()
        if machine.is_main:
            checkpoints.write_shared_stage(entry, loop.model.shared_weights(), progress)
        return progress


def _first_stage(stages: Iterator[Stage], cache: Path) -> Stage:
    """If the encoder or the rows are refused, nothing is left behind."""
    try:
        return next(stages)
    except InputError:
        shutil.rmtree(cache, ignore_errors=True)
        with contextlib.suppress(OSError):  # It may hold an earlier run's checkpoints.
            cache.parent.rmdir()
        raise


def _measure(
    stage: Stage, stepper: Stepper, progress: Progress, recipe: Recipe
) -> tuple[dict[str, Any], Votes | None, list[Array]]:
    """Join the graph in, and calibrate. Returns the metrics, the votes that the model lacks, and test's outputs."""
    machine, model, task, baseline = stepper.machine, stage.model, stage.model.task, stage.baseline
    started, votes, outputs, scores, more = machine.clock(), None, [], {}, dict[str, Any]()
    on_dev = infer(model, stage.dev, machine, "Scoring dev") if stage.dev else []
    if baseline and stage.fits_votes:
        more["vote_weight"], votes, on_dev = voting.add(model, stage.rows, stage.dev, on_dev, baseline)
    if baseline and recipe.settings.best_answer:
        votes = _best_answer(stage, baseline, votes, on_dev, machine)
        more["answers_with"] = votes.describe() if votes else "the encoder"

    def with_votes(of_encoder: list[Array], split: str) -> list[Array]:
        return votes.added_to(of_encoder, baseline.scored[split]) if votes and baseline else of_encoder

    if stage.dev:
        on_dev, rows = with_votes(on_dev, "dev"), stage.dev.whole_rows()
        task.tune(on_dev, rows)
        task.calibrate(on_dev, rows)
        scores["dev"] = task.report(on_dev, rows)
    if stage.test:
        outputs, rows = with_votes(infer(model, stage.test, machine, "Scoring test"), "test"), stage.test.whole_rows()
        scores["test"] = task.report(outputs, rows)
        more |= unseen.scores(task, outputs, rows, recipe.shards)
    if stage.test or stage.dev:
        more["only_label"] = answers.only_label(task, outputs or on_dev, rows)
    else:
        more["only_label"] = _only_label_in_train(stage, recipe.shards, votes, machine)
    if baseline:
        more["graph_only"] = baseline.scores() | {"rules": baseline.describe()}
    evaluation = progress.evaluation_seconds + machine.clock() - started
    return (
        {
            **scores,
            "seconds": {
                "injection": recipe.shards.manifest.seconds["injection"],
                "training": round(progress.training_seconds, 3),
                "evaluation": round(evaluation, 3),
            },
            "main_metric": task.main_metric,
            "positive_label": task.positive_label,
            "best_epoch": (progress.best_step or progress.step) // stepper.steps_per_epoch,
            "train": {"rows": len(stepper.examples), "steps": progress.step, "tokens": progress.tokens},
            "parameters": sum(parameter.numel() for parameter in stepper.model.parameters()),
            "device": machine.describe(),
            **more,
        },
        votes,
        outputs,
    )


def _best_answer(
    stage: Stage, baseline: GraphAlone, votes: Votes | None, on_dev: list[Array], machine: Machine
) -> Votes | None:
    if stage.dev:
        return answers.best_on_dev(stage.model.task, baseline, votes, on_dev)
    votes = answers.by_train_rows(baseline, votes)
    if baseline.has_labels and _only_label_in_train(stage, baseline.shards, votes, machine):
        alone = Votes(baseline.model, 1.0, alone=True)
        return votes if _only_label_in_train(stage, baseline.shards, alone, machine) else alone
    return votes


def _only_label_in_train(stage: Stage, shards: Shards, votes: Votes | None, machine: Machine) -> str | None:
    """As `answers.only_label`, on some labelled train rows."""
    model, labelled = stage.model, labelled_rows(shards.manifest, "train")
    if model.task.is_ner or not labelled:
        return None
    rows = read_whole(shards.folder, shards.manifest, "train", sample(labelled, _TRAIN_ROWS_CHECKED, 0))
    outputs = infer(model, Examples(SplitRows([rows]), model.view, shards.max_length), machine)
    return answers.only_label(model.task, votes.added_to(outputs, rows) if votes else outputs, rows)
