import random

import numpy as np
import pytest

from pipeline import inject
from pipeline.shards import read_manifest
from pipeline.tokenizer.load import load_tokenizer
from tests.support import json_lines, read_json, shard_rows, succeed, write
from tests.training.support import main_score
from training import distill, predict, train
from training.data.examples import Examples
from training.data.splits import open_split
from training.data.views import VIEWS
from training.predictor import Predictor
from training.tasks.registry import task_for

pytestmark = pytest.mark.slow

PLACES, LIMIT = ["泰山", "西湖", "外滩", "故宫"], 32


def document(chooser, sentences):
    text, spans = "", []
    for _ in range(sentences):
        text += "".join(chooser.choices("今天我们很好大家都在", k=chooser.randrange(9))) + "，去"
        spans.append({"start": len(text), "end": len(text) + 2, "type": "LOC"})
        text += chooser.choice(PLACES) + "。"
    return {"text": text, "entities": spans}


@pytest.fixture(scope="module")
def shards(tmp_path_factory, example_store, encoders):
    folder, chooser = tmp_path_factory.mktemp("long"), random.Random(0)
    for split, count in (("train", 24), ("dev", 4), ("test", 4)):
        rows = [document(chooser, chooser.choice([1, 3, 4, 12, 20])) for _ in range(count)]
        write(folder / f"data/{split}.jsonl", "".join(f"{row}\n".replace("'", '"') for row in rows))
    flags = ["--store", example_store, "--tokenizer", encoders["bert"], "--max-length", LIMIT]
    succeed(inject.main, *flags, "--input", folder / "data", "--output", folder / "shards")
    return folder / "shards"


@pytest.mark.parametrize("name", [name for name in VIEWS if name != "cag"])
def test_windows_fit_and_cover_each_token_with_its_own_label_facts_and_marks(
    shards, tmp_path, vocabulary, name, monkeypatch
):
    monkeypatch.setattr("training.data.windows._CHARACTERS_IN_A_BLOCK", 7)
    monkeypatch.setattr("training.data.windows._LEAST_TOKENS_TO_KEEP", 150)
    task, view = task_for("ner", ["LOC"]), VIEWS[name]
    rows = open_split(str(shards), read_manifest(str(shards)), "train", tmp_path, (*task.columns, "marks"))
    examples = Examples(rows, type(view)(**view.fit(rows, np.arange(len(rows)))), LIMIT)
    inputs, windows = examples.take(np.arange(len(examples)))
    assert len(examples) > 2 * len(rows) and max(len(own.ids) for own in inputs) <= LIMIT
    ids = examples.by_row([own.ids[: own.text_length] for own in inputs])
    assert [own.tolist() for own in ids] == [row["input_ids"][: row["text_length"]] for row in shard_rows(shards)]
    tags = examples.by_row([row[: own.text_length] for own, row in zip(inputs, task.targets(windows), strict=True)])
    assert all(
        (own == whole[: len(own)]).all() for own, whole in zip(tags, task.targets(examples.whole_rows()), strict=True)
    )
    spell, facts = load_tokenizer(str(vocabulary)).id_to_token, 0
    for row in windows.to_pylist():
        tokens = "".join(spell(token)[0] for token in row["input_ids"])
        assert tokens[1 : row["text_length"] - 1] == row["text_a"]
        assert all(tokens[mark["mention_start"] : mark["mention_end"]] in PLACES for mark in row["marks"])
        for fact in row["facts"]:
            assert tokens[: fact["predicate_start"]].endswith(tokens[fact["mention_start"] : fact["mention_end"]])
            facts += 1
    assert facts > len(examples) / 2 or not view.shows_facts


@pytest.mark.parametrize("view", ["marks", "kbert"])
def test_entities_far_past_the_limit_are_learnt_and_found(shards, run, out, view):
    flags = [
        "--shards",
        shards,
        "--device",
        "cpu",
        "--recipe",
        "paper",
        "--epochs",
        8,
        "--batch-size",
        8,
        "--learning-rate",
        3e-3,
    ]
    assert "can't be learnt" not in succeed(train.main, *flags, "--output", run, "--knowledge", view).err
    succeed(distill.main, *flags, "--teacher", run, "--output", out, "--student", "teacher", "--epochs", 1)
    assert (main_score(run), main_score(out), read_json(run / "metrics.json")["test"]["rows"]) == (1, 1, 4)
    long = document(random.Random(1), 300)
    [found] = Predictor(run).predict([long["text"]])
    assert [{key: entity[key] for key in ("start", "end", "type")} for entity in found["label"]] == long["entities"]
    assert not found["truncated"]


def test_another_tasks_prediction_says_when_its_text_was_cut(run_for):
    result = succeed(predict.main, "--run", run_for("single"), "--text", "好" * 254, "好" * 255)
    assert [row["truncated"] for row in json_lines(result.out)] == [False, True]
    assert "1 texts were cut at 256" in result.err
