"""From a torch model to an ONNX file, and from that to int8."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from training.batches import Packed, pack
from training.model import Classifier
from training.views import Sequence


def to_onnx(model: Classifier, path: Path) -> None:
    """The inputs are those of `Packed` that the model reads, and every size is dynamic."""
    # No two of the sizes may be equal, or 1, or the exporter would take that for a rule.
    lengths = [60, 50, 40, 40, 30, 30, 20]
    sample = pack([Sequence(*np.zeros((3, length), np.int64), text_length=length - 3) for length in lengths])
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
