"""The settings that the user left open, by `--recipe`.

`TrainingSettings`' own defaults are the `paper` recipe. `auto` departs from them more the fewer the rows, and from
`LARGE` rows on differs only in the view for NER.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kg.support import console
from pipeline.settings import TASKS
from pipeline.shards.manifest import Manifest
from training.settings import Given, TrainingSettings

FEW, LARGE = 2_000, 20_000
_LEAST_STEPS = 250
_HEAD_RATE = 2e-3
# Over the encoder's layers times its width. For BERT-base that gives the paper's 5e-5.
_RATE_BY_SIZE, _HIGHEST_RATE = 0.4608, 3e-4


def choose(given: Given, manifest: Manifest, rows: int, config: Callable[[], Any]) -> TrainingSettings:
    """What the flags mean. `config` loads the encoder's, or gives None for one that is not pretrained."""
    tags_tokens = TASKS[manifest.task].labels == "spans"
    settings = TrainingSettings(**{"recipe": "auto", "whole_words": tags_tokens, **given})
    if settings.recipe != "auto":
        return settings
    chosen: Given = {"knowledge": "marks"} if tags_tokens and manifest.settings.get("marks") else {}
    return replace(
        settings, **chosen | (_for_few_rows(settings, given, rows, config()) if rows < LARGE else {}) | given
    )


def _for_few_rows(settings: TrainingSettings, given: Given, rows: int, config: Any) -> Given:
    chosen: Given = {"batch_size": given.get("batch_size", 8 if rows <= FEW // 2 else 16 if rows <= 2 * FEW else 32)}
    in_a_pass = math.ceil(rows / (chosen["batch_size"] * settings.gradient_accumulation))
    if "epochs" not in given and in_a_pass * settings.epochs < _LEAST_STEPS:
        chosen["steps_per_epoch"] = _LEAST_STEPS // settings.epochs
    if config is None:
        return chosen
    rate = min(_RATE_BY_SIZE / ((settings.layers or config.num_hidden_layers) * config.hidden_size), _HIGHEST_RATE)
    # Between few rows and many, the rates move to the paper's.
    share, papers = max(math.log(rows / FEW) / math.log(LARGE / FEW), 0), TrainingSettings.learning_rate
    rate, head_rate = (float(f"{own ** (1 - share) * papers**share:.2g}") for own in (rate, _HEAD_RATE))
    chosen |= {"learning_rate": rate, "head_learning_rate": max(head_rate, given.get("learning_rate", rate))}
    return chosen | {"freeze_embeddings": True} | ({} if "dropout" in given else {"attention_dropout": 0.0})


def announce(settings: TrainingSettings, rows: int, steps: int) -> None:
    parts = [
        f"{settings.knowledge} view",
        f"batch {settings.batch_size}",
        f"{settings.epochs} epochs of {steps:,} steps",
        f"learning rate {settings.learning_rate:g}",
        settings.head_learning_rate is not None and f"{settings.head_learning_rate:g} for the head",
        settings.freeze_embeddings and "word embeddings frozen",
        settings.attention_dropout is not None and f"attention dropout {settings.attention_dropout:g}",
    ]
    console.note(f"Recipe {settings.recipe or 'paper'}, for {rows:,} rows: {', '.join(part for part in parts if part)}")
