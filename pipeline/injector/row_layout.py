"""Laying out a row's tokens: its text or pair in the tokenizer's template, then each fact and a full stop."""

from typing import NamedTuple

import numpy as np

from kg.kernels import kernel, prefetch
from kg.linking import Mentions
from kg.ragged import Array
from kg.selecting import Chosen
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
STOPS = 2
_AHEAD = 6  # Facts, for prefetching.
_FAR = 512  # Tokens.


class FactTokens(NamedTuple):
    """The tokens of the full stops, and then of `Facts.cells`. Fact `f` ends with the stop `stop_cell[f]`."""

    ids: Array
    offsets: Array
    subject_cell: Array
    stop_cell: Array

    def lengths(self) -> Array:
        sizes = np.diff(self.offsets)
        return sizes[STOPS + self.subject_cell] + sizes[STOPS + 1 :: 3] + sizes[STOPS + 2 :: 3] + sizes[self.stop_cell]

    def joined(self, other: "FactTokens") -> "FactTokens":
        start = other.offsets[STOPS]
        return FactTokens(
            np.append(self.ids, other.ids[start:]),
            np.append(self.offsets, other.offsets[STOPS + 1 :] - start + len(self.ids)),
            np.append(self.subject_cell, other.subject_cell + 3 * len(self.subject_cell)),
            np.append(self.stop_cell, other.stop_cell),
        )


def truncate(lengths: Array, room: int) -> Array:
    """The tokens that each text keeps, from `lengths[row, field]`: the longer text is cut first, as tokenizers does."""
    if lengths.shape[1] == 1:
        return np.minimum(lengths, room)
    a, b = lengths.T
    shorter = np.minimum(np.minimum(a, b), room // 2)
    longer = np.minimum(np.maximum(a, b), room - shorter)
    return np.column_stack([np.where(a > b, longer, shorter), np.where(a > b, shorter, longer)])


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
    """Fill `ids`, the zeroed `types` and `spans` (a row for each of `FACT_FIELDS`); return the rows' offsets.

    Text `row * fields + field` starts at code point `text_offsets[…]`, and keeps `kept[row, field]` of its `tokens`.
    """
    # Unpacked, and with no calls, since numba would count references to each array in the innermost loops.
    (token_ids, token_starts, token_ends, token_offsets), (mention_starts, mention_ends) = tokens, mentions[:2]
    (entries, entry_mention, entry_fact), (cell_ids, cells, subject_cell, stop_cell) = chosen[:3], facts
    (first_id, between, last_id, second_type), (rows, fields) = template, kept.shape
    offsets, at, last_entry = np.zeros(rows + 1, np.int32), 0, len(entry_fact) - 1
    for row in range(rows):
        origin, first_text = at, row * fields
        ids[at] = first_id
        second = at = at + 1
        for field in range(fields):
            second, first = at, token_offsets[first_text + field]
            for i in range(kept[row, field]):
                ids[np.uint64(at + i)] = token_ids[np.uint64(first + i)]
            at += kept[row, field]
            for i in range(len(between) if field + 1 < fields else 1):
                ids[at] = between[i] if field + 1 < fields else last_id
                at += 1
        text_end = at
        for entry in range(entries[row], entries[row + 1]):
            later, sooner = entry_fact[min(entry + 2 * _AHEAD, last_entry)], entry_fact[min(entry + _AHEAD, last_entry)]
            prefetch(cells, STOPS + 3 * later + 1)
            prefetch(subject_cell, later)
            prefetch(stop_cell, later)
            prefetch(cell_ids, cells[STOPS + 3 * sooner + 1])
            prefetch(cell_ids, cells[STOPS + subject_cell[sooner]])
            start, end = mention_starts[entry_mention[entry]], mention_ends[entry_mention[entry]]
            field = 1 if fields == 2 and start >= text_offsets[first_text + 1] else 0
            text = first_text + field
            first = token_offsets[text]
            # A token seldom lies beyond the code point of the same number: search back from it.
            last = first + kept[row, field]
            low = min(first + start - text_offsets[text], last)
            if low - first > _FAR:
                low = first + np.searchsorted(token_ends[first:last], start, side="right")
            while low > first and token_ends[low - 1] > start:
                low -= 1
            while low < last and token_ends[low] <= start:
                low += 1
            high = low
            while high < last and token_starts[high] < end:
                high += 1
            shift = 1 + field * (kept[row, 0] + len(between)) - first
            spans[0, entry], spans[1, entry] = field, start - text_offsets[text]
            spans[2, entry], spans[3, entry], spans[4, entry] = end - text_offsets[text], low + shift, high + shift
            fact = entry_fact[entry]
            for part in range(4):
                cell = stop_cell[fact] if part == 3 else STOPS + (3 * fact + part if part else subject_cell[fact])
                for i in range(cells[cell], cells[cell + 1]):
                    ids[np.uint64(at)] = cell_ids[np.uint64(i)]
                    at += 1
                if part < 3:
                    spans[5 + part, entry] = at - origin
        # The types are zero but for a pair's second text, or for a single text's facts.
        for i in range(second if fields == 2 else text_end, text_end if fields == 2 else at):
            types[np.uint64(i)] = second_type
        offsets[row + 1] = at
    return offsets
