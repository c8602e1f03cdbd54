"""Spans of text, learnt as BIO tags of words, each at its first token.

Between spans and BIO tags. Tag 0 is O; type `t` begins with `2t + 1` and goes on with `2t + 2`.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.ragged import Array, offsets_of, positions_within
from kg.scripts import word_characters
from training.tasks import metrics
from training.tasks.classification import IGNORED, Decision, Task, softmax
from training.tasks.metrics import Metrics, Tally

Span = tuple[int, int, int]  # Start, end, and the type's number.


class Words(NamedTuple):
    """What gets a tag: each one's start and end in the text, and the token that stands for it."""

    spans: Array
    token: Array


def words_of(tokens: Array, text: str, text_ends: Array | None = None) -> Words:
    """Tokens that meet between two letters or digits are one word. In Han, every character is a word of its own.

    So are tokens that share a character, as its bytes do. The space that a token begins with is no part of a word.
    `text` may be several, with a line end after each; they then end at `text_ends`.
    """
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    in_word = np.append(word_characters()[codes], False)
    solid = np.append(np.flatnonzero(~np.strings.isspace(codes.view("<U1"))), len(text))
    starts = solid[np.searchsorted(solid, tokens[:, 0])]
    real = np.flatnonzero(starts < tokens[:, 1])
    starts, ends = starts[real], tokens[real, 1]
    goes_on = (starts[1:] < ends[:-1]) | ((starts[1:] == ends[:-1]) & in_word[starts[1:]] & in_word[ends[:-1] - 1])
    first = np.flatnonzero(np.append(True, ~goes_on)[: len(real)])
    spans = np.column_stack([starts[first], ends[np.append(first[1:], len(real))[: len(first)] - 1]])
    # The length limit may have cut a text's last word.
    last = np.searchsorted(spans[:, 0], [len(text)] if text_ends is None else text_ends) - 1
    last, breaks = last[last >= 0], np.flatnonzero(~in_word)
    last = last[in_word[spans[last, 1] - 1]]
    spans[last, 1] = breaks[np.searchsorted(breaks, spans[last, 1])]
    return Words(spans, real[first])


def tag_names(types: list[str]) -> list[str]:
    return ["O", *(f"{prefix}-{kind}" for kind in types for prefix in "BI")]


def to_tags(spans: list[Span], words: Array) -> Array:
    """Tag every word that a span overlaps. `words` has a line of start and end for each."""
    tags, (starts, ends) = np.zeros(len(words), np.int64), np.ascontiguousarray(words.T)
    for start, end, kind in spans:
        covered = np.arange(np.searchsorted(ends, start, side="right"), np.searchsorted(starts, end))
        tags[covered] = 2 * kind + 2
        tags[covered[:1]] = 2 * kind + 1
    return tags


def entities_in(tags: Array, begins_row: Array) -> tuple[Array, Array, Array]:
    """Each entity's first word, the one after its last, and its type, among the words of some rows.

    As in conlleval, an I that continues nothing begins an entity.
    """
    types = (tags - 1) // 2
    first = np.flatnonzero((tags % 2 == 1) | (np.diff(types, prepend=-2) != 0) | begins_row)
    after, is_entity = np.append(first[1:], len(tags))[: len(first)], tags[first] > 0
    return first[is_entity], after[is_entity], types[first[is_entity]]


def continues_nothing(tags: Array, begins_row: Array) -> Array:
    """Whether each word's tag is an I that follows no B or I of its type."""
    before = np.where(begins_row, 0, np.roll(tags, 1))
    return (tags > 0) & (tags % 2 == 0) & (tags != before) & (tags != before + 1)


def best_valid_tags(logits: Array) -> Array:
    """The likeliest tags in which every I follows a B or an I of its type (Viterbi)."""
    if not len(logits):
        return np.empty(0, np.int64)
    # O and B follow the best path so far, and an I the better of its own B and I. With so few choices for each word,
    # plain floats are several times faster than arrays.
    inside_tags = range(2, logits.shape[1], 2)
    best, leaders, after_inside = [0.0] + [-math.inf] * (logits.shape[1] - 1), [], []
    for scores in map(np.ndarray.tolist, logits):
        top, follows_inside = max(best), 0  # A bit for each I that follows itself.
        leaders.append(best.index(top))
        best[0] = top + scores[0]
        for tag in inside_tags:
            if best[tag] > best[tag - 1]:
                follows_inside |= 1 << tag
                best[tag] += scores[tag]
            else:
                best[tag] = best[tag - 1] + scores[tag]
            best[tag - 1] = top + scores[tag - 1]
        after_inside.append(follows_inside)
    path = [tag := best.index(max(best))]
    for leader, follows_inside in zip(leaders[:0:-1], after_inside[:0:-1], strict=True):
        if not follows_inside >> tag & 1:
            tag = tag - 1 if tag in inside_tags else leader
        path.append(tag)
    return np.array(path[::-1])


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
    is_ner = True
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

    def uncertainties(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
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
