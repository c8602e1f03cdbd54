"""Making a trained encoder predict faster on a CPU, with its weights laid out once as oneDNN reads them.

In float32 that also takes the products from MKL, which is half as fast on AMD's processors with AVX-512. With AVX2
alone MKL is the faster, and keeps them.
"""

import platform
from typing import Any

import torch
from torch import Tensor, nn

from training.model.devices import Machine
from training.model.families import family_of
from training.precision import LEAST_WIDTH

_USUAL_TOKENS = 512  # The layout suits any number of tokens, and this one best.


class _Prepacked(nn.Module):
    """A linear layer, maybe with the GELU that follows it. It can't be trained, saved or moved."""

    def __init__(self, layer: nn.Linear, precision: torch.dtype, with_gelu: bool = False) -> None:
        super().__init__()
        self._precision = precision
        self._weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach().to(precision), _USUAL_TOKENS)
        self._bias = None if layer.bias is None else layer.bias.detach().to(precision)
        self._then = "gelu" if with_gelu else "none"

    def forward(self, states: Tensor) -> Tensor:
        states = states.to(self._precision).contiguous()
        return torch.ops.mkldnn._linear_pointwise(states, self._weight, self._bias, self._then, [], "none")


def prepack(encoder: Any, machine: Machine) -> None:
    """Replace the encoder's linear layers, but not its pooler's, where that pays and this build of torch can."""
    width = encoder.config.hidden_size
    precision = machine.for_width(width).precision
    if machine.device.type != "cpu" or width < LEAST_WIDTH or not family_of(encoder.config).packs:
        return
    if platform.machine() not in ("x86_64", "AMD64") or not torch.backends.mkldnn.is_available():
        return
    if precision == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return
    if precision == torch.float32 and torch.backends.cpu.get_cpu_capability() != "AVX512":
        return
    if getattr(encoder.config, "hidden_act", None) == "gelu":
        for layer in list(encoder.modules()):
            if hasattr(getattr(layer, "intermediate", None), "dense"):
                layer.intermediate = _Prepacked(layer.intermediate.dense, precision, with_gelu=True)
    for name, module in list(encoder.named_modules()):
        if isinstance(module, nn.Linear) and not name.startswith("pooler"):
            encoder.set_submodule(name, _Prepacked(module, precision))
