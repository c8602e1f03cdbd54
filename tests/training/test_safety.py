"""No wrong score, no lost file, and no memory that grows with what a command has finished."""

import gc
import json
import os
import shutil
import stat
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch

from tests.support import (
    EXAMPLE,
    call,
    example_rows,
    json_lines,
    read_json,
    refused,
    same_rows,
    snapshot,
    succeed,
    write,
)
from tests.training.support import scores, weights
from training import compare, export, predict
from training.comparison import quick_trials
from training.data import logits
from training.predictor import Predictor
from training.trainer import loop

pytestmark = pytest.mark.slow


def answers(right, wrong, questions=12):
    rows = [(f"问题{q}", f"答案{q}{'甲乙丙丁'[n]}", wrong if n else right) for q in range(questions) for n in range(4)]
    return [("question", "answer", "label"), *rows]


@pytest.mark.parametrize(("right", "wrong"), [("correct", "wrong"), ("对", "错"), ("b", "a")])
def test_the_right_answer_is_the_rarer_label_unless_it_is_given(job, fit, out, run, tmp_path, right, wrong):
    path = write(tmp_path / "rows.tsv", answers(right, wrong))
    job("--train", path, "--test", same_rows(path), "--task", "ranking")
    for label, flags in ((right, []), (wrong, ["--positive-label", wrong])):
        assert f"Positive   label {label};" in fit("--shards", out, "--overwrite", "--learning-rate", 0, *flags).out
        outputs = np.array(logits.read(run / "test_logits.arrow").to_pylist()).reshape(12, 4, 2)
        margins = (outputs[..., 1] - outputs[..., 0]) * (1 if label == max(right, wrong) else -1)
        is_right = (np.argsort(-margins, axis=1) == 0) == (label == right)
        assert scores(run)["test"]["mrr"] == pytest.approx(np.mean(1 / (1 + is_right.argmax(axis=1))))
    hint = succeed(compare.main, "--shards", out, "--output", tmp_path / "hint", "--quick").out
    assert f"with {right} as the positive label" in hint
    refused(fit.attempt("--shards", out, "--positive-label", "other"), "--positive-label", right)


def test_binary_f1_takes_the_positive_label(job, fit, out, run, tmp_path):
    path = write(tmp_path / "rows.tsv", [("label", "text"), *[("a", "甲")] * 30, *[("b", "甲")] * 2])
    job("--train", path, "--test", same_rows(path))
    for label, recall in (("a", 1), ("b", 0)):
        fit("--shards", out, "--epochs", 4, "--overwrite", "--positive-label", label)
        assert scores(run)["test"]["recall"] == recall
    refused(fit.attempt("--positive-label", "文学"), "exactly two")


def test_the_trainer_warns_of_spans_that_it_cannot_learn(job, fit, out, tmp_path):
    spans = [{"start": 0, "end": 3, "type": "A"}, {"start": 8, "end": 10, "type": "A"}]
    job("--train", write(tmp_path / "spans.jsonl", json.dumps({"text": "aspirin is", "label": spans}) + "\n"))
    assert "1 of 2 train spans checked can't be learnt" in fit("--shards", out).err


@pytest.mark.parametrize("head", ["linear", "bigru"])
def test_logits_have_more_than_16_bits_in_bfloat16(fit, run, head):
    fit("--precision", "bfloat16", "--head", head)
    found = torch.tensor(logits.read(run / "test_logits.arrow").to_pylist())
    assert (found.bfloat16().float() != found).float().mean() > 0.9


def test_a_live_predictor_keeps_its_weights(run_for, run):
    live = Predictor(shutil.copytree(run_for("single"), run), device="cpu")
    before = live.predict(["去 泰山"])
    with (run / "model.safetensors").open("r+b") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        file.write(bytes((run / "model.safetensors").stat().st_size - file.tell()))
    assert live.predict(["去 泰山"]) == before


def test_predictions_never_replace_what_the_command_reads(run_for, run, tmp_path):
    shutil.copytree(run_for("single"), run)
    rows, store = write(tmp_path / "data/new.tsv", example_rows(3)), read_json(run / "run.json")["store"]
    (tmp_path / "link").symlink_to(rows.parent)
    (tmp_path / "soft.jsonl").symlink_to(run / "run.json")
    (tmp_path / "hard.jsonl").hardlink_to(rows)
    before = snapshot(tmp_path)
    targets = [
        "link/new.tsv",
        "soft.jsonl",
        "hard.jsonl",
        "run/run.json",
        "run/exports/model.onnx",
        f"{store}/store.json",
    ]
    for target in targets:
        refused(call(predict.main, "--run", run, "--input", rows, "--output", tmp_path / target), "input")
    assert snapshot(tmp_path) == before
    succeed(predict.main, "--run", run, "--input", rows, "--output", run / "predictions.jsonl")


def test_predictions_go_through_links_and_pipes_and_keep_the_mode(run_for, tmp_path):
    flags = ["--run", run_for("single"), "--text", "去 泰山"]
    expected, private = succeed(predict.main, *flags).out, write(tmp_path / "private.jsonl", "old")
    private.chmod(0o600)
    (link := tmp_path / "link.jsonl").symlink_to(private)
    succeed(predict.main, *flags, "--output", link)
    assert (link.is_symlink(), private.read_text(), stat.S_IMODE(private.stat().st_mode)) == (True, expected, 0o600)

    os.mkfifo(pipe := tmp_path / "pipe")
    got = []
    (reader := threading.Thread(target=lambda: got.append(pipe.read_text()), daemon=True)).start()
    succeed(predict.main, *flags, "--output", pipe)
    reader.join(30)
    assert (got, pipe.is_fifo()) == ([expected], True)

    with private.open("a") as appended:
        command = [sys.executable, "-m", "training.predict", *map(str, flags), "--output", "/dev/stdout"]
        subprocess.run(command, check=True, stdout=appended)
    assert [row["label"] for row in json_lines(private.read_text())] == [json.loads(expected)["label"]] * 2


