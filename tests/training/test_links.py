"""A tagger's entries and confidences, in prediction and in evaluation. The data is constructed."""

import json
import re
import shutil

import pyarrow.parquet as pq
import pytest

import cagbert
from tests.support import call, json_lines, read_json, refused, succeed, write
from tests.training.support import corpus_rows
from training import evaluate, predict

ENTITIES = {"gout": "D1", "asthma": "D2", "kidney disease": "D3", "cocaine abuse": "D4"}
GRAPH = [row for name, id_ in ENTITIES.items() for row in [(name, "type", "disease"), (name, "id", f"MESH:{id_}")]]


def row(text, *spans):
    found = [(text.index(words), words, type_, ids) for words, type_, *ids in spans]
    return {
        "text": text,
        "label": [{"start": at, "end": at + len(w), "type": t, "ids": ids} for at, w, t, ids in found],
    }


TRAIN = [
    row(f"{n}: gout, wheezing or nephrotoxicity after heroin", *spans)
    for spans in [[("gout", "Event", "D1"), ("wheezing", "Sign", "D2"), ("nephrotoxicity", "Event", "D3")]]
    for n in range(12)
]
TRAIN += [row(f"{n}: asthma from heroin", ("asthma", "Sign", "D2"), ("heroin", "Drug", "C9")) for n in range(12)]
TEST = [
    row("gout and nephrotoxicity", ("gout", "Event", "D1"), ("nephrotoxicity", "Event", "D3")),
    row("kidney disease", ("kidney disease", "Event", "D7")),
    row("kidney diseases or asthma", ("kidney diseases", "Event", "D3"), ("asthma", "Event", "D2", "D1")),
]


@pytest.fixture(scope="module")
def folder(made_once, vocabulary):
    def make(folder):
        for name, rows in {"train": TRAIN, "dev": TRAIN[10:16], "test": TEST}.items():
            write(folder / f"data/{name}.jsonl", "\n".join(map(json.dumps, rows)))
        places = {"input": folder / "data", "store": folder / "store", "output": folder / "shards"}
        shards = cagbert.inject(kg=write(folder / "graph.spo", GRAPH), tokenizer=vocabulary, **places)
        cagbert.train(shards, output=folder / "run", graph_only=True, kind_labels={"disease": "Event"})

    return made_once("links", make)


def test_labelled_spans_are_further_names_and_teach_the_types(folder):
    def names(linker):
        spans = [("wheezing", "Sign"), ("nephrotoxic", "Event"), ("asthmatic", "Sign"), ("cocaine", "Drug")]
        return [(linker.link(words, [(0, len(words), type_)])[0] or {}).get("name") for words, type_ in spans]

    assert names(cagbert.Linker(folder / "store", min_link_score=0.1)) == [None, None, "asthma", "cocaine abuse"]
    assert names(cagbert.Linker(run=folder / "run")) == ["asthma", "kidney disease", "asthma", None]


def test_an_id_that_the_graph_lacks_goes_to_an_entity_without_one_or_makes_an_entry(folder, store_of):
    def links(store, *spans):
        linker = cagbert.Linker(store, run=folder / "run")
        found = [linker.link(words, [(0, len(words), type_)])[0] for words, type_ in spans]
        return [link and (link["name"], link["ids"]) for link in found]

    assert links(None, ("heroins", "Drug"), ("heroin rash", "Event")) == [("heroin", ["C9"]), None]
    assert links(store_of([("Asthma", "type", "disease")]), ("wheezing", "Sign")) == [("Asthma", ["D2"])]


