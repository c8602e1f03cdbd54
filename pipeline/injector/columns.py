"""The columns that describe a row's tokens: its facts, its marks, and each token's place in the text.

Words that are `coded` stay numbers into a dictionary, as Parquet stores them, and aren't copied for each row.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.kernels import kernel
from kg.linking import Mentions
from kg.ragged import Array, offsets_of
from kg.records import Facts
from kg.selecting import Chosen
from kg.text import Texts
from pipeline.injector.row_layout import FACT_FIELDS
from pipeline.shards import FACT, MARK, list_column, struct_column
from pipeline.tokenizer.wordpiece import Tokens


def facts_column(facts: Facts, chosen: Chosen, spans: Array, coded: bool) -> pa.Array:
    """`spans` has a row for each of `FACT_FIELDS`."""
    parts = dict(zip(FACT_FIELDS, map(pa.array, spans), strict=True))
    words = _coded_triples(facts, chosen.fact) if coded else facts.triples(chosen.fact)
    parts["subject"], parts["predicate"], parts["object"] = words
    return list_column(chosen.offsets, struct_column({name: parts[name] for name in FACT.names}))


def kinds_column(numbers: pa.Array, kinds: pa.Array, coded: bool) -> pa.Array:
    """Lists of `kinds`, from lists of their `numbers`."""
    words = pa.DictionaryArray.from_arrays(numbers.values, kinds) if coded else kinds.take(numbers.values)
    return pa.ListArray.from_arrays(numbers.offsets, words)


def marks_column(
    texts: Texts, tokens: Tokens, kept: Array, between: int, matches: Mentions, kinds: pa.Array
) -> pa.Array:
    """`kinds` has each match's, and `between` counts the special tokens between a pair's texts.

    A match that begins beyond the `kept[row, field]` tokens is left out.
    """
    numbers = np.empty((len(MARK), len(matches.name)), np.int32)
    offsets = _place_marks(texts.offsets, tokens, kept, between, matches, numbers)
    *places, shown = map(pa.array, numbers[:, : offsets[-1]])
    parts = [*places, kinds if len(shown) == len(kinds) else kinds.take(shown)]
    return list_column(offsets, struct_column(dict(zip(MARK.names, parts, strict=True))))


def offsets_column(texts: Texts, tokens: Tokens) -> pa.Array:
    """The start and end in its text of each of a row's first `text_length` tokens; 0 and 0 for the special ones."""
    offsets = offsets_of(np.diff(tokens.offsets) + 2)
    spans = np.zeros((2, offsets[-1]), np.int32)
    _place_tokens(texts.offsets, tokens, spans)
    return list_column(offsets, pa.StructArray.from_arrays(list(spans), ["start", "end"]))


def _coded_triples(facts: Facts, chosen: Array) -> tuple[pa.Array, ...]:
    """Numbered as they first appear. The facts' own order depends on earlier batches, and a shard's bytes mustn't."""
    distinct = pc.dictionary_encode(pa.array(chosen))
    triples = facts.triples(distinct.dictionary.to_numpy())
    return tuple(pc.dictionary_encode(words).take(distinct.indices) for words in triples)


@kernel
def _place_marks(
    text_offsets: Array, tokens: Tokens, kept: Array, between: int, matches: Mentions, numbers: Array
) -> Array:
    """Fill `numbers`, a row for each field of `MARK`, with the match for its kinds; return the rows' offsets."""
    (_, token_starts, token_ends, token_offsets), (starts, ends) = tokens, matches[:2]
    rows, fields = kept.shape
    offsets, match, size = np.zeros(rows + 1, np.int32), 0, 0
    for row in range(rows):
        for field in range(fields):
            text = row * fields + field
            low, origin = token_offsets[text], text_offsets[text]
            last, shift = low + kept[row, field], 1 + field * (kept[row, 0] + between) - low
            while match < len(starts) and starts[match] < text_offsets[text + 1]:
                while low < last and token_ends[low] <= starts[match]:
                    low += 1
                high = low
                while high < last and token_starts[high] < ends[match]:
                    high += 1
                numbers[0, size], numbers[1, size], numbers[2, size] = (
                    field,
                    starts[match] - origin,
                    ends[match] - origin,
                )
                numbers[3, size], numbers[4, size], numbers[5, size] = low + shift, high + shift, match
                size, match = size + (low < high), match + 1
        offsets[row + 1] = size
    return offsets


@kernel
def _place_tokens(text_offsets: Array, tokens: Tokens, spans: Array) -> None:
    _, starts, ends, offsets = tokens
    for text in range(len(offsets) - 1):
        origin, shift = text_offsets[text], np.uint64(2 * text + 1)
        for token in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            spans[0, token + shift], spans[1, token + shift] = starts[token] - origin, ends[token] - origin
