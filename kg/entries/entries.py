"""The entities that a name stands for, and which of several a text means."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kg import relevance, selecting
from kg.fetching import Fetcher
from kg.linking import Mentions
from kg.records import ID
from kg.store import Store
from kg.support.ragged import Array
from kg.text import decode

_KEPT_NAMES = 20_000
Place = tuple[int, int, int]  # The number of a text, and a start and an end in it.


class Entry(NamedTuple):
    """`name` is the subject, with its sense. Its `kinds` are casefolded, each in full and as its object alone."""

    name: str
    ids: tuple[str, ...]
    kinds: frozenset[str]


class Entries:
    """Threads may share this."""

    def __init__(self, store: Store) -> None:
        self._with_ids = Fetcher(store, with_ids=True)
        self._for_senses = Fetcher(store, reduce=selecting.shortlist)
        self._kept: dict[int, list[Entry]] = {}

    def of(self, names: set[int]) -> dict[int, list[Entry]]:
        """By name, among others: its own entities, in the graph's order, and then those that it is an alias of."""
        if len(kept := self._kept) > _KEPT_NAMES:
            kept = self._kept = {}
        if new := sorted(name for name in names if name not in kept):
            facts = self._with_ids.fetch(np.array(new))
            cells = (column.to_pylist() for column in facts.triples(np.arange(facts.offsets[-1])))
            triples = list(zip(*cells, strict=True))
            for name, (low, high) in zip(new, pairwise(facts.offsets.tolist()), strict=True):
                kept[name] = _grouped(triples[low:high])
        return kept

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


def _grouped(triples: list[tuple[str, str, str]]) -> list[Entry]:
    found: dict[str, tuple[dict[str, None], set[str]]] = {}
    for subject, predicate, object_ in triples:
        ids, kinds = found.get(subject) or found.setdefault(subject, ({}, set()))
        if predicate == ID:
            ids[object_] = None
        else:
            kinds.update((f"{predicate}: {object_}".casefold(), object_.casefold()))
    return [Entry(name, tuple(ids), frozenset(kinds)) for name, (ids, kinds) in found.items()]
