"""Marks and votes for pairs, on constructed rows."""

import csv
import functools
import json
import random
import shutil

import pyarrow.parquet as pq
import pytest

from benchmarks.harness import server
from pipeline import inject
from tests.support import call, json_lines, read_json, refused, shard_rows, succeed, write
from tests.training.inference.serving.support import ask
from tests.training.support import main_score, run_without, scores
from training import compare, distill, evaluate, export, predict, train
from training.predictor import Predictor

pytestmark = pytest.mark.slow

FILLERS = "甲乙丙丁戊己庚辛壬子丑寅卯辰午未申戌亥东南西北春夏秋冬"
GRAPH = [(f"n{number}x", "别名", f"a{number * 7 % 900}y") for number in range(900)]
SHORT = ["--device", "cpu", "--epochs", 2]


def rows_of(dataset, number, chooser):
    """For `shared`, the label says whether the texts share their words. For the others, whether the names are one."""
    name, _, alias = GRAPH[number]
    wrong_alias = GRAPH[(number + chooser.randrange(1, 900)) % 900][2]
    words, other_words = ("".join(chooser.sample(FILLERS, 5)) for _ in "ab")
    is_match = number % 2
    if dataset == "shared":
        return [(words, words[::-1] if is_match else other_words, is_match)]
    if dataset == "ranking":
        return [(number, f"{words} {name}", answer, int(answer == alias)) for answer in (wrong_alias, alias)]
    label = 7.5 + 30 * is_match if dataset == "regression" else is_match
    return [(f"{words} {name}", f"{alias if is_match else wrong_alias} {other_words}", label)]


@pytest.fixture(scope="session")
def pairs(made_once, encoders):
    def make(dataset, flags, folder):
        chooser = random.Random(0)
        header = ("qid",) * (dataset == "ranking") + ("text_a", "text_b", "label")
        for split, numbers in {"train": range(120), "dev": range(120, 180), "test": range(180, 400)}.items():
            rows = [row for number in numbers for row in rows_of(dataset, number, chooser)]
            write(folder / "data" / f"{split}.tsv", [header, *rows])
        if dataset != "shared":
            flags += ("--kg", write(folder / "graph.spo", GRAPH), "--store", folder / "store", "--task", dataset)
        flags += ("--input", folder / "data", "--tokenizer", encoders["bert"])
        succeed(inject.main, *flags, "--output", folder / "shards")

    def pairs(dataset, *flags):
        return made_once(f"pairs-{dataset}{''.join(flags)}", functools.partial(make, dataset, flags)) / "shards"

    return pairs


@pytest.mark.parametrize("task", ["pair", "ranking", "regression"])
def test_the_votes_alone_find_what_only_the_graph_knows_without_torch(pairs, run, task):
    run_without(["torch", "sklearn"], "training.train", "--shards", pairs(task), "--output", run, "--graph-only")
    assert main_score(run) > 0.97
    [row] = Predictor(run).predict([("n500x", "a800y")])
    assert row["label"] == (pytest.approx(37.5, abs=6) if task == "regression" else "1")
    assert ([link["text"] for link in row["links"]], row["facts"]) == (["a800y is an alias of n500x"], [])


@pytest.mark.parametrize("task", ["pair", "ranking", "regression"])
def test_a_default_run_has_marks_and_votes_and_predicts_as_it_scored(pairs, run, task, tmp_path):
    assert "marks view" in succeed(train.main, "--shards", pairs(task), "--output", run, *SHORT).out
    assert (main_score(run) > 0.97, scores(run)["vote_weight"] > 0) == (True, True)
    succeed(evaluate.main, "--run", run, "--input", pairs(task).parent / "data/test.tsv", "--output", tmp_path / "e")
    again = read_json(tmp_path / "e/evaluation.json")["scores"]
    assert again[scores(run)["main_metric"]] == pytest.approx(main_score(run), abs=1e-4)


def test_with_no_graph_the_default_is_overlap_which_needs_no_store(pairs, run):
    assert "overlap view" in succeed(train.main, "--shards", pairs("shared"), "--output", run, *SHORT).out
    assert main_score(run) > 0.95
    rows = Predictor(run).predict([("甲乙丙丁", "丁丙乙甲"), ("甲乙丙丁", "春夏秋冬"), ("", "")])
    assert ([row["label"] for row in rows[:2]], "links" in rows[0]) == (["1", "0"], False)
    assert "Don't use it there" in (run / "README.md").read_text("utf-8")


