"""Whatever predict writes with its texts, inject reads back as the same labels. The data is constructed."""

import csv
import json
from xml.etree import ElementTree

import pytest

import cagbert
from tests.support import call, json_lines, read_json, refused, shard_rows, succeed, write
from training import predict

ODD = {"HILL": '=hill, "<high>"', "LAKE": "'-lake"}
NAMES = {"泰山": "HILL", "华山": "HILL", "西湖": "LAKE", "太湖": "LAKE"}
TEXTS = ["😀😀去泰山和西湖𠮷", "=华山", "'=太湖", "第一行\n太湖 007", "没有名字"]
WAYS = {
    **{ending: ["--output", f"new.{ending}"] for ending in ("csv", "tsv", "xlsx", "parquet")},
    "picked": ["--pick", 9, "--output", "new.jsonl"],
    "doccano": ["--for", "doccano", "--output", "new.jsonl"],
    "label-studio": ["--for", "label-studio", "--output", "new.json"],
}


@pytest.fixture(scope="module")
def graph_run(made_once, vocabulary):
    def make(task, folder):
        def label(name, kind):
            return {"ner": [[1, 3, ODD[kind]]], "multilabel": [ODD[kind], *["大"] * ("山" in name)]}.get(
                task, ODD[kind]
            )

        rows = [
            {"text": f"去{name}{'玩' * n}", "label": label(name, kind)} for name, kind in NAMES.items() for n in (1, 2)
        ]
        graph = write(folder / "graph.spo", [(name, "类别", kind) for name, kind in NAMES.items()])
        flags = {"tokenizer": vocabulary, "task": task, "store": folder / "store", "output": folder / "shards"}
        cagbert.train(
            cagbert.inject(kg=graph, train=rows, dev=rows[::-1], **flags), output=folder / "run", graph_only=True
        )

    return lambda task: made_once(f"round-trip-{task}", lambda folder: make(task, folder)) / "run"


def plain(label):
    if not isinstance(label, list):
        return label
    return sorted(item if isinstance(item, str) else (item["start"], item["end"], item["type"]) for item in label)


def check_round_trip(run, texts, flags, vocabulary, tmp_path):
    given = [word for text in texts for word in ([f"--text={text}"] if isinstance(text, str) else ["--text", *text])]
    succeed(predict.main, "--run", run, *given, *flags[:-1], tmp_path / flags[-1])
    cagbert.inject(train=tmp_path / flags[-1], tokenizer=vocabulary, output=tmp_path / "shards")
    expected = {
        text: plain(found["label"]) for text, found in zip(texts, cagbert.Predictor(run).predict(texts), strict=True)
    }
    rows = shard_rows(tmp_path / "shards")
    found = {(row["text_a"], row["text_b"]) if row["text_b"] else row["text_a"]: plain(row["label"]) for row in rows}
    assert found == pytest.approx(expected) if isinstance(rows[0]["label"], float) else found == expected
    assert read_json(tmp_path / "shards/manifest.json")["task"] == read_json(run / "run.json")["task"]


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("task", ["ner", "single", "multilabel"])
def test_predictions_are_read_back(graph_run, task, way, vocabulary, tmp_path):
    check_round_trip(graph_run(task), TEXTS, WAYS[way], vocabulary, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["csv", "parquet", "label-studio"])
@pytest.mark.parametrize("task", ["pair", "regression"])
def test_pairs_and_scores_are_read_back(run_for, task, way, vocabulary, tmp_path):
    texts = [(f"去 n{n}x", "好") if task == "pair" else f"去 n{n}x" for n in range(0, 300, 10)]
    check_round_trip(run_for(task), texts, WAYS[way], vocabulary, tmp_path)


def test_doccano_counts_an_emoji_as_two_and_label_studio_as_one(graph_run, tmp_path):
    flags = ["--run", graph_run("ner"), "--text", TEXTS[0]]
    [line] = json_lines(succeed(predict.main, *flags, "--for", "doccano").out)
    assert line["label"] == [[5, 7, ODD["HILL"]], [8, 10, ODD["LAKE"]]]
    summary = succeed(predict.main, *flags, "--for", "label-studio", "--output", tmp_path / "tasks.json").out
    [task] = read_json(tmp_path / "tasks.json")
    first = task["predictions"][0]["result"][0]
    assert first["value"] == {"start": 3, "end": 5, "text": "泰山", "labels": [ODD["HILL"]]}
    control, text = ElementTree.fromstring(summary[summary.index("<View>") :])
    assert (control.get("name"), text.get("name")) == (first["from_name"], first["to_name"])
    assert {label.get("value") for label in control} == set(ODD.values())


@pytest.mark.slow
def test_an_export_of_doccano_says_its_offsets_beside_a_file_that_counts_characters(vocabulary, tmp_path):
    row = {"text": "😀去泰山玩吧"}
    corrected = write(tmp_path / "a.jsonl", json.dumps(row | {"span_offsets": "utf-16", "label": [[3, 5, "A"]]}))
    first = write(tmp_path / "b.jsonl", json.dumps(row | {"label": [[2, 4, "A"]]}))
    cagbert.inject(train=[corrected, first], span_offsets="characters", tokenizer=vocabulary, output=tmp_path / "out")
    assert [plain(row["label"]) for row in shard_rows(tmp_path / "out")] == [[(2, 4, "A")]] * 2


