"""Two things of one name are two entries, and one thing in two spellings or files is one. The graphs are made up."""

import pytest

import cagbert
from tests.support import triples, write

TABLE = "id,name,type,synonyms\nD1,Cold,disease,coryza\nT7,Cold,weather,chill\nK3,Drainage,care,\nK4,Drainage,care,\n"
OBO = "format-version: 1.4\n" + "".join(
    f'\n[Term]\nid: {id_}\nname: Cold\nnamespace: {kind}\nsynonym: "{alias}" EXACT []\n'
    for id_, kind, alias in [("D1", "disease", "coryza"), ("T7", "weather", "chill")]
)
TURTLE = """@prefix : <http://x.example/> . @prefix s: <http://www.w3.org/2004/02/skos/core#> .
:D001 s:prefLabel "Cold" ; s:altLabel "coryza" ; a :disease .
:T007 s:prefLabel "Cold" ; s:altLabel "chill" ; a :weather .
"""


@pytest.fixture
def link(tmp_path):
    """`link(files, **flags)` is a function from some words, and maybe their type, to their entry."""

    def of(files, **flags):
        paths = [write(tmp_path / name, content) for name, content in files.items()]
        linker = cagbert.Linker(cagbert.load_kg(kg=paths, store=tmp_path / "store", **flags))
        return lambda words, *type_: linker.link(words, [(0, len(words), *type_)])[0]

    return of


@pytest.mark.parametrize(
    "files",
    [
        {"terms.csv": TABLE},
        {"terms.obo": OBO},
        {"terms.ttl": TURTLE},
        {"disease.csv": "id,name,synonyms\nD1,Cold,coryza\n", "weather.csv": "id,name,synonyms\nT7,Cold,chill\n"},
    ],
    ids=["table", "obo", "rdf", "two tables"],
)
def test_namesakes_with_different_ids_are_told_apart_by_type_and_by_alias(link, files):
    entry = link(files)
    disease, weather = entry("cold", "disease"), entry("cold", "weather")
    assert (disease, weather) == (entry("coryza"), entry("chill"))
    assert [{id_[-1] for id_ in each["ids"]} for each in (disease, weather)] == [{"1"}, {"7"}]
    assert (disease["score"], entry("cold")["score"]) == (1, 0.5)


def test_a_namesakes_sense_is_its_type_or_else_a_number(link, tmp_path, vocabulary):
    entry = link({"terms.csv": TABLE + "M1,Mars (god),god,Ares\nM2,Mars (god),myth,Mavors\n"})
    assert [entry(words)["name"] for words in ("chill", "drainage", "Ares")] == [
        "Cold (weather)",
        "Drainage (1)",
        "Mars (god, god)",
    ]
    assert entry("drainage")["ids"] == ["K3"]
    [row] = cagbert.Injector(tmp_path / "store", vocabulary).inject(["coryza"])
    assert triples(row) == [("Cold (disease)", "type", "disease")]


def test_namesakes_in_a_table_of_names_are_told_apart(link, tmp_path):
    names = write(tmp_path / "names.tsv", [("Q1", "Cold"), ("Q2", "Cold"), ("Q3", "disease"), ("Q4", "weather")])
    entry = link({"a.spo": [("Q1", "type", "Q3"), ("Q2", "type", "Q4")]}, kg_names=names)
    assert [entry("cold", type_)["ids"] for type_ in ("disease", "weather")] == [["Q1"], ["Q2"]]


def test_one_entity_with_an_id_in_each_of_two_files_stays_one(link):
    entry = link({"a.csv": "id,name,type\nA1,Gout,disease\n", "b.csv": "id,name,type\nB9,Gout,disease\n"})
    assert entry("gout") == {"name": "Gout", "ids": ["A1", "B9"], "score": 1.0}


def test_one_entity_in_several_spellings_is_one_entry(link):
    plain = [(name, "type", "disease") for name in ("fen fever", "Fen fever", "moor cough", "Moor-cough", "bog ague")]
    plain += [("fen fever", "alias", "marsh chill"), ("Moor-cough", "alias", "heath hack")]
    with_ids = [("Fen Fever", "type", "disease"), ("Fen Fever", "id", "MESH:D1"), ("Fen Fever", "alias", "bog ague")]
    entry = link({"a.spo": plain, "b.spo": with_ids, "c.spo": [("FEN FEVER", "id", "DOID:5")]})
    for words in ("fen fever", "Fen Fever", "marsh chill", "bog ague"):
        assert entry(words) == {"name": "Fen Fever", "ids": ["MESH:D1", "DOID:5"], "score": 1.0}
    assert entry("moor cough") == entry("heath hack") == {"name": "moor cough", "ids": [], "score": 1.0}
