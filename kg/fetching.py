"""Fetching names' facts from a store, through their aliases, at a cost that no single entity can raise."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import names_of
from kg.ragged import Array, offsets_of, positions_within, ranges
from kg.records import Facts, parse_records
from kg.store import Store

_MOST_ENTITIES = 16  # One alias links to no more than this.
_LARGE = 16 << 10  # A record of more bytes than this is large.
# A fetcher keeps this many large records whole, and this many split by sense.
_CACHED_RECORDS = 8192
_CACHED_SENSES = 256

_Reducer = Callable[[Facts], Facts]


class Fetcher:
    """Reads the facts of names from a store.

    `reduce` leaves, of each name's facts, the few that can matter to the caller. It is applied only to a large record,
    once, and the result is cached.
    """

    def __init__(
        self,
        store: Store,
        follow: bool = True,
        reduce: _Reducer = lambda facts: facts,
        with_ids: bool = False,
    ) -> None:
        self._store = store
        self._follow = follow
        self._large_names: set[int] = set()
        self._drops_ids = store.info.ids > 0 and not with_ids
        if self._drops_ids:
            reduce = functools.partial(_reduced_without_ids, reduce)
        self._reduced_record = functools.lru_cache(_CACHED_RECORDS)(functools.partial(_reduced_record, store, reduce))
        self._reduced_senses = functools.lru_cache(_CACHED_SENSES)(functools.partial(_reduced_senses, store, reduce))

    def fetch(self, names: Array) -> Facts:
        """Each name's own facts, and then, if `follow` is set, those of the entities that it is an alias of."""
        records, _ = self._records(names)
        facts = self._resolve_pointers(parse_records(records))
        return _without_ids(facts) if self._drops_ids else facts

    def _records(self, names: Array) -> tuple[pa.Array, Array]:
        """The record of each name, reduced if it is large; and a mask of the large ones."""
        must_read = ~np.isin(names, list(self._large_names))  # A record that is known to be large isn't read again.
        records = self._store.records(names[must_read])
        is_large = ~must_read
        is_large[must_read] = pc.binary_length(records).to_numpy() > _LARGE
        if not is_large.any():
            return records, is_large
        large_names = names[is_large].tolist()
        self._large_names.update(large_names)
        reduced = pa.array(list(map(self._reduced_record, large_names)), pa.string())
        places = np.where(is_large, len(records) + np.cumsum(is_large), np.cumsum(must_read)) - 1
        return pa.concat_arrays([records, reduced]).take(places), is_large

    def _resolve_pointers(self, facts: Facts) -> Facts:
        """`facts` without their pointers, and if `follow` is set, with the facts that those point at."""
        is_pointer = facts.is_pointer()
        if not is_pointer.any():
            return facts
        if not self._follow:
            return facts.only(~is_pointer)
        pointers = _first_pointers(facts)
        entities = facts.subjects(pointers)
        targets = self._store.numbers(names_of(entities))
        is_stored = targets >= 0
        pointers = pointers[is_stored]
        entities = entities.filter(is_stored)

        target_facts, places = self._records_pointed_at(targets[is_stored], entities)
        pointed_at, sizes = _facts_of_senses(target_facts, places, entities)

        # These index the facts of the names, followed by those of the targets.
        chosen = np.concatenate([np.flatnonzero(~is_pointer), facts.offsets[-1] + pointed_at])
        owners = facts.owners()
        chosen_owners = np.concatenate([owners[~is_pointer], np.repeat(owners[pointers], sizes)])
        offsets = offsets_of(np.bincount(chosen_owners, minlength=len(facts.offsets) - 1))
        by_owner = chosen[np.argsort(chosen_owners, kind="stable")]
        return facts.joined(target_facts).take(by_owner, offsets)

    def _records_pointed_at(self, targets: Array, entities: pa.Array) -> tuple[Facts, Array]:
        """The parsed records of the names `targets`, and for each of `entities` the place of the one with its facts.

        Reducing a large record whole may leave out a sense, so each sense of one gets a record of its own.
        """
        names, places = np.unique(targets, return_inverse=True)
        records, is_large = self._records(names)
        to_large = np.flatnonzero(is_large[places])
        to_large = to_large[np.argsort(targets[to_large], kind="stable")]
        sense_numbers: dict[str, int] = {}  # By the sense's record.
        for pointer, entity in zip(to_large, entities.take(to_large).to_pylist(), strict=True):
            record = self._reduced_senses(int(targets[pointer])).get(entity)
            if record is not None:
                places[pointer] = len(names) + sense_numbers.setdefault(record, len(sense_numbers))
        sense_records = pa.array([record or None for record in sense_numbers], pa.string())
        return parse_records(pa.concat_arrays([records, sense_records])), places


