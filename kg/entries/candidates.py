"""The names that some words may be: one that is spelt so, or else the nearest. Labelled spans add to the graph's."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from kg import marking
from kg.entries.entries import Entries, Entry
from kg.entries.index import Index, same_id
from kg.entries.linking_hints import LabelledName
from kg.entries.nearest import NameVectors
from kg.entries.wording import WordDifference, difference, each_with_digits
from kg.spelling import normal_forms
from kg.store import Store

_LEAST_COSINE = 0.2
# An entry that only labelled spans give must be nearer. Most others of its kind are missing, and may look like it.
_LEAST_COSINE_OF_NEW_ENTRY = 0.7
_NAMES_COMPARED = 16
_CACHED_SPANS = 100_000

_Found = TypeVar("_Found")


class Candidate(NamedTuple):
    """A name that a span may be.

    `name` is the store's number, or negative for a name that the store lacks. A labelled name has its id's `entry`.
    """

    name: int
    spelling: str = ""
    entry: Entry | None = None


class NearName(NamedTuple):
    """A candidate that the span doesn't spell. `commonness` is a logarithm of its entity's names and labelled spans."""

    candidate: Candidate
    cosine: float
    difference: WordDifference
    commonness: float


class _LabelledNames(NamedTuple):
    """The names that labelled spans add to the graph's."""

    by_form: dict[bytes, Candidate]  # The keys are normal forms.
    vectors: NameVectors | None  # They are in the order of `by_form`.
    times: Counter[int]  # How often each entity was labelled, by the number of its own name.


class _SpanCache(Generic[_Found]):
    """Keeps what was found for each span. A full cache is replaced, not emptied, since a thread may be reading it."""

    def __init__(self) -> None:
        self._found: dict[str, _Found] = {}

    def get(self, spans: Iterable[str], find: Callable[[pa.Array], Iterable[_Found]]) -> dict[str, _Found]:
        """What `find` gives for each of `spans`, among others."""
        found = self._found
        if len(found) > _CACHED_SPANS:
            found = self._found = {}
        new_spans = list({span for span in spans if span not in found})
        if new_spans:
            results = list(find(pa.array(new_spans, pa.string())))
            found.update(zip(new_spans, results, strict=True))
        return found


