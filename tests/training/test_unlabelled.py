"""Tagging with few labels or none. The data is constructed: a name's last character gives its type."""

import json
import random
import re
import shlex
import shutil
import subprocess

import pytest
import torch
import transformers

import cagbert
from pipeline import inject
from tests.support import call, json_lines, read_json, refused, shard_rows, succeed, write
from tests.training.inference.serving.support import ask
from tests.training.support import command_without, main_score, run_without, scores, weights
from training import compare, distill, evaluate, export, runs, train
from training.data.splits import Shards
from training.predictor import Predictor
from training.trainer import first_stage, loop

pytestmark = pytest.mark.slow

TYPES = {"山": "HILL", "湖": "LAKE"}
RULES = ["--kind-labels", "hill=HILL,lake=LAKE"]
FAST = ["--device", "cpu", "--unlabelled-tokens", 30_000, "--learning-rate", 5e-3, "--no-freeze-embeddings"]


def labelled(name, chooser):
    before, after = ("".join(chooser.choices("我们今天明年想要的了", k=chooser.randint(1, 4))) for _ in "ab")
    span = {"start": len(before), "end": len(before) + len(name), "type": TYPES[name[-1]]}
    return {"text": before + name + after, "label": [span]}


@pytest.fixture(scope="module")
def files(made_once):
    """The graph has the names of the unlabelled texts, and half of those in train and in test."""

    def make(folder):
        chooser, letters = random.Random(0), "青白黄红金银龙虎云海东西南北大小高长"
        names = chooser.sample([a + b + end for a in letters for b in letters for end in TYPES], 400)
        kinds = {"山": "hill", "湖": "lake"}
        write(folder / "graph.spo", [(name, "type", kinds[name[-1]]) for name in names[:300]])
        for split, chosen in {"train": names[:10] + names[300:310], "test": names[250:300] + names[350:]}.items():
            write(folder / f"{split}.jsonl", "".join(json.dumps(labelled(name, chooser)) + "\n" for name in chosen))
        write(folder / "raw.txt", "".join(labelled(name, chooser)["text"] + "\n" for name in names[:200] * 6))

    return made_once("few-labels", make)


@pytest.fixture(scope="module")
def shards_with(made_once, files, encoders):
    def shards_with(*splits):
        flags = ["--kg", files / "graph.spo", "--store", files / "store", "--tokenizer", encoders["bert"]]
        for split in splits:
            flags += [f"--{split}", files / ("raw.txt" if split == "unlabelled" else f"{split}.jsonl")]
        return made_once(
            f"few-labels-{'-'.join(splits)}", lambda folder: succeed(inject.main, *flags, "--output", folder)
        )

    return shards_with


@pytest.fixture(scope="module")
def label_free(made_once, shards_with):
    flags = ["--shards", shards_with("unlabelled", "test"), *RULES, *FAST]
    return lambda *more: made_once(
        f"label-free{len(more)}", lambda folder: succeed(train.main, *flags, *more, "--output", folder)
    )


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_split_drops_labels_and_needs_no_flags_of_the_labelled_files(job, out, files, tmp_path):
    table = write(tmp_path / "train.tsv", [("1", "好", "去泰山"), ("2", "坏", "不去")])
    raw = write(tmp_path / "raw.txt", "去泰山, 看日出\n\n北京, 上海, 广州\n")
    printed = job("--train", table, "--columns", "id,label,text", "--unlabelled", raw, table)
    assert [(row["text_a"], row["label"]) for row in shard_rows(out, "unlabelled")] == [
        (text, None) for text in ("去泰山, 看日出", "北京, 上海, 广州", "去泰山", "不去")
    ]
    assert "have no label" not in printed.err
    job("--unlabelled", files / "train.jsonl")
    assert (read_json(out / "manifest.json")["task"], (out / "graph-names.parquet").is_file()) == ("ner", True)
    assert {row["label"] for row in shard_rows(out, "unlabelled")} == {None}
    job("--train", files / "train.jsonl")
    assert not {"unlabelled", "graph-names.parquet"} & {path.name for path in out.iterdir()}


def test_with_no_labels_the_message_has_a_flag_that_works(shards_with, run):
    flags = ["--shards", shards_with("unlabelled"), "--output", run]
    for more in ([], ["--graph-only"]):
        refused(result := call(train.main, *flags, *more), "type: hill (", "type: lake (")
    succeed(train.main, *flags, "--graph-only", *shlex.split(re.search("--kind-labels .*", result.err)[0]))
    text = shard_rows(shards_with("unlabelled"), "unlabelled")[0]["text_a"]
    assert [entity["type"] for entity in Predictor(run).predict([text])[0]["label"]] == [
        "hill" if "山" in text else "lake"
    ]


