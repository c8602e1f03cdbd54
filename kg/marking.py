"""Marks: every match of a name in a text, with the name's kinds.

A kind is a predicate and an object that several names share, written `类别: 疾病`, or a shared predicate alone.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import names_of
from kg.records import Facts
from kg.store import Store
from kg.support.ragged import Array, offsets_of, positions_within

MOST_KINDS, MOST_KINDS_OF_A_NAME = 4096, 64
_NAMES_COUNTED = 50_000
_LONGEST_OBJECT = 40


def sampled_names(store: Store) -> Array:
    """The numbers of all names, or of evenly spaced ones in a large graph."""
    return np.unique(np.linspace(0, store.info.names - 1, min(store.info.names, _NAMES_COUNTED)).astype(np.int64))


def spellings(facts: Facts) -> pa.Array:
    """Each name of some records as the graph first writes it, without its sense."""
    subjects, _, objects = facts.triples(first := facts.offsets[:-1])
    return pc.if_else(facts.is_pointer()[first], objects, names_of(subjects))


def shared_kinds(store: Store) -> pa.Array:
    """The kinds that most names have, commonest first, counted on the `sampled_names`."""
    facts = store.facts(sampled_names(store))
    facts = facts.only(facts.is_fact())
    sources, kinds = _candidates(facts)
    owners, kinds = facts.owners()[sources], pc.dictionary_encode(kinds)
    counts = np.bincount(_pairs(owners, kinds.indices.to_numpy(), len(kinds.dictionary))[1])
    order = np.argsort(-counts, kind="stable")[:MOST_KINDS]
    return kinds.dictionary.take(order[counts[order] > 1])


def kinds_of(facts: Facts, known: pa.Array) -> pa.Array:
    """For each name of `facts`, a list of the numbers of the `known` kinds that it has, in their order."""
    sources, numbers = _known(facts, known)
    owners, numbers = _pairs(facts.owners()[sources], numbers, len(known))
    sizes = np.bincount(owners, minlength=len(facts.offsets) - 1)
    offsets = offsets_of(np.minimum(sizes, MOST_KINDS_OF_A_NAME)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, numbers[positions_within(sizes) < MOST_KINDS_OF_A_NAME].astype(np.int16))


def enough_for_kinds(facts: Facts, known: pa.Array) -> Facts:
    """Just enough of each name's facts to give it the same `known` kinds."""
    sources, numbers = _known(facts, known)
    first = np.unique(facts.owners()[sources] * len(known) + numbers, return_index=True)[1]
    return facts.only(np.bincount(sources[first], minlength=facts.offsets[-1]) > 0)


def _known(facts: Facts, known: pa.Array) -> tuple[Array, Array]:
    """As `_candidates`, but only the `known` kinds, and by their numbers."""
    sources, kinds = _candidates(facts)
    numbers = pc.index_in(kinds, known).fill_null(-1).to_numpy()
    return sources[numbers >= 0], numbers[numbers >= 0]


def _candidates(facts: Facts) -> tuple[Array, pa.Array]:
    """Each fact's two possible kinds, with the fact that they come from."""
    _, predicates, objects = facts.triples(every := np.arange(facts.offsets[-1]))
    short = pc.utf8_length(objects).to_numpy() <= _LONGEST_OBJECT
    whole = pc.binary_join_element_wise(predicates.filter(short), objects.filter(short), ": ")
    return np.concatenate([every[short], every]), pa.concat_arrays([whole, predicates])


def _pairs(owners: Array, kinds: Array, count: int) -> tuple[Array, Array]:
    """The distinct ones, sorted."""
    keys = np.sort(owners * max(count, 1) + kinds)  # np.unique would hash them first, which takes ten times as long.
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(count, 1))
