"""A tagger that has learnt from labels, mixed with the graph's rules, entity by entity.

With a rich list and few labels, the encoder alone can be worse than the list. Each knows something, though. The encoder
is right about what the list lacks where it is very sure, and about the list's false matches where it sees no entity.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kg.ragged import Array, offsets_of, positions_within, ranges
from training.graph_model.rules import Rules
from training.tasks.classification import softmax
from training.tasks.metrics import f1_of
from training.tasks.ner import Entities, Ner

_VETO = 0.003  # A match is dropped if the encoder gives none of its words this chance of being in an entity.
_OVERRULING = 0.501  # The share of a word's probability that goes to a tag which the encoder didn't choose.

# For `by_train_rows`. These were chosen on the dev splits of bc5cdr, youku and cmeee, with 20 to 1,500 labelled rows.
_FEW_SPANS = 60
_MANY_SPANS = 300
_LEAST_F1_OF_RULES = 0.4
_LEAST_RIGHT_BOUNDS = 0.7


class Mix(NamedTuple):
    """The encoder's own entities count from a chance of `least_chance` that all their tags are right.

    Where one overlaps a match, the match wins, unless the encoder `has_better_bounds`, or is surer still of a longer
    name around it.
    """

    least_chance: float
    has_better_bounds: bool

    def describe(self) -> str:
        found = f"the encoder's entities from a chance of {self.least_chance:g}"
        if self.has_better_bounds:
            return f"{found}, and then the graph's"
        return f"the graph's entities, and {found}"


MIXES = [Mix(chance, bounds) for bounds in (False, True) for chance in (0.98, 0.9, 0.8, 0.5)]


def by_train_rows(rules: Rules, rows: pa.RecordBatch) -> Mix | None:
    """The mix for a run with no dev split, if any. The fewer its labelled spans, the less it trusts the encoder."""
    matches, _ = rules.entities(rows)
    labels = rows["label"].to_pylist()
    exact = 0
    touching = 0
    for row, start, end in matches.places():
        touched = [(span["start"], span["end"]) for span in labels[row] if span["start"] < end and start < span["end"]]
        exact += (start, end) in touched
        touching += bool(touched)
    spans = sum(map(len, labels))
    if f1_of(exact, len(matches.row), spans) < _LEAST_F1_OF_RULES:
        return None
    return Mix(
        least_chance=0.98 if spans < _FEW_SPANS else 0.8,
        has_better_bounds=spans >= _MANY_SPANS or exact < _LEAST_RIGHT_BOUNDS * touching,
    )


def mixed(mix: Mix, rules: Rules, outputs: list[Array], rows: pa.RecordBatch) -> list[Array]:
    """The encoder's `outputs`, changed just so far that their likeliest tags spell the mix's entities."""
    outputs = list(outputs)
    # A student's rows that were injected for another task have no offsets to tell their words by.
    known = np.flatnonzero(rows["offsets"].is_valid().to_numpy(zero_copy_only=False))
    if len(known):
        changed = _mixed(mix, rules, [outputs[row] for row in known], rows.take(known))
        for row, logits in zip(known, changed, strict=True):
            outputs[row] = logits
    return outputs


def _mixed(mix: Mix, rules: Rules, outputs: list[Array], rows: pa.RecordBatch) -> list[Array]:
    task = Ner(rules.labels)
    words = task.words(rows)
    logits = words.logits(outputs)
    chances = softmax(logits)
    found, _, whole_chances = task.find(logits, words)
    matches, _, _ = task.find(words.logits(rules.outputs(rows)), words)
    may_be_in_entity = 1 - chances[:, 0] >= _VETO
    matches = _only(matches, _count_in(matches, may_be_in_entity) > 0)

    match_tags = _tags_of(matches, len(logits))
    is_sure = whole_chances >= mix.least_chance
    if not mix.has_better_bounds:
        continues_match = np.append((match_tags > 0) & (match_tags % 2 == 0), False)
        cuts_match = continues_match[found.first_word] | continues_match[found.first_word + found.words]
        holds_match = _count_in(found, match_tags > 0) > 0
        is_surer_still = whole_chances >= mix.least_chance**0.25
        is_sure = np.where(holds_match, is_surer_still, is_sure) & ~cuts_match
    tags = _tags_of(_only(found, is_sure), len(logits))
    stands_apart = _count_in(matches, tags > 0) == 0
    tags += _tags_of(_only(matches, stands_apart), len(logits))

    overruled = np.flatnonzero(tags != logits.argmax(axis=1))
    chances = (1 - _OVERRULING) * chances[overruled]
    chances[np.arange(len(overruled)), tags[overruled]] += _OVERRULING
    bounds = offsets_of(np.array([len(row_outputs) for row_outputs in outputs], np.int64))
    by_token = np.concatenate(outputs)
    by_token[bounds[words.row[overruled]] + words.token[overruled]] = np.log(chances + 1e-30)
    return [by_token[start:end] for start, end in pairwise(bounds.tolist())]


def _only(entities: Entities, is_kept: Array) -> Entities:
    return Entities._make(part[is_kept] for part in entities)


def _count_in(entities: Entities, is_counted: Array) -> Array:
    """How many of each entity's words are counted."""
    before = offsets_of(is_counted)
    return before[entities.first_word + entities.words] - before[entities.first_word]


def _tags_of(entities: Entities, words: int) -> Array:
    """The BIO tag of each of so many `words`."""
    tags = np.zeros(words, np.int64)
    beginning = np.repeat(2 * entities.type + 1, entities.words)
    tags[ranges(entities.first_word, entities.words)] = beginning + (positions_within(entities.words) > 0)
    return tags
