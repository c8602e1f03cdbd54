"""A tagger's second opinion: logistic regression on the view's features alone, added to the logits after training.

On few rows the encoder learns the train words by heart before it learns to trust a mark, so a table that is trained
with it stays weak. One that is fitted apart doesn't.

The `table` has a line for each feature, with a vote for each tag. Line 0 stands for no feature, and has the votes that
every token gets. `features` has the numbers of each token's lines, padded with zeros.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding_bag

from kg.ragged import Array

_ITERATIONS = 50
# The encoder's logits already hold how common each tag is, so this share of that is taken out of the votes.
_PRIOR_REMOVED = 0.5


def forward(table: Tensor, features: Tensor, logits: Tensor | float = 0.0) -> Tensor:
    """Each token's `logits`, plus its votes."""
    if table.requires_grad:
        # Fitting sums over all tokens at once. This copies no line, but ONNX has no such operator.
        summed = embedding_bag(features, table, mode="sum", padding_idx=0)
    else:
        summed = (table[features] * (features > 0)[..., None]).sum(dim=1)
    return logits + table[0] + summed


def fit(shape: torch.Size, features: Array, tags: Array) -> Tensor:
    """The table that best tells these tokens' `tags`. Importing scikit-learn would take longer than this does."""
    # Tokens with the same features and tag count as one, with a weight.
    distinct, counts = np.unique(np.column_stack([tags, features]), axis=0, return_counts=True)
    distinct_tags = torch.from_numpy(distinct)[:, 0]
    distinct_features = torch.from_numpy(distinct)[:, 1:]
    weights = torch.from_numpy(counts)
    table = torch.zeros(shape, requires_grad=True)
    optimizer = torch.optim.LBFGS([table], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        errors = cross_entropy(forward(table, distinct_features), distinct_tags, reduction="none")
        total = (weights * errors).sum() + table.square().sum() / 2
        total.backward()
        return total

    optimizer.step(loss)
    log_prior = np.log1p(np.bincount(tags, minlength=shape[1]))
    table.detach().numpy()[0] -= _PRIOR_REMOVED * log_prior
    return table.detach()
