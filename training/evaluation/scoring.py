"""A run's outputs on the labelled rows of some files."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.support import console
from kg.support.ragged import Array
from pipeline.readers.datasets.files import DataFile
from pipeline.readers.datasets.labels import LabelRules, distinct_labels, find_rules
from pipeline.readers.formats.syntax import Rejected
from training.prediction import files
from training.prediction.loaded import LoadedRun
from training.tasks.classification import Task

_NEVER = -1e4  # The logit of a label that the run doesn't know.


class Scored(NamedTuple):
    """`rows` also have their `file` and `line`. `task` knows their labels, the `unknown` ones too."""

    task: Task
    rows: pa.RecordBatch
    outputs: list[Array]
    unknown: list[str]
    counts: Counter[str]
    rejected: list[Rejected]


def score(run: LoadedRun, inputs: files.Inputs) -> Scored:
    suffix = find_rules(run.info.labels, LabelRules(), run.info.task).suffix  # The file's 1.0 is the run's 1.
    parts, outputs, counts, rejected = [], list[Array](), Counter[str](), []
    for table, layout in inputs.files:
        file = DataFile(table, replace(layout, labels=replace(layout.labels, suffix=suffix)))
        for columns, lines, unreadable in inputs.pieces(file, to_predict=False):
            rejected += unreadable
            counts["unlabelled"] += columns["label"].null_count
            absent = dict.fromkeys(("id", "qid"), pa.nulls(len(lines), pa.string()))
            pending = pa.record_batch({"line": lines, "file": pa.repeat(table.path, len(lines)), **absent, **columns})
            pending = pending.filter(pending["label"].is_valid())
            for rows, logits, truncated in files.infer(
                run, dict(zip(pending.schema.names, pending.columns, strict=True))
            ):
                rows = rows.drop_columns(["input_ids", "token_type_ids"])
                for name in ("file", "line", "id", "qid", "label"):
                    rows = rows.append_column(name, pending[name][: len(rows)])
                pending, outputs = pending[len(rows) :], outputs + logits
                parts.append(rows)
                counts["truncated"] += int(truncated.sum())
    paths = console.listed_paths(inputs.paths)
    if not parts:
        cause = f"see {rejected[0].describe()}" if rejected else inputs.files[0].describe()
        raise InputError(
            f"{paths} has no labelled row ({cause}).\n"
            f"Name its label with --columns, or use {console.command('predict')}."
        )
    rows, task = pa.concat_batches(parts), run.info.to_task()
    found = distinct_labels(rows["label"]).to_pylist()
    unknown = sorted(set(found) - set(task.labels))
    if unknown and len(unknown) == len(found):
        raise InputError(
            f"The labels of {paths} ({console.listed(unknown)}) are not the run's ({console.listed(task.labels)}).\n"
            "Check --columns. If they are numbered, name them with --label-names."
        )
    task.labels = [*task.labels, *unknown]
    task.thresholds = task.thresholds and [*task.thresholds, *[0.5] * len(unknown)]
    if unknown and not task.per_token:
        outputs = [np.append(row, np.full(len(unknown), _NEVER, np.float32)) for row in outputs]
    return Scored(task, rows, outputs, unknown, counts, rejected)
