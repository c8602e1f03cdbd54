import json
import os
import shutil

import pytest
import torch
import transformers

from tests.support import (
    BERT,
    EXAMPLE,
    example_rows,
    json_lines,
    read_json,
    refused,
    same_rows,
    shard_rows,
    snapshot,
    write,
)
from tests.training.support import PIPELINE_LIBRARIES, run_without, scores, torchrun, weights
from training.data.views import VIEWS
from training.predictor import Predictor
from training.trainer import loop

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("view", [view for view in VIEWS if view != "overlap"])  # That one is for pairs.
def test_only_views_that_see_the_right_facts_can_use_them(run_for, view):
    flags = [] if view == "append" else ["--knowledge", view, *["--view-learning-rate", 0.01] * ("marks" in view)]
    accuracy = scores(run_for("single", *flags))["test"]["accuracy"]
    assert accuracy > 0.95 if view in ("append", "kbert", "marks") else accuracy < 0.7


@pytest.mark.parametrize("flags", [[], ["--knowledge", "kbert", "--head", "bigru"]])
def test_a_cpu_learns_in_bfloat16(run_for, flags):
    run, in_float32 = run_for("single", *flags, "--precision", "bfloat16"), run_for("single", *flags)
    assert (scores(run)["device"], scores(run)["test"]["accuracy"] > 0.95) == ("cpu in bfloat16", True)
    name = "embeddings.LayerNorm.weight" if "bigru" in flags else "bert.pooler.dense.weight"
    ours, theirs = weights(run)[name], weights(in_float32)[name]
    assert (ours.dtype, torch.equal(ours, theirs)) == (torch.float32, False)


def test_an_epoch_can_have_more_steps_than_one_pass(fit, run):
    fit("--epochs", 2, "--steps-per-epoch", 7)
    assert [entry["step"] for entry in json_lines((run / "loss.jsonl").read_text()) if "dev" in entry] == [7, 14]


def test_a_run_reports_scores_and_times_apart(fit, run, example_shards):
    result = fit("--epochs", 3, "--layers", 1)
    metrics, log = read_json(run / "metrics.json"), json_lines((run / "loss.jsonl").read_text())
    assert metrics["seconds"]["injection"] == read_json(example_shards / "manifest.json")["seconds"]["injection"]
    assert all(0 < value == round(value, 3) for value in metrics["seconds"].values())
    assert metrics["dev"]["accuracy"] == max(entry["dev"]["accuracy"] for entry in log if "dev" in entry)
    assert [entry["step"] for entry in log if "loss" in entry] == [4, 8, 10, 12]
    assert read_json(run / "config.json")["num_hidden_layers"] == 1
    assert "Seconds    injection" in result.out
    assert not (run / "unfinished").exists()


def test_the_weights_kept_are_the_best_on_dev_or_else_the_last(fit, run, job, out, tmp_path):
    rows = example_rows(64)
    wrong = [rows[0], *((rows[1 + n % 64][0], text) for n, (_, text) in enumerate(rows[1:], 1))]
    train = write(tmp_path / "train.tsv", rows)
    job("--train", train, "--dev", write(tmp_path / "dev.tsv", wrong), "--test", tmp_path / "dev.tsv")
    fit("--shards", out, "--epochs", 8)
    assert scores(run)["best_epoch"] < 8
    assert scores(run)["test"] == scores(run)["dev"]
    job("--train", train)
    fit("--shards", out, "--epochs", 2, "--overwrite")
    assert (scores(run)["best_epoch"], "dev" in scores(run)) == (2, False)


