"""Spans, tags and labels as annotation tools and Hugging Face write them."""

import random

import numpy as np
import pytest

from kg.errors import InputError
from tests.pipeline.readers.saving import RECORDS, TABLES, hugging_face, json_lines
from tests.support import refused, shard_rows, write

TEXT, WORDS, TAGS = "We saw New York today", ["We", "saw", "New", "York", "today"], ["O", "O", "B-LOC", "I-LOC", "O"]
FOUND = [(TEXT, [{"start": 7, "end": 15, "type": "LOC"}])] * 3
STUDIO = {"start": 7, "end": 15, "text": "New York", "labels": ["LOC"]}
RESULTS = [{"from_name": "label", "type": "labels", "value": STUDIO}, {"from_id": "a", "type": "relation"}]
SPANS = {
    "doccano": {"text": TEXT, "label": [[7, 15, "LOC"]], "Comments": []},
    "doccano with relations": {"text": TEXT, "entities": [{"label": "LOC", "start_offset": 7, "end_offset": 15}]},
    "Label Studio": {"annotation_id": 1, "annotator": 1, "lead_time": 2.5, "text": TEXT, "places": [STUDIO]},
    "its tasks": {"text": TEXT, "annotations": [{"result": [], "was_cancelled": True}, {"result": RESULTS}]},
    "Prodigy": {
        "text": TEXT,
        "tokens": [{"text": word, "id": number} for number, word in enumerate(WORDS)],
        "spans": [{"start": 7, "end": 15, "token_start": 2, "token_end": 3, "label": "LOC"}],
        "answer": "accept",
    },
    "spaCy": {"text": TEXT, "annotation": {"entities": [[7, 15, "LOC"]]}},
    "Rasa": {"text": TEXT, "entities": [{"start": 7, "end": 15, "entity": "LOC", "value": "NYC"}]},
    "CLUENER": {"text": TEXT, "label": {"LOC": {"New York": [[7, 14]]}}},
    "CBLUE": {"text": TEXT, "entities": [{"start_idx": 7, "end_idx": 14, "type": "LOC", "entity": "New York"}]},
    "an offset alone": {"text": TEXT, "mention_data": [{"mention": "New York", "type": "LOC", "offset": "7"}]},
    "words alone": {"text": TEXT, "entities": [{"word": "New York", "label": "LOC"}]},
    "blank offsets": {"text": TEXT, "entities": [{"start": "", "end": "", "type": "LOC", "text": "New York"}]},
    "words by type": {"text": TEXT, "label": {"LOC": ["New York"], "PER": []}},
    "a range": {"text": TEXT, "entities": [{"pos": [7, 15], "type": "LOC"}]},
    "counted from 1": {"text": TEXT, "entities": [{"start": 8, "end": 15, "type": "LOC", "text": "New York"}]},
    "counted in words": {"text": TEXT, "entities": [{"start": 2, "end": 3, "type": "LOC", "text": "New York"}]},
    "with ids": {"text": TEXT, "entities": [{"start": 7, "end": 15, "type": "LOC", "entity": "Q60"}]},
    "by column": {"text": TEXT, "entities": {"start": [7], "end": [15], "label": ["LOC"]}},
    "nested": {"text": TEXT, "spans": [{"at": {"begin": 7, "end": 15}, "type": "LOC"}]},
    "PubAnnotation": {"text": TEXT, "denotations": [{"id": "T1", "span": {"begin": 7, "end": 15}, "obj": "LOC"}]},
    "BigBio": {"text": TEXT, "entities": [{"type": "LOC", "text": ["New York"], "offsets": [[7, 15]]}]},
    "a length": {"text": TEXT, "spans": [{"locations": [{"offset": 7, "length": 8}], "type": "LOC"}]},
    "pandas' floats": {"text": TEXT, "spans": [{"start": 7.0, "end": 15.0, "type": "LOC"}]},
    "floats in a list": {"text": TEXT, "spans": [[7.0, 15.0, "LOC"]]},
    "beside spaCy's cats": {"text": TEXT, "cats": {}, "spans": [[7, 15, "LOC"]]},
    "word ids": {"words": [4, 9, 2, 7, 3], "caps": [1, 0, 1, 1, 0], "str_words": WORDS, "tags": TAGS},
    "token ids beside the text": {"text": TEXT, "tokens": [4, 9, 2, 7, 3], "tags": TAGS},
    "over tokens": {"tokens": WORDS, "spans": [{"start": 2, "end": 4, "type": "LOC"}]},
    "tags beside the text": {"text": TEXT, "tokens": WORDS, "ner_tags": TAGS},
    "suffixes": {"tokens": WORDS, "tags": ["O", "O", "LOC-B", "LOC-E", "O"]},
    "bare types": {"tokens": WORDS, "tags": ["O", "O", "LOC", "LOC", "O"]},
    "B-O": {"tokens": WORDS, "tags": ["B-O", "I-O", "B-LOC", "I-LOC", "B-O"]},
    "ERNIE": {"text_a": "\x02".join(WORDS), "label": "\x02".join(TAGS)},
    "numpy": {"tokens": str(np.array(WORDS)), "tags": str(np.array(TAGS))},
}


