"""The tasks by name, making the one that some shards call for, and the rows of those shards that it is scored on."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.ragged import Array
from pipeline.shards import Manifest
from pipeline.support import console
from training.data.splits import Shards, SplitRows, labelled_rows, read_tables
from training.settings import TrainingSettings
from training.tasks import kind_labels
from training.tasks.classification import Task
from training.tasks.metrics import TEST_NOT_IN_TRAIN, Metrics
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
    """The shards' task, with their labels and those that --kind-labels adds."""
    labels = manifest.labels
    if settings.kind_labels:
        labels = sorted({*labels, *kind_labels.labels_of(settings.kind_labels)})
    return task_for(manifest.task, labels, settings=settings)


def task_to_train(shards: str, manifest: Manifest, settings: TrainingSettings | None = None) -> Task:
    """The shards' task, for a model that learns only from labels. Shards with too few labels are refused."""
    if not labelled_rows(manifest, "train"):
        advice = f"Give {console.command('inject')} a train file with labels."
        raise InputError(f"{shards} has no labelled train rows.\n{advice}")
    settings = replace(settings or TrainingSettings(), whole_words=True)
    task = task_of(manifest, settings)
    task.check()
    return task


def scored_rows(task: Task, rows: SplitRows, split: str, settings: TrainingSettings) -> Array:
    """The indices of the rows of dev or test that a run is scored on."""
    if split == "dev" and settings.max_dev_rows:
        return task.sample(rows, settings.max_dev_rows, settings.seed)
    return task.sample(rows, settings.max_eval_rows)


def default_positive(shards: str, manifest: Manifest) -> str | None:
    """The default of --positive-label: the less common of two labels in the whole train split, if the task says so.

    Otherwise, or if the two are as common, it is None, and the task goes by the labels' names.
    """
    if not TASKS[manifest.task].less_common_is_positive or not labelled_rows(manifest, "train"):
        return None
    if manifest.right_label:
        return manifest.right_label
    counts = Counter(dict.fromkeys(manifest.labels, 0))
    for table in read_tables(shards, manifest, "train", ["label"]):
        for item in pc.value_counts(table["label"]).to_pylist():
            counts[item["values"]] += item["counts"]
    if len(counts) != 2:
        return None
    (_, higher_count), (rarer_label, lower_count) = counts.most_common()
    return rarer_label if lower_count < higher_count else None


def scores_not_in_train(
    task: Task, outputs: list[Array], rows: pa.RecordBatch, shards: Shards
) -> dict[str, Metrics | None]:
    """Scores without the test rows whose texts also occur in train, which a model can get right by heart.

    They are an entry for a run's metrics, which is absent if there is no such row, and None if there is no other.
    """
    if not shards.manifest.overlap:
        return {}
    is_seen = np.zeros(len(rows), np.bool_)
    for table in read_tables(shards.folder, shards.manifest, "train", ["label", "text_hash"]):
        train_hashes = table["text_hash"].combine_chunks()
        is_seen |= pc.is_in(rows["text_hash"], train_hashes).to_numpy(zero_copy_only=False)
    case = task.cases(rows)  # A question goes with all its answers.
    unseen = np.flatnonzero(~np.isin(case, case[is_seen]))
    if len(unseen) == len(rows):
        return {}
    if not len(unseen):
        return {TEST_NOT_IN_TRAIN: None}
    unseen_outputs = [outputs[row] for row in unseen]
    return {TEST_NOT_IN_TRAIN: task.report(unseen_outputs, rows.take(unseen))}
