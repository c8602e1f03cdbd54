"""Marks: every match of a name in a text, with the name's kinds.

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
from kg.ragged import Array, offsets_of, positions_within
from kg.records import Facts
from kg.store import Store

MOST_KINDS, MOST_KINDS_OF_A_NAME = 4096, 64
_NAMES_COUNTED = 50_000
_KINDS_OF_A_FILE, _TRIPLES_COUNTED = 256, 20_000
_LONGEST_OBJECT = 40


def sampled_names(store: Store) -> Array:
    """The numbers of all names, or of evenly spaced ones in a large graph."""
    return np.unique(np.linspace(0, store.info.names - 1, min(store.info.names, _NAMES_COUNTED)).astype(np.int64))


def spellings(facts: Facts) -> pa.Array:
    """Each name of some records as the graph first writes it, without its sense."""
    subjects, _, objects = facts.triples(first := facts.offsets[:-1])
    return pc.if_else(facts.is_pointer()[first], objects, names_of(subjects))


def shared_kinds(store: Store) -> pa.Array:
    """The kinds that most of the `sampled_names` have, commonest first; and then those of each of the graph's files."""
    facts = store.facts(sampled_names(store))
    facts = facts.only(facts.is_fact())
    sources, kinds = _candidates(facts)
    owners, kinds = facts.owners()[sources], pc.dictionary_encode(kinds)
    counts = np.bincount(_pairs(owners, kinds.indices.to_numpy(), len(kinds.dictionary))[1])
    order = np.argsort(-counts, kind="stable")[:MOST_KINDS]
    of_sample = kinds.dictionary.take(order[counts[order] > 1])
    return pa.concat_arrays([of_sample, pa.array(store.info.kinds, pa.string())]).unique()


def commonest_kinds(triples: pa.Table) -> dict[str, int]:
    """Of some triples, with their counts.

    A type is a kind even if only one name has it. Other kinds are counted in the first triples alone.
    """
    all_types = triples.filter(_give_types(triples))
    first = triples[:_TRIPLES_COUNTED]
    others = first.filter(~_give_types(first))
    chosen = pa.concat_tables([all_types, others])
    short = chosen.filter(pc.less_equal(pc.utf8_length(chosen["object"]), _LONGEST_OBJECT))
    counted = short.group_by(["predicate", "object"], use_threads=False).aggregate([([], "count_all")])
    is_type = _give_types(counted)
    counts = counted["count_all"].to_numpy()
    kept = np.flatnonzero(is_type | (counts > 1))
    kept = kept[np.lexsort((-counts[kept], ~is_type[kept]))[: 4 * _KINDS_OF_A_FILE]]
    return {f"{row['predicate']}: {row['object']}": row["count_all"] for row in counted.take(kept).to_pylist()}


def _give_types(triples: pa.Table) -> Array:
    predicates = pc.dictionary_encode(triples["predicate"].combine_chunks())
    return np.array(list(map(gives_type, predicates.dictionary.to_pylist())), np.bool_)[predicates.indices]


def kinds_to_keep(by_file: list[Counter[str]]) -> list[str]:
    """From each file's `commonest_kinds`, its types first. The files take turns, so that a small one keeps its own."""
    ranked = [
        sorted(counts, key=lambda kind: (not gives_type(kind.partition(": ")[0]), -counts[kind]))[:_KINDS_OF_A_FILE]
        for counts in by_file
    ]
    in_turns = (kind for turn in zip_longest(*ranked) for kind in turn if kind)
    return list(dict.fromkeys(in_turns))[:MOST_KINDS]


def lacking_kinds(store: Store, kinds: Iterable[str]) -> list[str]:
    """Those that no name of the store has. It reads as much of the store as it takes to find the others."""
    lacking = [kind for kind in kinds if kind not in store.info.kinds]
    for first in range(0, store.info.names, _NAMES_COUNTED):
        if not lacking:
            break
        facts = store.facts(np.arange(first, min(first + _NAMES_COUNTED, store.info.names)))
        _, predicates, objects = facts.triples(np.flatnonzero(facts.is_fact()))
        present = pa.concat_arrays([pc.binary_join_element_wise(predicates, objects, ": "), predicates])
        found = set(present.filter(pc.is_in(present, pa.array(lacking))).unique().to_pylist())
        lacking = [kind for kind in lacking if kind not in found]
    return lacking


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
