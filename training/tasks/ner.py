"""Spans of text, learnt as BIO tags of tokens. Tag 0 is O; type `t` begins with `2t + 1` and goes on with `2t + 2`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.support.ragged import Array
from training.tasks import metrics
from training.tasks.classification import IGNORED, Decision, Task, softmax
from training.tasks.metrics import Metrics

Span = tuple[int, int, int]  # Start, end, and the type's number.


def tag_names(types: list[str]) -> list[str]:
    return ["O", *(f"{prefix}-{kind}" for kind in types for prefix in "BI")]


def to_tags(spans: list[Span], tokens: Array) -> Array:
    """Tag every token that a span overlaps. `tokens` has a line of start and end for each."""
    tags = np.zeros(len(tokens), np.int64)
    for start, end, kind in spans:
        covered = np.flatnonzero((tokens[:, 0] < end) & (tokens[:, 1] > start))
        tags[covered] = 2 * kind + 2
        tags[covered[:1]] = 2 * kind + 1
    return tags


def to_spans(tags: Array, tokens: Array) -> list[tuple[Span, slice]]:
    """Each span with its tokens. As in conlleval, an I that continues nothing begins an entity."""
    kinds = (tags - 1) // 2
    begins = np.flatnonzero((tags % 2 == 1) | (np.diff(kinds, prepend=-2) != 0)).tolist()
    return [
        ((int(tokens[first, 0]), int(tokens[after - 1, 1]), int(kinds[first])), slice(first, after))
        for first, after in zip(begins, [*begins[1:], len(tags)], strict=False)
        if tags[first]
    ]


class Ner(Task):
    """Spans of the text. The labels are entity types, and the model tags each token."""

    main_metric = "f1"
    per_token = True
    columns = ("offsets",)

    def __init__(self, labels: list[str], thresholds: list[float] | None = None) -> None:
        super().__init__(labels, thresholds)
        self.output_names = tag_names(labels)

    def check(self) -> None:
        if not self.labels:
            raise InputError("The shards have no entity: every tag is O.\nCheck the dataset's label column.")

    def targets(self, batch: pa.RecordBatch) -> Array:
        offsets = _token_offsets(batch)
        targets = np.full((len(batch), max(map(len, offsets))), IGNORED)
        for row, (tokens, spans) in enumerate(zip(offsets, batch["label"].to_pylist(), strict=True)):
            targets[row, 1 : len(tokens) - 1] = to_tags(self._spans(spans), tokens[1:-1])
        return targets

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return metrics.precision_recall_f1(*self._counts(outputs, rows).sum(axis=1).tolist())

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        correct, predicted, actual = self._counts(outputs, rows)
        return np.array([2 * correct, predicted + actual], float)

    def decide(self, outputs: list[Array], rows: pa.RecordBatch) -> Iterable[Decision]:
        """An entity's score is the mean probability of its tokens' tags."""
        for logits, tokens, text in zip(outputs, _token_offsets(rows), rows["text_a"].to_pylist(), strict=True):
            scores = softmax(logits[1 : len(tokens) - 1])
            found = to_spans(scores.argmax(axis=1), tokens[1:-1])
            entities = [
                {"start": start, "end": end, "type": self.labels[kind], "text": text[start:end]}
                for (start, end, kind), _ in found
            ]
            yield Decision(entities, [round(float(scores[covered].max(axis=1).mean()), 6) for _, covered in found])

    def _counts(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        """Lines of each row's correct, predicted and actual spans. One beyond the length limit counts as missed."""
        counts = []
        for logits, tokens, spans in zip(outputs, _token_offsets(rows), rows["label"].to_pylist(), strict=True):
            found = to_spans(logits[1 : len(tokens) - 1].argmax(axis=1), tokens[1:-1])
            predicted, actual = {span for span, _ in found}, set(self._spans(spans))
            counts.append((len(predicted & actual), len(predicted), len(actual)))
        return np.array(counts).T

    def _spans(self, spans: list[dict[str, Any]]) -> list[Span]:
        return [(span["start"], span["end"], self.labels.index(span["type"])) for span in spans]


def _token_offsets(batch: pa.RecordBatch) -> list[Array]:
    """For each row, the start and end of its text tokens, `[CLS]` and `[SEP]` included."""
    offsets = batch["offsets"].flatten()
    pairs = np.column_stack([offsets.field("start").to_numpy(), offsets.field("end").to_numpy()])
    return np.split(pairs, np.cumsum(batch["text_length"].to_numpy())[:-1])
