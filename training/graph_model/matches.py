"""The graph's names in some rows, with their kinds, from the rows' marks or else from their facts."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array

MARKS, FACTS = "marks", "facts"
_PLACE = ("field", "start", "end", "mention_start", "mention_end")
COLUMNS = {MARKS: (MARKS,), FACTS: tuple(f"facts.list.element.{name}" for name in (*_PLACE, "predicate", "object"))}


class NameMatches(NamedTuple):
    """In text order, and longest first at each place. `kinds` has a list for each."""

    row: Array
    field: Array
    start: Array
    end: Array
    first_token: Array
    end_token: Array
    kinds: pa.Array

    def only(self, indices: Array) -> "NameMatches":
        places = (part[indices] for part in self[:-1])
        return NameMatches._make([*places, self.kinds.take(indices)])

    def longest(self) -> Array:
        """The indices of the leftmost longest ones, which don't overlap."""
        text, kept, reached = (2 * self.row + self.field) << 32, [], -1
        for index, (start, end) in enumerate(
            zip((text + self.start).tolist(), (text + self.end).tolist(), strict=True)
        ):
            if start >= reached:
                kept.append(index)
                reached = end
        return np.array(kept, np.int64)

    def commonest_kinds(self) -> list[tuple[str, int]]:
        """With how many matches have each. A predicate alone, which says little, is left out."""
        counts = Counter(self.kinds.flatten().to_pylist())
        return sorted(((kind, count) for kind, count in counts.items() if ": " in kind), key=lambda item: -item[1])


def numbered_kinds(lists: pa.Array, known: list[str]) -> tuple[Array, Array]:
    """Pairs of a list's index, and the number of a `known` kind that is in it."""
    numbers = pc.index_in(lists.flatten(), pa.array(known, pa.string())).fill_null(-1).to_numpy().astype(np.int64)
    return _owners(lists)[numbers >= 0], numbers[numbers >= 0]


def matches_in(rows: pa.RecordBatch, source: str) -> NameMatches:
    row, items = _owners(rows[source]), rows[source].flatten()
    places = [row, *(items.field(name).to_numpy().astype(np.int64) for name in _PLACE)]
    if source == MARKS:
        return NameMatches._make([*places, items.field("kinds")])
    # The facts of one mention make one match.
    _, field, start, end = places[:4]
    order = np.lexsort((-end, start, field, row))
    firsts = np.flatnonzero(np.diff(np.array(places)[:4, order], prepend=-1).any(axis=0))
    kinds = pc.binary_join_element_wise(items.field("predicate"), items.field("object"), ": ").take(order)
    lists = pa.ListArray.from_arrays(np.append(firsts, len(order)).astype(np.int32), kinds)
    return NameMatches._make([*(part[order[firsts]] for part in places), lists])


def longest_in(rows: pa.RecordBatch, source: str) -> NameMatches:
    matches = matches_in(rows, source)
    return matches.only(matches.longest())


def _owners(lists: pa.Array) -> Array:
    return np.repeat(np.arange(len(lists)), lists.value_lengths().fill_null(0).to_numpy())
