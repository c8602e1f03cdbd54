"""Corpora in layouts of their own: CoNLL, a token a row, PubTator, brat and inline tags."""

import json
import random

import pytest

from kg.errors import InputError
from tests.pipeline.readers.saving import TABLES, json_lines
from tests.support import shard_rows, write


def entities(rows):
    """Each row's text, and its spans' words, types and any ids."""
    return [
        (
            row["text_a"],
            [(row["text_a"][span["start"] : span["end"]], *list(span.values())[2:]) for span in row["label"]],
        )
        for row in rows
    ]


LUND = ("We saw North Lund", [("North Lund", "LOC")])
PLACE_NAME = ("We saw North Lund", [("North Lund", "Place name")])
CONLL = {
    "ids in comments": ("# id 0a-7\tdomain=en\nWe _ _ O\nsaw _ _ O\nNorth _ _ B-LOC\nLund _ _ I-LOC\n", LUND),
    "a source above": ("#\tnews.example\t[2009]\n1\tWe\tO\n2\tsaw\tO\n3\tNorth\tB-LOC\n4\tLund\tI-LOC\n", LUND),
    "comments alone": ("# newdoc\n\n#begin document (a)\nWe O\nsaw O\nNorth B-LOC\nLund I-LOC\n", LUND),
    "hashes as tokens": ("#Lund\tB-LOC\n#\tO\n1\tO\nnow\tO\n", ("#Lund # 1 now", [("#Lund", "LOC")])),
    "a hash first": ("# O\n1 O\nLund B-LOC\n", ("# 1 Lund", [("Lund", "LOC")])),
    "a space in a token, by tabs": ("We\tO\nsaw\tO\nNorth Lund\tB-LOC\n", LUND),
    "a space in a token": ("We PRP O\nsaw VBD O\nNorth Lund NNP B-LOC\n", LUND),
    "a space in a type, by tabs": ("We\tO\nsaw\tO\nNorth\tB-Place name\nLund\tI-Place name\n", PLACE_NAME),
    "a space in a type": ("We O\nsaw O\nNorth B-Place name\nLund I-Place name\n", PLACE_NAME),
    "space tokens": ("a B-X\n  I-X\nb I-X\n  O\n\u3000 O\nc O\n", ("a b \u3000c", [("a b", "X")])),
    "space tokens, by tabs": ("a\tB-X\n \tI-X\nb\tI-X\n \tO\n", ("a b ", [("a b", "X")])),
    "a tab and then spaces": ("We\tPRP O\nsaw\tVBD O\nNorth\tNNP B-LOC\nLund\tNNP I-LOC\n", LUND),
    "the tag before a lemma": ("We O we\nsaw O see\nNorth B-LOC north\nLund I-LOC lund\n", LUND),
    "the tag before a chunk": ("We O B-NP\nsaw O O\nNorth B-LOC B-NP\nLund I-LOC I-NP\n", LUND),
    "the tag first": ("O\tWe\nO\tsaw\nB-LOC\tNorth\nI-LOC\tLund\n", LUND),
    "notes after some tags": ("We\tO\nsaw\tO\nNorth\tB-LOC\tQ1\ta town\nLund\tI-LOC\n", LUND),
    "a comment of two words": ("#Sentence 1\nWe O\nsaw O\nNorth B-LOC\nLund I-LOC\n", LUND),
    "bare types": ("We\tO\nsaw\tO\nNorth\tLOC\nLund\tLOC\n!\tO\n", ("We saw North Lund !", LUND[1])),
    "a spreadsheet's quotes": ('"1,000"\tO\t\n""""\tO\t\nLund\tB-LOC\t\n', ('1,000 " Lund', [("Lund", "LOC")])),
}


@pytest.mark.parametrize("kind", CONLL)
def test_conll_as_corpora_write_it(read, kind, capsys):
    sentence, expected = CONLL[kind]
    for line_end, size in (("\n", 1 << 20), ("\r\n", 20)):
        file, rows, rejected = read((f"{sentence}\n" * 3).replace("\n", line_end), size)
        assert (file.layout.name, entities(rows), rejected) == ("conll", [expected] * 3, [])
    assert capsys.readouterr().err == ""


