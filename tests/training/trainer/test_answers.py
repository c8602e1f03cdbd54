"""By default a run answers as the best of its encoder, the graph alone and their mix. The data is constructed."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch

import cagbert
from kg import marking
from tests.support import call, read_json, refused, succeed, write
from tests.training.support import main_score
from training import evaluate, predict, train
from training.graph_model import mixing
from training.graph_model.mixing import Mix
from training.graph_model.rules import Rules
from training.tasks.ner import Ner

UNTRAINED = ["--device", "cpu", "--epochs", 1, "--learning-rate", 0, "--head-learning-rate", 0]
RULES = Rules.given(["X"], "marks", {"type: x": "X"})


def rows_of(*matches, spans=()):
    """One row of six words, each a token, in which these stretches of words are names of the graph."""
    place = [(0, 0), *((2 * word, 2 * word + 1) for word in range(6)), (0, 0)]
    marks = [
        {"field": 0, "start": 2 * low, "end": 2 * high - 1, "mention_start": low + 1, "mention_end": high + 1}
        | {"kinds": ["type: x"]}
        for low, high in matches
    ]
    columns = {"text_a": ["a b c d e f"], "text_length": [8], "marks": [marks]}
    columns["offsets"] = [[{"start": start, "end": end} for start, end in place]]
    columns["label"] = [[{"start": 2 * low, "end": 2 * high - 1, "type": "X"} for low, high in spans]]
    return pa.record_batch(columns)


@pytest.mark.parametrize(
    ("tags", "chance", "mix", "expected"),
    [
        ("OOOOOO", 0.9, Mix(0.9, False), ["b c"]),
        ("OOOOOO", 0.9999, Mix(0.9, False), []),
        ("OOOOBO", 0.99, Mix(0.9, False), ["b c", "e"]),
        ("OOOOBO", 0.8, Mix(0.9, False), ["b c"]),
        ("BIIOOO", 0.999, Mix(0.9, False), ["a b c"]),
        ("BIIOOO", 0.98, Mix(0.9, False), ["b c"]),
        ("OOBIOO", 0.999, Mix(0.9, False), ["b c"]),
        ("OOBIOO", 0.999, Mix(0.9, True), ["c d"]),
    ],
)
def test_a_mix_takes_what_each_side_is_sure_of(tags, chance, mix, expected):
    chances = np.full((8, 3), (1 - chance) / 2)
    chances[np.arange(8), ["OBI".index(tag) for tag in f"O{tags}O"]] = chance
    rows = rows_of((1, 3))
    [decision] = Ner(["X"]).decide(mixing.mixed(mix, RULES, [np.log(chances)], rows), rows)
    assert [entity["text"] for entity in decision.label] == expected


def test_with_no_dev_the_train_rows_choose_the_mix():
    def chosen(times, spans):
        return mixing.by_train_rows(RULES, pa.concat_batches([rows_of((0, 1), (2, 3), spans=spans)] * times))

    assert [chosen(times, [(0, 1), (2, 3)]) for times in (10, 50, 200)] == [(0.98, False), (0.8, False), (0.8, True)]
    assert chosen(10, [(0, 1), (2, 4)]).has_better_bounds
    assert chosen(10, [(4, 5)]) is None


@pytest.mark.slow
@pytest.mark.parametrize("has_dev", [True, False])
@pytest.mark.parametrize("task", ["ner", "single", "multilabel"])
def test_a_run_is_no_worse_than_its_graph_unless_its_view_is_named(shards_for, encoders, run, tmp_path, task, has_dev):
    shards, data = shards_for(task), shards_for(task).parent / task
    if not has_dev:
        files = {split: data / f"{split}.tsv" for split in ("train", "test")}
        flags = {"store": data.parent / "store", "tokenizer": encoders["bert"], "task": task, "marks": True}
        shards = cagbert.inject(**files, **flags, output=tmp_path / "shards").path
    flags = ["--shards", shards, "--output", run, *UNTRAINED]
    assert "Answers " in succeed(train.main, *flags).out
    assert main_score(run) == 1
    assert cagbert.evaluate(run, data / "test.tsv").scores == read_json(run / "metrics.json")["test"]
    named = ["--knowledge", read_json(run / "run.json")["training"]["knowledge"], "--no-votes"]
    refused(call(train.main, *flags, *named), "--knowledge")
    succeed(train.main, *flags, *named, "--overwrite")
    assert main_score(run) < 0.9


@pytest.mark.slow
def test_a_classifier_that_gives_one_label_is_called_failed(job, out, encoders, run, tmp_path):
    rows = [("label", "text_a", "text_b"), *((int(n % 5 == 0), "同一句", "另一句") for n in range(20))]
    job("--train", write(tmp_path / "pairs.tsv", rows), "--task", "pair")
    result = succeed(train.main, "--shards", out, "--model", encoders["bert"], "--output", run, "--epochs", 1)
    assert "This run failed: it gives every row the same label" in result.err
    assert ("--unlabelled" in result.err, "Next" in result.out) == (False, False)
    assert "It failed" in (run / "README.md").read_text("utf-8")
    assert "This run failed" in succeed(predict.main, "--run", run, "--text", "好", "坏").err


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--graph-only"], ["--epochs", 1]])
def test_the_score_is_also_given_without_the_texts_of_train(shards_for, encoders, run, tmp_path, flags):
    data = shards_for("single").parent
    seen, unseen = ((data / f"single/{split}.tsv").read_text("utf-8").splitlines(True) for split in ("train", "test"))
    files = {"train": data / "single/train.tsv", "test": write(tmp_path / "test.tsv", "".join(seen[:8] + unseen[1:]))}
    shards = cagbert.inject(store=data / "store", tokenizer=encoders["bert"], output=tmp_path / "shards", **files)
    assert "test, not in train" in succeed(train.main, "--shards", shards, "--output", run, *flags).out
    assert (
        read_json(run / "metrics.json")["test_not_in_train"] == cagbert.evaluate(run, data / "single/test.tsv").scores
    )
    assert "On the 100 rows that aren't in train" in succeed(evaluate.main, "--run", run, "--split", "test").out


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["weights", "config"])
def test_a_changed_encoder_is_another_run_and_another_first_stage(shards_for, encoders, run, tmp_path, changed):
    data, model = shards_for("ner").parent, shutil.copytree(encoders["bert"], tmp_path / "encoder")
    files = dict.fromkeys(("train", "unlabelled"), data / "ner/dev.tsv")
    shards = cagbert.inject(store=data / "store", tokenizer=model, output=tmp_path / "shards", **files)
    flags = ["--shards", shards, "--output", run, "--epochs", 1, "--unlabelled-tokens", 200]
    succeed(train.main, *flags)
    assert "taken from" in succeed(train.main, *flags, "--overwrite").err
    if changed == "config":
        write(model / "config.json", json.dumps(read_json(model / "config.json") | {"hidden_act": "tanh"}))
    else:
        tensors = safetensors.torch.load_file(model / "model.safetensors")
        safetensors.torch.save_file({name: 3 * each for name, each in tensors.items()}, model / "model.safetensors")
    refused(call(train.main, *flags), "weights or config", "--overwrite")
    assert "taken from" not in succeed(train.main, *flags, "--overwrite").err


def test_a_small_list_beside_a_large_graph_keeps_its_type(vocabulary, run, tmp_path, monkeypatch):
    monkeypatch.setattr(marking, "_NAMES_COUNTED", 20)
    lists = {"gene": [f"g{n}x" for n in range(3000)], "disease": ["gout", "ague"], "drug": ["zorvex"]}
    files = [write(tmp_path / f"{kind}.txt", "\n".join(names)) for kind, names in lists.items()]
    rows = [{"text": f"{name} in {n}", "label": [[0, 4, "Disease"]]} for name in lists["disease"] for n in range(9)]
    test = [{"text": "gout and g7x", "label": [[0, 4, "Disease"]]}]
    shards = cagbert.inject(kg=files, train=rows, test=test, tokenizer=vocabulary, output=tmp_path / "shards")
    for flags in ({}, {"kind_labels": "disease=Disease,drug=Drug"}):
        made = cagbert.train(shards, output=run, graph_only=True, overwrite=True, **flags)
        assert made.metrics["test"] == cagbert.evaluate(run, test).scores
        assert main_score(run) == 1
    assert [entity["type"] for entity in cagbert.Predictor(run).predict(["zorvex, g7x"])[0]["label"]] == ["Drug"]
