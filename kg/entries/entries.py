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
from kg.records import ID
from kg.store import Store
from kg.text import decode

_CACHED_NAMES = 20_000

Place = tuple[int, int, int]  # The number of a text, and a start and an end in it.


class Entry(NamedTuple):
    """An entity, as a link gives it.

    `name` is the subject, with its sense. Its `kinds` are casefolded, each in full and as its object alone.
    """

    name: str
    ids: tuple[str, ...]
    kinds: frozenset[str]
    types: frozenset[str] = frozenset()  # The objects of its predicates such as `type`.
    own_name: int = -1  # The store's number for its name.
    has_sense: bool = False


class Entries:
    """Reads the entries of a store's names. Threads may share this."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._with_ids = Fetcher(store, with_ids=True)
        self._for_senses = Fetcher(store, reduce=selecting.shortlist)
        self._cache: dict[int, list[Entry]] = {}

    def by_name(self, names: set[int]) -> dict[int, list[Entry]]:
        """For each of `names`, among others: its own entities, in the graph's order, then those it is an alias of.

        An entity that the graph lists in several spellings, or in several files, is one entry.
        """
        cache = self._cache
        if len(cache) > _CACHED_NAMES:
            cache = self._cache = {}
        listed = self._as_listed({name for name in names if name not in cache})
        own_names = {entry.own_name for entry in chain(*listed.values())}
        namesakes = listed | self._as_listed(own_names - listed.keys())
        for name, entries in listed.items():
            meant = []
            for entry in entries:
                meant += _meant_by(entry, namesakes[entry.own_name])
            cache[name] = _without_repeats(meant)
        return cache

    def relevance(self, texts: list[str], places: list[Place], names: list[int]) -> list[dict[str, int]]:
        """For the name at each place, how much its text says about each entity: the score of its best fact."""
        text_numbers, starts, ends = np.array(places).T
        used_texts, rows = np.unique(text_numbers, return_inverse=True)
        batch = decode(pa.array([texts[number] for number in used_texts.tolist()], pa.string()))
        distinct_names, name_numbers = np.unique(names, return_inverse=True)
        facts = selecting.shortlist(self._for_senses.fetch(distinct_names))

        order = np.lexsort((starts, rows))
        origins = batch.offsets[rows[order]]
        mentions = Mentions(
            start=origins + starts[order],
            end=origins + ends[order],
            name=name_numbers[order],
            commonness=np.zeros_like(order),
        )
        candidates = selecting.offer(batch.offsets, mentions, facts, once=False)
        terms = relevance.terms_of_facts(facts, decode(facts.cells).folded(), preferred=())
        relevance.score_facts(batch.folded(), batch.offsets, mentions, candidates, terms)

        subjects = facts.cells.take(facts.subject_cell).to_pylist()
        best_scores: list[dict[str, int]] = [{} for _ in places]
        bounds = pairwise(candidates.offsets)
        for place, first_fact, (low, high) in zip(order, candidates.first.tolist(), bounds, strict=True):
            by_subject = best_scores[place]
            for fact, score in enumerate(candidates.scores[low:high].tolist(), first_fact):
                by_subject[subjects[fact]] = max(by_subject.get(subjects[fact], 0), score)
        return best_scores

    def _as_listed(self, names: set[int]) -> dict[int, list[Entry]]:
        """For each name, an entry for each subject that it leads to."""
        if not names:
            return {}
        ascending = sorted(names)
        facts = self._with_ids.fetch(np.array(ascending))
        subjects, predicates, objects = facts.triples(np.arange(facts.offsets[-1]))
        triples = list(zip(subjects.to_pylist(), predicates.to_pylist(), objects.to_pylist(), strict=True))
        distinct = subjects.unique()
        bare_names = names_of(distinct)
        own_name = dict(zip(distinct.to_pylist(), self._store.numbers(bare_names).tolist(), strict=True))
        without_sense = set(bare_names.to_pylist())
        listed = {}
        for name, (low, high) in zip(ascending, pairwise(facts.offsets.tolist()), strict=True):
            listed[name] = [
                entry._replace(own_name=own_name[entry.name], has_sense=entry.name not in without_sense)
                for entry in _entry_for_each_subject(triples[low:high])
            ]
        return listed


def _entry_for_each_subject(triples: list[tuple[str, str, str]]) -> Iterator[Entry]:
    statements: dict[str, list[tuple[str, str]]] = {}
    for subject, predicate, object_ in triples:
        statements.setdefault(subject, []).append((predicate, object_))
    for subject, stated in statements.items():
        ids = dict.fromkeys(object_ for predicate, object_ in stated if predicate == ID)
        facts = [(predicate, object_.casefold()) for predicate, object_ in stated if predicate != ID]
        kinds = {f"{predicate.casefold()}: {object_}" for predicate, object_ in facts}
        kinds.update(object_ for _, object_ in facts)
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
    """`entry`, joined with the subjects that are the same entity in another spelling, under the first one's name."""
    spellings = [other for other in namesakes if other.name == entry.name or _is_respelling(entry, other)]
    return _joined(spellings or [entry])


def _is_respelling(entry: Entry, other: Entry) -> bool:
    """Whether two subjects with one name are one entity."""
    if entry.has_sense or other.has_sense or entry.own_name != other.own_name:
        return False
    if not entry.ids and not other.ids:
        return not entry.types.isdisjoint(other.types)
    if not entry.ids or not other.ids:
        return False
    if any(same_id(id_, other_id) for id_ in entry.ids for other_id in other.ids):
        return True
    # Two ids of one vocabulary are two things. Two vocabularies each have an id of their own for one thing.
    vocabularies = set(map(vocabulary_of, entry.ids))
    return vocabularies.isdisjoint(map(vocabulary_of, other.ids)) and not _differ_in_type(entry, other)


def _differ_in_type(entry: Entry, other: Entry) -> bool:
    return bool(entry.types and other.types) and entry.types.isdisjoint(other.types)


def _joined(entries: list[Entry]) -> Entry:
    """The first of `entries`, with the ids and the kinds of all."""
    ids = dict.fromkeys(id_ for entry in entries for id_ in entry.ids)
    kinds = frozenset(chain.from_iterable(entry.kinds for entry in entries))
    return entries[0]._replace(ids=tuple(ids), kinds=kinds)


def _without_repeats(entries: Iterable[Entry]) -> list[Entry]:
    by_name: dict[str, list[Entry]] = {}
    for entry in entries:
        by_name.setdefault(entry.name, []).append(entry)
    return list(map(_joined, by_name.values()))
