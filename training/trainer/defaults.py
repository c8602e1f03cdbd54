"""The settings that the user left open, by `--recipe`.

`TrainingSettings`' declared defaults are the `paper` recipe. `auto` departs from them more the fewer the rows, and from
`LARGE` rows on differs only in the view for NER.
"""

import functools
import math
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.settings import UNLABELLED
from pipeline.shards import Manifest
from pipeline.support import console
from training.data.splits import Shards, labelled_rows
from training.data.views import NO_GRAPH, VIEWS
from training.graph_model import votes
from training.graph_model.graph_alone import GraphAlone, why_impossible
from training.model.encoders import load_config
from training.runs import RunInfo
from training.settings import (
    SMALL_STUDENT,
    STUDENTS_TOKENS,
    TEACHER_STUDENT,
    THIN_STUDENT,
    Given,
    TrainingSettings,
    parts_of,
)
from training.tasks.registry import default_positive

VERY_FEW, FEW, LARGE = 100, 2_000, 20_000
_LEAST_STEPS = 250
_HEAD_RATE, _SMALL_STUDENT_RATE, _THIN_STUDENT_RATE = 2e-3, 1e-3, 5e-4
# Over the encoder's layers times its width. For BERT-base that gives the paper's 5e-5.
_RATE_BY_SIZE, _HIGHEST_RATE = 0.4608, 3e-4
_FIRST_RATE_BY_SIZE, _HIGHEST_FIRST_RATE = 0.553, 1.5e-4


class DatasetProfile(NamedTuple):
    """All that the defaults depend on, beside the flags."""

    manifest: Manifest
    train_rows: list[int]  # Those to learn from, in each folder of shards.
    config: Callable[[], Any] | None  # Loads the encoder's, if it is a pretrained one.
    positive_label: str | None = None
    teacher: RunInfo | None = None
    shards: Shards | None = None
    unlabelled_rows: int = 0  # A student's, from unlabelled splits. --max-train-rows doesn't bound them.

    @staticmethod
    def of(
        shards: Shards, train_rows: list[int], encoder: str | None, given: Given, teacher: RunInfo | None = None
    ) -> "DatasetProfile":
        config = functools.partial(load_config, encoder) if encoder else None
        positive = None if "positive_label" in given else default_positive(shards.folder, shards.manifest)
        return DatasetProfile(shards.manifest, train_rows, config, positive, teacher, shards)

    def rows(self, given: Given) -> int:
        """About how many examples there are. A long text is several."""
        train, most = next(iter(self.manifest.splits.values())), given.get("max_train_rows") or sys.maxsize
        windows = max(train.counts["text_tokens"] / train.rows / self.manifest.settings["max_length"], 1)
        return round((sum(min(rows, most) for rows in self.train_rows) + self.unlabelled_rows) * windows)


def choose(given: Given, situation: DatasetProfile) -> dict[str, Any]:
    """Every setting, as the flags mean it."""
    manifest, teacher, rows = situation.manifest, situation.teacher, situation.rows(given)
    is_ner = manifest.is_ner
    if teacher:
        given = _for_a_student(given["model"], teacher.training, is_ner) | given
    chosen: Given = {"recipe": "auto", "whole_words": is_ner, "positive_label": situation.positive_label}
    settings, distillation = parts_of(chosen | given)
    has_labels = bool(teacher or rows)
    if not manifest.graph:
        chosen["knowledge"] = NO_GRAPH
    elif is_ner and manifest.settings["marks"] and (settings.recipe == "auto" or not has_labels):
        chosen["knowledge"] = "marks"
    elif not has_labels or facts_would_distract(given, situation):
        chosen["knowledge"] = NO_GRAPH
    if not teacher:
        chosen["votes"] = default_votes(settings.recipe, (chosen | given).get("knowledge", "append"), manifest, rows)
        is_method_named = "knowledge" in given or given.get("votes") is False or settings.recipe != "auto"
        chosen["best_answer"] = not (is_method_named or why_impossible(manifest))
    if settings.recipe == "auto" and rows < LARGE:
        chosen |= _for_few_rows(settings, given, rows, situation.config and situation.config())
    softening = {"temperature": distillation.temperature, "teacher_weight": distillation.teacher_weight}
    return asdict(settings) | (softening if teacher else {}) | chosen | given


