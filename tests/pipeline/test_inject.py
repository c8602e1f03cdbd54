import hashlib
import json
import os
import shlex
import subprocess

import apache_beam as beam
import pytest

from pipeline import inject
from pipeline.readers.formats import syntax
from tests.support import (
    EXAMPLE,
    example_rows,
    inject_command,
    json_lines,
    read_json,
    refused,
    shard_rows,
    shared,
    snapshot,
    succeed,
    triples,
    write,
)


def test_the_example_runs_with_no_other_flag(tmp_path, monkeypatch, hub):
    hub()
    monkeypatch.chdir(tmp_path)
    result = succeed(inject.main, "--runner", "DirectRunner")
    assert "warning" not in result.err
    for phrase in ("coverage", "facts per row", "Seconds    graph", "cagbert train --shards out/example"):
        assert phrase in result.out
    assert all(row["facts"] for row in shard_rows(tmp_path / "out/example"))


def test_the_manifest_keeps_the_contract(job, out):
    job("--input", EXAMPLE)
    manifest = read_json(out / "manifest.json")
    assert (manifest["format_version"], manifest["task"]) == (4, "single")
    assert manifest["labels"] == sorted(["美食", "旅行", "文学", "科技"])
    assert {"triples", "entities", "dropped"} <= manifest["graph"].keys()
    assert min(manifest["seconds"]["graph"], manifest["seconds"]["injection"]) > 0
    assert {name: split["rows"] for name, split in manifest["splits"].items()} == {"train": 64, "dev": 16, "test": 16}
    listed = manifest["files"] | {
        file["path"]: file["sha256"] for split in manifest["splits"].values() for file in split["files"]
    }
    found = {
        name: hashlib.sha256(data).hexdigest() for name, (data, _) in snapshot(out).items() if name != "manifest.json"
    }
    assert found == listed


@pytest.mark.slow
def test_every_row_is_in_a_shard_or_rejected_with_its_line(job, out, tmp_path, small_units):
    rows = [("id", *row) if n == 0 else (n, *row) for n, row in enumerate(example_rows(900))]
    bad = {100: ("one cell",), 450: (1, "美食", " "), 700: (1, "美食", "a", "b"), 800: rows[0]}
    path = write(tmp_path / "train.tsv", [bad.get(line, row) for line, row in enumerate(rows, 1)])
    assert "4 of the rows can't be read" in job("--train", path).err
    rejected = json_lines((out / "rejected.jsonl").read_text("utf-8"))
    assert [(row["file"], row["line"], row["text"]) for row in rejected] == [
        (str(path), line, "\t".join(map(str, row))) for line, row in bad.items()
    ]
    assert all(row["reason"] for row in rejected)
    kept = [(str(id_), label, text) for line, (id_, label, text) in enumerate(rows, 1) if line > 1 and line not in bad]
    assert [(row["id"], row["label"], row["text_a"]) for row in shard_rows(out)] == kept


def test_too_many_rejects_fail_and_show_the_first(job, tmp_path):
    job("--train", write(tmp_path / "a.tsv", [*example_rows(20), *[("bad",)] * 3]))
    path = write(tmp_path / "b.tsv", [*example_rows(20), *[("bad",)] * 4])
    refused(job.attempt("--train", path), "4 of the 24", "b.tsv, line 22", "--max-rejected")
    job("--train", path, "--max_rejected", 0.2)


@pytest.mark.slow
def test_the_output_is_the_same_for_any_workers_and_hash_seed(tmp_path, vocabulary, example_store):
    path, outputs = write(tmp_path / "train.tsv", example_rows(600)), []
    write(tmp_path / "pipeline.py", "raise SystemExit('a user file of the same name')")
    for workers in (1, 3):
        output = tmp_path / f"with {workers}"
        flags = ["--store", example_store, "--tokenizer", vocabulary, "--train", path, "--output", output]
        command, environment = (
            inject_command(*flags, "--direct_num_workers", workers),
            {"PYTHONHASHSEED": str(workers), "PYTHONSAFEPATH": "1"},
        )
        result = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True, cwd=tmp_path)
        assert result.stderr == b""
        outputs.append({name: data for name, (data, _) in snapshot(output).items() if name != "manifest.json"})
    assert outputs[0] == outputs[1]
    assert len(outputs[0]) > 8


def test_two_rows_and_four_workers(job, out, tmp_path):
    job("--train", write(tmp_path / "t.tsv", example_rows(2)), "--direct-num-workers", 4)
    assert len(shard_rows(out)) == 2


