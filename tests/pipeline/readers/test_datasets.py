import bz2
import csv
import datetime
import gzip
import io
import itertools
import json
import lzma
import pickle
import random
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kg.errors import InputError
from pipeline.readers.formats import syntax
from tests import fuzz
from tests.support import refused, write

TEXTS = ["这家酒店很干净", "味道一般，不会再来", "服务态度很好", "价格太贵了", "位置方便，推荐", "房间有点小"]
ROWS = [(str(n % 2), text) for n, text in enumerate(TEXTS)]
CLEAN = "label\ttext_a\n" + "".join(f"{label}\t{text}\n" for label, text in ROWS)


def pairs(rows):
    return [(row["label"], row["text_a"]) for row in rows]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([("label", "text"), *rows])
    return text.getvalue()


def as_dicts(rows):
    return [{"label": label, "text": text} for label, text in rows]


def as_xlsx(rows, notes_first=False):
    book, file = openpyxl.Workbook(), io.BytesIO()
    sheet = book.create_sheet("data") if notes_first else book.active
    if notes_first:
        book.active.append(["About this file"])
    for label, text in [("label", "text"), *rows]:
        sheet.append([int(label) if label.isdigit() else label, text])
    book.save(file)
    return file.getvalue()


def as_parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.table({"label": [int(label) for label, _ in rows], "text": [text for _, text in rows]}), file)
    return file.getvalue()


def zipped(*members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._data", b"\0")
        for index, data in enumerate(members):
            archive.writestr(f"data{index}", data)
    return file.getvalue()


FORMS = {
    "csv": as_csv,
    "csv, all quoted": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL, lineterminator="\n"),
    "semicolons": lambda rows: as_csv(rows, delimiter=";"),
    "quoted tsv": lambda rows: as_csv(rows, delimiter="\t"),
    "json lines": lambda rows: "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in as_dicts(rows)),
    "json array": lambda rows: json.dumps(as_dicts(rows), ensure_ascii=False),
    "indented json": lambda rows: json.dumps(as_dicts(rows), indent=2),
    "wrapped json": lambda rows: json.dumps({"version": 1, "data": as_dicts(rows), "name": "x"}),
    "xlsx": as_xlsx,
    "parquet": as_parquet,
}
PACKINGS = [
    bytes,
    gzip.compress,
    bz2.compress,
    lzma.compress,
    zipped,
    lambda data: pa.compress(data, "zstd", asbytes=True),
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "gb18030"]


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(10))
def test_a_table_in_any_form_and_cut_anywhere_reads_back_the_same(read, form, seed):
    chooser = random.Random(f"{form}{seed}")
    parts = [*TEXTS, *'",;\t\n\\{}[]|', '""', " ", "😀", "NA", "007"]
    rows = [
        (str(chooser.randrange(3)), "".join(chooser.choices(parts, k=chooser.randrange(6))) + chooser.choice(TEXTS))
        for _ in range(40)
    ]
    content = FORMS[form](rows)
    if isinstance(content, str):
        content = chooser.choice(PACKINGS)(content.encode(ENCODINGS[seed % len(ENCODINGS)]))
    for size in (chooser.randint(1, 40), chooser.randint(40, 600), 1 << 20):
        _, found, rejected = read(content, size)
        assert (pairs(found), rejected) == (rows, [])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r", 3),
        CLEAN.rstrip("\n"),
        CLEAN.replace("\n", "\t\n\n \n"),
        CLEAN.replace("\n", "\r\n").encode("gbk"),
        "酒店评论 2024\n\n" + CLEAN.replace("label\ttext_a", "Label\t Text "),
        "Reviews;\n;\n" + CLEAN.replace("\t", ";"),
        "sep=;\n" + CLEAN.replace("\t", ";"),
        CLEAN.replace("label\ttext_a", "星级\t评论内容"),
        CLEAN.replace("label\ttext_a", "好坏\t说了什么"),
        CLEAN.replace("\n1\t", "\n1.0\t", 1),
        CLEAN.replace("\n1\t", "\n１\t", 1),
        ROWS,
        [(text, label) for label, text in ROWS],
        [(n, text, label) for n, (label, text) in enumerate(ROWS)],
        [("", "cat", "label", "review"), *((n, "酒店", *row) for n, row in enumerate(ROWS))],
        as_xlsx(ROWS, notes_first=True),
    ],
)
@pytest.mark.parametrize("size", [5, 1 << 20])
def test_an_ordinary_file_reads_as_the_clean_one(read, content, size):
    file, rows, rejected = read(content, size)
    assert (pairs(rows), rejected, file.layout.task) == (ROWS, [], "single")