def facts_would_distract(given: Given, situation: DatasetProfile) -> bool:
    """Very few rows can't teach a classifier to pass over facts that say little of its labels.

    A pair's label may lie in how a fact bears on its two texts, which kinds can't show.
    """
    shards, manifest = situation.shards, situation.manifest
    if not shards or situation.teacher or manifest.task not in ("single", "multilabel") or why_impossible(manifest):
        return False
    is_asked_for = given.get("recipe") == "paper" or given.keys() & {"knowledge", "votes", "kind_labels"}
    if is_asked_for or not 0 < situation.rows(given) <= VERY_FEW:
        return False
    with tempfile.TemporaryDirectory(prefix="cagbert-") as cache:
        return votes.is_shown_poor(GraphAlone(shards, parts_of(given)[0], Path(cache)))


def takes_votes(view: str, manifest: Manifest) -> bool:
    """K-BERT's view has none, so that it stays that paper's method; nor has a classifier's control."""
    if manifest.is_ner:
        return bool(VIEWS[view].voters)
    return view in ("append", "marks") and not why_impossible(manifest)


def default_votes(recipe: str | None, view: str, manifest: Manifest, rows: int) -> bool | None:
    """None, as in earlier runs, gives votes to a tagger of marks alone."""
    is_classifier = not manifest.is_ner
    return True if is_classifier and recipe == "auto" and rows < LARGE and takes_votes(view, manifest) else None


def reads_unlabelled(settings: TrainingSettings, manifest: Manifest) -> bool:
    """Whether training begins with the unlabelled split."""
    is_of_use = manifest.is_ner or not labelled_rows(manifest, "train")
    return UNLABELLED in manifest.splits and is_of_use and not (settings.no_unlabelled or why_impossible(manifest))


def _for_a_student(student: str, teacher: TrainingSettings, is_ner: bool) -> Given:
    """These count as flags: the recipe leaves them as they are."""
    chosen: Given = {"knowledge": teacher.knowledge, "metric": teacher.metric, "unlabelled_tokens": STUDENTS_TOKENS}
    if teacher.positive_label is not None:
        chosen["positive_label"] = teacher.positive_label
    if student == SMALL_STUDENT:
        chosen |= {"head": "linear" if is_ner else "bigru", "learning_rate": _SMALL_STUDENT_RATE}
    elif student in (TEACHER_STUDENT, THIN_STUDENT):
        chosen |= {"head": teacher.head, "gru_size": teacher.gru_size}
    if student == THIN_STUDENT:
        chosen |= {"layers": 1, "learning_rate": _THIN_STUDENT_RATE, "freeze_embeddings": True}
    return chosen


def _for_few_rows(settings: TrainingSettings, given: Given, rows: int, config: Any) -> Given:
    chosen: Given = {"batch_size": given.get("batch_size", 8 if rows <= FEW // 2 else 16 if rows <= 2 * FEW else 32)}
    in_a_pass = math.ceil(rows / (chosen["batch_size"] * settings.gradient_accumulation))
    if "epochs" not in given and in_a_pass * settings.epochs < _LEAST_STEPS:
        chosen["steps_per_epoch"] = _LEAST_STEPS // settings.epochs
    if config is None:
        return chosen
    rate = min(_RATE_BY_SIZE / ((settings.layers or config.num_hidden_layers) * config.hidden_size), _HIGHEST_RATE)
    # Between few rows and many, the rates move to the paper's.
    share, papers = max(math.log(max(rows, 1) / FEW) / math.log(LARGE / FEW), 0), TrainingSettings.learning_rate
    rate, head_rate = (float(f"{first ** (1 - share) * papers**share:.2g}") for first in (rate, _HEAD_RATE))
    if not rows:
        rate = first_stage_rate(settings.layers or config.num_hidden_layers, config.hidden_size)
    chosen |= {"learning_rate": rate, "head_learning_rate": max(head_rate, given.get("learning_rate", rate))}
    return chosen | {"freeze_embeddings": True} | ({} if "dropout" in given else {"attention_dropout": 0.0})


def first_stage_rate(layers: int, width: int) -> float:
    return float(f"{min(_FIRST_RATE_BY_SIZE / (layers * width), _HIGHEST_FIRST_RATE):.2g}")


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