def test_the_graph_alone_is_a_run_that_needs_no_torch(shards_with, files, run, tmp_path):
    hidden = ["torch", "transformers", "onnxruntime", "sklearn"]

    def without_torch(module, *flags):
        return run_without(hidden, f"training.{module}", *flags)

    flags = ["--shards", shards_with("train", "test"), "--output", run, "--graph-only"]
    assert "type: hill → HILL" in without_torch("train", *flags)
    assert (scores(run)["test"]["precision"], scores(run)["test"]["recall"]) == (1, 0.5)
    predicted = json_lines(without_torch("predict", "--run", run, "--input", files / "test.jsonl"))
    assert [bool(row["label"]) for row in predicted] == [True] * 50 + [False] * 50
    without_torch("evaluate", "--run", run, "--input", files / "test.jsonl", "--output", tmp_path / "scored")
    assert read_json(tmp_path / "scored/evaluation.json")["scores"]["f1"] == main_score(run)
    serving = command_without(hidden, "training.serve", "--run", run, "--port", 0)
    with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().partition("http://127.0.0.1:")[2])
            status, answer = ask(port, {"texts": [json_lines((files / "test.jsonl").read_text("utf-8"))[0]["text"]]})
        finally:
            server.terminate()
    assert (status, answer["predictions"][0]["label"]) == (200, predicted[0]["label"])
    assert "already holds" in succeed(train.main, *flags).err
    refused(call(train.main, *flags, "--layers", 2), "--layers is for an encoder")
    refused(call(export.main, "--run", run), "no encoder")
    refused(call(distill.main, "--teacher", run, "--shards", flags[1], "--output", tmp_path / "student"), "no encoder")


def test_with_no_labels_the_encoder_finds_names_that_the_graph_lacks(label_free, files, shards_with, tmp_path):
    run = shutil.copytree(label_free(), tmp_path / "run")
    assert scores(run)["graph_only"]["test"]["recall"] == 0.5
    assert main_score(run) > 0.9
    assert cagbert.evaluate(run, files / "test.jsonl").scores["f1"] == main_score(run)
    succeed(export.main, "--run", run, "--rows", 8)
    succeed(
        evaluate.main, "--run", run, "--input", files / "test.jsonl", "--backend", "onnx", "--output", tmp_path / "e"
    )
    assert read_json(tmp_path / "e/evaluation.json")["scores"]["f1"] == main_score(run)
    flags = ["--student", "teacher", "--epochs", 1, "--batch-size", 32, "--output", tmp_path / "student"]
    succeed(distill.main, "--teacher", run, "--shards", shards_with("unlabelled", "test"), *flags)
    assert (scores(tmp_path / "student")["train"]["rows"], main_score(tmp_path / "student") > 0.9) == (1200, True)


def test_a_student_of_a_few_train_rows_still_learns_all_the_unlabelled_text(label_free, shards_with, run):
    flags = ["--shards", shards_with("train", "unlabelled", "test"), "--max-train-rows", 5, "--output", run]
    result = succeed(distill.main, "--teacher", label_free(), *flags, "--epochs", 1, "--batch-size", 128)
    assert scores(run)["train"]["rows"] == 1205
    assert "1,205" in result.err


def test_a_plain_model_gives_the_same_entities_in_transformers(label_free, files):
    run = label_free("--knowledge", "none")
    texts = [row["text"] for row in json_lines((files / "test.jsonl").read_text("utf-8"))]
    card = (run / "README.md").read_text("utf-8")
    tagger = eval(
        re.search(r"^pipeline\(.*", card, re.M)[0].replace("THIS FOLDER", str(run)), {"pipeline": transformers.pipeline}
    )
    theirs = [[(each["start"], each["end"], each["entity_group"]) for each in row] for row in tagger(texts)]
    ours = [
        [(each["start"], each["end"], each["type"]) for each in row["label"]] for row in Predictor(run).predict(texts)
    ]
    assert main_score(run) > 0.8
    assert sum(a == b for a, b in zip(ours, theirs, strict=True)) >= 95  # We mend a sequence of tags that isn't valid.
    assert f"| test | {scores(run)['test']['precision']:.4f} |" in card
    assert "Don't use it there" in (label_free() / "README.md").read_text("utf-8")


def test_a_users_own_readme_is_kept(shards_with, run):
    flags = ["--shards", shards_with("train", "test"), "--output", run, "--graph-only", "--overwrite"]
    succeed(train.main, *flags)
    write(run / "README.md", "My notes")
    succeed(train.main, *flags, "--seed", 1)
    assert (run / "README.md").read_text() == "My notes"