def test_a_header_above_conll_is_no_token(read):
    assert entities(read("word tag\n" + "We O\nsaw O\nNorth B-LOC\nLund I-LOC\n\n" * 3)[1]) == [LUND] * 3


def test_of_two_tag_columns_the_outer_is_read_and_the_other_is_offered(read, capsys):
    content = "1\tWe\tO\tO\n2\tFC\tB-ORG\tO\n3\tLund\tI-ORG\tB-LOC\n\n" * 3
    assert entities(read(content)[1])[0][1] == [("FC Lund", "ORG")]
    assert "--columns label=4" in capsys.readouterr().err
    for columns in ("label=4", "skip,text,skip,label"):
        assert entities(read(content, columns=columns)[1])[0] == ("We FC Lund", [("Lund", "LOC")])


@pytest.mark.parametrize(
    "content",
    [
        [(f"This is sentence {n}", ["O", "I-X"][n % 2]) for n in range(9)],
        [(["O", "I-X"][n % 2], f"This is sentence {n}") for n in range(9)],
        [(f"Donor{n}", "OOOA"[n % 4]) for n in range(12)],
        "".join(f"http://a.example/page{n} a/b\n" for n in range(9)),
        [(n, "tf"[n % 2], f"Sentence {n} here") for n in range(12)],
        "".join(f"{n}|{'tf'[n % 2]}|Sentence {n} here\n" for n in range(12)),
        "".join(f"See <b>this</b>, and/or [that](https://a.example/{n})\n" for n in range(9)),
    ],
)
def test_tables_that_only_resemble_a_corpus(read, content):
    assert (
        read(
            content,
        )[0].layout.name
        == "table"
    )


TOKENS = [("We", "O"), ("saw", "O"), (",", "O"), ("North", "B-LOC"), ("Lund", "I-LOC")]
TOKEN_ROWS = {
    "a name on the first token": [
        ("Sentence #", "Word", "POS", "Tag"),
        *((f"Sentence: {n}" * (word == "We"), word, "X", tag) for n in range(3) for word, tag in TOKENS),
    ],
    "an id on each": [("words", "labels", "sentence_id"), *((*pair, n) for n in range(3) for pair in TOKENS)],
    "numbered in each document": [
        ("doc_id", "sent_id", "token_id", "token", "ner"),
        *((n, 1, at, *pair) for n in range(3) for at, pair in enumerate(TOKENS)),
    ],
    "the tag first": [("Tag", "Word", "Sentence"), *((tag, word, n) for n in range(3) for word, tag in TOKENS)],
    "only the tokens are numbered": [("n", "token", "tag"), *[(at, *pair) for at, pair in enumerate(TOKENS, 1)] * 3],
    "an unknown name, last": [("token", "tag", "post"), *((*pair, f"p{n}") for n in range(3) for pair in TOKENS)],
    "no header": [(n, *pair) for n in range(3) for pair in TOKENS],
    "blank rows": [("word", "tag"), *[*TOKENS, ()] * 3],
    "blank rows and no header": [*TOKENS, ()] * 3,
}


@pytest.mark.parametrize("kind", TOKEN_ROWS)
def test_a_token_a_row_however_it_is_saved(read, kind):
    for form, save in TABLES.items():
        _, rows, rejected = read(save(TOKEN_ROWS[kind]), 40, "train.csv")
        assert (entities(rows), rejected) == ([("We saw , North Lund", LUND[1])] * 3, []), form


def test_a_token_that_cannot_be_read_takes_only_its_sentence(read):
    good = "".join(f"{{0}},{word},{tag}\n" for word, tag in TOKENS[3:])
    content = f"sentence,word,tag\n{good.format(1)}2,caf\xe9,O\n{good.format(2)}3,a,\n{good.format(3)}{good.format(4)}"
    _, rows, rejected = read(content.encode("latin-1"))
    assert ([row["line"] for row in rows], [row.line for row in rejected]) == ([2, 10], [4, 7])


