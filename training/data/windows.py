"""A tagger's rows hold their whole text. One that is longer than the model reads is shown in overlapping windows.

Finding, among a long text's many spans, the few that touch a stretch of it.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from kg.ragged import Array, offsets_of, positions_within, ranges
from pipeline.shards import FACT_SPANS
from training.data.logits import COLUMN


class SpanIndex:
    """The spans may come in any order, and may nest."""

    def __init__(self, starts: Array, ends: Array) -> None:
        self._order = np.argsort(starts, kind="stable")
        self._starts, self._ends = starts[self._order], ends[self._order]
        self._furthest_end = np.maximum.accumulate(self._ends)

    def overlapping(self, low: int, high: int) -> Array:
        """The indices, ascending, of the spans that start before `high` and end after `low`."""
        number = self._starts.dtype.type  # For a Python int, searchsorted would convert the whole array.
        near = slice(self._furthest_end.searchsorted(number(low), "right"), self._starts.searchsorted(number(high)))
        return np.sort(self._order[near][self._ends[near] > low])


_STRIDE = 0.75  # Of a window, at most. So a token has an eighth of one on either side, in some window.
_TEXT_SHARE = 0.75  # Of a window that shows facts too.
_LEAST_TOKENS_TO_KEEP = 4096  # A shorter row is indexed again for each window, which is as quick and holds no memory.
_CHARACTERS_IN_A_BLOCK = 256


def text_room(max_length: int, shows_facts: bool) -> int:
    return max(int((max_length - 2) * (_TEXT_SHARE if shows_facts else 1)), 1)


def plan(tokens: Array, is_long: Array, size: int) -> tuple[Array, Array]:
    """Each window's row, and its first token within the row's text, evenly spaced; -1 for a row that is whole."""
    spare = (tokens - size) * is_long
    counts = 1 + -(-spare // max(int(size * _STRIDE), 1))
    row = np.repeat(np.arange(len(tokens)), counts)
    starts = spare[row] * positions_within(counts) // np.maximum(counts[row] - 1, 1)
    return row, np.where(is_long[row], starts, -1)


class Cutter:
    """Cuts the windows of one split's rows. A window costs the same however long its row is."""

    def __init__(self, row_at: Callable[[int], pa.RecordBatch], size: int, max_length: int) -> None:
        self._row_at, self._size, self._max_length = row_at, size, max_length
        self._indexed: dict[int, _IndexedRow] = {}

    def cut(self, number: int, start: int) -> pa.RecordBatch:
        """A row of its own for the window of row `number` that begins at `start`, as `plan` gives it."""
        if start < 0:
            return self._row_at(number)
        indexed = self._indexed.get(number) or _IndexedRow(self._row_at(number))
        if indexed.length >= _LEAST_TOKENS_TO_KEEP:
            self._indexed[number] = indexed
        return indexed.window(start, self._size, self._max_length)


