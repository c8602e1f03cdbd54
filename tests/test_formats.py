"""What a release wrote opens in every later one. tests/samples has a store, shards and a run of each format version.

They were made from the bundled example with a tiny random encoder, and are never regenerated.
"""

import dataclasses
import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from kg import store
from kg.errors import InputError
from kg.versioned_json import migrate
from pipeline import inject, shards
from pipeline.api import Injector
from pipeline.jobs import graph as graph_plan
from pipeline.jobs.dataset import plan as dataset_plan
from pipeline.settings import GraphSettings, InjectionSettings, ReadSettings
from pipeline.support.settings import Setting, Switch, declared
from tests.support import EXAMPLE, ROOT, call, read_json, refused, shard_rows, snapshot, succeed, triples, write
from training import compare, distill, migrations, runs, train
from training.inference import onnx_runtime
from training.inference.corpus_folder import PredictionsFolder
from training.linker import Linker
from training.model.encoders import load_config
from training.predictor import Predictor
from training.settings import DistillationSettings, TrainingSettings
from training.trainer import fine_tuning, resolve

SAMPLES = ROOT / "tests/samples"


def samples(kind):
    return pytest.mark.parametrize("sample", sorted(SAMPLES.glob(f"{kind}-v*")), ids=lambda path: path.name)


def test_every_current_format_has_a_sample():
    for kind, module in {"store": store, "shards": shards, "run": runs}.items():
        assert (SAMPLES / f"{kind}-v{module.FORMAT_VERSION}").is_dir()
    exported = [read_json(path)["format_version"] for path in SAMPLES.glob("run-v*/exports/latest.json")]
    assert onnx_runtime.FORMAT_VERSION in exported


@samples("store")
def test_a_store_opens(sample, vocabulary):
    rows = Injector(sample, vocabulary).inject(["李白是哪个朝代的", "紫禁城在哪里"])
    assert [triples(row)[0] for row in rows] == [("李白", "朝代", "唐"), ("故宫", "所在地", "北京")]


@pytest.mark.slow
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


def test_a_run_of_the_graph_alone_predicts_as_it_did():
    tagger, classifier = (
        Predictor(SAMPLES / f"graph-only-{model}-v3", SAMPLES / "store-v3") for model in ("rules", "shares")
    )
    [entity] = tagger.predict(["读李白"])[0]["label"]
    assert entity.items() >= {"start": 1, "end": 3, "type": "POET", "text": "李白"}.items()
    assert (entity["entry"]["name"], entity["calibrated_confidence"]) == ("李白", None)
    assert classifier.predict(["去泰山"])[0]["scores"]["旅行"] == pytest.approx(0.8645, abs=1e-4)


def test_a_run_keeps_its_calibration_and_its_labelled_names():
    run = SAMPLES / "linking-run-v3"
    assert Predictor(run, SAMPLES / "store-v3").predict(["李白"])[0]["label"][0]["calibrated_confidence"] == 0.7995
    assert Linker(SAMPLES / "store-v2", run).link("诗仙", [(0, 2)]) == [{"name": "李白", "ids": ["P1"], "score": 1.0}]


def test_a_run_keeps_its_mix_with_the_graph():
    [row] = Predictor(SAMPLES / "mixing-run-v4", SAMPLES / "store-v4").predict(["去 Cold"])
    [entity] = row["label"]
    assert entity["entry"] == {"name": "Cold (disease)", "ids": ["D1"], "score": 1.0}
    assert row["scores"] == pytest.approx([0.6375], abs=1e-4)


def test_a_folder_of_predictions_opens_whole():
    folder = PredictionsFolder(str(SAMPLES / "predictions-v1"))
    manifest = folder.manifest()
    assert (manifest.rows, folder.damaged(manifest)) == (6, frozenset())


RELEASED_FLAGS = ["--epochs", 2, "--learning-rate", 0.01]


@samples("run")
def test_a_run_is_read_with_nothing_left_open(sample):
    info = runs.read_run(sample)
    assert info.training.recipe == ("paper" if "v1" in sample.name else "auto")
    assert info.training.votes == (sample.name == "run-v4")
    assert (info.injection.block_names, set(info.request)) == ((), {"given", "shards", "encoder"})


def test_a_released_tagger_of_marks_counts_as_one_with_votes():
    fields = read_json(SAMPLES / "run-v2/run.json")
    fields["training"]["whole_words"] = True
    assert migrate(fields, 2, migrations.RUN)["training"]["votes"] is True


