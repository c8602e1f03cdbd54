from dataclasses import asdict, replace
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.support import call, read_json, refused, same_rows, succeed, write
from tests.training.support import scores, weights
from training import compare, train
from training.settings import TrainingSettings
from training.trainer.resolve import LARGE, DatasetProfile, resolve

BASE = SimpleNamespace(num_hidden_layers=12, hidden_size=768)


def chosen(rows, task="single", marks=False, **given):
    splits = {"train": SimpleNamespace(rows=rows, counts={"text_tokens": 9 * rows})}
    manifest = SimpleNamespace(
        task=task,
        texts=1,
        is_ner=task == "ner",
        graph={"triples": 1},
        settings={"marks": marks, "links": False, "max_length": 64},
        splits=splits,
    )
    profile = DatasetProfile(SimpleNamespace(folder="", manifest=manifest), [rows], lambda: BASE)
    with mock.patch("training.trainer.resolve._facts_would_distract", return_value=False):  # It would read rows.
        return resolve(given, profile).training


def test_few_rows_get_small_batches_enough_steps_and_a_faster_head():
    few = chosen(300, layers=4)
    assert (few.batch_size, few.epochs * few.steps_per_epoch, few.freeze_embeddings) == (8, 250, True)
    assert few.head_learning_rate > few.learning_rate > chosen(300).learning_rate


def test_more_rows_move_toward_the_paper_and_end_there():
    rates = [chosen(rows, layers=4).learning_rate for rows in (100, 2_000, 5_000, LARGE - 1)]
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] == pytest.approx(5e-5)
    assert replace(chosen(LARGE, layers=4), recipe="paper", best_answer=False) == chosen(5, layers=4, recipe="paper")
    assert chosen(5, recipe="paper") == TrainingSettings(recipe="paper", votes=False)


@pytest.mark.parametrize(
    "given",
    [
        {"batch_size": 32},
        {"learning_rate": 5e-5},
        {"head_learning_rate": 1e-5},
        {"steps_per_epoch": 3},
        {"freeze_embeddings": False},
        {"attention_dropout": 0.3},
        {"knowledge": "append"},
    ],
)
def test_a_flag_wins(given):
    assert given.items() <= asdict(chosen(300, "ner", True, layers=2, **given)).items()


def test_given_epochs_are_passes_and_given_dropout_is_all_dropout():
    assert (chosen(30, epochs=2).steps_per_epoch, chosen(30, dropout=0.2).attention_dropout) == (None, None)


def test_marks_are_the_default_only_for_ner_on_shards_that_have_them():
    views = [chosen(9, *case).knowledge for case in [("ner", True), ("ner", False), ("single", True)]]
    assert [*views, chosen(9, "ner", True, recipe="paper").knowledge] == ["marks", *["append"] * 3]


@pytest.mark.slow
def test_auto_says_what_it_chose_and_learns_where_the_paper_does_not(example_shards, encoders, run, tmp_path):
    flags = ["--shards", example_shards, "--model", encoders["bert"]]
    assert "Recipe auto, for 64 rows: append view, batch 8" in succeed(train.main, *flags, "--output", run).err
    succeed(train.main, *flags, "--output", tmp_path / "paper", "--recipe", "paper")
    assert scores(run)["test"]["accuracy"] > scores(tmp_path / "paper")["test"]["accuracy"] + 0.2
    name = "embeddings.word_embeddings.weight"
    assert weights(run)[f"bert.{name}"].equal(weights(encoders["bert"])[name])


@pytest.mark.slow
def test_the_metric_chooses_the_epoch_and_the_verdict(example_shards, encoders, run):
    flags = ["--shards", example_shards, "--model", encoders["bert"], "--output", run, "--views", "none", "--seeds", 2]
    refused(call(compare.main, *flags, "--metric", "mrr"), "--metric", "macro_f1")
    printed = succeed(compare.main, *flags, "--metric", "macro_f1", "--epochs", 3)
    view = read_json(run / "comparison.json")["views"]["none"]
    assert view["subsets"]["with_facts"]["by_seed"] == pytest.approx(view["scores"]["test"]["macro_f1"]["by_seed"])
    assert ("dev macro_f1" in printed.err, "test macro_f1" in printed.out) == (True, True)


@pytest.mark.slow
def test_balanced_weights_find_the_rare_label(job, out, fit, run, tmp_path):
    """乙 is the rare label's text, but the common label has it three times as often."""
    path = write(tmp_path / "rows.tsv", [("label", "text"), *[(0, "甲")] * 120, *[(0, "乙")] * 30, *[(1, "乙")] * 10])
    job("--train", path, "--test", same_rows(path))
    for flags, recall in (([], 0), (["--class-weights", "balanced"], 1)):
        fit("--shards", out, "--epochs", 8, "--overwrite", *flags)
        assert scores(run)["test"]["recall"] == recall


@pytest.mark.slow
def test_a_run_of_the_papers_recipe_is_not_taken_for_the_default_one(fit, example_shards, encoders, run):
    fit()
    flags = ["--model", encoders["bert"], "--epochs", 1, "--batch-size", 16, "--learning-rate", 3e-3]
    refused(call(train.main, "--shards", example_shards, "--output", run, *flags), "--recipe")
