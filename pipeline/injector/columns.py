"""The columns that describe a row's tokens: its facts, its marks, its links, and each token's place in the text.

Words that are `coded` stay numbers into a dictionary, as Parquet stores them, and aren't copied for each row.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg import pairing
from kg.kernels import kernel
from kg.linking import Mentions
from kg.ragged import Array, offsets_of
from kg.records import Facts
from kg.selecting import Chosen
from kg.text import Texts
from pipeline.injector.row_layout import FACT_FIELDS
from pipeline.shards import FACT, LINK_NUMBERS, MARK, list_column, struct_column
from pipeline.tokenizer.wordpiece import Tokens


def facts_column(facts: Facts, chosen: Chosen, spans: Array, coded: bool) -> pa.Array:
    """Each row's chosen facts. `spans` has a row for each of `FACT_FIELDS`."""
    parts = dict(zip(FACT_FIELDS, map(pa.array, spans), strict=True))
    words = _coded_triples(facts.triples, chosen.fact) if coded else facts.triples(chosen.fact)
    parts["subject"], parts["predicate"], parts["object"] = words
    return list_column(chosen.offsets, struct_column({name: parts[name] for name in FACT.names}))


def kinds_column(numbers: pa.Array, kinds: pa.Array, coded: bool) -> pa.Array:
    """Lists of `kinds`, from lists of their `numbers`."""
    words = pa.DictionaryArray.from_arrays(numbers.values, kinds) if coded else kinds.take(numbers.values)
    return pa.ListArray.from_arrays(numbers.offsets, words)


def marks_column(
    texts: Texts, tokens: Tokens, kept: Array, between: int, matches: Mentions, kinds: pa.Array
) -> pa.Array:
    """Each row's marks: its `matches`, but for those that begin beyond the `kept[row, field]` tokens.

    `kinds` has a list for each match, and `between` counts the special tokens between a pair's texts.
    """
    numbers = np.empty((len(MARK), len(matches.name)), np.int32)
    offsets = _place_marks(texts.offsets, tokens, kept, between, matches, numbers)
    *places, marked = map(pa.array, numbers[:, : offsets[-1]])
    if len(marked) < len(kinds):
        kinds = kinds.take(marked)
    parts = dict(zip(MARK.names, [*places, kinds], strict=True))
    return list_column(offsets, struct_column(parts))


def links_column(
    texts: Texts, tokens: Tokens, kept: Array, between: int, mentions: Mentions, links: Array, facts: Facts, coded: bool
) -> pa.Array:
    """Each pair's links, from an array of them as `kg.pairing` makes it, and the mention of each.

    `kept` and `between` are as for `marks_column`. An end that the row's tokens don't reach covers none.
    """
    text = np.searchsorted(texts.offsets, mentions.start, side="right") - 1
    has_other_end = links[pairing.OTHER_END] > 0
    own_end = _place_of(texts, tokens, kept, between, text, mentions.start, mentions.end)
    other_end = _place_of(texts, tokens, kept, between, text ^ 1, links[pairing.OTHER_START], links[pairing.OTHER_END])
    numbers = np.vstack([text % 2, own_end, other_end * has_other_end, links[pairing.GRADE]]).astype(np.int32)
    parts = dict(zip(LINK_NUMBERS, map(pa.array, numbers), strict=True))

    relations = pa.DictionaryArray.from_arrays(links[pairing.RELATION].astype(np.int32), pairing.RELATIONS)
    triples = _coded_triples(functools.partial(_triples_or_blanks, facts), links[pairing.FACT])
    for name, column in zip(("relation", "subject", "predicate", "object"), (relations, *triples), strict=True):
        parts[name] = column if coded else column.dictionary_decode()
    offsets = np.searchsorted(text, np.arange(0, len(texts.offsets), 2))
    return list_column(offsets, struct_column(parts))


