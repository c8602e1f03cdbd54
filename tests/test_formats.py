"""What a release wrote opens in every later one. tests/samples has a store, shards and a run of each format version.

They were made from the bundled example with a tiny random encoder, and are never regenerated.
"""

import shutil

import pytest

from kg import store
from pipeline.api import Injector
from pipeline.shards import manifest
from tests.support import ROOT, read_json, shard_rows, succeed, triples
from training import runs, train
from training.onnx_backend import runtime
from training.predictor import Predictor

SAMPLES = ROOT / "tests/samples"


def samples(kind):
    return pytest.mark.parametrize("sample", sorted(SAMPLES.glob(f"{kind}-v*")), ids=lambda path: path.name)


def test_every_current_format_has_a_sample():
    for kind, module in {"store": store, "shards": manifest, "run": runs}.items():
        assert (SAMPLES / f"{kind}-v{module.FORMAT_VERSION}").is_dir()
    exported = [read_json(path)["format_version"] for path in SAMPLES.glob("run-v*/exports/latest.json")]
    assert runtime.FORMAT_VERSION in exported


@samples("store")
def test_a_store_opens(sample, vocabulary):
    rows = Injector(sample, vocabulary).inject(["李白是哪个朝代的", "紫禁城在哪里"])
    assert [triples(row)[0] for row in rows] == [("李白", "朝代", "唐"), ("故宫", "所在地", "北京")]


@samples("shards")
def test_shards_train(sample, tmp_path):
    shards = shutil.copytree(sample, tmp_path / "shards")
    flags = ["--model", SAMPLES / "run-v1", "--knowledge", "kbert", "--epochs", 1]
    succeed(train.main, "--shards", shards, "--output", tmp_path / "run", *flags)
    assert read_json(tmp_path / "run/metrics.json")["train"]["rows"] == len(shard_rows(shards)) == 16


@samples("run")
def test_a_run_predicts_as_it_did(sample):
    for backend, tolerance in ({"torch": 1e-4} | ({"onnx": 0.01} if (sample / "exports").is_dir() else {})).items():
        [row] = Predictor(sample, SAMPLES / "store-v1", "cpu", backend).predict(["今天"])
        assert row["scores"] == pytest.approx(read_json(SAMPLES / f"scores-{sample.name}.json"), abs=tolerance)
