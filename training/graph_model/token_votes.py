"""A tagger's votes: logistic regression on each token's marks alone, added to the logits after training.

On few rows the encoder learns the train words by heart before it learns to trust a mark, so a table that is trained
with it stays weak. One that is fitted apart doesn't. The table is a part of the model, so this file needs torch.

The `table` has a line for each feature, with a vote for each tag. Line 0 stands for no feature, and has the votes that
every token gets. `features` has the numbers of each token's lines, padded with zeros.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding_bag

from kg.ragged import Array
from training.data.examples import Examples
from training.data.splits import sample_indices
from training.tasks.classification import Task

_MOST_ROWS = 2_000
_ITERATIONS = 50
_PRIOR_REMOVED = 0.5  # The encoder's logits already hold how common each tag is.
_WEIGHTS = (0.0, 0.3, 0.6, 1.0)
_WEIGHT_WITHOUT_DEV = 0.3


def with_votes(table: Tensor, features: Tensor, logits: Tensor | float = 0.0) -> Tensor:
    """Each token's `logits`, plus its votes."""
    if table.requires_grad:  # Fitting sums over all tokens at once. This copies no line, but ONNX has no such operator.
        summed = embedding_bag(features, table, mode="sum", padding_idx=0)
    else:
        summed = (table[features] * (features > 0)[..., None]).sum(dim=1)
    return logits + table[0] + summed


def fit_into(
    model_table: Tensor, task: Task, train: Examples, dev: Examples | None, dev_outputs: list[Array]
) -> tuple[float, list[Array]]:
    """Fit the votes to the train rows' tags, and write them into `model_table` at the weight that does best on dev.

    Returns that weight, and `dev_outputs` with the votes.
    """
    voters = train.view.voters
    assert voters
    sequences, rows = train.take(sample_indices(len(train), _MOST_ROWS, 0))
    features = np.concatenate([sequence.values[voters] for sequence in sequences])
    padded_tags = task.targets(rows)
    is_token = np.arange(padded_tags.shape[1]) < rows["text_length"].to_numpy()[:, None]
    tags = padded_tags[is_token]
    table = _fit(model_table.shape, features[tags >= 0], tags[tags >= 0])
    if dev is None:
        model_table.copy_(_WEIGHT_WITHOUT_DEV * table)
        return _WEIGHT_WITHOUT_DEV, dev_outputs

    sequences, _ = dev.take(np.arange(len(dev)))
    dev_votes = dev.by_row(
        [with_votes(table, torch.from_numpy(sequence.values[voters])).numpy() for sequence in sequences]
    )

    def outputs_at(weight: float) -> list[Array]:
        return [logits + weight * row_votes for logits, row_votes in zip(dev_outputs, dev_votes, strict=True)]

    best = max(_WEIGHTS, key=lambda weight: task.score(outputs_at(weight), dev.whole_rows())[task.main_metric])
    model_table.copy_(best * table)
    return best, outputs_at(best)


def _fit(shape: torch.Size, features: Array, tags: Array) -> Tensor:
    """The table that best tells these tokens' `tags`. Importing scikit-learn would take longer than this does."""
    # Tokens with the same features and tag count as one, with a weight.
    unique = np.unique(np.column_stack([tags, features]), axis=0, return_counts=True)
    distinct, weights = map(torch.from_numpy, unique)
    table = torch.zeros(shape, requires_grad=True)
    optimizer = torch.optim.LBFGS([table], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        errors = cross_entropy(with_votes(table, distinct[:, 1:]), distinct[:, 0], reduction="none")
        total = (weights * errors).sum() + table.square().sum() / 2
        total.backward()
        return total

    optimizer.step(loss)
    table.detach().numpy()[0] -= _PRIOR_REMOVED * np.log1p(np.bincount(tags, minlength=shape[1]))
    return table.detach()
