"""NER rows with a tag for each character, read a column at a time, as `ner_tags.read_tagged` reads one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.kernels import kernel
from kg.ragged import Array
from kg.text import value_buffers
from pipeline.readers.datasets.ner_tags import CLOSING, OPENING, parts_of
from pipeline.readers.formats.syntax import binary_array, mask

SPANS = pa.list_(pa.struct([("start", pa.int32()), ("end", pa.int32()), ("type", pa.string())]))
_SPACE, _STX, _OUTSIDE, _BRACKET, _BRACE = b" \x02O[{"


def read_tagged_characters(texts: pa.Array, labels: pa.Array) -> tuple[Array, pa.Array, pa.Array]:
    """Which rows are of this kind; and each row's text and spans, which mean nothing for the others."""
    text_bytes, text_ends, characters = _join_characters(*value_buffers(texts))
    tag_bytes, tag_ends, row, at, counts = _tags_inside(*value_buffers(labels))
    texts, fit = binary_array(text_bytes, text_ends).view(pa.string()), (characters == counts) & (characters > 0)

    distinct = pc.dictionary_encode(binary_array(tag_bytes, tag_ends).view(pa.string()))
    parts = [parts_of(tag) for tag in distinct.dictionary.to_pylist()]
    kinds = pc.dictionary_encode(pa.array([kind for _, kind in parts], pa.string()))
    opens, closes, is_odd = (
        np.array([place in places for place, _ in parts], np.bool_) for places in (OPENING, CLOSING, ("", "?"))
    )
    tag = distinct.indices.to_numpy()
    typed = mask(kinds.is_valid()).take(tag)
    row, at, tag = row[typed], at[typed], tag[typed]
    fit[row[is_odd[tag]]] = False

    kind = kinds.indices.fill_null(0).to_numpy()[tag]
    cuts = np.ones(len(at) + 1, np.bool_)
    cuts[1:-1] = (np.diff(row) != 0) | (np.diff(at) != 1) | (np.diff(kind) != 0) | opens[tag[1:]] | closes[tag[:-1]]
    first, last = cuts[:-1], cuts[1:]
    fields = [pa.array(at[first], pa.int32()), pa.array(at[last] + 1, pa.int32()), kinds.dictionary.take(kind[first])]
    starts = pa.array(np.searchsorted(row[first], np.arange(len(texts) + 1)), pa.int32())
    return fit, texts, pa.ListArray.from_arrays(starts, pa.StructArray.from_arrays(fields, SPANS.value_type.names))


@kernel
def _join_characters(data: Array, bounds: Array) -> tuple[Array, Array, Array]:
    """The texts' bytes without spaces, their offsets, and each one's characters.

    The count is 0 unless there is a space between every two characters, or none. A bracket may begin a list.
    """
    joined, offsets = np.empty(bounds[-1] - bounds[0], np.uint8), np.zeros(len(bounds), np.int64)
    counts, size = np.zeros(len(bounds) - 1, np.int64), 0
    for text in range(len(counts)):
        characters, spaces, doubled, after_space = 0, 0, False, True
        for at in range(np.uint64(bounds[text]), np.uint64(bounds[text + 1])):
            joined[np.uint64(size)] = byte = data[at]
            is_space = (byte == _SPACE) | (byte == _STX)
            size += not is_space
            characters += (byte & 0xC0 != 0x80) & (not is_space)
            spaces, doubled, after_space = spaces + is_space, doubled | (is_space & after_space), is_space
        offsets[text + 1] = size
        if not (doubled or after_space or data[bounds[text]] in (_BRACKET, _BRACE)) and spaces in (0, characters - 1):
            counts[text] = characters
    return joined[:size], offsets, counts


@kernel
def _tags_inside(data: Array, bounds: Array) -> tuple[Array, Array, Array, Array, Array]:
    """The bytes, offsets, row and place of each tag but `O`; and each row's number of tags, or 0 if it is a list."""
    most = bounds[-1] - bounds[0] + len(bounds)
    tags, offsets = np.empty(most, np.uint8), np.empty(most, np.int32)
    rows, places, counts = np.empty(most, np.int32), np.empty(most, np.int32), np.zeros(len(bounds) - 1, np.int64)
    offsets[0] = size = found = 0
    for row in range(len(counts)):
        at, end, place = bounds[row], bounds[row + 1], 0
        while at <= end and bounds[row] < end and data[bounds[row]] not in (_BRACKET, _BRACE):
            if at + 1 < end and data[at] == _OUTSIDE and data[at + 1] == _SPACE:
                at, place = at + 2, place + 1
                continue
            start = size
            while at < end and data[at] != _SPACE and data[at] != _STX:
                tags[size] = data[at]
                size, at = size + 1, at + 1
            if size == start + 1 and tags[start] == _OUTSIDE:
                size = start
            else:
                rows[found], places[found], offsets[found + 1] = row, place, size
                found += 1
            at, place = at + 1, place + 1
        counts[row] = place
    return tags[:size], offsets[: found + 1], rows[:found], places[:found], counts
