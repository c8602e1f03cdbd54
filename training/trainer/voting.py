"""Giving a trained encoder the graph's votes, and choosing how much they weigh."""

import numpy as np
import torch

from kg.ragged import Array
from training.data.examples import Examples
from training.data.splits import sample
from training.graph_model.graph_alone import GraphAlone
from training.graph_model.registry import Votes
from training.graph_model.shares import LabelShares
from training.graph_model.votes import cross_validated, on_dev
from training.model import votes
from training.model.classifier import Classifier

_MOST_ROWS = 2_000
_WEIGHTS, _WEIGHT_WITHOUT_DEV = (0.0, 0.3, 0.6, 1.0), 0.3


def add(
    model: Classifier, train: Examples, dev: Examples | None, outputs: list[Array], baseline: GraphAlone
) -> tuple[float, Votes | None, list[Array]]:
    """The votes' weight; the votes, unless they are now in the model's table; and dev's `outputs` with that."""
    if model.task.is_ner and baseline.has_labels:
        weight, outputs = _add_to_tagger(model, train, dev, outputs)
        return weight, None, outputs
    weight = 1.0
    if isinstance(shares := baseline.model, LabelShares) and baseline.has_labels:
        weight = on_dev(shares, baseline, outputs) if outputs else cross_validated(shares, baseline)
    found = Votes(baseline.model, weight)
    return weight, found if weight else None, outputs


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