def test_labels_never_influence_the_facts(job, out, tmp_path):
    chosen = []
    for label in ("朝代", "代表作"):
        job("--train", write(tmp_path / "t.tsv", [("label", "text_a"), (label, "李白很有名")]))
        chosen.append(triples(shard_rows(out)[0]))
    assert chosen[0] == chosen[1] != []


def test_no_match_gives_the_text_alone_and_a_warning(job, out, tmp_path):
    assert "coverage is 0%" in job("--train", write(tmp_path / "t.tsv", [("label", "text"), (1, "今天很好")])).err
    assert [len(row["input_ids"]) for row in shard_rows(out)] == [6]


def test_cut_rows_and_overlap_are_counted(job, tmp_path):
    rows = example_rows(10)
    train, test = write(tmp_path / "train.tsv", rows), write(tmp_path / "test.tsv", [*rows[:4], ("美食", "新的")])
    result = job("--train", train, "--test", test, "--max-length", 8)
    assert "3 test texts (75.0%) also occur in train" in result.out
    assert "93% of the rows were cut at --max-length 8" in result.err


def test_a_split_can_be_parts_a_folder_or_a_glob(job, out, tmp_path):
    days = [example_rows(3, seed) for seed in range(3)]
    for day, rows in enumerate(days):
        write(tmp_path / f"in/train-0000{day}-of-00003.tsv", rows)
        write(tmp_path / f"in/validation/part{day}.tsv", [*rows, ()])
    write(tmp_path / "in/validation/part9.tsv", "")
    result = job("--input", tmp_path / "in", "--test", tmp_path / "i?/valid*/*.tsv")
    assert "part9.tsv is empty" in result.err
    for split in ("train", "dev", "test"):
        assert [row["text_a"] for row in shard_rows(out, split)] == [text for rows in days for _, text in rows[1:]]
    write(tmp_path / "in/train.csv", "label,text\n1,好\n")
    refused(job.attempt("--input", tmp_path / "in"), "more than one train file")


def test_two_copies_of_a_file_both_count(job, out, tmp_path):
    job("--train", *(write(tmp_path / name, example_rows(3)) for name in "ab"))
    assert (len(shard_rows(out)), len(list(out.glob("train/*")))) == (6, 2)


def test_an_unlabelled_test_file(job, out, tmp_path):
    result = job("--train", EXAMPLE / "train.tsv", "--test", write(tmp_path / "test.txt", "去泰山\n读李白\n"))
    assert ([row["label"] for row in shard_rows(out, "test")], result.err) == ([None, None], "")


def test_ner_rows_have_offsets_and_facts_at_each_mention(job, out, tmp_path):
    job(
        "--train",
        write(
            tmp_path / "t.tsv",
            [("text_a", "label"), (" ".join("泰山abc泰山泰山"), "B-LOC I-LOC O O O B-LOC I-LOC O O")],
        ),
    )
    [row] = shard_rows(out)
    assert sorted(fact["start"] for fact in row["facts"]) == [0, 0, 5, 5, 7, 7]
    assert [tuple(span.values()) for span in row["offsets"]] == [(0, 0), *((n, n + 1) for n in range(9)), (0, 0)]


