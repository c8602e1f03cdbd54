"""Laying out a row's tokens: its text or pair in the tokenizer's template, then each fact and a full stop."""

from typing import NamedTuple

import numpy as np

from kg.linking import Mentions
from kg.selecting import Chosen
from kg.support.kernels import kernel
from kg.support.ragged import Array
from pipeline.tokenizer.template import Template
from pipeline.tokenizer.wordpiece import Tokens

# What `assemble` reports of each fact. The first three place its mention in the text, the rest are token positions.
FACT_FIELDS = (
    "field",
    "start",
    "end",
    "mention_start",
    "mention_end",
    "predicate_start",
    "object_start",
    "object_end",
)


class FactTokens(NamedTuple):
    """The tokens of `Facts.cells`, followed by those of the full stops. Fact `f` ends with cell `stop_cell[f]`."""

    ids: Array
    offsets: Array
    subject_cell: Array
    stop_cell: Array

    def lengths(self) -> Array:
        sizes = np.diff(self.offsets)
        cells = sizes[: 3 * len(self.subject_cell)]
        return sizes[self.subject_cell] + cells[1::3] + cells[2::3] + sizes[self.stop_cell]


def truncate(lengths: Array, room: int) -> Array:
    """The tokens that each text keeps, from `lengths[row, field]`: the longer text is cut first, as tokenizers does."""
    if lengths.shape[1] == 1:
        return np.minimum(lengths, room)
    a, b = lengths.T
    shorter = np.minimum(np.minimum(a, b), room // 2)
    longer = np.minimum(np.maximum(a, b), room - shorter)
    return np.column_stack([np.where(a > b, longer, shorter), np.where(a > b, shorter, longer)])


@kernel
def _copy(source: Array, start: int, end: int, target: Array, at: int) -> int:
    for i in range(end - start):
        target[np.uint64(at + i)] = source[np.uint64(start + i)]
    return at + end - start


@kernel
def assemble(
    text_offsets: Array,
    tokens: Tokens,
    kept: Array,
    template: Template,
    mentions: Mentions,
    chosen: Chosen,
    facts: FactTokens,
    ids: Array,
    types: Array,
    spans: Array,
) -> Array:
    """Fill `ids`, `types` and `spans` (a row for each of `FACT_FIELDS`), and return the rows' offsets.

    Text `row * fields + field` starts at code point `text_offsets[…]`, and keeps `kept[row, field]` of its `tokens`.
    """
    rows, fields = kept.shape
    offsets = np.zeros(rows + 1, np.int32)
    at = 0
    for row in range(rows):
        origin, first_text = at, row * fields
        ids[at], types[at] = template.first, 0
        at += 1
        type_id = 0
        for field in range(fields):
            start, first = at, tokens.offsets[first_text + field]
            at = _copy(tokens.ids, first, first + kept[row, field], ids, at)
            if field + 1 < fields:
                at = _copy(template.between, 0, len(template.between), ids, at)
            else:
                ids[at] = template.last
                at += 1
            type_id = template.second_type if field else 0
            for i in range(start, at):
                types[i] = type_id
        text_end = at
        for entry in range(chosen.offsets[row], chosen.offsets[row + 1]):
            start, end = mentions.start[chosen.mention[entry]], mentions.end[chosen.mention[entry]]
            field = 1 if fields == 2 and start >= text_offsets[first_text + 1] else 0
            text = first_text + field
            first = tokens.offsets[text]
            # A token seldom lies beyond the code point of the same number: search back from it.
            last = first + kept[row, field]
            low = min(first + start - text_offsets[text], last)
            while low > first and tokens.ends[low - 1] > start:
                low -= 1
            while low < last and tokens.ends[low] <= start:
                low += 1
            high = low
            while high < last and tokens.starts[high] < end:
                high += 1
            shift = 1 + field * (kept[row, 0] + len(template.between)) - first
            spans[0, entry], spans[1, entry] = field, start - text_offsets[text]
            spans[2, entry], spans[3, entry], spans[4, entry] = end - text_offsets[text], low + shift, high + shift
            fact = chosen.fact[entry]
            for part, cell in enumerate((facts.subject_cell[fact], 3 * fact + 1, 3 * fact + 2)):
                at = _copy(facts.ids, facts.offsets[cell], facts.offsets[cell + 1], ids, at)
                spans[5 + part, entry] = at - origin
            stop = facts.stop_cell[fact]
            at = _copy(facts.ids, facts.offsets[stop], facts.offsets[stop + 1], ids, at)
        for i in range(text_end, at):
            types[i] = template.second_type - type_id
        offsets[row + 1] = at
    return offsets
