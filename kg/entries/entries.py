"""The entities that a name stands for, and which of several a text means."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kg import relevance, selecting
from kg.entries.index import same_id, vocabulary_of
from kg.fetching import Fetcher
from kg.filters import names_of
from kg.linking import Mentions
from kg.predicates import gives_type
from kg.ragged import Array
from kg.records import ID
from kg.store import Store
from kg.text import decode

_KEPT_NAMES = 20_000
Place = tuple[int, int, int]  # The number of a text, and a start and an end in it.


class Entry(NamedTuple):
    """`name` is the subject, with its sense. Its `kinds` are casefolded, each in full and as its object alone."""

    name: str
    ids: tuple[str, ...]
    kinds: frozenset[str]
    types: frozenset[str] = frozenset()  # The objects of its predicates such as `type`.
    own_name: int = -1  # The store's number for its name.
    has_sense: bool = False


class Entries:
    """Threads may share this."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._with_ids = Fetcher(store, with_ids=True)
        self._for_senses = Fetcher(store, reduce=selecting.shortlist)
        self._kept: dict[int, list[Entry]] = {}

    def of(self, names: set[int]) -> dict[int, list[Entry]]:
        """By name, among others: its own entities, in the graph's order, and then those that it is an alias of.

        An entity that the graph lists in several spellings, or in several files, is one entry.
        """
        if len(kept := self._kept) > _KEPT_NAMES:
            kept = self._kept = {}
        listed = self._as_listed({name for name in names if name not in kept})
        own_names = {entry.own_name for entry in chain(*listed.values())}
        namesakes = listed | self._as_listed(own_names - listed.keys())
        for name, entries in listed.items():
            merged = chain(*(_meant_by(entry, namesakes[entry.own_name]) for entry in entries))
            kept[name] = _without_repeats(merged)
        return kept

    def _as_listed(self, names: set[int]) -> dict[int, list[Entry]]:
        """For each name, an entry for each subject that it leads to."""
        if not names:
            return {}
        ascending = sorted(names)
        facts = self._with_ids.fetch(np.array(ascending))
        subjects, predicates, objects = facts.triples(np.arange(facts.offsets[-1]))
        triples = list(zip(subjects.to_pylist(), predicates.to_pylist(), objects.to_pylist(), strict=True))
        distinct = subjects.unique()
        plain = names_of(distinct)
        own_name = dict(zip(distinct.to_pylist(), self._store.numbers(plain).tolist(), strict=True))
        without_sense = set(plain.to_pylist())
        return {
            name: [
                entry._replace(own_name=own_name[entry.name], has_sense=entry.name not in without_sense)
                for entry in _by_subject(triples[low:high])
            ]
            for name, (low, high) in zip(ascending, pairwise(facts.offsets.tolist()), strict=True)
        }

    def relevance(self, texts: list[str], places: list[Place], names: list[int]) -> list[dict[str, int]]:
        """For the name at each place, how much its text says about each entity: the score of its best fact."""
        rows, starts, ends = np.array(places).T
        used, rows = np.unique(rows, return_inverse=True)
        codes = decode(pa.array([texts[row] for row in used.tolist()], pa.string()))
        distinct, numbers = np.unique(names, return_inverse=True)
        facts = selecting.shortlist(self._for_senses.fetch(distinct))
        order = np.lexsort((starts, rows))
        origins: Array = codes.offsets[rows[order]]
        mentions = Mentions(origins + starts[order], origins + ends[order], numbers[order], np.zeros_like(order))
        offered = selecting.offer(codes.offsets, mentions, facts, once=False)
        terms = relevance.terms_of_facts(facts, decode(facts.cells).folded(), ())
        relevance.score_facts(codes.folded(), codes.offsets, mentions, offered, terms)
        subjects, found = facts.cells.take(facts.subject_cell).to_pylist(), [dict[str, int]() for _ in places]
        for place, first, (low, high) in zip(order, offered.first.tolist(), pairwise(offered.offsets), strict=True):
            for fact, score in enumerate(offered.scores[low:high].tolist(), first):
                found[place][subjects[fact]] = max(found[place].get(subjects[fact], 0), score)
        return found


def _by_subject(triples: list[tuple[str, str, str]]) -> Iterator[Entry]:
    statements: dict[str, list[tuple[str, str]]] = {}
    for subject, predicate, object_ in triples:
        statements.setdefault(subject, []).append((predicate, object_))
    for subject, stated in statements.items():
        ids = dict.fromkeys(object_ for predicate, object_ in stated if predicate == ID)
        facts = [(predicate, object_.casefold()) for predicate, object_ in stated if predicate != ID]
        kinds = {kind for predicate, object_ in facts for kind in (f"{predicate.casefold()}: {object_}", object_)}
        types = {object_ for predicate, object_ in facts if gives_type(predicate)}
        yield Entry(subject, tuple(ids), frozenset(kinds), frozenset(types))


def _meant_by(entry: Entry, namesakes: list[Entry]) -> list[Entry]:
    """What a subject stands for, among all that answer to its name. Mostly that is itself.

    One with no id is only another listing of those that have ids, unless it is of another type.
    """
    if entry.has_sense or len(namesakes) == 1:
        return [entry]
    if not entry.ids:
        identified = [other for other in namesakes if other.ids and not _differ_in_type(entry, other)]
        meant = [_joined([_with_spellings(other, namesakes), entry]) for other in identified]
        if meant:
            return meant
    return [_with_spellings(entry, namesakes)]


def _with_spellings(entry: Entry, namesakes: list[Entry]) -> Entry:
    """Joined with the subjects that are the same entity in another spelling, under the first one's name."""
    spellings = [other for other in namesakes if other.name == entry.name or _is_respelling(entry, other)]
    return _joined(spellings or [entry])


def _is_respelling(entry: Entry, other: Entry) -> bool:
    if entry.has_sense or other.has_sense or entry.own_name != other.own_name:
        return False
    if not entry.ids or not other.ids:
        return not entry.ids and not other.ids and not entry.types.isdisjoint(other.types)
    if any(same_id(ours, theirs) for ours in entry.ids for theirs in other.ids):
        return True
    # Two ids of one vocabulary are two things. Two vocabularies each have an id of their own for one thing.
    vocabularies = set(map(vocabulary_of, entry.ids))
    return vocabularies.isdisjoint(map(vocabulary_of, other.ids)) and not _differ_in_type(entry, other)


def _differ_in_type(entry: Entry, other: Entry) -> bool:
    return bool(entry.types and other.types) and entry.types.isdisjoint(other.types)


def _joined(entries: list[Entry]) -> Entry:
    """The first, with the ids and the kinds of all."""
    ids = dict.fromkeys(id_ for entry in entries for id_ in entry.ids)
    return entries[0]._replace(ids=tuple(ids), kinds=frozenset(chain(*(entry.kinds for entry in entries))))


def _without_repeats(entries: Iterable[Entry]) -> list[Entry]:
    by_name: dict[str, list[Entry]] = {}
    for entry in entries:
        by_name.setdefault(entry.name, []).append(entry)
    return list(map(_joined, by_name.values()))
