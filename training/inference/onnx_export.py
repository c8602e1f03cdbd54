"""Exporting a run: convert, compare with the torch model on real rows, and only then publish.

From a torch model to an ONNX file, and from that to int8.
"""

import contextlib
import copy
import functools
import logging
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxscript.optimizer
import pyarrow as pa
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from kg.errors import CagbertError
from kg.ragged import Array
from pipeline.storage import folders
from training import runs
from training.data.examples import Examples
from training.data.packing import pack
from training.data.views import ModelInput
from training.inference import onnx_runtime
from training.inference.onnx_runtime import PACKS
from training.model.classifier import BiGruHead, Classifier, infer, load_model
from training.model.devices import Machine
from training.tasks.classification import Decision, Task


class _OnnxGru(torch.nn.Module):
    """Exports as ONNX's own GRU. torch gets there too, but first spends half a minute tracing the loop."""

    def __init__(self, gru: Any) -> None:
        super().__init__()
        self.size = gru.hidden_size

        def reordered(gates: torch.Tensor) -> torch.Tensor:
            reset, update, new = gates.detach().chunk(3)
            return torch.cat([update, reset, new])[None]

        biases = torch.cat([reordered(gru.bias_ih_l0), reordered(gru.bias_hh_l0)], dim=1)
        self.weights = torch.nn.ParameterList([reordered(gru.weight_ih_l0), reordered(gru.weight_hh_l0), biases])

    def forward(self, states: torch.Tensor) -> tuple[torch.Tensor]:
        outputs = torch.onnx.ops.symbolic(
            "GRU",
            (states.transpose(0, 1), *self.weights),
            {"hidden_size": self.size, "linear_before_reset": 1},
            dtype=states.dtype,
            shape=(states.shape[1], 1, states.shape[0], self.size),
        )
        return (outputs.squeeze(1).transpose(0, 1),)


def to_onnx(model: Classifier, like: ModelInput, path: Path) -> None:
    """The inputs are those that `pack` makes of sequences `like` this one, and every size is dynamic."""
    if isinstance(model.head, BiGruHead):
        model = copy.deepcopy(model, {id(model.encoder): model.encoder})
        for name in ("forward_gru", "backward_gru"):
            setattr(model.head, name, _OnnxGru(getattr(model.head, name)))
    # No two of the sizes may be equal, or 1, or the exporter would take that for a rule.
    sample = pack([_blank(like, length) for length in (60, 50, 40, 40, 30, 30, 20)], side_by_side=model.family.packs)
    lanes, slots, rows, tokens = map(torch.export.Dim, ("lanes", "slots", "rows", "text_tokens"))
    rows = rows if model.family.packs else lanes
    shapes = {name: {0: lanes, 1: slots} for name in sample}
    shapes |= {"text_slots": {0: rows, 1: tokens}, "text_length": {0: rows}}
    with _quiet():
        program = torch.onnx.export(
            model.eval(),
            kwargs={"inputs": {name: torch.tensor(array) for name, array in sample.items()}},
            input_names=list(sample),
            output_names=["logits"],
            dynamic_shapes={"inputs": shapes},
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # Only small weights are transposed in advance by default, and the quantiser would skip all the others.
    onnxscript.optimizer.optimize(program.model, input_size_limit=sys.maxsize, output_size_limit=sys.maxsize)
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    proto.metadata_props.add(key=PACKS, value=str(model.family.packs))
    onnx.save(proto, path)


def _blank(like: ModelInput, length: int) -> ModelInput:
    of_view = {name: np.zeros((length, *array.shape[1:])) for name, array in {**like.values, **like.places}.items()}
    return ModelInput(np.zeros(length), np.zeros(length), np.zeros(length), length - 3, of_view)


def to_int8(source: Path, path: Path) -> None:
    """The linear layers and the embeddings. onnxruntime has no int8 GRU."""
    model = onnx.load(source)
    del model.graph.value_info[:]  # The quantiser transposes weights, and would then trip over their old shapes.
    with _quiet():
        # Weights get seven bits: on a CPU without VNNI, sums of products of eight overflow in silence.
        quantize_dynamic(
            model, path, ["MatMul", "Gather"], per_channel=True, reduce_range=True, weight_type=QuantType.QInt8
        )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Both converters warn of things that no user can act on. The result is checked on real rows instead."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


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
        draft = Path(drafts) / onnx_runtime.FLOAT
        to_onnx(model, first.take(np.arange(1))[0][0], draft)
        if int8:
            to_int8(draft, draft := Path(drafts) / onnx_runtime.INT8)
        in_torch = functools.partial(infer, model, machine=Machine(torch.device("cpu")))
        expected, before = run_timed(in_torch, *(run / name for name in info.files if name.endswith(".safetensors")))
        found, after = run_timed(onnx_runtime.OnnxModel(draft).infer, draft)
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
        return Exported(onnx_runtime.publish(run, info, draft, checked), checked, before, after)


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
        "same_answers": _same_items(decisions) if task.is_ner or task.several_labels else same,
        "max_error": float(np.max(errors)),
        "mean_error": float(np.mean(errors)),
    }


def _same_items(decisions: list[tuple[Decision, ...]]) -> float:
    """The F1 of one model's entities, or labels, against the other's. A long row has many, so few whole rows agree."""
    both = sum(item in other.label for one, other in decisions for item in one.label)
    total = sum(len(decision.label) for pair in decisions for decision in pair)
    return 2 * both / total if total else 1.0
