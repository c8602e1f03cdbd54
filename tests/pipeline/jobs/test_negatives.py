"""Wrong answers for pairs that are all right."""

import pytest

from tests.support import read_json, refused, shard_rows, write

THINGS = ["kettle", "lamp", "heater", "camera", "router", "oven", "drill", "kite"]
PAIRS = [
    (f"How do I {verb} the {thing}?", f"To {verb} a {thing} ask us") for thing in THINGS for verb in ("mend", "wash")
]


def answers_by_question(folder, label, split="train"):
    found = {}
    for row in shard_rows(folder, split):
        if row["label"] == label:
            found.setdefault(row["text_a"], []).append(row["text_b"])
    return found


def test_questions_with_answers_get_the_wrong_ones_that_are_most_alike(job, out, tmp_path):
    printed = job("--train", write(tmp_path / "faq.tsv", [("question", "answer"), *PAIRS])).out
    assert "4 wrong answers added" in printed and read_json(out / "manifest.json")["task"] == "ranking"
    assert answers_by_question(out, "1") == {question: [answer] for question, answer in PAIRS}
    wrong = answers_by_question(out, "0")["How do I mend the lamp?"]
    assert (len(wrong), wrong[0]) == (4, "To wash a lamp ask us")
    job("--train", tmp_path / "faq.tsv", "--negatives", 0)
    assert [row["label"] for row in shard_rows(out)] == [None] * len(PAIRS)


def test_no_right_answer_is_taken_for_wrong_whichever_file_or_chain_gives_it(job, out, tmp_path):
    question, answer = PAIRS[0]
    train = write(tmp_path / "train.tsv", [("question", "answer"), *PAIRS])
    dev = write(tmp_path / "dev.tsv", [("question", "answer"), (question.upper(), PAIRS[1][1]), (answer, PAIRS[2][1])])
    job("--train", train, "--dev", dev, "--negatives", 20)
    assert set(answers_by_question(out, "0")[question]) == {answer for _, answer in PAIRS[3:]}


def test_wrong_answers_come_from_the_same_split(job, out, tmp_path):
    job("--train", write(tmp_path / "faq.tsv", [("question", "answer"), *PAIRS]), "--split", "1:1:0")
    for split in ("train", "dev"):
        right, wrong = (
            {text for of in answers_by_question(out, label, split).values() for text in of} for label in "10"
        )
        assert wrong and wrong <= right


def test_pairs_with_one_label_are_right_only_if_it_or_the_flag_says_so(job, out, tmp_path):
    def labelled(*labels):
        rows = [(*pair, labels[number % len(labels)]) for number, pair in enumerate(PAIRS)]
        return write(tmp_path / "pairs.tsv", [("sentence1", "sentence2", "label"), *rows])

    assert "--negatives 4" in job("--train", labelled(5)).err
    assert len(shard_rows(out)) == len(PAIRS)
    job("--train", labelled(5), "--negatives", 4)
    assert len(shard_rows(out)) == 5 * len(PAIRS)
    job("--train", labelled(1))
    assert len(shard_rows(out)) == 5 * len(PAIRS)
    refused(job.attempt("--train", labelled(0, 1), "--negatives", 4), "has wrong pairs already")


@pytest.mark.parametrize(
    ("rows", "phrase"),
    [([("question", "answer"), PAIRS[0]], "no unrelated"), ([("text", "label"), ("a b", "x")], "is for pairs")],
)
def test_what_cant_have_wrong_answers_is_refused(job, tmp_path, rows, phrase):
    refused(job.attempt("--train", write(tmp_path / "rows.tsv", rows), "--negatives", 2), phrase)