@pytest.fixture
def rebuild(tmp_path):
    """`rebuild(*flags)` makes the samples' store and shards again from the same files. Returns the shards."""

    def rebuild(*flags, output="shards"):
        files = ["--kg", EXAMPLE / "graph.spo", "--store", tmp_path / "store", "--tokenizer", SAMPLES / "run-v1"]
        train = [] if "--train" in flags else ["--train", EXAMPLE / "dev.tsv"]
        succeed(inject.main, *files, *train, "--output", tmp_path / output, "--max-length", 64, *flags)
        return tmp_path / output

    return rebuild


def with_changed_default(monkeypatch, settings, name, default):
    monkeypatch.setitem(declared(settings), name, declared(settings)[name]._replace(default=default))
    monkeypatch.setattr(settings.__dataclass_fields__[name], "default", default)


def with_added_setting(monkeypatch, settings, default):
    field = dataclasses.field(default=default)
    field.name, field._field_type = "newest", dataclasses._FIELD
    monkeypatch.setitem(settings.__dataclass_fields__, "newest", field)
    monkeypatch.setitem(declared(settings), "newest", Setting("newest", Switch, default, ""))


@pytest.fixture(params=["nothing", "graph rules", "dataset rules", "settings", "defaults"])
def later_release(request, monkeypatch):
    """What a later release may change."""
    if "rules" in request.param:
        plan = graph_plan if request.param == "graph rules" else dataset_plan
        monkeypatch.setattr(plan, "RULES_VERSION", plan.RULES_VERSION + 1)
    if request.param == "settings":
        for settings, default in ((GraphSettings, True), (InjectionSettings, False), (ReadSettings, True)):
            with_added_setting(monkeypatch, settings, default)
        with_added_setting(monkeypatch, TrainingSettings, True)
    if request.param == "defaults":
        with_changed_default(monkeypatch, GraphSettings, "kg_filter", "paper")
        with_changed_default(monkeypatch, InjectionSettings, "facts_per_entity", 1)
        with_changed_default(monkeypatch, TrainingSettings, "warmup", 0.3)
        with_changed_default(monkeypatch, DistillationSettings, "temperature", 3.0)
        monkeypatch.setattr(resolve, "_HEAD_RATE", 0.5)
        monkeypatch.setattr(resolve, "_LEAST_STEPS", 1000)
    return request.param


ENCODER = ["--model", "/srv/sample/encoder"]  # It is long gone, and isn't needed.
COMPARED = [*ENCODER, "--views", "none", "--seeds", 1, "--learning-rate", 0.01]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run-v3", "run-v4"])
def test_a_samples_command_finds_it_finished_in_a_later_release(later_release, rebuild, tmp_path, name):
    run = shutil.copytree(SAMPLES / name, tmp_path / name)
    before = snapshot(run)
    printed = succeed(train.main, "--shards", rebuild(), *ENCODER, *RELEASED_FLAGS, "--output", run).err
    assert ("already holds" in printed, snapshot(run)) == (True, before)


@pytest.mark.slow
def test_each_sample_knows_its_graph_in_a_later_release(later_release, rebuild, tmp_path):
    rebuild()
    for name in ("run-v1", "run-v2", "run-v3", "run-v4"):
        [row] = Predictor(SAMPLES / name, tmp_path / "store", strict_store=True).predict(["泰山"])
        assert row["marks" if name == "run-v2" else "facts"]


@pytest.mark.slow
def test_a_run_that_recorded_no_request_is_refused_and_never_overwritten(rebuild, tmp_path, monkeypatch):
    monkeypatch.setattr(fine_tuning, "load_config", lambda _: load_config(str(SAMPLES / "run-v1")))
    shards, tested = rebuild("--marks"), rebuild("--test", EXAMPLE / "test.tsv", output="tested")
    marks = ["--knowledge", "marks", "--epochs", 4, "--learning-rate", 0.01, "--view-learning-rate", 0.05]
    student = ["--shards", shards, "--teacher", SAMPLES / "run-v1", "--student", "teacher"]
    commands = {
        "run-v1": [train.main, "--shards", shards, *ENCODER, *RELEASED_FLAGS],
        "run-v2": [train.main, "--shards", shards, *ENCODER, *marks],
        "run-v1-student": [distill.main, *student, "--head", "bigru", "--gru-size", 4, *RELEASED_FLAGS],
        "run-v2-student": [distill.main, *student, "--epochs", 2],
        "comparison-of-runs-v1": [compare.main, "--shards", tested, *COMPARED],
        "comparison-of-runs-v2": [compare.main, "--shards", tested, *COMPARED],
    }
    for name, command in commands.items():
        output = shutil.copytree(SAMPLES / name, tmp_path / name)
        before = snapshot(output)
        refused(call(*command, "--output", output), "holds a run with other", "--overwrite")
        assert snapshot(output) == before, name


