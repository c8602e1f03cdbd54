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

_MOST_ENTITIES = 16  # That one alias links to.
_LARGE = 16 << 10  # Bytes of a record.
_KEPT_NAMES, _KEPT_SENSES = 8192, 256


class Fetcher:
    """`reduce` leaves, of each name's facts, the few that can matter. A large record is reduced once and kept."""

    def __init__(
        self,
        store: Store,
        follow: bool = True,
        reduce: Callable[[Facts], Facts] = lambda facts: facts,
        with_ids: bool = False,
    ) -> None:
        self._store, self._follow, self._large = store, follow, set[int]()
        self._drops_ids = store.info.ids > 0 and not with_ids
        if self._drops_ids:
            reduce = functools.partial(_reduced_without_ids, reduce)
        self._whole = functools.lru_cache(_KEPT_NAMES)(functools.partial(_reduced, store, reduce))
        self._senses = functools.lru_cache(_KEPT_SENSES)(functools.partial(_reduced_senses, store, reduce))

    def fetch(self, names: Array) -> Facts:
        """Each name's own facts, and then, if `follow` is set, those of the entities that it is an alias of."""
        facts = self._followed(parse_records(self._records(names)[0]))
        return _without_ids(facts) if self._drops_ids else facts

    def _followed(self, facts: Facts) -> Facts:
        is_pointer = facts.is_pointer()
        if not is_pointer.any():
            return facts
        if not self._follow:
            return facts.only(~is_pointer)
        owner, pointing = facts.owners(), _first_pointers(facts)
        entities = facts.cells.take(facts.subject_cell[pointing])
        targets = self._store.numbers(names_of(entities))
        pointing, entities, targets = pointing[targets >= 0], entities.filter(targets >= 0), targets[targets >= 0]
        theirs, place = self._pointed_at(targets, entities)
        offered, sizes = _facts_of_senses(theirs, place, entities)
        chosen = np.concatenate([np.flatnonzero(~is_pointer), facts.offsets[-1] + offered])
        owners = np.concatenate([owner[~is_pointer], np.repeat(owner[pointing], sizes)])
        offsets = offsets_of(np.bincount(owners, minlength=len(facts.offsets) - 1))
        return facts.joined(theirs).take(chosen[np.argsort(owners, kind="stable")], offsets)

    def _records(self, names: Array) -> tuple[pa.Array, Array]:
        """And which of them were large."""
        known = np.isin(names, list(self._large))
        records, large = self._store.records(names[~known]), known.copy()
        large[~known] = pc.binary_length(records).to_numpy() > _LARGE
        if not large.any():
            return records, large
        self._large.update(numbers := names[large].tolist())
        both = pa.concat_arrays([records, pa.array(list(map(self._whole, numbers)), pa.string())])
        return both.take(np.where(large, len(records) + np.cumsum(large), np.cumsum(~known)) - 1), large

    def _pointed_at(self, targets: Array, entities: pa.Array) -> tuple[Facts, Array]:
        """Some records, and for each entity the one that holds its facts."""
        names, place = np.unique(targets, return_inverse=True)
        records, large = self._records(names)
        senses: dict[str, int] = {}
        pointers = np.flatnonzero(large[place])
        pointers = pointers[np.argsort(targets[pointers], kind="stable")]
        for pointer, entity in zip(pointers, entities.take(pointers).to_pylist(), strict=True):
            if (record := self._senses(int(targets[pointer])).get(entity)) is not None:
                place[pointer] = len(names) + senses.setdefault(record, len(senses))
        return parse_records(
            pa.concat_arrays([records, pa.array([record or None for record in senses], pa.string())])
        ), place


def _without_ids(facts: Facts) -> Facts:
    is_id = facts.is_id()
    return facts.only(~is_id) if is_id.any() else facts


def _reduced_without_ids(reduce: Callable[[Facts], Facts], facts: Facts) -> Facts:
    return reduce(_without_ids(facts))


def _first_pointers(facts: Facts) -> Array:
    pointers = np.flatnonzero(facts.is_pointer())
    return pointers[positions_within(np.bincount(facts.owners()[pointers])) < _MOST_ENTITIES]


def _facts_of_senses(facts: Facts, place: Array, entities: pa.Array) -> tuple[Array, Array]:
    """The facts of each entity among those of its name `place`, and how many they are.

    A pointer is to one sense. If the graph has no subject spelt just so, it is to all that share the name.
    """
    real = np.flatnonzero(~facts.is_pointer())
    spelt = pc.dictionary_encode(pa.concat_arrays([facts.cells.take(facts.subject_cell[real]), entities]))
    owners, spellings = facts.owners()[real], len(spelt.dictionary)
    keys, wanted = np.split(np.append(owners, place) * spellings + spelt.indices.to_numpy(), [len(real)])
    order = np.argsort(keys, kind="stable")
    exact = np.searchsorted(keys[order], [wanted, wanted + 1])
    loose = (exact[0] == exact[1]) & pc.equal(names_of(entities), entities).to_numpy(zero_copy_only=False)
    low, high = np.where(loose, len(real) + np.searchsorted(owners, [place, place + 1]), exact)
    return np.append(real[order], real)[ranges(low, high - low)], high - low


def _reduced(store: Store, reduce: Callable[[Facts], Facts], name: int) -> str | None:
    facts = store.facts(np.array([name]))
    pointers = _first_pointers(facts)
    parts = reduce(facts.only(~facts.is_pointer())), facts.take(pointers, np.array([0, len(pointers)]))
    return "\t".join(filter(None, (part.to_records()[0] for part in parts))) or None


def _reduced_senses(store: Store, reduce: Callable[[Facts], Facts], name: int) -> dict[str, str]:
    facts = store.facts(np.array([name]))
    real = np.flatnonzero(~facts.is_pointer())
    subjects = pc.dictionary_encode(facts.cells.take(facts.subject_cell[real]))
    sense = subjects.indices.to_numpy()
    by_sense = facts.take(real[np.argsort(sense, kind="stable")], offsets_of(np.bincount(sense)))
    return dict(zip(subjects.dictionary.to_pylist(), reduce(by_sense).to_records(), strict=True))
