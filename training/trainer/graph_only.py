"""A run with no encoder: the graph's model is all of it. Neither making it nor using it needs torch."""

import tempfile
import time
from pathlib import Path
from typing import Any

from kg.errors import InputError
from pipeline.storage import folders, fs
from pipeline.support import console
from pipeline.support.settings import declared
from training import runs
from training.data.splits import Shards
from training.data.views import check_view
from training.graph_model import graph_alone
from training.graph_model.matches import MARKS
from training.graph_model.registry import Votes
from training.settings import Given, TrainingSettings, parts_of
from training.tasks import unseen
from training.trainer import answers, saving
from training.trainer.recipe import Recipe

_USED = {"graph_only", "kind_labels", "knowledge", "metric", "positive_label", "no_unlabelled", "seed"}
_USED |= {"max_train_rows", "max_eval_rows", "max_dev_rows"}


def train(folder: str, given: Given, output: Path, overwrite: bool) -> dict[str, Any]:
    """Make the run, or find it made. Returns the content of its metrics.json."""
    shards = Shards(folder)
    settings = _settings(shards, given, None if overwrite else runs.last_begun(output))
    recipe = Recipe(shards, given, settings, lambda *_: iter(()), 0, [folder])
    runs.check_place(output, folder)
    with runs.claim(output), tempfile.TemporaryDirectory(prefix="cagbert-") as cache:
        if not overwrite and runs.is_finished(output, recipe.identity()):
            saving.say_finished(recipe, output)
            return fs.read_json(str(output / runs.METRICS))
        folders.check_unread(str(output), "--output", recipe.folders_read)
        started, alone = time.perf_counter(), graph_alone.GraphAlone(shards, settings, Path(cache))
        model, fitted = alone.model, time.perf_counter()
        if not model.kinds:
            console.warn("No kind of name tells a label in the train rows. Label more, or give --kind-labels.")
        scores = alone.scores()
        if "dev" in scores:
            alone.task.calibrate(alone.outputs["dev"], alone.scored["dev"])
        last = "test" if "test" in scores else "dev"
        only_label = answers.only_label(alone.task, alone.outputs[last], alone.scored[last]) if scores else None
        not_in_train = (
            unseen.scores(alone.task, alone.outputs[last], alone.scored[last], shards) if "test" in scores else {}
        )
        seconds = {"training": round(fitted - started, 3), "evaluation": round(time.perf_counter() - fitted, 3)}
        metrics = (
            scores
            | not_in_train
            | {
                "only_label": only_label,
                "seconds": {"injection": shards.manifest.seconds["injection"], **seconds},
                "main_metric": alone.task.main_metric,
                "positive_label": alone.task.positive_label,
                "best_epoch": 0,
                "train": {"rows": len(alone.train) if alone.has_labels else 0, "steps": 0, "tokens": 0},
                "parameters": 0,
                "device": "cpu",
                "graph_only": scores | {"rules": alone.describe()},
            }
        )
        runs.begin(output, recipe.identity(), overwrite)
        saving.save(recipe, output, alone.task, {}, Votes(model, 1.0), metrics, alone.outputs.get("test", []))
    return metrics


def _settings(shards: Shards, given: Given, earlier: runs.Identity | None) -> TrainingSettings:
    manifest = shards.manifest
    if reason := graph_alone.why_impossible(manifest):
        raise InputError(f"--graph-only can't be used: {reason}")
    if unused := sorted(given.keys() - _USED):
        flag = declared(TrainingSettings)[unused[0]].flag
        raise InputError(f"{flag} is for an encoder, and --graph-only has none.\nLeave one of them out.")
    if earlier and earlier.request and earlier.request["given"] == given:
        return parts_of(earlier.settings)[0]
    is_ner = manifest.is_ner
    views = [MARKS] if is_ner and manifest.settings["marks"] else ["append", MARKS]
    chosen: Given = {"knowledge": views[0], "whole_words": is_ner}
    settings = TrainingSettings(**chosen | given)
    if settings.knowledge not in views:
        raise InputError(f"With --graph-only, --knowledge can only be {' or '.join(views)}.")
    check_view(settings.knowledge, manifest)
    return settings
