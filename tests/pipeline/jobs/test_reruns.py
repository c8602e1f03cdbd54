import json
import os
import shutil

import pytest

from pipeline.shards import read_manifest
from tests.support import (
    EXAMPLE,
    ROOT,
    example_rows,
    json_lines,
    shard_rows,
    snapshot,
    write,
)


def outcome(result):
    assert result.status == 0, result.err
    return json.loads(result.out)["datasets"][0]


def test_with_nothing_changed_nothing_is_rewritten(job, out, tmp_path):
    path = write(tmp_path / "train.tsv", example_rows(50))
    first, before = outcome(job("--train", path, "--json")), snapshot(out)
    path.touch()
    again = outcome(job("--train", path, "--json"))
    assert (again["status"], again["seconds"], snapshot(out)) == ("up to date", first["seconds"], before)


def test_content_decides_and_not_the_time_of_change(job, out, tmp_path):
    path = write(tmp_path / "train.tsv", "label\ttext\n1\t泰山\n")
    job("--train", path)
    times = path.stat()
    os.utime(write(path, "label\ttext\n1\t黄山\n"), ns=(times.st_atime_ns, times.st_mtime_ns))
    job("--train", path)
    assert ([row["text_a"] for row in shard_rows(out)], len(list(out.glob("train/*")))) == (["黄山"], 1)


def test_a_new_day_costs_only_its_file(job, out, tmp_path):
    for day in (1, 3):
        write(tmp_path / f"day{day}.tsv", [*example_rows(20, day), (f"bad {day}",)])
    job("--train", tmp_path / "day*.tsv")
    before = snapshot(out / "train")
    write(tmp_path / "day2.tsv", [*example_rows(20, 2), ("bad 2",)])
    assert outcome(job("--train", tmp_path / "day*.tsv", "--json"))["shards_written"] == 1
    assert before.items() < snapshot(out / "train").items()
    assert [row["text_a"] for row in shard_rows(out)] == [
        text for day in (1, 2, 3) for _, text in example_rows(20, day)[1:]
    ]
    assert [row["text"] for row in json_lines((out / "rejected.jsonl").read_text())] == ["bad 1", "bad 2", "bad 3"]
    (tmp_path / "day1.tsv").unlink()
    assert outcome(job("--train", tmp_path / "day*.tsv", "--json"))["shards_written"] == 0
    assert (len(shard_rows(out)), len(snapshot(out / "train"))) == (40, 2)


def test_appended_rows_cost_only_the_last_units(job, tmp_path, small_units):
    assert outcome(job("--train", write(tmp_path / "t.tsv", example_rows(900)), "--json"))["shards_written"] > 10
    assert outcome(job("--train", write(tmp_path / "t.tsv", example_rows(910)), "--json"))["shards_written"] <= 2


@pytest.mark.slow
def test_a_dry_run_says_what_is_stale_and_why_and_writes_nothing(job, out, tmp_path, vocabulary):
    graph, data = shutil.copy(EXAMPLE / "graph.spo", tmp_path), shutil.copytree(EXAMPLE, tmp_path / "data")
    flags = ["--kg", graph, "--store", tmp_path / "store", "--input", data]
    assert "no store has been built" in job(*flags, "--dry-run").out
    assert not out.exists()
    assert not (tmp_path / "store").exists()
    job(*flags)
    before = snapshot(out)
    assert job(*flags, "--dry-run").out.count("up to date") == 2
    other = write(tmp_path / "other/vocab.txt", (vocabulary / "vocab.txt").read_text("utf-8") + "more\n").parent
    write(data / "dev.tsv", example_rows(5))
    changes = ["--max-facts", 1, "--tokenizer", other, "--kg-filter", "paper"]
    reasons = outcome(job(*flags, *changes, "--dry-run", "--json"))["reasons"]
    assert reasons[:3] == ["the graph changed", "the tokenizer changed", "--max-facts changed"]
    assert (reasons[3].startswith("new or changed"), snapshot(out)) == (True, before)
    assert outcome(job(*flags, "--json"))["shards_written"] == 1
    result = json.loads(job(*flags, "--tokenizer", other, "--encoding", "big5", "--json").out)
    assert (result["graph"]["status"], result["datasets"][0]["shards_written"]) == ("up to date", 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern", ["dev/*.parquet", "tokenizer.json", "rejected.jsonl", "report.html", "manifest.json"]
)
def test_a_damaged_file_is_noticed_and_mended(job, out, tmp_path, pattern):
    flags = ["--input", EXAMPLE, "--test", write(tmp_path / "t.tsv", [*example_rows(5), ("bad",)]), "--json"]
    job(*flags)
    good, path = snapshot(out), next(out.glob(pattern))
    path.write_bytes(path.read_bytes()[:-5])
    assert path.name in outcome(job(*flags))["reasons"][0]
    assert all(data == good[name][0] for name, (data, _) in snapshot(out).items() if name != "manifest.json")


def test_an_earlier_manifest_is_read_with_the_keys_of_todays():
    manifest = read_manifest(str(ROOT / "tests/samples/shards-v1"))
    [receipt] = manifest.sources[0].units
    assert (manifest.seconds["compiling"], receipt["first"], receipt["label_counts"]) == (0, None, [])
