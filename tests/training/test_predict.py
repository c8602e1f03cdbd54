import json
import random
import shutil

import pytest

from kg.errors import InputError
from pipeline import explain, load_kg
from tests.support import (
    EXAMPLE,
    call,
    json_lines,
    read_json,
    refused,
    same_rows,
    succeed,
    triples,
    write,
)
from training import predict
from training.predictor import Predictor

pytestmark = pytest.mark.slow

FILLER = "今天我们很好大家都在看"


@pytest.fixture
def trained(job, fit, out, run, tmp_path):
    """`trained(rows, *flags)` is the metrics of a run that has learnt those rows."""

    def trained(rows, *flags, store=()):
        path = write(tmp_path / "rows.tsv", rows)
        job("--train", path, "--dev", same_rows(path), "--test", same_rows(path), *store)
        result = fit("--shards", out, "--epochs", 12, *flags)
        assert result.status == 0, result.err
        return read_json(run / "metrics.json")["test"]

    return trained


def noise(seed):
    return "".join(random.Random(seed).choices(FILLER, k=seed % 4))


def predictions(run, *flags):
    return json_lines(succeed(predict.main, "--run", run, *flags).out)


@pytest.mark.parametrize("labels", [["1.0", "2.0"], ["差评", "好评", "一般"], [str(n) for n in range(1, 12)]])
def test_labels_come_back_as_they_were_written(trained, run, labels):
    rows = [
        (label, word + noise(n))
        for n in range(12)
        for label, word in zip(labels, "甲乙丙丁戊己庚辛壬癸子", strict=False)
    ]
    assert trained([("label", "text"), *rows])["accuracy"] == 1
    assert [row["label"] for row in Predictor(run).predict(text for _, text in rows)] == [label for label, _ in rows]


@pytest.mark.parametrize(("family", "head"), [("bert", "linear"), ("albert", "bigru")])
def test_multilabel(trained, run, encoders, family, head):
    cases = {"胸闷气短": "心,肺", "心烦": "心", "咳嗽": "肺", "口苦": "肝"}
    rows = [(text + noise(n), label) for n in range(12) for text, label in cases.items()]
    metrics = trained([("text", "labels"), *rows], "--model", encoders[family], "--head", head, "--epochs", 40)
    assert (metrics["micro_f1"], metrics["macro_f1"], len(read_json(run / "run.json")["thresholds"])) == (1, 1, 3)
    [row] = predictions(run, "--text", "胸闷气短")
    assert (row["label"], row["scores"].keys()) == (["心", "肺"], {"心", "肝", "肺"})


def test_ranking(trained, run):
    rows = [(f"第{q}个问题？", "对错错错错"[n] + noise(q + n), int(n == 0)) for q in range(16) for n in range(5)]
    metrics = trained([("question", "answer", "label"), *rows], "--head", "bigru", "--knowledge", "cag")
    assert (metrics["mrr"], metrics["map"], metrics["questions"]) == (1, 1, 16)
    assert [row["label"] for row in predictions(run, "--text", "问题？", "对", "--text", "问题？", "错")] == ["1", "0"]
    with pytest.raises(InputError, match="pair of texts"):
        Predictor(run).predict(["只有一个"])


@pytest.mark.parametrize("view", ["append", "kbert"])
def test_ner_spans_are_in_the_text_and_never_in_a_fact(trained, fit, run, out, store_of, view):
    texts = [f"{noise(n)}去北京玩{noise(n + 1)}" for n in range(48)]
    rows = [(" ".join(text), " ".join({"北": "B-LOC", "京": "I-LOC"}.get(c, "O") for c in text)) for text in texts]
    assert (
        trained(
            [("text_a", "label"), *rows], "--knowledge", view, store=["--store", store_of([("北京", "类别", "首都")])]
        )["f1"]
        == 1
    )
    row, blank = Predictor(run).predict(["去北京玩", ""])
    assert row["label"][0].pop("calibrated_confidence") > 0.5
    assert row["label"][0].pop("nearest") is None
    assert (row["label"], triples(row)) == (
        [{"start": 1, "end": 3, "type": "LOC", "text": "北京", "entry": {"name": "北京", "ids": [], "score": 1}}],
        [("北京", "类别", "首都")],
    )
    assert (len(row["scores"]), blank["label"]) == (1, [])
    refused(fit.attempt("--shards", out, "--knowledge", "cag", "--overwrite"), "cag can't be used for NER")
    refused(fit.attempt("--shards", out, "--head", "bigru", "--overwrite"), "can't tag tokens")


