"""What a release wrote opens in every later one. tests/samples has a store, shards and a run of each format version.

They were made from the bundled example with a tiny random encoder, and are never regenerated.
"""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from kg import store
from pipeline import inject
from pipeline.api import Injector
from pipeline.shards import manifest
from tests.support import EXAMPLE, ROOT, call, read_json, refused, shard_rows, snapshot, succeed, triples, write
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
        text = "今天" if "v1" in sample.name else "去泰山"
        [row] = Predictor(sample, SAMPLES / "store-v1", "cpu", backend).predict([text])
        assert row["scores"] == pytest.approx(read_json(SAMPLES / f"scores-{sample.name}.json"), abs=tolerance)


RELEASED_FLAGS = ["--epochs", 2, "--learning-rate", 0.01]


@pytest.mark.parametrize("more", [[], ["--recipe", "paper"]])
def test_the_command_of_a_released_run_finds_it_finished(tmp_path, more):
    """Its encoder is long gone, and isn't needed."""
    run = shutil.copytree(SAMPLES / "run-v1", tmp_path / "run")
    before, flags = snapshot(run), ["--shards", SAMPLES / "shards-v1", "--output", run, *RELEASED_FLAGS]
    assert "already holds" in succeed(train.main, *flags, *more).err
    assert snapshot(run) == before


def test_it_does_so_also_after_its_shards_are_rewritten(tmp_path):
    shards, run = (shutil.copytree(SAMPLES / name, tmp_path / name) for name in ("shards-v1", "run-v1"))
    flags = ["--store", SAMPLES / "store-v1", "--train", EXAMPLE / "dev.tsv", "--tokenizer", SAMPLES / "run-v1"]
    again = ["--shards", shards, "--output", run, "--model", "/srv/sample/encoder", *RELEASED_FLAGS]
    succeed(inject.main, *flags, "--output", shards, "--max-length", 64)
    assert read_json(shards / "manifest.json")["fingerprint"] != read_json(run / "run.json")["shards"]
    assert "an earlier release's shards" in succeed(train.main, *again).err
    succeed(inject.main, *flags, "--output", shards, "--max-length", 60)
    refused(call(train.main, *again, "--recipe", "paper"), "other --shards")


def test_and_after_its_store_is_rebuilt_from_the_same_files(tmp_path):
    store, shards, run = (
        shutil.copytree(SAMPLES / f"{kind}-v1", tmp_path / kind) for kind in ("store", "shards", "run")
    )
    flags = ["--kg", EXAMPLE / "graph.spo", "--store", store, "--train", EXAMPLE / "dev.tsv", "--tokenizer", run]
    assert "reused" not in succeed(inject.main, *flags, "--output", shards, "--max-length", 64).out
    again = ["--shards", shards, "--output", run, "--model", "/srv/sample/encoder", *RELEASED_FLAGS]
    assert "already holds" in succeed(train.main, *again).err
    write(run / "run.json", json.dumps(read_json(run / "run.json") | {"store": str(store)}))
    assert Predictor(run, strict_store=True).predict(["泰山"])[0]["facts"]


def test_a_released_tagger_keeps_tagging_each_token():
    offsets = [{"start": start, "end": end} for start, end in [(0, 0), (0, 1), (1, 2), (0, 0)]]
    rows = pa.record_batch({"text_a": ["ab"], "text_length": [4], "offsets": [offsets]})
    for sample, found in (("run-v1", "a"), ("run-v2", "ab")):
        info = runs.read_run(SAMPLES / sample)
        training = info.training if sample == "run-v1" else replace(info.training, whole_words=True)
        task = replace(info, task="ner", labels=["X"], training=training).to_task()
        [decision] = task.decide([np.eye(3)[[0, 1, 0, 0]]], rows)
        assert [entity["text"] for entity in decision.label] == [found]
