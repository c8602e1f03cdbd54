"""Spans of text, learnt as BIO tags of words, each at its first token.

Tag 0 is O. An entity of type `t` begins with tag `2t + 1`, its B, and goes on with `2t + 2`, its I.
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
    """What gets a tag in a text: each word's start and end, and the token that stands for it."""

    spans: Array
    token: Array


class RowWords(NamedTuple):
    """The words of some rows, one after another: each one's row, its first token there, and its start and end."""

    row: Array
    token: Array
    spans: Array
    offsets: Array  # Where each row's words begin, and where the last row's end.

    def in_row(self, row: int) -> slice:
        return slice(self.offsets[row], self.offsets[row + 1])

    def begins_row(self) -> Array:
        return np.diff(self.row, prepend=-1) != 0

    def logits(self, outputs: list[Array]) -> Array:
        """Each word's logits, from each row's logits by token."""
        first_tokens = offsets_of(np.array([len(logits) for logits in outputs], np.int64))
        return np.concatenate(outputs)[first_tokens[self.row] + self.token]


class Entities(NamedTuple):
    """The entities of some rows, with an entry for each in every array."""

    row: Array
    start: Array
    end: Array
    type: Array
    words: Array  # How many words it has.
    first_word: Array  # The index of the first in their `RowWords`.

    def as_tuples(self) -> list[tuple[int, int, int, int]]:
        """Each entity's row, start, end and type."""
        return list(zip(self.row.tolist(), self.start.tolist(), self.end.tolist(), self.type.tolist(), strict=True))