def test_the_least_score_is_chosen_on_dev(folder, vocabulary, tmp_path):
    """In this dev split a disease with an adjective always has another id, or always the same."""

    def entry_after_dev_with(id_):
        dev = [row(f"{n} acute kidney disease", ("acute kidney disease", "Event", id_)) for n in range(40)]
        flags = {"store": folder / "store", "tokenizer": vocabulary, "output": tmp_path / f"shards-{id_}"}
        run = cagbert.train(cagbert.inject(train=TRAIN, dev=dev, **flags), output=tmp_path / id_, graph_only=True)
        assert "0 acute" not in (run / "linking.json").read_text("utf-8")
        return cagbert.Linker(run=run).link("acute kidney disease", [(0, 20, "Event")])[0]

    assert (entry_after_dev_with("D3")["name"], entry_after_dev_with("D9")) == ("kidney disease", None)


@pytest.mark.slow
def test_min_link_score_is_a_flag_of_every_step_that_predicts(run_for, folder, tmp_path):
    assert cagbert.evaluate(folder / "run", split="test", min_link_score=1).links["min_link_score"] == 1
    flags = ["--run", folder / "run", "--input", write(tmp_path / "a.txt", "kidney diseases\n")]
    for least, expected in ((0, "kidney disease"), (1, None)):
        succeed(predict.main, *flags, "--output-dir", tmp_path / "out", "--min-link-score", least)
        [entity] = corpus_rows(tmp_path / "out")[0]["label"]
        assert (entity["entry"] or {}).get("name") == expected
    refused(call(predict.main, "--run", run_for("single"), "--text", "去", "--min-link-score", 0), "for a tagger")


def test_every_format_has_the_entries(folder, tmp_path):
    flags, expected = ["--run", folder / "run", "--text", "Gout?"], {"name": "gout", "ids": ["MESH:D1"], "score": 1.0}
    [entity] = json_lines(succeed(predict.main, *flags).out)[0]["label"]
    assert entity["entry"] == expected
    for name in ("a.parquet", "a.csv"):
        succeed(predict.main, *flags, "--output", tmp_path / name)
    assert pq.read_table(tmp_path / "a.parquet")["label"].to_pylist() == [[entity]]
    assert json.dumps(expected).replace('"', '""') in (tmp_path / "a.csv").read_text("utf-8")
    assert ",gout (1.00)," in (tmp_path / "a.csv").read_text("utf-8")


def test_entries_follow_a_rebuilt_store(folder, tmp_path):
    predictor = cagbert.Predictor(folder / "run", store=shutil.copytree(folder / "store", tmp_path / "store"))
    assert predictor.predict(["gout"])[0]["label"][0]["entry"]["ids"] == ["MESH:D1"]
    graph = [(name, predicate, object_.replace("MESH:D", "X")) for name, predicate, object_ in GRAPH]
    cagbert.load_kg(kg=write(tmp_path / "new.spo", graph), store=tmp_path / "store")
    assert predictor.refresh()
    assert predictor.predict(["gout"])[0]["label"][0]["entry"]["ids"] == ["X1"]


@pytest.mark.slow
def test_a_plain_tagger_links_where_its_store_is_and_predicts_without_it(run_for, shards_for, store_of, tmp_path):
    run, text = run_for("ner", "--knowledge", "none"), (shards_for("ner").parent / "ner/test.tsv").read_text("utf-8")
    text = text.split("\n")[1].split("\t")[0]
    [entity] = cagbert.Predictor(run).predict([text])[0]["label"]
    assert entity["entry"]["name"] == entity["text"]
    refused(call(predict.main, "--run", run, "--text", text, "--store", tmp_path / "gone"), "holds no store")
    other = store_of([("n1x", "类别", "山")])
    refused(call(predict.main, "--run", run, "--text", text, "--store", other, "--strict-store"), "has changed")
    run = shutil.copytree(run, tmp_path / "run")
    write(run / "run.json", json.dumps(read_json(run / "run.json") | {"store": str(tmp_path / "gone")}))
    refused(call(predict.main, "--run", run, "--text", text, "--strict-store"), "holds no store")
    result = succeed(predict.main, "--run", run, "--text", text)
    assert json_lines(result.out)[0]["label"] == [entity | {"entry": None}]
    assert "Entities get no entry" in result.err


