"""Tagging by rules: a name of such a kind, and at least so long, is an entity of such a type."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kg.ragged import Array, offsets_of, positions_within, ranges
from training.graph_model.matches import NameMatches, longest_in, matches_in, numbered_kinds, types_by_place
from training.tasks.ner import Ner

# In characters. In a noisy list it is mostly the short names that are also ordinary words.
_LEAST_LENGTHS = np.array([0, 3, 4, 6])
# A match raises F1 if it is right more often than half of that F1. The graph's alone is seldom over two thirds.
WORTH_TAGGING = 1 / 3
_LEAST_RIGHT = 2  # Matches, for a rule.
_MOST_RULES = 64
_PRICE_OF_A_LENGTH = 1.0  # In right matches. It keeps a few labelled rows from making up a limit.
_CERTAIN = 1 - 1e-7  # A probability.
_OVERRULING = 8.0  # A lead in logits.
# In the loss of an encoder that learns from rules, since many of those words are names that the graph lacks.
WEIGHT_OF_OTHER_WORDS = 0.6


class Rule(NamedTuple):
    kind: str
    least_length: int
    label: str
    precision: float  # On the labelled rows. It is 1 for a rule that the user gave.

    def describe(self) -> str:
        text = f"{self.kind} → {self.label}"
        if self.least_length:
            text += f", from {self.least_length} characters"
        if self.precision < 1:
            text += f" ({self.precision:.0%} right)"
        return text


class Rules:
    """The first rule that fits a name gives its type. Of the names that have one, the leftmost longest are tagged."""

    def __init__(self, labels: list[str], source: str, rules: Sequence[Sequence[Any]]) -> None:
        self.labels = labels
        self.source = source
        self.rules = [Rule(*rule) for rule in rules]
        self.kinds = [rule.kind for rule in self.rules]
        self.label_numbers = np.array([labels.index(rule.label) for rule in self.rules], np.int64)

    @staticmethod
    def given(labels: list[str], source: str, kind_labels: dict[str, str]) -> "Rules":
        return Rules(labels, source, [Rule(kind, 0, label, 1.0) for kind, label in kind_labels.items()])

    @staticmethod
    def fit(labels: list[str], source: str, rows: pa.RecordBatch, least_precision: float = WORTH_TAGGING) -> "Rules":
        """Learn rules from labelled rows. Each next one gains most on the names that are left, until none gains."""
        matches = longest_in(rows, source)
        # Beside "type: drug", "type" makes no rule: it would also fit the names of every type that these rows lack.
        seen = set(matches.kinds.flatten().to_pylist())
        predicates = {kind.partition(": ")[0] for kind in seen if ": " in kind}
        kinds = sorted(seen - predicates, reverse=True)
        # These four arrays have an item for each pair of a match and one of its kinds.
        match, kind = numbered_kinds(matches.kinds, kinds)
        truth = _true_labels(matches, rows, labels)[match]
        lengths = matches.end - matches.start
        band = np.searchsorted(_LEAST_LENGTHS, lengths[match], side="right") - 1
        rules: list[Rule] = []
        while len(match) and len(rules) < _MOST_RULES:
            counts = np.zeros((len(kinds), len(_LEAST_LENGTHS), len(labels) + 1))  # The last is for no entity.
            np.add.at(counts, (kind, band, truth), 1)
            counts = counts[:, ::-1].cumsum(axis=1)[:, ::-1]  # Each band now counts the longer names too.
            right = counts[..., :-1]
            found = counts.sum(axis=2, keepdims=True)
            gains = right - least_precision * (found + 1) - _PRICE_OF_A_LENGTH * (_LEAST_LENGTHS > 0)[:, None]
            gains[right < _LEAST_RIGHT] = 0
            if gains.max() <= 0:
                break
            best, least, label = np.unravel_index(gains.argmax(), gains.shape)
            precision = round(float(right[best, least, label] / (found[best, least, 0] + 1)), 4)
            rules.append(Rule(kinds[best], int(_LEAST_LENGTHS[least]), labels[label], precision))
            ruled = match[(kind == best) & (band >= least)]
            is_left = (kind != best) & ~np.isin(match, ruled)
            match, kind, truth, band = (array[is_left] for array in (match, kind, truth, band))
        return Rules(labels, source, rules)

    def state(self) -> dict[str, Any]:
        return {"source": self.source, "rules": self.rules}

    def describe(self) -> list[str]:
        return [rule.describe() for rule in self.rules]

    def rule_of(self, kinds: pa.Array, lengths: Array) -> Array:
        """For each name, the number of the first rule that fits it, or -1."""
        name, rule = numbered_kinds(kinds, self.kinds)
        least_lengths = np.array([least_length for _, least_length, _, _ in self.rules], np.int64)
        fits = lengths[name] >= least_lengths[rule]
        first = np.full(len(lengths), len(self.rules))
        np.minimum.at(first, name[fits], rule[fits])
        return np.where(first < len(self.rules), first, -1)

    def entities(self, rows: pa.RecordBatch) -> tuple[NameMatches, Array]:
        """The names that are tagged, and the rule of each."""
        matches = matches_in(rows, self.source)
        rule = self.rule_of(matches.kinds, matches.end - matches.start)
        ruled = np.flatnonzero(rule >= 0)
        tagged = ruled[matches.only(ruled).longest()]
        return matches.only(tagged), rule[tagged]

    def outputs(self, rows: pa.RecordBatch) -> list[Array]:
        return _by_row(self._logits(rows), rows)

    def added_to(self, outputs: list[Array], rows: pa.RecordBatch, weight: float) -> list[Array]:
        """The rules' entities, and then those of an encoder that has learnt from them, where they stand apart.

        One that touches a rule's entity is nearly always the rest of a longer name, and wrong by itself.
        """
        votes = self._logits(rows)
        logits = np.concatenate(outputs) + weight * votes
        logits[:, 0] -= np.log(WEIGHT_OF_OTHER_WORDS)
        row, token = Ner(self.labels).first_tokens(rows)
        words = offsets_of(rows["text_length"].to_numpy())[row] + token
        is_ruled = votes[words].any(axis=1)
        is_outside = logits[words].argmax(axis=1) == 0
        stretch = np.cumsum(is_outside | (np.diff(row, prepend=-1) != 0))
        touching = words[np.isin(stretch, stretch[is_ruled]) & ~is_ruled & ~is_outside]
        logits[touching, 0] = logits[touching].max(axis=1) + _OVERRULING
        return _by_row(logits, rows)

    def _logits(self, rows: pa.RecordBatch) -> Array:
        """The logits of all tokens. An entity's tags get its rule's precision. Zeros, as elsewhere, read as O."""
        tags = 1 + 2 * len(self.labels)
        precisions = np.minimum([rule.precision for rule in self.rules], _CERTAIN)
        rule_logits = np.log(precisions / (1 - precisions) * (tags - 1))
        matches, match_rule = self.entities(rows)
        row_starts = offsets_of(rows["text_length"].to_numpy())
        sizes = matches.end_token - matches.first_token
        token = ranges(row_starts[matches.row] + matches.first_token, sizes)
        token_rule = np.repeat(match_rule, sizes)
        tag = 2 * self.label_numbers[token_rule] + 1 + (positions_within(sizes) > 0)
        logits = np.zeros((row_starts[-1], tags), np.float32)
        logits[token, tag] = rule_logits[token_rule]
        return logits


def _by_row(logits: Array, rows: pa.RecordBatch) -> list[Array]:
    bounds = offsets_of(rows["text_length"].to_numpy()).tolist()
    return [logits[start:end] for start, end in pairwise(bounds)]


def _true_labels(matches: NameMatches, rows: pa.RecordBatch, labels: list[str]) -> Array:
    """The number of the label of the span that each match is, or one past the last."""
    number_at = {place: labels.index(type_) for place, type_ in types_by_place(rows).items()}
    return np.array([number_at.get(place, len(labels)) for place in matches.places()], np.int64)
