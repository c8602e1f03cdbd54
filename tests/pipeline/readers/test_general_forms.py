"""Term lists and ranking data in their general forms, and advice that was tried before it is given."""

import json
import re
import shlex

import pytest

import cagbert
from pipeline import load_kg
from tests.pipeline.readers.saving import RECORDS, TABLES, json_lines
from tests.support import call, read_json, refused, shard_rows, succeed, write

THINGS = ["kettle", "lamp", "heater", "camera", "router", "oven"]
TEXTS = [
    (f"How do I mend the {thing}?", f"Unplug the {thing} first, then ask.", f"We sell no {thing} today.")
    for thing in THINGS
]
PAIRS = [(question, *pair) for question, right, wrong in TEXTS for pair in ((right, "1"), (wrong, "0"))]


@pytest.fixture
def entry_of(tmp_path):
    def entry_of(content, words, *flags, name="terms.txt"):
        succeed(load_kg.main, "--kg", write(tmp_path / name, content), "--store", tmp_path / "store", *flags)
        [entry] = cagbert.Linker(tmp_path / "store", min_link_score=1).link(words, [(0, len(words))])
        return entry and (entry["name"], *entry["ids"])

    return entry_of


def pairs_in(folder):
    return [(row["text_a"], row["text_b"], row["label"]) for row in shard_rows(folder)]


NAMES = ["Fen fever", "Moor cough", "Reed rash, acute", "Peat lung"]
LISTS = {
    "a code and a name": ([(f"U2{at}", name) for at, name in enumerate(NAMES)], "Moor cough", ("Moor cough", "U21")),
    "a name and a code": ([(name, f"U2{at}") for at, name in enumerate(NAMES)], "Moor cough", ("Moor cough", "U21")),
    "a row for each name, in any order": (
        [("cui", "name", "status"), *((f"K000{at % 2}", name, "PA"[at > 1]) for at, name in enumerate(NAMES))],
        "Peat lung",
        ("Moor cough", "K0001"),
    ),
    "addresses as ids": (
        [("conceptUri", "preferredLabel"), *((f"http://example.org/{at}", name) for at, name in enumerate(NAMES))],
        "Fen fever",
        ("Fen fever", "http://example.org/0"),
    ),
    "only synonyms": (
        [("id", "type", "synonyms"), *((f"D000{at}", "disease", f"{name}|ague {at}") for at, name in enumerate(NAMES))],
        "ague 1",
        ("Moor cough", "D0001"),
    ),
    "lines of synonyms": (
        [("sofa", "couch", "settee"), ("torch", "flashlight"), ("hob", "cooktop")],
        "settee",
        ("sofa",),
    ),
}


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize("program", TABLES)
def test_a_list_however_it_is_saved(entry_of, kind, program):
    rows, words, entry = LISTS[kind]
    assert entry_of(TABLES[program](rows), words, name="terms.csv") == entry


LINES = {
    "Q90\tLund\tLunda\nQ91\tOslo\nQ92\tGraz\tGratz\tGradec\nQ93\tPorto\tOporto\n": ("Gratz", ("Graz", "Q92")),
    "B12, cobalamin\nsofa, couch, settee\ntelly, television\n": ("cobalamin", ("B12",)),
    '["drug", "Moor cough",\n"Peat lung"]': ("Moor cough", ("Moor cough",)),
    "# ours\nsofa, couch, settee\ntelly, tv set => television\n": ("tv set", ("television",)),
    "单车、自行车、脚踏车\n台灯、桌灯\n冰柜、冷柜\n": ("桌灯", ("台灯",)),
    "Xa01A01= 水壶 烧水壶\nXa02A02# 烤箱 蒸箱\n": ("烧水壶", ("水壶", "Xa01A01")),
    "Xa01A01= 水壶 烧水壶\nXa02A02# 烤箱 微波炉\n": ("微波炉", ("微波炉",)),
    "10 - Kitchen\n11 - Kitchen > Kettles\n": ("Kettles", ("Kettles", "11")),
    "D901|700||fen fever\nD901|700||bog ague\nD902||moor cough\n": ("bog ague", ("fen fever", "D901", "700")),
    "Arthritis, Experimental\nLeukemia, Myeloid, Acute\nAnemia, Sickle Cell\nGout\n": ("Experimental", None),
    "Arthritis, Experimental\nNeoplasms, Experimental\nAnemia, Aplastic\n": ("Anemia, Aplastic", ("Anemia, Aplastic",)),
    "Leukemia, Myeloid, Acute\nLymphoma, B-Cell, Diffuse\n": (
        "Leukemia, Myeloid, Acute",
        ("Leukemia, Myeloid, Acute",),
    ),
    "aspirin, drug\ngout, disease\n": ("gout", ("gout",)),
}


