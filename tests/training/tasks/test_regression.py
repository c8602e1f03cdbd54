import numpy as np
import pyarrow as pa
import pytest
import scipy.stats
import torch
import transformers

from tests.support import call, read_json, refused, shard_rows, succeed, write
from tests.training.support import scores
from training import compare, distill, export, train
from training.comparison.intervals import paired_difference
from training.predictor import Predictor
from training.tasks.regression import Regression

pytestmark = pytest.mark.slow

FLAGS = ["--device", "cpu", "--recipe", "paper", "--batch-size", 16, "--learning-rate", 3e-3]


def test_the_metrics_are_scipys():
    chooser = np.random.default_rng(0)
    actual = chooser.integers(0, 6, 200).astype(float)
    predicted = (actual + chooser.normal(size=200)).round(1)
    found = Regression([]).score(list(predicted[:, None]), pa.record_batch({"label": actual}))
    correlations = (measure(predicted, actual)[0] for measure in (scipy.stats.pearsonr, scipy.stats.spearmanr))
    assert list(found.values()) == pytest.approx([*correlations, np.sqrt(np.mean((predicted - actual) ** 2))])
    assert Regression([]).score([np.zeros(1)] * 200, pa.record_batch({"label": actual}))["pearson"] == 0


@pytest.mark.parametrize("metric", Regression.metric_names)
def test_an_interval_covers_no_difference_about_as_often_as_it_says(metric):
    chooser, task, covered = np.random.default_rng(0), Regression([], metric=metric), 0
    for _ in range(300):
        rows = pa.record_batch({"label": (actual := 50 * chooser.normal(size=150))})
        tallies = ([task.tally(list((actual + 40 * chooser.normal(size=150))[:, None]), rows)] for _ in "ab")
        difference = paired_difference(*tallies, span=50 if metric == "rmse" else 1)
        covered += difference.low < 0 < difference.high
    assert 0.88 < covered / 300 < 0.985


@pytest.mark.parametrize("head", ["linear", "bigru"])
def test_scores_of_any_range_are_learnt_distilled_and_exported(run_for, shards_for, run, head):
    teacher, shards = run_for("regression", "--head", head), shards_for("regression")
    assert (scores(teacher)["test"]["pearson"] > 0.95, scores(teacher)["test"]["rmse"] < 500) == (True, True)
    student = ["--student", "teacher", "--epochs", 1, "--learning-rate", 1e-4] if head == "linear" else ["--epochs", 3]
    succeed(distill.main, "--teacher", teacher, "--shards", shards, "--output", run, *FLAGS, *student)
    assert scores(run)["test"]["rmse"] < 600
    rows = shard_rows(shards, "test")
    answers = [answer["label"] for answer in Predictor(run).predict(row["text_a"] for row in rows)]
    errors = np.array(answers) - [row["label"] for row in rows]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(scores(run)["test"]["rmse"], rel=1e-3)
    if head == "linear":
        inputs = {name: torch.tensor([rows[0][name]]) for name in ("input_ids", "token_type_ids")}
        plain = transformers.AutoModelForSequenceClassification.from_pretrained(run)(**inputs).logits.item()
        assert plain == pytest.approx(answers[0], rel=1e-5)
        assert "100.0% of the answers" in succeed(export.main, "--run", run).out


@pytest.mark.parametrize("flags", [["--quick"], ["--metric", "rmse", "--views", "append", "--seeds", 1, "--epochs", 5]])
def test_a_comparison_finds_the_gain(shards_for, out, flags):
    succeed(compare.main, "--shards", shards_for("regression"), "--output", out, *FLAGS, *flags)
    comparison = read_json(out / "comparison.json")
    ours, metric = comparison["views"]["append"], comparison["main_metric"]
    means = [comparison["views"][view]["scores"]["test"][metric]["mean"] for view in ("append", "none")]
    assert ours["difference"] == pytest.approx(means[0] - means[1])
    assert ours["interval"][1] < -500 if metric == "rmse" else ours["verdict"] == "helps"
    assert ours["subsets"]["with_facts"]["mean"] == pytest.approx(means[0])


@pytest.mark.parametrize(("lowest", "width"), [(1_700_000_000, 100), (1e-50, 1e-50)])
def test_scores_that_32_bits_cannot_hold(shards_for, job, out, fit, run, tmp_path, lowest, width):
    source = shards_for("single")
    for split in ("train", "test"):
        rows = [(lowest + width * (row["label"] == "山"), row["text_a"]) for row in shard_rows(source, split)]
        write(tmp_path / f"data/{split}.tsv", [("score", "text"), *rows])
    job("--store", source.with_name("store"), "--input", tmp_path / "data", "--task", "regression")
    fit("--shards", out, "--epochs", 6)
    student = tmp_path / "student"
    flags = [*FLAGS, "--student", "teacher", "--epochs", 1, "--learning-rate", 1e-4, "--teacher-weight", 1]
    succeed(distill.main, "--teacher", run, "--shards", out, "--output", student, *flags)
    for each in (run, student):
        assert (scores(each)["test"]["pearson"] > 0.95, scores(each)["test"]["rmse"] < 0.2 * width) == (True, True)
    succeed(export.main, "--run", student)
    actual, texts = zip(*rows, strict=True)
    for backend in ("torch", "onnx"):
        errors = np.array([row["label"] for row in Predictor(student, backend=backend).predict(texts)]) - actual
        assert np.sqrt(np.mean(errors**2)) == pytest.approx(scores(student)["test"]["rmse"], rel=1e-3, abs=0)
    succeed(compare.main, "--shards", out, "--output", tmp_path / "hint", "--quick", "--metric", "rmse")
    hint = read_json(tmp_path / "hint/comparison.json")["views"]["append"]
    assert (hint["verdict"], hint["scores"]["test"]["rmse"]["mean"] < 0.3 * width) == ("helps", True)


def test_class_weights_are_refused(shards_for, run):
    refused(
        call(train.main, "--shards", shards_for("regression"), "--output", run, "--class-weights", "balanced"), "scores"
    )


def test_a_hint_may_have_fewer_train_rows_than_dev_rows(shards_for, out):
    succeed(compare.main, "--shards", shards_for("regression"), "--output", out, "--quick", "--max-train-rows", 20)
    assert read_json(out / "comparison.json")["rows"] == {"train": 20, "dev": 60, "test": 100}
