"""Packing a batch's sequences side by side into a few lanes of equal width, so that almost no slot is padding."""

import heapq
from collections.abc import Iterable

import numpy as np

from kg.ragged import Array, offsets_of
from training.data.examples import Examples
from training.data.views import ModelInput

# Narrower lanes would hold too few sequences to come out even; wider ones cost attention more than they save.
_NARROWEST = 96
_WIDTH_THAT_DOUBLES_COST = 1000  # Of a slot: in lanes about so wide, attention takes as long as all else.


def pack(sequences: list[ModelInput], multiple: int = 1, side_by_side: bool = True) -> dict[str, Array]:
    """The model's inputs by name, in lanes whose width is a multiple of `multiple`. All but two are `[lane, slot]`.

    `sequence` numbers each token's sequence from 1, with 0 for padding. `text_slots[sequence, i]` is the slot, counted
    through all lanes, of the sequence's `i`th text token, or of its last one if its `text_length` is less. Unless they
    lie `side_by_side`, each sequence has the lane of its own number.
    """
    lengths = [len(sequence.ids) for sequence in sequences]
    plans = [([(lane, 0) for lane in range(len(lengths))], len(lengths), max(lengths))]  # Best for like lengths.
    if side_by_side:
        lanes = sum(lengths) // max(*lengths, _NARROWEST)
        plans += (_fill_lanes(lengths, count) for count in (max(lanes, 1), min(lanes + 1, len(lengths))))
    plans = [(places, count, -(-width // multiple) * multiple) for places, count, width in plans]
    places, count, width = min(plans, key=lambda plan: plan[1] * plan[2] * (_WIDTH_THAT_DOUBLES_COST + plan[2]))
    packed: dict[str, Array] = {}
    for number, (sequence, (lane, start)) in enumerate(zip(sequences, places, strict=True), 1):
        named = {"input_ids": sequence.ids, "token_type_ids": sequence.types, "position_ids": sequence.positions}
        moved = {name: start + at for name, at in sequence.places.items()}
        for name, values in {**named, "sequence": np.array(number), **sequence.values, **moved}.items():
            if name not in packed:
                packed[name] = np.zeros((count, width, *values.shape[1:]), np.int64)
            packed[name][lane, start : start + len(sequence.ids)] = values
    text_length = np.array([sequence.text_length for sequence in sequences], np.int64)
    first_slots = np.array([lane * width + start for lane, start in places], np.int64)
    text_slots = first_slots[:, None] + np.minimum(np.arange(text_length.max()), text_length[:, None] - 1)
    return {**packed, "text_slots": text_slots, "text_length": text_length}


def cuts_by_length(lengths: Array, least_saving: int) -> list[int]:
    """Where to cut ascending `lengths` into batches that are padded apart. Each cut saves `least_saving` slots."""
    saved = np.arange(1, len(lengths) + 1) * (lengths[-1] - lengths)
    if saved.max() < least_saving:
        return []
    cut = int(saved.argmax()) + 1
    before, after = (cuts_by_length(side, least_saving) for side in (lengths[:cut], lengths[cut:]))
    return [*before, cut, *(cut + later for later in after)]


def group_by_length(examples: Examples, tokens: int) -> list[Array]:
    """Batches of about `tokens` for inference, in which short examples don't pay for the attention of wide lanes."""
    lengths = examples.lengths()
    order = np.argsort(lengths, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(offsets_of(lengths[order])[:-1] // tokens)) + 1)


def ungroup(examples: Examples, results: Iterable[tuple[Array, Array]]) -> list[Array]:
    """Each row's logits, in order, from each group's indices and logits. Tokens' logits lose their padding."""
    lengths = examples.text_lengths
    outputs = [np.empty(0)] * len(examples)
    for indices, logits in results:
        for index, row in zip(indices, logits, strict=True):
            outputs[index] = row[: lengths[index]] if row.ndim == 2 else row
    return examples.by_row(outputs)


def _fill_lanes(lengths: list[int], count: int) -> tuple[list[tuple[int, int]], int, int]:
    """Longest first, each into the emptiest lane. Returns each one's lane and start, `count`, and the width."""
    lanes = [(0, lane) for lane in range(count)]
    places = [(0, 0)] * len(lengths)
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        used, lane = lanes[0]
        places[index] = (lane, used)
        heapq.heapreplace(lanes, (used + lengths[index], lane))
    return places, count, max(lanes)[0]
