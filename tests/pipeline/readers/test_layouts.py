"""Named layouts: which one is chosen, and --layout."""

import pytest

from kg.errors import InputError
from tests.pipeline.readers.saving import json_lines, workbook
from tests.pipeline.readers.test_annotations import SPANS

FILES = {
    "table": "text\tlabel\n很好\t1\n",
    "fasttext": "__label__good very nice\n",
    "conll": "去 O\n北 B-LOC\n京 I-LOC\n",
    "token-rows": "sentence,word,tag\n1,去,O\n1,北京,B-LOC\n",
    "pubtator": "9|t|Fever\n9|a|It eased.\n",
    "inline-tags": "去/o 北京/ns\n",
    "doccano": json_lines([SPANS["doccano"]]),
    "label-studio": json_lines([SPANS["its tasks"]]),
    "label-studio-min": json_lines([SPANS["Label Studio"]]),
    "prodigy": json_lines([SPANS["Prodigy"]]),
}


@pytest.mark.parametrize("name", FILES)
def test_the_summary_names_the_layout_and_the_flag_takes_that_name(read, name):
    file, rows, _ = read(FILES[name])
    assert file.describe().startswith(f"{name} layout, UTF-8")
    assert read(FILES[name], layout=name)[1] == rows


def test_the_flag_overrules_the_guess(read):
    content = "We saw O\nit, too\tO\nand, O\n"
    assert [row["text_a"] for row in read(content, layout="lines")[1]] == content.splitlines()
    assert [row["label"] for row in read("甲\tO\n乙\tI-X\n", layout="table", columns="text,label")[1]] == ["O", "I-X"]
    assert read("北 B-LOC\n京 E-LOC\n", layout="conll")[1][0]["label"] == [{"start": 0, "end": 2, "type": "LOC"}]


def test_sentences_with_commas_are_lines_where_one_text_is_wanted(read):
    content = "We came, we saw\nThey left, sadly\nRain, again\n"
    file, rows, _ = read(content, task="single")
    assert (file.layout.name, [row["text_a"] for row in rows]) == ("lines", content.splitlines())


def test_a_layout_that_cannot_be_is_refused(read):
    with pytest.raises(InputError, match=r"must be one of: .*conll, doccano"):
        read(FILES["table"], layout="conl")
    with pytest.raises(InputError, match="not plain text"):
        read(workbook([("text", "label"), ("很好", 1)]), layout="fasttext")
