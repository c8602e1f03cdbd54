"""Dropout for training on a CPU, where torch draws its random numbers one at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_LEVELS = 1 << 16


class QuickDropout(TorchFunctionMode):
    """Stands in for torch's dropout, and for its attention with dropout, in any encoder. torch's seed decides it."""

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, arguments: Any = (), keywords: dict[str, Any] | None = None
    ) -> Any:
        return _STAND_INS.get(function, function)(*arguments, **(keywords or {}))


def _dropout(values: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    dropped = round(p * _LEVELS)
    if inplace or not training or not 0 < dropped < _LEVELS:
        return functional.dropout(values, p, training, inplace)
    count, source = values.numel(), np.random.SFC64(int(torch.randint(1 << 62, ())))
    kept = source.random_raw(-(-count // 4)).view(np.uint16)[:count] >= dropped
    # numpy has no bfloat16, so it multiplies the factor's bits.
    bits = torch.tensor([_LEVELS / (_LEVELS - dropped)], dtype=values.dtype).view(torch.uint8).numpy()
    factors = kept * bits.view(f"i{len(bits)}")
    return values * torch.from_numpy(factors).view(values.dtype).view(values.shape)


def _attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """With dropout, torch has no fused kernel for the CPU, and its other one works in float32 whatever it is given.

    In bfloat16, the fused kernel's backward pass takes about four times as long as these plain products on an AMD CPU.
    """
    is_fused_quicker = not options.get("dropout_p") and query.dtype != torch.bfloat16
    if more or is_fused_quicker or options.get("is_causal") or options.get("enable_gqa"):
        return functional.scaled_dot_product_attention(query, key, value, *more, **options)
    scores = (query * (options.get("scale") or query.shape[-1] ** -0.5)) @ key.mT
    if (mask := options.get("attn_mask")) is not None:
        hidden = torch.finfo(scores.dtype).min
        scores = scores.masked_fill_(~mask, hidden) if mask.dtype == torch.bool else scores.add_(mask)
    return _dropout(scores.softmax(-1), options.get("dropout_p", 0.0)) @ value


_STAND_INS: dict[Any, Callable[..., Any]] = {
    functional.dropout: _dropout,
    functional.scaled_dot_product_attention: _attention,
}
