"""Exporting a run: convert, compare with the torch model on real rows, and only then publish."""

import functools
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from kg.errors import CagbertError
from kg.support.ragged import Array
from pipeline.storage import folders
from training import runs
from training.data.examples import Examples
from training.model.classifier import load_model
from training.model.devices import Machine
from training.model.inference import infer
from training.onnx_backend import convert, runtime
from training.tasks.classification import Decision, Task

_MOST_FLOAT_ERROR = 1e-3  # In probability. Float rounding stays far below this, on any output.
_LEAST_SAME_ANSWERS = 0.85  # For int8, which moves probabilities, and so is judged by what users get.
_DRAFTS = ".export-"


class Measured(NamedTuple):
    bytes: int
    rows_per_second: float
    score: float | None


class Exported(NamedTuple):
    path: Path
    checked: dict[str, float]
    torch: Measured
    onnx: Measured


def export(run: Path, info: runs.RunInfo, rows: pa.RecordBatch, int8: bool) -> Exported:
    runs.verify(run, info)
    task = info.to_task()
    model, whole, first = load_model(run, info), info.examples(rows), info.examples(rows[:1])

    def run_timed(outputs_of: Callable[[Examples], list[Array]], *files: Path) -> tuple[list[Array], Measured]:
        """The encoder's outputs for the rows, and then for the first row when it is alone."""
        alone = outputs_of(first)
        started = time.perf_counter()
        outputs = outputs_of(whole)
        rate = len(rows) / (time.perf_counter() - started)
        score = _score(task, info.with_votes(outputs, rows), rows)
        return outputs + alone, Measured(sum(file.stat().st_size for file in files), rate, score)

    with folders.lock(str(run)), tempfile.TemporaryDirectory(prefix=_DRAFTS, dir=run) as drafts:
        for left in run.glob(f"{_DRAFTS}*/"):  # By an export that was killed.
            if not left.samefile(drafts):
                shutil.rmtree(left)
        draft = Path(drafts) / runtime.FLOAT
        convert.to_onnx(model, first.take(np.arange(1))[0][0], draft)
        if int8:
            convert.to_int8(draft, draft := Path(drafts) / runtime.INT8)
        in_torch = functools.partial(infer, model, machine=Machine(torch.device("cpu")))
        expected, before = run_timed(in_torch, *(run / name for name in info.files if name.endswith(".safetensors")))
        found, after = run_timed(runtime.OnnxModel(draft).infer, draft)
        checked = _agreement(info, expected, found, rows)
        if int8 and not (checked["same_answers"] >= _LEAST_SAME_ANSWERS and np.isfinite(checked["max_error"])):
            raise CagbertError(
                f"The export gives only {checked['same_answers']:.1%} of torch's answers, so it is not kept.\n"
                "Export without --int8."
            )
        if not int8 and not checked["max_error"] <= _MOST_FLOAT_ERROR:
            raise CagbertError(
                f"The export's probabilities differ from torch's by {checked['max_error']:.2g}, so it is not kept.\n"
                "Install the versions in requirements.txt, or use torch."
            )
        return Exported(runtime.publish(run, info, draft, checked), checked, before, after)


def _score(task: Task, outputs: list[Array], rows: pa.RecordBatch) -> float | None:
    return None if rows["label"].null_count else task.score(outputs, rows)[task.main_metric]


def _agreement(info: runs.RunInfo, expected: list[Array], found: list[Array], rows: pa.RecordBatch) -> dict[str, float]:
    """Probabilities are the encoder's, and answers the whole run's: a mix has thresholds, at which those can jump."""
    task = info.to_task()
    errors = [np.abs(task.probabilities(a) - task.probabilities(b)).max() for a, b in zip(expected, found, strict=True)]
    answers = (task.decide(info.with_votes(outputs[: len(rows)], rows), rows) for outputs in (expected, found))
    decisions = list(zip(*answers, strict=True))
    same = sum(task.agree(a, b) for a, b in decisions) / len(rows)
    return {
        "rows": len(rows),
        "same_label": same,
        "same_answers": _same_items(decisions) if task.per_token or task.several_labels else same,
        "max_error": float(np.max(errors)),
        "mean_error": float(np.mean(errors)),
    }


def _same_items(decisions: list[tuple[Decision, ...]]) -> float:
    """The F1 of one model's entities, or labels, against the other's. A long row has many, so few whole rows agree."""
    both = sum(item in other.label for one, other in decisions for item in one.label)
    total = sum(len(decision.label) for pair in decisions for decision in pair)
    return 2 * both / total if total else 1.0
