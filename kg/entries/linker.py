"""Choosing each span's entry. The result depends on its text and on that text's other spans, never on the batch.

A link's score, which is about the chance that its entry is right; and the least score that is worth giving.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from kg.entries import abbreviations
from kg.entries.candidates import Candidate, CandidateFinder, NearName
from kg.entries.entries import Entry, Place
from kg.entries.index import Index, same_id
from kg.entries.linking_hints import DevSpan, LinkingHints
from kg.store import Store

USUAL_LEAST_SCORE = 0.5
UNLIKELY = 0.25  # The factor for a name that matches, where the text gives reason to think that it is not meant.

# Weights in log-odds. They are those of a logistic regression on disease names, rounded, and changed so that a
# left-over word never counts for a name.
_BIAS, _COSINE, _LEAD, _COMMONNESS = -3.6, 3.0, 6.0, 0.2
_SAME_WORDS, _WORD_ONLY_IN_SPAN, _WORD_ONLY_IN_NAME, _NAMED_IN_TEXT = 2.3, -0.3, -1.0, 1.0
_MOST_LEAD, _MOST_WORDS = 0.2, 2
_LEAST_COSINE_OF_SAME_WORDS = 0.7  # Short words that end otherwise, as obese and obesity do, share few letters.
_HIGHEST = 0.99  # Only a name or an alias scores 1.

_LEAST_SCORES_TRIED = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9)
_PRICE_OF_A_CHANGE = 40  # In right entries, for each 1 away from the usual. It keeps a few dev spans from moving it.


def of_near_name(near: NearName, rival_cosine: float, is_named_in_text: bool) -> float:
    """`rival_cosine` is that of the nearest name of any other entity.

    A name whose numbers, lone letters or negations aren't the span's scores 0, however alike the rest is.
    """
    only_in_span, only_in_name, conflicts = near.difference
    if conflicts:
        return 0.0
    has_same_words = only_in_span == only_in_name == 0
    cosine = max(near.cosine, _LEAST_COSINE_OF_SAME_WORDS) if has_same_words else near.cosine
    lead = max(min(cosine - rival_cosine, _MOST_LEAD), -_MOST_LEAD)
    log_odds = (
        _BIAS
        + _COSINE * cosine
        + _LEAD * lead
        + _COMMONNESS * near.commonness
        + _SAME_WORDS * has_same_words
        + _WORD_ONLY_IN_SPAN * min(only_in_span, _MOST_WORDS)
        + _WORD_ONLY_IN_NAME * min(only_in_name, _MOST_WORDS)
        + _NAMED_IN_TEXT * is_named_in_text
    )
    return min(1 / (1 + math.exp(-log_odds)), _HIGHEST)


def least_worth_giving(links: Sequence[tuple[float, bool]]) -> float:
    """From some links' scores and whether each is right: the least score at which right ones most outnumber wrong."""

    def gain(least: float) -> float:
        given = [is_right for score, is_right in links if score >= least]
        return given.count(True) - given.count(False) - _PRICE_OF_A_CHANGE * abs(least - USUAL_LEAST_SCORE)

    return max(_LEAST_SCORES_TRIED, key=gain)


Span = tuple[int, int, str | None]  # Start, end, and the type if it is known.
Link = dict[str, Any]  # `name`, `ids` and `score`.

# Among namesakes, in the units of `kg.relevance`, where a fact's whole object in the text is worth 4000.
_FOR_OWN_NAME, _FOR_IDS, _CLEAR_LEAD = 4000, 2000, 1000
_LONGEST_SPAN = 600  # Characters. No name is longer.
_ACRONYM = re.compile(r"[\W\d]*(?:[A-Z][\W\d]*){2,5}")
_HAN, _NEARBY = re.compile("[\u3400-\u9fff]"), 8  # Characters.


class _Words(NamedTuple):
    """A span with its abbreviations spelt out, and as it is written."""

    spelt_out: str
    written: str
    type: str | None
    is_in_chinese: bool


class _Choice(NamedTuple):
    """The name that a span is taken for, and those of its entities that fit the span equally well."""

    name: int
    senses: list[Entry]
    score: float


