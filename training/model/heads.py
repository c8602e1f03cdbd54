"""Heads: from the states of each sequence's text tokens to logits."""

import copy
from typing import Any

import torch
from torch import Tensor, nn


def start_anew(layer: nn.Linear) -> None:
    nn.init.normal_(layer.weight, std=0.02)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


class LinearHead(nn.Module):
    """On the pooled `[CLS]` state, or on every token's. Its parameters are named as transformers names them."""

    def __init__(self, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(width, outputs)
        start_anew(self.classifier)

    def forward(self, states: Tensor) -> Tensor:
        return self.classifier(self.dropout(states))


class FamilyHead(nn.Module):
    """Whatever transformers puts on a family's encoder: its `model` for the task, with the encoder taken out."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        delattr(model, model.base_model_prefix)
        self.model = model

    def forward(self, output: Any, mask: Tensor) -> Tensor:
        """`output` is the encoder's, and `mask` tells its tokens from padding."""
        floats = {name: value.float() for name, value in output.items() if isinstance(value, Tensor)}
        model = copy.copy(self.model)  # Threads may share the head.
        setattr(model, model.base_model_prefix, lambda *_, **__: type(output)(**floats))
        return type(model).forward(model, inputs_embeds=floats["last_hidden_state"], attention_mask=mask).logits


class BiGruHead(nn.Module):
    """The final states of a forward and a backward GRU, joined.

    Two one-way GRUs, with each row reversed within its own length, equal a packed bidirectional one. Unlike packing,
    that needs no lengths on the host and exports to ONNX.
    """

    def __init__(self, width: int, size: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.forward_gru = nn.GRU(width, size, batch_first=True)
        self.backward_gru = nn.GRU(width, size, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(2 * size, outputs)

    def forward(self, states: Tensor, lengths: Tensor) -> Tensor:
        """`states` is `[row, token, width]`; what lies beyond a row's length has no effect."""
        rows = torch.arange(states.shape[0], device=states.device)
        backwards = (lengths[:, None] - 1 - torch.arange(states.shape[1], device=states.device)).clamp(min=0)
        forward = self.forward_gru(states)[0][rows, lengths - 1]
        backward = self.backward_gru(states[rows[:, None], backwards])[0][rows, lengths - 1]
        return self.classifier(self.dropout(torch.cat([forward, backward], dim=-1)))
