"""The kernel that chooses facts, against the rule written out plainly."""

import random

import numpy as np
import pytest

from kg import selecting
from kg.ragged import offsets_of
from kg.relevance import NEVER, Candidates


def plainly(mentions, scores, identity, cost, room, per_entity, per_row, once, spread):
    """One row's pairs of a mention and a fact. `mentions` lists each one's facts, and no fact is of two mentions."""
    left, chosen = [(at, fact) for at, facts in mentions for fact in facts if scores[fact] > NEVER], []
    while len(chosen) < per_row and room > 0:
        taken = [at for at, _ in chosen]
        if not (left := [(at, fact) for at, fact in left if taken.count(at) < per_entity]):
            break
        left.remove(best := max(left, key=lambda pair: scores[pair[1]] - spread * taken.count(pair[0])))
        said = {identity[fact] for at, fact in chosen if once or at == best[0]}
        if identity[best[1]] not in said and cost[best[1]] <= room:
            chosen.append(best)
            room -= cost[best[1]]
    return chosen


@pytest.mark.parametrize("once", [False, True])
def test_facts_are_chosen_best_first_and_of_equals_the_earliest(once):
    for seed in range(100):
        chooser = random.Random(seed)
        row_mentions = offsets_of(np.array([chooser.choice([0, 1, 2, 5, 40]) for _ in range(3)]))
        bounds = offsets_of(np.array([chooser.randrange(5) for _ in range(row_mentions[-1])], np.int64))
        scores, identity, cost = (
            np.array(chooser.choices(values, k=bounds[-1]), np.int64)
            for values in ([NEVER, -3, 0, 0, 2, 7], range(9), range(1, 6))
        )
        room, spread = np.array(chooser.choices([0, 9, 500], k=3)), chooser.choice([0, 4])
        caps = chooser.randint(1, 3), chooser.choice([2, 500])
        candidates = Candidates(bounds[:-1].copy(), bounds, scores.astype(np.int32))
        budget = selecting.Budget(room, cost, *caps)
        offsets, mention, fact, _ = selecting._choose(row_mentions, candidates, identity, budget, once, spread)
        for row in range(3):
            mentions = [(at, range(*bounds[at : at + 2])) for at in range(*row_mentions[row : row + 2])]
            expected = plainly(mentions, scores, identity, cost, room[row], *caps, once, spread)
            assert list(zip(mention, fact, strict=True))[offsets[row] : offsets[row + 1]] == expected, seed