@pytest.mark.parametrize(
    "content",
    [
        "text\n去泰山\n\n读李白\n",
        'id,text\n1,去泰山\n2,""\n3,读李白\n'.encode("gbk"),
        "".join(json.dumps({"text": text, "label": "?"}) + "\n" for text in ("去泰山", "", "读李白")),
    ],
)
def test_one_prediction_per_row_in_order_also_for_a_blank_text(fit, run, tmp_path, content):
    fit()
    succeed(
        predict.main, "--run", run, "--input", write(tmp_path / "new.txt", content), "--output", tmp_path / "p.jsonl"
    )
    rows = json_lines((tmp_path / "p.jsonl").read_text("utf-8"))
    assert [{fact["subject"] for fact in row["facts"]} for row in rows] == [{"泰山"}, set(), {"李白"}]
    assert all(sum(row["scores"].values()) == pytest.approx(1, abs=1e-4) for row in rows)


def test_an_unreadable_row_keeps_its_place(fit, run, tmp_path):
    fit()
    rows = predictions(run, "--input", write(tmp_path / "new.tsv", [("id", "text"), (7, "好"), ("bad",), (9, "好")]))
    assert [(row.get("id"), row["label"] is None) for row in rows] == [("7", False), (None, True), ("9", False)]
    assert "line 3" in rows[1]["error"]


def test_predictions_agree_with_the_reported_accuracy_after_a_move(fit, run, tmp_path, encoders):
    fit("--epochs", 5, "--knowledge", "kbert", "--model", shutil.copytree(encoders["bert"], tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    moved = run.rename(tmp_path / "moved")
    labels = [line.split("\t")[0] for line in (EXAMPLE / "test.tsv").read_text("utf-8").splitlines()[1:]]
    right = [
        row["label"] == label
        for row, label in zip(predictions(moved, "--input", EXAMPLE / "test.tsv"), labels, strict=True)
    ]
    assert sum(right) / len(right) == read_json(moved / "metrics.json")["test"]["accuracy"]


def test_a_changed_store_is_used_unless_that_is_forbidden(job, fit, run, out, tmp_path, store_of):
    store = store_of([("泰山", "类别", "山脉")])
    job("--input", EXAMPLE, "--store", store)
    fit("--shards", out)
    fit("--shards", out, "--knowledge", "none", "--output", tmp_path / "none")
    succeed(load_kg.main, "--kg", write(tmp_path / "new.spo", [("泰山", "类别", "名山")]), "--store", store)
    refused(call(predict.main, "--run", run, "--text", "泰山", "--strict-store"), "has changed")
    result = succeed(predict.main, "--run", run, "--text", "泰山", "泰山")
    assert (result.err.count("has changed"), triples(json_lines(result.out)[0])) == (1, [("泰山", "类别", "名山")])
    assert "泰山 | 类别 | 名山" in succeed(explain.main, "--run", run, "泰山").out
    assert "0 facts kept" in succeed(explain.main, "--run", run, "--max-facts", 0, "泰山").out
    assert triples(predictions(run, "--text", "泰山", "--store", store)[0]) == [("泰山", "类别", "名山")]
    shutil.rmtree(store)
    refused(call(predict.main, "--run", run, "--text", "泰山"), "needs its store")
    assert predictions(tmp_path / "none", "--text", "泰山")[0]["facts"] == []


def test_a_damaged_run_and_a_control_are_refused(fit, run):
    fit("--knowledge", "shuffled")
    refused(call(predict.main, "--run", run, "--text", "好"), "control")
    fit("--overwrite")
    write(run / "model.safetensors", (run / "model.safetensors").read_bytes()[:-1] + b"x")
    refused(call(predict.main, "--run", run, "--text", "好"), "model.safetensors is missing or damaged")
