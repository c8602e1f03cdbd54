"""Writing a finished run into its folder. It needs no torch."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from kg.ragged import Array
from pipeline.settings import InjectionSettings
from pipeline.shards import TOKENIZER
from pipeline.storage import fs
from pipeline.support import console
from pipeline.tokenizer.template import transformers_settings
from training import runs
from training.data import logits
from training.graph_model import linking_hints
from training.graph_model.graph_alone import GraphAlone
from training.graph_model.votes import Votes
from training.tasks.classification import Task
from training.trainer import model_card
from training.trainer.recipe import Recipe


def say_finished(recipe: Recipe, output: Path) -> None:
    console.note(f"{output} already holds this run, so it is not trained again.")
    if not runs.holds(output, recipe.identity):
        console.note("It learnt from an earlier release's shards of these files; --overwrite uses today's.")


def read_metrics(output: Path) -> dict[str, Any]:
    return fs.read_json(str(output / runs.METRICS))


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
    """Write the run's files into a draft, and then publish that in `output`."""
    shards = recipe.shards
    manifest = shards.manifest
    unfinished = output / runs.UNFINISHED
    draft = unfinished / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()

    # First the files that prediction reads, since run.json has their hashes.
    (draft / TOKENIZER).write_bytes(shards.tokenizer)
    if save_encoder:
        save_encoder(draft)
        fs.write_json(str(draft / runs.TOKENIZER_CONFIG), _tokenizer_config(recipe))
    graph_alone = GraphAlone(shards, recipe.settings, unfinished / "cache")
    if task.is_ner and manifest.graph:
        hints = recipe.linking_hints or linking_hints.learn(graph_alone)
        fs.write(str(draft / runs.LINKING), fs.json_line(hints._asdict()))
    info = runs.RunInfo(
        shards=manifest.fingerprint,
        task=manifest.task,
        texts=manifest.texts,
        labels=task.labels,
        thresholds=task.thresholds,
        training=recipe.settings,
        injection=InjectionSettings(**manifest.settings),
        store=manifest.graph["store"] if manifest.graph else None,
        store_fingerprint=manifest.inputs["graph"],
        files={path.name: fs.sha256(str(path)) for path in sorted(draft.iterdir())},
        shards_folder=fs.absolute(shards.folder),
        distillation=recipe.distillation,
        view_state=view_state,
        scale=task.scale,
        request=recipe.identity.request,
        graph_model=votes.stored() if votes else None,
        calibration=task.calibration,
        only_label=metrics["only_label"],
        common_kinds=graph_alone.common_kinds(),
    )

    fs.write_json(str(draft / runs.METRICS), metrics)
    if test_outputs:
        logits.write(draft / runs.TEST_LOGITS, test_outputs)
    if save_encoder and (unfinished / runs.LOSS_LOG).exists():
        shutil.copyfile(unfinished / runs.LOSS_LOG, draft / runs.LOSS_LOG)
    else:
        (draft / runs.LOSS_LOG).touch()
    if model_card.may_write(output):
        card = model_card.render(info, manifest, metrics, shards.tokenizer)
        (draft / model_card.FILE).write_text(card, "utf-8")
    runs.publish(output, draft, info)


def _tokenizer_config(recipe: Recipe) -> dict[str, Any]:
    """Makes AutoTokenizer use tokenizer.json as it is, where the model's type would choose other settings."""
    tokenizer = Tokenizer.from_buffer(recipe.shards.tokenizer)
    return {"tokenizer_class": "PreTrainedTokenizerFast", **transformers_settings(tokenizer, recipe.shards.max_length)}
