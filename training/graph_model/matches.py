"""The graph's names in some rows, with their kinds, from the rows' marks or else from their facts."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array, owners_of

# What a model with no encoder may answer from, and the columns of a shard that each needs. The first two give matches.
MARKS = "marks"
FACTS = "facts"
LINKS = "links"
OVERLAP = "overlap"
_PLACE = ("field", "start", "end", "mention_start", "mention_end")
COLUMNS = {
    MARKS: (MARKS,),
    LINKS: (LINKS,),
    OVERLAP: (),
    FACTS: tuple(f"facts.list.element.{name}" for name in (*_PLACE, "predicate", "object")),
}


class NameMatches(NamedTuple):
    """Matches in text order, and longest first at each place. `kinds` has a list for each."""

    row: Array
    field: Array
    start: Array
    end: Array
    first_token: Array
    end_token: Array
    kinds: pa.Array

    def only(self, indices: Array) -> "NameMatches":
        places = (column[indices] for column in self[:-1])
        return NameMatches._make([*places, self.kinds.take(indices)])

    def places(self) -> Iterator[tuple[int, int, int]]:
        """The row, start and end of each."""
        return zip(self.row.tolist(), self.start.tolist(), self.end.tolist(), strict=True)

    def longest(self) -> Array:
        """The indices of the leftmost longest ones, which don't overlap."""
        text_start = (2 * self.row + self.field) << 32  # As if all texts stood in one line, far apart.
        starts = (text_start + self.start).tolist()
        ends = (text_start + self.end).tolist()
        kept = []
        reached = -1
        for index, start in enumerate(starts):
            if start >= reached:
                kept.append(index)
                reached = ends[index]
        return np.array(kept, np.int64)

    def commonest_kinds(self) -> list[tuple[str, int]]:
        """The kinds, with how many matches have each. A predicate alone, which says little, is left out."""
        counts = Counter(self.kinds.flatten().to_pylist())
        return [(kind, count) for kind, count in counts.most_common() if ": " in kind]


def matches_in(rows: pa.RecordBatch, source: str) -> NameMatches:
    items = rows[source].flatten()
    places = [_owners(rows[source])]
    places += [items.field(name).to_numpy().astype(np.int64) for name in _PLACE]
    if source == MARKS:
        return NameMatches._make([*places, items.field("kinds")])

    # The facts of one mention make one match.
    row, field, start, end = places[:4]
    order = np.lexsort((-end, start, field, row))
    is_new_mention = np.diff(np.array(places)[:4, order], prepend=-1).any(axis=0)
    firsts = np.flatnonzero(is_new_mention)
    kinds = pc.binary_join_element_wise(items.field("predicate"), items.field("object"), ": ").take(order)
    kind_lists = pa.ListArray.from_arrays(np.append(firsts, len(order)).astype(np.int32), kinds)
    return NameMatches._make([*(column[order[firsts]] for column in places), kind_lists])


def longest_in(rows: pa.RecordBatch, source: str) -> NameMatches:
    matches = matches_in(rows, source)
    return matches.only(matches.longest())


def numbered_kinds(lists: pa.Array, known: list[str]) -> tuple[Array, Array]:
    """Pairs of a list's index, and the number of a `known` kind that is in it."""
    numbers = pc.index_in(lists.flatten(), pa.array(known, pa.string()))
    numbers = numbers.fill_null(-1).to_numpy().astype(np.int64)
    is_known = numbers >= 0
    return _owners(lists)[is_known], numbers[is_known]


def types_by_place(rows: pa.RecordBatch) -> dict[tuple[int, int, int], str]:
    """The type of each labelled span, by its row, start and end."""
    type_at = {}
    for row, spans in enumerate(rows["label"].to_pylist()):
        for span in spans:
            type_at[row, span["start"], span["end"]] = span["type"]
    return type_at


def _owners(lists: pa.Array) -> Array:
    """For each item of the flattened `lists`, the index of its list."""
    return owners_of(lists.value_lengths().fill_null(0).to_numpy())