def test_links_are_scored_on_the_runs_own_test_rows(folder):
    found = cagbert.evaluate(folder / "run", split="test")
    assert found.scores == read_json(folder / "run/metrics.json")["test"]
    assert found.links == cagbert.evaluate(folder / "run", folder / "data/test.jsonl").links
    expected = {"spans": 4, "accuracy": 3 / 4, "unseen_spans": 2, "unseen_accuracy": 1 / 2, "left_out": 1}
    assert found.links.items() >= (expected | {"precision": 2 / 3, "recall": 2 / 4}).items()
    assert found.links["mistakes"] == [{"text": "kidney disease", "id": "D7", "entry": "kidney disease", "count": 1}]
    assert found.mistakes["line"].to_pylist() == [1]


@pytest.mark.slow
def test_a_split_is_scored_only_from_the_runs_own_shards(folder, shards_for, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    write(run / "run.json", json.dumps(read_json(run / "run.json") | {"shards_folder": str(tmp_path / "gone")}))
    refused(call(evaluate.main, "--run", run, "--split", "test"), "no longer in", "--shards")
    refused(call(evaluate.main, "--run", run, "--split", "test", "--shards", shards_for("ner")), "other shards")
    refused(call(evaluate.main, "--run", run), "either --input")
    assert "right id" in succeed(evaluate.main, "--run", run, "--split", "test", "--shards", folder / "shards").out


@pytest.mark.slow
@pytest.mark.parametrize("task", ["ner", "single", "multilabel"])
def test_min_confidence_keeps_what_the_evaluation_says(run_for, shards_for, task):
    run, file = run_for(task), shards_for(task).parent / task / "test.tsv"
    every = json_lines(succeed(predict.main, "--run", run, "--input", file).out)

    def confidences(rows):
        answers = [entity for row in rows for entity in row["label"]] if task == "ner" else rows
        return [answer["calibrated_confidence"] for answer in answers if answer.get("label", "") is not None]

    found = cagbert.evaluate(run, split="test").calibration
    assert found["calibrated"]
    for line in found["coverage"]:
        kept = [value for value in confidences(every) if value >= line["min_confidence"]]
        assert line["coverage"] == len(kept) / len(confidences(every))
    least = max(confidences(every))
    rows = json_lines(succeed(predict.main, "--run", run, "--input", file, "--min-confidence", least).out)
    assert confidences(rows) == [value for value in confidences(every) if value >= least]
    assert sum(row["withheld"] for row in rows) == len(confidences(every)) - len(confidences(rows)) > 0


def test_without_a_calibration_min_confidence_goes_by_the_scores(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    write(run / "run.json", json.dumps(read_json(run / "run.json") | {"calibration": None}))
    result = succeed(predict.main, "--run", run, "--text", "gout", "--min-confidence", 0.99)
    assert "not calibrated" in result.err
    assert [entity["calibrated_confidence"] for entity in json_lines(result.out)[0]["label"]] == [None]
    assert cagbert.Predictor(folder / "run").predict(["gout"], min_confidence=0.99)[0]["label"] == []


def test_a_type_with_one_gold_span_counts_its_unseen_spans_as_a_number(folder):
    links = cagbert.evaluate(folder / "run", [row("kidney disease", ("kidney disease", "Event", "D3"))]).links
    assert json.dumps(links["types"]["Event"]["unseen_spans"]) == "1"


def test_the_page_tells_missed_from_spurious_and_shows_no_temporary_path(folder, tmp_path):
    rows = [row("gout or wheezing", ("wheezing", "Sign", "D2"))]
    page = (cagbert.evaluate(folder / "run", rows, output=tmp_path / "out") / "evaluation.html").read_text("utf-8")
    assert '<mark class="missed">wheezing <small>Sign</small>' in page
    assert re.search(r'<mark class="spurious">gout <small>Event \d+\.\d%</small>', page)
    assert 'gout <span class="predicate">type</span> disease' in page
    assert "The run run on input.parquet." in page
    assert not re.search(r">0\.\d{4}<", page)
