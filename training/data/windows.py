"""Overlapping windows of a text that is longer than the model reads. Only a tagger's rows hold such a text whole."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from kg.ragged import Array, offsets_of, positions_within, ranges
from pipeline.shards import FACT_SPANS
from training.data import logits

# Windows begin at most this share of a window apart. So in some window, a token has an eighth of one on either side.
_STRIDE = 0.75
_TEXT_SHARE = 0.75  # How much of a window is text, if it shows facts too.
_LEAST_TOKENS_TO_KEEP = 4096  # A shorter row is indexed again for each window, which is as quick and holds no memory.
_CHARACTERS_IN_A_BLOCK = 256

# The fields of a fact that number tokens: those of its mention, which a mark has too, and those of its own words.
_MENTION_FIELDS = FACT_SPANS[:2]
_WORD_FIELDS = FACT_SPANS[2:]


def text_room(max_length: int, shows_facts: bool) -> int:
    """A window's size: how many tokens of text it holds, between its two special tokens."""
    room = max_length - 2
    if shows_facts:
        room = int(room * _TEXT_SHARE)
    return max(room, 1)


def plan_windows(tokens: Array, is_long: Array, size: int) -> tuple[Array, Array]:
    """Each window's row, and its first token within the row's text, evenly spaced; -1 for a row that is whole."""
    last_start = (tokens - size) * is_long
    stride = max(int(size * _STRIDE), 1)
    counts = 1 + -(-last_start // stride)
    row = np.repeat(np.arange(len(tokens)), counts)
    starts = last_start[row] * positions_within(counts) // np.maximum(counts[row] - 1, 1)
    return row, np.where(is_long[row], starts, -1)


def stitch(outputs: list[Array], starts: Array) -> Array:
    """One row's outputs by token, from its windows'. Where two overlap, each gives the half nearer to its middle."""
    size = len(outputs[0]) - 2
    middles_of_overlaps = (starts[1:] + starts[:-1] + size) // 2
    cuts = np.r_[0, middles_of_overlaps, starts[-1] + size]
    parts = []
    for output, start, low, high in zip(outputs, starts, cuts[:-1], cuts[1:], strict=True):
        parts.append(output[1 + low - start : 1 + high - start])
    return np.concatenate([outputs[0][:1], *parts, outputs[-1][-1:]])


class Cutter:
    """Cuts the windows of one split's rows. A window costs the same however long its row is."""

    def __init__(self, row_at: Callable[[int], pa.RecordBatch], size: int, max_length: int) -> None:
        self._row_at = row_at
        self._size = size
        self._max_length = max_length
        self._indexed: dict[int, _IndexedRow] = {}

    def cut(self, number: int, start: int) -> pa.RecordBatch:
        """A row of its own for the window of row `number` that begins at `start`, as `plan_windows` gives it."""
        if start < 0:
            return self._row_at(number)
        indexed = self._indexed.get(number) or _IndexedRow(self._row_at(number))
        if indexed.length >= _LEAST_TOKENS_TO_KEEP:
            self._indexed[number] = indexed
        return indexed.window(start, self._size, self._max_length)


class SpanIndex:
    """Finds, among a long text's many spans, the few that touch a stretch of it. They may be in any order, and nest."""

    def __init__(self, starts: Array, ends: Array) -> None:
        self._order = np.argsort(starts, kind="stable")
        self._starts = starts[self._order]
        self._ends = ends[self._order]
        self._furthest_end = np.maximum.accumulate(self._ends)

    def overlapping(self, low: int, high: int) -> Array:
        """The indices, ascending, of the spans that start before `high` and end after `low`."""
        number = self._starts.dtype.type  # For a Python int, searchsorted would convert the whole array.
        first = self._furthest_end.searchsorted(number(low), "right")
        after = self._starts.searchsorted(number(high))
        overlaps = self._ends[first:after] > low
        return np.sort(self._order[first:after][overlaps])


class _IndexedRow:
    """A row, with what it takes to find a window's facts, marks, labels and text without reading all of them."""

    def __init__(self, row: pa.RecordBatch) -> None:
        self._row = row
        self.length = row["text_length"][0].as_py()
        self._has_offsets = row["offsets"][0].is_valid  # A row that was injected for another task has none.
        span_fields = {"facts": _MENTION_FIELDS, "marks": _MENTION_FIELDS}
        if self._has_offsets:
            span_fields["label"] = ("start", "end")
            self._text = np.frombuffer(row["text_a"][0].as_buffer(), np.uint8)
            begins_character = self._text & 0xC0 != 0x80
            self._byte_of_block = np.flatnonzero(begins_character)[::_CHARACTERS_IN_A_BLOCK].copy()
        self._spans: dict[str, SpanIndex] = {}
        for column, (start, end) in span_fields.items():
            if column in row.schema.names and row[column][0].is_valid:
                self._spans[column] = SpanIndex(self._field(column, start), self._field(column, end))

    def window(self, start: int, size: int, max_length: int) -> pa.RecordBatch:
        """A row of the window's tokens, and of the best facts that fit and that are about a name in it."""
        row = self._row
        text_tokens = np.r_[0, start + 1 : start + size + 1, self.length - 1]
        facts, fact_tokens = self._facts(start, size, room=max_length - size - 2)
        tokens = np.append(text_tokens, fact_tokens)
        columns = {"text_length": pa.array([size + 2], row["text_length"].type)}
        lists = {
            "input_ids": self._values("input_ids").take(tokens),
            "token_type_ids": self._values("token_type_ids").take(tokens),
            "facts": facts,
        }
        if "marks" in self._spans:
            marks = self._values("marks").take(self._inside("marks", start, size))
            lists["marks"] = _shifted(marks, dict.fromkeys(_MENTION_FIELDS, -start))
        if logits.COLUMN in row.schema.names:
            logits_by_token = self._values(logits.COLUMN).to_numpy().reshape(self.length, -1)
            lists[logits.COLUMN] = pa.array(logits_by_token[text_tokens].ravel())
        if self._has_offsets:
            offsets = self._values("offsets").take(text_tokens)
            text_start = offsets.field("start")[1].as_py()
            text_end = offsets.field("end")[-2].as_py()
            shift = np.r_[0, np.full(size, -text_start), 0]
            lists["offsets"] = _shifted(offsets, {"start": shift, "end": shift})
            columns["text_a"] = pa.array([self._characters(text_start, text_end)], pa.string())
            if "label" in self._spans:
                labels = self._values("label").take(self._spans["label"].overlapping(text_start, text_end))
                lists["label"] = _shifted(labels, {"start": -text_start, "end": -text_start})
        for name, values in lists.items():
            columns[name] = type(row[name]).from_arrays([0, len(values)], values, row[name].type)
        return pa.record_batch([columns.get(name, row[name]) for name in row.schema.names], schema=row.schema)

    def _facts(self, start: int, size: int, room: int) -> tuple[pa.StructArray, Array]:
        """The window's facts, renumbered, and where their tokens are in the row."""
        chosen = self._inside("facts", start, size)
        object_ends = self._field("facts", "object_end")
        # Each fact ends where the next begins, after a full stop that is taken to be as long as the last one's.
        full_stop = len(self._values("input_ids")) - int(object_ends[-1:].sum())
        previous_ends = object_ends[chosen - 1].astype(np.int64) + full_stop
        begins = np.where(chosen > 0, previous_ends, self.length)
        sizes = object_ends[chosen] + full_stop - begins

        fits = np.cumsum(sizes) <= room
        chosen = chosen[fits]
        begins = begins[fits]
        sizes = sizes[fits]
        begins_in_window = size + 2 + offsets_of(sizes)[:-1]
        shifts = dict.fromkeys(_MENTION_FIELDS, -start) | dict.fromkeys(_WORD_FIELDS, begins_in_window - begins)
        return _shifted(self._values("facts").take(chosen), shifts), ranges(begins, sizes)

    def _inside(self, column: str, start: int, size: int) -> Array:
        """The indices of the facts or marks whose names lie wholly in the window."""
        near = self._spans[column].overlapping(start, start + size + 2)
        mention_start = self._field(column, "mention_start")[near]
        mention_end = self._field(column, "mention_end")[near]
        return near[(mention_start > start) & (mention_end <= start + size + 1)]

    def _characters(self, start: int, end: int) -> str:
        """`text[start:end]`, for which only the blocks that hold it are decoded."""
        first_block, skipped = divmod(start, _CHARACTERS_IN_A_BLOCK)
        block_after = -(-end // _CHARACTERS_IN_A_BLOCK)
        blocks = self._text[self._first_byte(first_block) : self._first_byte(block_after)]
        return blocks.tobytes().decode()[skipped : skipped + end - start]

    def _first_byte(self, block: int) -> int:
        if block < len(self._byte_of_block):
            return self._byte_of_block[block]
        return len(self._text)

    def _values(self, column: str) -> pa.Array:
        return self._row[column][0].values

    def _field(self, column: str, name: str) -> Array:
        return self._values(column).field(name).to_numpy()


def _shifted(structs: pa.StructArray, shifts: dict[str, int | Array]) -> pa.StructArray:
    """The structs, with each of `shifts` added to the field of its name."""
    parts = []
    for field, values in zip(structs.type, structs.flatten(), strict=True):
        if field.name in shifts:
            values = pa.array(values.to_numpy() + shifts[field.name], field.type)
        parts.append(values)
    return pa.StructArray.from_arrays(parts, fields=list(structs.type))
