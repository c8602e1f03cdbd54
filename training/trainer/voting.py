"""Giving a trained tagger its votes: fitting them to the train rows, and choosing on dev how much they weigh."""

import numpy as np
import torch

from training.data.examples import Examples
from training.data.splits import sample
from training.model import votes
from training.model.classifier import Classifier
from training.model.devices import Machine
from training.model.inference import infer

_MOST_ROWS = 2_000
_WEIGHTS, _WEIGHT_WITHOUT_DEV = (0.0, 0.3, 0.6, 1.0), 0.3


def fit(model: Classifier, train: Examples) -> torch.Tensor:
    sequences, rows = train.take(sample(len(train), _MOST_ROWS, 0))
    features = np.concatenate([sequence.values[model.view.voters or ""] for sequence in sequences])
    padded = model.task.targets(rows)
    tags = padded[np.arange(padded.shape[1]) < rows["text_length"].to_numpy()[:, None]]
    return votes.fit(model.tables["votes"].shape, features[tags >= 0], tags[tags >= 0])


def add(
    model: Classifier, table: torch.Tensor, dev: Examples | None, machine: Machine
) -> tuple[float, dict[str, float] | None]:
    """Give the model these votes, at the weight that does best on dev. Returns that weight, and dev's scores."""
    task, best, scores = model.task, _WEIGHT_WITHOUT_DEV, {}
    if dev is not None:
        outputs, rows = infer(model, dev, machine, "Scoring dev"), dev.whole_rows()
        features = (sequence.values[model.view.voters or ""] for sequence in dev.take(np.arange(len(dev)))[0])
        voted = dev.by_row([votes.forward(table, torch.from_numpy(lines)).numpy() for lines in features])
        for weight in _WEIGHTS:
            both = [logits + weight * row_votes for logits, row_votes in zip(outputs, voted, strict=True)]
            scores[weight] = task.report(both, rows)
        best = max(scores, key=lambda weight: task.sign * scores[weight][task.main_metric])
    model.tables["votes"].copy_(best * table)
    return best, scores.get(best)
