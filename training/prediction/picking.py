"""The rows that are most worth labelling: those that the model doubts most, and no two nearly the same."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from kg.entries.grams import grams_of
from kg.support.ragged import Array
from training.prediction.files import Answered

# Texts are compared by the share of their grams that they have in common, as MinHash estimates it.
_NEARLY_THE_SAME, _HASHES = 0.7, 128
_FACTORS = np.random.default_rng(0).integers(1 << 32, size=_HASHES, dtype=np.uint32) | 1
_SPARE = 2  # So many times as many rows are held, since a later row may put out several that are like it.


def pick(answers: Iterable[Answered], count: int) -> list[Answered]:
    """The most doubtful first. Memory doesn't grow with the `answers`."""
    most = _SPARE * count
    held, doubts, signatures, least = dict[int, Answered](), np.empty(0), np.empty((0, _HASHES), np.uint32), -1.0
    for answer in answers:
        if answer.doubt <= least or not (text := " ".join(answer.texts).strip()):
            continue
        signature = _signature(text)
        alike = np.flatnonzero(((signatures == signature).mean(axis=1) >= _NEARLY_THE_SAME) & (doubts >= 0))
        if (doubts[alike] >= answer.doubt).any():
            continue
        doubts[alike] = -1  # A free place.
        if len(doubts) < most and not (doubts < 0).any():
            more = min(len(doubts) + 1, most - len(doubts))
            doubts, signatures = np.append(doubts, [-1] * more), np.pad(signatures, ((0, more), (0, 0)))
        place = int(doubts.argmin())
        held[place], doubts[place], signatures[place] = answer, answer.doubt, signature
        least = doubts.min() if len(doubts) == most else -1
    return [held[place] for place in np.argsort(-doubts, kind="stable")[:count].tolist() if doubts[place] >= 0]


def _signature(text: str) -> Array:
    """Rows of one template differ in their numbers, so all numbers are alike."""
    grams = grams_of(pa.array([re.sub(r"\d+", "0", text)]))[0].astype(np.uint32)
    return ((grams[:, None] + 1) * _FACTORS).min(axis=0, initial=np.iinfo(np.uint32).max)
