"""A corpus job reads each row once, and loses neither its own work nor another job's. The data is made up."""

import contextlib
import json
import os
import shutil

import pytest

import cagbert
from pipeline.storage import folders
from tests.support import Command, refused, snapshot, write
from tests.training.support import corpus_rows
from training import predict
from training.inference.corpus_units import PredictUnit


@pytest.fixture(scope="module")
def tagger(made_once, vocabulary):
    def make(folder):
        lists = [write(folder / "drug.txt", "zorvex\ntalmin\n"), write(folder / "disease.txt", "gout\nague\n")]
        files = {"kg": lists, "store": folder / "store", "unlabelled": write(folder / "notes.txt", "zorvex for gout\n")}
        shards = cagbert.inject(**files, tokenizer=vocabulary, output=folder / "shards")
        cagbert.train(shards, output=folder / "run", graph_only=True, kind_labels="drug=Drug,disease=Disease")

    return made_once("corpus-tagger", make) / "run"


@pytest.fixture
def notes(tmp_path):
    for name in "abc":
        write(tmp_path / f"notes/{name}.txt", f"{name} takes zorvex\n")
    return tmp_path / "notes"


@pytest.fixture
def job(tagger, out):
    return Command(predict.main, lambda: ["--run", tagger, "--output-dir", out])


def texts(out):
    return [row["text"] for row in corpus_rows(out)]


@pytest.mark.slow
def test_a_store_without_the_runs_kinds_is_refused(job, notes, out, tagger, tmp_path):
    job("--input", notes)
    before, lists = snapshot(out), [tagger.parent / "disease.txt", write(tmp_path / "drugs.txt", "zorvex\n")]
    store = cagbert.load_kg(kg=lists, store=tmp_path / "store")
    refused(job.attempt("--input", notes, "--store", store), "relies on: type: drug.", "type: drugs")
    assert snapshot(out) == before
    cagbert.load_kg(kg=[lists[0], write(tmp_path / "drug.txt", "takes\n")], store=store)
    job("--input", notes, "--store", store)
    assert corpus_rows(out)[0]["label"][0]["text"] == "takes"


@pytest.mark.slow
def test_entries_are_not_lost_with_a_plain_taggers_store(job, notes, run_for, tmp_path):
    run = shutil.copytree(run_for("ner", "--knowledge", "none"), tmp_path / "plain")
    job("--input", notes, "--run", run)
    write(run / "run.json", json.dumps(json.loads((run / "run.json").read_bytes()) | {"store": str(tmp_path / "gone")}))
    refused(job.attempt("--input", notes, "--run", run), "have entries")


def test_another_jobs_folder_is_refused(job, notes, out, tagger, tmp_path):
    job("--input", notes)
    before, other_run = snapshot(out), shutil.copytree(tagger, tmp_path / "other")
    other = write(tmp_path / "other.txt", "gout\n")
    for flags in ([other, "--run", other_run], [other], [notes / "a.txt", "--run", other_run]):
        refused(job.attempt("--input", *flags), "another job")
    assert snapshot(out) == before
    job("--input", notes, "--run", other_run)
    job("--input", notes.rename(tmp_path / "renamed"), "--run", other_run)
    assert len(texts(out)) == 3


def test_an_input_that_changes_costs_only_its_own_parts(job, notes, out, tmp_path, monkeypatch):
    run = PredictUnit.run
    with monkeypatch.context() as patch:
        patch.setattr(PredictUnit, "run", lambda unit: (run(unit), write(notes / "c.txt", "c has ague\n"))[0])
        refused(job.attempt("--input", notes), "c.txt changed")
    refused(job.attempt("--input", write(tmp_path / "other.txt", "gout\n")), "another job")
    assert "1 of 3 parts written" in job("--input", notes).out
    assert texts(out)[-1] == "c has ague"


@pytest.mark.slow
def test_an_input_that_is_edited_while_the_job_waits_is_read_as_it_is_then(job, notes, out, monkeypatch):
    lock = folders.lock

    @contextlib.contextmanager
    def after_an_edit(folder):
        write(notes / "a.txt", "edited\n")
        with lock(folder) as check:
            yield check

    with monkeypatch.context() as patch:
        patch.setattr(folders, "lock", after_an_edit)
        job("--input", notes)
    assert texts(out)[0] == "edited"
    write(notes / "a.txt", "a takes zorvex\n")
    job("--input", notes)
    assert texts(out)[0] == "a takes zorvex"


def test_neither_its_own_parts_nor_a_linked_folder_are_read_again(job, out, tmp_path):
    write(tmp_path / "in/2025/a.txt", "gout\n")
    (tmp_path / "in/latest").symlink_to("2025")
    (tmp_path / "in/2025/up").symlink_to("..")
    for given in (tmp_path / "*/*/*", tmp_path / "*/*/*", tmp_path / "in"):
        job("--input", given)
        assert texts(out) == ["gout"]


def test_clutter_and_one_annotated_file_hide_no_other(job, notes, out):
    write(notes / "a.ann", "T1\tDrug 8 14\tzorvex\n")
    write(notes / "b.txt", "b one\nb two\n")
    write(notes / "more/d.csv", "id,text\n,d has gout\n7,e has ague\n")
    write(notes / "Thumbs.db", b"\xd0\xcf\x11\xe0" + bytes(99))
    write(notes / "blank.txt", "\ufeff \r\n\r\n")
    assert "blank.txt is empty" in job("--input", notes).err
    assert [row["id"] for row in corpus_rows(out)] == ["a", "b.txt:1", "b.txt:2", "c.txt:1", "d.csv:2", "7"]
    for name in "bc":
        write(notes / f"{name}.ann", "")
    job("--input", notes)
    assert [row["id"] for row in corpus_rows(out)] == ["a", "b", "blank", "c", "d.csv:2", "7"]


@pytest.mark.slow
def test_every_kept_column_is_written(job, out, tmp_path):
    rows = [{"title": "T", "text": "gout " * 30, "label": "L", "input_label": "I"}] * 6_000
    path = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, [*rows, rows[0] | {"journal": "J"}])))
    assert path.stat().st_size > 1 << 20
    job("--input", path, "--keep", "title,label,input_label,journal")
    last = corpus_rows(out)[-1]
    assert [last[name] for name in ("title", "input_input_label", "input_label", "journal")] == list("TLIJ")


@pytest.mark.slow
def test_what_replaces_a_run_or_a_part_is_on_disk_first(job, notes, out, fit, run, monkeypatch):
    """A power cut can't be staged, so this follows the calls: nothing is deleted until its successor is forced."""
    fit()
    job("--input", notes)
    forced, forced_at_deletion, fsync, rmtree = set(), [], os.fsync, shutil.rmtree
    monkeypatch.setattr(os, "fsync", lambda file: forced.add(os.fstat(file).st_ino) or fsync(file))

    def noting(path, **options):
        if path == run / "unfinished":
            forced_at_deletion.extend(file.stat().st_ino in forced for file in (run, *run.glob("[a-zR]*.*")))
        rmtree(path, **options)

    monkeypatch.setattr(shutil, "rmtree", noting)
    fit("--overwrite", "--seed", 1)
    assert len(forced_at_deletion) > 8
    assert all(forced_at_deletion)
    forced.clear()
    job("--input", notes, "--min-link-score", 0.9)
    assert {path.stat().st_ino for path in (out, out / "manifest.json", *out.glob("parts/*"))} <= forced
