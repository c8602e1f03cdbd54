"""From the flags that were given to all the settings of a run. Nothing changes a setting after `resolve`.

`TrainingSettings`' declared defaults are the `paper` recipe. `auto` departs from them more the fewer the rows, and from
`LARGE` rows on differs only in the view for NER and pairs, and in answering with the best of the encoder and the graph.
"""

import math
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kg.ragged import Array
from pipeline.settings import UNLABELLED
from pipeline.shards import Manifest
from training import runs
from training.data.splits import Shards, labelled_rows
from training.data.views import NO_GRAPH, OVERLAP, VIEWS
from training.graph_model import votes
from training.graph_model.graph_alone import GraphAlone, can_count_marks, why_impossible, why_no_kinds
from training.settings import (
    SMALL_STUDENT,
    STUDENTS_TOKENS,
    TEACHER_STUDENT,
    THIN_STUDENT,
    DistillationSettings,
    Given,
    TrainingSettings,
    parts_of,
)
from training.tasks.registry import default_positive
from training.trainer.recipe import Schedule

# Numbers of train rows.
VERY_FEW = 100
FEW = 2_000
LARGE = 20_000

_LEAST_STEPS = 250
# Marks tell a pair's encoder what it would need many steps to learn, and more steps learn the rows by heart.
_PAIR_STEPS: Given = {"batch_size": 16, "epochs": 3}
_PAIR_LEAST_STEPS = 60
_HEAD_RATE = 2e-3
_MARKS_RATE = TrainingSettings.view_learning_rate
# A pair's marks have few vectors, and each is on many tokens. At three times this rate they drown the words.
_PAIR_MARKS_RATE = 1e-3
_SMALL_STUDENT_RATE = 1e-3
_THIN_STUDENT_RATE = 5e-4
# The encoder's rate is this over its layers times its width. For BERT-base that gives the paper's 5e-5.
_RATE_BY_SIZE = 0.4608
_HIGHEST_RATE = 3e-4
_HIGHEST_RATE_FOR_PAIRS = 1e-4  # At twice this, a small encoder often learns nothing of them.

_FIRST_STAGE_RATE_BY_SIZE = 0.553
_FIRST_STAGE_HIGHEST_RATE = 1.5e-4
_FIRST_STAGE_HEAD_RATE = 2e-3
_FIRST_STAGE_LEAST_STEPS = 100  # Little text gets smaller batches, and so more steps.
_FIRST_STAGE_BATCH_TOKENS = (96, 512)  # The fewest and the most.
_FIRST_STAGE_LARGEST_BATCH = 32
_ROWS_FOR_FULL_RATE = 50


class DatasetProfile(NamedTuple):
    """All that the defaults depend on, beside the flags."""

    shards: Shards
    train_rows: list[int]  # Those to learn from, in each folder of shards.
    load_config: Callable[[], Any] | None  # Loads the encoder's config, if it is a pretrained one.
    teacher: runs.RunInfo | None = None
    unlabelled_rows: int = 0  # A student's, from unlabelled splits. --max-train-rows doesn't bound them.

    def examples(self, given: Given) -> int:
        """About how many examples there are to learn from. A long text is several."""
        manifest = self.shards.manifest
        first_split = next(iter(manifest.splits.values()))
        mean_tokens = first_split.counts["text_tokens"] / first_split.rows
        windows_in_a_row = max(mean_tokens / manifest.settings["max_length"], 1)
        labelled = sum(min(rows, given.get("max_train_rows", rows)) for rows in self.train_rows)
        return round((labelled + self.unlabelled_rows) * windows_in_a_row)


class Resolved(NamedTuple):
    training: TrainingSettings
    distillation: DistillationSettings
    is_graph_poor: bool = False  # Whether the graph was left out because it says little of the labels.


