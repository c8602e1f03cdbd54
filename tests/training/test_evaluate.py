import csv
import io
import json

import openpyxl
import pyarrow.parquet as pq
import pytest
import sklearn.metrics

from tests.browser import MARKUP, in_browser
from tests.support import call, json_lines, read_json, refused, shard_rows, succeed, write
from tests.training.support import TASKS, scores
from training import evaluate, predict
from training.predictor import Predictor

pytestmark = pytest.mark.slow

FORMULA = '=HYPERLINK("x"),去'


def table(path, **dialect):
    return list(csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""), **dialect))


def evaluated(run, path, out, *flags):
    result = succeed(evaluate.main, "--run", run, "--input", path, "--output", out, *flags)
    return read_json(out / "evaluation.json"), table(out / "errors.csv"), result


@pytest.mark.parametrize("task", TASKS)
def test_the_test_file_gets_the_runs_own_scores(run_for, shards_for, out, task):
    found, errors, _ = evaluated(run_for(task), shards_for(task).parent / task / "test.tsv", out)
    assert found["scores"] == pytest.approx(scores(run_for(task))["test"], rel=1e-3)
    assert len(errors) == found["rows"]["wrong"]


def test_mistakes_are_counted_by_label_and_listed_worst_first(run_for, shards_for, tmp_path, out):
    run, rows = run_for("single"), shard_rows(shards_for("single"), "test")[:30]
    texts, gold = [*(row["text_a"] for row in rows), FORMULA, MARKUP], [*"山水" * 15, "<b>", "<b>"]
    path = write(
        tmp_path / "new.tsv",
        [("id", "label", "text"), *zip(range(99), gold, texts, strict=False), (7, "", "无"), ("bad",)],
    )
    found, errors, result = evaluated(run, path, out)
    answers = Predictor(run).predict(texts)
    ours, labels = [answer["label"] for answer in answers], list(found["labels"])
    expected = sklearn.metrics.precision_recall_fscore_support(gold, ours, labels=labels, zero_division=0)
    assert [list(own.values()) for own in found["labels"].values()] == [
        pytest.approx(own) for own in zip(*expected, strict=True)
    ]
    assert found["scores"]["accuracy"] == sklearn.metrics.accuracy_score(gold, ours)
    matrix = sklearn.metrics.confusion_matrix(gold, ours, labels=labels)
    assert all(
        matrix[labels.index(own["gold"]), labels.index(own["predicted"])] == own["count"] for own in found["confusions"]
    )
    assert sum(own["count"] for own in found["confusions"]) == len(errors) == matrix.sum() - matrix.trace() > 5
    confidences = [float(row["confidence"]) for row in errors]
    assert confidences == sorted(confidences, reverse=True)
    for row in errors:
        at = int(row["id"])
        assert (row["text"], row["gold"], row["prediction"]) == ("'" * (at == 30) + texts[at], gold[at], ours[at])
        assert (int(row["line"]), "类别" in row["facts"]) == (at + 2, at < 30)
    assert all(phrase in result.err for phrase in ("doesn't know the labels <b>", "line 35", "1 rows have no label"))
    page = in_browser(out / "evaluation.html", tmp_path / "profile")
    assert {"script", "img"}.isdisjoint(page.tags)
    assert {("title", "Evaluation"), ("div", MARKUP), ("td", "<b>")} <= set(page.texts)


def test_an_ner_page_shows_the_spans_in_the_text(run_for, shards_for, tmp_path, out):
    row = next(row for row in shard_rows(shards_for("ner"), "test") if row["label"][0]["type"] == "HILL")
    name, text = row["text_a"][1:-1], row["text_a"]
    spans = [[[1, len(text) - 1, "LAKE"]], [[0, len(text) - 1, "HILL"]], [], [[1, len(text) - 1, "HILL"]]]
    path = write(tmp_path / "new.jsonl", "".join(json.dumps({"text": text, "label": own}) + "\n" for own in spans))
    found, errors, _ = evaluated(run_for("ner"), path, out)
    assert {(own["gold"], own["predicted"]) for own in found["confusions"]} == {
        ("LAKE", "HILL"),
        ("HILL", "HILL"),
        (None, "HILL"),
    }
    assert found["labels"]["HILL"] == pytest.approx({"precision": 1 / 4, "recall": 1 / 2, "f1": 1 / 3, "support": 2})
    assert {row["gold"] for row in errors} == {f"{name} (LAKE)", f"去{name} (HILL)", ""}
    page = in_browser(out / "evaluation.html", tmp_path / "profile")
    assert {("mark", name), ("mark", f"去{name}"), ("small", "LAKE"), ("small", "HILL")} <= set(page.texts)


def test_what_cannot_be_scored_or_written_is_refused(run_for, tmp_path, out):
    def result(rows, output=out):
        return call(
            evaluate.main, "--run", run_for("single"), "--input", write(tmp_path / "in/a.tsv", rows), "--output", output
        )

    refused(result([("text",), ("去",)]), "no labelled row")
    refused(result([("text", "label"), ("去", 0), ("来", 1)]), "are not the run's", "--label-names")
    good = [("text", "label"), ("去", "山")]
    refused(result(good, tmp_path / "in"), "holds the input")
    refused(result(good, write(tmp_path / "mine/errors.csv", "mine").parent), "didn't write")
    assert result(good).status == result(good).status == 0


@pytest.mark.parametrize("task", ["pair", "multilabel", "ner", "regression"])
def test_predictions_are_written_in_the_format_of_their_name(run_for, shards_for, tmp_path, task):
    second = ["好"] * (task == "pair")
    texts = [shard_rows(shards_for(task), "test")[0]["text_a"], FORMULA, "007\x07"]
    rows = [["id", "text_a", *["text_b"] * len(second)], *([n, text, *second] for n, text in enumerate(texts)), ["bad"]]
    flags = ["--run", run_for(task), "--input", write(tmp_path / "new.tsv", rows), "--output"]
    for ending in ("jsonl", "csv", "tsv", "parquet", "XLSX"):
        succeed(predict.main, *flags, tmp_path / f"p.{ending}")
    lines, text = json_lines((tmp_path / "p.jsonl").read_text("utf-8")), "text_a" if second else "text"
    typed = pq.read_table(tmp_path / "p.parquet").to_pylist(maps_as_pydicts="strict")
    assert [{key: row[key] for key in line} for row, line in zip(typed, lines, strict=True)] == lines
    assert [row[text] for row in typed] == [*texts, None]
    plain = table(tmp_path / "p.csv")
    assert plain == table(tmp_path / "p.tsv", delimiter="\t")
    assert [row[text] for row in plain] == [texts[0], f"'{FORMULA}", texts[2], ""]
    assert ("类别" in plain[0]["facts"], "line 5" in plain[3]["error"], bool(plain[0]["label"])) == (True, True, True)
    with (tmp_path / "p.XLSX").open("rb") as file:
        header, *cells = openpyxl.load_workbook(file).active.iter_rows()
    place = [cell.value for cell in header].index(text)
    assert [(row[place].value, row[place].data_type) for row in cells[1:3]] == [(FORMULA, "s"), ("007\ufffd", "s")]
