"""Ids are kept beside an entity's facts, and are none of them."""

import pytest

from kg import fetching
from pipeline.api import Injector
from pipeline.inspect_store import main
from tests.support import ROOT, call, mentioned, succeed, triples

GRAPH = [
    ("Fen Fever", "id", "MESH:D01"),
    ("Fen Fever", "type", "disease"),
    ("Fen Fever", "id", "OMIM:7"),
    ("Fen Fever (song)", "id", "Q9"),
    ("Fen Fever (song)", "type", "song"),
    ("Moor Cough", "id", "OMIM:7"),
    ("Moor Cough", "id", "OMIM:7"),
]


@pytest.fixture
def store(store_of, tmp_path):
    (aliases := tmp_path / "aliases.tsv").write_text("heath hack\tMoor Cough\nbog ague\tFen Fever\n")
    return store_of(GRAPH, "--kg-aliases", aliases)


@pytest.mark.parametrize("large_record", [16 << 10, 10])
def test_an_id_is_no_fact_no_kind_and_no_name(store, vocabulary, monkeypatch, large_record):
    monkeypatch.setattr(fetching, "_LARGE", large_record)
    texts = ["fen fever", "bog ague", "moor cough", "heath hack", "MESH:D01 Q9"]
    rows = Injector(store, vocabulary, marks=True, facts_per_entity=9).inject(texts)
    assert [sorted(triples(row)) for row in rows] == [[GRAPH[1], GRAPH[4]], [GRAPH[1]], [], [], []]
    assert [[mark["kinds"] for mark in row["marks"]] for row in rows] == [
        [["type: disease", "type: song"]],
        [["type: disease"]],
        [[]],
        [[]],
        [],
    ]
    [first] = Injector(store, vocabulary, select="first", facts_per_entity=1).inject(texts[:1])
    assert triples(first) == [GRAPH[1]]


def test_lookup_shows_ids_and_finds_an_entry_by_one(store):
    def lookup(wanted):
        return succeed(main, "lookup", "--store", store, wanted).out

    fever = "Fen Fever\n  id MESH:D01\n  id OMIM:7\n  type: disease\n1 facts\n"
    assert lookup("bog ague") == lookup("MESH:D01") == lookup("d01") == fever
    assert lookup("Q9") == lookup("wd:Q9") == "Fen Fever (song)\n  id Q9\n  type: song\n1 facts\n"
    assert lookup("heath hack") == "Moor Cough\n  id OMIM:7\n0 facts\n"
    assert {"Fen Fever", "Moor Cough"} <= set(lookup("OMIM:7").splitlines())
    for missing in ("MESH:7", "D0"):
        assert "is not a name or an id" in call(main, "lookup", "--store", store, missing).err


def test_stats_count_ids_apart_from_triples(store):
    lines = [line.split() for line in succeed(main, "stats", "--store", store).out.splitlines()]
    for expected in ("triples 2", "entities 3", "ids 4", "Commonest of 1 predicates"):
        assert expected.split() in lines


def test_the_sample_of_format_3_keeps_its_ids_and_spellings(vocabulary):
    sample = ROOT / "tests/samples/store-v3"
    [row] = Injector(sample, vocabulary).inject(["WHO, who; Leger’s β–fever, or mà"])
    assert sorted(mentioned(row)) == ["Leger’s β–fever", "WHO", "mà"]
    assert succeed(main, "lookup", "--store", sample, "X:1").out.startswith("WHO\n  id X:1\n")
