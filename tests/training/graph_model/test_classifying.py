"""A classifier from the graph alone, and as votes beside an encoder."""

import random

import pytest

from tests.support import call, read_json, refused, shard_rows, succeed, write
from tests.training.support import main_score
from training import compare, distill, export, train
from training.predictor import Predictor

pytestmark = pytest.mark.slow

UNTRAINED = ["--device", "cpu", "--epochs", 1, "--learning-rate", 0, "--head-learning-rate", 0]


def predicted_share(predictor, shards):
    rows = shard_rows(shards, "test")
    texts = [(row["text_a"], row["text_b"]) if row["text_b"] else row["text_a"] for row in rows]
    pairs = zip(predictor.predict(texts), rows, strict=True)
    return sum(sorted(found["label"]) == sorted(row["label"]) for found, row in pairs) / len(rows)


@pytest.mark.parametrize("view", ["append", "marks"])
@pytest.mark.parametrize("task", ["single", "pair", "multilabel"])
def test_the_graph_alone_classifies(shards_for, run, task, view):
    succeed(train.main, "--shards", shards_for(task), "--output", run, "--graph-only", "--knowledge", view)
    assert main_score(run) == predicted_share(Predictor(run), shards_for(task)) == 1


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("regression", ["--graph-only"]),
        ("regression", ["--votes"]),
        ("regression", ["--kind-labels", "山=1"]),
        ("ranking", ["--kind-labels", "山=1"]),
        ("ranking", ["--kind-labels", "山=1", "--graph-only"]),
    ],
)
def test_tasks_that_kinds_cannot_settle_are_refused(shards_for, run, task, flags):
    refused(call(train.main, "--shards", shards_for(task), "--output", run, *flags), flags[0], task)


@pytest.mark.parametrize("view", ["append", "marks"])
def test_votes_reach_prediction_the_export_and_a_student(only_the_graph_knows, run, tmp_path, view):
    shards = only_the_graph_knows
    succeed(train.main, "--shards", shards, "--output", run, *UNTRAINED, "--knowledge", view)
    assert main_score(run) == predicted_share(Predictor(run), shards) == 1
    if view == "append":
        succeed(export.main, "--run", run, "--rows", 8)
        assert predicted_share(Predictor(run, backend="onnx"), shards) == 1
        flags = ["--teacher-weight", 1, "--epochs", 6, "--batch-size", 16, "--output", tmp_path / "student"]
        succeed(distill.main, "--teacher", run, "--shards", shards, *flags)
        assert main_score(tmp_path / "student") > 0.9


def test_a_model_that_the_graph_alone_beats_is_warned_of(only_the_graph_knows, run, tmp_path):
    flags = ["--shards", only_the_graph_knows, *UNTRAINED, "--no-votes"]
    result = succeed(train.main, *flags, "--output", run)
    assert main_score(run) < 0.7
    assert "The graph alone does better on test: accuracy 1.0000" in result.err
    assert ["test,", "graph", "only", "1.0000"] in [line.split()[:4] for line in result.out.splitlines()]
    result = succeed(compare.main, *flags, "--output", tmp_path / "compared", "--views", "append", "--seeds", 1)
    assert "The graph alone does better on test than none, append" in result.err
    assert ["graph_only", "100.00", "100.00"] in [line.split() for line in result.out.splitlines()]


@pytest.mark.parametrize("with_dev", [True, False])
@pytest.mark.parametrize("telling", [True, False])
def test_a_graph_that_says_nothing_of_the_labels_gets_no_vote(
    job, store_of, encoders, out, run, tmp_path, with_dev, telling
):
    chooser = random.Random(0)
    kinds = {f"n{number}x": chooser.randrange(20) for number in range(200)}
    rows = [("甲乙"[kind % 2 if telling else chooser.randrange(2)], f"去 {name}") for name, kind in kinds.items()]
    files = ["--train", write(tmp_path / "train.tsv", [("label", "text"), *rows[:100]])]
    files += ["--dev", write(tmp_path / "dev.tsv", [("label", "text"), *rows[100:]])] * with_dev
    job(*files, "--store", store_of([(name, "类别", f"k{kind}") for name, kind in kinds.items()]))
    flags = ["--shards", out, "--model", encoders["bert"], *UNTRAINED]
    if not with_dev:  # By default, so few rows aren't shown its facts either.
        assert ("so it is left out" in succeed(train.main, *flags, "--output", tmp_path / "default").err) != telling
        assert read_json(tmp_path / "default/run.json")["training"]["knowledge"] == ("append" if telling else "none")
    succeed(train.main, *flags, "--output", run, "--knowledge", "append")
    assert (read_json(run / "metrics.json")["vote_weight"] > 0) == telling
    assert (read_json(run / "run.json")["graph_model"] is not None) == telling