def pairs(rows):
    return [(row["text_a"], row["label"]) for row in rows]


@pytest.mark.parametrize("layout", SPANS)
def test_spans_in_any_layout_however_they_are_saved(read, layout):
    for form in list(RECORDS)[: 3 if layout == "ERNIE" else 4]:  # A workbook can't hold its control character.
        file, rows, rejected = read(RECORDS[form]([SPANS[layout]] * 3), 64)
        assert (file.layout.task, pairs(rows), rejected) == ("ner", FOUND, []), form


def test_own_words_settle_any_offsets(read):
    chooser, rows, expected = random.Random(0), [], []
    for _ in range(200):
        words = chooser.choices(["Ada", "ran", "😀", "far", "Bo", "杭州"], k=6)
        first = chooser.randrange(6)
        last = chooser.randrange(first, 6)
        before, span = "".join(f"{word} " for word in words[:first]), " ".join(words[first : last + 1])
        start, end = chooser.choice([(len(before), len(before + span)), (len(before), len(before + span) - 1)])
        rows.append({"text": " ".join(words), "spans": [{"start": start, "end": end, "type": "X", "text": span}]})
        expected.append([{"start": len(before), "end": len(before + span), "type": "X"}])
    rows.append({"text": "😀😀 Bo", "spans": [{"start": 5, "end": 7, "type": "X", "text": "Bo"}]})  # In UTF-16.
    rows.append({"text": "Ada", "spans": [{"start": 0, "end": 3, "type": "X", "text": "Eve"}]})
    _, found, rejected = read(json_lines(rows))
    assert [row["label"] for row in found] == [*expected, [{"start": 3, "end": 5, "type": "X"}]]
    assert [row.reason for row in rejected] == ["the span 'Eve' is not in the text"]


@pytest.mark.parametrize(
    ("text", "span", "way"),
    [
        (TEXT, {"start": 7, "end": 14}, "characters-inclusive"),
        (TEXT, {"start": 2, "end": 3}, "tokens-inclusive"),
        ("我们看到了New York市", {"start_idx": 5, "end_idx": 12}, "characters-inclusive"),
        ("我们看到了纽约市", {"start_idx": 5, "end_idx": 6}, "characters-inclusive"),
    ],
)
def test_offsets_without_words_that_are_in_doubt_ask_for_the_flag(read, text, span, way):
    content = json_lines([{"text": text, "spans": [{**span, "type": "LOC"}]}] * 3)
    with pytest.raises(InputError, match=f"--span-offsets {way}: '(New York|纽约)'"):
        read(content)
    [found] = read(content, span_offsets=way)[1][0]["label"]
    assert text[found["start"] : found["end"]] in ("New York", "纽约")


def test_nested_offsets_mark_one_place_of_two(read):
    span = {"entity_index": {"begin": 3, "end": 5}, "entity_type": "GPE", "entity": "杭州"}
    [row] = read(json_lines([{"text": "杭州的杭州路", "entity_list": [span]}]))[1]
    assert row["label"] == [{"start": 3, "end": 5, "type": "GPE"}]


@pytest.mark.parametrize("beside", [{}, {"entities": []}])
def test_spacys_categories(read, beside):
    rows = [{"text": TEXT, "cats": {"GOOD": good + 1e-9, "BAD": not good}, **beside} for good in (1, 0)]
    assert [row["label"] for row in read(json_lines(rows))[1]] == ["GOOD", "BAD"]
    assert pairs(read(json_lines([TEXT, {"cats": row["cats"]}] for row in rows))[1]) == [(TEXT, "GOOD"), (TEXT, "BAD")]


