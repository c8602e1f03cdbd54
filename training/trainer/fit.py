"""From shards to a finished run."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from kg.errors import InputError, require_at_least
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
from training.trainer import defaults, votes
from training.trainer.checkpoints import Checkpoints, Progress
from training.trainer.loop import Loop
from training.trainer.recipe import Recipe
from training.trainer.steps import Stepper


@dataclass(frozen=True)
class TrainingJob:
    recipe: Recipe
    output: Path
    checkpoint_steps: int = 1000
    overwrite: bool = False

    def __post_init__(self) -> None:
        require_at_least(self, checkpoint_steps=1)

    def identity(self) -> runs.Identity:
        return self.recipe.identity()


def fit(job: TrainingJob, machine: Machine) -> dict[str, Any]:
    """Train, resume, or find the run already done. Returns the content of its metrics.json."""
    recipe, unfinished = job.recipe, job.output / runs.UNFINISHED
    cache = unfinished / "cache"
    runs.check_place(job.output, recipe.shards)
    with runs.claim(job.output) if machine.is_main else contextlib.nullcontext():
        machine.gather(None)
        if not job.overwrite and runs.is_finished(job.output, job.identity()):
            if machine.is_main:
                console.note(f"{job.output} already holds this run, so it is not trained again.")
                if not runs.holds(job.output, job.identity()):
                    console.note("It learnt from an earlier release's shards of these files; --overwrite uses today's.")
                if (label := recipe.positive_by_default) not in (None, recipe.task.positive_label):
                    console.warn(
                        f"Its scores take the commoner label for the right answer, not {label}. Add --overwrite."
                    )
            return fs.read_json(str(job.output / runs.METRICS))
        folders.check_unread(str(job.output), "--output", recipe.reads())
        model = _first_model(recipe, cache).to(machine.device)
        dev, test = (recipe.scored_examples(split, cache) for split in ("dev", "test"))
        train = recipe.train_examples(cache, machine)
        machine.gather(None)
        if machine.is_main:
            runs.begin(job.output, job.identity(), job.overwrite)
        machine.gather(None)

        stepper = Stepper(model, recipe.objective(), train, recipe.settings, machine)
        if machine.is_main:
            defaults.announce(recipe.settings, recipe.rows, stepper.steps_per_epoch)
            for warning in recipe.warnings(cache):
                console.warn(warning)
        checkpoints = Checkpoints(unfinished / "checkpoints", disposable=job.overwrite)
        progress = Loop(stepper, dev, checkpoints, job.checkpoint_steps, unfinished / runs.LOSS_LOG).run()
        voted = _add_votes(stepper, dev, progress) if recipe.fits_votes and "votes" in model.tables else {}
        metrics, outputs = _measure(stepper, test, progress, recipe.manifest)
        metrics |= voted
        if machine.is_main:
            _save(job, model, metrics, outputs)
    return metrics


def _first_model(recipe: Recipe, cache: Path) -> Classifier:
    try:
        recipe.prepare(cache)
        torch.manual_seed(recipe.settings.seed)
        return recipe.model(cache)
    except InputError:
        shutil.rmtree(cache, ignore_errors=True)
        with contextlib.suppress(OSError):  # It may hold an earlier run's checkpoints.
            cache.parent.rmdir()
        raise


def _add_votes(stepper: Stepper, dev: Examples | None, progress: Progress) -> dict[str, float]:
    clock = stepper.machine.clock
    started, table, fitted = clock(), votes.fit(stepper.model, stepper.examples), clock()
    weight, progress.best_dev = votes.add(stepper.model, table, dev, stepper.machine)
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
    recipe, manifest = job.recipe, job.recipe.manifest
    draft = job.output / runs.UNFINISHED / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    save_model(model, draft)
    (draft / TOKENIZER).write_bytes(recipe.tokenizer)
    fs.write_json(str(draft / runs.TOKENIZER_CONFIG), _tokenizer_config(recipe))
    info = runs.RunInfo(
        shards=manifest.fingerprint,
        task=manifest.task,
        texts=manifest.texts,
        labels=model.task.labels,
        thresholds=model.task.thresholds,
        training=recipe.settings,
        injection=InjectionSettings(**manifest.settings),
        store=manifest.graph["store"],
        store_fingerprint=manifest.graph["fingerprint"],
        files={path.name: fs.sha256(str(path)) for path in sorted(draft.iterdir())},
        shards_folder=fs.absolute(recipe.shards),
        distillation=recipe.distillation(),
        view_state=recipe.view_state,
        scale=model.task.scale,
        request=job.identity().request,
    )
    fs.write_json(str(draft / runs.METRICS), metrics)
    if outputs:
        logits.write(draft / runs.TEST_LOGITS, outputs)
    shutil.copy(job.output / runs.UNFINISHED / runs.LOSS_LOG, draft)
    runs.publish(job.output, draft, info)


def _tokenizer_config(recipe: Recipe) -> dict[str, Any]:
    """Makes AutoTokenizer use tokenizer.json as it is, where the model's type would choose other settings."""
    settings = transformers_settings(Tokenizer.from_buffer(recipe.tokenizer), recipe.max_length)
    return {"tokenizer_class": "PreTrainedTokenizerFast", **settings}