def _first_pointers(facts: Facts) -> Array:
    """The numbers of each name's first `_MOST_ENTITIES` pointers."""
    pointers = np.flatnonzero(facts.is_pointer())
    counts = np.bincount(facts.owners()[pointers])
    return pointers[positions_within(counts) < _MOST_ENTITIES]


def _facts_of_senses(facts: Facts, places: Array, entities: pa.Array) -> tuple[Array, Array]:
    """The numbers of each entity's facts, which are in the record at its place; and how many each entity has.

    A pointer is to one sense. If the graph has no subject spelt just so, it is to all that share the name.
    """
    stated = np.flatnonzero(~facts.is_pointer())
    owners = facts.owners()[stated]
    spellings = pc.dictionary_encode(pa.concat_arrays([facts.subjects(stated), entities]))
    # A key stands for a record and the spelling of a subject.
    keys = np.append(owners, places) * len(spellings.dictionary) + spellings.indices.to_numpy()
    fact_keys, entity_keys = np.split(keys, [len(stated)])
    order = np.argsort(fact_keys, kind="stable")

    # Both pairs of bounds index `listed`, which has the facts by key, and then again by record.
    listed = np.append(stated[order], stated)
    sense_bounds = np.searchsorted(fact_keys[order], [entity_keys, entity_keys + 1])
    record_bounds = len(stated) + np.searchsorted(owners, [places, places + 1])
    is_bare_name = pc.equal(names_of(entities), entities).to_numpy(zero_copy_only=False)
    means_all_senses = (sense_bounds[0] == sense_bounds[1]) & is_bare_name
    starts, ends = np.where(means_all_senses, record_bounds, sense_bounds)
    sizes = ends - starts
    return listed[ranges(starts, sizes)], sizes


def _reduced_record(store: Store, reduce: _Reducer, name: int) -> str | None:
    """A record of the name's reduced facts and its first pointers, or None if nothing is left."""
    facts = store.facts(np.array([name]))
    reduced = reduce(facts.only(~facts.is_pointer()))
    first = _first_pointers(facts)
    pointers = facts.take(first, np.array([0, len(first)]))
    parts = reduced.to_records() + pointers.to_records()
    return "\t".join(part for part in parts if part) or None


def _reduced_senses(store: Store, reduce: _Reducer, name: int) -> dict[str, str]:
    """For each subject that has this name, a record of its reduced facts."""
    facts = store.facts(np.array([name]))
    stated = np.flatnonzero(~facts.is_pointer())
    subjects = pc.dictionary_encode(facts.subjects(stated))
    senses = subjects.indices.to_numpy()
    order = np.argsort(senses, kind="stable")
    by_sense = facts.take(stated[order], offsets_of(np.bincount(senses)))
    return dict(zip(subjects.dictionary.to_pylist(), reduce(by_sense).to_records(), strict=True))


def _reduced_without_ids(reduce: _Reducer, facts: Facts) -> Facts:
    return reduce(_without_ids(facts))


def _without_ids(facts: Facts) -> Facts:
    is_id = facts.is_id()
    return facts.only(~is_id) if is_id.any() else facts