def test_bare_quotes_in_tsv_are_text_and_swallow_nothing(read):
    rows = [("1", '"开头'), ("0", "中间"), ("1", '结尾"'), ("0", '"两头"'), ("1", '"他说"好')]
    assert pairs(read([("label", "text_a"), *rows])[1]) == rows


def test_a_stray_quote_in_csv_swallows_nothing(read):
    assert pairs(read('label,text\n1,"开头\n0,中间\n1,"好,的"\n')[1]) == [("1", '"开头'), ("0", "中间"), ("1", "好,的")]


def test_quoting_that_first_shows_far_into_a_tsv(read):
    rows = [*ROWS * 10_000, ("1", '两行\n"文字"')]
    assert pairs(read(as_csv(rows, delimiter="\t"), 1 << 18)[1]) == rows


@pytest.mark.parametrize("form", FORMS)
def test_text_that_looks_like_a_value_stays_text(read, form):
    rows = [("1", "NA"), ("0", "null"), ("1", "007"), ("0", "1e5"), ("1", "true")]
    assert pairs(read(FORMS[form](rows))[1]) == rows


def test_a_stray_latin_1_byte_rejects_its_row_and_is_never_gbk(read):
    file, rows, rejected = read(b"label\ttext\n" + b"1\tplain words\n" * 65 + b"0\tsister\xf0city\n")
    assert (file.table.text.encoding, len(rows), rejected[0].line, rejected[0].text) == (
        "utf-8",
        65,
        67,
        "0\tsister\\xf0city",
    )


def test_gbk_after_an_ascii_megabyte_is_rejected_by_line(read):
    _, rows, rejected = read(b"label\ttext\n" + b"1\tplain words\n" * 80_000 + "0\t很好的酒店\n".encode("gbk"))
    assert (len(rows), [row.line for row in rejected]) == (80_000, [80_002])


@pytest.mark.parametrize("encoding", ["big5", "gbk"])
def test_traditional_chinese_needs_no_flag(read, encoding):
    rows = [("1", "這家飯店很乾淨"), ("0", "房間太小，服務也不好"), ("1", "早餐種類很多")]
    assert pairs(read(as_csv([("label", "text"), *rows]).encode(encoding))[1]) == rows


@pytest.mark.parametrize("plain_rows", [30_000, 80_000])
def test_gbk_late_in_a_file_asks_for_the_flag_which_then_reads_it(read, plain_rows):
    chinese = [f"0\t房间很干净{n}\n".encode("gbk") for n in range(40)]
    chinese[20] = "0\t房间很干净，就是离".encode("gbk")[:-1] + b"\n"
    content = b"label\ttext\n" + b"1\tplain words\n" * plain_rows + b"".join(chinese)
    assert ["--encoding" in row.reason for row in read(content)[2]] == [True] * 40
    _, rows, rejected = read(content, encoding="gbk")
    assert (rows[-1]["text_a"], [row.line for row in rejected]) == ("房间很干净39", [plain_rows + 22])


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "très bon café"),
        ("cp1252", "Sjögren"),
        ("shift_jis", "とても良いホテル"),
        ("euc_kr", "날씨가 정말 좋아요"),
        ("euc_jp", "部屋が狭くて残念でした"),
    ],
)
def test_other_encodings_ask_for_the_flag(read, job, tmp_path, encoding, text):
    content = ("label\ttext\n" + f"1\t{text}\n" * 9).encode(encoding)
    refused(job.attempt("--train", write(tmp_path / "other.tsv", content)), "--encoding")
    assert pairs(read(content, encoding=encoding)[1]) == [("1", text)] * 9


@pytest.mark.parametrize("given", ["big5", "cp1252", "utf-8-sig", "utf-16"])
def test_the_flag_leaves_unicode_files_alone(read, given):
    for encoding in ("utf-8", "utf-16"):
        assert pairs(read(CLEAN.encode(encoding), encoding=given)[1]) == ROWS
    assert pairs(read("label\ttext\n1\tplain\n", encoding=given)[1]) == [("1", "plain")]


@pytest.mark.parametrize("padding", ["\0", "\0\0\0"])
@pytest.mark.parametrize("place", ["Malmö", "Lund"])
def test_a_stray_nul_does_not_make_a_file_utf_16(read, place, padding):
    content = f"label\ttext\nperson\tAnn{padding}\nplace\t{place}\n" + "place\tan ordinary row\n" * 9
    assert [row["text_a"] for row in read(content.encode())[1][:2]] == [f"Ann{padding}", place]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-be"])