def test_a_withheld_label_is_read_back_as_none(graph_run, vocabulary, tmp_path):
    least = cagbert.Predictor(graph_run("single")).predict(["泰山"])[0]["calibrated_confidence"]
    flags = ["--text", "泰山", "--text", "没有名字", "--min-confidence", least, "--output", tmp_path / "new.csv"]
    assert "1 labels were withheld" in succeed(predict.main, "--run", graph_run("single"), *flags).err
    cagbert.inject(train=tmp_path / "new.csv", tokenizer=vocabulary, output=tmp_path / "shards")
    assert [row["label"] for row in shard_rows(tmp_path / "shards")] == [ODD["HILL"], None]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--for", "doccano"], "Use --for label-studio"),
        (["--for", "label-studio", "--output", "a.csv"], "Name a .json file"),
        (["--pick", 3], "--pick goes by"),
        (["--min-confidence", 0.5], "gives a score"),
        (["--min-confidence", 90], "from 0 to 1"),
    ],
)
def test_what_does_not_suit_a_run_is_refused(run_for, flags, phrase):
    refused(call(predict.main, "--run", run_for("regression"), "--text", "去", *flags), phrase)


def test_in_label_studios_short_export_an_annotation_with_no_span_is_a_row_with_no_entity(vocabulary, tmp_path):
    span = {"start": 1, "end": 3, "text": "泰山", "labels": ["A"]}
    rows = [{"text": "去泰山", "label": [span], "annotation_id": 1}, {"text": "去玩", "annotation_id": 2}]
    export = write(tmp_path / "a.json", json.dumps([*rows, {"text": "没人看过", "annotation_id": None}]))
    cagbert.inject(train=export, tokenizer=vocabulary, output=tmp_path / "out")
    assert [plain(row["label"]) for row in shard_rows(tmp_path / "out")] == [[(1, 3, "A")], [], None]


@pytest.mark.slow
def test_a_table_with_its_header_in_capitals_and_a_text_moved_by_a_space_is_read_back(vocabulary, tmp_path):
    entities = json.dumps([{"start": 0, "end": 4, "type": "A", "text": "gout"}])
    table = write(
        tmp_path / "a.tsv",
        [("TEXT", "LABEL", "ENTITIES", "FACTS", "TRUNCATED"), (" gout", "gout (A)", entities, "", 0)],
    )
    cagbert.inject(train=table, tokenizer=vocabulary, output=tmp_path / "out")
    assert [plain(row["label"]) for row in shard_rows(tmp_path / "out")] == [[(1, 5, "A")]]


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("task", ["ner", "single"])
def test_what_was_withheld_comes_back_as_no_label(graph_run, task, way, vocabulary, tmp_path):
    flags, path = WAYS[way], tmp_path / WAYS[way][-1]
    texts = ["--text", "去泰山", "--text", "没有名字"]
    succeed(predict.main, "--run", graph_run(task), *texts, "--min-confidence", 1, *flags[:-1], path)
    cagbert.inject(train=path, tokenizer=vocabulary, output=tmp_path / "shards", task=task)
    labels = {row["text_a"]: row["label"] for row in shard_rows(tmp_path / "shards")}
    assert labels == {"去泰山": None, "没有名字": [] if task == "ner" else None}


def test_a_withheld_entity_that_was_added_in_doccano_counts(graph_run, vocabulary, tmp_path):
    flags = ["--text", "去泰山", "--min-confidence", 1, "--for", "doccano"]
    [row] = json_lines(succeed(predict.main, "--run", graph_run("ner"), *flags).out)
    export = write(tmp_path / "all.jsonl", json.dumps(row | {"id": 1, "label": [[1, 3, "A"]], "Comments": []}))
    cagbert.inject(train=export, tokenizer=vocabulary, output=tmp_path / "shards")
    assert [plain(row["label"]) for row in shard_rows(tmp_path / "shards")] == [[(1, 3, "A")]]


@pytest.mark.parametrize(
    ("task", "edits", "expected"),
    [
        ("ner", {"label": "泰山 (A)，北京（B）"}, [(1, 3, "A"), (4, 6, "B")]),
        ("ner", {"label": ""}, []),
        ("ner", {"entities": '[{"start": 4, "end": 6, "type": "B"}]'}, [(4, 6, "B")]),
        ("ner", {"label": "北京 (B)", "entities": "[]"}, "disagree"),
        ("ner", {"label": "北京"}, "each entity with its type"),
        ("multilabel", {"label": "A, B"}, ["A", "B"]),
        ("multilabel", {"labels": '["B"]'}, ["B"]),
    ],
)
def test_a_table_is_read_from_the_column_that_was_edited(graph_run, vocabulary, tmp_path, task, edits, expected):
    succeed(predict.main, "--run", graph_run(task), "--text", "去泰山和北京和泰山", "--output", tmp_path / "a.csv")
    [row] = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    with (tmp_path / "edited.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([row.keys(), (row | edits).values()])
    flags = {"train": tmp_path / "edited.csv", "tokenizer": vocabulary, "output": tmp_path / "shards"}
    if isinstance(expected, str):
        with pytest.raises(cagbert.InputError, match=expected):
            cagbert.inject(**flags)
    else:
        assert plain(shard_rows(cagbert.inject(**flags) / "")[0]["label"]) == expected


def test_a_text_like_a_workbooks_escape_comes_back_whole(graph_run, vocabulary, tmp_path):
    check_round_trip(graph_run("ner"), ["_x0041_去泰山_x005F_x0042_"], WAYS["xlsx"], vocabulary, tmp_path)
