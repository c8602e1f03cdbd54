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

from training.data.examples import ModelInput
from training.data.packing import Packed, pack
from training.model.classifier import Classifier
from training.model.heads import BiGruHead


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


def to_onnx(model: Classifier, path: Path) -> None:
    """The inputs are those of `Packed` that the model reads, and every size is dynamic."""
    if isinstance(model.head, BiGruHead):
        model = copy.deepcopy(model, {id(model.encoder): model.encoder})
        for name in ("forward_gru", "backward_gru"):
            setattr(model.head, name, _OnnxGru(getattr(model.head, name)))
    # No two of the sizes may be equal, or 1, or the exporter would take that for a rule.
    lengths = [60, 50, 40, 40, 30, 30, 20]
    sample = pack([ModelInput(zeros, zeros, zeros, len(zeros) - 3) for zeros in map(np.zeros, lengths)])
    lanes, slots, rows, tokens = map(torch.export.Dim, ("lanes", "slots", "rows", "text_tokens"))
    shapes = [*[{0: lanes, 1: slots}] * 6, {0: rows, 1: tokens}, {0: rows}]
    with _quiet():
        program = torch.onnx.export(
            model.eval(),
            tuple(torch.tensor(array) for array in sample),
            input_names=Packed._fields,
            output_names=["logits"],
            dynamic_shapes=shapes,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    # Only small weights are transposed in advance by default, and the quantiser would skip all the others.
    onnxscript.optimizer.optimize(program.model, input_size_limit=sys.maxsize, output_size_limit=sys.maxsize)
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    onnx.save(proto, path)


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
