"""The tasks, by name."""

from dataclasses import replace

from kg.errors import InputError
from kg.ragged import Array
from pipeline.shards import Manifest
from pipeline.support import console
from training.data.splits import SplitRows, labelled_rows
from training.settings import TrainingSettings
from training.tasks import classification, kind_labels
from training.tasks.classification import Task
from training.tasks.multilabel import Multilabel
from training.tasks.ner import Ner
from training.tasks.ranking import Ranking
from training.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {
    "single": Task,
    "pair": Task,
    "multilabel": Multilabel,
    "ranking": Ranking,
    "ner": Ner,
    "regression": Regression,
}


def task_for(
    name: str, labels: list[str], thresholds: list[float] | None = None, settings: TrainingSettings | None = None
) -> Task:
    settings = settings or TrainingSettings(whole_words=True)
    return TASKS[name](labels, thresholds, settings.metric, settings.whole_words, settings.positive_label)


def task_of(manifest: Manifest, settings: TrainingSettings) -> Task:
    """With the shards' labels, and those that --kind-labels adds."""
    labels = sorted({*manifest.labels, *kind_labels.labels_of(settings.kind_labels)})
    return task_for(manifest.task, labels if settings.kind_labels else manifest.labels, None, settings)


def task_to_train(shards: str, manifest: Manifest, settings: TrainingSettings | None = None) -> Task:
    """For what can learn only from labels."""
    if not labelled_rows(manifest, "train"):
        advice = f"Give {console.command('inject')} a train file with labels."
        raise InputError(f"{shards} has no labelled train rows.\n{advice}")
    task = task_of(manifest, replace(settings or TrainingSettings(), whole_words=True))
    task.check()
    return task


def scored_rows(task: Task, rows: SplitRows, split: str, settings: TrainingSettings) -> Array:
    """The indices of the rows of dev or test that a run is scored on."""
    if split == "dev" and settings.max_dev_rows:
        return task.sample(rows, settings.max_dev_rows, settings.seed)
    return task.sample(rows, settings.max_eval_rows)


def default_positive(shards: str, manifest: Manifest) -> str | None:
    """None leaves it to the labels' names."""
    return classification.less_common_label(shards, manifest) if TASKS[manifest.task].less_common_is_positive else None
