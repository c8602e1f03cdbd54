"""The tasks, by name."""

from kg.errors import InputError
from pipeline.shards.manifest import Manifest
from training.data.splits import labelled_rows
from training.settings import TrainingSettings
from training.tasks.classification import Task
from training.tasks.multilabel import Multilabel
from training.tasks.ner import Ner
from training.tasks.ranking import Ranking

TASKS: dict[str, type[Task]] = {
    "single": Task,
    "pair": Task,
    "multilabel": Multilabel,
    "ranking": Ranking,
    "ner": Ner,
}


def task_for(
    name: str, labels: list[str], thresholds: list[float] | None = None, settings: TrainingSettings | None = None
) -> Task:
    return TASKS[name](labels, thresholds, *((settings.metric, settings.whole_words) if settings else ()))


def task_to_train(shards: str, manifest: Manifest, metric: str | None = None) -> Task:
    if not labelled_rows(manifest, "train"):
        raise InputError(f"{shards} has no labelled train rows.\nGive pipeline.inject a train file with labels.")
    task = TASKS[manifest.task](manifest.labels, metric=metric)
    task.check()
    return task
