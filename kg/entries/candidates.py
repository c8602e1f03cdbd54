"""The names that some words may be: one that is spelt so, or else the nearest. Labelled spans add to the graph's."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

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
# For an entry that only labelled spans give. Most others of its kind are missing, and may look like it.
_LEAST_COSINE_OF_NEW_ENTRY = 0.7
_NAMES_COMPARED, _KEPT_SPANS = 16, 100_000


class Candidate(NamedTuple):
    """`name` is the store's number, or negative for what it lacks. A labelled name has its id's `entry`."""

    name: int
    spelling: str = ""
    entry: Entry | None = None


class NearName(NamedTuple):
    """A candidate that the span doesn't spell. `commonness` is a logarithm of its entity's names and labelled spans."""

    candidate: Candidate
    cosine: float
    difference: WordDifference
    commonness: float


class _Labelled(NamedTuple):
    by_form: dict[bytes, Candidate]
    names: NameVectors | None  # In the order of `by_form`.
    times: Counter[int]  # By the number of an entity's own name.


class CandidateFinder:
    """`open_index` is called when the index is first needed. `blocked` names have no entry. Threads may share this."""

    def __init__(
        self, store: Store, open_index: Callable[[], Index], labelled: Sequence[LabelledName], blocked: Sequence[str]
    ) -> None:
        self.entries, self._store = Entries(store), store
        self._open_index, self._labelled_names = open_index, labelled
        self._blocked = set(store.numbers(pa.array(blocked, pa.string())).tolist()) - {-1} if blocked else set()
        self._opening, self._opened = threading.Lock(), dict[str, tuple[Index, _Labelled]]()
        self._kept: dict[str, dict[str, Any]] = {"exact": {}, "near": {}}

    def exact(self, spans: Iterable[str]) -> dict[str, Candidate | None]:
        return self._remembered("exact", spans, self._exact)

    def near(self, spans: Iterable[str]) -> dict[str, list[NearName]]:
        """The highest cosine first. Several may be names of one entity."""
        return self._remembered("near", spans, self._near)

    def indexes(self) -> tuple[Index, _Labelled]:
        with self._opening:
            if not self._opened:
                self._opened["both"] = (index := self._open_index()), self._read_labelled(index)
            return self._opened["both"]

    def _remembered(self, what: str, spans: Iterable[str], find: Callable[[pa.Array], Iterable[Any]]) -> dict[str, Any]:
        if len(kept := self._kept[what]) > _KEPT_SPANS:
            kept = self._kept[what] = {}
        if new := list({span for span in spans if span not in kept}):
            kept.update(list(zip(new, find(pa.array(new, pa.string())), strict=True)))
        return kept

    def _exact(self, spans: pa.Array) -> Iterator[Candidate | None]:
        labelled = self.indexes()[1].by_form if self._labelled_names else {}
        names = self._store.numbers(spans).tolist()
        of_graph = self._of_graph(set(names) - {-1})
        for form, name in zip(normal_forms(spans).to_pylist(), names, strict=True):
            if name in self._blocked:
                yield Candidate(-1)
            else:
                yield labelled.get(form) or of_graph.get(name)

    def _near(self, spans: pa.Array) -> Iterator[list[NearName]]:
        index, labelled = self.indexes()
        asked = each_with_digits(spans)
        in_graph = [self._nearest_few(found) for found in index.names.nearest(asked, _LEAST_COSINE)]
        in_labels = labelled.names.nearest(asked, _LEAST_COSINE) if labelled.names else [[]] * len(spans)
        of_graph = self._of_graph({name for name, _ in chain(*in_graph)})
        of_labels = list(labelled.by_form.values())

        def commonness(name: int) -> float:
            entity = index.entity.item(name) if name >= 0 else name
            names = index.names_of_entity.item(entity) if entity >= 0 else 1
            return math.log(names) + math.log1p(labelled.times[entity])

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
        allowed = [(name, cosine) for name, cosine in found if name not in self._blocked]
        return sorted(allowed, key=lambda pair: (-pair[1], pair[0]))[:_NAMES_COMPARED]

    def _of_graph(self, names: set[int]) -> dict[int, Candidate]:
        ascending = sorted(names)
        spellings = marking.spellings(self._store.facts(np.array(ascending))).to_pylist() if names else []
        return {name: Candidate(name, spelling) for name, spelling in zip(ascending, spellings, strict=True)}

    def _read_labelled(self, index: Index) -> _Labelled:
        """If the graph has ids, but none of theirs, the labelled spans are of another vocabulary, and are left out."""
        names = self._labelled_names
        by_id = self._entries_with(list(dict.fromkeys(name.id for name in names)), index)
        if not names or (self._store.info.ids and not by_id):
            return _Labelled({}, None, Counter())
        words = pa.array([name.words for name in names], pa.string())
        by_id |= self._new_entries([name for name in names if name.id not in by_id])
        by_form, firsts, times = dict[bytes, Candidate](), [], Counter[int]()
        for at, (name, form) in enumerate(zip(names, normal_forms(words).to_pylist(), strict=True)):
            times[by_id[name.id].name] += name.times
            if form not in by_form:
                by_form[form] = by_id[name.id]._replace(spelling=name.words)
                firsts.append(at)
        return _Labelled(by_form, NameVectors.of([each_with_digits(words.take(firsts))], index.names.weights), times)

    def _entries_with(self, ids: list[str], index: Index) -> dict[str, Candidate]:
        """For each id that the graph has. Of several entities, it is the one that lists it earliest."""
        owners = index.names_with(ids)
        entries, found = self.entries.of(set(chain(*owners))), {}
        for wanted, numbers in zip(ids, owners, strict=True):
            having = [
                (place, Candidate(number, entry=entry))
                for number in numbers
                for entry in entries[number]
                for place, id_ in enumerate(entry.ids)
                if same_id(id_, wanted)
            ]
            if having:
                found[wanted] = min(having, key=lambda pair: pair[0])[1]
        return found

    def _new_entries(self, names: list[LabelledName]) -> dict[str, Candidate]:
        """For each id that the graph lacks: an entity with no id that is labelled with it, or else a new one."""
        numbers = self._store.numbers(pa.array([name.words for name in names], pa.string())).tolist()
        entries, found = self.entries.of(set(numbers) - {-1}), dict[str, Candidate]()
        for name, number in zip(names, numbers, strict=True):
            if name.id not in found and len(senses := entries.get(number, [])) == 1 and not senses[0].ids:
                found[name.id] = Candidate(number, entry=senses[0]._replace(ids=(name.id,)))
        for at, name in enumerate(names):
            new = Entry(name.words, (name.id,), frozenset([name.type.casefold()]))
            found.setdefault(name.id, Candidate(-1 - at, entry=new))
        return found