class CandidateFinder:
    """Finds the candidates for spans. Threads may share this.

    `open_index` is called when the index is first needed. `blocked` names have no entry.
    """

    def __init__(
        self, store: Store, open_index: Callable[[], Index], labelled: Sequence[LabelledName], blocked: Sequence[str]
    ) -> None:
        self.entries = Entries(store)
        self._store = store
        self._open_index = open_index
        self._labelled = labelled
        self._blocked: set[int] = set()
        if blocked:
            self._blocked = set(store.numbers(pa.array(blocked, pa.string())).tolist()) - {-1}
        self._opening = threading.Lock()
        self._indexes: tuple[Index, _LabelledNames] | None = None
        self._exact_cache = _SpanCache[Candidate | None]()
        self._near_cache = _SpanCache[list[NearName]]()

    def exact(self, spans: Iterable[str]) -> dict[str, Candidate | None]:
        """For each of `spans`, among others: the name that it spells, if any."""
        return self._exact_cache.get(spans, self._find_exact)

    def near(self, spans: Iterable[str]) -> dict[str, list[NearName]]:
        """For each of `spans`, among others: its nearest names, from the nearest. Several may be of one entity."""
        return self._near_cache.get(spans, self._find_near)

    def indexes(self) -> tuple[Index, _LabelledNames]:
        """The indexes of the graph's names and of the labelled ones, which are opened once."""
        with self._opening:
            if self._indexes is None:
                index = self._open_index()
                self._indexes = (index, self._index_labelled(index))
            return self._indexes

    def _find_exact(self, spans: pa.Array) -> Iterator[Candidate | None]:
        of_labels: dict[bytes, Candidate] = {}
        if self._labelled:
            _, labelled = self.indexes()
            of_labels = labelled.by_form
        names = self._store.numbers(spans).tolist()
        of_graph = self._candidates_of_graph(set(names) - {-1})
        for form, name in zip(normal_forms(spans).to_pylist(), names, strict=True):
            if name in self._blocked:
                yield Candidate(-1)
            else:
                yield of_labels.get(form) or of_graph.get(name)

    def _find_near(self, spans: pa.Array) -> Iterator[list[NearName]]:
        index, labelled = self.indexes()
        queries = each_with_digits(spans)
        in_graph = [self._nearest_few(found) for found in index.names.nearest(queries, _LEAST_COSINE)]
        in_labels: Iterable[list[tuple[int, float]]] = [[]] * len(spans)
        if labelled.vectors:
            in_labels = labelled.vectors.nearest(queries, _LEAST_COSINE)
        of_graph = self._candidates_of_graph({name for name, _ in chain(*in_graph)})
        of_labels = list(labelled.by_form.values())

        def commonness(name: int) -> float:
            if name < 0:
                return math.log1p(labelled.times[name])
            entity = index.entity.item(name)
            return math.log(index.names_of_entity.item(entity)) + math.log1p(labelled.times[entity])

        for span, graph_names, labelled_names in zip(spans.to_pylist(), in_graph, in_labels, strict=True):
            found = [
                (of_labels[number], cosine)
                for number, cosine in labelled_names
                if of_labels[number].name >= 0 or cosine >= _LEAST_COSINE_OF_NEW_ENTRY
            ]
            found += [(of_graph[name], cosine) for name, cosine in graph_names]
            found.sort(key=lambda pair: -pair[1])
            yield [
                NearName(candidate, cosine, difference(span, candidate.spelling), commonness(candidate.name))
                for candidate, cosine in found[:_NAMES_COMPARED]
            ]

    def _nearest_few(self, found: list[tuple[int, float]]) -> list[tuple[int, float]]:
        """The best of some names with their cosines, leaving out those that are blocked."""
        allowed = [(name, cosine) for name, cosine in found if name not in self._blocked]
        return sorted(allowed, key=lambda pair: (-pair[1], pair[0]))[:_NAMES_COMPARED]

    def _candidates_of_graph(self, names: set[int]) -> dict[int, Candidate]:
        if not names:
            return {}
        ascending = sorted(names)
        facts = self._store.facts(np.array(ascending))
        spellings = marking.spellings(facts).to_pylist()
        return {name: Candidate(name, spelling) for name, spelling in zip(ascending, spellings, strict=True)}

    def _index_labelled(self, index: Index) -> _LabelledNames:
        """Tie each labelled name to the entry of its id.

        If the graph has ids, but none of theirs, the labelled spans are of another vocabulary, and are left out.
        """
        names = self._labelled
        ids = list(dict.fromkeys(name.id for name in names))
        by_id = self._entries_with(ids, index)
        if not names or (self._store.info.ids and not by_id):
            return _LabelledNames({}, None, Counter())
        by_id |= self._new_entries([name for name in names if name.id not in by_id])

        words = pa.array([name.words for name in names], pa.string())
        forms = normal_forms(words).to_pylist()
        by_form: dict[bytes, Candidate] = {}
        first_of_form = []
        times: Counter[int] = Counter()
        for at, (name, form) in enumerate(zip(names, forms, strict=True)):
            candidate = by_id[name.id]
            times[candidate.name] += name.times
            if form not in by_form:
                by_form[form] = candidate._replace(spelling=name.words)
                first_of_form.append(at)
        spellings = each_with_digits(words.take(first_of_form))
        vectors = NameVectors.from_batches([spellings], index.names.weights)
        return _LabelledNames(by_form, vectors, times)

    def _entries_with(self, ids: list[str], index: Index) -> dict[str, Candidate]:
        """The entry for each of `ids` that the graph has. Of several entities, it is the one that lists it earliest."""
        owners = index.names_with(ids)
        entries = self.entries.by_name(set(chain(*owners)))
        found = {}
        for wanted, names in zip(ids, owners, strict=True):
            listings = []  # Each has the id's place among its entry's ids.
            for name in names:
                for entry in entries[name]:
                    places = [place for place, id_ in enumerate(entry.ids) if same_id(id_, wanted)]
                    if places:
                        listings.append((places[0], Candidate(name, entry=entry)))
            if listings:
                _, found[wanted] = min(listings, key=lambda listing: listing[0])
        return found

    def _new_entries(self, names: list[LabelledName]) -> dict[str, Candidate]:
        """For each id that the graph lacks: an entity with no id that is labelled with it, or else a new one."""
        words = pa.array([name.words for name in names], pa.string())
        numbers = self._store.numbers(words).tolist()
        entries = self.entries.by_name(set(numbers) - {-1})
        found: dict[str, Candidate] = {}
        for name, number in zip(names, numbers, strict=True):
            senses = entries.get(number, [])
            if name.id not in found and len(senses) == 1 and not senses[0].ids:
                found[name.id] = Candidate(number, entry=senses[0]._replace(ids=(name.id,)))
        for at, name in enumerate(names):
            entry = Entry(name.words, (name.id,), frozenset([name.type.casefold()]))
            found.setdefault(name.id, Candidate(-1 - at, entry=entry))
        return found
