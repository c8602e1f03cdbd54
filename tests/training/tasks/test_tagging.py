import itertools

import numpy as np
import pyarrow as pa
import pytest

from training.tasks.ner import best_valid_tags, words_of
from training.tasks.registry import task_for

TEXT = "an aspirin-free 感冒药 x2"
PIECES = [(0, 2), (3, 5), (5, 8), (8, 10), (10, 11), (11, 15), (16, 17), (17, 18), (18, 19), (20, 21), (21, 22)]


def test_pieces_join_into_words_but_han_characters_stay_apart():
    words = words_of(np.array(PIECES), TEXT)
    assert [TEXT[start:end] for start, end in words.spans] == ["an", "aspirin", "-", "free", *"感冒药", "x2"]
    assert words.token.tolist() == [0, 1, 4, 5, 6, 7, 8, 9]


def test_a_word_that_the_length_limit_cut_is_whole():
    assert words_of(np.array(PIECES[:2]), TEXT).spans.tolist() == [[0, 2], [3, 10]]
    assert len(words_of(np.empty((0, 2), int), "").spans) == 0


@pytest.mark.parametrize("seed", range(30))
def test_the_best_valid_tags_equal_a_search(seed):
    logits = np.random.default_rng(seed).normal(size=(seed % 5, 5))
    valid = [
        tags
        for tags in itertools.product(range(5), repeat=len(logits))
        if all(tag in (0, 1, 3) or before in (tag - 1, tag) for before, tag in itertools.pairwise((0, *tags)))
    ]
    best = max(valid, key=lambda tags: sum(row[tag] for row, tag in zip(logits, tags, strict=True)))
    assert tuple(best_valid_tags(logits)) == best


def test_words_are_learnt_at_their_first_token_and_come_back_whole():
    offsets = [{"start": start, "end": end} for start, end in [(0, 0), *PIECES[:4], (0, 0)]]
    label = [{"start": 3, "end": 10, "type": "DRUG"}]
    rows = pa.record_batch({"label": [label], "offsets": [offsets], "text_length": [6], "text_a": [TEXT[:10]]})
    task, logits = task_for("ner", ["DRUG"]), 9 * np.eye(3)[[0, 0, 1, 0, 2, 0]]
    assert task.targets(rows).tolist() == [[-100, 0, 1, -100, -100, -100]]
    assert [entity["text"] for entity in task.decide([logits], rows)[0].label] == ["aspirin"]
    task.whole_words = False
    assert [entity["text"] for entity in task.decide([logits], rows)[0].label] == ["as", "in"]


@pytest.mark.parametrize(
    ("tokens", "first"),
    [
        ([(0, 2), (2, 3), (3, 4), (4, 7), (7, 9), (8, 9), (9, 10)], [0, 3, 4, 6]),  # Spaces within the offsets.
        ([(0, 2), (2, 3), (4, 4), (5, 7), (8, 9), (8, 9), (9, 10)], [0, 3, 4, 6]),  # Trimmed, which leaves one empty.
    ],
)
def test_a_word_has_no_leading_space_and_holds_all_its_characters_bytes(tokens, first):
    text = "abc  de 杭州"
    words = words_of(np.array(tokens), text)
    assert ([text[start:end] for start, end in words.spans], words.token.tolist()) == (["abc", "de", "杭", "州"], first)
