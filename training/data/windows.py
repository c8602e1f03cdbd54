"""A tagger's rows hold their whole text. One that is longer than the model reads is shown in overlapping windows."""

import numpy as np
import pyarrow as pa

from kg.support.ragged import Array, offsets_of, positions_within, ranges
from pipeline.shards.schema import FACT_SPANS
from training.data.logits import COLUMN

_STRIDE = 0.75  # Of a window, at most. So a token has an eighth of one on either side, in some window.
_TEXT_SHARE = 0.75  # Of a window that shows facts too.


def text_room(max_length: int, shows_facts: bool) -> int:
    return max(int((max_length - 2) * (_TEXT_SHARE if shows_facts else 1)), 1)


def plan(tokens: Array, is_long: Array, size: int) -> tuple[Array, Array]:
    """Each window's row, and its first token within the row's text, evenly spaced; -1 for a row that is whole."""
    spare = (tokens - size) * is_long
    counts = 1 + -(-spare // max(int(size * _STRIDE), 1))
    row = np.repeat(np.arange(len(tokens)), counts)
    starts = spare[row] * positions_within(counts) // np.maximum(counts[row] - 1, 1)
    return row, np.where(is_long[row], starts, -1)


def cut(row: pa.RecordBatch, start: int, size: int, max_length: int) -> pa.RecordBatch:
    """A row of its own for one window: its tokens, and the best facts that fit and that are about a name in it."""
    length, ids = row["text_length"][0].as_py(), row["input_ids"][0].values.to_numpy()
    facts = row["facts"][0].values
    spans = np.column_stack([facts.field(name).to_numpy() for name in FACT_SPANS]).astype(np.int64)
    # Each fact ends where the next begins, after a full stop that is taken to be as long as the last one's.
    bounds = np.append(length, spans[:, -1] + len(ids) - spans[-1:, -1].sum())
    about = np.flatnonzero((spans[:, 0] > start) & (spans[:, 1] <= start + size + 1))
    about = about[np.cumsum(np.diff(bounds)[about]) <= max_length - size - 2]
    sizes, text = np.diff(bounds)[about], np.r_[0, start + 1 : start + size + 1, length - 1]
    kept, moved = np.append(text, ranges(bounds[about], sizes)), size + 2 + offsets_of(sizes)[:-1] - bounds[about]
    columns = {name: row[name][0].values.take(kept) for name in ("input_ids", "token_type_ids")}
    shifts = dict.fromkeys(FACT_SPANS[:2], -start) | dict.fromkeys(FACT_SPANS[2:], moved)
    columns["facts"] = _shifted(facts.take(about), shifts)
    if "marks" in row.schema.names:
        marks = row["marks"][0].values
        low, high = (marks.field(name).to_numpy() for name in FACT_SPANS[:2])
        inside = marks.filter((low > start) & (high <= start + size + 1))
        columns["marks"] = _shifted(inside, dict.fromkeys(FACT_SPANS[:2], -start))
    if COLUMN in row.schema.names:
        columns[COLUMN] = pa.array(row[COLUMN][0].values.to_numpy().reshape(length, -1)[text].ravel())
    changed = {name: pa.array([values], row[name].type) for name, values in columns.items()}
    changed["text_length"] = pa.array([size + 2], row["text_length"].type)
    if row["offsets"][0].is_valid:
        offsets = row["offsets"][0].values.take(text)
        first, last = offsets.field("start")[1].as_py(), offsets.field("end")[-2].as_py()
        shift = np.r_[0, np.full(size, -first), 0]
        changed["offsets"] = pa.array([_shifted(offsets, {"start": shift, "end": shift})], row["offsets"].type)
        changed["text_a"] = pa.array([row["text_a"][0].as_py()[first:last]], pa.string())
        if "label" in row.schema.names and row["label"][0].is_valid:
            labels = row["label"][0].values
            seen = (labels.field("start").to_numpy() < last) & (labels.field("end").to_numpy() > first)
            own = _shifted(labels.filter(seen), {"start": -first, "end": -first})
            changed["label"] = pa.array([own], row["label"].type)
    return pa.record_batch([changed.get(name, row[name]) for name in row.schema.names], schema=row.schema)


def stitch(outputs: list[Array], starts: Array) -> Array:
    """One row's outputs by token, from its windows'. Where two overlap, each gives the half nearer to its middle."""
    size = len(outputs[0]) - 2
    cuts = np.r_[0, (starts[1:] + starts[:-1] + size) // 2, starts[-1] + size]
    parts = (
        own[1 + low - at : 1 + high - at] for own, at, low, high in zip(outputs, starts, cuts, cuts[1:], strict=False)
    )
    return np.concatenate([outputs[0][:1], *parts, outputs[-1][-1:]])


def _shifted(structs: pa.StructArray, shifts: dict[str, int | Array]) -> pa.StructArray:
    parts = [
        pa.array(part.to_numpy() + shifts[field.name], field.type) if field.name in shifts else part
        for field, part in zip(structs.type, structs.flatten(), strict=True)
    ]
    return pa.StructArray.from_arrays(parts, fields=list(structs.type))