def test_top_k_keeps_the_highest_scores_and_results_stream(fit, run, monkeypatch):
    fit()
    [whole] = json_lines(succeed(predict.main, "--run", run, "--text", "泰山").out)
    [top] = json_lines(succeed(predict.main, "--run", run, "--text", "泰山", "--top-k", 2).out)
    assert list(top["scores"].items()) == sorted(whole["scores"].items(), key=lambda item: -item[1])[:2]
    refused(call(predict.main, "--run", run, "--text", "泰山", "--top-k", 0), "--top-k")
    monkeypatch.setattr("training.inference.loaded._SCORES_AT_ONCE", 8)
    live, sizes = Predictor(run), []
    infer, live._run.infer = live._run.infer, lambda texts: sizes.append(len(texts["text_a"])) or infer(texts)
    stream = live.stream(["泰山"] * 7, top_k=99)
    assert (len(next(stream)["scores"]), sizes) == (4, [3])
    assert (len(list(stream)), sizes) == (6, [3, 3, 1])


def test_a_run_never_replaces_its_own_encoder(fit, run):
    fit()
    before = snapshot(run)
    refused(fit.attempt("--model", run, "--overwrite"), "is the input")
    assert snapshot(run) == before


def test_a_run_among_the_shards_is_kept_or_refused(job, fit, out):
    job("--input", EXAMPLE)
    for place in ("train/run", "some/run"):
        refused(fit.attempt("--shards", out, "--output", out / place), "among the shards")
    fit("--shards", out, "--output", out / "run")
    assert (job("--input", EXAMPLE, "--max-facts", 1).status, (out / "run/run.json").is_file()) == (0, True)


def test_a_killed_overwrite_resumes_unless_its_checkpoint_is_damaged(fit, run, tmp_path, monkeypatch):
    flags, take = ["--epochs", 2, "--overwrite"], loop.Stepper.take
    fit(*flags, "--output", tmp_path / "whole")
    fit()
    for damaged in (False, True):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(loop.Stepper, "take", lambda own, step: sys.exit() if step.number == 6 else take(own, step))
            fit(*flags)
        if damaged:
            write(next(run.glob("unfinished/checkpoints/*/optimizer.safetensors")), "cut")
        assert ("Resuming at step 4" in fit(*flags).err) != damaged
        torch.testing.assert_close(weights(run), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_files_of_a_split_may_differ_in_their_ids(job, out, encoders, run, tmp_path):
    header, *rows = answers(1, 0)
    write(tmp_path / "data/a.tsv", [("id", "qid", *header), *((n, n // 4, *row) for n, row in enumerate(rows[:24]))])
    write(tmp_path / "data/b.tsv", [header, *rows[24:]])
    files = tmp_path / "data/*.tsv"
    job("--train", files, "--test", *map(same_rows, files.parent.glob(files.name)), "--task", "ranking")
    flags = ["--model", encoders["bert"], "--epochs", 1, "--views", "none", "--seeds", 1]
    succeed(compare.main, "--shards", out, "--output", run, *flags)
    assert scores(run / "runs/none-0")["test"]["questions"] == 12
    left = write(run / "runs/none-0/.export-killed/model.onnx", "half").parent
    succeed(export.main, "--run", left.parent)
    assert not left.exists()


def test_a_comparison_holds_one_model_at_a_time(example_shards, encoders, run, monkeypatch):
    models, alive, start = [], [], loop.Stepper.__init__

    def counting(stepper, stage, *rest):
        alive.append(sum(earlier() is not None for earlier in models))
        models.append(weakref.ref(stage.model.encoder.get_input_embeddings().weight))
        start(stepper, stage, *rest)

    monkeypatch.setattr(loop.Stepper, "__init__", counting)
    flags = ["--model", encoders["bert"], "--epochs", 1, "--views", "none", "--seeds", 3]
    gc.disable()
    try:
        succeed(compare.main, "--shards", example_shards, "--output", run, *flags)
    finally:
        gc.enable()
    assert alive == [0, 0, 0]


def test_a_hint_is_bounded_in_labels_and_length(job, out, run, tmp_path, monkeypatch):
    rows = [(f"类{n % 3}" if n < 90 else f"类{n}", "甲乙丙"[n % 3] * 600 + "丁") for n in range(120)]
    path = write(tmp_path / "rows.tsv", [("label", "text"), *rows])
    job("--train", path, "--test", same_rows(path), "--task", "single")
    fitted, fit = [], quick_trials._fit
    monkeypatch.setattr(quick_trials, "MOST_LABELS", 3)
    monkeypatch.setattr(quick_trials, "_fit", lambda items, *rest: fitted.append(items.shape[1]) or fit(items, *rest))
    result = succeed(compare.main, "--shards", out, "--output", run, "--quick", "--views", "none")
    assert "commonest 3 of 33 labels" in result.err
    assert fitted == [1 + 2 * 3] * 3  # The constant, and each character alone and doubled; never 丁.
    assert read_json(run / "comparison.json")["views"]["none"]["scores"]["test"]["accuracy"]["mean"] == 0.75
