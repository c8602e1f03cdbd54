"""Spans of text, learnt as BIO tags of words, each at its first token."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.support.ragged import Array
from training.tasks import metrics
from training.tasks.classification import IGNORED, Decision, Task, softmax
from training.tasks.metrics import Metrics
from training.tasks.tagging import Span, Words, best_valid_tags, tag_names, to_spans, to_tags, words_of
from training.tasks.tally import Tally


class Ner(Task):
    """The labels are entity types. Without `whole_words`, as in runs of format 1, each token gets its own best tag."""

    metric_names = ("f1", "precision", "recall")
    per_token = True
    columns = ("offsets", "text_a")

    @property
    def output_names(self) -> list[str]:
        return tag_names(self.labels)

    def check(self) -> None:
        if not self.labels:
            raise InputError("The shards have no entity: every tag is O.\nCheck the dataset's label column.")

    def unlearnable(self, rows: pa.RecordBatch) -> list[str]:
        lost, total = 0, 0
        for words, spans in zip(self._words(rows), map(self._spans, rows["label"].to_pylist()), strict=True):
            kept = {span for span, _ in to_spans(to_tags(spans, words.spans), words.spans)}
            lost, total = lost + len(set(spans) - kept), total + len(set(spans))
        why = "they overlap another, or start or end inside a word or on a space"
        return [f"{lost:,} of {total:,} train spans checked can't be learnt: {why}."] if lost else []

    def targets(self, batch: pa.RecordBatch) -> Array:
        targets = np.full((len(batch), batch["text_length"].to_numpy().max()), IGNORED)
        for row, (words, spans) in enumerate(zip(self._words(batch), batch["label"].to_pylist(), strict=True)):
            targets[row, 1 + words.token] = to_tags(self._spans(spans), words.spans)
        return targets

    def tagged(self, rows: pa.RecordBatch) -> Array:
        """Rows that were injected for another task have no offsets to tell their words by."""
        tagged, known = super().tagged(rows), rows["offsets"].is_valid().to_numpy(zero_copy_only=False)
        for row, words in zip(
            np.flatnonzero(known), self._words(rows.filter(known)) if known.any() else [], strict=True
        ):
            tagged[row] = np.isin(np.arange(tagged.shape[1]), 1 + words.token)
        return tagged

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return metrics.precision_recall_f1(*self._counts(outputs, rows).sum(axis=1).tolist())

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Tally:
        return metrics.tally(self.main_metric, *self._counts(outputs, rows))

    def decide(self, outputs: list[Array], rows: pa.RecordBatch, top: int | None = None) -> Iterable[Decision]:
        """An entity's score is the mean probability of its words' tags."""
        for logits, words, text in zip(outputs, self._words(rows), rows["text_a"].to_pylist(), strict=True):
            tags = self._tags(logits, words)
            found, scores = to_spans(tags, words.spans), softmax(logits)[1 + words.token, tags]
            entities = [
                {"start": start, "end": end, "type": self.labels[kind], "text": text[start:end]}
                for (start, end, kind), _ in found
            ]
            yield Decision(entities, [round(float(scores[covered].mean()), 6) for _, covered in found])

    def _counts(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        """Lines of each row's correct, predicted and actual spans."""
        counts = []
        for logits, words, spans in zip(outputs, self._words(rows), rows["label"].to_pylist(), strict=True):
            predicted = {span for span, _ in to_spans(self._tags(logits, words), words.spans)}
            actual = set(self._spans(spans))
            counts.append((len(predicted & actual), len(predicted), len(actual)))
        return np.array(counts).T

    def _tags(self, logits: Array, words: Words) -> Array:
        by_word = logits[1 + words.token]
        return best_valid_tags(by_word) if self.whole_words else by_word.argmax(axis=1)

    def _words(self, batch: pa.RecordBatch) -> list[Words]:
        offsets = batch["offsets"].flatten()
        pairs = np.column_stack([offsets.field("start").to_numpy(), offsets.field("end").to_numpy()])
        rows = [tokens[1:-1] for tokens in np.split(pairs, np.cumsum(batch["text_length"].to_numpy())[:-1])]
        if self.whole_words:
            return list(map(words_of, rows, batch["text_a"].to_pylist()))
        return [Words(tokens, np.arange(len(tokens))) for tokens in rows]

    def _spans(self, spans: list[dict[str, Any]]) -> list[Span]:
        return [(span["start"], span["end"], self.labels.index(span["type"])) for span in spans]
