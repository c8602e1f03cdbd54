"""Shards that are made with no graph, for a plain baseline."""

import json

import pytest

from pipeline import inject
from tests.support import EXAMPLE, call, json_lines, read_json, refused, shard_rows, succeed
from tests.training.support import weights
from training import compare, distill, predict, train

pytestmark = pytest.mark.slow

FEW = ["--epochs", 1, "--max-train-rows", 16, "--max-eval-rows", 8]


@pytest.fixture
def plain(encoders, out):
    """The flags that inject into `out`, given an --input."""
    return ["--tokenizer", encoders["bert"], "--output", out]


@pytest.mark.parametrize("task", ["single", "ner"])
def test_they_train_as_the_none_view_does_and_the_run_needs_no_store(plain, shards_for, out, run, tmp_path, task):
    source = shards_for(task).with_name(task)
    printed = succeed(inject.main, *plain, "--input", source)
    assert ("plain baseline" in printed.out, "coverage" in printed.out + printed.err) == (True, False)
    assert read_json(out / "manifest.json")["graph"] is None
    assert all(not row["facts"] and "marks" not in row for row in shard_rows(out))
    assert "none view" in succeed(train.main, "--shards", out, "--output", run, *FEW).out
    succeed(train.main, "--shards", shards_for(task), "--output", tmp_path / "none", "--knowledge", "none", *FEW)
    assert all(value.equal(weights(tmp_path / "none")[key]) for key, value in weights(run).items())
    succeed(predict.main, "--run", run, "--input", source / "dev.tsv", "--output", tmp_path / "predicted.jsonl")
    assert len(json_lines((tmp_path / "predicted.jsonl").read_text("utf-8"))) == 60
    succeed(distill.main, "--teacher", run, "--shards", out, "--output", tmp_path / "student", *FEW)


def test_what_needs_a_graph_says_so(plain, run_for, shards_for, out, run):
    flags = [*plain, "--input", shards_for("single").with_name("single")]
    for needs_one in (["--marks"], ["--max-facts", 2]):
        refused(call(inject.main, *flags, *needs_one), needs_one[0], "--kg")
    succeed(inject.main, *flags)
    for view in ("append", "cag", "marks"):
        refused(call(train.main, "--shards", out, "--output", run, "--knowledge", view), "needs a graph", "--kg")
    refused(call(distill.main, "--teacher", run_for("single"), "--shards", out, "--output", run), "needs a graph")
    refused(call(compare.main, "--shards", out, "--output", run, "--views", "append"), "needs a graph")
    succeed(compare.main, "--shards", out, "--output", run, "--seeds", 1, *FEW)
    assert list(read_json(run / "comparison.json")["views"]) == ["none"]


def test_they_are_up_to_date_until_a_graph_is_given(plain, example_store, out):
    def report(*flags):
        return json.loads(succeed(inject.main, *plain, "--input", EXAMPLE, "--json", *flags).out)

    assert [report()["datasets"][0]["status"] for _ in range(2)] == ["written", "up to date"]
    assert report("--dry-run")["graph"] is None
    assert report("--store", example_store)["datasets"][0]["reasons"] == ["the graph changed"]
    assert any(row["facts"] for row in shard_rows(out))
