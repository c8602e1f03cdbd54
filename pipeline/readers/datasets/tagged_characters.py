"""NER rows with a tag for each character, read a column at a time, as `ner_tags.read_tagged` reads one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.kernels import kernel
from kg.ragged import Array
from kg.text import value_buffers
from pipeline.readers.datasets.ner_tags import BARE, CLOSING, NO_TAG, OPENING, split_tag
from pipeline.readers.formats.syntax import binary_array, mask

SPANS = pa.list_(pa.struct([("start", pa.int32()), ("end", pa.int32()), ("type", pa.string())]))
_SPACE = ord(" ")
_STX = ord("\x02")  # ERNIE's datasets have it between characters, in place of a space.
_OUTSIDE = ord("O")
_BRACKET = ord("[")
_BRACE = ord("{")


def read_tagged_characters(texts: pa.Array, labels: pa.Array) -> tuple[Array, pa.Array, pa.Array]:
    """Which rows are of this kind; and each row's text and spans, which mean nothing for the others."""
    text_bytes, text_offsets, character_counts = _join_characters(*value_buffers(texts))
    joined_texts = binary_array(text_bytes, text_offsets).view(pa.string())
    tag_bytes, tag_offsets, row, at, tag_counts = _tags_inside(*value_buffers(labels))
    is_read = (character_counts == tag_counts) & (character_counts > 0)

    # Each distinct tag is split only once.
    tags = pc.dictionary_encode(binary_array(tag_bytes, tag_offsets).view(pa.string()))
    parts = [split_tag(tag) for tag in tags.dictionary.to_pylist()]
    types = pc.dictionary_encode(pa.array([entity_type for _, entity_type in parts], pa.string()))
    opens = np.array([place in OPENING for place, _ in parts], np.bool_)
    closes = np.array([place in CLOSING for place, _ in parts], np.bool_)
    has_no_place = np.array([place in (BARE, NO_TAG) for place, _ in parts], np.bool_)

    # From here on, these arrays have an item for each character that is inside an entity.
    tag = tags.indices.to_numpy()
    has_type = mask(types.is_valid()).take(tag)
    row = row[has_type]
    at = at[has_type]
    tag = tag[has_type]
    type_number = types.indices.fill_null(0).to_numpy()[tag]
    is_read[row[has_no_place[tag]]] = False

    are_apart = (np.diff(row) != 0) | (np.diff(at) != 1) | (np.diff(type_number) != 0)
    cuts = np.ones(len(at) + 1, np.bool_)
    cuts[1:-1] = are_apart | opens[tag[1:]] | closes[tag[:-1]]
    is_first = cuts[:-1]
    is_last = cuts[1:]
    starts = pa.array(at[is_first], pa.int32())
    ends = pa.array(at[is_last] + 1, pa.int32())
    span_types = types.dictionary.take(type_number[is_first])
    spans = pa.StructArray.from_arrays([starts, ends, span_types], SPANS.value_type.names)
    row_offsets = np.searchsorted(row[is_first], np.arange(len(texts) + 1))
    return is_read, joined_texts, pa.ListArray.from_arrays(pa.array(row_offsets, pa.int32()), spans)


@kernel
def _join_characters(data: Array, bounds: Array) -> tuple[Array, Array, Array]:
    """The texts' bytes without spaces, their offsets, and each one's number of characters.

    `data` has the texts' bytes, and `bounds` their offsets. The number is 0 unless there is a space between every two
    characters, or none. It is also 0 if the text begins with a bracket, since it may be a list.
    """
    joined = np.empty(bounds[-1] - bounds[0], np.uint8)
    offsets = np.zeros(len(bounds), np.int64)
    counts = np.zeros(len(bounds) - 1, np.int64)
    size = 0
    for text in range(len(counts)):
        characters = 0
        spaces = 0
        has_spare_space = False
        after_space = True
        for at in range(np.uint64(bounds[text]), np.uint64(bounds[text + 1])):
            byte = data[at]
            joined[np.uint64(size)] = byte
            is_space = (byte == _SPACE) | (byte == _STX)
            size += not is_space
            characters += (byte & 0xC0 != 0x80) & (not is_space)
            spaces += is_space
            has_spare_space |= is_space & after_space
            after_space = is_space
        offsets[text + 1] = size
        if has_spare_space or after_space or data[bounds[text]] in (_BRACKET, _BRACE):
            continue
        if spaces in (0, characters - 1):
            counts[text] = characters
    return joined[:size], offsets, counts


@kernel
def _tags_inside(data: Array, bounds: Array) -> tuple[Array, Array, Array, Array, Array]:
    """The bytes, offsets, row and place of each tag but `O`; and each row's number of tags, or 0 if it is a list.

    `data` has the labels' bytes, and `bounds` their offsets.
    """
    most = bounds[-1] - bounds[0] + len(bounds)
    tags = np.empty(most, np.uint8)
    offsets = np.empty(most, np.int32)
    rows = np.empty(most, np.int32)
    places = np.empty(most, np.int32)
    counts = np.zeros(len(bounds) - 1, np.int64)
    offsets[0] = 0
    size = 0
    found = 0
    for row in range(len(counts)):
        at = bounds[row]
        end = bounds[row + 1]
        place = 0
        while at <= end and bounds[row] < end and data[bounds[row]] not in (_BRACKET, _BRACE):
            if at + 1 < end and data[at] == _OUTSIDE and data[at + 1] == _SPACE:
                at += 2
                place += 1
                continue
            start = size
            while at < end and data[at] != _SPACE and data[at] != _STX:
                tags[size] = data[at]
                size += 1
                at += 1
            if size == start + 1 and tags[start] == _OUTSIDE:
                size = start
            else:
                rows[found] = row
                places[found] = place
                offsets[found + 1] = size
                found += 1
            at += 1
            place += 1
        counts[row] = place
    return tags[:size], offsets[: found + 1], rows[:found], places[:found], counts
