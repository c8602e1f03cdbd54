"""Counting a tagger's predictions, and taking its new names back into the graph."""

import csv
import shlex

import pytest

import cagbert
from tests.pipeline.readers.saving import json_lines, workbook
from tests.support import ROOT, call, refused, write
from training import count

TERMS = [
    {"name": "Aspirin", "type": "drug", "id": "D1", "synonyms": "acetylsalicylic acid"},
    {"name": "=Gout", "type": "disease", "id": "D2", "synonyms": "podagra"},
]


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture
def matcher(tmp_path, vocabulary):
    def matcher(*more_graphs, name="run"):
        texts = [{"text": "aspirin for podagra, zorvex"}]
        graphs = [TERMS, *more_graphs]
        shards = cagbert.inject(kg=graphs, unlabelled=texts, tokenizer=vocabulary, output=tmp_path / f"{name}-shards")
        return cagbert.train(shards, output=tmp_path / name, graph_only=True, kind_labels="drug=Med,disease=Disease")

    return matcher


@pytest.mark.parametrize("output", ["a.jsonl", "a.parquet", "a.csv", "a.tsv", "a.xlsx", None])
def test_every_format_gives_the_same_counts_by_document(matcher, tmp_path, out, output):
    write(tmp_path / "notes/a.txt", "Aspirin, then aspirin.\n\nAcetylsalicylic acid for <b>podagra</b>\n")
    write(tmp_path / "notes/b.txt", "Nothing.\n")
    write(tmp_path / "notes/c.csv", "text\nAspirin\nNo aspirin\n")
    write(tmp_path / "notes/d.tsv", [("id", "text"), ("7", "podagra"), ("8", "broken", "row")])
    where = {"output": tmp_path / output} if output else {"output_dir": tmp_path / "parts"}
    result = call(count.main, "--input", cagbert.predict(matcher(), tmp_path / "notes", **where), "--output", out)
    assert ("7 mentions in 5 documents" in result.out, "1 rows of" in result.err) == (True, True), result
    assert [list(row.values()) for row in table(out / "entries.csv")] == [
        ["Aspirin", "D1", "Med", "5", "3"],
        ["'=Gout", "D2", "Disease", "2", "2"],
    ]
    assert [(row["document"], row["ids"], row["mentions"], row["line"]) for row in table(out / "documents.csv")] == [
        ("a.txt", "D1", "3", "1"),
        ("a.txt", "D2", "1", "3"),
        ("c.csv:2", "D1", "1", "2"),
        ("c.csv:3", "D1", "1", "3"),
        ("7", "D2", "1", "2"),
    ]
    assert "&lt;b&gt;<mark>podagra</mark>" in (out / "counts.html").read_text("utf-8")


def predictions(path, *mentions):
    """Constructed: a row for each mention, which has its words, its score and its nearest entry's name."""
    rows = []
    for line, (words, score, nearest) in enumerate(mentions, 1):
        entity = {"start": 4, "end": 4 + len(words), "type": "Med", "text": words, "entry": None}
        entity["nearest"] = nearest and {"name": nearest, "ids": [], "score": 0.3}
        rows.append({"text": f"Had {words} today", "label": [entity], "scores": [score], "file": "a.txt", "line": line})
    return write(path, json_lines(rows))


@pytest.mark.parametrize("saved", ["csv", "xlsx"])
def test_new_names_are_grouped_and_ranked_and_load_as_names_and_aliases(matcher, tmp_path, out, saved):
    mentions = [("today", 0.2, None)] * 3 + [("-asprin", 0.9, "Aspirin"), ("bog ague", 0.8, None)]
    mentions += [("Zorvex", 0.9, None), ("Zorvex", 0.9, None), ("zor-vex", 0.9, None), ("12", 0.9, None)]
    counts = cagbert.count(predictions(tmp_path / "tagged.jsonl", *mentions), output=out)
    assert [(row["name"], row["mentions"], row["nearest"], row["other_spellings"]) for row in counts.new_names] == [
        ("Zorvex", 3, "", "zor-vex"),
        ("-asprin", 1, "Aspirin", ""),
        ("bog ague", 1, "", ""),
        ("today", 3, "", ""),
    ]
    assert counts.new_names[0]["example"] == "Had Zorvex today"

    kept = table(out / "new_names.csv")[:3]
    kept[1]["same_as"], kept[2]["same_as"] = "Yes", "=Gout"
    rows = [list(kept[0]), *(list(row.values()) for row in kept)]
    if saved == "xlsx":
        rows[3][2] = "'=Gout"
        edited = write(tmp_path / "edited.xlsx", workbook(rows))
    else:
        edited = write(out / "new_names.csv", "".join(";".join(row) + "\r\n" for row in rows).encode("utf-8-sig"))
        refused(call(count.main, "--input", tmp_path / "tagged.jsonl", "--output", out), "has been edited")
    [found] = cagbert.Predictor(matcher(edited)).predict(["zor-vex, -asprin and bog ague today"])
    assert [(entity["type"], entity["entry"]["name"]) for entity in found["label"]] == [
        ("Med", "Zorvex"),
        ("Med", "Aspirin"),
        ("Disease", "=Gout"),
    ]


def test_unlikely_entities_can_be_left_out(tmp_path, out):
    path = predictions(tmp_path / "tagged.jsonl", ("Zorvex", 0.9, None), ("today", 0.2, None))
    assert [row["name"] for row in cagbert.count(path, output=out, min_confidence=0.5).new_names] == ["Zorvex"]


def test_what_is_no_taggers_predictions_is_refused(tmp_path, out):
    labels = write(tmp_path / "labels.jsonl", json_lines([{"label": "good", "scores": {"good": 1}}]))
    refused(call(count.main, "--input", labels, "--output", out), "row 1", "not a tagger's predictions")
    refused(call(count.main, "--input", write(tmp_path / "a.txt", "Some\nprose\n"), "--output", out), "not a tagger's")
    refused(call(count.main, "--input", labels, "--output", tmp_path), "which would be lost")
    refused(call(count.main, "--input", ROOT / "tests/samples/shards-v4", "--output", out), "no whole, finished")
    assert not out.exists()


def test_the_next_line_offers_real_kinds_with_the_labels_that_are_scored(tmp_path, vocabulary):
    checked = [{"text": "aspirin for podagra", "label": [[0, 7, "Drug"], [12, 19, "Disease"]]}]
    files = {"unlabelled": [{"text": "podagra again"}], "test": checked}
    shards = cagbert.inject(kg=TERMS, tokenizer=vocabulary, output=tmp_path / "shards", **files)
    *_, flag, kind_labels = shlex.split(shards.summary.splitlines()[-1])
    run = cagbert.train(shards, output=tmp_path / "run", graph_only=True, kind_labels=kind_labels)
    assert (flag, run.metrics["test"]["f1"]) == ("--kind-labels", 1)
