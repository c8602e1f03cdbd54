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
_STOPS = 2  # There is a Latin full stop and a Han one.
_AHEAD = 6  # Tokens are prefetched this many facts ahead.
_FAR = 512  # A mention that may be more tokens than this into its text is found by bisection.


class FactTokens(NamedTuple):
    """The tokens of the full stops, and then of `Facts.cells`. Fact `f` ends with the stop `stop_cell[f]`."""

    ids: Array
    offsets: Array
    subject_cell: Array
    stop_cell: Array

    def lengths(self) -> Array:
        """The number of tokens in each fact, with its full stop."""
        sizes = np.diff(self.offsets)
        cell_sizes = sizes[_STOPS:]
        return cell_sizes[self.subject_cell] + cell_sizes[1::3] + cell_sizes[2::3] + sizes[self.stop_cell]

    def joined(self, other: "FactTokens") -> "FactTokens":
        start = other.offsets[_STOPS]
        return FactTokens(
            ids=np.append(self.ids, other.ids[start:]),
            offsets=np.append(self.offsets, other.offsets[_STOPS + 1 :] - start + len(self.ids)),
            subject_cell=np.append(self.subject_cell, other.subject_cell + 3 * len(self.subject_cell)),
            stop_cell=np.append(self.stop_cell, other.stop_cell),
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
    # The tuples are unpacked, and no kernel is called, or numba would count references in the innermost loops.
    token_ids, token_starts, token_ends, token_offsets = tokens
    mention_starts, mention_ends = mentions[:2]
    chosen_offsets, chosen_mention, chosen_fact = chosen[:3]
    cell_ids, cell_offsets, subject_cell, stop_cell = facts
    first_id, between, last_id, second_type = template
    rows, fields = kept.shape
    last_choice = len(chosen_fact) - 1
    offsets = np.zeros(rows + 1, np.int32)
    at = 0
    for row in range(rows):
        # Write the text or the pair.
        row_start = at
        first_text = row * fields
        ids[at] = first_id
        at += 1
        last_text_start = at
        for field in range(fields):
            last_text_start = at
            first = token_offsets[first_text + field]
            for i in range(kept[row, field]):
                ids[np.uint64(at + i)] = token_ids[np.uint64(first + i)]
            at += kept[row, field]
            has_next_text = field + 1 < fields
            special_tokens = len(between) if has_next_text else 1
            for i in range(special_tokens):
                ids[at] = between[i] if has_next_text else last_id
                at += 1
        text_end = at

        for choice in range(chosen_offsets[row], chosen_offsets[row + 1]):
            # The offsets say where a fact's ids are, so they are prefetched twice as far ahead.
            far_fact = chosen_fact[min(choice + 2 * _AHEAD, last_choice)]
            near_fact = chosen_fact[min(choice + _AHEAD, last_choice)]
            prefetch(cell_offsets, _STOPS + 3 * far_fact + 1)
            prefetch(subject_cell, far_fact)
            prefetch(stop_cell, far_fact)
            prefetch(cell_ids, cell_offsets[_STOPS + 3 * near_fact + 1])
            prefetch(cell_ids, cell_offsets[_STOPS + subject_cell[near_fact]])

            # Find the mention's tokens, from `low` to `high`.
            start = mention_starts[chosen_mention[choice]]
            end = mention_ends[chosen_mention[choice]]
            field = 1 if fields == 2 and start >= text_offsets[first_text + 1] else 0
            origin = text_offsets[first_text + field]
            first = token_offsets[first_text + field]
            last = first + kept[row, field]
            # A token seldom lies beyond the code point of the same number: search back from it.
            low = min(first + start - origin, last)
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
            spans[0, choice] = field
            spans[1, choice] = start - origin
            spans[2, choice] = end - origin
            spans[3, choice] = low + shift
            spans[4, choice] = high + shift

            # Write the subject, the predicate, the object and the full stop.
            fact = chosen_fact[choice]
            for part in range(4):
                if part == 0:
                    cell = _STOPS + subject_cell[fact]
                elif part < 3:
                    cell = _STOPS + 3 * fact + part
                else:
                    cell = stop_cell[fact]
                for i in range(cell_offsets[cell], cell_offsets[cell + 1]):
                    ids[np.uint64(at)] = cell_ids[np.uint64(i)]
                    at += 1
                if part < 3:
                    spans[5 + part, choice] = at - row_start

        # The types are zero but for a pair's second text, or for a single text's facts.
        if fields == 2:
            second_start = last_text_start
            second_end = text_end
        else:
            second_start = text_end
            second_end = at
        for i in range(second_start, second_end):
            types[np.uint64(i)] = second_type
        offsets[row + 1] = at
    return offsets