def test_the_same_seed_gives_the_same_run(fit, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        fit("--output", tmp_path / name, "--seed", seed, "--max-train-rows", 40, "--max-eval-rows", 9)
    torch.testing.assert_close(weights(tmp_path / "a"), weights(tmp_path / "b"), rtol=0, atol=0)
    assert scores(tmp_path / "a") == scores(tmp_path / "b")
    assert (scores(tmp_path / "a")["train"]["rows"], scores(tmp_path / "a")["test"]["rows"]) == (40, 9)
    assert not torch.equal(*(weights(tmp_path / name)["classifier.weight"] for name in "ac"))


@pytest.mark.parametrize("dies_at", [2, 5, 11])
def test_a_killed_run_resumes_to_the_same_result(fit, run, made_once, monkeypatch, dies_at):
    flags, take = ["--epochs", 3, "--checkpoint-steps", 3], loop.Stepper.take
    whole = made_once("never-killed", lambda folder: fit(*flags, "--output", folder))

    def dying(stepper, step):
        if step.number == dies_at:
            raise SystemExit
        return take(stepper, step)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(loop.Stepper, "take", dying)
        fit(*flags)
    if dies_at > 3:
        refused(fit.attempt(*flags, "--seed", 9), "--seed", "--overwrite")
    assert ("Resuming" in fit(*flags).err) == (dies_at > 3)
    torch.testing.assert_close(weights(run), weights(whole), rtol=0, atol=0)
    assert scores(run) == scores(whole)
    assert (run / "loss.jsonl").read_text() == (whole / "loss.jsonl").read_text()


def test_accumulation_and_two_processes_equal_one_batch(fit, run, tmp_path, example_shards):
    # 61 rows leave the last step one, so one process gets none.
    flags = ["--dropout", 0, "--max-train-rows", 61, "--learning-rate", 1e-3, "--epochs", 1, "--device", "cpu"]
    flags += ["--recipe", "paper"]
    halves = ["--batch-size", 6, "--gradient-accumulation", 2]
    fit(*flags, "--batch-size", 12)
    fit(*flags, *halves, "--output", tmp_path / "accumulated")
    torchrun("training.train", "--shards", example_shards, "--output", tmp_path / "two", *flags, *halves)
    for other in (tmp_path / "accumulated", tmp_path / "two"):
        # A key's bias has no effect, so its gradient is rounding noise, which Adam scales up.
        one, two = (
            {key: value for key, value in weights(each).items() if "key.bias" not in key} for each in (run, other)
        )
        torch.testing.assert_close(one, two, atol=2e-5, rtol=0)
        assert scores(other)["test"] == scores(run)["test"]
        assert sorted(os.listdir(other)) == sorted(os.listdir(run))
        losses = [json_lines((each / "loss.jsonl").read_text())[0]["loss"] for each in (run, other)]
        assert losses[0] == pytest.approx(losses[1], abs=1e-5)


def test_the_learning_rate_warms_up_and_decays(fit, run):
    fit("--batch-size", 1, "--max-train-rows", 40, "--warmup", 0.5, "--learning-rate", 1e-3)
    rates = [entry["learning_rate"] for entry in json_lines((run / "loss.jsonl").read_text()) if "loss" in entry]
    assert rates == pytest.approx([5e-4, 1e-3, 5.5e-4, 5e-5])


@pytest.mark.parametrize("family", ["bert", "albert"])
def test_a_linear_run_loads_with_plain_transformers(fit, run, encoders, example_shards, family):
    fit("--model", encoders[family])
    model, report = transformers.AutoModelForSequenceClassification.from_pretrained(run, output_loading_info=True)
    assert (report["missing_keys"], model.config.architectures) == (set(), [type(model).__name__])
    row = shard_rows(example_shards)[0]
    logits = model(torch.tensor([row["input_ids"]]), token_type_ids=torch.tensor([row["token_type_ids"]])).logits
    expected = dict(zip(model.config.id2label.values(), logits.softmax(-1)[0].tolist(), strict=True))
    assert Predictor(run, device="cpu").predict([row["text_a"]])[0]["scores"] == pytest.approx(expected, abs=1e-5)
    assert transformers.AutoTokenizer.from_pretrained(run)("头痛").tokens() == ["[CLS]", "头", "痛", "[SEP]"]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o027, 0o640)])
def test_every_file_of_a_run_has_the_mode_that_the_umask_gives(fit, run, only_the_graph_knows, request, umask, mode):
    usual = os.umask(umask)
    request.addfinalizer(lambda: os.umask(usual))
    fit("--shards", only_the_graph_knows, "--knowledge", "marks", "--head", "bigru", "--max-train-rows", 16)
    modes = {path.name: path.stat().st_mode & 0o777 for path in run.glob("[!.]*")}
    assert {"model.safetensors", "head.safetensors", "view.safetensors"} < modes.keys()
    assert set(modes.values()) == {mode}


