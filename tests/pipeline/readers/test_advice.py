"""What is said about a file that may be misread, and that the flags in a message work."""

import re
import shlex

import pytest

from pipeline import inject
from tests.pipeline.readers.saving import json_lines
from tests.support import EXAMPLE, ROOT, call, read_json, shard_rows, triples, write

TEXTS = [f"第{n}天去了泰山，风景很好" for n in range(12)]
EXAMPLES = re.compile(r"(?m)(?:: |^ +|or )(--[a-z-]+ (?:'[^']*'|[^\s:]+))(?=$|: | or )")


@pytest.mark.parametrize(
    ("row", "phrase"),
    [
        (lambda n: {"text": [{"role": "user", "content": TEXTS[n]}], "label": n % 2}, "texts seem to be JSON"),
        (lambda n: {"text": "O B-LOC I-LOC O", "label": n % 2}, "texts seem to be sequences of tags"),
        (lambda n: {"text": f"我/r 去/v 泰山/ns 了/u {n}", "label": n % 2}, "mixed with labels or tags"),
        (lambda n: {"text": TEXTS[n], "label": {"aspect": "景色", "mood": "好坏"[n % 2]}}, "seem to be JSON"),
        (lambda n: {"text": TEXTS[n], "label": ["B-LOC", "O"][n % 2]}, "single words"),
        (lambda n: {"text": TEXTS[n], "label": ["好", "坏", "#N/A"][n % 3]}, "no value"),
        (lambda n: {"text_a": TEXTS[n], "text_b": "好", "label": "O B-LOC O"}, "sequences of tags"),
    ],
)
def test_what_is_still_markup_is_shown_as_it_was_read_on_every_run(job, tmp_path, row, phrase):
    path = write(tmp_path / "rows.jsonl", json_lines(map(row, range(12))))
    for result in (job("--train", path), job("--train", path)):
        assert phrase in result.err
        assert "A row was read as" in result.err


def test_a_clean_dataset_has_no_warning_and_shows_a_row(job):
    result = job("--input", EXAMPLE)
    label, text = (EXAMPLE / "train.tsv").read_text("utf-8").splitlines()[1].split("\t")
    assert (f"First row  {text!r} → {label}" in result.out, "First fact " in result.out) == (True, True)
    assert "seem to be" not in result.err


WIDE = [("甲", *(f"列{n}" for n in range(14))), *(("泰山", *(f"值{row}{n}" for n in range(14))) for row in range(3))]
FAULTY = {
    "unclear columns": (
        "--train",
        [
            ("sentence", "relation", "head", "at"),
            *((t, "甲乙"[n % 2], "丙丁戊"[n % 3], 0) for n, t in enumerate(TEXTS)),
        ],
        [],
    ),
    "many columns": ("--train", [(*range(n, n + 14), text) for n, text in enumerate(TEXTS)], []),
    "too few roles": (
        "--train",
        [(n, text, n % 2) for n, text in enumerate(TEXTS)],
        ["--columns", "text,label,id,skip,skip"],
    ),
    "another task": (
        "--train",
        [("text_a", "text_b", "label"), *((text, "好", 1) for text in TEXTS)],
        ["--task", "single"],
    ),
    "numbered tags": ("--train", json_lines([{"tokens": list("去泰山"), "tags": [0, 3, 4]}] * 3), []),
    "inclusive ends": ("--train", json_lines([{"text": "去泰山玩", "label": [[1, 1, "X"], [2, 2, "X"]]}]), []),
    "later lists": (
        "--train",
        [("text", "label"), *[("泰山", '["甲"]')] * 2100, ("山", '["甲", "乙"]')],
        [],
    ),
    "a wide graph": ("--kg", WIDE, []),
    "too few of its roles": ("--kg", WIDE, ["--kg-columns", "subject,predicate,object"]),
    "too few of its values": ("--kg", WIDE, ["--kg-columns", "subject,value"]),
    "a graph's header": ("--kg", [("id", "head", "kind", "tail"), *((n, "泰山", "位于", n) for n in range(3))], []),
}


