"""Taking a run's folder, and writing a finished run into it. It needs no torch.

The kinds that a run can't do without. A store that has lost one would give poor answers, with no sign of why.
"""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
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
from training.graph_model.matches import longest_in
from training.graph_model.registry import Votes
from training.tasks.classification import Task
from training.tasks.registry import default_positive
from training.trainer import model_card
from training.trainer.recipe import Recipe

_LEAST_SHARE, _LEAST_NAMES, _MOST_ROWS = 0.05, 3, 2_000


def common_kinds(baseline: GraphAlone) -> list[str]:
    """Those of a good share of the train rows' names. One that few names have is a fact, and may change."""
    if not baseline.has_labels:
        return []
    rows: pa.RecordBatch = baseline.train[:: 1 + len(baseline.train) // _MOST_ROWS]
    matches = longest_in(rows, baseline.source)
    texts = [rows[name].to_pylist() for name in ("text_a", "text_b")]
    names: dict[str, set[str]] = {}
    for row, field, start, end, kinds in zip(*(part.tolist() for part in (*matches[:4], matches.kinds)), strict=True):
        for kind in kinds:
            names.setdefault(kind, set()).add(texts[field][row][start:end])
    return [
        kind
        for kind, count in matches.commonest_kinds()
        if count >= _LEAST_SHARE * len(matches.row) and len(names[kind]) >= _LEAST_NAMES
    ]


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
    baseline = GraphAlone(recipe.shards, recipe.settings, output / runs.UNFINISHED / "cache")
    if task.is_ner and manifest.graph:
        learnt = recipe.lessons or linking_hints.learn(baseline)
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
        common_kinds=common_kinds(baseline) if manifest.graph else [],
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
