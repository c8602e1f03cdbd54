"""From shards to a finished run."""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from kg.errors import InputError
from kg.support import console
from kg.support.ragged import Array
from pipeline.settings import InjectionSettings
from pipeline.shards.manifest import TOKENIZER, Manifest
from pipeline.storage import folders, fs
from pipeline.tokenizer.template import transformers_settings
from training import runs
from training.data import logits
from training.data.examples import Examples
from training.model.classifier import Classifier, save_model
from training.model.devices import Machine
from training.model.inference import infer
from training.tasks.registry import default_positive
from training.trainer import defaults, voting
from training.trainer.checkpoints import Checkpoints, Progress
from training.trainer.loop import Loop
from training.trainer.recipe import Recipe, Stage
from training.trainer.steps import Stepper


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
                _say_finished(job)
            return fs.read_json(str(job.output / runs.METRICS))
        folders.check_unread(str(job.output), "--output", recipe.folders_read)
        stages = recipe.stages(unfinished / "cache", machine)
        first = _first_stage(stages, unfinished / "cache")
        machine.gather(None)
        if machine.is_main:
            runs.begin(job.output, recipe.identity(), job.overwrite)
        machine.gather(None)

        earlier_seconds, folder = 0.0, unfinished / "checkpoints"
        for stage in chain([first], stages):
            stepper = Stepper(stage, machine)
            if machine.is_main:
                defaults.announce(stage.schedule, recipe.rows, stepper.steps_per_epoch)
            checkpoints = Checkpoints(folder, disposable=job.overwrite)
            progress = Loop(stepper, stage.dev, checkpoints, job.checkpoint_steps, unfinished / runs.LOSS_LOG).run()
            progress.training_seconds += earlier_seconds
            # A stage's checkpoints lie inside those of the one before, and so go whenever those do.
            earlier_seconds, folder = progress.training_seconds, folder / "next-stage"
        voted = _add_votes(stepper, stage.dev, progress) if stage.fits_votes and "votes" in stage.model.tables else {}
        metrics, outputs = _measure(stepper, stage.test, progress, recipe.shards.manifest)
        metrics |= voted
        if machine.is_main:
            _save(job, stage.model, metrics, outputs)
    return metrics


def _say_finished(job: TrainingJob) -> None:
    console.note(f"{job.output} already holds this run, so it is not trained again.")
    if not runs.holds(job.output, job.recipe.identity()):
        console.note("It learnt from an earlier release's shards of these files; --overwrite uses today's.")
    if job.recipe.settings.positive_label is None:
        label = default_positive(job.recipe.shards.folder, job.recipe.shards.manifest)
        if label not in (None, runs.read_run(job.output).to_task().positive_label):
            console.warn(f"Its scores take the commoner label for the right answer, not {label}. Add --overwrite.")


def _first_stage(stages: Iterator[Stage], cache: Path) -> Stage:
    """If the encoder or the rows are refused, nothing is left behind."""
    try:
        return next(stages)
    except InputError:
        shutil.rmtree(cache, ignore_errors=True)
        with contextlib.suppress(OSError):  # It may hold an earlier run's checkpoints.
            cache.parent.rmdir()
        raise


def _add_votes(stepper: Stepper, dev: Examples | None, progress: Progress) -> dict[str, float]:
    clock = stepper.machine.clock
    started, table, fitted = clock(), voting.fit(stepper.model, stepper.examples), clock()
    weight, progress.best_dev = voting.add(stepper.model, table, dev, stepper.machine)
    progress.training_seconds += fitted - started
    progress.evaluation_seconds += clock() - fitted
    return {"vote_weight": weight}


def _measure(
    stepper: Stepper, test: Examples | None, progress: Progress, manifest: Manifest
) -> tuple[dict[str, Any], list[Array]]:
    """The run's metrics, and its outputs on test."""
    machine, task = stepper.machine, stepper.model.task
    started, outputs = machine.clock(), []
    scores = {"dev": progress.best_dev} if progress.best_dev else {}
    if test:
        outputs = infer(stepper.model, test, machine, "Scoring test")
        scores["test"] = task.report(outputs, test.whole_rows())
    evaluation = progress.evaluation_seconds + machine.clock() - started
    return {
        **scores,
        "seconds": {
            "injection": manifest.seconds["injection"],
            "training": round(progress.training_seconds, 3),
            "evaluation": round(evaluation, 3),
        },
        "main_metric": task.main_metric,
        "positive_label": task.positive_label,
        "best_epoch": (progress.best_step or progress.step) // stepper.steps_per_epoch,
        "train": {"rows": len(stepper.examples), "steps": progress.step, "tokens": progress.tokens},
        "parameters": sum(parameter.numel() for parameter in stepper.model.parameters()),
        "device": machine.describe(),
    }, outputs


def _save(job: TrainingJob, model: Classifier, metrics: dict[str, Any], outputs: list[Array]) -> None:
    recipe, manifest = job.recipe, job.recipe.shards.manifest
    draft = job.output / runs.UNFINISHED / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    save_model(model, draft)
    (draft / TOKENIZER).write_bytes(recipe.shards.tokenizer)
    fs.write_json(str(draft / runs.TOKENIZER_CONFIG), _tokenizer_config(recipe))
    info = runs.RunInfo(
        shards=manifest.fingerprint,
        task=manifest.task,
        texts=manifest.texts,
        labels=model.task.labels,
        thresholds=model.task.thresholds,
        training=recipe.settings,
        injection=InjectionSettings(**manifest.settings),
        store=(manifest.graph or {}).get("store"),
        store_fingerprint=manifest.inputs["graph"],
        files={path.name: fs.sha256(str(path)) for path in sorted(draft.iterdir())},
        shards_folder=fs.absolute(recipe.shards.folder),
        distillation=recipe.distillation,
        view_state=dict(model.view.state),
        scale=model.task.scale,
        request=recipe.identity().request,
    )
    fs.write_json(str(draft / runs.METRICS), metrics)
    if outputs:
        logits.write(draft / runs.TEST_LOGITS, outputs)
    shutil.copy(job.output / runs.UNFINISHED / runs.LOSS_LOG, draft)
    runs.publish(job.output, draft, info)


def _tokenizer_config(recipe: Recipe) -> dict[str, Any]:
    """Makes AutoTokenizer use tokenizer.json as it is, where the model's type would choose other settings."""
    settings = transformers_settings(Tokenizer.from_buffer(recipe.shards.tokenizer), recipe.shards.max_length)
    return {"tokenizer_class": "PreTrainedTokenizerFast", **settings}