def test_a_token_a_line_of_json(read):
    rows = [{"sentence_id": n, "word": word, "tag": tag} for n in range(2) for word, tag in TOKENS]
    assert entities(read(json.dumps(rows, indent=1))[1]) == [("We saw , North Lund", LUND[1])] * 2


def abstract(pmid):
    return [
        (f'{pmid}|t|Zorvex, and "fen" fever.',),
        (f"{pmid}|a|It eased; V6E did not.",),
        (pmid, 0, 6, "Zorvex", "Chemical", "-1"),
        (pmid, 12, 23, '"fen" fever', "Disease", "X1|X2", "fen|fever"),
        (pmid, 25, 27, "It", "Other"),
        (pmid, 35, 38, "V6E", "ProteinMutation", "p|SUB|V|6|E"),
        (pmid, "CID", "X0", "X1"),
        (),
    ]


ABSTRACT = (
    'Zorvex, and "fen" fever. It eased; V6E did not.',
    [
        ("Zorvex", "Chemical", []),
        ('"fen" fever', "Disease", ["X1", "X2"]),
        ("It", "Other", []),
        ("V6E", "ProteinMutation", ["p|SUB|V|6|E"]),
    ],
)


@pytest.mark.parametrize("form", ["as it is", "no blank lines", *TABLES])
def test_pubtator_however_it_is_saved(read, form):
    lines = [line for pmid in (7, 7, "PMC9") for line in abstract(pmid) if line or form != "no blank lines"]
    _, rows, rejected = read(TABLES.get(form, list)(lines), 50)
    assert (entities(rows), [row["id"] for row in rows], rejected) == ([ABSTRACT] * 3, ["7", "7", "PMC9"], [])


def test_a_faulty_pubtator_document_is_rejected_alone(read):
    faulty = [[*abstract(2)[:3], line] for line in [("stray",), (5, 0, 6, "Zorvex", "Chemical"), (2, 0, 3, "Eve", "X")]]
    respelt = [*abstract(3)[:2], (3, 12, 23, "fen  fever", "Disease", "X1")]
    _, rows, rejected = read([line for block in (abstract(1), *faulty, respelt) for line in block])
    assert ([row["id"] for row in rows], [row.line for row in rejected]) == (["1", "3"], [12, 16, 17])
    assert entities(rows)[1][1] == [('"fen" fever', "Disease", ["X1"])]


DOCUMENT = "Lund and Lund.\nNorth\nLund paid left and right arms.\nLund"
ANNOTATIONS = """T1\tLOC 9 13\tLund
T2\tORG 15 20;21 25\tNorth Lund
T3\tPART 31 35;46 50\tleft arms
T4\tLOC 52 56\tLund
R1\tIn Arg1:T2 Arg2:T1
A1\tNegated T2
#1\tAnnotatorNotes T1\tsure
N1\tReference T1 Geo:77\tLund
"""
SPANS = [
    (9, 13, "LOC", ["Geo:77"]),
    (15, 25, "ORG", []),
    (31, 35, "PART", []),
    (46, 50, "PART", []),
    (52, 56, "LOC", []),
]


def spans_in(out):
    return [(row["id"], row["label"] and [tuple(span.values()) for span in row["label"]]) for row in shard_rows(out)]