class Ner(Task):
    """The labels are entity types.

    With `whole_words`, a word has one tag, at its first token, and a row gets the likeliest tags in which every I
    continues an entity. Without it, every token is a word of its own and gets its own best tag, whatever comes before.
    """

    metric_names = ("f1", "precision", "recall")
    is_ner = True
    columns = ("offsets", "text_a")

    @property
    def output_names(self) -> list[str]:
        names = ["O"]
        for label in self.labels:
            names += [f"B-{label}", f"I-{label}"]
        return names

    def check(self) -> None:
        if not self.labels:
            raise InputError("The shards have no entity: every tag is O.\nCheck the dataset's label column.")

    def unlearnable(self, rows: pa.RecordBatch) -> list[str]:
        words = self.words(rows)
        true_tags = self._true_tags(words, rows)
        correct, _, actual = self._count_spans(true_tags, words, rows).sum(axis=1)
        if correct == actual:
            return []
        why = "they overlap another, or start or end inside a word or on a space"
        return [f"{actual - correct:,} of {actual:,} train spans checked can't be learnt: {why}."]

    def words(self, batch: pa.RecordBatch) -> RowWords:
        lengths = batch["text_length"].to_numpy().astype(np.int64)
        offsets = batch["offsets"].flatten()
        row = np.repeat(np.arange(len(batch)), lengths)
        token = positions_within(lengths)
        spans = np.column_stack([offsets.field("start").to_numpy(), offsets.field("end").to_numpy()])

        is_text = (token > 0) & (token < lengths[row] - 1)
        row = row[is_text]
        token = token[is_text]
        spans = spans[is_text].astype(np.int64)
        if self.whole_words:
            # All rows' words are found at once, in one text that has a line for each row.
            texts = batch["text_a"].to_pylist()
            line_starts = offsets_of(np.array([len(text) + 1 for text in texts], np.int64))
            joined = words_of(spans + line_starts[row, None], "\n".join(texts), line_starts[1:] - 1)
            row = row[joined.token]
            token = token[joined.token]
            spans = joined.spans - line_starts[row, None]
        return RowWords(row, token, spans, np.searchsorted(row, np.arange(len(batch) + 1)))

    def targets(self, batch: pa.RecordBatch) -> Array:
        words = self.words(batch)
        longest = batch["text_length"].to_numpy().max()
        targets = np.full((len(batch), longest), IGNORED)
        targets[words.row, words.token] = self._true_tags(words, batch)
        return targets

    def tagged(self, rows: pa.RecordBatch) -> Array:
        """Each word's first token; or every token, in a row that was injected for another task and has no offsets."""
        tagged = super().tagged(rows)
        tagged[_has_offsets(rows)] = False
        tagged[self.first_tokens(rows)] = True
        return tagged

    def first_tokens(self, rows: pa.RecordBatch) -> tuple[Array, Array]:
        """The row and the first token of each word, in the rows that have offsets."""
        with_offsets = np.flatnonzero(_has_offsets(rows))
        if not len(with_offsets):
            return with_offsets, with_offsets
        words = self.words(rows.select([*self.columns, "text_length"]).take(with_offsets))
        return with_offsets[words.row], words.token

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        correct, predicted, actual = self._count_predictions(outputs, rows).sum(axis=1).tolist()
        return metrics.precision_recall_f1(correct, predicted, actual)

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Tally:
        correct, predicted, actual = self._count_predictions(outputs, rows)
        return metrics.tally(self.main_metric, correct, predicted, actual)

    def decide(self, outputs: list[Array], rows: pa.RecordBatch, top: int | None = None) -> list[Decision]:
        words = self.words(rows)
        texts = rows["text_a"].to_pylist()
        entities, scores, whole_chances = self.find(words.logits(outputs), words)
        by_row: list[tuple[list[Any], ...]] = [([], [], []) for _ in texts]
        by_entity = zip(entities.as_tuples(), scores.tolist(), whole_chances.tolist(), strict=True)
        for (row, start, end, kind), score, whole_chance in by_entity:
            row_entities, row_scores, row_evidence = by_row[row]
            row_entities.append({"start": start, "end": end, "type": self.labels[kind], "text": texts[row][start:end]})
            row_scores.append(round(score, 6))
            row_evidence.append((score, whole_chance))
        return list(map(Decision._make, by_row))

    def find(self, logits: Array, words: RowWords) -> tuple[Entities, Array, Array]:
        """The entities that the words' `logits` spell, and two probabilities for each.

        The first, its score, is the mean of its words' tags. The second is the chance that all those tags are right,
        and that the next word doesn't go on with it.
        """
        tags = self._best_tags(logits, words)
        entities = _entities(tags, words)
        in_entity = tags > 0
        tag_chances = softmax(logits[in_entity])[np.arange(entities.words.sum()), tags[in_entity]]
        entity_of_word = np.repeat(np.arange(len(entities.row)), entities.words)
        scores = np.bincount(entity_of_word, tag_chances) / entities.words
        chance_all_right = np.exp(np.bincount(entity_of_word, np.log(tag_chances + 1e-30)))

        next_word = entities.first_word + entities.words
        next_chances = softmax(logits[np.minimum(next_word, len(tags) - 1)])
        chance_goes_on = next_chances[np.arange(len(next_word)), 2 * entities.type + 2]
        chance_goes_on *= next_word < words.offsets[entities.row + 1]  # No entity goes on into the next row.
        return entities, scores, chance_all_right * (1 - chance_goes_on)

    def uncertainties(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        """The mistakes expected among all of a row's tags, so that a row with no entity may have as many as any."""
        words = self.words(rows)
        chance_wrong = 1 - softmax(words.logits(outputs)).max(axis=1)
        return np.bincount(words.row, chance_wrong, len(rows))

    def _are_right_in_row(self, decision: Decision, gold: Any) -> list[bool]:
        spans = {(span["start"], span["end"], span["type"]) for span in gold}
        return [(entity["start"], entity["end"], entity["type"]) in spans for entity in decision.label]

    def _count_predictions(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        words = self.words(rows)
        tags = self._best_tags(words.logits(outputs), words)
        return self._count_spans(tags, words, rows)

    def _count_spans(self, tags: Array, words: RowWords, rows: pa.RecordBatch) -> Array:
        """Three lines, which count each row's correct, predicted and actual spans if its words get these `tags`."""
        predicted = set(_entities(tags, words).as_tuples())
        actual: set[tuple[int, int, int, int]] = set()
        for row, label in enumerate(rows["label"].to_pylist()):
            actual.update((row, *span) for span in self._spans(label))
        counts = []
        for spans in (predicted & actual, predicted, actual):
            row_of_span = np.array([span[0] for span in spans], np.int64)
            counts.append(np.bincount(row_of_span, minlength=len(rows)))
        return np.array(counts)

    def _best_tags(self, logits: Array, words: RowWords) -> Array:
        tags = logits.argmax(axis=1)
        if self.whole_words:
            is_invalid = _continues_nothing(tags, words.begins_row())
            for row in np.unique(words.row[is_invalid]):
                in_row = words.in_row(row)
                tags[in_row] = best_valid_tags(logits[in_row])
        return tags

    def _true_tags(self, words: RowWords, rows: pa.RecordBatch) -> Array:
        labels = enumerate(rows["label"].to_pylist())
        return np.concatenate([to_tags(self._spans(label), words.spans[words.in_row(row)]) for row, label in labels])

    def _spans(self, label: list[dict[str, Any]]) -> list[Span]:
        return [(span["start"], span["end"], self.labels.index(span["type"])) for span in label]


def _has_offsets(rows: pa.RecordBatch) -> Array:
    return rows["offsets"].is_valid().to_numpy(zero_copy_only=False)


def words_of(tokens: Array, text: str, text_ends: Array | None = None) -> Words:
    """The words of a text, from a line of start and end for each of its `tokens`.

    Tokens that meet between two letters or digits are one word, and so are tokens that share a character, as its bytes
    do. In Han, every character is a word of its own. The space that a token begins with is no part of a word.
    `text` may be several, with a line end after each; they then end at `text_ends`.
    """
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    in_word = np.append(word_characters()[codes], False)

    # Skip the spaces that tokens begin with, and drop the tokens that have nothing else.
    is_space = np.strings.isspace(codes.view("<U1"))
    non_spaces = np.append(np.flatnonzero(~is_space), len(text))
    starts = non_spaces[np.searchsorted(non_spaces, tokens[:, 0])]
    kept = np.flatnonzero(starts < tokens[:, 1])
    starts = starts[kept]
    ends = tokens[kept, 1]

    shares_character = starts[1:] < ends[:-1]
    meets_in_word = (starts[1:] == ends[:-1]) & in_word[starts[1:]] & in_word[ends[:-1] - 1]
    begins_word = np.ones(len(kept), np.bool_)
    begins_word[1:] = ~(shares_character | meets_in_word)
    first, after = _runs(begins_word)
    spans = np.column_stack([starts[first], ends[after - 1]])

    # The length limit may have cut a text's last word, which then goes on to the next break.
    if text_ends is None:
        text_ends = np.array([len(text)])
    last_words = np.searchsorted(spans[:, 0], text_ends) - 1
    last_words = last_words[last_words >= 0]
    last_words = last_words[in_word[spans[last_words, 1] - 1]]
    breaks = np.flatnonzero(~in_word)
    spans[last_words, 1] = breaks[np.searchsorted(breaks, spans[last_words, 1])]
    return Words(spans, kept[first])


def _runs(begins_run: Array) -> tuple[Array, Array]:
    """The first index of each run, and the one after its last."""
    bounds = np.append(np.flatnonzero(begins_run), len(begins_run))
    return bounds[:-1], bounds[1:]


def to_tags(spans: list[Span], words: Array) -> Array:
    """Tag every word that a span overlaps. `words` has a line of start and end for each."""
    tags = np.zeros(len(words), np.int64)
    starts, ends = np.ascontiguousarray(words.T)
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
    is_b = tags % 2 == 1
    changes_type = np.diff(types, prepend=-2) != 0
    first, after = _runs(is_b | changes_type | begins_row)
    is_entity = tags[first] > 0
    return first[is_entity], after[is_entity], types[first[is_entity]]


def _entities(tags: Array, words: RowWords) -> Entities:
    first, after, types = entities_in(tags, words.begins_row())
    return Entities(
        row=words.row[first],
        start=words.spans[first, 0],
        end=words.spans[after - 1, 1],
        type=types,
        words=after - first,
        first_word=first,
    )


def _continues_nothing(tags: Array, begins_row: Array) -> Array:
    """Whether each word's tag is an I that follows no B or I of its type."""
    previous = np.where(begins_row, 0, np.roll(tags, 1))
    is_i = (tags > 0) & (tags % 2 == 0)
    return is_i & (tags != previous) & (tags != previous + 1)


def best_valid_tags(logits: Array) -> Array:
    """The likeliest tags in which every I follows a B or an I of its type (Viterbi)."""
    if not len(logits):
        return np.empty(0, np.int64)
    # O and B follow the best path so far, and an I the better of its own B and I. With so few choices for each word,
    # plain floats are several times faster than arrays.
    inside_tags = range(2, logits.shape[1], 2)
    best = [0.0] + [-math.inf] * (logits.shape[1] - 1)  # The score of the best path that ends in each tag.
    leaders = []  # For each word, the last tag of the best path before it.
    repeats_by_word = []  # For each word, a bit for each I that follows itself, and not its B.
    for scores in map(np.ndarray.tolist, logits):
        top = max(best)
        leaders.append(best.index(top))
        best[0] = top + scores[0]
        repeats = 0
        for tag in inside_tags:
            if best[tag] > best[tag - 1]:
                repeats |= 1 << tag
                best[tag] += scores[tag]
            else:
                best[tag] = best[tag - 1] + scores[tag]
            best[tag - 1] = top + scores[tag - 1]
        repeats_by_word.append(repeats)

    # Walk back from the last word to the first.
    tag = best.index(max(best))
    path = [tag]
    for leader, repeats in zip(leaders[:0:-1], repeats_by_word[:0:-1], strict=True):
        if tag not in inside_tags:
            tag = leader
        elif not repeats & (1 << tag):
            tag -= 1
        path.append(tag)
    return np.array(path[::-1])