@pytest.mark.parametrize("dies_at", [3, 9])
def test_either_stage_resumes_and_other_seeds_share_the_first(shards_with, tmp_path, monkeypatch, empty_cache, dies_at):
    flags = ["--shards", shards_with("train", "unlabelled"), *RULES, "--unlabelled-tokens", 600, "--epochs", 2]
    flags += ["--checkpoint-steps", 2, "--device", "cpu"]
    succeed(train.main, *flags, "--output", tmp_path / "whole")
    first, second = (scores(tmp_path / "whole")[stage]["steps"] for stage in ("first_stage", "train"))
    assert 3 < first < 9 < first + second
    shutil.rmtree(empty_cache)
    taken, take = [], loop.Stepper.take

    def take_or_die(stepper, step):
        taken.append(step.number)
        return 1 / 0 if len(taken) == dies_at + 1 else take(stepper, step)

    monkeypatch.setattr(loop.Stepper, "take", take_or_die)
    with pytest.raises(ZeroDivisionError):
        call(train.main, *flags, "--output", tmp_path / "killed")
    succeed(train.main, *flags, "--output", tmp_path / "killed")
    assert len(taken) <= first + second + 2
    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "whole"), rtol=0, atol=0)
    before = len(taken)
    succeed(train.main, *flags, "--output", tmp_path / "other", "--seed", 1, "--max-train-rows", 17)
    assert len(taken) - before == second
    write(next(empty_cache.glob("cagbert/first-stages/*/model.safetensors")), "damaged")
    succeed(train.main, *flags, "--output", tmp_path / "again")
    torch.testing.assert_close(weights(tmp_path / "again"), weights(tmp_path / "whole"), rtol=0, atol=0)
    succeed(train.main, *flags, "--output", tmp_path / "without", "--no-unlabelled")
    assert "first_stage" not in scores(tmp_path / "without")
    assert (
        runs.read_run(tmp_path / "without").training.batch_size == runs.read_run(tmp_path / "whole").training.batch_size
    )


def test_swapped_names_keep_their_type_and_place(shards_with, files, label_free):
    shards, info = Shards(str(shards_with("unlabelled"))), runs.read_run(label_free())
    rows = first_stage.weakly_labelled_rows(shards, info.votes.model, info.to_task(), 5000, wrong=False).to_pylist()
    names = [(row["text_a"][span["start"] : span["end"]], span["type"]) for row in rows for span in row["label"]]
    graph, raw = ((files / name).read_text("utf-8") for name in ("graph.spo", "raw.txt"))
    assert len(names) == len(rows)
    assert all(f"{name}\t" in graph and TYPES[name[-1]] == kind for name, kind in names)
    assert (
        0.1 < sum(name not in raw for name, _ in names) / len(names) < 0.25
    )  # Half of them, a third of which are new.
    ids = [token for row in rows for token in row["input_ids"][1:-1]]
    assert 0.12 < ids.count(4) / len(ids) < 0.18
    assert 4500 < sum(row["text_length"] for row in rows) < 5500


def test_one_long_text_is_read_in_windows_and_only_as_far_as_is_asked(job, files, encoders, out, run, tmp_path):
    whole = write(tmp_path / "book.txt", (files / "raw.txt").read_text("utf-8").replace("\n", "。"))
    job("--kg", files / "graph.spo", "--store", tmp_path / "store", "--unlabelled", whole, "--max-length", 32)
    succeed(
        train.main, "--shards", out, "--output", run, "--model", encoders["bert"], *RULES, "--unlabelled-tokens", 900
    )
    assert 900 < scores(run)["first_stage"]["tokens"] < 1500


def test_a_classifier_learns_from_rules_alone(job, files, encoders, out, run, tmp_path):
    rows = json_lines((files / "test.jsonl").read_text("utf-8"))
    test = write(tmp_path / "test.tsv", [("label", "text"), *((row["label"][0]["type"], row["text"]) for row in rows)])
    job("--kg", files / "graph.spo", "--store", tmp_path / "store", "--unlabelled", files / "raw.txt", "--test", test)
    succeed(train.main, "--shards", out, "--output", run, "--model", encoders["bert"], *RULES, *FAST)
    assert scores(run)["graph_only"]["test"]["accuracy"] < 0.85
    assert main_score(run) > 0.95


def test_a_comparison_has_a_control_with_wrong_kinds_and_a_curve(shards_with, run):
    flags = ["--shards", shards_with("train", "test", "unlabelled"), "--output", run, "--seeds", 1, "--epochs", 1]
    flags += [*RULES, "--unlabelled-tokens", 2000, "--views", "marks,unlabelled,shuffled_unlabelled", "--curve", "5,50"]
    printed = succeed(compare.main, *flags).out
    found = read_json(run / "comparison.json")
    assert found["views"]["unlabelled"]["control"]["view"] == "shuffled_unlabelled"
    first = {view: scores(run / f"runs/{view}-0").get("first_stage") for view in found["views"]}
    assert (first["none"], first["marks"]) == (None, None)
    assert first["unlabelled"]["tokens"] == first["shuffled_unlabelled"]["tokens"]
    right, wrong = (
        weights(run / f"runs/{view}-0")["classifier.weight"] for view in ("unlabelled", "shuffled_unlabelled")
    )
    assert not right.equal(wrong)
    with pytest.raises(cagbert.InputError, match="as a control"):
        Predictor(run / "runs/shuffled_unlabelled-0")
    assert [(point["rows"], list(point["views"])) for point in found["curve"]] == [
        (rows, ["none", "marks", "unlabelled", "graph_only"]) for rows in (5, 20)
    ]
    assert scores(run / "runs/5-rows/marks-0")["train"]["rows"] == 5
    assert "labelled rows" in printed
    assert 'id="by-labels"' in (run / "comparison.html").read_text("utf-8")
    assert succeed(compare.main, *flags).err.count("already holds") == 7