def _place_of(texts: Texts, tokens: Tokens, kept: Array, between: int, text: Array, start: Array, end: Array) -> Array:
    """For stretches of code points, each in its `text`: their starts and ends there, and their tokens' in the row."""
    first = tokens.offsets[text]
    last = first + kept.ravel()[text]
    low = np.clip(np.searchsorted(tokens.ends, start.astype(tokens.ends.dtype), side="right"), first, last)
    high = np.clip(np.searchsorted(tokens.starts, end.astype(tokens.starts.dtype)), low, last)
    shift = 1 + (text % 2) * (kept[text // 2, 0] + between) - first
    origin = texts.offsets[text]
    return np.array([start - origin, end - origin, low + shift, high + shift])


def _triples_or_blanks(facts: Facts, numbers: Array) -> list[pa.Array]:
    """As `facts.triples`, but the number -1 gives three empty strings."""
    has_fact = numbers >= 0
    places = pa.array(np.cumsum(has_fact) - 1, mask=~has_fact)
    return [cells.take(places).fill_null("") for cells in facts.triples(numbers[has_fact])]


def offsets_column(texts: Texts, tokens: Tokens) -> pa.Array:
    """The start and end in its text of each of a row's first `text_length` tokens; 0 and 0 for the special ones."""
    offsets = offsets_of(np.diff(tokens.offsets) + 2)
    spans = np.zeros((2, offsets[-1]), np.int32)
    _place_tokens(texts.offsets, tokens, spans)
    return list_column(offsets, pa.StructArray.from_arrays(list(spans), ["start", "end"]))


def _coded_triples(triples_of: Callable[[Array], Sequence[pa.Array]], chosen: Array) -> tuple[pa.Array, ...]:
    """The subjects, predicates and objects of the `chosen` facts, as dictionary arrays.

    Words are numbered as they first appear. The numbers of facts depend on earlier batches, and a shard's bytes
    must not.
    """
    distinct = pc.dictionary_encode(pa.array(chosen))
    triples = triples_of(distinct.dictionary.to_numpy())
    return tuple(pc.dictionary_encode(words).take(distinct.indices) for words in triples)


@kernel
def _place_marks(
    text_offsets: Array, tokens: Tokens, kept: Array, between: int, matches: Mentions, numbers: Array
) -> Array:
    """Fill `numbers` and return the rows' offsets into its columns.

    `numbers` has a row for each field of `MARK`. That for the kinds gets the number of the match.
    """
    _, token_starts, token_ends, token_offsets = tokens
    starts, ends = matches[:2]
    rows, fields = kept.shape
    offsets = np.zeros(rows + 1, np.int32)
    match = 0
    size = 0
    for row in range(rows):
        for field in range(fields):
            text = row * fields + field
            origin = text_offsets[text]
            low = token_offsets[text]
            kept_end = low + kept[row, field]
            shift = 1 + field * (kept[row, 0] + between) - low  # It turns a token's number into its place in the row.
            while match < len(starts) and starts[match] < text_offsets[text + 1]:
                # The match covers the tokens from `low` to `high`.
                while low < kept_end and token_ends[low] <= starts[match]:
                    low += 1
                high = low
                while high < kept_end and token_starts[high] < ends[match]:
                    high += 1
                numbers[0, size] = field
                numbers[1, size] = starts[match] - origin
                numbers[2, size] = ends[match] - origin
                numbers[3, size] = low + shift
                numbers[4, size] = high + shift
                numbers[5, size] = match
                size += low < high
                match += 1
        offsets[row + 1] = size
    return offsets


@kernel
def _place_tokens(text_offsets: Array, tokens: Tokens, spans: Array) -> None:
    """Fill the two rows of `spans` with each token's start and end, skipping the two special tokens of each text."""
    _, starts, ends, offsets = tokens
    for text in range(len(offsets) - 1):
        origin = text_offsets[text]
        shift = np.uint64(2 * text + 1)
        for token in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            spans[0, token + shift] = starts[token] - origin
            spans[1, token + shift] = ends[token] - origin
