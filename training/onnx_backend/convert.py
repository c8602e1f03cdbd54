"""From a torch model to an ONNX file, and from that to int8."""

import contextlib
import copy
import logging
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from training.data.packing import pack
from training.data.views.base import ModelInput
from training.model.classifier import Classifier
from training.model.heads import BiGruHead
from training.onnx_backend.runtime import PACKS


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
