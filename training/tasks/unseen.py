"""Scores without the test rows whose texts also occur in train, which a model can get right by heart."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array
from training.data.splits import Shards, tables
from training.tasks.classification import Task
from training.tasks.metrics import TEST_NOT_IN_TRAIN, Metrics


def scores(task: Task, outputs: list[Array], rows: pa.RecordBatch, shards: Shards) -> dict[str, Metrics | None]:
    """An entry for a run's metrics, if some of these test rows occur in train. It is None if all do."""
    if not shards.manifest.overlap:
        return {}
    is_seen = np.zeros(len(rows), np.bool_)
    for table in tables(shards.folder, shards.manifest, "train", ["label", "text_hash"]):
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