def test_a_type_is_one_however_its_accents_are_written(read):
    for row in (
        lambda kind: {"text": TEXT, "spans": [[0, 2, kind]]},
        lambda kind: {"text": "甲乙", "tags": f"O B-{kind}"},
    ):
        rows = read(json_lines(map(row, ("e\u0301tat", "\u00e9tat"))))[1]
        assert [found["label"][0]["type"] for found in rows] == ["\u00e9tat"] * 2


def test_prodigy_rows_count_only_if_accepted(read):
    rows = [SPANS["Prodigy"], SPANS["Prodigy"] | {"answer": "ignore"}, {"text": "Nothing", "answer": "accept"}]
    assert [row["label"] for row in read(json_lines(rows))[1]] == [FOUND[0][1], None, []]


@pytest.mark.parametrize(
    "line",
    [
        lambda n, word, tag: f"{n}\t{word}\t_\t_\t_\t{tag}\r\n",
        lambda n, word, tag: f"# text = {TEXT}\n" * (n == 1) + f"{n} {word} {tag}\n",
    ],
)
def test_numbered_conll(read, line):
    sentence = "".join(line(n, *pair) for n, pair in enumerate(zip(WORDS, TAGS, strict=True), 1))
    assert pairs(read((sentence + "\n") * 3)[1]) == FOUND


def test_conll_with_much_punctuation_or_with_places_in_words(read):
    [row] = read('" " O O\nOslo NNP B-NP B-LOC\n, , O O\n( ( O O\n) ) O O\n. . O O\n')[1]
    assert (row["text_a"], len(row["label"])) == ('" Oslo , ( ) .', 1)
    assert read("去0\tO\n北0\tB-LOC\n京1\tI-LOC\n30\tO\n")[1][0]["text_a"] == "去北京3"


def test_hugging_faces_names_and_its_minus_one(read):
    names = {"_type": "ClassLabel", "names": ["O", "B-LOC", "I-LOC"]}
    columns = {"tokens": [WORDS] * 4, "ner_tags": [[0, 0, 1, 2, 0]] * 3 + [[-1] * 5]}
    for kind in ("Sequence", "List"):
        assert pairs(read(hugging_face(columns, {"ner_tags": {"_type": kind, "feature": names}}))[1]) == [
            *FOUND,
            (TEXT, None),
        ]
    nameless = hugging_face({name: values[:3] for name, values in columns.items()}, {})
    with pytest.raises(InputError, match="are numbers"):
        read(nameless)
    assert pairs(read(nameless, label_names=tuple(names["names"]))[1]) == FOUND
    labels = hugging_face({"text": list("甲乙丙"), "label": [1, -1, 0]}, {"label": names | {"names": ["差", "好"]}})
    assert [row["label"] for row in read(labels)[1]] == ["好", None, "差"]


@pytest.mark.parametrize(("train", "expected"), [([0, 1], None), ([-1, 1], "-1")])
def test_a_test_file_of_minus_ones_is_unlabelled_unless_train_has_that_label(job, out, tmp_path, train, expected):
    write(tmp_path / "data/train.tsv", [("label", "text"), *zip(train, "甲乙", strict=True)])
    write(tmp_path / "data/test.tsv", [("label", "text"), (-1, "丙"), (-1, "丁")])
    job("--input", tmp_path / "data")
    assert [row["label"] for row in shard_rows(out, "test")] == [expected] * 2


CASES = {
    "胸闷气短，很难受": ["心", "肺"],
    "心烦睡不着": ["心"],
    "咳嗽有痰": ["肺"],
    "口苦心烦": ["心", "肝"],
    "两边胁痛": ["肝"],
}
MULTI = [(f"{text}{n}天", labels) for n in range(3) for text, labels in CASES.items()]
ORGANS = ["心", "肝", "肺"]
COLUMNS = {
    "one-hot": [
        ("id", "text", *ORGANS),
        *((n, t, *(int(o in organs) for o in ORGANS)) for n, (t, organs) in enumerate(MULTI)),
    ],
    "ticked": [("text", *ORGANS), *((text, *("√" * (o in organs) for o in ORGANS)) for text, organs in MULTI)],
    "numbered": [("text", "标签1", "标签2"), *((text, *organs) for text, organs in MULTI)],
    "ragged": [(text, *organs) for text, organs in MULTI],
    "ragged under a header": [("text", "label"), *((text, *organs) for text, organs in MULTI)],
    "doccano": [("text", "label"), *((text, "#".join(organs)) for text, organs in MULTI)],
}