def follow_advice(flags, out, check=None):
    """Run a command that is refused, and then again with each example in its message. Returns the examples.

    `check` is given the train rows after each of those runs.
    """
    result = call(inject.main, *flags, "--output", out)
    examples = EXAMPLES.findall(result.err)
    assert (result.status, bool(examples)) == (2, True), result.err
    for example in examples:
        again = call(inject.main, *flags, *shlex.split(example), "--output", out)
        assert again.status == 0, (example, again.err)
        if check:
            check(shard_rows(out))
    return examples


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTY)
def test_every_example_in_an_error_works(tmp_path, vocabulary, out, fault):
    flag, content, more = FAULTY[fault]
    train = write(tmp_path / "train.tsv", [("text", "label"), *((text, n % 2) for n, text in enumerate(TEXTS))])
    files = {"--kg": EXAMPLE / "graph.spo", "--train": train, flag: write(tmp_path / "file", content)}

    def check(rows):
        assert {"山" in row["text_a"] for row in rows} == {True}
        if flag == "--kg":
            # Rows that are read as entities with different ids each get a sense, as in "泰山 (1)".
            assert {subject.split(" (")[0] for row in rows for subject, _, _ in triples(row)} == {"泰山"}

    follow_advice([*(word for pair in files.items() for word in pair), *more, "--tokenizer", vocabulary], out, check)


SENTENCES = [f"We flew to the coast on day {n} ." for n in range(12)]


def test_the_advice_for_two_sentences_beside_their_ids_also_reads_the_test_file(tmp_path, job_flags, out):
    names = ("#1 ID", "#2 ID", "#1 String", "#2 String")
    rows = [(100 + n, 200 + n, text, f"It was then that {text}") for n, text in enumerate(SENTENCES)]
    write(tmp_path / "data/train.tsv", [("Quality", *names), *((n % 2, *row) for n, row in enumerate(rows))])
    write(tmp_path / "data/test.tsv", [("index", *names), *((n, *row) for n, row in enumerate(rows))])
    assert follow_advice([*job_flags, "--input", tmp_path / "data"], out) == ["--columns label,skip,skip,text_a,text_b"]
    for split, labels in (("train", ["0", "1"] * 6), ("test", [None] * 12)):
        found = [(row["text_a"], row["text_b"], row["label"]) for row in shard_rows(out, split)]
        assert found == [(*row[2:], label) for row, label in zip(rows, labels, strict=True)]


def test_the_advice_takes_neither_a_source_nor_a_rare_mark_for_the_label(tmp_path, job_flags, out):
    write(tmp_path / "data/train.tsv", [(f"ab{n % 3}", n % 2, "*" * (n % 2), t) for n, t in enumerate(SENTENCES)])
    write(tmp_path / "data/test.tsv", [("index", "sentence"), *enumerate(SENTENCES)])
    assert follow_advice([*job_flags, "--input", tmp_path / "data"], out) == ["--columns skip,label,skip,text"]
    assert [row["text_a"] for row in shard_rows(out, "test")] == SENTENCES


def test_a_second_sentence_is_never_offered_as_the_label(tmp_path, job_flags, out):
    path = write(tmp_path / "pairs.tsv", [("question", "answer"), *zip(SENTENCES, SENTENCES[::-1], strict=True)])
    assert follow_advice([*job_flags, "--train", path, "--task", "single"], out) == ["--columns text,skip"]


def test_an_answer_that_the_test_file_lacks_is_offered_as_the_label(tmp_path, job_flags, out):
    write(
        tmp_path / "data/train.json", json_lines({"id": n, "question": t, "answer": "是"} for n, t in enumerate(TEXTS))
    )
    write(tmp_path / "data/test.json", json_lines([{"id": 0, "question": "泰山？"}]))
    assert follow_advice([*job_flags, "--input", tmp_path / "data"], out) == ["--columns id,text,label"]


CASES = ROOT.parent / "shared/cases"
RIGHT = {
    "'我们下周去杭州开会' → [杭州 (LOC)]": "spans_* hf_integer* tags_[sp]* conll_p* ernie* labelstudio_spans*",
    "'We flew to Oslo on Monday' → [Oslo (LOC)]": "conll_index* tags_b_o*",
    "'杭州的酒店又干净又便宜' → [住宿, 价格]": "*hash* *one_hot* *numbered* *ragged* *choices*",
    "'杭州的酒店又干净又便宜' → 好评": "plain* fasttext* tokens_as* *one_item* *studio_full* hf_hidden*/train*",
}


@pytest.mark.slow
@pytest.mark.skipif(not CASES.is_dir(), reason="../shared/cases is absent")
@pytest.mark.parametrize("first", RIGHT)
def test_the_shared_cases(job, out, first):
    for path in (path for pattern in RIGHT[first].split() for path in CASES.glob(pattern)):
        assert f"First row  {first}\n" in job("--train", path).out, path.name
        assert not read_json(out / "manifest.json")["splits"]["train"]["rejected"]