def test_word_and_block_lists_come_from_files(job, out, tmp_path):
    flags = [
        "--words",
        write(tmp_path / "words", "泰山蛋糕 n\n".encode("gbk")),
        "--block-names",
        write(tmp_path / "block", "\ufeff李白\r\n"),
    ]
    job(
        "--train",
        write(tmp_path / "t.tsv", [("label", "text"), (1, "李白和杜甫吃泰山蛋糕")]),
        *flags,
        "--predicates",
        "字，类别",
    )
    assert triples(shard_rows(out)[0]) == [("杜甫", "字", "子美")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "flags", "phrase"),
    [
        (None, [], "does not exist"),
        ("", [], "is empty"),
        ("label\ttext_a\n", [], "no rows"),
        ("label\ttext_a\n1\t好\n", ["--max-fact", "2"], "Did you mean --max-facts?"),
        ("label\ttext_a\n1\t好\n", ["--direct_running_mod=x"], "--direct_running_mode"),
        ("label\ttext_a\n1\t好\n", ["--json", "stray"], "unexpected argument stray"),
        ("label\ttext_a\n1\t好\n", ["--max-length", "0"], "at least"),
        ("label\ttext_a\n1\t好\n", ["--runner", "Nope"], "--runner Nope"),
        ("label\ttext_a\n1\t好\n", ["--task", "pair"], "needs 2"),
        ("label\ttext_a\n1\t好\n", ["--tokenizer", EXAMPLE], "vocab.txt"),
        ("label\ttext_a\n1\t好\n", ["--kg", "missing.spo"], "missing.spo does not exist"),
        ("label\ttext_a\n1\t好\n", ["--kg-filter", "paper"], "with --kg"),
        ("label\ttext_a\n1\t好\n", ["--encoding", "nope"], "--encoding nope"),
        ([("label", "text"), *((n, "好") for n in range(syntax.LABELS + 1))], [], "distinct labels"),
        ([("label", "text"), *[("心", "好")] * 3000, ("心,肺", "好")], [], "--task multilabel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_and_the_earlier_output_stays_whole(job, out, tmp_path, content, flags, phrase):
    job("--input", EXAMPLE)
    before, path = snapshot(out), tmp_path / "train.tsv"
    refused(job.attempt("--train", path if content is None else write(path, content), *flags), phrase)
    assert snapshot(out) == before


def test_beams_own_options_pass_through(job, monkeypatch):
    received, run = [], beam.Pipeline.run

    def noting(pipeline, *arguments, **keywords):
        options = pipeline.options.get_all_options()
        received.append((options["job_name"], "ours" in (options["experiments"] or ())))
        return run(pipeline, *arguments, **keywords)

    monkeypatch.setattr(beam.Pipeline, "run", noting)
    job("--input", EXAMPLE, "--job-name", "nightly", "--direct_running_mode=multi_threading", "--experiments=ours")
    assert set(received) == {("nightly", True)}


@pytest.mark.parametrize("name", ["notes.txt", "tokenizer.json", "manifest.json", "train/mine.parquet"])
def test_a_folder_with_other_things_is_refused(job, out, name):
    write(out / name, "{}")
    refused(job.attempt("--input", EXAMPLE), "didn't write")
    assert list(snapshot(out)) == [name]


def test_the_next_command_can_be_pasted(job, tmp_path):
    output = tmp_path / "it's $(mine)"
    assert shlex.split(job("--input", EXAMPLE, "--output", output).out.splitlines()[-1])[4] == str(output)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task", "rows", "rejected"),
    [
        ("answer_check", "pair", 7000, 0),
        ("book_review", "single", 39997, 0),
        ("cdr_pubtator", "ner", 1500, 0),
        ("chnsenticorp", "single", 11963, 0),
        ("dbqa", "ranking", 39969, 0),
        ("insurance_qa", "pair", 7498, 0),
        ("lcqmc", "pair", 21301, 0),
        ("msra_ner", "ner", 6954, 0),
        ("news_titles", "single", 20000, 0),
        ("trec", "single", 5951, 1),
        ("xnli", "pair", 7500, 0),
        ("zangfu", "multilabel", 885, 0),
    ],
)
def test_real_datasets_need_no_flag(job, name, task, rows, rejected):
    [found] = json.loads(job("--input", shared(f"datasets/{name}"), "--json").out)["datasets"]
    totals = [sum(split[key] for split in found["splits"].values()) for key in ("rows", "rejected")]
    assert (found["task"], *totals) == (task, rows, rejected)


@pytest.mark.parametrize("split", ["dev", "test"])
def test_a_train_file_is_never_scored_on(job, tmp_path, split):
    train, scored = (write(tmp_path / f"{name}.tsv", example_rows(9, seed)) for seed, name in enumerate("ab"))
    refused(job.attempt("--train", tmp_path / "*.tsv", f"--{split}", scored), f"The {split} file {scored} is given as")
    copy = write(tmp_path / "copy.txt", scored.read_bytes())
    refused(job.attempt("--train", train, copy, f"--{split}", scored), "is a copy of")


@pytest.mark.slow
def test_the_texts_of_dev_and_test_are_kept_out_of_the_unlabelled_split(job, out, tmp_path):
    def texts(split):
        return {row["text_a"] for row in shard_rows(out, split)}

    rows = write(tmp_path / "rows.tsv", example_rows(60))
    assert "Held out" in job("--train", rows, "--split", "2:1:1", "--unlabelled", rows).out
    assert texts("unlabelled") == texts("train")
    notes = write(tmp_path / "notes.txt", "去泰山, 再去西湖\n读李白\n")
    for held_out, left in (("去泰山 , 再去西湖", "读李白"), ("读李白", "去泰山, 再去西湖")):
        test = write(tmp_path / "test.tsv", [("label", "text"), ("旅行", held_out)])
        job("--train", rows, "--test", test, "--unlabelled", notes)
        assert texts("unlabelled") == {left}
    refused(job.attempt("--train", rows, "--test", test, "--unlabelled", test), "is also in dev or test")