@pytest.mark.slow
def test_a_run_that_recorded_no_request_knows_another_graph(rebuild, tmp_path):
    rebuild("--kg-filter", "paper")
    with pytest.raises(InputError, match="has changed"):
        Predictor(SAMPLES / "run-v1", tmp_path / "store", strict_store=True)


@pytest.mark.slow
def test_a_command_may_spell_out_what_the_run_had_but_ask_for_nothing_else(rebuild, tmp_path, monkeypatch):
    name = "run-v3"
    with_changed_default(monkeypatch, InjectionSettings, "facts_per_entity", 1)
    with_changed_default(monkeypatch, TrainingSettings, "warmup", 0.3)
    run, shards = shutil.copytree(SAMPLES / name, tmp_path / name), rebuild("--facts-per-entity", 2)
    monkeypatch.setattr(fine_tuning, "load_config", lambda _: load_config(str(SAMPLES / name)))
    command = [train.main, "--shards", shards, "--output", run, *ENCODER]
    assert "already holds" in succeed(*command, *RELEASED_FLAGS, "--warmup", 0.1).err
    refused(call(*command, *RELEASED_FLAGS, "--warmup", 0.3), "--warmup")
    refused(call(*command, "--epochs", 2), "--learning-rate")
    for flags in (["--facts-per-entity", 1], ["--max-length", 60], ["--train", EXAMPLE / "test.tsv"]):
        rebuild(*flags)
        refused(call(*command, *RELEASED_FLAGS), "other --shards.")
    rebuild("--kg-filter", "paper")
    refused(call(*command, *RELEASED_FLAGS), "other --shards.")
    with pytest.raises(InputError, match="has changed"):
        Predictor(run, tmp_path / "store", strict_store=True)


@pytest.mark.slow
def test_a_run_on_a_released_store_is_found_after_that_store_is_rebuilt(rebuild, tmp_path):
    flags = ["--store", SAMPLES / "store-v2", "--train", EXAMPLE / "dev.tsv", "--tokenizer", SAMPLES / "run-v1"]
    succeed(inject.main, *flags, "--output", tmp_path / "shards", "--max-length", 64)
    command = [train.main, "--shards", tmp_path / "shards", "--output", tmp_path / "run", "--epochs", 1]
    succeed(*command)
    rebuild()
    assert "an earlier release's shards" in succeed(*command).err
    assert Predictor(tmp_path / "run", tmp_path / "store", strict_store=True).predict(["泰山"])[0]["facts"]


@pytest.mark.slow
def test_a_killed_run_resumes_with_its_defaults_but_only_on_its_very_shards(rebuild, tmp_path, monkeypatch):
    command = [train.main, "--shards", rebuild(), "--output", tmp_path / "run", "--epochs", 2]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(runs, "publish", lambda *_: 1 / 0)
        call(*command)
    with_changed_default(monkeypatch, TrainingSettings, "warmup", 0.3)
    with monkeypatch.context() as patch:
        patch.setattr(dataset_plan, "RULES_VERSION", dataset_plan.RULES_VERSION + 1)
        refused(call(*command, "--shards", rebuild(output="rewritten")), "other --shards.")
    assert "Resuming at step 4" in succeed(*command).err
    assert runs.read_run(tmp_path / "run").training.warmup == 0.1


@pytest.mark.slow
def test_a_run_that_was_killed_in_format_3_resumes(rebuild, tmp_path, monkeypatch):
    command = [train.main, "--shards", rebuild(), "--output", tmp_path / "run", "--epochs", 2, "--knowledge", "kbert"]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(runs, "publish", lambda *_: 1 / 0)
        call(*command)
    started = read_json(tmp_path / "run/unfinished/started.json")
    del started["best_answer"], started["request"]["encoder"]
    write(tmp_path / "run/unfinished/started.json", json.dumps(started | {"votes": None}))
    assert "Resuming at step 4" in succeed(*command).err


def test_a_released_tagger_keeps_tagging_each_token():
    offsets = [{"start": start, "end": end} for start, end in [(0, 0), (0, 1), (1, 2), (0, 0)]]
    rows = pa.record_batch({"text_a": ["ab"], "text_length": [4], "offsets": [offsets]})
    for sample, found in (("run-v1", "a"), ("run-v2", "ab")):
        info = runs.read_run(SAMPLES / sample)
        training = info.training if sample == "run-v1" else replace(info.training, whole_words=True)
        task = replace(info, task="ner", labels=["X"], training=training).to_task()
        [decision] = task.decide([np.eye(3)[[0, 1, 0, 0]]], rows)
        assert [entity["text"] for entity in decision.label] == [found]
