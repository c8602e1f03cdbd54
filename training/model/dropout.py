"""Dropout for training on a CPU, where torch draws its random numbers one at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_LEVELS = 1 << 16  # Each value is kept or dropped by 16 random bits.


class QuickDropout(TorchFunctionMode):
    """Stands in for torch's dropout, and for its attention with dropout, in any encoder. torch's seed decides it.

    Two things keep it. Drawing the random numbers in bulk saves 15% of a step's CPU time under the `paper` recipe,
    though only 2% under `auto` on 1,000 rows, which has no attention dropout (`benchmarks.training --dropout`). And
    its masks aren't torch's, so without it a seed would give other weights in every CPU run that uses it.
    """

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, arguments: Any = (), keywords: dict[str, Any] | None = None
    ) -> Any:
        stand_in = _STAND_INS.get(function, function)
        return stand_in(*arguments, **(keywords or {}))


def _dropout(values: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    dropped_levels = round(p * _LEVELS)
    if inplace or not training or not 0 < dropped_levels < _LEVELS:
        return functional.dropout(values, p, training, inplace)
    count = values.numel()
    seed = int(torch.randint(1 << 62, ()))
    draws = np.random.SFC64(seed).random_raw(-(-count // 4))  # A draw has 64 bits, and so serves four values.
    is_kept = draws.view(np.uint16)[:count] >= dropped_levels
    # numpy has no bfloat16, so it multiplies the factor's bits, as an integer of the same size.
    factor = torch.tensor([_LEVELS / (_LEVELS - dropped_levels)], dtype=values.dtype)
    factor_bytes = factor.view(torch.uint8).numpy()
    factors = is_kept * factor_bytes.view(f"i{len(factor_bytes)}")
    return values * torch.from_numpy(factors).view(values.dtype).view(values.shape)


def _attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """Attention as plain products, where those are quicker than torch's own.

    With dropout, torch has no fused kernel for the CPU, and its other one works in float32 whatever it is given.
    In bfloat16, the fused kernel's backward pass takes about four times as long as these products on an AMD CPU.
    """
    is_fused_quicker = not options.get("dropout_p") and query.dtype != torch.bfloat16
    if more or is_fused_quicker or options.get("is_causal") or options.get("enable_gqa"):
        return functional.scaled_dot_product_attention(query, key, value, *more, **options)
    scale = options.get("scale") or query.shape[-1] ** -0.5
    scores = (query * scale) @ key.mT
    mask = options.get("attn_mask")
    if mask is not None and mask.dtype == torch.bool:
        scores.masked_fill_(~mask, torch.finfo(scores.dtype).min)
    elif mask is not None:
        scores.add_(mask)
    return _dropout(scores.softmax(-1), options.get("dropout_p", 0.0)) @ value


_STAND_INS: dict[Any, Callable[..., Any]] = {
    functional.dropout: _dropout,
    functional.scaled_dot_product_attention: _attention,
}
