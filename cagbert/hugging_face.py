"""Shards for transformers' own Trainer."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from kg.errors import InputError
from pipeline.shards import TOKENIZER, read_manifest, read_verified
from pipeline.support import cli
from pipeline.tokenizer.template import transformers_settings
from training.data.examples import Examples
from training.data.splits import SplitRows, labelled_rows, tables
from training.data.views import VIEWS
from training.tasks.classification import IGNORED, Task
from training.tasks.registry import task_for

_PLAIN_VIEWS = ("append", "none")
_ROWS_AT_ONCE = 1024


def load_shards(shards: str | os.PathLike[str], knowledge: str = "append") -> tuple[Any, Any]:
    """A `datasets.DatasetDict` of the model's inputs and numbered labels, in memory, and a tokenizer that pads them.

    Rows without a label are left out, unless their split has no label at all.
    """
    if knowledge not in _PLAIN_VIEWS:
        raise InputError(f"knowledge is {knowledge!r}, but a plain model can be shown only: {', '.join(_PLAIN_VIEWS)}.")
    with cli.as_our_errors():
        import datasets
        import transformers

        folder = os.fspath(shards)
        manifest = read_manifest(folder)
        backend = Tokenizer.from_buffer(read_verified(folder, TOKENIZER, manifest.files[TOKENIZER]))
        settings = transformers_settings(backend, limit := manifest.settings["max_length"])
        task, found = task_for(manifest.task, manifest.labels), datasets.DatasetDict()
        names = datasets.ClassLabel(names=task.output_names)
        for split in manifest.splits:
            labelled = bool(labelled_rows(manifest, split))
            batches = (
                batch
                for table in tables(folder, manifest, split, None, not labelled)
                for batch in table.to_batches(_ROWS_AT_ONCE)
            )
            parts = [
                _rows(Examples(SplitRows([batch]), VIEWS[knowledge], limit), task, labelled)
                for batch in batches
                if len(batch)
            ]
            table = pa.concat_tables(parts)
            dataset = datasets.Dataset(
                table if "token_type_ids" in settings["model_input_names"] else table.drop_columns("token_type_ids")
            )
            if labelled and not task.problem_type:
                dataset = dataset.cast_column(
                    *(("labels", datasets.Sequence(names)) if task.is_ner else ("label", names))
                )
            found[split] = dataset
        return found, transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **settings)


def _rows(examples: Examples, task: Task, labelled: bool) -> pa.Table:
    inputs, rows = examples.take(np.arange(len(examples)))
    columns: dict[str, Any] = {
        "input_ids": [sequence.ids for sequence in inputs],
        "token_type_ids": [sequence.types for sequence in inputs],
    }
    if labelled and task.is_ner:
        pairs = zip(inputs, task.targets(rows), strict=True)
        columns["labels"] = [
            np.append(tags, np.full(len(sequence.ids), IGNORED))[: len(sequence.ids)] for sequence, tags in pairs
        ]
    elif labelled:
        targets = rows["label"] if task.problem_type == "regression" else list(task.targets(rows))
        columns["labels" if task.several_labels else "label"] = targets
    return pa.table(columns)