@pytest.mark.parametrize("content", LINES)
def test_a_line_of_several_names_or_of_one_also_as_windows_saves_it(entry_of, content):
    words, entry = LINES[content]
    assert entry_of(content, words) == entry_of(content.replace("\n", "\r\n").encode("utf-16"), words) == entry


@pytest.mark.parametrize("header", [[], [("name", "alias")], [("text", "normalized")]])
@pytest.mark.parametrize("step", [1, -1])
def test_aliases_are_read_in_the_order_in_which_they_lead_to_entities(entry_of, tmp_path, header, step):
    aliases = write(tmp_path / "aliases.tsv", [*header, ("bog ague", "Fen fever")[::step]])
    assert entry_of("Fen fever\nPeat lung\n", "bog ague", "--kg-aliases", aliases) == ("Fen fever",)


@pytest.mark.parametrize(
    "content",
    [
        "涨潮——退潮\n进站——出站\n开机——关机\n上架——下架\n充电——放电\n",
        "hot\tcold\nwet\tdry\nup\tdown\nin\tout\nold\tnew\n",
    ],
)
def test_only_advice_that_works_is_given(tmp_path, content):
    flags = ["--kg", write(tmp_path / "pairs.txt", content), "--store", tmp_path / "store"]
    result = call(load_kg.main, *flags)
    refused(result, "name,alias", "name,related")
    assert "id,name" not in result.err and "name,type" not in result.err
    for advice, first_fact in re.findall(r"add: (.*)\n +which reads ([^,\n]*)", result.err):
        assert f"First fact {first_fact}" in succeed(load_kg.main, *flags, *shlex.split(advice)).out


def test_a_header_alone_is_called_that(tmp_path):
    path = write(tmp_path / "terms.csv", "id,name,type,synonyms\n")
    refused(call(load_kg.main, "--kg", path, "--store", tmp_path / "store"), "a header but no rows")


ANSWERS = {
    "sentence-transformers": lambda question, right, wrong: {
        "anchor": question,
        "positive": right,
        "negative_1": wrong,
    },
    "BGE": lambda question, right, wrong: {"query": question, "pos": [right], "neg": [wrong], "pos_scores": [1]},
    "DPR": lambda question, right, wrong: {
        "question": question,
        "answers": ["no"],
        "positive_ctxs": [{"title": "", "text": right}],
        "negative_ctxs": [],
        "hard_negative_ctxs": [{"title": "", "text": wrong}],
    },
}


@pytest.mark.parametrize("tool", ANSWERS)
@pytest.mark.parametrize("program", RECORDS)
def test_a_question_with_its_right_and_wrong_answers(read, tool, program):
    file, rows, rejected = read(RECORDS[program]([ANSWERS[tool](*row) for row in TEXTS]))
    assert (file.layout.task, rejected) == ("ranking", [])
    assert [(row["text_a"], row["text_b"], row["label"]) for row in rows] == PAIRS


