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
_AHEAD = 8  # Facts are prefetched this many mentions ahead.

# A name's other facts lose this once one is chosen. It is more than rarity and a type can gain together.
SPREAD = 2_000
# What becomes of the score of a candidate that has had its turn.
TAKEN = NEVER - 10
NO_ROOM = NEVER - 11
SAID_ALREADY = NEVER - 12


class Budget(NamedTuple):
    """`room[r]` is what row `r` can still take, and `cost[f]` what fact `f` takes, in any one unit."""

    room: Array
    cost: Array
    per_entity: int
    per_row: int


class Chosen(NamedTuple):
    """Row `r` gets the facts `offsets[r]` to `offsets[r + 1]` of `fact`, best first, each for its `mention`.

    `crowded[r]` says whether a fact didn't fit the row. `outcomes` are the candidates' scores, but `TAKEN`, `NO_ROOM`
    or `SAID_ALREADY` for those that had their turn.
    """

    offsets: Array
    mention: Array
    fact: Array
    crowded: Array
    outcomes: Array


def preferred_first(facts: Facts, predicates: tuple[str, ...]) -> Facts:
    """Each name's facts, with those of the preferred `predicates` moved to the front."""
    is_preferred = is_among(facts.predicates(), predicates)
    order = np.lexsort((~is_preferred, facts.owners()))
    return facts.take(order, facts.offsets)


def with_duplicates_alike(facts: Facts, cells: Texts) -> Facts:
    """Give facts one identity if their subjects have one key, and the rest of their folded `cells` are equal."""
    hashes = hash_slices(*cells)
    subject_cells = facts.subject_cell[facts.spells_subject()]
    keys = name_keys(facts.cells.take(subject_cells))
    hashes[subject_cells] = hash_slices(*Texts.from_binary(keys))
    identity = (hashes[facts.subject_cell] * 31 + hashes[1::3]) * 31 + hashes[2::3]
    return facts._replace(identity=identity)


def first_facts(facts: Facts, count: int) -> Facts:
    """The first `count` facts of each name."""
    return facts.only(positions_within(np.diff(facts.offsets)) < count)


def shortlist(facts: Facts) -> Facts:
    """At most `SHORTLIST` facts a name, which bounds a row's cost.

    They are as varied as can be: each predicate's first fact, then its second, and so on; and among those, first one
    of each family of predicates that begin alike.
    """
    sizes = np.diff(facts.offsets)
    is_large = sizes > SHORTLIST
    of_large = np.flatnonzero(np.repeat(is_large, sizes))
    if not len(of_large):
        return facts
    owners = facts.owners()[of_large]
    predicates = facts.cells.take(3 * of_large + 1)
    families = pc.utf8_slice_codeunits(predicates, 0, 2)
    turn = _turns(owners, predicates)
    family_turn = _turns(owners * len(of_large) + turn, families)
    ranked = of_large[np.lexsort((family_turn, turn, owners))]
    keep = np.ones(facts.offsets[-1], np.bool_)
    keep[ranked] = positions_within(sizes[is_large]) < SHORTLIST
    return facts.only(keep)


def offer(row_starts: Array, mentions: Mentions, facts: Facts, once: bool) -> Candidates:
    """Each mention's facts, all scored 0; if `once`, only at a row's first mention of a name.

    `mentions.name` indexes `facts`. Choosing from these as they are is the papers' rule: first facts, in text order.
    """
    sizes = np.diff(facts.offsets)[mentions.name]
    if once:
        row_mentions = np.searchsorted(mentions.start, row_starts)
        sizes *= _is_first_mention(row_mentions, mentions.name, len(facts.offsets))
    offsets = offsets_of(sizes)
    return Candidates(facts.offsets[mentions.name], offsets, np.zeros(offsets[-1], np.int32))


def choose(
    row_starts: Array, mentions: Mentions, candidates: Candidates, facts: Facts, budget: Budget, once: bool, spread: int
) -> Chosen:
    """Give each row the best fact that still fits, again and again; of equals, the earliest.

    No mention, or if `once` no row, gets a fact twice. A mention's other facts lose `spread` for each that it has.
    """
    outcomes = candidates.scores.copy()
    row_mentions = np.searchsorted(mentions.start, row_starts)
    candidates = candidates._replace(scores=outcomes)
    offsets, mention, fact, crowded = _choose(row_mentions, candidates, facts.identity, budget, once, spread)
    return Chosen(offsets, mention, fact, crowded, outcomes)


def _turns(groups: Array, values: pa.Array) -> Array:
    """For each of `values`, how many earlier ones have the same group and value."""
    codes = pc.dictionary_encode(values).indices.to_numpy()
    order = np.lexsort((codes, groups))
    changes = np.diff(groups[order], prepend=-1) | np.diff(codes[order], prepend=-1)
    starts = np.flatnonzero(changes)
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
    """The first candidate with the highest score from `start` to `end`, and that score; or -1 and `NEVER`."""
    best = -1
    best_score = NEVER
    for candidate in range(start, end):
        score = scores[np.uint64(candidate)]
        if score > best_score:
            best = candidate
            best_score = score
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
    firsts, bounds, scores = candidates
    rooms, cost, per_entity, per_row = budget
    rows = len(row_mentions) - 1
    count = len(firsts)
    most = min(len(scores), rows * per_row)

    offsets = np.zeros(rows + 1, np.int64)
    chosen_mention = np.empty(most, np.int64)
    chosen_fact = np.empty(most, np.int64)
    crowded = np.zeros(rows, np.bool_)

    best = np.empty(count, np.int64)
    taken = np.zeros(count, np.int32)
    tree = np.empty(2 * count, np.int64)
    latest = np.full(count, -1, np.int64)
    earlier = np.empty(most, np.int64)
    size = 0
    for row in range(rows):
        room = rooms[row]
        first = row_mentions[row]
        after = row_mentions[row + 1]
        leaves = after - first
        for mention in range(first, after):
            best[mention], worth = _best_of(scores, bounds[mention], bounds[mention + 1])
            tree[leaves + mention - first] = (worth << 32) + after - mention
            later_fact = firsts[min(mention + _AHEAD, count - 1)]
            prefetch(identity, later_fact)
            prefetch(cost, later_fact)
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
                chosen_mention[size] = mention
                chosen_fact[size] = fact
                earlier[size] = latest[chain]
                latest[chain] = size
                size += 1
                taken[mention] += 1
            else:
                scores[best[mention]] = NO_ROOM
                crowded[row] = True

            # Put the mention's next candidate in its leaf, and carry the change up the tree.
            best[mention], score = _best_of(scores, bounds[mention], bounds[mention + 1])
            worth = score - spread * taken[mention] if taken[mention] < per_entity else NEVER
            node = leaves + mention - first
            key = (worth << 32) + after - mention
            while node > 1:
                tree[np.uint64(node)] = key
                key = max(key, tree[np.uint64(node ^ 1)])
                node >>= 1
            tree[1] = key
        offsets[row + 1] = size
    return offsets, chosen_mention[:size], chosen_fact[:size], crowded
