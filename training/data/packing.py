"""Packing a batch's sequences side by side into a few lanes of equal width, so that almost no slot is padding."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kg.support.ragged import Array, offsets_of
from training.data.examples import Examples, ModelInput

# Narrower lanes would hold too few sequences to come out even; wider ones cost attention more than they save.
_NARROWEST = 96


class Packed(NamedTuple):
    """The model's inputs, in the order of its arguments. The first six are indexed `[lane, slot]`.

    `sequence` numbers each token's sequence from 1, with 0 for padding. `branch` numbers its branch, with 0 for text,
    and `anchors` has the start and end slot of the mention that the branch hangs from. `text_slots[sequence, i]` is the
    slot, counted through all lanes, of the sequence's `i`th text token, or of its last one if it has fewer.
    """

    input_ids: Array
    token_type_ids: Array
    position_ids: Array
    sequence: Array
    branch: Array
    anchors: Array
    text_slots: Array
    text_length: Array


def pack(sequences: list[ModelInput], multiple: int = 1) -> Packed:
    """Pack into lanes whose width is a multiple of `multiple`."""
    lengths = [len(sequence.ids) for sequence in sequences]
    lanes = sum(lengths) / max(*lengths, _NARROWEST)
    plans = [_fill_lanes(lengths, count) for count in (max(int(lanes), 1), min(int(lanes) + 1, len(lengths)))]
    places, count, width = min(plans, key=lambda plan: plan[1] * plan[2])
    width = -(-width // multiple) * multiple

    ids, types, positions, numbers, branch = np.zeros((5, count, width), np.int64)
    anchors = np.zeros((count, width, 2), np.int64)
    for number, (sequence, (lane, start)) in enumerate(zip(sequences, places, strict=True), 1):
        end = start + len(sequence.ids)
        ids[lane, start:end], types[lane, start:end] = sequence.ids, sequence.types
        positions[lane, start:end], numbers[lane, start:end] = sequence.positions, number
        if sequence.branches is not None:
            branch[lane, start + sequence.text_length : end] = sequence.branches[0]
            anchors[lane, start + sequence.text_length : end] = start + sequence.branches[1:].T
    text_length = np.array([sequence.text_length for sequence in sequences], np.int64)
    first_slots = np.array([lane * width + start for lane, start in places], np.int64)
    text_slots = first_slots[:, None] + np.minimum(np.arange(text_length.max()), text_length[:, None] - 1)
    return Packed(ids, types, positions, numbers, branch, anchors, text_slots, text_length)


def group_by_length(examples: Examples, tokens: int) -> list[Array]:
    """Batches of about `tokens` for inference, in which short examples don't pay for the attention of wide lanes."""
    lengths = examples.lengths()
    order = np.argsort(lengths, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(offsets_of(lengths[order])[:-1] // tokens)) + 1)


def ungroup(examples: Examples, results: Iterable[tuple[Array, Array]]) -> list[Array]:
    """Each example's logits, in order, from each group's indices and logits. Tokens' logits lose their padding."""
    lengths = examples.rows.column("text_length").to_numpy()[examples.row]
    outputs = [np.empty(0)] * len(examples)
    for indices, logits in results:
        for index, row in zip(indices, logits, strict=True):
            outputs[index] = row[: lengths[index]] if row.ndim == 2 else row
    return outputs


def _fill_lanes(lengths: list[int], count: int) -> tuple[list[tuple[int, int]], int, int]:
    """Longest first, each into the emptiest lane. Returns each one's lane and start, `count`, and the width."""
    lanes = [(0, lane) for lane in range(count)]
    places = [(0, 0)] * len(lengths)
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        used, lane = lanes[0]
        places[index] = (lane, used)
        heapq.heapreplace(lanes, (used + lengths[index], lane))
    return places, count, max(lanes)[0]
