"""Shards as a dataset for transformers' own Trainer."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from kg.errors import InputError
from pipeline.shards import TOKENIZER, Manifest, read_manifest, read_verified
from pipeline.support import cli
from pipeline.tokenizer.template import transformers_settings
from training.data.examples import Examples
from training.data.splits import SplitRows, labelled_rows, read_tables
from training.data.views import VIEWS, View
from training.tasks.classification import IGNORED, Task
from training.tasks.registry import task_for

_PLAIN_VIEWS = ("append", "none")
_ROWS_AT_ONCE = 1024


def load_shards(shards: str | os.PathLike[str], knowledge: str = "append") -> tuple[Any, Any]:
    """A `datasets.DatasetDict` of the model's inputs and numbered labels, in memory, and a tokenizer that pads them.

    `knowledge` is "append" for the texts and their facts, or "none" for the texts alone. Rows without a label are left
    out, unless their split has no label at all.

    Example:
        data, tokenizer = cagbert.load_shards("shards")
        print(data["train"].features["label"].names, tokenizer.decode(data["train"][0]["input_ids"]))
    """
    if knowledge not in _PLAIN_VIEWS:
        raise InputError(f"knowledge is {knowledge!r}, but a plain model can be shown only: {', '.join(_PLAIN_VIEWS)}.")
    with cli.as_our_errors():
        import datasets
        import transformers

        folder = os.fspath(shards)
        manifest = read_manifest(folder)
        backend = Tokenizer.from_buffer(read_verified(folder, TOKENIZER, manifest.files[TOKENIZER]))
        tokenizer_settings = transformers_settings(backend, manifest.settings["max_length"])
        task = task_for(manifest.task, manifest.labels)
        label_names = datasets.ClassLabel(names=task.output_names)
        by_split = datasets.DatasetDict()
        for split in manifest.splits:
            is_labelled = bool(labelled_rows(manifest, split))
            table = _read_split(folder, manifest, split, VIEWS[knowledge], task, is_labelled)
            if "token_type_ids" not in tokenizer_settings["model_input_names"]:
                table = table.drop_columns("token_type_ids")
            dataset = datasets.Dataset(table)
            if is_labelled and task.is_ner:
                dataset = dataset.cast_column("labels", datasets.Sequence(label_names))
            elif is_labelled and not task.problem_type:
                dataset = dataset.cast_column("label", label_names)
            by_split[split] = dataset
        return by_split, transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **tokenizer_settings)


def _read_split(folder: str, manifest: Manifest, split: str, view: View, task: Task, is_labelled: bool) -> pa.Table:
    parts = []
    for table in read_tables(folder, manifest, split, None, not is_labelled):
        for batch in table.to_batches(_ROWS_AT_ONCE):
            if len(batch):
                examples = Examples(SplitRows([batch]), view, manifest.settings["max_length"])
                parts.append(_inputs_and_labels(examples, task, is_labelled))
    return pa.concat_tables(parts)


def _inputs_and_labels(examples: Examples, task: Task, is_labelled: bool) -> pa.Table:
    """The examples in the columns that transformers' models take."""
    inputs, rows = examples.take(np.arange(len(examples)))
    columns: dict[str, Any] = {
        "input_ids": [sequence.ids for sequence in inputs],
        "token_type_ids": [sequence.types for sequence in inputs],
    }
    if not is_labelled:
        return pa.table(columns)
    if task.is_ner:
        columns["labels"] = []
        for sequence, tags in zip(inputs, task.targets(rows), strict=True):
            length = len(sequence.ids)
            padded = np.append(tags, np.full(length, IGNORED))  # The facts' tokens have no tags.
            columns["labels"].append(padded[:length])
    elif task.problem_type == "regression":
        columns["label"] = rows["label"]
    elif task.several_labels:
        columns["labels"] = list(task.targets(rows))
    else:
        columns["label"] = list(task.targets(rows))
    return pa.table(columns)