def resolve(
    given: Given, profile: DatasetProfile, output: Path | None = None, like: TrainingSettings | None = None
) -> Resolved:
    """All the settings of the run that the `given` flags ask for.

    A comparison's runs are `like` its first, but for their view and seed. If `output` holds the run that the flags ask
    for, that run keeps its settings, though today's defaults may be others. Any other run follows the recipe.
    """
    manifest = profile.shards.manifest
    if like:
        has_votes = _wants_votes(like.recipe, manifest, profile.examples(given))
        has_votes &= takes_votes(given["knowledge"], manifest, like.pair_votes)
        return Resolved(*parts_of(asdict(like) | {"no_unlabelled": False, "votes": has_votes} | given))
    earlier = runs.last_begun(output) if output else None
    if earlier and _asks_for(earlier, given, profile):
        return Resolved(*parts_of(earlier.settings))
    return by_recipe(given, profile)


def by_recipe(given: Given, profile: DatasetProfile) -> Resolved:
    """The settings that the flags mean today. A flag that is given wins over all that is chosen here."""
    manifest = profile.shards.manifest
    chosen: Given = {"whole_words": manifest.is_ner, "votes": False}
    has_marks = manifest.is_ner and manifest.settings["marks"]

    chosen |= settings_for_pairs(given, profile.shards, profile.teacher)
    counts_marks = chosen["pair_votes"]
    if "positive_label" not in given:
        chosen["positive_label"] = default_positive(profile.shards.folder, manifest)

    if given.get("graph_only"):
        if counts_marks:
            chosen["knowledge"] = "marks" if chosen["links"] else OVERLAP
        else:
            chosen["knowledge"] = "marks" if has_marks else "append"
        return Resolved(*parts_of(chosen | given))

    examples = profile.examples(given)
    if profile.teacher:
        given = _from_teacher(given["model"], profile.teacher.training, manifest.is_ner) | given
        if given["knowledge"] == profile.teacher.training.knowledge:
            chosen["links"] = profile.teacher.training.links
    recipe = given.get("recipe", "auto")
    is_auto = recipe == "auto"

    # The view.
    is_graph_poor = False
    if "knowledge" in given:
        chosen["knowledge"] = given["knowledge"]
    elif counts_marks and is_auto and chosen["links"]:
        chosen["knowledge"] = "marks"
    elif counts_marks and is_auto and not manifest.graph:
        chosen["knowledge"] = OVERLAP
    elif not manifest.graph:
        chosen["knowledge"] = NO_GRAPH
    elif has_marks and (is_auto or not examples):
        chosen["knowledge"] = "marks"
    elif not examples:
        chosen["knowledge"] = NO_GRAPH
    else:
        is_graph_poor = is_auto and examples <= VERY_FEW and _facts_would_distract(given, profile.shards)
        chosen["knowledge"] = NO_GRAPH if is_graph_poor else "append"

    # How the graph alone joins the encoder. A student needs none of this: it is all in its teacher's outputs.
    if not profile.teacher:
        can_vote = takes_votes(chosen["knowledge"], manifest, counts_marks)
        chosen["votes"] = can_vote and _wants_votes(recipe, manifest, examples)
        is_method_named = "knowledge" in given or given.get("votes") is False or not is_auto
        chosen["best_answer"] = not is_method_named and not why_impossible(manifest)

    # The steps and the rates.
    if is_auto and examples < LARGE:
        chosen |= _steps_for_few_examples(given, examples, counts_marks and chosen["knowledge"] in ("marks", OVERLAP))
        if counts_marks:
            chosen["view_learning_rate"] = _toward_the_papers_rate(_PAIR_MARKS_RATE, examples, _MARKS_RATE)
        if profile.load_config:
            highest = _HIGHEST_RATE_FOR_PAIRS if manifest.texts == 2 else _HIGHEST_RATE
            chosen |= _rates_for_few_examples(given, examples, profile.load_config(), highest)

    return Resolved(*parts_of(chosen | given), is_graph_poor)


