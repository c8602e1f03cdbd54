"""Giving a trained encoder the graph's votes, and choosing how much they weigh."""

import numpy as np
import torch

from kg.support.ragged import Array
from training.data.examples import Examples
from training.data.splits import sample
from training.graph_model.registry import Votes
from training.graph_model.shares import Shares
from training.model import votes
from training.model.classifier import Classifier
from training.tasks.classification import Task
from training.trainer.baseline import Baseline, hot

_MOST_ROWS, _MOST_CELLS = 2_000, 1 << 20
_WEIGHTS, _WEIGHT_WITHOUT_DEV = (0.0, 0.3, 0.6, 1.0), 0.3
_CLASSIFIER_WEIGHTS, _SHARPNESSES = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0), (0.25, 0.35, 0.5, 0.7, 1.0, 1.4)
_PRICE_OF_WEIGHT = 0.5  # In the log-likelihood of all rows, so that a few of them can't earn a large weight by luck.


def add(
    model: Classifier, train: Examples, dev: Examples | None, outputs: list[Array], baseline: Baseline
) -> tuple[float, Votes | None, list[Array]]:
    """The votes' weight; the votes, unless they are now in the model's own table; and dev's `outputs` with them."""
    if model.task.per_token and baseline.has_labels:
        weight, outputs = _add_to_tagger(model, train, dev, outputs)
        return weight, None, outputs
    weight = 1.0
    if isinstance(shares := baseline.model, Shares) and baseline.has_labels:
        weight = _weight_on_dev(shares, baseline, outputs) if outputs else _cross_validated_weight(shares, baseline)
    found = Votes(baseline.model, weight)
    return weight, found if weight else None, outputs and found.added_to(outputs, baseline.scored["dev"])


def _add_to_tagger(
    model: Classifier, train: Examples, dev: Examples | None, outputs: list[Array]
) -> tuple[float, list[Array]]:
    """Its votes are by token, and are fitted to the train rows' tags. They get the weight that does best on dev."""
    sequences, rows = train.take(sample(len(train), _MOST_ROWS, 0))
    features = np.concatenate([sequence.values[model.view.voters or ""] for sequence in sequences])
    padded = model.task.targets(rows)
    tags = padded[np.arange(padded.shape[1]) < rows["text_length"].to_numpy()[:, None]]
    table = votes.fit(model.tables["votes"].shape, features[tags >= 0], tags[tags >= 0])
    task, best = model.task, _WEIGHT_WITHOUT_DEV
    if dev is not None:
        of_dev = (sequence.values[model.view.voters or ""] for sequence in dev.take(np.arange(len(dev)))[0])
        voted = dev.by_row([votes.forward(table, torch.from_numpy(lines)).numpy() for lines in of_dev])

        def both(weight: float) -> list[Array]:
            return [logits + weight * row_votes for logits, row_votes in zip(outputs, voted, strict=True)]

        best = max(_WEIGHTS, key=lambda weight: task.score(both(weight), dev.whole_rows())[task.main_metric])
        outputs = both(best)
    model.tables["votes"].copy_(best * table)
    return best, outputs


def _weight_on_dev(shares: Shares, baseline: Baseline, outputs: list[Array]) -> float:
    """By likelihood, which few rows tell better than accuracy. An encoder may be too sure, so the sum is scaled."""
    chosen = sample(len(outputs), _most_rows(baseline.task), 0)
    rows, logits = baseline.scored["dev"].take(chosen), np.array([outputs[row] for row in chosen])
    voted, truth = shares.votes(rows), hot(baseline.task, rows)

    def cost(weight: float) -> float:
        losses = (_loss(baseline.task, scale * (logits + weight * voted), truth) for scale in _SHARPNESSES)
        return min(losses) + _PRICE_OF_WEIGHT * weight

    return min(_CLASSIFIER_WEIGHTS, key=cost)


def _cross_validated_weight(shares: Shares, baseline: Baseline) -> float:
    """How far the votes hold for each train row when it is left out of their counts."""
    rows = baseline.train.take(sample(len(baseline.train), _most_rows(baseline.task), 0))
    truth = hot(baseline.task, rows)
    voted = shares.votes(rows, truth)

    def cost(weight: float) -> float:
        return _loss(baseline.task, shares.prior_logits() + weight * voted, truth) + _PRICE_OF_WEIGHT * weight

    return min((weight for weight in _CLASSIFIER_WEIGHTS if weight <= 1), key=cost)


def _most_rows(task: Task) -> int:
    return min(_MOST_ROWS, _MOST_CELLS // len(task.labels))


def _loss(task: Task, logits: Array, truth: Array) -> float:
    chances = task.probabilities(logits)
    of_truth = np.where(truth > 0, chances, 1 - chances if task.several_labels else 1)
    return float(-np.log(np.maximum(of_truth, 1e-4)).sum())
