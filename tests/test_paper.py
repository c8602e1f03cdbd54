"""The paper's experiment, on constructed files in its datasets' layouts."""

import csv
import io
import shutil

import pytest
import transformers

from benchmarks.paper import datasets
from benchmarks.paper.__main__ import GAINS, main
from tests.support import EXAMPLE, ROOT, call, example_rows, read_json, refused, shard_rows, succeed, write

SPLITS = ("train", "dev", "test")


def zhidao(count):
    """Titles with two replies each, empty questions and quoted newlines."""
    text, rows = io.StringIO(), example_rows(count)[1:]
    replies = [
        (title, "" if n % 2 else f"怎么办{n}", f'答案{best}，\n"好"', best)
        for n, (_, title) in enumerate(rows)
        for best in (1, 0)
    ]
    csv.writer(text).writerows([("title", "question", "reply", "is_best"), *replies])
    return text.getvalue()


@pytest.fixture
def folder(tmp_path):
    shutil.copy(EXAMPLE / "graph.spo", tmp_path / "CnDbpedia.spo")
    for seed, split in enumerate(SPLITS):
        texts = list(enumerate(text for _, text in example_rows(6, seed)[1:]))
        for name, rows in {
            "book_review": [("label", "text_a"), *((n % 2, text) for n, text in texts)],
            "lcqmc": [(text, f"今天{text}", n % 2) for n, text in texts],
            "xnli": [("label", "text_a", "text_b"), *((n % 3, text, "今天") for n, text in texts)],
            "dbqa": [
                ("qid", "label", "text_a", "text_b"),
                *((n, int(a == 0), text, f"答{a}") for n, text in texts for a in range(3)),
            ],
        }.items():
            write(tmp_path / "datasets" / name / f"{split}.tsv", rows)
    for name in ("law_qa", "insurance_qa"):
        write(tmp_path / "datasets" / f"{name}.csv", zhidao(60))
    return tmp_path


@pytest.mark.slow
def test_one_command_runs_all_six_datasets_at_the_papers_settings(folder, tmp_path_factory, vocabulary):
    model = shutil.copytree(vocabulary, tmp_path_factory.mktemp("encoder"), dirs_exist_ok=True)
    size = len((vocabulary / "vocab.txt").read_text("utf-8").splitlines())
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=size, **shape)).save_pretrained(model)
    write(folder / "jobs.toml", f"tokenizer = '{model}'\n" + (ROOT / "benchmarks/paper/jobs.toml").read_text())
    printed = succeed(main, "--folder", folder, "--seeds", 1, "--views", "append", "--device", "cpu").out
    for name, gain in GAINS.items():
        settings = read_json(folder / "comparisons" / name / "comparison.json")["settings"]
        assert (settings["epochs"], settings["batch_size"], settings["learning_rate"]) == (5, 32, 5e-5)
        assert any(line.startswith(name) and f"{gain:+.2f}" in line for line in printed.splitlines())
        assert read_json(folder / "shards" / name / "manifest.json")["settings"]["select"] == "first"
    titles = [[row["text_a"] for row in shard_rows(folder / "shards/law_qa", split)] for split in SPLITS]
    assert sum(map(len, titles)) == 120
    assert set(titles[0]).isdisjoint(titles[1] + titles[2])


def test_only_the_datasets_that_are_there_are_injected(folder, vocabulary, capsys):
    write(folder / "jobs.toml", f"tokenizer = '{vocabulary}'\n" + (ROOT / "benchmarks/paper/jobs.toml").read_text())
    shutil.rmtree(folder / "datasets/xnli")
    (folder / "datasets/law_qa.csv").unlink()
    names = [job.name for job in datasets.inject_present(folder).datasets]
    assert names == ["lcqmc", "book_review", "dbqa", "insurance_qa"]
    assert {path.parent.name for path in folder.glob("shards/*/manifest.json")} == set(names)
    assert "not there: xnli, law_qa" in capsys.readouterr().err


def test_missing_and_wrong_files_are_named(folder):
    refused(call(main, "--folder", folder / "datasets"), "datasets is missing")
    (folder / "CnDbpedia.spo").unlink()
    refused(call(main, "--folder", folder), "CnDbpedia.spo")
    assert (folder / "jobs.toml").read_text() == (ROOT / "benchmarks/paper/jobs.toml").read_text()
