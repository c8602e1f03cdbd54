"""Taking a run's folder, and writing a finished run into it. It needs no torch."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from kg.support import console
from kg.support.ragged import Array
from pipeline.settings import InjectionSettings
from pipeline.shards.manifest import TOKENIZER
from pipeline.storage import fs
from pipeline.tokenizer.template import transformers_settings
from training import runs
from training.data import logits
from training.graph_model.registry import Votes
from training.tasks.classification import Task
from training.tasks.registry import default_positive
from training.trainer import lessons, model_card, reliance
from training.trainer.baseline import Baseline
from training.trainer.recipe import Recipe


def say_finished(recipe: Recipe, output: Path) -> None:
    console.note(f"{output} already holds this run, so it is not trained again.")
    if not runs.holds(output, recipe.identity()):
        console.note("It learnt from an earlier release's shards of these files; --overwrite uses today's.")
    if recipe.settings.positive_label is None:
        label = default_positive(recipe.shards.folder, recipe.shards.manifest)
        if label not in (None, runs.read_run(output).to_task().positive_label):
            console.warn(f"Its scores take the commoner label for the right answer, not {label}. Add --overwrite.")


def save(
    recipe: Recipe,
    output: Path,
    task: Task,
    view_state: dict[str, Any],
    votes: Votes | None,
    metrics: dict[str, Any],
    test_outputs: list[Array],
    save_encoder: Callable[[Path], None] | None = None,
) -> None:
    manifest, draft = recipe.shards.manifest, output / runs.UNFINISHED / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    (draft / TOKENIZER).write_bytes(recipe.shards.tokenizer)
    if save_encoder:
        save_encoder(draft)
        fs.write_json(str(draft / runs.TOKENIZER_CONFIG), _tokenizer_config(recipe))
    baseline = Baseline(recipe.shards, recipe.settings, output / runs.UNFINISHED / "cache")
    if task.per_token and manifest.graph:
        learnt = recipe.lessons or lessons.learn(baseline)
        fs.write(str(draft / runs.LINKING), fs.json_line(learnt._asdict()))
    info = runs.RunInfo(
        shards=manifest.fingerprint,
        task=manifest.task,
        texts=manifest.texts,
        labels=task.labels,
        thresholds=task.thresholds,
        training=recipe.settings,
        injection=InjectionSettings(**manifest.settings),
        store=(manifest.graph or {}).get("store"),
        store_fingerprint=manifest.inputs["graph"],
        files={path.name: fs.sha256(str(path)) for path in sorted(draft.iterdir())},
        shards_folder=fs.absolute(recipe.shards.folder),
        distillation=recipe.distillation,
        view_state=view_state,
        scale=task.scale,
        request=recipe.identity().request,
        graph_model=votes.stored() if votes else None,
        calibration=task.calibration,
        only_label=metrics["only_label"],
        common_kinds=reliance.common_kinds(baseline) if manifest.graph else [],
    )
    fs.write_json(str(draft / runs.METRICS), metrics)
    if test_outputs:
        logits.write(draft / runs.TEST_LOGITS, test_outputs)
    log = output / runs.UNFINISHED / runs.LOSS_LOG
    (draft / runs.LOSS_LOG).write_bytes(log.read_bytes() if save_encoder and log.exists() else b"")
    if model_card.may_write(output):
        (draft / model_card.FILE).write_text(
            model_card.render(info, manifest, metrics, recipe.shards.tokenizer), "utf-8"
        )
    runs.publish(output, draft, info)


def _tokenizer_config(recipe: Recipe) -> dict[str, Any]:
    """Makes AutoTokenizer use tokenizer.json as it is, where the model's type would choose other settings."""
    settings = transformers_settings(Tokenizer.from_buffer(recipe.shards.tokenizer), recipe.shards.max_length)
    return {"tokenizer_class": "PreTrainedTokenizerFast", **settings}
