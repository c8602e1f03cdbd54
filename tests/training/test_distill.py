import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers

from pipeline import cache as cache_command
from tests.support import BERT, EXAMPLE, Command, call, read_json, refused, shard_rows, write
from tests.training.support import TASKS, main_score, scores, torchrun, weights
from training import distill as command
from training.data import logits
from training.predictor import Predictor
from training.tasks.registry import task_for
from training.trainer import loop
from training.trainer import teacher as teachers
from training.trainer.distillation import SoftObjective
from training.trainer.student import small_albert

pytestmark = pytest.mark.slow

FLAGS = ["--device", "cpu", "--recipe", "paper", "--batch-size", 16, "--epochs", 1]
FOR_TASK = {"ner": ["--learning-rate", 3e-3, "--epochs", 12]}  # A thin student is as narrow as its tiny teacher.


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/cagbert/teachers"


@pytest.fixture
def distill(run_for, shards_for, run):
    """`distill(*flags)` teaches a student for an epoch, into `run`."""
    return Command(
        command.main,
        lambda task="single": ["--teacher", run_for(task), "--shards", shards_for(task), "--output", run, *FLAGS],
    )


@pytest.fixture
def inject_again(job, out, shards_for, tmp_path):
    """`inject_again(rows)` gives shards with the teacher's graph, of those train rows."""

    def inject_again(rows, *flags):
        store = shards_for("single").with_name("store")
        job("--store", store, "--train", write(tmp_path / "train.tsv", rows), *flags)
        return out

    return inject_again


@pytest.mark.parametrize("task", TASKS)
def test_the_default_student_learns_each_task_from_the_teacher_alone(distill, run, run_for, task):
    result = distill("--teacher-weight", 1, "--epochs", 3, *FOR_TASK.get(task, ()), task=task)
    assert result.status == 0, result.err
    assert main_score(run) >= 0.95 * main_score(run_for(task)) > 0.85
    assert "the student keeps" in result.out
    assert read_json(run / "config.json")["model_type"] == ("bert" if task == "ner" else "albert")
    assert (run / "head.safetensors").exists() == (task != "ner")
    texts = [("n1x", "高")] if task in ("pair", "ranking") else ["去 n1x"]
    assert Predictor(run).predict(texts)[0].keys() - {"calibrated_confidence"} == {
        "label",
        "scores",
        "facts",
        "truncated",
    }


def test_a_thin_student_keeps_the_strongest_units_of_its_teachers_first_layer(distill, run, run_for, monkeypatch):
    monkeypatch.setattr("training.trainer.student._THIN_RATIO", 1)
    distill("--max-train-rows", 16, "--learning-rate", 1e-12, task="ner")
    config = read_json(run / "config.json")
    assert (config["num_hidden_layers"], config["intermediate_size"]) == (1, 32)
    names = [f"bert.encoder.layer.0.{part}.dense.weight" for part in ("intermediate", "output")]
    ours, theirs = (
        each[names[0]].norm(dim=1) * each[names[1]].norm(dim=0) for each in (weights(run), weights(run_for("ner")))
    )
    torch.testing.assert_close(ours, theirs.topk(32).values)
    assert len(Predictor(run).predict(["去 n1x"])) == 1


@pytest.mark.parametrize("weight", [0, 1])
def test_the_weight_decides_between_labels_and_teacher(distill, run, inject_again, shards_for, weight):
    opposite = [({"山": "水", "水": "山"}[row["label"]], row["text_a"]) for row in shard_rows(shards_for("single"))]
    shards = inject_again(
        [("label", "text"), *opposite], "--test", shards_for("single").with_name("single") / "test.tsv"
    )
    distill("--shards", shards, "--teacher-weight", weight, "--epochs", 3)
    assert main_score(run) == pytest.approx(weight, abs=0.05)


@pytest.mark.parametrize("task", ["single", "multilabel", "ner"])
def test_unlabelled_shards_teach_too(distill, run, inject_again, shards_for, task):
    unlabelled = inject_again([("text",), *((row["text_a"],) for row in shard_rows(shards_for(task)))])
    flags = ["--teacher-weight", 0, "--epochs", 3, *FOR_TASK.get(task, ())]
    few = shutil.copytree(unlabelled, unlabelled.with_name("unlabelled"))
    lines = (shards_for(task).with_name(task) / "train.tsv").read_text("utf-8").splitlines(keepends=True)
    shards = inject_again("".join(lines[:3]), "--task", task, "--test", shards_for(task).with_name(task) / "test.tsv")
    result = distill("--shards", shards, "--unlabelled", few, *flags, task=task)
    assert result.status == 0, result.err
    assert (scores(run)["train"]["rows"], main_score(run) > 0.9) == (242, True)


def test_the_teacher_runs_once_and_a_damaged_cache_is_mended(distill, run, cache, monkeypatch):
    assert "0 rows cached, 240 to compute" in distill().err
    first = weights(run)
    with monkeypatch.context() as patch:
        patch.delattr(teachers, "infer")
        assert "240 rows cached" in distill("--overwrite", "--knowledge", "none", "--seed", 1).err
    [piece] = cache.rglob("*.arrow")
    piece.write_bytes(piece.read_bytes()[:100])
    assert "240 to compute" in distill("--overwrite").err
    torch.testing.assert_close(weights(run), first, rtol=0, atol=0)


def test_clearing_the_cache_spares_a_teacher_at_work(distill, run_for, monkeypatch):
    run_for("single")
    write_logits, printed = logits.write, []

    def write_and_clear(path, outputs):
        write_logits(path, outputs)
        printed.append("".join(call(cache_command.main, "clear")[1:]))

    monkeypatch.setattr(logits, "write", write_and_clear)
    distill("--student", "teacher", "--max-train-rows", 16)
    assert "is kept" in printed[0]


