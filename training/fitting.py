"""From shards to a finished run."""

import contextlib
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from kg import console
from kg.errors import InputError, require_at_least
from pipeline import storage
from pipeline.manifest import TOKENIZER, Manifest, read_manifest, read_verified
from pipeline.settings import InjectionSettings
from pipeline.vocabulary import canonical_name
from training import runs, tasks
from training.checkpoints import Checkpoints, Progress
from training.devices import Machine
from training.encoders import check_fit
from training.evaluation import evaluate
from training.loop import Loop
from training.model import Classifier, build_model, save_model
from training.rows import open_split
from training.settings import TrainingSettings
from training.steps import Stepper
from training.views import Examples, check_view

# The rows that are scored don't change with --seed, so that runs can be compared row by row.
_EVALUATION_SEED = 0


@dataclass(frozen=True)
class Job:
    shards: str
    output: Path
    settings: TrainingSettings
    checkpoint_steps: int = 1000
    overwrite: bool = False

    def __post_init__(self) -> None:
        require_at_least(self, checkpoint_steps=1)


def fit(job: Job, machine: Machine) -> dict[str, Any]:
    """Train, resume, or find the run already done. Returns the content of its metrics.json."""
    manifest = read_manifest(job.shards)
    task = _task_of(job, manifest)
    name = canonical_name(job.settings.model or manifest.tokenizer)
    settings = replace(job.settings, model=name)
    with runs.claim(job.output) if machine.is_main else contextlib.nullcontext():
        machine.gather(None)
        if not job.overwrite and runs.is_finished(job.output, manifest.fingerprint, settings):
            if machine.is_main:
                console.note(f"{job.output} already holds this run. Add --overwrite to train it again.")
            return storage.read_json(str(job.output / runs.METRICS))
        tokenizer = read_verified(job.shards, TOKENIZER, manifest.files[TOKENIZER])
        torch.manual_seed(settings.seed)
        model = build_model(name, task, settings).to(machine.device)
        check_fit(name, model.encoder.config, manifest.tokenizer, tokenizer.decode(), manifest.settings["max_length"])
        unfinished = job.output / runs.UNFINISHED
        examples = open_examples(job.shards, manifest, task, settings, unfinished / "cache")
        machine.gather(None)
        if machine.is_main:
            runs.begin(job.output, manifest.fingerprint, settings, job.overwrite)
        machine.gather(None)

        stepper = Stepper(model, examples["train"], settings, machine)
        checkpoints = Checkpoints(unfinished / "checkpoints")
        progress = Loop(
            stepper, examples.get("dev"), checkpoints, job.checkpoint_steps, unfinished / runs.LOSS_LOG
        ).run()
        metrics = _measure(stepper, examples.get("test"), progress, manifest)
        if machine.is_main:
            _save(job.output, model, tokenizer, manifest, settings, metrics)
    return metrics


def open_examples(
    shards: str, manifest: Manifest, task: tasks.Task, settings: TrainingSettings, cache: Path
) -> dict[str, Examples]:
    """The examples of each split that has labelled rows."""
    examples = {}
    for split in manifest.splits:
        rows, training = open_split(shards, manifest, split, cache), split == "train"
        if not len(rows):
            continue
        if training:
            seed, chosen = settings.seed, tasks.sample(len(rows), settings.max_train_rows, settings.seed)
        else:
            seed, chosen = _EVALUATION_SEED, task.sample(rows, settings.max_eval_rows, _EVALUATION_SEED)
        examples[split] = Examples(rows, chosen, settings.knowledge, manifest.settings["max_length"], seed, training)
    return examples


def _task_of(job: Job, manifest: Manifest) -> tasks.Task:
    train = manifest.splits.get("train")
    if train is None or train.counts["rows_unlabelled"] == train.rows:
        raise InputError(f"{job.shards} has no labelled train rows.\nGive pipeline.inject a train file with labels.")
    task = tasks.task_for(manifest.task, manifest.labels)
    task.check()
    check_view(job.settings.knowledge, manifest.task)
    return task


def _measure(stepper: Stepper, test: Examples | None, progress: Progress, manifest: Manifest) -> dict[str, Any]:
    machine, task = stepper.machine, stepper.model.task
    started = machine.clock()
    scores = {"dev": progress.best_dev, "test": test and evaluate(stepper.model, test, machine, "test")}
    evaluation = progress.evaluation_seconds + machine.clock() - started
    return {
        **{split: metrics for split, metrics in scores.items() if metrics},
        "seconds": {
            "injection": manifest.seconds["injection"],
            "training": round(progress.training_seconds, 3),
            "evaluation": round(evaluation, 3),
        },
        "main_metric": task.main_metric,
        "best_epoch": (progress.best_step or progress.step) // stepper.steps_per_epoch,
        "train": {"rows": len(stepper.examples), "steps": progress.step, "tokens": progress.tokens},
        "device": machine.describe(),
    }


def _save(
    folder: Path,
    model: Classifier,
    tokenizer: bytes,
    manifest: Manifest,
    settings: TrainingSettings,
    metrics: dict[str, Any],
) -> None:
    draft = folder / runs.UNFINISHED / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    save_model(model, draft)
    (draft / TOKENIZER).write_bytes(tokenizer)
    storage.write_json(str(draft / runs.TOKENIZER_CONFIG), _tokenizer_config(tokenizer, manifest))
    info = runs.RunInfo(
        shards=manifest.fingerprint,
        task=manifest.task,
        texts=manifest.texts,
        labels=manifest.labels,
        thresholds=model.task.thresholds,
        training=settings,
        injection=InjectionSettings(**manifest.settings),
        store=manifest.graph["store"],
        store_fingerprint=manifest.graph["fingerprint"],
        files={path.name: storage.sha256(str(path)) for path in sorted(draft.iterdir())},
    )
    storage.write_json(str(draft / runs.METRICS), metrics)
    shutil.copy(folder / runs.UNFINISHED / runs.LOSS_LOG, draft)
    runs.publish(folder, draft, info)


def _tokenizer_config(tokenizer: bytes, manifest: Manifest) -> dict[str, Any]:
    """Makes AutoTokenizer use tokenizer.json as it is, where the model's type would choose other settings."""
    special = [token["content"] for token in json.loads(tokenizer)["added_tokens"]]
    roles = {f"{token[1:-1].lower()}_token": token for token in special}
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": manifest.settings["max_length"],
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        "split_special_tokens": True,
        **{role: roles[role] for role in ("cls_token", "sep_token", "pad_token", "unk_token") if role in roles},
    }