class _IndexedRow:
    """A row, with what it takes to find a window's facts, marks, labels and text without reading all of them."""

    def __init__(self, row: pa.RecordBatch) -> None:
        self._row, self.length = row, row["text_length"][0].as_py()
        places = {"facts": FACT_SPANS[:2], "marks": FACT_SPANS[:2]}
        if row["offsets"][0].is_valid:  # Else it was injected for another task.
            places["label"] = ("start", "end")
            self._text = np.frombuffer(row["text_a"][0].as_buffer(), np.uint8)
            self._byte_of_block = np.flatnonzero(self._text & 0xC0 != 0x80)[::_CHARACTERS_IN_A_BLOCK].copy()
        self._spans = {
            column: SpanIndex(*(self._values(column).field(name).to_numpy() for name in names))
            for column, names in places.items()
            if column in row.schema.names and row[column][0].is_valid
        }

    def window(self, start: int, size: int, max_length: int) -> pa.RecordBatch:
        """Its tokens, and the best facts that fit and that are about a name in it."""
        row, text_tokens = self._row, np.r_[0, start + 1 : start + size + 1, self.length - 1]
        facts, fact_tokens = self._facts(start, size, max_length - size - 2)
        kept = np.append(text_tokens, fact_tokens)
        lists = {name: self._values(name).take(kept) for name in ("input_ids", "token_type_ids")} | {"facts": facts}
        changed = {"text_length": pa.array([size + 2], row["text_length"].type)}
        if "marks" in self._spans:
            marks = self._values("marks").take(self._inside("marks", start, size))
            lists["marks"] = _shifted(marks, dict.fromkeys(FACT_SPANS[:2], -start))
        if COLUMN in row.schema.names:
            lists[COLUMN] = pa.array(self._values(COLUMN).to_numpy().reshape(self.length, -1)[text_tokens].ravel())
        if row["offsets"][0].is_valid:
            offsets = self._values("offsets").take(text_tokens)
            first, last = offsets.field("start")[1].as_py(), offsets.field("end")[-2].as_py()
            shift = np.r_[0, np.full(size, -first), 0]
            lists["offsets"] = _shifted(offsets, {"start": shift, "end": shift})
            changed["text_a"] = pa.array([self._characters(first, last)], pa.string())
            if "label" in self._spans:
                labels = self._values("label").take(self._spans["label"].overlapping(first, last))
                lists["label"] = _shifted(labels, {"start": -first, "end": -first})
        for name, values in lists.items():
            changed[name] = type(row[name]).from_arrays([0, len(values)], values, row[name].type)
        return pa.record_batch([changed.get(name, row[name]) for name in row.schema.names], schema=row.schema)

    def _facts(self, start: int, size: int, room: int) -> tuple[pa.StructArray, Array]:
        """The window's facts, renumbered, and where their tokens are in the row."""
        facts, about = self._values("facts"), self._inside("facts", start, size)
        object_ends = facts.field(FACT_SPANS[-1]).to_numpy()
        # Each fact ends where the next begins, after a full stop that is taken to be as long as the last one's.
        full_stop = len(self._values("input_ids")) - int(object_ends[-1:].sum())
        begins = np.where(about > 0, object_ends[about - 1].astype(np.int64) + full_stop, self.length)
        sizes = object_ends[about] + full_stop - begins
        fits = np.cumsum(sizes) <= room
        about, begins, sizes = about[fits], begins[fits], sizes[fits]
        moved = size + 2 + offsets_of(sizes)[:-1] - begins
        shifts = dict.fromkeys(FACT_SPANS[:2], -start) | dict.fromkeys(FACT_SPANS[2:], moved)
        return _shifted(facts.take(about), shifts), ranges(begins, sizes)

    def _inside(self, column: str, start: int, size: int) -> Array:
        """The indices of the facts or marks whose names lie wholly in the window."""
        near = self._spans[column].overlapping(start, start + size + 2)
        low, high = (self._values(column).field(name).to_numpy()[near] for name in FACT_SPANS[:2])
        return near[(low > start) & (high <= start + size + 1)]

    def _characters(self, first: int, last: int) -> str:
        block, skipped = divmod(first, _CHARACTERS_IN_A_BLOCK)
        after = -(-last // _CHARACTERS_IN_A_BLOCK)
        low, high = (
            self._byte_of_block[at] if at < len(self._byte_of_block) else len(self._text) for at in (block, after)
        )
        return self._text[low:high].tobytes().decode()[skipped : skipped + last - first]

    def _values(self, column: str) -> pa.Array:
        return self._row[column][0].values


def stitch(outputs: list[Array], starts: Array) -> Array:
    """One row's outputs by token, from its windows'. Where two overlap, each gives the half nearer to its middle."""
    size = len(outputs[0]) - 2
    cuts = np.r_[0, (starts[1:] + starts[:-1] + size) // 2, starts[-1] + size]
    parts = (
        output[1 + low - start : 1 + high - start]
        for output, start, low, high in zip(outputs, starts, cuts, cuts[1:], strict=False)
    )
    return np.concatenate([outputs[0][:1], *parts, outputs[-1][-1:]])


def _shifted(structs: pa.StructArray, shifts: dict[str, int | Array]) -> pa.StructArray:
    parts = [
        pa.array(part.to_numpy() + shifts[field.name], field.type) if field.name in shifts else part
        for field, part in zip(structs.type, structs.flatten(), strict=True)
    ]
    return pa.StructArray.from_arrays(parts, fields=list(structs.type))
