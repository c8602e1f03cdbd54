"""Exporting a run to ONNX: convert it, compare it with the torch model on real rows, and only then publish it."""

import contextlib
import copy
import functools
import logging
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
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
from training.tasks.classification import Decision

_MOST_FLOAT_ERROR = 1e-3  # In probability. Float rounding stays far below this, on any output.
_LEAST_SAME_ANSWERS = 0.85  # For int8, which moves probabilities, and so is judged by what users get.
_DRAFTS = ".export-"  # How the name of a folder of drafts begins.


class Measured(NamedTuple):
    bytes: int
    rows_per_second: float
    score: float | None


class Exported(NamedTuple):
    path: Path
    checked: dict[str, float]  # How well the two models agree.
    torch: Measured
    onnx: Measured


def export(run: Path, info: runs.RunInfo, rows: pa.RecordBatch, int8: bool) -> Exported:
    runs.verify(run, info)
    model = load_model(run, info)
    with folders.lock(str(run)), tempfile.TemporaryDirectory(prefix=_DRAFTS, dir=run) as drafts:
        for leftover in run.glob(f"{_DRAFTS}*/"):  # An export that is killed leaves its drafts.
            if not leftover.samefile(drafts):
                shutil.rmtree(leftover)
        sequences, _ = info.examples(rows[:1]).take(np.arange(1))
        draft = Path(drafts) / onnx_runtime.FLOAT
        to_onnx(model, sequences[0], draft)
        if int8:
            quantised = Path(drafts) / onnx_runtime.INT8
            _to_int8(draft, quantised)
            draft = quantised

        in_torch = functools.partial(infer, model, machine=Machine(torch.device("cpu"), chosen_precision="float32"))
        weights = [run / name for name in info.files if name.endswith(".safetensors")]
        torch_outputs, torch_measured = _measure(in_torch, weights, info, rows)
        onnx_outputs, onnx_measured = _measure(onnx_runtime.OnnxModel(draft).infer, [draft], info, rows)
        checked = _agreement(info, torch_outputs, onnx_outputs, rows)
        _check_agreement(checked, int8)
        path = onnx_runtime.publish(run, info, draft, checked)
    return Exported(path, checked, torch_measured, onnx_measured)


def to_onnx(model: Classifier, like: ModelInput, path: Path) -> None:
    """Convert a model. Its inputs are those that `pack` makes of sequences `like` this one, of any size."""
    if isinstance(model.head, BiGruHead):
        model = copy.deepcopy(model, {id(model.encoder): model.encoder})  # The copy shares the encoder.
        for name in ("forward_gru", "backward_gru"):
            setattr(model.head, name, _OnnxGru(getattr(model.head, name)))
    # No two of the sizes may be equal, or 1, or the exporter would take that for a rule.
    sequences = [_blank(like, length) for length in (60, 50, 40, 40, 30, 30, 20)]
    sample = pack(sequences, side_by_side=model.family.packs)
    tensors = {name: torch.tensor(array) for name, array in sample.items()}
    lanes = torch.export.Dim("lanes")
    slots = torch.export.Dim("slots")
    tokens = torch.export.Dim("text_tokens")
    rows = torch.export.Dim("rows") if model.family.packs else lanes
    shapes = {name: {0: lanes, 1: slots} for name in sample}
    shapes |= {"text_slots": {0: rows, 1: tokens}, "text_length": {0: rows}}
    with _quiet():
        program = torch.onnx.export(
            model.eval(),
            kwargs={"inputs": tensors},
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
        del node.metadata_props[:]  # They hold stack traces, with this machine's paths.
    proto.metadata_props.add(key=PACKS, value=str(model.family.packs))
    onnx.save(proto, path)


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


def _blank(like: ModelInput, length: int) -> ModelInput:
    """A sequence of zeros, with the inputs that the view gave to `like`."""
    view_inputs = {**like.values, **like.places}
    zeros = {name: np.zeros((length, *array.shape[1:])) for name, array in view_inputs.items()}
    return ModelInput(np.zeros(length), np.zeros(length), np.zeros(length), length - 3, zeros)


def _to_int8(source: Path, path: Path) -> None:
    """Quantise the linear layers and the embeddings. onnxruntime has no int8 GRU."""
    model = onnx.load(source)
    del model.graph.value_info[:]  # The quantiser transposes weights, and would then trip over their old shapes.
    with _quiet():
        # Weights get seven bits: on a CPU without VNNI, sums of products of eight overflow in silence.
        quantize_dynamic(
            model, path, ["MatMul", "Gather"], per_channel=True, reduce_range=True, weight_type=QuantType.QInt8
        )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence the converters, which warn of things that no user can act on. The result is checked on real rows."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _measure(
    encoder: Callable[[Examples], list[Array]], files: list[Path], info: runs.RunInfo, rows: pa.RecordBatch
) -> tuple[list[Array], Measured]:
    """Run an encoder, and measure it. The outputs are those of the rows, and then of the first row when it is alone."""
    examples = info.examples(rows)
    first_alone = encoder(info.examples(rows[:1]))
    started = time.perf_counter()
    outputs = encoder(examples)
    rows_per_second = len(rows) / (time.perf_counter() - started)
    score = None
    if not rows["label"].null_count:
        task = info.to_task()
        score = task.score(info.with_votes(outputs, rows), rows)[task.main_metric]
    size = sum(file.stat().st_size for file in files)
    return outputs + first_alone, Measured(size, rows_per_second, score)


