"""NER rows with a tag for each character, read a column at a time, as `ner_tags.read_tagged` reads one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.support.ragged import Array
from pipeline.readers.datasets.ner_tags import CLOSING, OPENING, parts_of
from pipeline.readers.formats.syntax import mask

SPANS = pa.list_(pa.struct([("start", pa.int32()), ("end", pa.int32()), ("type", pa.string())]))
_CHARACTERS = r"^[^ \[{](( [^ ])*|[^ ]*)$"  # With a space after each, or after none. A bracket may begin a list.


def read_tagged_characters(texts: pa.Array, labels: pa.Array) -> tuple[Array, pa.Array, pa.Array]:
    """Which rows are of this kind; and each row's text and spans, which mean nothing for the others."""
    texts, labels = (pc.replace_substring(column, "\x02", " ") for column in (texts, labels))
    fit = mask(pc.match_substring_regex(texts, _CHARACTERS)) & ~mask(pc.match_substring_regex(labels, r"^[\[{]"))
    texts, tags = pc.replace_substring(texts, " ", ""), pc.split_pattern(pc.if_else(fit, labels, "O"), " ")
    offsets = tags.offsets.to_numpy()
    fit &= np.diff(offsets) == pc.utf8_length(texts).to_numpy()

    distinct = pc.dictionary_encode(tags.flatten())
    parts = [parts_of(tag) for tag in distinct.dictionary.to_pylist()]
    kinds = pc.dictionary_encode(pa.array([kind for _, kind in parts], pa.string()))
    opens, closes, is_odd = (
        np.array([place in places for place, _ in parts], np.bool_) for places in (OPENING, CLOSING, ("", "?"))
    )
    tag = distinct.indices.to_numpy()
    at = np.flatnonzero(mask(kinds.is_valid()).take(tag))
    row, tag = np.searchsorted(offsets, at, side="right") - 1, tag[at]
    fit[row[is_odd[tag]]] = False

    kind, at = kinds.indices.fill_null(0).to_numpy()[tag], at - offsets[row]
    cuts = np.ones(len(at) + 1, np.bool_)
    cuts[1:-1] = (np.diff(row) != 0) | (np.diff(at) != 1) | (np.diff(kind) != 0) | opens[tag[1:]] | closes[tag[:-1]]
    first, last = cuts[:-1], cuts[1:]
    fields = [pa.array(at[first], pa.int32()), pa.array(at[last] + 1, pa.int32()), kinds.dictionary.take(kind[first])]
    starts = pa.array(np.searchsorted(row[first], np.arange(len(texts) + 1)), pa.int32())
    return fit, texts, pa.ListArray.from_arrays(starts, pa.StructArray.from_arrays(fields, SPANS.value_type.names))
