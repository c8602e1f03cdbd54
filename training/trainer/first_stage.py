"""The first stage: the encoder learns from unlabelled text what the graph alone makes of it.

It is shown no mark and no fact, so it must learn what such names look like and where they stand. That carries over to
the names that the graph lacks.
"""

import hashlib
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.support import console
from pipeline.storage import folders, fs
from training.data.examples import Examples
from training.data.splits import SplitRows
from training.graph_model.rules import WEIGHT_OF_OTHER_WORDS, Rules
from training.model.classifier import Classifier
from training.settings import TrainingSettings
from training.trainer import weak_labels
from training.trainer.baseline import Baseline
from training.trainer.defaults import first_stage_rate
from training.trainer.recipe import Objective, Stage

_WORTH_TEACHING = 0.5  # The least precision of a rule, on the labelled rows.
_TOKENS_IN_A_BATCH, _LARGEST_BATCH = 512, 32
_LEAST_STEPS, _FEWEST_TOKENS_IN_A_BATCH = 100, 96  # Little text gets smaller batches, and so more steps.
_HEAD_RATE = 2e-3
_ROWS_FOR_FULL_RATE = 50


def stage(model: Classifier, baseline: Baseline) -> Stage | None:
    """None if the graph has nothing to teach. Nothing in it depends on --seed, so that seeds can share it."""
    settings, shards, teacher = baseline.settings, baseline.shards, baseline.model
    if isinstance(teacher, Rules) and not settings.kind_labels:
        teacher = Rules.fit(teacher.labels, teacher.source, baseline.train, _WORTH_TEACHING)
    rows = weak_labels.rows(shards, teacher, model.task, settings.unlabelled_tokens, settings.wrong_kinds)
    if rows is None:
        if not baseline.has_labels:
            raise InputError(
                f"No unlabelled text of {shards.folder} has a name of the kinds in --kind-labels.\n"
                f"See what the graph finds with {console.command('explain')}."
            )
        return None
    examples = Examples(SplitRows([rows]), model.view, shards.max_length, training=True)
    config = model.encoder.config
    tokens = np.clip(examples.text_lengths.sum() / _LEAST_STEPS, _FEWEST_TOKENS_IN_A_BATCH, _TOKENS_IN_A_BATCH)
    schedule = replace(
        settings,
        seed=0,
        epochs=1,
        steps_per_epoch=None,
        gradient_accumulation=1,
        batch_size=int(np.clip(round(tokens / examples.text_lengths.mean()), 1, _LARGEST_BATCH)),
        learning_rate=first_stage_rate(config.num_hidden_layers, config.hidden_size),
        head_learning_rate=_HEAD_RATE,
    )
    if not baseline.has_labels:  # It is the only stage, so the rate that was asked for is meant for it.
        schedule = replace(schedule, learning_rate=settings.learning_rate)
    weights = np.append(WEIGHT_OF_OTHER_WORDS, np.ones(len(model.task.output_names) - 1))
    task = model.task.weighted(weights if model.task.per_token else None)
    objective = Objective(lambda batch: {"targets": task.targets(batch)}, task.loss_sum)
    shared = folders.cache_folder() / "first-stages" / _key(model, rows, asdict(schedule), shards.max_length)
    return Stage(model, examples, objective, schedule, shared=shared)


def schedule_after(settings: TrainingSettings, rows: int) -> TrainingSettings:
    """For the labels. A few rows are fitted at once, and the optimiser then drifts, undoing the first stage."""
    return replace(settings, learning_rate=settings.learning_rate * min(rows / _ROWS_FOR_FULL_RATE, 1))


def _key(model: Classifier, rows: pa.RecordBatch, schedule: dict[str, object], max_length: int) -> str:
    """A hash of all that decides the stage's weights."""
    digest = hashlib.sha256(rows.serialize())
    for tensor in model.shared_weights().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    read = ("batch_size", "learning_rate", "warmup", "weight_decay", "max_grad_norm", "freeze_embeddings")
    how = [schedule[name] for name in (*read, "dropout", "attention_dropout")]
    constants = [WEIGHT_OF_OTHER_WORDS, _HEAD_RATE, model.task.labels, max_length, model.view.shows_facts]
    config = model.encoder.config.to_json_string()
    return fs.fingerprint(digest.hexdigest(), config, how, constants)[:32]
