import json
import os
import re
import shutil
import stat
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pyarrow as pa
import pytest
import torch

from tests.support import ROOT, call, json_lines, read_json, refused, shard_rows, succeed, write
from tests.training.support import run_without
from training import distill, export, predict, runs
from training.inference import onnx_export
from training.predictor import Predictor

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exported_student(tmp_path_factory, run_for, shards_for):
    """A student that shares its layer, exported as float and then as int8, and what that printed."""
    run = tmp_path_factory.mktemp("student")
    flags = ["--shards", shards_for("single"), "--output", run, "--epochs", 3, "--batch-size", 16, "--layers", 2]
    succeed(distill.main, "--teacher", run_for("single"), *flags)
    return run, [succeed(export.main, "--run", run, *flags).out for flags in ([], ["--int8"])]


@pytest.fixture
def student(exported_student, run):
    return shutil.copytree(exported_student[0], run)


def assert_alike(run, texts, tolerance):
    """In one call, and in calls of other sizes."""
    in_torch, in_onnx = (Predictor(run, device="cpu", backend=backend) for backend in ("torch", "onnx"))
    for some in (texts, texts[:1], texts[-1:], texts[-3:]):
        for ours, theirs in zip(in_onnx.predict(some), in_torch.predict(some), strict=True):
            assert ours["scores"] == pytest.approx(theirs["scores"], abs=tolerance)
            if isinstance(ours["scores"], list):
                for entity in theirs["label"]:
                    entity["calibrated_confidence"] = pytest.approx(entity["calibrated_confidence"], abs=1e-3)
            assert (ours["label"], ours["facts"]) == (theirs["label"], theirs["facts"])


@pytest.mark.parametrize(
    ("task", "family", "head", "view"),
    [
        ("single", "bert", "linear", "kbert"),
        ("multilabel", "bert", "bigru", "cag"),
        ("ranking", "albert", "bigru", "kbert"),
        ("ner", "bert", "linear", "append"),
        ("pair", "albert", "linear", "none"),
    ],
)
def test_an_export_predicts_as_torch_at_any_batch_and_length(
    run_for, shards_for, encoders, run, task, family, head, view
):
    shutil.copytree(run_for(task, "--model", encoders[family], "--head", head, "--knowledge", view, "--epochs", 2), run)
    assert "100.0% of the answers" in succeed(export.main, "--run", run).out
    texts = [row["text_a"] for row in shard_rows(shards_for(task), "test")]
    texts += ["，".join(texts[:9]), "去玩" * 300, ""]
    assert_alike(run, [(text, "高") for text in texts] if task in ("pair", "ranking") else texts, 1e-4)


def test_int8_is_smaller_and_the_latest_export_is_the_one_run(exported_student, shards_for):
    run, printed = exported_student
    full, small = ((run / "exports" / name).read_bytes() for name in ("model.onnx", "model-int8.onnx"))
    graph = onnx.load_from_string(small).graph
    floats = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
    assert (len(small) < 0.6 * len(full), len(floats)) == (True, 2 * 2)  # Only attention's own two products a layer.
    assert str(ROOT).encode() not in full
    for phrase in ("model-int8.onnx", "MB", "rows a second", "Agreement", "60 dev rows"):
        assert phrase in printed[1]
    assert_alike(run, [row["text_a"] for row in shard_rows(shards_for("single"), "test")], 0.05)
    assert "model-int8.onnx" in succeed(predict.main, "--run", run, "--backend", "onnx", "--text", "去").err


def test_prediction_needs_no_torch_beam_or_weights(student, shards_for):
    for path in student.glob("*.safetensors"):
        path.unlink()
    flags = ["--run", student, "--backend", "onnx", "--input", shards_for("single").with_name("single") / "test.tsv"]
    printed = run_without(["torch", "transformers", "apache_beam", "onnx", "sklearn"], "training.predict", *flags)
    assert [row["label"] for row in json_lines(printed)] == [
        row["label"] for row in shard_rows(shards_for("single"), "test")
    ]


