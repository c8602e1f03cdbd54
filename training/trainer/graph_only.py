"""A run with no encoder: the graph's model is all of it. Neither making it nor using it needs torch."""

import tempfile
import time
from pathlib import Path
from typing import Any

from kg.errors import InputError
from pipeline.storage import folders
from pipeline.support import console
from pipeline.support.settings import declared
from training import runs
from training.data.splits import Shards
from training.data.views import check_view
from training.graph_model.graph_alone import GraphAlone, can_count_marks, check_kind_labels, why_impossible
from training.graph_model.matches import MARKS, OVERLAP
from training.graph_model.votes import Votes
from training.settings import Given, TrainingSettings, parts_of
from training.tasks import registry
from training.trainer import saving
from training.trainer.recipe import Recipe
from training.trainer.resolve import DatasetProfile, resolve
from training.trainer.summary import only_label

_SETTINGS_USED = {
    "graph_only",
    "kind_labels",
    "knowledge",
    "metric",
    "positive_label",
    "no_unlabelled",
    "seed",
    "max_train_rows",
    "max_eval_rows",
    "max_dev_rows",
}


def train(folder: str, given: Given, output: Path, overwrite: bool) -> dict[str, Any]:
    """Make the run, or find it made. Returns the content of its metrics.json."""
    shards = Shards(folder)
    _check_flags(shards, given)
    profile = DatasetProfile(shards, train_rows=[], load_config=None)
    settings = resolve(given, profile, None if overwrite else output).training
    check_view(settings.knowledge, shards.manifest, settings.links)
    recipe = Recipe(shards, given, settings, stages=lambda *_: iter(()), examples=0, folders_read=[folder])

    runs.check_place(output, folder)
    with runs.claim(output), tempfile.TemporaryDirectory(prefix="cagbert-") as cache:
        if not overwrite and runs.is_finished(output, recipe.identity):
            saving.say_finished(recipe, output)
            return saving.read_metrics(output)
        folders.check_unread(str(output), "--output", recipe.folders_read)
        graph_alone = GraphAlone(shards, settings, Path(cache))
        metrics = _fit_and_score(graph_alone)
        votes = Votes(graph_alone.model, 1.0)
        runs.begin(output, recipe.identity, overwrite)
        saving.save(recipe, output, graph_alone.task, {}, votes, metrics, graph_alone.outputs.get("test", []))
    return metrics


def _check_flags(shards: Shards, given: Given) -> None:
    manifest = shards.manifest
    reason = why_impossible(manifest)
    if reason:
        raise InputError(f"--graph-only can't be used: {reason}")
    check_kind_labels(parts_of(given)[0], manifest)
    unused = sorted(given.keys() - _SETTINGS_USED)
    if unused:
        flag = declared(TrainingSettings)[unused[0]].flag
        raise InputError(f"{flag} is for an encoder, and --graph-only has none.\nLeave one of them out.")
    views = [MARKS] if manifest.is_ner and manifest.settings["marks"] else ["append", MARKS]
    if can_count_marks(manifest) and "kind_labels" not in given:
        views.append(OVERLAP)
    if given.get("knowledge", MARKS) not in views:
        raise InputError(f"With --graph-only, --knowledge can only be {' or '.join(views)}.")


def _fit_and_score(graph_alone: GraphAlone) -> dict[str, Any]:
    started = time.perf_counter()
    if not graph_alone.model.describe():
        console.warn("No kind of name tells a label in the train rows. Label more, or give --kind-labels.")
    fitted = time.perf_counter()

    task = graph_alone.task
    scores = graph_alone.scores()
    outputs = graph_alone.outputs
    rows = graph_alone.scored
    metrics = scores | {"only_label": None}
    if "dev" in scores:
        task.calibrate(outputs["dev"], rows["dev"])
    if "test" in scores:
        metrics |= registry.scores_not_in_train(task, outputs["test"], rows["test"], graph_alone.shards)
    if scores:
        split = "test" if "test" in scores else "dev"
        metrics["only_label"] = only_label(task, outputs[split], rows[split])

    return metrics | {
        "seconds": {
            "injection": graph_alone.shards.manifest.seconds["injection"],
            "training": round(fitted - started, 3),
            "evaluation": round(time.perf_counter() - fitted, 3),
        },
        "main_metric": task.main_metric,
        "positive_label": task.positive_label,
        "best_epoch": 0,
        "train": {"rows": len(graph_alone.train) if graph_alone.has_labels else 0, "steps": 0, "tokens": 0},
        "parameters": 0,
        "device": "cpu",
        "graph_only": scores | {"rules": graph_alone.describe()},
    }