def test_the_flag_settles_a_wide_encoding_without_a_bom(read, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(json.dumps(as_dicts(ROWS), indent=2).encode(encoding))
    assert pairs(read(CLEAN.encode(encoding), encoding=encoding)[1]) == ROWS
    assert pairs(read("label\ttext\n1\tplain\n".encode(encoding), encoding=encoding)[1]) == [("1", "plain")]


def test_a_workbooks_cells_read_as_they_are_shown(read):
    moment = datetime.datetime(2024, 3, 1, 8, 30)
    cells = {"007": "007", 12: "12", 0.5: "0.5", moment: "2024-03-01 08:30:00", moment.date(): "2024-03-01"}
    assert [row["text_a"] for row in read(as_xlsx([("1", cell) for cell in cells]))[1]] == list(cells.values())
    book, file = openpyxl.load_workbook(io.BytesIO(as_xlsx([("1", cell) for cell in cells]))), io.BytesIO()
    for line, (value, form) in enumerate([(7, "000"), (0.125, "0.0%"), (0.5, "0%"), ("#N/A", "General")], 9):
        book.active.cell(line, 2, value).number_format = form
    book.save(file)
    assert [row["text_a"] for row in read(file.getvalue())[1]] == [*cells.values(), "007", "12.5%", "50%", "#N/A"]


def test_scores_that_are_percentages_keep_their_value(read):
    scores = [n / 32 for n in range(24)]
    book, file = openpyxl.load_workbook(io.BytesIO(as_xlsx([("0", "文字")] * 24))), io.BytesIO()
    for line, score in enumerate(scores, 2):
        book.active.cell(line, 1, score).number_format = "0%"
    book.save(file)
    for content in (file.getvalue(), as_csv([(f"{score:.3%}", "文字") for score in scores])):
        assert [row["label"] for row in read(content)[1]] == scores


def test_a_stray_cell_far_from_the_table_is_named(read):
    book, file = openpyxl.load_workbook(io.BytesIO(as_xlsx(ROWS))), io.BytesIO()
    book.create_sheet("notes")["XFD1048576"] = book["notes"]["A1"] = "x"
    book.save(file)
    with pytest.raises(InputError, match=r"(?s)sheet notes lie too far apart.*stray cell"):
        read(file.getvalue())
    assert pairs(read(file.getvalue(), sheet="Sheet")[1]) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        [(n % 2, text, n % 3) for n, text in enumerate(TEXTS)],
        [(text, text + "甲", text + "乙") for text in TEXTS],
        [("text", "content", "review", "label"), *((text, text, text, 1) for text in TEXTS)],
    ],
)
def test_ambiguous_columns_ask_for_the_flag(read, content):
    with pytest.raises(InputError, match="--columns"):
        read(content)
    columns = ",".join(["skip", "text", *["skip"] * (len(content[0]) - 3), "label"])
    assert len(read(content, columns=columns)[1]) == len(TEXTS)


def test_an_unknown_header_above_word_labels(read):
    rows = [(["好", "坏"][n % 2], text) for n, text in enumerate(TEXTS)]
    assert pairs(read([("好坏", "说了什么"), *rows])[1]) == rows


def test_class_labels_that_look_like_tags_are_not_conll(read):
    assert read([(text, "SML"[n % 3]) for n, text in enumerate(TEXTS)])[0].layout.task == "single"


def test_a_headerless_first_row_is_never_taken_for_a_header(read):
    assert (
        len(read([("好评", "内容"), *((["好评", "差评"][n % 2], text) for n, text in enumerate(TEXTS * 2))])[1]) == 13
    )


@pytest.mark.parametrize("label", ["心,肺", "心、肺", '["心","肺"]', "['心', '肺']", "心; 肺; 心"])
def test_several_labels(read, label):
    file, rows, _ = read([("text", "label"), ("胸闷气短", label), ("心烦", "心"), ("无症状", "[]"), ("未标", "")])
    assert (file.layout.task, [row["label"] for row in rows]) == ("multilabel", [["心", "肺"], ["心"], [], None])


@pytest.mark.parametrize("labels", [["Food, drink", "Travel"], ["1.0", "2.0"], ["0.5", "1.0"], ["NA", "01"]])
def test_labels_stay_as_written(read, labels):
    file, rows, _ = read([("label", "text"), *zip(labels, TEXTS, strict=False)])
    assert (file.layout.task, [row["label"] for row in rows]) == ("single", labels)


def test_the_title_stands_in_for_an_empty_question(read):
    file, rows, _ = read(
        'title,question,reply,is_best\n标题一,,"第一行\n第二行",1\n标题二,问题二,回答,0\n', name="a.csv"
    )
    assert file.layout.task == "pair"
    assert [(row["text_a"], row["text_b"], row["line"]) for row in rows] == [
        ("标题一", "第一行\n第二行", 2),
        ("问题二", "回答", 4),
    ]


