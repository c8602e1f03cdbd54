"""Heads: from the states of each sequence's text tokens to logits."""

import torch
from torch import Tensor, nn


class LinearHead(nn.Module):
    """On the pooled `[CLS]` state, or on every token's. Its parameters are named as transformers names them."""

    def __init__(self, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(width, outputs)
        nn.init.normal_(self.classifier.weight, std=0.02)
        nn.init.zeros_(self.classifier.bias)

    def forward(self, states: Tensor) -> Tensor:
        return self.classifier(self.dropout(states))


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