class SpanLinker:
    """`open_index` is called when the index is first needed. Threads may share this.

    Without a `least_score`, that is chosen on the dev spans of `lessons`, against this very store.
    """

    def __init__(
        self,
        store: Store,
        open_index: Callable[[], Index],
        lessons: LinkingHints,
        blocked: Sequence[str] = (),
        least_score: float | None = None,
    ) -> None:
        self.lessons = lessons
        self._given_least_score = least_score
        self._candidates = CandidateFinder(store, open_index, lessons.names, blocked)
        self._kinds = {type_: frozenset(map(str.casefold, kinds)) for type_, kinds in lessons.kinds.items()}
        self._telling = frozenset(chain(map(str.casefold, self._kinds), *self._kinds.values()))

    @cached_property
    def least_score(self) -> float:
        if self._given_least_score is not None:
            return self._given_least_score
        texts = ["\n".join(span.words for span in of_text) for of_text in self.lessons.dev]
        spans = [list(_on_lines(of_text)) for of_text in self.lessons.dev]
        links = zip(chain(*self.lessons.dev), chain(*self._best_guesses(texts, spans)), strict=True)
        # An entry with no id can't be checked.
        checked = [(link["score"], has_id(link, span.id)) for span, link in links if link and link["ids"]]
        return least_worth_giving(checked)

    def prepare(self) -> None:
        """Do now what the first spans would otherwise wait for."""
        self._candidates.indexes()
        _ = self.least_score

    def link(self, texts: list[str], spans: Sequence[Sequence[Span]]) -> list[list[Link | None]]:
        """For each span of each text."""
        return [
            [link if link and (link["score"] == 1 or link["score"] >= self.least_score) else None for link in links]
            for links in self._best_guesses(texts, spans)
        ]

    def _best_guesses(self, texts: list[str], spans: Sequence[Sequence[Span]]) -> list[list[Link | None]]:
        words = [_words_of(text, of_text) for text, of_text in zip(texts, spans, strict=True)]
        distinct = set(chain(*words))
        exact = self._candidates.exact(form for each in distinct for form in (each.spelt_out, each.written))
        near = self._candidates.near(each.spelt_out for each in distinct if not exact[each.spelt_out])
        offered = [exact[form] for each in distinct for form in (each.spelt_out, each.written)]
        offered += [name.candidate for each in distinct for name in near.get(each.spelt_out, ())]
        entries = self._candidates.entries.of({each.name for each in offered if each and each.name >= 0})

        def senses_of(candidate: Candidate | None) -> list[Entry]:
            if not candidate:
                return []
            return [candidate.entry] if candidate.entry else entries.get(candidate.name, [])

        def choose(span: _Words, named: set[str]) -> _Choice | None:
            if candidate := exact[span.spelt_out]:
                return self._choice(span, candidate, senses_of(candidate), 1.0)
            offers = [(name, senses_of(name.candidate)) for name in near[span.spelt_out]]
            choices = self._near_choices(span, offers, named)
            if as_written := exact[span.written]:  # The text spells the span out as something else.
                choices.append(self._choice(span, as_written, senses_of(as_written), UNLIKELY))
            return max(filter(None, choices), key=lambda choice: choice.score, default=None)

        chosen = []
        for of_text in words:
            named = {entry.name for span in of_text for entry in senses_of(exact[span.spelt_out])}
            by_words = {span: choose(span, named) for span in set(of_text)}
            chosen += [by_words[span] for span in of_text]
        places = [(row, start, end) for row, of_text in enumerate(spans) for start, end, _ in of_text]
        links = iter(self._among_namesakes(texts, places, chosen))
        return [[next(links) for _ in of_text] for of_text in spans]

    def _near_choices(
        self, span: _Words, offers: list[tuple[NearName, list[Entry]]], named: set[str]
    ) -> list[_Choice | None]:
        """A name whose entity is of another type is no match. The text has `named` some entities exactly."""
        offers = [(name, senses) for name, senses in offers if any(self._fit(one, span.type) >= 0 for one in senses)]
        rivals = [(name.cosine, senses[0].name) for name, senses in offers if not name.difference.conflicts]
        choices = []
        for name, senses in offers:
            rival_cosine = next((cosine for cosine, entity in rivals if entity != senses[0].name), 0.0)
            neighbours = [entry for entry in self._fittest(senses, span.type) if entry.name in named]
            score = of_near_name(name, rival_cosine, bool(neighbours))
            choices.append(self._choice(span, name.candidate, neighbours or senses, score))
        return choices

    def _choice(self, span: _Words, candidate: Candidate, senses: list[Entry], score: float) -> _Choice | None:
        """In English, "map" is seldom MAP, unless the span is known to be of that entry's type."""
        if not senses:
            return None
        senses = self._fittest(senses, span.type)
        lacks_capitals = _ACRONYM.fullmatch(candidate.spelling) and sum(map(str.isupper, span.written)) < 2
        if lacks_capitals and not span.is_in_chinese and self._fit(senses[0], span.type) <= 0:
            score *= UNLIKELY
        return _Choice(candidate.name, senses, score)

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
        fits = [self._fit(entry, type_) for entry in senses]
        best = max(fits)
        return [entry for entry, fit in zip(senses, fits, strict=True) if fit == best]

    def _among_namesakes(
        self, texts: list[str], places: list[Place], chosen: list[_Choice | None]
    ) -> list[Link | None]:
        """Each choice's entity that its text says most about. Those that nothing tells apart share the score."""
        links = [_link(choice.senses[0], choice.score) if choice else None for choice in chosen]
        ambiguous = {at: choice for at, choice in enumerate(chosen) if choice and len(choice.senses) > 1}
        if not ambiguous:
            return links
        names = [choice.name for choice in ambiguous.values()]
        relevance = self._candidates.entries.relevance(texts, [places[at] for at in ambiguous], names)
        for (at, choice), of_entity in zip(ambiguous.items(), relevance, strict=True):
            worths = [
                of_entity.get(entry.name, 0)
                + _FOR_OWN_NAME * (entry.own_name == choice.name)
                + _FOR_IDS * bool(entry.ids)
                for entry in choice.senses
            ]
            highest = max(worths)
            tied = sum(highest - worth < _CLEAR_LEAD for worth in worths)
            links[at] = _link(choice.senses[worths.index(highest)], choice.score / tied)
        return links


def has_id(link: Link | None, id_: str) -> bool:
    return link is not None and any(same_id(id_, other) for other in link["ids"])


def _on_lines(spans: Sequence[DevSpan]) -> Iterator[Span]:
    """Their places in a text that has one of them on each line."""
    start = 0
    for span in spans:
        yield start, start + len(span.words), span.type
        start += len(span.words) + 1


def _words_of(text: str, spans: Sequence[Span]) -> list[_Words]:
    defined = abbreviations.defined_in(text) if spans else {}
    found = []
    for start, end, type_ in spans:
        written = text[start : min(end, start + _LONGEST_SPAN)].strip()
        is_in_chinese = bool(_HAN.search(text, max(start - _NEARBY, 0), end + _NEARBY))
        found.append(_Words(abbreviations.spelt_out(written, defined), written, type_, is_in_chinese))
    return found


def _link(entry: Entry, score: float) -> Link:
    return {"name": entry.name, "ids": list(entry.ids), "score": round(score, 4)}