def test_ranking_is_told_by_a_qid_or_by_runs_of_one_question(read):
    answers = [(f"第{q}个问题是什么？", text, int(n == 0)) for q in range(3) for n, text in enumerate(TEXTS)]
    assert read(answers)[0].layout.task == "ranking"
    assert read(random.Random(0).sample(answers, len(answers)))[0].layout.task == "pair"
    assert (
        read([("qid", "text_a", "text_b", "label"), (1, "问", "答", 1), (2, "又问", "又答", 0)])[0].layout.task
        == "ranking"
    )


@pytest.mark.parametrize(
    "content",
    [
        "text_a\tlabel\n" + "去 北 京 玩\tO B-LOC I-LOC O\n" * 2,
        "去 北 京 玩\tO B-LOC E-LOC O\n" * 2,
        "去 O\n北 B-LOC\n京 I-LOC\n玩 O\n\n" * 2,
        "去\tO\r\n北京\tS-LOC\r\n玩\tO\r\n\r\n" * 2,
        '{"tokens": ["去", "北", "京", "玩"], "ner_tags": ["O", "I-LOC", "I-LOC", "O"]}\n' * 2,
        '{"text": "去北京玩", "entities": [{"start": 1, "end": 3, "type": "LOC"}]}\n' * 2,
    ],
)
def test_ner_layouts(read, content):
    file, rows, rejected = read(content, 9)
    assert (file.layout.task, rejected) == ("ner", [])
    assert pairs(rows) == [([{"start": 1, "end": 3, "type": "LOC"}], "去北京玩")] * 2


def test_english_conll_and_its_bad_sentences(read):
    good = "Ada NNP B-NP B-PER\nLee NNP I-NP I-PER\nBo NNP B-NP B-PER\nruns VBZ B-VP O\n\n"
    _, rows, rejected = read("-DOCSTART- -X- -X- O\n\n" + good * 3 + "untagged\n\n")
    assert pairs(rows)[0] == (
        [{"start": 0, "end": 7, "type": "PER"}, {"start": 8, "end": 10, "type": "PER"}],
        "Ada Lee Bo runs",
    )
    assert (len(rows), [row.line for row in rejected]) == (3, [18])


def test_bad_json_lines_are_rejected_one_by_one(read):
    good, deep = '{"text": "好", "label": 1}\n', '{"text": ' + "[" * 100_000 + "]" * 100_000 + "}\n"
    _, rows, rejected = read(good * 5 + '{"text": \n[1]\n{"text": "\\ud800"}\n' + deep + '{"label": 1}\n' + good)
    assert (len(rows), [row.line for row in rejected]) == (6, [6, 7, 8, 9, 10])
    assert "nested deeper" in rejected[3].reason


def test_an_array_of_strings_loses_none_at_a_cut(read):
    assert [row["text_a"] for row in read(json.dumps(TEXTS), 9)[1]] == TEXTS


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        *((pack(CLEAN.encode())[:-9], "cut-off") for pack in PACKINGS[1:]),
        (as_parquet(ROWS)[:-9], "cut-off Parquet"),
        (as_xlsx(ROWS)[:-99], "cut-off"),
        (FORMS["json array"](ROWS)[:-9], "cut off"),
        (zipped(CLEAN, CLEAN), "2 files"),
        ("<!DOCTYPE html>\n<html><body>Not found</body></html>", "web page"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (random.Random(0).randbytes(5000), "binary"),
        (bytes(5000), "binary"),
        (pickle.dumps(ROWS), "pickle"),
        (" \n\n", "empty"),
        (gzip.compress(CLEAN.encode() + b"1\t" + b"x" * 5 * syntax.RECORD_BYTES), "line 8: the row is longer"),
        (CLEAN + "1\t" + "x" * syntax.RECORD_BYTES + "\n", "line 8: the row is longer"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_file_that_is_not_data_is_named(read, content, phrase):
    with pytest.raises(InputError, match=f"train.txt.*{phrase}"):
        read(content)


@pytest.mark.slow
@pytest.mark.parametrize("parser", fuzz.SEEDS)
def test_mutated_files_give_rows_or_a_clear_error(tmp_path, parser):
    cases = itertools.islice(fuzz.cases(parser, 0), 150)
    assert sum(fuzz.check(write(tmp_path / "case", data), size) for data, size in cases) > 10


@pytest.mark.parametrize("as_array", [False, True])
def test_a_json_key_that_first_occurs_late_is_read(read, as_array):
    rows = [{"text": f"row {number} " * 9, "label": "a"} for number in range(15_000)]
    rows.append({"text": "last", "label": "b", "id": "late"})
    content = json.dumps(rows, indent=1) if as_array else "\n".join(map(json.dumps, rows))
    assert len(content) > 1 << 20
    assert read(content)[1][-1]["id"] == "late"
