"""The names that some words may be: one that is spelt so, or else the nearest. Labelled spans add to the graph's."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from kg.entries.entries import Entries, Entry
from kg.entries.index import Index, same_id
from kg.entries.lessons import LabelledName
from kg.entries.nearest import Names
from kg.spelling import normal_forms
from kg.store import Store

LEAST_SCORE = 0.4
# Added to a cosine, to rank near names: an entity with many names, or with many labelled spans, is a common one.
_FOR_NAMES, _FOR_LABELS = 0.02, 0.02
_ENTITIES_OFFERED, _KEPT_SPANS = 6, 100_000
NO_NAME = -1  # For words that are known to have no entry.


class Candidate(NamedTuple):
    """`name` is the store's number. A labelled name has the `entry` that its id led to."""

    name: int
    score: float = 1.0
    prior: float = 0.0
    entry: Entry | None = None


class _Labelled(NamedTuple):
    by_form: dict[bytes, Candidate]
    names: Names | None  # In the order of `by_form`.
    times: Counter[int]  # By the number of an entity's own name.


class Candidates:
    """`open_index` is called when the index is first needed. `blocked` names have no entry. Threads may share this."""

    def __init__(
        self, store: Store, open_index: Callable[[], Index], labelled: Sequence[LabelledName], blocked: Sequence[str]
    ) -> None:
        self.entries, self._store = Entries(store), store
        self._open_index, self._labelled_names = open_index, labelled if store.info.ids else ()
        self._blocked = set(store.numbers(pa.array(blocked, pa.string())).tolist()) - {-1} if blocked else set()
        self._opening, self._opened = threading.Lock(), dict[str, tuple[Index, _Labelled]]()
        self._kept: dict[str, dict[str, Any]] = {"exact": {}, "near": {}}

    def exact(self, spans: Iterable[str]) -> dict[str, Candidate | None]:
        return self._remembered("exact", spans, self._exact)

    def near(self, spans: Iterable[str]) -> dict[str, list[Candidate]]:
        """The best first, and only one name of each entity."""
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
        for form, name in zip(normal_forms(spans).to_pylist(), self._store.numbers(spans).tolist(), strict=True):
            in_graph, taught = Candidate(name) if name >= 0 else None, labelled.get(form)
            if name in self._blocked:
                yield Candidate(NO_NAME)
            else:
                yield taught if taught and (taught.entry or not in_graph) else in_graph

    def _near(self, spans: pa.Array) -> Iterator[list[Candidate]]:
        index, labelled = self.indexes()
        taught = list(labelled.by_form.values())
        near_taught = labelled.names.nearest(spans, LEAST_SCORE) if labelled.names else [[]] * len(spans)
        for of_graph, of_labels in zip(index.names.nearest(spans, LEAST_SCORE), near_taught, strict=True):
            found = [(-score, 0, taught[number].name, number) for number, score in of_labels]
            found += [(-score, 1, name, 0) for name, score in of_graph if name not in self._blocked]
            by_entity: dict[int, Candidate] = {}
            for negated, is_graphs, name, number in sorted(found):
                if (entity := index.entity.item(name) if name >= 0 else name) not in by_entity:
                    names = index.names_of_entity.item(entity) if entity >= 0 else 1
                    prior = _FOR_NAMES * math.log(names) + _FOR_LABELS * math.log1p(labelled.times[entity])
                    by_entity[entity] = Candidate(name, -negated, prior, None if is_graphs else taught[number].entry)
            yield sorted(by_entity.values(), key=lambda each: -each.score - each.prior)[:_ENTITIES_OFFERED]

    def _read_labelled(self, index: Index) -> _Labelled:
        """A name whose id the graph lacks has no entry, unless the graph knows none of the ids."""
        names, by_form, firsts, times = self._labelled_names, dict[bytes, Candidate](), [], Counter[int]()
        owners = index.names_with([name.id for name in names])
        entries, words = self.entries.of(set(chain(*owners))), pa.array([name.words for name in names], pa.string())
        for at, (name, form, numbers) in enumerate(zip(names, normal_forms(words).to_pylist(), owners, strict=True)):
            having = [
                (place, Candidate(number, entry=entry))
                for number in numbers
                for entry in entries[number]
                for place, id_ in enumerate(entry.ids)
                if same_id(id_, name.id)
            ]
            found = min(having, key=lambda pair: pair[0])[1] if having else Candidate(NO_NAME)
            times[found.name] += name.times * bool(having)
            if form not in by_form:
                by_form[form] = found
                firsts.append(at)
        if not times.total():
            return _Labelled({}, None, times)
        return _Labelled(by_form, Names.of([words.take(firsts)], index.names.weights), times)