def settings_for_pairs(given: Given, shards: Shards, teacher: runs.RunInfo | None = None) -> Given:
    """Pairs are told by how their texts bear on each other, unless their labels lie in the kinds of their names.

    The votes then count those kinds, and `marks` shows them if the shards have them, as for single texts.
    """
    manifest = shards.manifest
    counts_marks = can_count_marks(manifest) and "kind_labels" not in given
    if teacher:
        counts_marks = teacher.training.pair_votes
    elif counts_marks and not why_no_kinds(manifest):
        counts_marks = not _do_kinds_tell_labels(given, shards)
    reads_links = manifest.settings["links"] and (counts_marks or not manifest.settings["marks"])
    return {"pair_votes": counts_marks, "links": reads_links}


def takes_votes(view: str, manifest: Manifest, pair_votes: bool) -> bool:
    """Whether a view can have votes. `kbert` and `cag` can't, since their papers have none."""
    if manifest.is_ner:
        return bool(VIEWS[view].voters)
    if view == OVERLAP:
        return can_count_marks(manifest)
    if pair_votes:  # The controls get the votes that need no graph, so that they differ only in the graph.
        return view in ("append", "marks", "shuffled", "shuffled_marks")
    return view in ("append", "marks") and not why_no_kinds(manifest)


def reads_unlabelled(settings: TrainingSettings, manifest: Manifest) -> bool:
    """Whether training begins with the unlabelled split."""
    if UNLABELLED not in manifest.splits or settings.no_unlabelled or why_impossible(manifest):
        return False
    return manifest.is_ner or not labelled_rows(manifest, "train")


def first_stage_schedule(settings: TrainingSettings, config: Any, text_lengths: Array, has_labels: bool) -> Schedule:
    """One pass over unlabelled texts of these lengths. It doesn't depend on --seed, so that seeds can share it."""
    batch_tokens = np.clip(text_lengths.sum() / _FIRST_STAGE_LEAST_STEPS, *_FIRST_STAGE_BATCH_TOKENS)
    batch_size = np.clip(round(batch_tokens / text_lengths.mean()), 1, _FIRST_STAGE_LARGEST_BATCH)
    # With no labels it is the only stage, so the run's own rate is meant for it.
    rate = settings.learning_rate
    if has_labels:
        rate = _first_stage_rate(config.num_hidden_layers, config.hidden_size)
    return Schedule.of(settings)._replace(
        seed=0,
        epochs=1,
        steps_per_epoch=None,
        gradient_accumulation=1,
        batch_size=int(batch_size),
        learning_rate=rate,
        head_learning_rate=_FIRST_STAGE_HEAD_RATE,
    )


def schedule_after_first_stage(settings: TrainingSettings, examples: int) -> Schedule:
    """A lower rate for very few examples. They are fitted at once, and the optimiser then undoes the first stage."""
    share = min(examples / _ROWS_FOR_FULL_RATE, 1)
    return Schedule.of(settings)._replace(learning_rate=settings.learning_rate * share)


def _asks_for(earlier: runs.Identity, given: Given, profile: DatasetProfile) -> bool:
    """Whether the `given` flags ask for the `earlier` run."""
    if earlier.request["given"] == given:
        return True
    if not given.items() <= earlier.settings.items():
        return False
    # The flags spell out values that the run had, or leave some out. That must make no difference to any other setting.
    for_these_flags = _values_of(by_recipe(given, profile))
    for_its_flags = _values_of(by_recipe(earlier.request["given"], profile))
    return all(value in (earlier.settings.get(name), for_its_flags[name]) for name, value in for_these_flags.items())


def _values_of(resolved: Resolved) -> dict[str, Any]:
    return asdict(resolved.training) | asdict(resolved.distillation)


