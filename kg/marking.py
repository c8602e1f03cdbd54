"""The kinds of names, which a mark gives to every match of a name in a text.

A kind is a predicate and an object that several names share, written `类别: 疾病`, or a shared predicate alone.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import names_of
from kg.predicates import gives_type
from kg.ragged import Array, offsets_of, positions_within, sorted_distinct
from kg.records import Facts
from kg.store import Store

_MOST_KINDS = 4096
_MOST_KINDS_OF_A_FILE = 256
_MOST_KINDS_OF_A_NAME = 64
_NAMES_COUNTED = 50_000
_TRIPLES_COUNTED = 20_000
_LONGEST_OBJECT = 40  # An object of more characters is no part of a kind.


def commonest_kinds(triples: pa.Table) -> dict[str, int]:
    """The commonest kinds among some triples of a file, with their counts.

    A type is a kind even if only one name has it. Other kinds are counted in the first triples alone.
    """
    all_types = triples.filter(_gives_types(triples))
    first = triples[:_TRIPLES_COUNTED]
    others = first.filter(~_gives_types(first))
    chosen = pa.concat_tables([all_types, others])
    short = chosen.filter(pc.less_equal(pc.utf8_length(chosen["object"]), _LONGEST_OBJECT))
    counted = short.group_by(["predicate", "object"], use_threads=False).aggregate([([], "count_all")])
    is_type = _gives_types(counted)
    counts = counted["count_all"].to_numpy()
    kinds = np.flatnonzero(is_type | (counts > 1))
    types_first = np.lexsort((-counts[kinds], ~is_type[kinds]))
    kept = counted.take(kinds[types_first[: 4 * _MOST_KINDS_OF_A_FILE]])
    return {f"{row['predicate']}: {row['object']}": row["count_all"] for row in kept.to_pylist()}


def kinds_to_keep(by_file: list[Counter[str]]) -> list[str]:
    """The kinds that a store records, from each file's `commonest_kinds`.

    The files take turns, so that a small one keeps its own.
    """
    ranked = [_types_first(counts)[:_MOST_KINDS_OF_A_FILE] for counts in by_file]
    in_turns = (kind for turn in zip_longest(*ranked) for kind in turn if kind)
    return list(dict.fromkeys(in_turns))[:_MOST_KINDS]


def sampled_names(store: Store) -> Array:
    """The numbers of all names, or of evenly spaced ones in a large graph."""
    count = min(store.info.names, _NAMES_COUNTED)
    return np.unique(np.linspace(0, store.info.names - 1, count).astype(np.int64))


def spellings(facts: Facts) -> pa.Array:
    """Each name of `facts` as the graph first writes it, without its sense."""
    first = facts.offsets[:-1]
    subjects, _, objects = facts.triples(first)
    return pc.if_else(facts.is_pointer()[first], objects, names_of(subjects))


def shared_kinds(store: Store) -> pa.Array:
    """The kinds that most of the `sampled_names` have, commonest first; and then those of each of the graph's files."""
    facts = store.facts(sampled_names(store))
    facts = facts.only(facts.is_fact())
    sources, possible = _possible_kinds(facts)
    kinds = pc.dictionary_encode(possible)
    _, numbers = _distinct_pairs(facts.owners()[sources], kinds.indices.to_numpy(), len(kinds.dictionary))
    counts = np.bincount(numbers)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_KINDS]
    of_sample = kinds.dictionary.take(commonest[counts[commonest] > 1])
    of_files = pa.array(store.info.kinds, pa.string())
    return pa.concat_arrays([of_sample, of_files]).unique()


def lacking_kinds(store: Store, kinds: Iterable[str]) -> list[str]:
    """The `kinds` that no name of the store has. This reads as much of the store as it takes to find the others."""
    lacking = [kind for kind in kinds if kind not in store.info.kinds]
    for first in range(0, store.info.names, _NAMES_COUNTED):
        if not lacking:
            break
        end = min(first + _NAMES_COUNTED, store.info.names)
        facts = store.facts(np.arange(first, end))
        _, predicates, objects = facts.triples(np.flatnonzero(facts.is_fact()))
        present = pa.concat_arrays([pc.binary_join_element_wise(predicates, objects, ": "), predicates])
        is_sought = pc.is_in(present, pa.array(lacking))
        found = set(present.filter(is_sought).unique().to_pylist())
        lacking = [kind for kind in lacking if kind not in found]
    return lacking


def kinds_of(facts: Facts, known: pa.Array) -> pa.Array:
    """For each name of `facts`, a list of the numbers of the `known` kinds that it has, in their order."""
    sources, numbers = _known_kinds(facts, known)
    owners, numbers = _distinct_pairs(facts.owners()[sources], numbers, len(known))
    sizes = np.bincount(owners, minlength=len(facts.offsets) - 1)
    kept = numbers[positions_within(sizes) < _MOST_KINDS_OF_A_NAME]
    offsets = offsets_of(np.minimum(sizes, _MOST_KINDS_OF_A_NAME))
    return pa.ListArray.from_arrays(offsets.astype(np.int32), kept.astype(np.int16))


def enough_for_kinds(facts: Facts, known: pa.Array) -> Facts:
    """Just enough of each name's facts to give it the same `known` kinds."""
    sources, numbers = _known_kinds(facts, known)
    name_and_kind = facts.owners()[sources] * len(known) + numbers
    _, first = np.unique(name_and_kind, return_index=True)
    is_needed = np.bincount(sources[first], minlength=facts.offsets[-1]) > 0
    return facts.only(is_needed)


def _gives_types(triples: pa.Table) -> Array:
    """Whether each triple's predicate gives a type."""
    predicates = pc.dictionary_encode(triples["predicate"].combine_chunks())
    by_predicate = np.array(list(map(gives_type, predicates.dictionary.to_pylist())), np.bool_)
    return by_predicate[predicates.indices]


def _types_first(counts: Counter[str]) -> list[str]:
    """The types and then the other kinds, each from the commonest."""

    def rank(kind: str) -> tuple[bool, int]:
        predicate, _, _ = kind.partition(": ")
        return not gives_type(predicate), -counts[kind]

    return sorted(counts, key=rank)


def _possible_kinds(facts: Facts) -> tuple[Array, pa.Array]:
    """For each kind that a fact may give, with its object or without: the fact's number, and the kind."""
    numbers = np.arange(facts.offsets[-1])
    _, predicates, objects = facts.triples(numbers)
    is_short = pc.utf8_length(objects).to_numpy() <= _LONGEST_OBJECT
    with_objects = pc.binary_join_element_wise(predicates.filter(is_short), objects.filter(is_short), ": ")
    return np.concatenate([numbers[is_short], numbers]), pa.concat_arrays([with_objects, predicates])


def _known_kinds(facts: Facts, known: pa.Array) -> tuple[Array, Array]:
    """As `_possible_kinds`, but only the `known` kinds, and by their numbers."""
    sources, kinds = _possible_kinds(facts)
    numbers = pc.index_in(kinds, known).fill_null(-1).to_numpy()
    is_known = numbers >= 0
    return sources[is_known], numbers[is_known]


def _distinct_pairs(owners: Array, kinds: Array, kind_count: int) -> tuple[Array, Array]:
    """The distinct pairs of an owner and a kind, sorted, as two arrays."""
    base = max(kind_count, 1)
    return np.divmod(sorted_distinct(owners * base + kinds), base)
