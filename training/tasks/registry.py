"""The tasks, by name."""

from kg.errors import InputError
from kg.support import console
from pipeline.shards.manifest import Manifest
from training.data.splits import labelled_rows
from training.settings import TrainingSettings
from training.tasks import positive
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


def task_to_train(shards: str, manifest: Manifest, settings: TrainingSettings | None = None) -> Task:
    if not labelled_rows(manifest, "train"):
        advice = f"Give {console.command('inject')} a train file with labels."
        raise InputError(f"{shards} has no labelled train rows.\n{advice}")
    settings = settings or TrainingSettings()
    task = TASKS[manifest.task](manifest.labels, metric=settings.metric, positive_label=settings.positive_label)
    task.check()
    return task


def default_positive(shards: str, manifest: Manifest) -> str | None:
    """None leaves it to the labels' names."""
    return positive.less_common_label(shards, manifest) if TASKS[manifest.task].less_common_is_positive else None