def test_three_texts_with_no_header_get_the_flag_that_reads_them(job, out, tmp_path):
    path = write(tmp_path / "rows.tsv", TEXTS)
    refused(job.attempt("--train", path), "--columns text,positive,negative")
    job("--train", path, "--columns", "text,positive,negative")
    assert pairs_in(out) == PAIRS


def test_the_right_answers_stay_right_where_they_are_the_commoner(job, out, tmp_path):
    rows = [{"query": question, "pos": [right, right.upper()], "neg": [wrong]} for question, right, wrong in TEXTS]
    job("--train", write(tmp_path / "rows.jsonl", json_lines(rows)))
    assert cagbert.train(out, output=tmp_path / "run", graph_only=True).metrics["positive_label"] == "1"


def test_judgements_by_id_get_their_texts_and_follow_them(job, out, tmp_path):
    folder = tmp_path / "judged"
    write(folder / "queries.jsonl", json_lines({"_id": str(at), "text": pair[0]} for at, pair in enumerate(PAIRS)))
    judgements = [(at, at + 100, 2 * int(pair[2])) for at, pair in enumerate(PAIRS)]
    write(folder / "qrels/train.tsv", [("query-id", "corpus-id", "score"), *judgements])
    for title in ("", "Care"):
        corpus = ({"_id": str(at + 100), "title": title, "text": pair[1]} for at, pair in enumerate(PAIRS))
        write(folder / "corpus.jsonl", json_lines(corpus))
        job("--input", folder)
        assert pairs_in(out) == [(question, f"{title} {answer}".strip(), label) for question, answer, label in PAIRS]
    (folder / "corpus.jsonl").unlink()
    refused(job.attempt("--input", folder), "holds numbers", "join them with their texts")


def test_a_questions_number_is_not_its_label(job, out, tmp_path):
    job("--train", write(tmp_path / "rows.tsv", [(100 + at // 2, *pair[:2]) for at, pair in enumerate(PAIRS)]))
    assert {(row["qid"], row["label"]) for row in shard_rows(out)[:2]} == {("100", None)}


def test_nested_keys_are_offered_and_read_and_a_list_of_texts_gives_a_row_for_each(job, out, tmp_path):
    notes = [{"body": {"words": f"We flew to Lund on day {day}."}, "marks": [[11, 15, "LOC"]]} for day in range(6)]
    path = write(
        tmp_path / "export.json", json.dumps([{"team": "a", "notes": notes[:4]}, {"team": "b", "notes": notes[4:]}])
    )
    refused(job.attempt("--train", path), "--columns text=notes.body.words,label=notes.marks", "[Lund (LOC)]")
    job("--train", path, "--columns", "text=notes.body.words,label=notes.marks")
    assert [(row["text_a"][-2], len(row["label"])) for row in shard_rows(out)] == [(str(day), 1) for day in range(6)]
    job("--train", path, "--columns", "text=notes.body.words,label=team")
    assert [row["label"] for row in shard_rows(out)] == list("aaaabb")
    assert read_json(out / "manifest.json")["task"] == "single"


def test_a_span_gets_the_id_that_was_chosen_for_it_in_prodigy(read):
    row = {"text": "To Lund.", "_input_hash": 1, "spans": [{"start": 3, "end": 7, "label": "LOC"}]}
    row |= {"options": [{"id": "E1"}, {"id": "E2"}], "accept": ["E2"], "answer": "accept"}
    assert read(json_lines([row] * 3))[1][0]["label"] == [{"start": 3, "end": 7, "type": "LOC", "ids": ["E2"]}]


def test_addresses_in_the_place_of_texts_are_named(job, tmp_path):
    rows = [(f"https://example.org/notes/{number}.txt", number % 2) for number in range(12)]
    assert "addresses of texts" in job("--train", write(tmp_path / "named.tsv", [("text", "label"), *rows])).err
    refused(job.attempt("--train", write(tmp_path / "bare.tsv", rows)), "addresses of texts")