def _from_teacher(student: str, teacher: TrainingSettings, is_ner: bool) -> Given:
    """What a student takes from its teacher and from its kind. These count as flags, which the recipe leaves alone."""
    chosen: Given = {"knowledge": teacher.knowledge, "metric": teacher.metric, "unlabelled_tokens": STUDENTS_TOKENS}
    if teacher.positive_label is not None:
        chosen["positive_label"] = teacher.positive_label
    if student == SMALL_STUDENT:
        chosen |= {"head": "linear" if is_ner else "bigru", "learning_rate": _SMALL_STUDENT_RATE}
    if student in (TEACHER_STUDENT, THIN_STUDENT):
        chosen |= {"head": teacher.head, "gru_size": teacher.gru_size}
    if student == THIN_STUDENT:
        chosen |= {"layers": 1, "learning_rate": _THIN_STUDENT_RATE, "freeze_embeddings": True}
    return chosen


def _facts_would_distract(given: Given, shards: Shards) -> bool:
    """Very few rows can't teach a classifier to pass over facts that say little of its labels.

    Pairs aren't judged, since their label may lie in how a fact bears on the two texts, which kinds can't show.
    """
    if shards.manifest.task not in ("single", "multilabel") or given.keys() & {"votes", "kind_labels"}:
        return False
    return _do_kinds_tell_labels(given, shards) is False


def _do_kinds_tell_labels(given: Given, shards: Shards) -> bool | None:
    settings, _ = parts_of(given | {"knowledge": "append"})
    with tempfile.TemporaryDirectory(prefix="cagbert-") as cache:
        return votes.do_kinds_tell_labels(GraphAlone(shards, settings, Path(cache)))


def _wants_votes(recipe: str, manifest: Manifest, examples: int) -> bool:
    """Whether a view that can have votes has them by default."""
    return manifest.is_ner or (recipe == "auto" and examples < LARGE)


def _steps_for_few_examples(given: Given, examples: int, has_pair_marks: bool) -> Given:
    """Smaller batches, and epochs of several passes where one would be too few steps."""
    chosen: Given = {"batch_size": 32}
    least_steps = _LEAST_STEPS
    if has_pair_marks and examples <= 2 * FEW:
        chosen = dict(_PAIR_STEPS)
        least_steps = _PAIR_LEAST_STEPS
    elif examples <= FEW // 2:
        chosen = {"batch_size": 8}
    elif examples <= 2 * FEW:
        chosen = {"batch_size": 16}
    settings, _ = parts_of(chosen | given)
    steps_in_a_pass = math.ceil(examples / (settings.batch_size * settings.gradient_accumulation))
    if "epochs" not in given and steps_in_a_pass * settings.epochs < least_steps:
        chosen["steps_per_epoch"] = least_steps // settings.epochs
    return chosen


def _rates_for_few_examples(given: Given, examples: int, config: Any, highest_rate: float) -> Given:
    """For a pretrained encoder: a rate that suits its size, a faster head, and less that can be learnt by heart."""
    layers = given.get("layers", config.num_hidden_layers)
    if examples:
        rate_by_size = min(_RATE_BY_SIZE / (layers * config.hidden_size), highest_rate)
        rate = _toward_the_papers_rate(rate_by_size, examples)
    else:
        rate = _first_stage_rate(layers, config.hidden_size)
    head_rate = max(_toward_the_papers_rate(_HEAD_RATE, examples), given.get("learning_rate", rate))
    chosen: Given = {"learning_rate": rate, "head_learning_rate": head_rate, "freeze_embeddings": True}
    if "dropout" not in given:
        chosen["attention_dropout"] = 0.0
    return chosen


def _toward_the_papers_rate(rate: float, examples: int, papers_rate: float = TrainingSettings.learning_rate) -> float:
    """`rate` up to `FEW` examples, the paper's at `LARGE`, and a geometric mean of the two between."""
    share = math.log(max(examples, FEW) / FEW) / math.log(LARGE / FEW)
    return _two_digits(rate ** (1 - share) * papers_rate**share)


def _first_stage_rate(layers: int, width: int) -> float:
    return _two_digits(min(_FIRST_STAGE_RATE_BY_SIZE / (layers * width), _FIRST_STAGE_HIGHEST_RATE))


def _two_digits(rate: float) -> float:
    return float(f"{rate:.2g}")
