import numpy as np
import pyarrow as pa
import pytest
import torch

from training.data.splits import SplitRows
from training.settings import TrainingSettings
from training.tasks import metrics
from training.tasks.ner import entities_in, to_tags
from training.tasks.registry import task_for


def one_hot(values, size):
    return list(np.eye(size)[values] * 9)


def test_binary_scores_are_about_the_positive_label():
    rows = pa.record_batch({"label": ["好评", "好评", "好评", "差评"]})
    scores = task_for("single", ["好评", "差评"]).score(one_hot([0, 0, 1, 1], 2), rows)
    assert scores == pytest.approx(
        {"accuracy": 0.75, "precision": 1, "recall": 2 / 3, "f1": 0.8, "macro_f1": (0.8 + 2 / 3) / 2}
    )


def test_macro_f1_leaves_out_labels_that_never_appear():
    assert metrics.classification(np.array([0, 1, 1]), np.array([0, 1, 2]), 9, None)["f1"] == pytest.approx(
        (1 + 2 / 3) / 3
    )


@pytest.mark.parametrize("column", ["qid", "text_a"])
def test_mrr_and_map_by_question_with_ties_against_the_model(column):
    rows = pa.record_batch({column: list("abababcc"), "label": list("01101000")})
    outputs = [np.array([0, score]) for score in (3, 1, 2, 1, 1, 0, 5, 4)]
    scores = task_for("ranking", ["0", "1"]).score(outputs, rows)
    assert (scores["mrr"], scores["map"], scores["questions"]) == pytest.approx(
        (0.5, ((1 / 2 + 2 / 3) / 2 + 1 / 2) / 2, 2)
    )


def test_a_ranking_sample_keeps_questions_whole():
    rows = SplitRows([pa.record_batch({"text_a": list("abcde") * 4})])
    chosen = task_for("ranking", ["0", "1"]).sample(rows, 10)
    assert sorted(np.bincount(chosen % 5, minlength=5)) == [0, 0, 0, 4, 4]


def test_multilabel_targets_thresholds_and_scores():
    task, rows = task_for("multilabel", ["心", "肝", "肺"]), pa.record_batch({"label": [["心", "肺"], ["肺"], []]})
    assert task.targets(rows).tolist() == [[1, 0, 1], [0, 0, 1], [0, 0, 0]]
    outputs = list(np.array([[-1.0, -5, -1], [-5, -1, -1], [-5, -5, -5]]))
    assert task.score(outputs, rows)["micro_f1"] == 0
    task.tune(outputs, rows)
    scores = task.score(outputs, rows)
    assert (scores["micro_f1"], scores["macro_f1"]) == pytest.approx((6 / 7, 2 / 3))


@pytest.mark.parametrize("seed", range(20))
def test_the_best_threshold_equals_a_search(seed):
    random = np.random.default_rng(seed)
    scores, actual = random.integers(1, 9, 30) / 10, random.random(30) < 0.4

    def f1(cut):
        return metrics.multilabel(scores[:, None] > cut, actual[:, None])["f1"]

    assert f1(metrics.best_threshold(scores, actual)) == max(map(f1, np.arange(10) / 10 + 0.05))


def test_tags_and_spans_convert_both_ways():
    tokens, spans = np.array([[0, 1], [1, 3], [3, 4], [5, 6], [6, 7]]), [(0, 3, 0), (3, 4, 0), (6, 7, 1)]
    assert to_tags(spans, tokens).tolist() == [1, 2, 1, 0, 3]
    first, after, types = entities_in(np.array([2, 2, 1, 0, 4]), np.arange(5) == 0)
    assert list(zip(tokens[first, 0], tokens[after - 1, 1], types, strict=True)) == spans


def test_an_entity_cut_off_by_the_length_limit_counts_as_missed():
    offsets = [{"start": start, "end": end} for start, end in [(0, 0), (0, 1), (1, 2), (2, 3), (0, 0)]]
    spans = [{"start": 0, "end": 2, "type": "LOC"}, {"start": 2, "end": 4, "type": "LOC"}]
    rows = pa.record_batch({"label": [spans], "offsets": [offsets], "text_length": [5], "text_a": ["北京上海"]})
    logits = np.array(one_hot([1, 1, 2, 1, 1, 1, 1], 3))
    assert task_for("ner", ["LOC"]).score([logits], rows) == {"precision": 0.5, "recall": 0.5, "f1": 0.5}


@pytest.mark.parametrize(
    ("name", "labels"), [("single", "ab"), ("single", "abcd"), ("multilabel", "abc"), ("ranking", "ab")]
)
def test_every_metric_that_can_be_chosen_is_what_its_tally_gives(name, labels):
    random = np.random.default_rng(0)
    drawn = [list(set(random.choice(list(labels[:3]), 2))) for _ in range(60)]
    label = drawn if name == "multilabel" else [some[0] for some in map(sorted, drawn)]
    rows = pa.record_batch({"label": label, "qid": random.integers(0, 15, 60).astype(str)})
    outputs = list(random.normal(size=(60, len(labels))))
    scores = task_for(name, list(labels)).score(outputs, rows)
    for metric in scores.keys() - {"questions"}:
        tally = task_for(name, list(labels), None, TrainingSettings(metric=metric)).tally(outputs, rows)
        assert tally.score() == pytest.approx(scores[metric]), metric


@pytest.mark.parametrize("name", ["single", "multilabel"])
def test_a_macro_f1_tally_is_sparse_and_gives_the_score_without_each_case(name):
    random, labels = np.random.default_rng(0), [f"l{number:03}" for number in range(200)]
    actual, case = random.integers(0, 25, 40), np.arange(40) % 15
    predicted = np.where(random.random(40) < 0.6, actual, random.integers(0, 200, 40))
    rows = pa.record_batch({"label": [labels[at] if name == "single" else [labels[at]] for at in actual]})
    outputs = np.array(one_hot(predicted, 200)) - 4
    task = task_for(name, labels, None, TrainingSettings(metric="macro_f1"))
    tally = task.tally(list(outputs), rows).grouped(case)
    expected = [task.score(list(outputs[case != left]), rows.filter(case != left))["macro_f1"] for left in range(15)]
    assert tally.scores_without_each_row() == pytest.approx(expected)
    assert [tally.only(np.arange(15) != left).score() for left in range(15)] == pytest.approx(expected)
    assert len(tally.row) <= 2 * len(rows)


def test_balanced_weights_make_each_label_count_alike():
    single, several = task_for("single", list("abc")), task_for("multilabel", list("ab"))
    single.balance([pa.record_batch({"label": list("aaab")}), pa.record_batch({"label": list("aa")})])
    several.balance([pa.record_batch({"label": [["a"], ["a", "b"], ["a"], []]})])
    assert single.weights_for(torch.zeros(1))[:2].tolist() == pytest.approx([0.6, 3])
    assert several.weights_for(torch.zeros(1)).tolist() == pytest.approx([1 / 3, 3])