def test_overlap_takes_nothing_from_a_graph_that_is_there(pairs, run, example_shards, tmp_path):
    succeed(train.main, "--shards", pairs("pair"), "--output", run, "--knowledge", "overlap", "--graph-only")
    assert main_score(run) < 0.65
    refused(
        call(train.main, "--shards", example_shards, "--output", tmp_path / "r", "--knowledge", "overlap"), "one text"
    )


def test_shards_without_links_keep_their_facts_and_get_the_other_votes(pairs, run):
    assert "append view" in succeed(train.main, "--shards", pairs("pair", "--no-marks"), "--output", run, *SHORT).out
    assert "no graph" in scores(run)["graph_only"]["rules"]
    refused(
        call(train.main, "--shards", pairs("pair", "--no-marks"), "--output", run, "--knowledge", "marks"), "--marks"
    )


def test_a_pair_whose_label_is_a_kind_still_gets_its_facts(shards_for, run):
    assert "append view" in succeed(train.main, "--shards", shards_for("pair"), "--output", run, *SHORT).out
    assert main_score(run) == 1


def test_votes_of_kinds_still_get_their_facts_beside_a_view_of_links(shards_for, job, out, run):
    source = shards_for("pair").parent
    job("--store", source / "store", "--input", source / "pair")
    succeed(train.main, "--shards", out, "--output", run, "--graph-only", "--knowledge", "marks")
    rows = shard_rows(out, "test")
    predicted = Predictor(run).predict([(row["text_a"], row["text_b"]) for row in rows])
    assert [row["label"] for row in predicted] == [row["label"] for row in rows]


def test_the_marks_reach_a_student_an_export_tables_and_the_server(pairs, run, tmp_path):
    shards, student = pairs("pair"), tmp_path / "student"
    flags = ["--shards", shards, "--device", "cpu", "--epochs", 6, "--view-learning-rate", 0.02]
    succeed(train.main, *flags, "--output", run, "--no-votes", "--learning-rate", 3e-3)
    assert main_score(run) > 0.95  # The encoder has learnt it from the marks alone.
    succeed(distill.main, *flags, "--teacher", run, "--output", student, "--student", "teacher", "--layers", 1)
    assert main_score(student) > 0.95
    without_links = pairs("pair", "--no-marks")
    refused(call(distill.main, "--teacher", run, "--shards", without_links, "--output", tmp_path / "s"), "links")

    succeed(export.main, "--run", student)
    test = shards.parent / "data/test.tsv"
    expected = json_lines(succeed(predict.main, "--run", student, "--input", test).out)
    for name in ("rows.csv", "rows.parquet"):
        succeed(predict.main, "--run", student, "--backend", "onnx", "--input", test, "--output", tmp_path / name)
    written = pq.read_table(tmp_path / "rows.parquet").to_pylist()
    assert [(row["label"], row["links"]) for row in written] == [(row["label"], row["links"]) for row in expected]
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.DictReader(file))[1]["links"] == "a367y is an alias of n181x"
    with server("--run", student, "--backend", "onnx") as (_, port):
        row = shard_rows(shards, "test")[1]
        [served] = ask(port, {"texts": [[row["text_a"], row["text_b"]]]})[1]["predictions"]
        assert (served["label"], served["links"]) == ("1", expected[1]["links"])
        assert "other_start" in json.dumps(ask(port, path="/openapi.json")[1])


def test_the_graph_is_credited_with_what_it_adds_over_overlap(pairs, run):
    printed = succeed(
        compare.main, "--shards", pairs("pair"), "--output", run, "--views", "marks", "--seeds", 2, *SHORT
    )
    views = read_json(run / "comparison.json")["views"]
    assert (views["marks"]["reason"], views["overlap"]["verdict"]) == (
        "beats none, overlap and shuffled_marks",
        "unclear",
    )
    assert views["marks"]["overlap"]["interval"][0] > 0.2
    assert ("to the graph" in printed.out, "marks minus overlap" in printed.out) == (True, True)


def test_the_graph_gets_no_credit_for_shared_words(pairs, tmp_path, encoders, run):
    data = shutil.copytree(pairs("shared").parent / "data", tmp_path / "data")
    graph = write(tmp_path / "graph.spo", [(a + b, "类别", a) for a in FILLERS[:9] for b in FILLERS[:9]])
    succeed(inject.main, "--kg", graph, "--input", data, "--tokenizer", encoders["bert"], "--output", tmp_path / "s")
    succeed(compare.main, "--shards", tmp_path / "s", "--output", run, "--quick")
    views = read_json(run / "comparison.json")["views"]
    assert (views["overlap"]["verdict"], views["marks"]["verdict"]) == ("helps", "unclear")
    assert "but not overlap" in views["marks"]["reason"]