def test_int8_is_judged_by_a_taggers_entities_and_not_by_its_worst_probability():
    offsets = [{"start": 0, "end": 0}, *({"start": 2 * n, "end": 2 * n + 1} for n in range(20)), {"start": 0, "end": 0}]
    rows = pa.RecordBatch.from_pylist([{"text_a": "a " * 20, "text_length": 22, "offsets": offsets}])
    expected, found = (np.eye(3)[[0, *[1] * 19, last, 0]] * 9 for last in (1, 0))
    info = replace(runs.read_run(ROOT / "tests/samples/run-v3"), task="ner", labels=["A"])
    checked = onnx_export._agreement(info, [expected], [found], rows)
    assert (checked["same_label"], checked["same_answers"], round(checked["mean_error"])) == (0, 38 / 39, 1)


def test_an_export_that_disagrees_is_not_kept(student, monkeypatch):
    to_onnx, before = onnx_export.to_onnx, read_json(student / "exports/latest.json")

    def faulty(model, like, path):
        with torch.no_grad():
            model.head.classifier.weight.neg_()
            to_onnx(model, like, path)
            model.head.classifier.weight.neg_()

    monkeypatch.setattr(onnx_export, "to_onnx", faulty)
    result = call(export.main, "--run", student)
    assert (result.status, "so it is not kept" in result.err) == (1, True)
    assert read_json(student / "exports/latest.json") == before
    assert not list(student.glob(".export-*"))


def test_a_missing_damaged_or_stale_export_is_refused(student, fit):
    flags, latest = ["--run", student, "--backend", "onnx", "--text", "去"], student / "exports/latest.json"
    refused(call(predict.main, *flags, "--device", "cuda"), "runs on the CPU")
    write(student / "exports/model-int8.onnx", "x")
    refused(call(predict.main, *flags), "missing or damaged", "cagbert export")
    write(latest, json.dumps(read_json(latest) | {"run": "0"}))
    refused(call(predict.main, *flags), "another model")
    fit("--overwrite")
    refused(call(predict.main, *flags), "no ONNX export", "cagbert export")


def test_the_rows_to_check_on_must_be_found_and_fit(student, shards_for, example_shards, tmp_path):
    write(student / "run.json", json.dumps(read_json(student / "run.json") | {"shards_folder": str(tmp_path / "gone")}))
    refused(call(export.main, "--run", student), "checked on real rows", "--shards")
    for shards in (shards_for("pair"), example_shards):
        refused(call(export.main, "--run", student, "--shards", shards), "differs from the run")
    refused(call(export.main, "--run", student, "--rows", 0), "--rows")


@pytest.mark.parametrize(("given", "seen"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnxruntime_is_imported_unless_the_user_chose(given, seen):
    """The import is stopped as it begins, so onnxruntime never starts."""
    program = """import os, sys
sys.addaudithook(
    lambda event, details: event == "import" and details[0] == "onnxruntime"
    and sys.exit(print(os.environ.get("ORT_DISABLE_TELEMETRY")))
)
import training.inference.onnx_runtime"""
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | given
    assert subprocess.check_output([sys.executable, "-c", program], env=variables, text=True) == f"{seen}\n"


def test_only_the_package_that_turns_telemetry_off_imports_onnxruntime():
    sources = [path for package in ("cagbert", "kg", "pipeline", "training") for path in (ROOT / package).rglob("*.py")]
    importers = [path for path in sources if re.search(r"(import|from) onnxruntime", path.read_text("utf-8"))]
    assert {path.parent.name for path in importers} == {"inference"}


def test_the_modes_of_an_export_follow_the_umask(exported_student, tmp_path):
    folder, usual = exported_student[0] / "exports", write(tmp_path / "folder/file", "")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}
    assert modes == dict.fromkeys(("latest.json", "model.onnx", "model-int8.onnx"), stat.S_IMODE(usual.stat().st_mode))
    assert folder.stat().st_mode == usual.parent.stat().st_mode
