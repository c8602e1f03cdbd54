"""Choosing each span's entry. The result depends on its text and on that text's other spans, never on the batch."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from kg.entries import abbreviations
from kg.entries.candidates import Candidate, Candidates
from kg.entries.entries import Entry, Place
from kg.entries.index import Index
from kg.entries.lessons import Lessons
from kg.filters import names_of
from kg.store import Store

Span = tuple[int, int, str | None]  # Start, end, and the type if it is known.
Link = dict[str, Any]  # `name`, `ids` and `score`.

_FOR_NEIGHBOUR = 0.1  # Added to a near name's cosine, if another span of the text names its entity exactly.
_OF_SHORT_FORM = 0.5  # The score of a name that is the span, where the text spells the span out as something else.
_FOR_OWN_NAME = 4000  # Over an alias, in the units of `kg.relevance`: as much as a fact's whole object in the text.
_LONGEST_SPAN = 600  # Characters. No name is longer.


class _Doubt(NamedTuple):
    place: Place
    name: int
    senses: list[Entry]
    link: Link


class SpanLinker:
    """`open_index` is called when the index is first needed. Threads may share this."""

    def __init__(
        self, store: Store, open_index: Callable[[], Index], lessons: Lessons, blocked: Sequence[str] = ()
    ) -> None:
        self.lessons, self._store = lessons, store
        self._candidates = Candidates(store, open_index, lessons.names, blocked)
        self._kinds = {type_: frozenset(map(str.casefold, kinds)) for type_, kinds in lessons.kinds.items()}
        self._telling = frozenset(chain(map(str.casefold, self._kinds), *self._kinds.values()))

    def prepare(self) -> None:
        """Do now what the first spans would otherwise wait for."""
        self._candidates.indexes()

    def link(self, texts: list[str], spans: Sequence[Sequence[Span]]) -> list[list[Link | None]]:
        """For each span of each text."""
        forms = [_forms(text, of_text) for text, of_text in zip(texts, spans, strict=True)]
        distinct = set(chain(*forms))
        exact = self._candidates.exact(chain(*distinct))
        near = self._candidates.near(long for long, _ in distinct if not exact[long])
        offers = {(long, written): _offer(exact[long], near.get(long), exact[written]) for long, written in distinct}
        entries = self._candidates.entries.of({each.name for each in chain(*offers.values()) if each.name >= 0})

        def senses_of(candidate: Candidate) -> list[Entry]:
            return [candidate.entry] if candidate.entry else entries.get(candidate.name, [])

        links, doubts = [list[Link | None]() for _ in texts], []
        for row, (of_text, its_forms) in enumerate(zip(spans, forms, strict=True)):
            named = {entry.name for long, _ in its_forms if (found := exact[long]) for entry in senses_of(found)}
            for (start, end, type_), form in zip(of_text, its_forms, strict=True):
                if chosen := exact[form[0]]:
                    senses = self._fittest(senses_of(chosen), type_)
                else:
                    chosen, senses = self._best_near([(each, senses_of(each)) for each in offers[form]], type_, named)
                links[row].append(link := _link(senses[0], chosen.score) if chosen and senses else None)
                if chosen and link and len(senses) > 1:
                    doubts.append(_Doubt((row, start, end), chosen.name, senses, link))
        if doubts:
            self._choose_senses(texts, doubts)
        return links

    def _best_near(
        self, offer: list[tuple[Candidate, list[Entry]]], type_: str | None, named: set[str]
    ) -> tuple[Candidate | None, list[Entry]]:
        """A name whose entity is of another type is no match. The text has `named` some entities exactly."""
        best, best_senses, highest = None, [], 0.0
        for candidate, every in offer:
            if (senses := self._fittest(every, type_)) and self._fit(senses[0], type_) < 0:
                continue
            neighbours = [entry for entry in senses if entry.name in named]
            if (worth := candidate.score + candidate.prior + _FOR_NEIGHBOUR * bool(neighbours)) > highest:
                best, best_senses, highest = candidate, neighbours or senses, worth
        return best, best_senses

    def _fit(self, entry: Entry, type_: str | None) -> int:
        """1 if the entry is of the span's type, -1 if it is only of another, and 0 if that isn't known."""
        if type_ is None:
            return 0
        if type_.casefold() in entry.kinds or not entry.kinds.isdisjoint(self._kinds.get(type_, ())):
            return 1
        return -(type_ in self._kinds and not entry.kinds.isdisjoint(self._telling))

    def _fittest(self, senses: list[Entry], type_: str | None) -> list[Entry]:
        if len(senses) < 2:
            return senses
        best = max(fits := [self._fit(entry, type_) for entry in senses])
        return [entry for entry, fit in zip(senses, fits, strict=True) if fit == best]

    def _choose_senses(self, texts: list[str], doubts: list[_Doubt]) -> None:
        """Change each link to the namesake that its text says most about."""
        subjects = list({entry.name for doubt in doubts for entry in doubt.senses})
        own_name = dict(zip(subjects, self._store.numbers(names_of(pa.array(subjects))).tolist(), strict=True))
        places, names = [doubt.place for doubt in doubts], [doubt.name for doubt in doubts]
        relevance = self._candidates.entries.relevance(texts, places, names)
        for (_, name, senses, link), scores in zip(doubts, relevance, strict=True):
            worth = [scores.get(entry.name, 0) + _FOR_OWN_NAME * (own_name[entry.name] == name) for entry in senses]
            link.update(_link(senses[worth.index(max(worth))], link["score"]))


def _forms(text: str, spans: Sequence[Span]) -> list[tuple[str, str]]:
    """Each span with its abbreviations spelt out, and as it is written."""
    defined = abbreviations.defined_in(text) if spans else {}
    written = (text[start : min(end, start + _LONGEST_SPAN)].strip() for start, end, _ in spans)
    return [(abbreviations.spelt_out(words, defined), words) for words in written]


def _offer(exact: Candidate | None, near: list[Candidate] | None, as_written: Candidate | None) -> list[Candidate]:
    return [exact] if exact else [*(near or ()), *([as_written._replace(score=_OF_SHORT_FORM)] if as_written else ())]


def _link(entry: Entry, score: float) -> Link:
    return {"name": entry.name, "ids": list(entry.ids), "score": round(min(score, 1.0), 4)}