def test_a_finished_run_is_kept_unless_overwriting_is_asked(fit, run):
    fit()
    before = snapshot(run)
    assert "already holds" in fit().err
    refused(fit.attempt("--epochs", 2), "--epochs", "--overwrite")
    assert snapshot(run) == before
    assert (fit("--epochs", 2, "--overwrite").status, scores(run)["train"]["steps"]) == (0, 8)


@pytest.mark.parametrize(
    ("file", "change", "phrase"),
    [
        ("config.json", lambda data: json.dumps(json.loads(data) | {"num_hidden_layers": 3}), "start at random"),
        ("config.json", lambda data: json.dumps(json.loads(data) | {"hidden_size": 64}), "can't be loaded"),
        ("config.json", lambda data: json.dumps(json.loads(data) | {"model_type": "gpt2"}), "no text encoder"),
        ("model.safetensors", lambda data: data[:999], "can't be loaded"),
        ("vocab.txt", lambda data: data.replace(b"aspirin", b"other"), "made with the vocabulary of"),
    ],
)
def test_an_encoder_that_does_not_fit_is_refused(fit, run, encoders, tmp_path, file, change, phrase):
    model = shutil.copytree(encoders["bert"], tmp_path / "model")
    write(model / file, change((model / file).read_bytes()))
    refused(fit.attempt("--model", model), phrase, str(model))
    assert not snapshot(run)


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--epoch", 1], "Did you mean --epochs?"),
        (["--layers", 3], "only 2"),
        (["--shards", EXAMPLE], "no finished shards"),
        (["--output", EXAMPLE], "didn't write"),
        (["--device", "cuda:99"], "no cuda:99"),
        (["--model", "/no/such/model"], "can't be loaded"),
    ],
)
def test_bad_flags_are_refused(fit, flags, phrase):
    refused(fit.attempt(*flags), phrase)


@pytest.mark.parametrize("pattern", ["train/*.parquet", "tokenizer.json", "manifest.json"])
def test_damaged_shards_are_named(fit, example_shards, tmp_path, pattern):
    path = next(shutil.copytree(example_shards, tmp_path / "shards").glob(pattern))
    path.write_bytes(path.read_bytes()[:-9])
    refused(fit.attempt("--shards", tmp_path / "shards"), path.name, "damaged")


def test_unlabelled_rows_are_skipped_across_many_shards(fit, run, job, out, tmp_path, small_units):
    job(
        "--train",
        write(tmp_path / "t.tsv", [*example_rows(200), *[("", "无标签")] * 900]),
        "--test",
        write(tmp_path / "u", "无\n"),
    )
    assert (fit("--shards", out).status, scores(run)["train"]["rows"], "test" in scores(run)) == (0, 200, False)


def test_training_imports_no_beam_lmdb_jieba_or_numba(example_shards, run):
    run_without(PIPELINE_LIBRARIES, "training.train", "--shards", example_shards, "--output", run, "--epochs", 1)
    assert scores(run)["train"]["steps"] == 8


@pytest.mark.parametrize(("name", "head"), [(BERT, "linear"), ("albert/albert-base-v2", "bigru")])
def test_real_weights_learn(fit, run, job, out, hub, tmp_path, name, head):
    rows = [
        ("label", "text"),
        *((label, f"the {thing} is {label}") for label in ("good", "bad") for thing in "abcdefghijklmnop"),
    ]
    job("--train", write(tmp_path / "t.tsv", rows), "--test", same_rows(tmp_path / "t.tsv"), "--tokenizer", hub(name))
    result = fit(
        "--shards",
        out,
        "--model",
        name,
        "--head",
        head,
        "--layers",
        1,
        "--batch-size",
        4,
        "--learning-rate",
        3e-4,
        "--epochs",
        2,
    )
    assert (result.status, scores(run)["test"]["accuracy"]) == (0, 1)
