"""predict --output-dir, on constructed rows."""

import gzip
import json
import re
import shutil
import subprocess
import sys

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

import cagbert
from pipeline import inject
from pipeline.jobs import runner
from tests.pipeline.support import wait_for_receipts
from tests.support import EXAMPLE, Command, call, read_json, refused, snapshot, succeed, write
from tests.training.support import corpus_rows
from training import predict
from training.inference import corpus_job, corpus_units, forecast

pytestmark = pytest.mark.slow

HEADER = ("pmid", "text", "title", "label")
COLUMNS = ["--columns", "id=pmid,text=text"]


def rows(numbers):
    return [HEADER, *((f"p{n}", f"去 n{n % 1000}x 玩", f"t{n}", "old") for n in numbers)]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(corpus_job, "CHUNK_BYTES", 1024)


@pytest.fixture
def corpus(tmp_path):
    write(tmp_path / "corpus/a.tsv", [*rows(range(150)), ("bad",)])
    packed = write(tmp_path / "b.tsv", rows(range(150, 200))).read_bytes()
    write(tmp_path / "corpus/later/b.tsv.gz", gzip.compress(packed))
    write(tmp_path / "corpus/_SUCCESS", "")
    return tmp_path / "corpus"


@pytest.fixture
def tag(run_for, corpus, out):
    usual = ["--run", run_for("ner"), "--input", corpus, *COLUMNS, "--output-dir", out]
    return Command(predict.main, lambda: [*usual, "--direct_num_workers", 1])


def summary(result):
    [found] = json.loads(result.out)["predictions"]
    return found


def test_a_kept_column_with_a_long_name_is_called_kept(tag, corpus):
    name = "year_of_the_first_publication"
    write(corpus / "a.tsv", [("pmid", "text", name), ("p1", "去 n1x 玩", 1999)])
    assert "… (kept)" in tag("--keep", name).err


def test_the_parts_hold_what_one_file_would_and_the_kept_columns(tag, run_for, corpus, out, tmp_path):
    printed = tag("--keep", "title,label,text,pmid").err
    assert "1 rows can't be read" in printed and "title (kept)" in printed
    succeed(predict.main, "--run", run_for("ner"), "--input", corpus, *COLUMNS, "--output", tmp_path / "one.parquet")
    found, expected = corpus_rows(out), corpus_rows(tmp_path / "one.parquet")
    assert len(read_json(out / "manifest.json")["files"]) > 3
    assert [row.pop("title") for row in found] == [
        *(f"t{n}" for n in range(150)),
        None,
        *(f"t{n}" for n in range(150, 200)),
    ]
    assert {(row.pop("input_label"), row.pop("pmid") == row["id"]) for row in found} == {("old", True), (None, False)}
    assert found[150].pop("id") == "a.tsv:152"
    del expected[150]["id"]
    assert found == expected


def test_only_new_changed_or_damaged_input_is_predicted_again(tag, corpus, out, tmp_path):
    parts = summary(tag("--json"))["parts"]
    before = snapshot(out)
    assert (summary(tag("--json"))["status"], snapshot(out)) == ("up to date", before)
    write(corpus / "0.tsv", rows([500]))
    write(corpus / "a.tsv", [*rows(range(150)), ("bad",), rows([501])[1]])
    assert summary(tag("--json"))["parts_written"] == 2
    write(out / read_json(out / "manifest.json")["files"][1]["path"], "damaged")
    shutil.rmtree(corpus / "later")
    assert summary(tag("--json"))["parts_written"] == 1
    tag("--output-dir", tmp_path / "anew")
    assert {name: data for name, (data, _) in snapshot(out).items()} == {
        name: data for name, (data, _) in snapshot(tmp_path / "anew").items()
    }
    assert 1 < summary(tag("--json", "--min-confidence", 0.5))["parts_written"] <= parts


def test_another_store_makes_every_part_stale(tag, store_of, out):
    tag()
    found = summary(tag("--json", "--store", store_of([("n1x", "类别", "山")])))
    assert found["parts_written"] == found["parts"]
    assert {
        entity["entry"]["name"] for row in corpus_rows(out) for entity in row["label"] or () if entity["entry"]
    } == {"n1x"}


def test_a_killed_job_resumes_and_two_workers_give_the_same_rows(tag, run_for, corpus, out, tmp_path):
    write(corpus / "more.tsv", rows(range(1000, 2500)))
    program = "import training.predict as p, training.inference.corpus_job as j; j.CHUNK_BYTES = 1024; p.main()"
    flags = ["--run", run_for("ner"), "--input", corpus, *COLUMNS, "--output-dir", out, "--direct_num_workers", 2]
    with subprocess.Popen([sys.executable, "-c", program, *map(str, flags)]) as running:
        wait_for_receipts(running, out, 3)
        running.kill()
    assert not (out / "manifest.json").exists()
    assert "resuming" in tag().err
    tag("--output-dir", tmp_path / "whole")
    assert corpus_rows(out) == corpus_rows(tmp_path / "whole")


def test_a_log_gets_lines_of_progress_and_the_model_is_loaded_once(tag, monkeypatch):
    monkeypatch.setattr(runner, "_LOG_SECONDS", 0.002)
    loads, load = [], corpus_units.LoadedRun
    monkeypatch.setattr(corpus_units, "LoadedRun", lambda *given, **named: loads.append(named) or load(*given, **named))
    printed = tag().err
    assert "Predicting: 1 of " in printed
    assert " left" in printed
    assert loads == [{"with_encoder": False}, {}]