@pytest.mark.parametrize("layout", COLUMNS)
def test_several_labels_in_any_columns_however_they_are_saved(read, layout):
    for form, save in TABLES.items():
        file, rows, rejected = read(save(COLUMNS[layout]), 64, "train.csv")
        assert (file.layout.task, pairs(rows), rejected) == ("multilabel", MULTI, []), form


@pytest.mark.parametrize(
    "spell",
    [
        lambda organs: [int(organ in organs) for organ in ORGANS],
        lambda organs: {"choices": organs},
        lambda organs: {organ: float(organ in organs) for organ in ORGANS},
        lambda organs: [{"result": [{"from_name": "organ", "value": {"choices": organs}}]}],
    ],
)
def test_several_labels_in_one_nested_value(read, spell):
    for save in RECORDS.values():
        content = save([{"text": text, "labels": spell(organs)} for text, organs in MULTI])
        assert pairs(read(content, label_names=tuple(ORGANS))[1]) == MULTI


def test_any_separator_and_fasttext(read, capsys):
    content = [("text", "label"), *((text, "/".join(organs)) for text, organs in MULTI)]
    assert read(content)[0].layout.task == "single"
    assert "--label-separator '/'" in capsys.readouterr().err
    assert pairs(read(content, label_separator="/")[1]) == pairs(read(content, task="multilabel")[1]) == MULTI
    assert (
        pairs(read("".join(f"__label__{' __label__'.join(organs)} {text}\r\n" for text, organs in MULTI))[1]) == MULTI
    )


def test_what_only_looks_like_several_labels(read):
    for labels in (["C#", "C", "F#"], ["FOOD#PRICE", "FOOD#TASTE", "WINE#PRICE", "WINE#TASTE"], ["good", "very good"]):
        file, rows, _ = read([("text", "label"), *(("文字", label) for label in labels)])
        assert (file.layout.task, [row["label"] for row in rows]) == ("single", labels)
    _, rows, rejected = read("text,label\n" + "很好,甲\n不好,乙\n" * 9 + "好,但是贵,甲\n" * 2, name="a.csv")
    assert (len(rows), len(rejected)) == (18, 2)


def test_one_label_in_a_list_and_words_in_a_list(read):
    rows = [{"data": {"words": ["New", "York"]}, "label": [label]} for label in ("ne\u0301gatif", "n\u00e9gatif")]
    file, found, _ = read(json_lines(rows))
    assert (file.layout.task, pairs(found)) == ("single", [("New York", "n\u00e9gatif")] * 2)


def test_a_pair_is_in_file_order_and_excels_quotes_are_no_text(read):
    [row, _] = read([("query", "title", "label"), ('"甲,乙"', "丙", 1), ("丁", '"戊,己"', 0)])[1]
    assert (row["text_a"], row["text_b"]) == ("甲,乙", "丙")


@pytest.mark.parametrize(("step", "task"), [(0.37, "regression"), (1, "single"), (1.0, "single")])
def test_scores_are_a_regression_and_ratings_are_classes(read, step, task):
    content = [(f"这是第{n}句话", n % 30 * step) for n in range(90)]
    assert read(content)[0].layout.task == task
    _, rows, rejected = read([*content, ("甲", "3,5"), ("乙", ""), ("丙", "high"), ("丁", "inf")], task="regression")
    assert ([row["label"] for row in rows], len(rejected)) == ([*(score for _, score in content), 3.5, None], 2)


