"""Choosing each row's facts, within its budget."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.kernels import kernel, prefetch
from kg.linking import Mentions
from kg.predicates import is_among
from kg.ragged import Array, offsets_of, positions_within
from kg.records import Facts
from kg.relevance import NEVER, Candidates
from kg.spelling import name_keys
from kg.text import Texts, hash_slices

SHORTLIST = 128

SPREAD = 2_000  # What a name's other facts lose once one is chosen: more than rarity and a type can gain together.
# What becomes of the score of a candidate that has had its turn.
TAKEN, NO_ROOM, SAID_ALREADY = NEVER - 10, NEVER - 11, NEVER - 12


class Budget(NamedTuple):
    """`room[r]` is what row `r` can still take, and `cost[f]` what fact `f` takes, in any one unit."""

    room: Array
    cost: Array
    per_entity: int
    per_row: int


class Chosen(NamedTuple):
    """Row `r` gets the entries `offsets[r]` to `offsets[r + 1]`, best first. `crowded[r]`: a fact didn't fit.

    `outcomes` are the candidates' scores, but `TAKEN`, `NO_ROOM` or `SAID_ALREADY` for those that had their turn.
    """

    offsets: Array
    mention: Array
    fact: Array
    crowded: Array
    outcomes: Array


def preferred_first(facts: Facts, predicates: tuple[str, ...]) -> Facts:
    return facts.take(np.lexsort((~is_among(facts.predicates(), predicates), facts.owners())), facts.offsets)


def with_duplicates_alike(facts: Facts, cells: Texts) -> Facts:
    """Facts get one identity if their subjects have one key, and the rest of their folded `cells` are equal."""
    hashes, written = hash_slices(*cells), facts.subject_cell[np.diff(facts.subject_cell, prepend=-1) > 0]
    hashes[written] = hash_slices(*Texts.from_binary(name_keys(facts.cells.take(written))))
    return facts._replace(identity=(hashes[facts.subject_cell] * 31 + hashes[1::3]) * 31 + hashes[2::3])


def first_facts(facts: Facts, count: int) -> Facts:
    return facts.only(positions_within(np.diff(facts.offsets)) < count)


def shortlist(facts: Facts) -> Facts:
    """At most `SHORTLIST` facts a name, which bounds a row's cost.

    They are as varied as can be: each predicate's first fact, then its second, and so on; and among those, first one
    of each family of predicates that begin alike.
    """
    sizes = np.diff(facts.offsets)
    large = np.flatnonzero(np.repeat(sizes > SHORTLIST, sizes))
    if not len(large):
        return facts
    name, predicates = facts.owners()[large], facts.cells.take(3 * large + 1)
    turn = _turns(name, predicates)
    family_turn = _turns(name * len(large) + turn, pc.utf8_slice_codeunits(predicates, 0, 2))
    keep = np.ones(facts.offsets[-1], np.bool_)
    keep[large[np.lexsort((family_turn, turn, name))]] = positions_within(sizes[sizes > SHORTLIST]) < SHORTLIST
    return facts.only(keep)


def offer(row_starts: Array, mentions: Mentions, facts: Facts, once: bool) -> Candidates:
    """Each mention's facts, all scored 0; if `once`, only at a row's first mention of a name.

    `mentions.name` indexes `facts`. Choosing from these as they are is the papers' rule: first facts, in text order.
    """
    sizes = np.diff(facts.offsets)[mentions.name]
    if once:
        sizes *= _is_first_mention(np.searchsorted(mentions.start, row_starts), mentions.name, len(facts.offsets))
    offsets = offsets_of(sizes)
    return Candidates(facts.offsets[mentions.name], offsets, np.zeros(offsets[-1], np.int32))


def choose(
    row_starts: Array, mentions: Mentions, candidates: Candidates, facts: Facts, budget: Budget, once: bool, spread: int
) -> Chosen:
    """The best fact that fits, in turn; of equals, the earliest. No mention, or if `once` no row, gets a fact twice."""
    outcomes = candidates.scores.copy()
    row_mentions = np.searchsorted(mentions.start, row_starts)
    return Chosen(
        *_choose(row_mentions, candidates._replace(scores=outcomes), facts.identity, budget, once, spread), outcomes
    )


def _turns(groups: Array, values: pa.Array) -> Array:
    """How many earlier entries have the same group and value."""
    codes = pc.dictionary_encode(values).indices.to_numpy()
    order = np.lexsort((codes, groups))
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1) | np.diff(codes[order], prepend=-1))
    turns = np.empty(len(order), np.int64)
    turns[order] = positions_within(np.diff(starts, append=len(order)))
    return turns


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
    best, best_score = -1, NEVER
    for candidate in range(start, end):
        better = scores[np.uint64(candidate)] > best_score
        best, best_score = (candidate if better else best), (scores[np.uint64(candidate)] if better else best_score)
    return best, best_score


@kernel
def _choose(
    row_mentions: Array, candidates: Candidates, identity: Array, budget: Budget, once: bool, spread: int
) -> tuple[Array, Array, Array, Array]:
    """The first four arrays of `Chosen`. The candidates' scores become its `outcomes`.

    For each mention, `best` is its best remaining candidate, and `taken` counts its facts so far. A row's mentions are
    the leaves of `tree`, each as one key: that candidate's worth, above 32 bits that put an earlier mention first. Node
    `n` holds the greater of nodes `2n` and `2n + 1`, so node 1 is the next to take. The facts that a new one must not
    repeat form a chain, from `latest[mention]` through `earlier`; if `once`, there is one chain for the whole row.
    """
    rows, count = len(row_mentions) - 1, len(candidates.first)
    offsets, crowded = np.zeros(rows + 1, np.int64), np.zeros(rows, np.bool_)
    (firsts, bounds, scores), (rooms, cost, per_entity, per_row) = candidates, budget
    most = min(len(scores), rows * per_row)
    chosen_mention, chosen_fact = np.empty(most, np.int64), np.empty(most, np.int64)
    best, tree, taken = np.empty(count, np.int64), np.empty(2 * count, np.int64), np.zeros(count, np.int32)
    latest, earlier = np.full(count, -1, np.int64), np.empty(most, np.int64)
    size = 0
    for row in range(rows):
        room, first, after = rooms[row], row_mentions[row], row_mentions[row + 1]
        leaves = after - first
        for mention in range(first, after):
            best[mention], worth = _best_of(scores, bounds[mention], bounds[mention + 1])
            tree[leaves + mention - first] = (worth << 32) + after - mention
            prefetch(identity, firsts[min(mention + 8, count - 1)])
            prefetch(cost, firsts[min(mention + 8, count - 1)])
        for node in range(leaves - 1, 0, -1):
            tree[np.uint64(node)] = max(tree[np.uint64(2 * node)], tree[np.uint64(2 * node + 1)])
        while leaves and size - offsets[row] < per_row and tree[1] >> 32 > NEVER:
            mention = after - (tree[1] & 0xFFFFFFFF)
            if room <= 0:
                crowded[row] = True
                break
            fact = firsts[mention] + best[mention] - bounds[mention]
            chain = first if once else mention
            said = latest[chain]
            while said >= 0 and identity[chosen_fact[said]] != identity[fact]:
                said = earlier[said]
            if said >= 0:
                scores[best[mention]] = SAID_ALREADY
            elif cost[fact] <= room:
                scores[best[mention]] = TAKEN
                room -= cost[fact]
                chosen_mention[size], chosen_fact[size] = mention, fact
                earlier[size], latest[chain] = latest[chain], size
                size += 1
                taken[mention] += 1
            else:
                scores[best[mention]], crowded[row] = NO_ROOM, True
            best[mention], score = _best_of(scores, bounds[mention], bounds[mention + 1])
            worth = score - spread * taken[mention] if taken[mention] < per_entity else NEVER
            node, key = leaves + mention - first, (worth << 32) + after - mention
            while node > 1:
                tree[np.uint64(node)] = key
                key = max(key, tree[np.uint64(node ^ 1)])
                node >>= 1
            tree[1] = key
        offsets[row + 1] = size
    return offsets, chosen_mention[:size], chosen_fact[:size], crowded