def test_a_job_says_how_long_it_will_take_and_what_would_be_quicker(tag, monkeypatch):
    monkeypatch.setattr(corpus_units, "Timing", lambda _, __, gain: forecast.Timing(7200, 7200, gain and 2))
    printed = tag("--device", "cpu", "--direct_num_workers", 1).err
    hours, with_export = (int(found) for found in re.findall(r"take about (\d+) hours", printed)[:2])
    assert 8 <= hours <= 24  # The input is about five chunks, and the unit that was timed may be half of one.
    assert with_export == pytest.approx(hours / 2, abs=1)
    assert "student would take" in printed
    assert "take about" not in tag("--device", "cpu").err


@pytest.mark.parametrize(
    ("gain", "workers", "layers", "expected"),
    [
        (
            2,
            2,
            12,
            ["about 14 hours on 2 workers", "export would take about 8 hours", "student would take about 115 min"],
        ),
        (2, None, 1, ["about 28 hours on one worker, which", "export would take about 15 hours"]),
        (None, 1, 12, ["about 28 hours on 1 worker."]),
    ],
)
def test_only_the_encoders_share_of_the_time_is_saved(gain, workers, layers, expected):
    lines = forecast.describe(forecast.Timing(100, 90, gain), 1000, workers, layers, "run").splitlines()
    assert all(words in line for words, line in zip(expected, lines, strict=True))


def test_workers_share_the_cores_or_take_a_card_each(tag, monkeypatch):
    launched = []

    def run_stage(_, planned, work, runner, size, forecast):
        launched.append((runner.direct_num_workers, planned[0].model.threads))
        raise cagbert.InputError("seen")

    monkeypatch.setattr(corpus_job, "run_stage", run_stage)
    monkeypatch.setattr(corpus_job, "usable_cores", lambda: 8)
    tag.attempt("--direct_num_workers", 2)
    assert launched == [(2, 4)]
    program = "import training.inference.corpus_units as m, sys\n"
    program += "print(m._place_on_machine()[0], flush=True); sys.stdin.read()"
    start = lambda: subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)  # noqa: E731
    with start() as first, start() as second:
        assert {int(first.stdout.readline()), int(second.stdout.readline())} == {0, 1}


def test_a_run_that_changes_under_a_job_is_refused(tag, run_for, tmp_path, monkeypatch):
    run, perform = shutil.copytree(run_for("ner"), tmp_path / "run"), corpus_units.PredictUnit.run

    def with_other_run(unit):
        write(run / "run.json", json.dumps(read_json(run / "run.json") | {"calibration": None}))
        return perform(unit)

    monkeypatch.setattr(corpus_units.PredictUnit, "run", with_other_run)
    result = tag.attempt("--run", run)
    assert (result.status, "changed while this job ran" in result.err) == (1, True)


def test_jobs_toml_serves_both_commands_and_one_failure_stops_no_other(run_for, corpus, vocabulary, tmp_path):
    config = f"""tokenizer = "{vocabulary}"
direct_num_workers = 1
[datasets.example]
input = "{EXAMPLE}"
output = "shards"
[predictions.broken]
run = "absent"
input = "corpus"
output_dir = "none"
[predictions.notes]
run = "{run_for("single")}"
input = "corpus/*.tsv"
columns = "text=text"
keep = ["title"]
output_dir = "tagged"
"""
    path = write(tmp_path / "jobs.toml", config)
    result = call(predict.main, "--config", path, "--json", "--top-k", 1)
    assert result.status == 2
    assert [each["status"] for each in json.loads(result.out)["predictions"]] == ["failed", "written"]
    first = corpus_rows(tmp_path / "tagged")[0]
    assert (first["id"], first["title"], len(first["scores"])) == ("a.tsv:2", "t0", 1)
    succeed(inject.main, "--config", path, "--dry-run")


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--keep", "titel"], "Did you mean title?"),
        (["--pick", 3], "--pick can't be used with --output-dir"),
        (["--output-dir", "corpus/tagged"], "inside the input"),
        (["--output-dir", "."], "holds the input"),
        (["--output-dir", "theirs"], "didn't write"),
        (["--keeep", "title"], "Did you mean --keep?"),
    ],
)
def test_bad_flags_are_refused_and_nothing_is_touched(tag, tmp_path, monkeypatch, flags, phrase):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "theirs/manifest.json", "{}")
    before = snapshot(tmp_path)
    refused(tag.attempt(*flags), phrase)
    assert snapshot(tmp_path) == before


def test_from_python_and_in_a_users_pipeline(run_for, out):
    run, texts = run_for("single"), ["去 n1x", "去 n2x"]
    expected = [row["label"] for row in cagbert.Predictor(run).predict(texts)]
    made = cagbert.predict(run, {"text": texts, "year": [1999, 2020]}, output_dir=out, keep=["year"])
    assert pq.read_table(made.files).select(["year", "label"]).to_pydict() == {
        "year": ["1999", "2020"],
        "label": expected,
    }
    with beam.Pipeline(FnApiRunner()) as pipeline:
        found = pipeline | beam.Create([texts[0], {"text": texts[1], "year": 2020}]) | cagbert.Predict(run, top_k=1)
        found |= beam.Map(lambda row: (row["label"], row.get("year"), len(row["scores"])))
        assert_that(found, equal_to([(expected[0], None, 1), (expected[1], 2020, 1)]))