def doccano(text, words):
    start = len(text[: text.index(words)].encode("utf-16-le")) // 2
    return {"text": text, "label": [[start, start + len(words.encode("utf-16-le")) // 2, "LOC"]]}


def marked(rows):
    return [row["text_a"][span["start"] : span["end"]] for row in rows for span in row["label"]]


EMOJI = doccano("😀😀今天去北京玩了很开心", "北京")


def test_offsets_after_an_emoji_ask_what_they_count(read):
    with pytest.raises(InputError, match=r"characters: '玩了'\n  --span-offsets utf-16: '北京'"):
        read(json_lines([EMOJI]))
    assert marked(read(json_lines([EMOJI]), span_offsets="utf-16")[1]) == ["北京"]
    assert marked(read(json_lines([EMOJI]), span_offsets="characters")[1]) == ["玩了"]


@pytest.mark.parametrize(
    ("witness", "expected"),
    [
        (doccano("🎉 We reached Lund today", "Lund"), ["北京", "Lund"]),
        (doccano("🎉去杭州", "杭州"), ["北京", "杭州"]),
        (doccano("北京很大", "北京"), ["北京", "北京"]),
        ({"text": "🎉 We reached Lund today", "label": [[13, 17, "LOC"]]}, ["玩了", "Lund"]),
    ],
)
def test_other_spans_settle_what_offsets_count(read, witness, expected):
    assert marked(read(json_lines([EMOJI, witness]))[1]) == expected


def test_an_emoji_beyond_the_first_rows_is_settled_by_its_row_or_rejected(read):
    rows = [doccano("去杭州玩", "杭州")] * 2001 + [EMOJI, doccano("🎉🎉 in Lund today", "Lund")]
    _, found, rejected = read(json_lines(rows))
    assert (marked(found[-1:]), [row.line for row in rejected]) == (["Lund"], [2002])
    assert "--span-offsets" in rejected[0].reason


def test_utf_16_offsets_in_generated_texts(read):
    chooser = random.Random(0)
    parts = [["".join(chooser.choices("京a😀𠮷", k=chooser.randrange(4))) for _ in range(3)] for _ in range(200)]
    rows = [doccano(f"{before}北{middle}{after}", f"北{middle}") for before, middle, after in parts]
    assert marked(read(json_lines(rows), span_offsets="utf-16")[1]) == [f"北{middle}" for _, middle, _ in parts]


@pytest.mark.parametrize(
    ("result", "expected"),
    [(RESULTS, FOUND[0][1]), ([{"from_name": "mood", "value": {"choices": ["good"]}}], "good")],
)
def test_a_label_studio_task_without_annotations_is_unlabelled(read, result, expected):
    tasks = [{"data": {"text": TEXT}, "annotations": done} for done in ([], [], [{"result": result}])]
    assert [row["label"] for row in read(json_lines(tasks))[1]] == [None, None, expected]


def test_an_empty_list_elsewhere_is_a_row_without_entities(read):
    for annotations in ([[{"result": []}], [{"result": RESULTS}]], [[], [STUDIO]]):
        rows = read(json_lines({"text": TEXT, "annotations": done} for done in annotations))[1]
        assert [row["label"] for row in rows] == [[], FOUND[0][1]]


@pytest.mark.parametrize(("label", "expected"), [([[7, 15, "LOC"]], FOUND[0][1]), (["good"], "good")])
def test_doccanos_last_empty_lists_are_rows_that_nobody_has_read(job, out, tmp_path, label, expected):
    rows = [{"text": TEXT, "label": written, "Comments": []} for written in (label, [], [])]
    job("--train", write(tmp_path / "all.jsonl", json_lines(rows)))
    assert [row["label"] for row in shard_rows(out)] == [expected, None, None]


def test_doccanos_empty_lists_among_annotated_rows_are_asked_about(job, out, tmp_path):
    rows = [{"id": 1, "text": TEXT, "label": written} for written in ([], [[7, 15, "LOC"]], [])]
    path = write(tmp_path / "all.jsonl", json_lines(rows))
    refused(job.attempt("--train", path), "2 of the 3 rows", "--empty-lists keep", "--empty-lists unlabelled")
    for meaning, empty in {"keep": [], "unlabelled": None}.items():
        job("--train", path, "--empty-lists", meaning)
        assert [row["label"] for row in shard_rows(out)] == [empty, FOUND[0][1], empty]


def test_in_a_doccano_project_of_one_label_an_empty_list_is_no_label(job, out, tmp_path):
    rows = [{"text": TEXT, "label": written, "Comments": []} for written in (["good"], [], ["bad"])]
    job("--train", write(tmp_path / "all.jsonl", json_lines(rows)))
    assert [row["label"] for row in shard_rows(out)] == ["good", None, "bad"]
