"""Spans of text, learnt as BIO tags of words, each at its first token."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.support.ragged import Array, offsets_of, positions_within
from training.tasks import metrics
from training.tasks.classification import IGNORED, Decision, Task, softmax
from training.tasks.metrics import Metrics
from training.tasks.tagging import Span, best_valid_tags, continues_nothing, entities_in, tag_names, to_tags, words_of
from training.tasks.tally import Tally


class RowWords(NamedTuple):
    """The words of some rows, one after another: each one's row, its first token there, and its start and end."""

    row: Array
    token: Array
    spans: Array
    offsets: Array  # Where each row's words begin, and the last one's end.

    def of(self, row: int) -> slice:
        return slice(self.offsets[row], self.offsets[row + 1])

    def begins_row(self) -> Array:
        return np.diff(self.row, prepend=-1) != 0

    def logits(self, outputs: list[Array]) -> Array:
        first_tokens = offsets_of(np.array([len(logits) for logits in outputs], np.int64))
        return np.concatenate(outputs)[first_tokens[self.row] + self.token]


class Entities(NamedTuple):
    row: Array
    start: Array
    end: Array
    type: Array
    words: Array  # How many each has.
    first_word: Array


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
        words = self.words(rows)
        correct, _, actual = self._counts_of(self._entities(self._true_tags(words, rows), words), rows).sum(axis=1)
        why = "they overlap another, or start or end inside a word or on a space"
        lost = actual - correct
        return [f"{lost:,} of {actual:,} train spans checked can't be learnt: {why}."] if lost else []

    def targets(self, batch: pa.RecordBatch) -> Array:
        targets, words = np.full((len(batch), batch["text_length"].to_numpy().max()), IGNORED), self.words(batch)
        targets[words.row, words.token] = self._true_tags(words, batch)
        return targets

    def tagged(self, rows: pa.RecordBatch) -> Array:
        """Rows that were injected for another task have no offsets to tell their words by."""
        tagged = super().tagged(rows)
        tagged[rows["offsets"].is_valid().to_numpy(zero_copy_only=False)] = False
        tagged[self.first_tokens(rows)] = True
        return tagged

    def first_tokens(self, rows: pa.RecordBatch) -> tuple[Array, Array]:
        """The row and the first token of each word, in the rows that have offsets."""
        known = np.flatnonzero(rows["offsets"].is_valid().to_numpy(zero_copy_only=False))
        if not len(known):
            return known, known
        words = self.words(rows.select([*self.columns, "text_length"]).take(known))
        return known[words.row], words.token

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return metrics.precision_recall_f1(*self._counts(outputs, rows).sum(axis=1).tolist())

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Tally:
        return metrics.tally(self.main_metric, *self._counts(outputs, rows))

    def decide(self, outputs: list[Array], rows: pa.RecordBatch, top: int | None = None) -> list[Decision]:
        words, texts = self.words(rows), rows["text_a"].to_pylist()
        found, means, wholes = self.find(words.logits(outputs), words)
        decisions: list[tuple[list[Any], ...]] = [([], [], []) for _ in texts]
        for row, start, end, kind, mean, whole in zip(
            *(part.tolist() for part in (*found[:4], means, wholes)), strict=True
        ):
            entities, scores, evidence = decisions[row]
            entities.append({"start": start, "end": end, "type": self.labels[kind], "text": texts[row][start:end]})
            scores.append(round(mean, 6))
            evidence.append((mean, whole))
        return list(map(Decision._make, decisions))

    def find(self, logits: Array, words: RowWords) -> tuple[Entities, Array, Array]:
        """The entities that the words' `logits` spell, and two probabilities for each.

        The first, its score, is the mean of its words' tags. The second is the chance that all those tags are right,
        and that the next word doesn't go on with it.
        """
        found = self._entities(tags := self._best_tags(logits, words), words)
        chosen = softmax(logits[tags > 0])[np.arange(found.words.sum()), tags[tags > 0]]
        owner, after = np.repeat(np.arange(len(found.row)), found.words), found.first_word + found.words
        means = np.bincount(owner, chosen) / found.words
        goes_on = softmax(logits[np.minimum(after, len(tags) - 1)])[np.arange(len(after)), 2 * found.type + 2]
        goes_on *= after < words.offsets[found.row + 1]
        return found, means, np.exp(np.bincount(owner, np.log(chosen + 1e-30))) * (1 - goes_on)

    def doubts(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        """Of all its words' tags, so that a row with no entity may have as many as any."""
        words = self.words(rows)
        return np.bincount(words.row, 1 - softmax(words.logits(outputs)).max(axis=1), len(rows))

    def _are_right(self, decision: Decision, gold: Any) -> list[bool]:
        spans = {(span["start"], span["end"], span["type"]) for span in gold}
        return [(entity["start"], entity["end"], entity["type"]) in spans for entity in decision.label]

    def _counts(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        words = self.words(rows)
        return self._counts_of(self._entities(self._best_tags(words.logits(outputs), words), words), rows)

    def _counts_of(self, found: Entities, rows: pa.RecordBatch) -> Array:
        """Lines of each row's correct, predicted and actual spans."""
        predicted = set(zip(*(part.tolist() for part in found[:4]), strict=True))
        actual = {(row, *span) for row, spans in enumerate(rows["label"].to_pylist()) for span in self._spans(spans)}
        owners = (np.array([span[0] for span in spans], np.int64) for spans in (predicted & actual, predicted, actual))
        return np.array([np.bincount(owner, minlength=len(rows)) for owner in owners])

    def _best_tags(self, logits: Array, words: RowWords) -> Array:
        tags = logits.argmax(axis=1)
        if self.whole_words:
            for row in np.unique(words.row[continues_nothing(tags, words.begins_row())]):
                tags[words.of(row)] = best_valid_tags(logits[words.of(row)])
        return tags

    def _true_tags(self, words: RowWords, rows: pa.RecordBatch) -> Array:
        labels = enumerate(rows["label"].to_pylist())
        return np.concatenate([to_tags(self._spans(spans), words.spans[words.of(row)]) for row, spans in labels])

    def _entities(self, tags: Array, words: RowWords) -> Entities:
        first, after, types = entities_in(tags, words.begins_row())
        return Entities(words.row[first], words.spans[first, 0], words.spans[after - 1, 1], types, after - first, first)

    def words(self, batch: pa.RecordBatch) -> RowWords:
        lengths, offsets = batch["text_length"].to_numpy().astype(np.int64), batch["offsets"].flatten()
        row, token = np.repeat(np.arange(len(batch)), lengths), positions_within(lengths)
        spans = np.column_stack([offsets.field("start").to_numpy(), offsets.field("end").to_numpy()])
        is_text = (token > 0) & (token < lengths[row] - 1)
        row, token, spans = row[is_text], token[is_text], spans[is_text].astype(np.int64)
        if self.whole_words:
            texts = batch["text_a"].to_pylist()
            origins = offsets_of(np.array([len(text) + 1 for text in texts], np.int64))
            spans, first = words_of(spans + origins[row, None], "\n".join(texts), origins[1:] - 1)
            row, token, spans = row[first], token[first], spans - origins[row[first], None]
        return RowWords(row, token, spans, np.searchsorted(row, np.arange(len(batch) + 1)))

    def _spans(self, spans: list[dict[str, Any]]) -> list[Span]:
        return [(span["start"], span["end"], self.labels.index(span["type"])) for span in spans]