def test_another_teacher_has_its_own_outputs(distill, run_for):
    distill()
    other = ["--teacher", run_for("single", "--knowledge", "kbert")]
    refused(distill.attempt(*other, "--knowledge", "append"), "other --teacher")
    assert "240 to compute" in distill(*other, "--overwrite").err


def test_a_killed_student_resumes_to_the_same_weights(distill, run, tmp_path, monkeypatch):
    distill("--checkpoint-steps", 4, "--output", tmp_path / "whole")
    take = loop.Stepper.take
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop.Stepper, "take", lambda self, step: take(self, step) if step.number < 9 else 1 / 0)
        distill("--checkpoint-steps", 4)
    assert "Resuming at step 8" in distill("--checkpoint-steps", 4).err
    torch.testing.assert_close(weights(run), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_two_processes_teach_as_one_does(distill, run, tmp_path, run_for, shards_for):
    flags = ["--dropout", 0, "--student", "teacher", "--layers", 1]
    given = ["--teacher", run_for("single"), "--shards", shards_for("single"), "--output", tmp_path / "two"]
    torchrun("training.distill", *given, *FLAGS, *flags)
    assert "240 rows cached" in distill(*flags).err
    torch.testing.assert_close(*(weights(each)["classifier.weight"] for each in (run, tmp_path / "two")))


@pytest.mark.parametrize("view", ["none", "cag"])
def test_a_student_without_facts_needs_no_store(distill, run, tmp_path, view):
    distill("--knowledge", view)
    write(run / "run.json", json.dumps(read_json(run / "run.json") | {"store": str(tmp_path / "absent")}))
    assert Predictor(run).predict(["去 n1x"])[0]["facts"] == []


def test_a_student_may_be_cut_from_the_teacher_or_be_any_checkpoint(distill, run, run_for, encoders):
    distill("--student", "teacher", "--layers", 1, "--learning-rate", 0)
    theirs = {key: value for key, value in weights(run_for("single")).items() if ".layer.1." not in key}
    torch.testing.assert_close(weights(run), theirs, rtol=0, atol=0)
    distill("--student", encoders["albert"], "--overwrite")
    assert read_json(run / "config.json")["embedding_size"] == 16


def test_the_default_student_is_a_tenth_of_bert_and_keeps_its_neighbours(hub):
    teacher = transformers.AutoModel.from_pretrained(hub(BERT))
    student = small_albert(teacher, torch.ones(teacher.config.vocab_size), False, None, None)
    assert isinstance(student, transformers.AlbertModel)
    assert student.num_parameters() < teacher.num_parameters() / 11
    tokens = transformers.AutoTokenizer.from_pretrained(BERT).convert_tokens_to_ids(["三", "四", "猫", "狗"])
    vectors = torch.nn.functional.normalize(student.embeddings.word_embeddings.weight[tokens])
    assert (vectors @ vectors.T).fill_diagonal_(-1).argmax(dim=1).tolist() == [1, 0, 3, 2]


def test_the_loss_is_hintons():
    ours, theirs = torch.tensor(np.random.default_rng(0).normal(size=(2, 3, 3)), dtype=torch.float32)
    task = task_for("single", list("abc"))
    rows = pa.record_batch({"label": ["b", None, "c"], "logits": logits.to_column(list(theirs.numpy()))})
    soft = SoftObjective(task, temperature=3, weight=0.75)
    p, q = (theirs / 3).softmax(dim=1), (ours / 3).softmax(dim=1)
    distances = 9 * (p * (p / q).log()).sum(dim=1)
    hard = task.loss_sum(ours[[0, 2]], torch.tensor([1, 2]))
    expected = 0.25 * hard + distances @ torch.tensor([0.75, 1, 0.75])
    targets = {name: torch.tensor(values) for name, values in soft.targets(rows).items()}
    torch.testing.assert_close(soft.loss_sum(ours, **targets), expected)


def test_what_the_teacher_cannot_teach_is_refused(distill, run_for, shards_for, example_shards, inject_again, tmp_path):
    refused(distill.attempt("--shards", example_shards), "labels that the teacher doesn't know")
    refused(distill.attempt("--shards", shards_for("multilabel")), "task is single")
    refused(distill.attempt("--unlabelled", shards_for("pair")), "2 texts a row")
    other = write(tmp_path / "other/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n去\n。\n.\n").parent
    refused(distill.attempt("--unlabelled", inject_again([("text",), ("去",)], "--tokenizer", other)), "vocabulary")
    refused(
        distill.attempt("--teacher", run_for("single", "--knowledge", "shuffled"), "--knowledge", "none"),
        "as a control",
    )
    assert "another graph" in distill("--unlabelled", example_shards).err


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--teacher", EXAMPLE], "Check --teacher"),
        (["--teacher-weight", 2], "share from 0 to 1"),
        (["--temperature", 0], "--temperature"),
        (["--knowledge", "shuffled"], "control"),
        (["--student", "teacher", "--model", "x"], "--model"),
        (["--student", "teacher", "--layers", 3], "only 2"),
        (["--unlabelled", EXAMPLE], "no finished shards"),
    ],
)
def test_bad_flags_are_refused(distill, flags, phrase):
    refused(distill.attempt(*flags), phrase)


def test_the_teacher_is_never_overwritten(distill, run_for):
    refused(distill.attempt("--output", run_for("single"), "--overwrite"), "teacher's folder")
