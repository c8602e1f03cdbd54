"""Choosing each row's facts, within its budget."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from kg.arrays import Array, offsets_of, positions_within
from kg.compiled import kernel
from kg.linking import Mentions
from kg.records import Facts
from kg.relevance import NEVER, Candidates, score_facts
from kg.text import Texts

SHORTLIST = 128

_PER_NAME_CHARACTER = 100  # Where the row favours nothing, a longer name is the likelier to be meant.
_LONG_NAME = 8
_SPREAD = 1_000  # What a name's other facts lose once one is chosen. More than any name's length can gain.


class Budget(NamedTuple):
    """`room[r]` is what row `r` can still take, and `cost[f]` what fact `f` takes, in any one unit."""

    room: Array
    cost: Array
    per_entity: int
    per_row: int


class Chosen(NamedTuple):
    """Row `r` gets the entries `offsets[r]` to `offsets[r + 1]`, best first. `crowded[r]`: a fact didn't fit."""

    offsets: Array
    mention: Array
    fact: Array
    crowded: Array


def first_facts(facts: Facts, count: int) -> Facts:
    return facts.only(facts.rank_in_name() < count)


def shortlist(facts: Facts) -> Facts:
    """At most `SHORTLIST` facts a name, which bounds a row's cost: each predicate's first fact, then its second, …"""
    sizes = np.diff(facts.offsets)
    large = np.flatnonzero(np.repeat(sizes > SHORTLIST, sizes))
    if not len(large):
        return facts
    name = np.repeat(np.arange(len(sizes)), sizes)[large]
    predicate = pc.dictionary_encode(facts.cells.take(3 * large + 1)).indices.to_numpy()
    pair = name * len(large) + predicate
    turn = np.empty(len(large), np.int64)
    turn[np.argsort(pair, kind="stable")] = positions_within(np.unique(pair, return_counts=True)[1])
    keep = np.ones(facts.offsets[-1], np.bool_)
    keep[large[np.lexsort((turn, name))]] = positions_within(sizes[sizes > SHORTLIST]) < SHORTLIST
    return facts.only(keep)


def choose_first(row_starts: Array, mentions: Mentions, facts: Facts, budget: Budget) -> Chosen:
    """The papers' rule: at every mention, in text order, its first facts. `mentions.name` indexes `facts`."""
    candidates = _candidates(mentions, facts, True)
    return Chosen(*_choose(np.searchsorted(mentions.start, row_starts), mentions, candidates, budget, 0, 0))


def choose_relevant(
    texts: Texts, row_starts: Array, mentions: Mentions, facts: Facts, cells: Texts, budget: Budget, once: bool
) -> Chosen:
    """The facts that the rest of each row says most about: for each name `once`, or at every mention.

    `texts` and `cells` are folded.
    """
    row_mentions = np.searchsorted(mentions.start, row_starts)
    offers = _is_first_mention(row_mentions, mentions.name, len(facts.offsets)) if once else True
    candidates = _candidates(mentions, facts, offers)
    score_facts(texts, row_starts, mentions, candidates, facts, cells)
    return Chosen(*_choose(row_mentions, mentions, candidates, budget, _PER_NAME_CHARACTER, _SPREAD))


def _candidates(mentions: Mentions, facts: Facts, offers: Array | bool) -> Candidates:
    offsets = offsets_of(np.diff(facts.offsets)[mentions.name] * offers)
    return Candidates(facts.offsets[mentions.name], offsets, np.zeros(offsets[-1], np.int32))


@kernel
def _is_first_mention(row_mentions: Array, name: Array, names: int) -> Array:
    """Whether each mention is its row's first of that name. Row `r` has the mentions from `row_mentions[r]`."""
    last_row = np.full(names, -1, np.int64)
    is_first = np.empty(len(name), np.bool_)
    for row in range(len(row_mentions) - 1):
        for mention in range(row_mentions[row], row_mentions[row + 1]):
            is_first[mention] = last_row[name[mention]] != row
            last_row[name[mention]] = row
    return is_first


@kernel
def _best_of(scores: Array, start: int, end: int) -> tuple[int, int]:
    best, best_score = -1, NEVER // 2  # Still far below any usable score after a bonus is added to NEVER.
    for candidate in range(start, end):
        better = scores[np.uint64(candidate)] > best_score
        best, best_score = (candidate if better else best), (scores[np.uint64(candidate)] if better else best_score)
    return best, best_score if best >= 0 else NEVER


@kernel
def _choose(
    row_mentions: Array, mentions: Mentions, candidates: Candidates, budget: Budget, per_character: int, spread: int
) -> tuple[Array, Array, Array, Array]:
    """The arrays of `Chosen`: again and again the best fact that fits; of equals, the earliest. Spends the scores.

    For each mention, `best` is its best remaining candidate, `worth` that one's score, and `taken` its facts so far.
    """
    rows, count = len(row_mentions) - 1, len(mentions.start)
    offsets, crowded = np.zeros(rows + 1, np.int64), np.zeros(rows, np.bool_)
    scores, bounds = candidates.scores, candidates.offsets
    most = min(len(scores), rows * budget.per_row)
    chosen_mention, chosen_fact = np.empty(most, np.int64), np.empty(most, np.int64)
    best, worth, taken = np.empty(count, np.int64), np.empty(count, np.int32), np.zeros(count, np.int32)
    bonus = per_character * np.minimum(mentions.end - mentions.start, _LONG_NAME)
    size = 0
    for row in range(rows):
        room = budget.room[row]
        for mention in range(row_mentions[row], row_mentions[row + 1]):
            best[mention], score = _best_of(scores, bounds[mention], bounds[mention + 1])
            worth[mention] = score + bonus[mention]
        while size - offsets[row] < budget.per_row:
            mention = _best_of(worth, row_mentions[row], row_mentions[row + 1])[0]
            if mention < 0:
                break
            if room <= 0:
                crowded[row] = True
                break
            fact = candidates.first[mention] + best[mention] - bounds[mention]
            scores[best[mention]] = NEVER
            if budget.cost[fact] <= room:
                room -= budget.cost[fact]
                chosen_mention[size], chosen_fact[size] = mention, fact
                size += 1
                taken[mention] += 1
            else:
                crowded[row] = True
            best[mention], score = _best_of(scores, bounds[mention], bounds[mention + 1])
            is_open = taken[mention] < budget.per_entity
            worth[mention] = score + bonus[mention] - spread * taken[mention] if is_open else NEVER
        offsets[row + 1] = size
    return offsets, chosen_mention[:size], chosen_fact[:size], crowded
