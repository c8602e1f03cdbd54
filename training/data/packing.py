"""Packing a batch's sequences side by side into a few lanes of equal width, so that almost no slot is padding."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kg.ragged import Array, offsets_of
from training.data.examples import Examples
from training.data.views import ModelInput

# Narrower lanes would hold too few sequences to come out even; wider ones cost attention more than they save.
_NARROWEST = 96
# In lanes about this wide, attention takes as long as all else, and so doubles what a slot costs.
_WIDTH_THAT_DOUBLES_COST = 1000


class _Layout(NamedTuple):
    places: list[tuple[int, int]]  # Each sequence's lane, and its first slot there.
    lanes: int
    width: int

    def rounded_up(self, multiple: int) -> "_Layout":
        return self._replace(width=-(-self.width // multiple) * multiple)

    def cost(self) -> int:
        return self.lanes * self.width * (_WIDTH_THAT_DOUBLES_COST + self.width)


def pack(sequences: list[ModelInput], multiple: int = 1, side_by_side: bool = True) -> dict[str, Array]:
    """The model's inputs by name, in lanes whose width is a multiple of `multiple`. All but two are `[lane, slot]`.

    `sequence` numbers each token's sequence from 1, with 0 for padding. `text_slots[sequence, i]` is the slot, counted
    through all lanes, of the sequence's `i`th text token, or of its last one if its `text_length` is less. Unless they
    lie `side_by_side`, each sequence has the lane of its own number.
    """
    lengths = [len(sequence.ids) for sequence in sequences]
    places, lanes, width = _cheapest_layout(lengths, multiple, side_by_side)
    packed: dict[str, Array] = {}
    for number, (sequence, (lane, start)) in enumerate(zip(sequences, places, strict=True), 1):
        inputs = {
            "input_ids": sequence.ids,
            "token_type_ids": sequence.types,
            "position_ids": sequence.positions,
            "sequence": np.array(number),
            **sequence.values,
        }
        for name, tokens in sequence.places.items():
            inputs[name] = start + tokens
        for name, values in inputs.items():
            if name not in packed:
                packed[name] = np.zeros((lanes, width, *values.shape[1:]), np.int64)
            packed[name][lane, start : start + len(sequence.ids)] = values

    text_length = np.array([sequence.text_length for sequence in sequences], np.int64)
    first_slots = np.array([lane * width + start for lane, start in places], np.int64)
    text_tokens = np.minimum(np.arange(text_length.max()), text_length[:, None] - 1)
    return {**packed, "text_slots": first_slots[:, None] + text_tokens, "text_length": text_length}


def _cheapest_layout(lengths: list[int], multiple: int, side_by_side: bool) -> _Layout:
    # A lane for each sequence is best where their lengths are alike.
    places = [(lane, 0) for lane in range(len(lengths))]
    layouts = [_Layout(places, len(lengths), max(lengths))]
    if side_by_side:
        full_lanes = sum(lengths) // max(*lengths, _NARROWEST)
        layouts.append(_fill_lanes(lengths, max(full_lanes, 1)))
        layouts.append(_fill_lanes(lengths, min(full_lanes + 1, len(lengths))))
    return min((layout.rounded_up(multiple) for layout in layouts), key=_Layout.cost)


def _fill_lanes(lengths: list[int], lanes: int) -> _Layout:
    """Put the longest sequence first, and each into the emptiest lane."""
    heap = [(0, lane) for lane in range(lanes)]
    places = [(0, 0)] * len(lengths)
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        used, lane = heap[0]
        places[index] = (lane, used)
        heapq.heapreplace(heap, (used + lengths[index], lane))
    width, _ = max(heap)
    return _Layout(places, lanes, width)


def cuts_by_length(lengths: Array, least_saving: int) -> list[int]:
    """Where to cut ascending `lengths` into batches that are padded apart. Each cut saves `least_saving` slots."""
    saved = np.arange(1, len(lengths) + 1) * (lengths[-1] - lengths)
    if saved.max() < least_saving:
        return []
    cut = int(saved.argmax()) + 1
    earlier_cuts = cuts_by_length(lengths[:cut], least_saving)
    later_cuts = [cut + later for later in cuts_by_length(lengths[cut:], least_saving)]
    return [*earlier_cuts, cut, *later_cuts]


def group_by_length(examples: Examples, tokens: int) -> list[Array]:
    """Batches of about `tokens` for inference, in which short examples don't pay for the attention of wide lanes."""
    lengths = examples.lengths()
    order = np.argsort(lengths, kind="stable")
    group = offsets_of(lengths[order])[:-1] // tokens
    return np.split(order, np.flatnonzero(np.diff(group)) + 1)


def ungroup(examples: Examples, results: Iterable[tuple[Array, Array]]) -> list[Array]:
    """Each row's logits, in order, from each group's indices and logits. Tokens' logits lose their padding."""
    lengths = examples.text_lengths
    outputs = [np.empty(0)] * len(examples)
    for indices, logits in results:
        for index, output in zip(indices, logits, strict=True):
            outputs[index] = output[: lengths[index]] if output.ndim == 2 else output
    return examples.by_row(outputs)
