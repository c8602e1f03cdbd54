"""A tagger's second opinion: logistic regression on the view's features alone, added to the logits after training.

On few rows the encoder learns the train words by heart before it learns to trust a mark, so a table that is trained
with it stays weak. One that is fitted apart doesn't.
"""

import numpy as np
import torch
from torch.nn.functional import cross_entropy, embedding_bag

from kg.support.ragged import Array
from training.data.examples import Examples
from training.data.splits import sample
from training.model.classifier import Classifier
from training.model.devices import Machine
from training.model.inference import infer

_MOST_ROWS, _ITERATIONS = 2_000, 50
_WEIGHTS, _WEIGHT_WITHOUT_DEV = (0.0, 0.3, 0.6, 1.0), 0.3
_PRIOR_REMOVED = 0.5  # The encoder's logits already hold how common each tag is.


def fit(model: Classifier, train: Examples) -> Array:
    """A line of votes for each feature. Line 0, which stands for no feature, has the votes that every token gets."""
    inputs, rows = train.take(sample(len(train), _MOST_ROWS, 0))
    padded, name = model.task.targets(rows), model.view.voters or ""
    lines = np.concatenate([own.values[name] for own in inputs])
    targets = padded[np.arange(padded.shape[1]) < rows["text_length"].to_numpy()[:, None]]
    # Tokens with the same features and tag count as one, with a weight.
    alike, counts = np.unique(np.column_stack([targets, lines])[targets >= 0], axis=0, return_counts=True)
    tags, features, weights = (torch.from_numpy(values) for values in (alike[:, 0], alike[:, 1:], counts))
    table = torch.zeros(model.tables["votes"].shape, requires_grad=True)
    optimizer = torch.optim.LBFGS([table], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        logits = embedding_bag(features, table, mode="sum", padding_idx=0) + table[0]
        total = (weights * cross_entropy(logits, tags, reduction="none")).sum() + table.square().sum() / 2
        total.backward()
        return total

    optimizer.step(loss)
    votes = table.detach().numpy()
    votes[0] -= _PRIOR_REMOVED * np.log1p(np.bincount(targets[targets >= 0], minlength=votes.shape[1]))
    return votes


def add(
    model: Classifier, votes: Array, dev: Examples | None, machine: Machine
) -> tuple[float, dict[str, float] | None]:
    """Give the model these votes, at the weight that does best on dev. Returns that weight, and dev's scores."""
    task, weight, scores = model.task, _WEIGHT_WITHOUT_DEV, None
    if dev is not None:
        outputs, rows = infer(model, dev, machine, "Scoring dev"), dev.whole_rows()
        lines = (own.values[model.view.voters or ""] for own in dev.take(np.arange(len(dev)))[0])
        cast = dev.by_row([votes[0] + (votes[own] * (own > 0)[..., None]).sum(axis=1) for own in lines])
        tried = {
            some: task.report([logits + some * own for logits, own in zip(outputs, cast, strict=True)], rows)
            for some in _WEIGHTS
        }
        weight = max(tried, key=lambda some: task.sign * tried[some][task.main_metric])
        scores = tried[weight]
    model.tables["votes"].copy_(torch.from_numpy(weight * votes))
    return weight, scores
