"""Prose comes back whole, with the line that it came from."""

import random
import textwrap

import pytest

from pipeline.readers.datasets.files import inspect_dataset
from pipeline.settings import ReadSettings
from tests.support import shard_rows, write

SENTENCE = "the patient took low molecular weight heparin for deep vein thrombosis and was well, then left (early)"


@pytest.fixture
def read(tmp_path):
    def read(content, name="notes.txt", size=1 << 20, **settings):
        path = str(write(tmp_path / name, content))
        [file] = inspect_dataset([path], ReadSettings(**settings), "ner", labelled=False)
        pieces = list(file.rows(True, size))
        assert not any(rows.rejected for rows in pieces)
        return [
            row for rows in pieces for row in zip(rows.lines.tolist(), rows.columns["text_a"].to_pylist(), strict=True)
        ]

    return read


PROSE = {
    "commas": ["On aspirin, doing well today"] * 4,
    "one line with commas": ["On aspirin, doing well, and at home"],
    "a line like a header": ["Seen on Monday", "Review", "No change"],
    "a first line like a header": ["Review", "No change"],
    "brackets like markup": ["Calcium ([Ca(2+)](i)) rose.", "See [the chart](below) too."],
    "a tab": ["Dose:\t5 mg", "No change", "Seen on Monday"],
    "indents": ["\tSeen on Monday", "\tNo change"],
    "brackets like JSON": ["[2 cases of fever in children]", "Both are well."],
    "quotes": ['"Better," she said.', '"No pain" today'],
    "semicolons and bars": ["Fever; cough | rash", "Better; home | today", "Seen; well | again"],
    "lines of one length": [
        f"patient {number} was given aspirin for a headache and sent home" for number in range(10, 30)
    ],
    "sentences of one length": [
        f"Patient {number} was given aspirin for a headache and left." for number in range(10, 30)
    ],
    "Chinese": ["患者发热,咳嗽三天", "服药后好转,明日出院"],
}


@pytest.mark.parametrize("kind", PROSE)
@pytest.mark.parametrize(("line_end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_each_line_is_a_row_and_a_blank_one_is_none(read, kind, line_end, encoding):
    content = line_end.join(["", *PROSE[kind], " ", ""]).encode(encoding)
    assert read(content) == read(content, layout="lines") == list(enumerate(PROSE[kind], 2))


@pytest.mark.parametrize("seed", range(12))
def test_wrapped_paragraphs_are_joined_wherever_the_file_is_cut(read, seed):
    chooser = random.Random(seed)
    width = chooser.choice([60, 72, 80, 100])

    def sentence():
        return " ".join(chooser.choices(SENTENCE.split(), k=chooser.randint(8, 30))).capitalize() + "."

    paragraphs = [" ".join(sentence() for _ in range(chooser.randint(2, 6))) for _ in range(6)]
    content = "Findings\n" + "\n\n".join(textwrap.fill(text, width) for text in paragraphs) + "\n"
    rows = read(content)
    assert [text for _, text in rows] == ["Findings", *paragraphs]
    assert read(content, size=200) == read(content.replace("\n", "\r\n")) == rows
    for line, text in rows:
        assert " ".join(content.split("\n")[line - 1 :]).startswith(text)
    assert len(read(content, layout="lines")) > len(rows)
    assert read(content, size=200, layout="documents") == [(1, content[:-1])]


def test_chinese_is_joined_without_spaces(read):
    text = "患者因心肌梗死入院，给予阿司匹林治疗后好转。" * 8
    assert read(textwrap.fill(text, 35)) == [(1, text)]


@pytest.mark.parametrize(
    "content",
    ["text\nSeen today\nNo change\n", "1\tSeen today\n0\tNo change\n", "id,text\n1,Seen today\n2,No change\n"],
)
def test_a_text_file_that_is_plainly_a_table_is_one(read, content):
    assert [text for _, text in read(content)] == ["Seen today", "No change"]


def test_no_row_of_one_column_is_lost_above_a_word_that_could_be_a_header(read):
    assert len(read("Seen on Monday\nReview\nNo change\n", "notes.csv")) == 3


def test_the_unlabelled_split_takes_a_folder_and_the_next_command_has_real_kinds(job, out, tmp_path):
    write(tmp_path / "notes/a.txt", "去泰山, 很好\n")
    write(tmp_path / "notes/more/b.csv", "text\n去黄山\n")
    printed = job("--unlabelled", tmp_path / "notes").out
    assert [row["text_a"] for row in shard_rows(out, "unlabelled")] == ["去泰山, 很好", "去黄山"]
    assert "lines layout" in printed and "table layout" in printed
    assert "类别: 山脉=山脉" in printed
