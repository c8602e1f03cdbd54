"""A run's outputs on the labelled rows of some files, or of one of its own splits."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.support import console
from kg.support.ragged import Array
from pipeline.readers.datasets.files import DataFile
from pipeline.readers.datasets.labels import LabelRules, find_rules, label_counts
from pipeline.readers.datasets.rows import DatasetRows
from pipeline.readers.formats.syntax import Rejected
from pipeline.storage import fs
from training import request, runs
from training.data import splits
from training.data.shards import Shards
from training.prediction import files
from training.prediction.loaded import LoadedRun
from training.tasks.classification import Decision, Task

_NEVER = -1e4  # The logit of a label that the run doesn't know.


class Scored(NamedTuple):
    """`rows` also have their `file` and `line`. `task` knows their labels, the `unknown` ones too."""

    task: Task
    rows: pa.RecordBatch
    outputs: list[Array]
    decisions: list[Decision]
    unknown: list[str]
    counts: Counter[str]
    rejected: list[Rejected]


def of_files(run: LoadedRun, inputs: files.Inputs) -> Scored:
    suffix = find_rules(run.info.labels, LabelRules(), run.info.task).suffix  # The file's 1.0 is the run's 1.
    paths = console.listed_paths(inputs.paths)

    def pieces() -> Iterator[tuple[str, DatasetRows]]:
        has_labels, rejected = False, []
        for table, layout in inputs.files:
            file = DataFile(table, replace(layout, labels=replace(layout.labels, suffix=suffix)))
            for rows in inputs.pieces(file, to_predict=False):
                has_labels |= rows.columns["label"].null_count < len(rows.lines)
                rejected += rows.rejected[:1]
                yield table.path, rows
        if not has_labels:
            cause = f"see {rejected[0].describe()}" if rejected else inputs.files[0].describe()
            raise InputError(
                f"{paths} has no labelled row ({cause}).\n"
                f"Name its label with --columns, or use {console.command('predict')}."
            )

    return _score(run, pieces(), paths)


def of_split(run: LoadedRun, shards: Shards, split: str) -> Scored:
    """A row's `line` is its number in the split, from 1."""

    def pieces() -> Iterator[tuple[str, DatasetRows]]:
        done, names = 0, ["id", "qid", "label", *("text_a", "text_b")[: run.info.texts]]
        with console.progress("Predicting", shards.manifest.splits[split].rows, "row") as bar:
            for table in splits.tables(shards.folder, shards.manifest, split, names, unlabelled=True):
                columns = {name: table[name].combine_chunks() for name in names}
                yield split, DatasetRows(columns, done + 1 + np.arange(len(table)), [])
                done += len(table)
                bar.update(len(table))

    return _score(run, pieces(), shards.folder)


def own_shards(info: runs.RunInfo, folder: str | None, split: str) -> Shards:
    """Shards of other rows are refused, since the run may have been trained on those."""
    if not folder and not (info.shards_folder and fs.is_folder(info.shards_folder)):
        where = f"no longer in {info.shards_folder}" if info.shards_folder else "not recorded in it"
        raise InputError(f"The run's shards are {where}.\nSay where they are with --shards.")
    shards = Shards(folder or info.shards_folder or "")
    asked = info.request["shards"][0] if info.request else info.shards
    if shards.manifest.fingerprint != info.shards and not request.same_shards(
        asked, request.of_shards(shards.manifest)
    ):
        raise InputError(
            f"{shards.folder} holds other shards than the run was trained on.\n"
            "Give those with --shards, or labelled rows with --input."
        )
    if not splits.labelled_rows(shards.manifest, split):
        raise InputError(f"{shards.folder} has no labelled {split} rows.\nName another --split, or give --input.")
    return shards


def _score(run: LoadedRun, pieces: Iterator[tuple[str, DatasetRows]], paths: str) -> Scored:
    parts, outputs, counts, rejected = [], list[Array](), Counter[str](), []
    for path, (columns, lines, unreadable) in pieces:
        rejected += unreadable
        counts["unlabelled"] += columns["label"].null_count
        absent = dict.fromkeys(("id", "qid"), pa.nulls(len(lines), pa.string()))
        pending = pa.record_batch({"line": lines, "file": pa.repeat(path, len(lines)), **absent, **columns})
        pending = pending.filter(pending["label"].is_valid())
        for rows, logits, truncated in files.infer(run, dict(zip(pending.schema.names, pending.columns, strict=True))):
            rows = rows.drop_columns(["input_ids", "token_type_ids"])
            for name in ("file", "line", "id", "qid", "label"):
                rows = rows.append_column(name, pending[name][: len(rows)])
            pending, outputs = pending[len(rows) :], outputs + logits
            parts.append(rows)
            counts["truncated"] += int(truncated.sum())
    rows, task = pa.concat_batches(parts), run.info.to_task()
    found = list(label_counts(rows["label"]))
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
    return Scored(task, rows, outputs, list(task.decide(outputs, rows, 1)), unknown, counts, rejected)
