import pytest

from tests.support import EXAMPLE, example_rows, read_json, refused, shard_rows, write

SPLITS = ("train", "dev", "test")


def texts(out):
    return {split: [row["text_a"] for row in shard_rows(out, split)] for split in SPLITS}


@pytest.mark.slow
def test_rows_are_divided_by_text_and_appending_moves_none(job, out, tmp_path, small_units):
    rows = example_rows(1000)
    path = write(tmp_path / "all.tsv", [*rows[:800], *rows[1:100], *[("bad",)] * 3])
    job("--train", path, "--split", "8:1:1")
    before = texts(out)
    assert sum(map(len, before.values())) == 898 == sum(len(set(some)) for some in before.values()) + 99
    assert len({text for some in before.values() for text in some}) == 799
    assert all(60 < len(before[split]) < 120 for split in SPLITS[1:])
    assert len((out / "rejected.jsonl").read_text("utf-8").splitlines()) == 3
    assert "up to date" in job("--train", path, "--split", "8:1:1").out
    job("--train", write(path, [rows[0], *rows[:0:-1]]), "--split", "0.8:0.1:0.1")
    assert all(set(before[split]) < set(texts(out)[split]) for split in SPLITS)


def test_a_questions_answers_stay_together_and_the_hash_never_changes(job, out, tmp_path):
    rows = [(f"第{q}个问题？", f"答案{a}", int(a == 0)) for q in range(12) for a in range(5)]
    job("--train", write(tmp_path / "all.tsv", [("question", "answer", "label"), *rows]), "--split", "1:1:1")
    assert read_json(out / "manifest.json")["task"] == "ranking"
    found = {split: sorted(int(text[1:-4]) for text in some[::5]) for split, some in texts(out).items()}
    assert (found["dev"], found["test"]) == ([2, 5], [3, 4, 7, 9, 10])
    assert found["train"] == [0, 1, 6, 8, 11]


def test_a_share_can_be_zero_or_come_out_empty(job, out, tmp_path):
    job("--train", EXAMPLE / "train.tsv", "--test", EXAMPLE / "test.tsv", "--split", "3:1:0")
    assert (len(texts(out)["train"] + texts(out)["dev"]), len(texts(out)["test"])) == (64, 16)
    flags = ["--train", EXAMPLE / "dev.tsv", "--split", "99999:1:1"]
    assert "leaves dev and test without a row" in job(*flags).err
    assert ("up to date" in job(*flags).out, list(read_json(out / "manifest.json")["splits"])) == (True, ["train"])


@pytest.mark.parametrize(("split", "phrase"), [("8:2", "8:1:1"), ("0:1:1", "8:1:1"), ("8:1:1", "a dev file is given")])
def test_bad_shares_are_refused(job, split, phrase):
    refused(job.attempt("--input", EXAMPLE, "--split", split), phrase)
