"""The kernels that score facts, against the rule written out plainly. Questions' topics are left to test_selecting."""

import random
from itertools import pairwise

import pyarrow as pa
import pytest

from pipeline.api import Injector

UNITS = [*"甲乙丙丁戊", "ox", "elk"]  # None is part of a question, a type or trivia.
NAME = "zorvex"


def terms(units):
    return [*units, *pairwise(units)]


def plain_scores(facts, before, after):
    """`facts` are senses, predicates and objects, and the row is `before`, a comma, the name, a comma and `after`."""
    known = {*terms(before), *terms(after)}

    def gained(units, weight, each=0):
        return sum(weight // len(terms(units)) + each for term in terms(units) if term in known)

    rarity = 20 * len(NAME)
    scores = [gained(sense, 5000) + gained(by, 10_000, 300) + gained(to, 4000) + rarity for sense, by, to in facts]
    said = [at for at, (_, _, object_) in enumerate(facts) if known >= set(terms(object_))]
    best = max(said, key=scores.__getitem__, default=None)
    return [score - 30_000 * (at in said and at != best) for at, score in enumerate(scores)]


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_plain_shares_of_terms(store_of, vocabulary, seed):
    chooser = random.Random(seed)

    def drawn(least, most):
        return tuple(chooser.choices(UNITS, k=chooser.randint(least, most)))

    facts = sorted({(drawn(0, 2), drawn(1, 3), drawn(1, 3)) for _ in range(30)})
    graph = [(f"{NAME}({' '.join(sense)})" if sense else NAME, " ".join(by), " ".join(to)) for sense, by, to in facts]
    rows = [(drawn(0, 4), drawn(0, 4)) for _ in range(50)]
    texts = [f"{' '.join(before)}, {NAME}, {' '.join(after)}" for before, after in rows]
    scores = Injector(store_of(graph), vocabulary)._injector.choose(pa.array(texts)).candidates.scores
    assert scores.reshape(len(rows), -1).tolist() == [plain_scores(facts, *row) for row in rows]
