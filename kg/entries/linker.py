"""Choosing each span's entry, with a score that is about the chance that the entry is right.

The result depends on the span's text and on that text's other spans, never on the batch.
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

Span = tuple[int, int, str | None]  # Start, end, and the type if it is known.
Link = dict[str, Any]  # `name`, `ids` and `score`.

_LONGEST_SPAN = 600  # No name has more characters.
_ACRONYM = re.compile(r"[\W\d]*(?:[A-Z][\W\d]*){2,5}")
_HAN = re.compile("[\u3400-\u9fff]")
_NEARBY = 8  # A span is in Chinese if there is Han within this many characters.
_UNLIKELY = 0.25  # A name's score is multiplied by this where the text gives reason to think that it is not meant.

# A near name's weights, in log-odds. They are those of a logistic regression on disease names, rounded, and changed so
# that a left-over word never counts for a name.
_BIAS = -3.6
_COSINE = 3.0
_LEAD = 6.0
_COMMONNESS = 0.2
_SAME_WORDS = 2.3
_WORD_ONLY_IN_SPAN = -0.3
_WORD_ONLY_IN_NAME = -1.0
_NAMED_IN_TEXT = 1.0
# The bounds on what those weigh, and on the score.
_MOST_LEAD = 0.2
_MOST_WORDS = 2
_LEAST_COSINE_OF_SAME_WORDS = 0.7  # Short words that end otherwise, as obese and obesity do, share few letters.
_HIGHEST = 0.99  # Only a name or an alias scores 1.

# Namesakes are compared in the units of `kg.relevance`, where a fact's whole object in the text is worth 4000.
_FOR_OWN_NAME = 4000
_FOR_IDS = 2000
_CLEAR_LEAD = 1000

_USUAL_LEAST_SCORE = 0.5
_LEAST_SCORES_TRIED = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9)
# Moving the least score by 1 from the usual costs this many right entries, so that a few dev spans don't move it.
_PRICE_OF_A_CHANGE = 40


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


class _Offered(NamedTuple):
    """A batch's candidates, by a span's words; and the entries of their names."""

    exact: dict[str, Candidate | None]
    near: dict[str, list[NearName]]
    entries: dict[int, list[Entry]]

    def senses_of(self, candidate: Candidate | None) -> list[Entry]:
        if not candidate:
            return []
        if candidate.entry:
            return [candidate.entry]
        return self.entries.get(candidate.name, [])


class SpanLinker:
    """Ties spans to the entries of a store. Threads may share this.

    `open_index` is called when the index is first needed. Without a `least_score`, that is chosen on the dev spans of
    `hints`, against this very store.
    """

    def __init__(
        self,
        store: Store,
        open_index: Callable[[], Index],
        hints: LinkingHints,
        blocked: Sequence[str] = (),
        least_score: float | None = None,
    ) -> None:
        self.hints = hints
        self._dev = hints.dev
        self._given_least_score = least_score
        self._candidates = CandidateFinder(store, open_index, hints.names, blocked)
        self._kinds = {type_: frozenset(map(str.casefold, kinds)) for type_, kinds in hints.kinds.items()}
        # An entry with one of these kinds is of some type of span.
        self._typed_kinds = frozenset(chain(map(str.casefold, self._kinds), *self._kinds.values()))

    @cached_property
    def least_score(self) -> float:
        """The score below which a span gets no entry."""
        if self._given_least_score is not None:
            return self._given_least_score
        texts = ["\n".join(span.words for span in of_text) for of_text in self._dev]
        spans = [list(_on_lines(of_text)) for of_text in self._dev]
        links = self.best_guesses(texts, spans)
        checked = []
        for span, link in zip(chain(*self._dev), chain(*links), strict=True):
            if link and link["ids"]:  # An entry with no id can't be checked.
                checked.append((link["score"], has_id(link, span.id)))
        return _least_worth_giving(checked)

    def prepare(self) -> None:
        """Do now what the first spans would otherwise wait for."""
        self._candidates.indexes()
        _ = self.least_score

    def link(self, texts: list[str], spans: Sequence[Sequence[Span]]) -> list[list[Link | None]]:
        """The link for each span of each text, or None where no entry scores high enough."""
        return [list(map(self.if_likely, links)) for links in self.best_guesses(texts, spans)]

    def if_likely(self, link: Link | None) -> Link | None:
        # A score of 1 is tested first, since choosing the least score may need the index.
        if link and (link["score"] == 1 or link["score"] >= self.least_score):
            return link
        return None

    def best_guesses(self, texts: list[str], spans: Sequence[Sequence[Span]]) -> list[list[Link | None]]:
        """The best link for each span of each text, however low its score."""
        words = [_words_of(text, of_text) for text, of_text in zip(texts, spans, strict=True)]
        offered = self._offer(set(chain(*words)))
        choices = []
        for of_text in words:
            named = {entry.name for span in of_text for entry in offered.senses_of(offered.exact[span.spelt_out])}
            by_words = {span: self._choose_name(span, offered, named) for span in set(of_text)}
            choices += [by_words[span] for span in of_text]
        places = [(row, start, end) for row, of_text in enumerate(spans) for start, end, _ in of_text]
        links = iter(self._among_namesakes(texts, places, choices))
        return [[next(links) for _ in of_text] for of_text in spans]

    def _offer(self, spans: set[_Words]) -> _Offered:
        """Find the names that `spans` spell, and for a span that spells none, the nearest."""
        forms = [form for span in spans for form in (span.spelt_out, span.written)]
        exact = self._candidates.exact(forms)
        near = self._candidates.near(span.spelt_out for span in spans if not exact[span.spelt_out])
        candidates = [exact[form] for form in forms]
        candidates += [name.candidate for span in spans for name in near.get(span.spelt_out, ())]
        names = {candidate.name for candidate in candidates if candidate and candidate.name >= 0}
        return _Offered(exact, near, self._candidates.entries.by_name(names))

    def _choose_name(self, span: _Words, offered: _Offered, named: set[str]) -> _Choice | None:
        """The span's likeliest name. `named` are the entities that its text's spans name exactly."""
        spelt = offered.exact[span.spelt_out]
        if spelt:
            return self._choice_of(span, spelt, offered.senses_of(spelt), 1.0)
        choices = self._near_choices(span, offered, named)
        as_written = offered.exact[span.written]
        if as_written:  # The span is a name, but the text spells it out as something else.
            choices.append(self._choice_of(span, as_written, offered.senses_of(as_written), _UNLIKELY))
        possible = [choice for choice in choices if choice]
        return max(possible, key=lambda choice: choice.score, default=None)

    def _near_choices(self, span: _Words, offered: _Offered, named: set[str]) -> list[_Choice | None]:
        """A choice for each near name, unless all its entities are of another type than the span."""
        fitting = []
        for name in offered.near[span.spelt_out]:
            senses = offered.senses_of(name.candidate)
            if any(self._fit(entry, span.type) >= 0 for entry in senses):
                fitting.append((name, senses))
        rivals = [(name.cosine, senses[0].name) for name, senses in fitting if not name.difference.conflicts]
        choices = []
        for name, senses in fitting:
            rival_cosine = next((cosine for cosine, entity in rivals if entity != senses[0].name), 0.0)
            named_senses = [entry for entry in self._fittest(senses, span.type) if entry.name in named]
            score = _score_near_name(name, rival_cosine, is_named_in_text=bool(named_senses))
            choices.append(self._choice_of(span, name.candidate, named_senses or senses, score))
        return choices

    def _choice_of(self, span: _Words, candidate: Candidate, senses: list[Entry], score: float) -> _Choice | None:
        """The choice of this candidate, with the `senses` that fit the span best; or None if it has none."""
        if not senses:
            return None
        senses = self._fittest(senses, span.type)
        # In English, "map" is seldom MAP, unless the span is known to be of that entry's type.
        lacks_capitals = _ACRONYM.fullmatch(candidate.spelling) and sum(map(str.isupper, span.written)) < 2
        if lacks_capitals and not span.is_in_chinese and self._fit(senses[0], span.type) <= 0:
            score *= _UNLIKELY
        return _Choice(candidate.name, senses, score)

    def _fit(self, entry: Entry, type_: str | None) -> int:
        """1 if the entry is of the span's type, -1 if it is only of another, and 0 if that isn't known."""
        if type_ is None:
            return 0
        if type_.casefold() in entry.kinds or not entry.kinds.isdisjoint(self._kinds.get(type_, ())):
            return 1
        if type_ in self._kinds and not entry.kinds.isdisjoint(self._typed_kinds):
            return -1
        return 0

    def _fittest(self, senses: list[Entry], type_: str | None) -> list[Entry]:
        if len(senses) < 2:
            return senses
        fits = [self._fit(entry, type_) for entry in senses]
        best = max(fits)
        return [entry for entry, fit in zip(senses, fits, strict=True) if fit == best]

    def _among_namesakes(
        self, texts: list[str], places: list[Place], choices: list[_Choice | None]
    ) -> list[Link | None]:
        """Link each choice to the entity that its text says most about. Entities that tie share the score."""
        links = [_link(choice.senses[0], choice.score) if choice else None for choice in choices]
        ambiguous = {at: choice for at, choice in enumerate(choices) if choice and len(choice.senses) > 1}
        if not ambiguous:
            return links
        names = [choice.name for choice in ambiguous.values()]
        relevance = self._candidates.entries.relevance(texts, [places[at] for at in ambiguous], names)
        for (at, choice), by_entity in zip(ambiguous.items(), relevance, strict=True):
            worths = [_worth_of_sense(entry, choice.name, by_entity) for entry in choice.senses]
            highest = max(worths)
            tied = sum(highest - worth < _CLEAR_LEAD for worth in worths)
            links[at] = _link(choice.senses[worths.index(highest)], choice.score / tied)
        return links


def has_id(link: Link | None, id_: str) -> bool:
    return link is not None and any(same_id(id_, other) for other in link["ids"])


def _words_of(text: str, spans: Sequence[Span]) -> list[_Words]:
    if not spans:
        return []
    defined = abbreviations.defined_in(text)
    words = []
    for start, end, type_ in spans:
        written = text[start : min(end, start + _LONGEST_SPAN)].strip()
        is_in_chinese = bool(_HAN.search(text, max(start - _NEARBY, 0), end + _NEARBY))
        words.append(_Words(abbreviations.spelt_out(written, defined), written, type_, is_in_chinese))
    return words


def _score_near_name(near: NearName, rival_cosine: float, is_named_in_text: bool) -> float:
    """About the chance that a near name is meant. `rival_cosine` is that of the nearest name of any other entity.

    A name whose numbers, lone letters or negations aren't the span's scores 0, however alike the rest is.
    """
    only_in_span, only_in_name, conflicts = near.difference
    if conflicts:
        return 0.0
    has_same_words = only_in_span == only_in_name == 0
    cosine = near.cosine
    if has_same_words:
        cosine = max(cosine, _LEAST_COSINE_OF_SAME_WORDS)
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


def _worth_of_sense(entry: Entry, name: int, relevance: dict[str, int]) -> int:
    """How much speaks for one of the entities that `name` stands for, given each one's `relevance` to the text."""
    worth = relevance.get(entry.name, 0)
    if entry.own_name == name:
        worth += _FOR_OWN_NAME
    if entry.ids:
        worth += _FOR_IDS
    return worth


def _link(entry: Entry, score: float) -> Link:
    return {"name": entry.name, "ids": list(entry.ids), "score": round(score, 4)}


def _on_lines(spans: Sequence[DevSpan]) -> Iterator[Span]:
    """The places of `spans` in a text that has one of them on each line."""
    start = 0
    for span in spans:
        yield start, start + len(span.words), span.type
        start += len(span.words) + 1


def _least_worth_giving(links: Sequence[tuple[float, bool]]) -> float:
    """From some links' scores and whether each is right: the least score at which right ones most outnumber wrong."""

    def gain(least: float) -> float:
        given = [is_right for score, is_right in links if score >= least]
        return given.count(True) - given.count(False) - _PRICE_OF_A_CHANGE * abs(least - _USUAL_LEAST_SCORE)

    return max(_LEAST_SCORES_TRIED, key=gain)
