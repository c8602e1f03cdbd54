"""Which column is which: by name, for prediction, and when a longer text is skipped."""

import re
import shlex

import pytest

from kg.errors import InputError
from pipeline.readers.datasets.files import inspect_dataset
from pipeline.settings import ReadSettings
from tests.pipeline.readers.saving import RECORDS, TABLES
from tests.support import write

ABSTRACT = "Aspirin may cause bleeding in older patients, as this trial shows."
PAPERS = [
    {"pmid": 900 + n, "title": f"On aspirin, part {n}", "abstract": ABSTRACT, "year": 2000 + n % 2, "issue": n % 3}
    for n in range(12)
]


@pytest.fixture
def roles_to_predict(tmp_path):
    def roles(content, texts=1, **settings):
        path = str(write(tmp_path / "new.txt", content))
        return inspect_dataset([path], ReadSettings(**settings), None, texts, labelled=False)[0].layout.columns.roles

    return roles


@pytest.mark.parametrize("form", RECORDS)
def test_columns_go_by_name_or_number(read, form):
    for columns in ("id=pmid,text=abstract,label=year", " id = PMID, text=3,label=4"):
        first = read(RECORDS[form](PAPERS), columns=columns)[1][0]
        assert (first["id"], first["text_a"], first["label"]) == ("900", ABSTRACT, "2000")


def test_a_name_finds_its_header_and_leaves_known_names_their_roles(read):
    rows = [("摘要, 全文", "title", "label"), *((f"第{n}篇, 全文", "标题", "甲乙"[n % 2]) for n in range(4))]
    for save in TABLES.values():
        first = read(save([("Papers",), *rows]), columns="text=摘要, 全文")[1][0]
        assert (first["text_a"], first["label"], "text_b" in first) == ("第0篇, 全文", "甲", False)


@pytest.mark.parametrize(
    ("columns", "phrase"),
    [
        ("text=summary", "no column summary"),
        ("text=title,label=kind", "no column kind"),
        ("id,text=title", "two forms"),
    ],
)
def test_a_wrong_name_is_refused(read, columns, phrase):
    with pytest.raises(InputError, match=phrase):
        read(RECORDS["json lines"](PAPERS), columns=columns)


def test_prediction_neither_guesses_nor_demands_a_label(roles_to_predict):
    assert roles_to_predict([("title", "year"), (ABSTRACT, 2000)]) == ("text_a", "-")
    assert roles_to_predict([(n % 2, ABSTRACT + str(n), n % 3) for n in range(12)]) == ("-", "text_a", "-")
    assert roles_to_predict([("text", "class", "tag"), (ABSTRACT, 1, 2)]) == ("text_a", "-", "-")
    assert roles_to_predict([("text",), (ABSTRACT,)], columns="text=text,label=kind") == ("text_a",)


def test_a_title_is_never_read_in_place_of_its_abstract(read, roles_to_predict, capsys):
    content = RECORDS["json lines"]([{key: paper[key] for key in ("title", "abstract", "year")} for paper in PAPERS])
    with pytest.raises(InputError, match=r"(?s)--columns text_a=abstract\n.*--columns text_a=title"):
        roles_to_predict(content)
    roles_to_predict(content.replace("title", "text"))
    assert "--columns text_a=abstract\n" in capsys.readouterr().err
    with pytest.raises(InputError) as refusal:
        read(content)
    [columns] = shlex.split(re.search("--columns (.*)", str(refusal.value))[1])
    first = read(content, columns=columns)[1][0]
    assert (first["text_a"], first["label"], capsys.readouterr().err) == (ABSTRACT, "2000", "")


def test_long_cells_that_are_no_text_are_skipped_in_silence(read, capsys):
    more = {"url": "https://example.org/" + "a" * 50, "when": "2024-03-01 08:30:00 UTC", "meta": ["a b c"] * 9}
    read(RECORDS["json lines"]([{"text": "很好", "label": 1, **more}]))
    assert capsys.readouterr().err == ""