@pytest.fixture
def collection(tmp_path):
    folder = tmp_path / "brat/train"
    for name, save in {"a": str.encode, "b": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")}.items():
        write(folder / f"{name}.txt", save(DOCUMENT))
        write(folder / f"{name}.ann", save(ANNOTATIONS))
    write(folder / "annotation.conf", "[entities]\nLOC\n")
    return folder


def test_a_brat_collection_is_one_source_however_it_is_named(job, out, collection):
    for flags in (["--input", collection.parent], ["--input", collection], ["--train", collection / "*"]):
        job(*flags)
        assert (spans_in(out), len(list(out.glob("train/*")))) == ([("a", SPANS), ("b", SPANS)], 1)
    job("--train", collection / "b.*")
    assert spans_in(out) == [("b", SPANS)]


def test_a_change_to_any_brat_file_is_noticed_and_no_document_is_lost(job, out, collection):
    job("--train", collection)
    assert "up to date" in job("--train", collection).out
    write(collection / "b.ann", "")
    write(collection / "c.txt", "Not annotated")
    write(collection / "more/d.ann", ANNOTATIONS)
    result = job("--train", collection, "--empty-lists", "keep")
    assert spans_in(out) == [("a", SPANS), ("b", []), ("c", None)]
    assert "without its .txt): more/d" in result.err


def test_brats_offsets_may_count_carriage_returns(job, out, tmp_path):
    write(tmp_path / "d/a.txt", "a\r\na\r\na\r\na a")
    write(tmp_path / "d/a.ann", "T1\tX 9 10\ta\n")
    job("--train", tmp_path / "d")
    assert spans_in(out) == [("a", [(9, 10, "X", [])])]


@pytest.mark.parametrize(
    "line",
    [
        "We saw <LOC>North Lund</LOC>",
        'We saw <ENAMEX TYPE="LOC">North Lund</ENAMEX>',
        "We saw [North Lund](LOC)",
        "We saw [@North Lund#LOC*]",
        "We saw {{LOC:North Lund}}",
        "We/O saw/O North/LOC Lund/LOC",
        "We/O saw/O North/B-LOC Lund/I-LOC",
    ],
)
def test_inline_tags(read, line):
    for save in (TABLES["Excel's CSV"], TABLES["xlsx"], list):
        assert entities(read(save([(line,)] * 3), 9)[1]) == [LUND] * 3


def test_inline_tags_in_generated_lines(read):
    chooser, lines, expected = random.Random(0), [], []
    for _ in range(100):
        parts = [(chooser.choice(["北京", "a, b", "😀", "1/2"]), chooser.random() < 0.5) for _ in range(4)]
        lines.append("去" + "".join(f"<LOC>{words}</LOC>" if marked else words for words, marked in parts))
        expected.append(("去" + "".join(words for words, _ in parts), [(w, "LOC") for w, marked in parts if marked]))
    assert entities(read("\n".join(lines))[1]) == expected


def test_slashes_mark_whole_names_and_parts_of_speech_are_asked_about(read):
    assert entities(read("去/o 中/ns 美/ns 1/2/o\n")[1]) == [("去中美1/2", [("中", "ns"), ("美", "ns")])]
    content = "去/v [星禾/nz 书局/n]nt\n"
    with pytest.raises(InputError, match="--layout inline-tags"):
        read(content)
    assert entities(read(content, layout="inline-tags")[1]) == [("去星禾书局", [("去", "v"), ("星禾书局", "nt")])]


BIOC = {"source": "", "documents": [{"id": "0", "passages": [{"offset": 0, "text": "Lund", "annotations": []}]}]}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (json.dumps(BIOC, indent=1), "BioC"),
        (json_lines(BIOC["documents"]).encode("utf-16"), "BioC"),
        ("<?xml version='1.0'?>\n<!DOCTYPE collection SYSTEM 'BioC.dtd'>\n<collection/>", "BioC"),
        ("#FORMAT=WebAnno TSV 3.3\n", "WebAnno"),
        (ANNOTATIONS, "brat"),
    ],
)
def test_a_format_that_is_not_read_is_named(read, content, name):
    with pytest.raises(InputError, match=f"train.txt is .*{name}"):
        read(content)


def test_the_way_out_of_bioc_works(read):
    with pytest.raises(InputError) as refusal:
        read(json.dumps(BIOC))
    assert entities(read(str(refusal.value).splitlines()[-1])[1]) == [("We flew to Lund.", [("Lund", "LOC")])]
