import random
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from pipeline.shards import LINK
from training.data.pair_features import COMMONNESSES, OVERLAP_FEATURES, PairFeatures, tokens_of

TEMPLATES = {"bert": ([101], [102], [102]), "roberta": ([0], [2, 2], [2])}


def rows_of(pairs, template="bert", facts=(7, 7)):
    first, between, last = TEMPLATES[template]
    texts = [[*first, *a, *between, *b, *last] for a, b in pairs]
    ids = pa.array([[*text, *facts] for text in texts], pa.list_(pa.int32()))
    return pa.record_batch({"input_ids": ids, "text_length": pa.array(map(len, texts), pa.int32())})


def slow_sharing(own, other):
    shared_pairs = set(pairwise(other))
    padded = [None, *own, None]
    with_neighbour = [
        bool({(padded[at], token), (token, padded[at + 2])} & shared_pairs) for at, token in enumerate(own)
    ]
    return [(token in other) + has_one for token, has_one in zip(own, with_neighbour, strict=True)]


@pytest.mark.parametrize("template", TEMPLATES)
def test_overlap_equals_a_loop(template):
    chooser = random.Random(0)
    pairs = [[chooser.choices(range(3, 12), k=chooser.randrange(8)) for _ in "ab"] for _ in range(300)]
    rows = rows_of(pairs, template)[100:]
    found = PairFeatures([[], [], []]).of_tokens(tokens_of(rows), None)[:, 0]
    expected = []
    for a, b in pairs[100:]:
        first = [1 + 2 * COMMONNESSES * sharing for sharing in slow_sharing(a, b)]
        second = [2 + 2 * COMMONNESSES * sharing for sharing in slow_sharing(b, a)]
        expected += [0, *first, *[0] * len(TEMPLATES[template][1]), *second, 0]
    assert found.tolist() == expected


def test_tokens_are_graded_by_how_many_texts_have_them():
    pairs = [([5, 200 + row], [6] * (row < 30) + [8] * (row < 5)) for row in range(250)]
    features = PairFeatures.fit(rows_of(pairs), None)
    assert features.state() == {"common": [[8], [6], [5]], "predicates": None}
    unseen = features.of_tokens(tokens_of(rows_of([([99_999], [5])])), None)
    assert unseen[:, 0].tolist() == [0, 1, 0, 2 + 2 * 3, 0]


def test_a_token_has_the_closest_link_over_it_and_both_ends_differ():
    def link(relation, own, other=(0, 0), predicate=""):
        bounds = dict(
            zip(("mention_start", "mention_end", "other_mention_start", "other_mention_end"), own + other, strict=True)
        )
        blank = {field.name: "" if field.type == pa.string() else 0 for field in LINK}
        return blank | bounds | {"relation": relation, "predicate": predicate}

    features = PairFeatures([[], [], []], ["hypernym"])
    tokens = tokens_of(rows_of([([3, 4], [5, 6])]))

    def lines(*links):
        return features.of_tokens(tokens, pa.array([links], pa.list_(LINK)))[:, 1:]

    subject = link("subject", (1, 2), (4, 5), "hypernym")
    marked = lines(subject)
    assert np.flatnonzero(marked.all(axis=1)).tolist() == [1, 4]
    assert len(set(marked[[1, 4]].ravel())) == 6
    assert OVERLAP_FEATURES < marked[1].min() <= marked.max() <= features.count
    assert (lines(subject, link("alone", (4, 5))) == marked).all()
    assert not lines(link("alone", (6, 9)), link("alone", (3, 4))).any()  # A donor's, on special tokens and beyond.