def _agreement(
    info: runs.RunInfo, torch_outputs: list[Array], onnx_outputs: list[Array], rows: pa.RecordBatch
) -> dict[str, float]:
    """How far the two models differ.

    Answers are those of the whole run, but probabilities only the encoder's: a mix with the graph's votes has
    thresholds, at which its probabilities can jump.
    """
    task = info.to_task()
    errors = []
    for torch_logits, onnx_logits in zip(torch_outputs, onnx_outputs, strict=True):
        differences = task.probabilities(torch_logits) - task.probabilities(onnx_logits)
        errors.append(np.abs(differences).max())

    def decisions(outputs: list[Array]) -> Iterable[Decision]:
        return task.decide(info.with_votes(outputs[: len(rows)], rows), rows)

    pairs = list(zip(decisions(torch_outputs), decisions(onnx_outputs), strict=True))
    same_label = sum(task.agree(one, other) for one, other in pairs) / len(rows)
    same_answers = _same_items(pairs) if task.is_ner or task.several_labels else same_label
    return {
        "rows": len(rows),
        "same_label": same_label,
        "same_answers": same_answers,
        "max_error": float(np.max(errors)),
        "mean_error": float(np.mean(errors)),
    }


def _same_items(pairs: list[tuple[Decision, Decision]]) -> float:
    """The F1 of one model's entities, or labels, against the other's. A long row has many, so few whole rows agree."""
    shared = sum(item in other.label for one, other in pairs for item in one.label)
    total = sum(len(one.label) + len(other.label) for one, other in pairs)
    return 2 * shared / total if total else 1.0


def _check_agreement(checked: dict[str, float], int8: bool) -> None:
    """Refuse an export that strays too far from the torch model. An error that is NaN fails both tests."""
    if int8:
        if not (checked["same_answers"] >= _LEAST_SAME_ANSWERS and np.isfinite(checked["max_error"])):
            raise CagbertError(
                f"The export gives only {checked['same_answers']:.1%} of torch's answers, so it is not kept.\n"
                "Export without --int8."
            )
    elif not checked["max_error"] <= _MOST_FLOAT_ERROR:
        raise CagbertError(
            f"The export's probabilities differ from torch's by {checked['max_error']:.2g}, so it is not kept.\n"
            "Install the versions in requirements.txt, or use torch."
        )
