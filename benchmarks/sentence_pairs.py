"""A sentence model, fine-tuned with CoSENT on the very rows that `cagbert train` would draw from shards of pairs."""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import CoSENTLoss

from training.data.splits import Shards, sample_indices
from training.settings import MULTILINGUAL_SENTENCES, TrainingSettings
from training.tasks.registry import scored_rows, task_of

_Rows = list[dict[str, Any]]
_EPOCHS = 5
_BATCH = 16
_RATE = 5e-5


def rows_of(shards: Shards, split: str, settings: TrainingSettings) -> _Rows:
    with tempfile.TemporaryDirectory() as cache:
        rows = shards.rows(split, Path(cache), ("text_a", "text_b"))
        if split == "train":
            return rows.take(sample_indices(len(rows), settings.max_train_rows, settings.seed)).to_pylist()
        return rows.take(scored_rows(task_of(shards.manifest, settings), rows, split, settings)).to_pylist()


def cosines(model: SentenceTransformer, rows: _Rows) -> Any:
    first, second = (
        model.encode([row[name] for row in rows], normalize_embeddings=True) for name in ("text_a", "text_b")
    )
    return (first * second).sum(axis=1)


def accuracy(shards: Shards, settings: TrainingSettings) -> float:
    """On test, with the epoch and the threshold that do best on dev."""
    train, dev, test = (rows_of(shards, split, settings) for split in ("train", "dev", "test"))
    dev_truth, test_truth = (np.array([row["label"] == "1" for row in rows]) for rows in (dev, test))
    torch.manual_seed(settings.seed)
    model = SentenceTransformer(MULTILINGUAL_SENTENCES)
    encoder: Any = model.transformers_model
    encoder.get_input_embeddings().requires_grad_(False)
    loss = CoSENTLoss(model)
    optimizer = torch.optim.AdamW(model.parameters(), _RATE, fused=True)
    best: tuple[float, float, Any] = (0, 0, None)
    for _ in range(_EPOCHS):
        model.train()
        for batch in torch.randperm(len(train)).split(_BATCH):
            rows = [train[at] for at in batch]
            features = [model.preprocess([row[name] for row in rows]) for name in ("text_a", "text_b")]
            loss(features, torch.tensor([float(row["label"]) for row in rows])).backward()
            optimizer.step()
            optimizer.zero_grad()
        scores = cosines(model, dev)
        score, threshold = max((((scores >= least) == dev_truth).mean(), least) for least in scores)
        if score >= best[0]:
            best = (score, threshold, {name: value.clone() for name, value in model.state_dict().items()})
    model.load_state_dict(best[2])
    return float(((cosines(model, test) >= best[1]) == test_truth).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards", help="of pairs with the labels 0 and 1")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    limits: dict[str, Any] = {"max_train_rows": given.rows, "max_dev_rows": given.rows, "max_eval_rows": 1000}
    scores = [
        100 * accuracy(Shards(given.shards), TrainingSettings(seed=seed, **limits)) for seed in range(given.seeds)
    ]
    print(f"{statistics.fmean(scores):.1f}, from {', '.join(f'{score:.1f}' for score in scores)}")


if __name__ == "__main__":
    main()
