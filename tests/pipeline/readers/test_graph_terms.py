"""Term lists, vocabularies and ontologies, with their synonyms and ids. All content is made up."""

import gzip
import json
import random
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from typing import NamedTuple

import pyoxigraph
import pytest

from kg.errors import InputError
from kg.segmenting import Word
from pipeline import inspect_store as kg_command
from pipeline import load_kg
from pipeline.api import Injector
from pipeline.jobs.graph import gather_names
from pipeline.readers import tables
from pipeline.readers.graphs import files
from pipeline.readers.graphs.columns import values_in
from pipeline.settings import GraphSettings
from tests import fuzz
from tests.pipeline.readers.saving import TABLES, json_lines
from tests.pipeline.support import dropped, opened, stored
from tests.support import call, mentioned, refused, shared, succeed, triples, write


class Graph(NamedTuple):
    layout: str
    facts: set
    aliases: set = frozenset()
    ids: set = frozenset()


@pytest.fixture
def graph(tmp_path):
    """`graph(content)` is what a file states, read in small pieces. No row may be malformed."""

    def graph(content, name="drug.txt", **settings):
        path = str(write(tmp_path / name, content))
        file = files.inspect_graph(path, GraphSettings(kg=(path,), **settings))
        cut = tables.cut(file.table, str(tmp_path), 100, copy=False)
        names, senses, _ = gather_names({path: file}, {path: cut}, str(tmp_path))
        reads = [replace(file.reader, senses=senses).read(chunk.records(), names) for chunk in cut]
        assert not any(read.malformed for read in reads)
        found = [
            {tuple(cell.strip() for cell in row.values()) for read in reads for row in getattr(read, part).to_pylist()}
            for part in ("triples", "aliases", "ids")
        ]
        return Graph(file.layout, found[0], {pair for pair in found[1] if pair[0] != pair[1]}, found[2])

    return graph


def typed(pairs, predicate="type"):
    return {(name, predicate, kind) for name, kind in pairs}


TERMS = [("Zorvex", "DRUG"), ("Talmin", "DRUG"), ("fen fever", "DISEASE"), ("Cough, Moor", "DISEASE")]
SWAPPED = [row[::-1] for row in TERMS]
NAMES = [name for name, _ in TERMS]
LISTED = typed((name, "drug") for name in NAMES)
IDS = {(name, f"D00{n}") for n, name in enumerate(NAMES)}
WORDS = [("青禾片", "nz"), ("明川丸", "nz"), ("晨起目眩", "n")]
PLACE = ["50.1", "9.2", "P", "PPL", "XA", "", "00", "", "", "", "160", "", "12", "Europe/Xa", "2031-01-01"]
ROWS = {
    "names": ([(name,) for name in NAMES], Graph("names", LISTED)),
    "names under a header": ([("Drug name",), *((name,) for name in NAMES)], Graph("names", LISTED)),
    "names with comments": (
        [("# Ours, all made up",), *((name,) for name in NAMES[:2]), ("# More",), (), *((name,) for name in NAMES[2:])],
        Graph("names", LISTED),
    ),
    "name and type": (TERMS, Graph("terms", typed(TERMS))),
    "type and name": (SWAPPED, Graph("terms", typed(TERMS))),
    "a type that comes once": (
        [("disease", "fen fever"), ("drug", "Zorvex"), ("drug", "Talmin")],
        Graph("terms", typed([("fen fever", "disease"), ("Zorvex", "drug"), ("Talmin", "drug")])),
    ),
    "a missing type": ([*TERMS, ("Bexol", "")], Graph("terms", typed([*TERMS, ("Bexol", "drug")]))),
    "label and term": ([("label", "term"), *SWAPPED[:3]], Graph("terms", typed(TERMS[:3], "label"))),
    "text and label": ([("text", "label"), *TERMS], Graph("terms", typed(TERMS, "label"))),
    "category and keyword": ([("Category", "Keyword"), *SWAPPED], Graph("terms", typed(TERMS, "Category"))),
    "entity and its type": ([("entity", "entity_type"), *TERMS], Graph("terms", typed(TERMS, "entity_type"))),
    "类型 and 实体": ([("类型", "实体"), *SWAPPED], Graph("terms", typed(TERMS, "类型"))),
    "under a title": ([("Our terms",), (), ("type", "name"), *SWAPPED], Graph("terms", typed(TERMS))),
    "id and name": ([row[::-1] for row in sorted(IDS)], Graph("terms", LISTED, ids=IDS)),
    "id, name and type": ([(f"D00{n}", *row) for n, row in enumerate(TERMS)], Graph("terms", typed(TERMS), ids=IDS)),
    "those under a header": (
        [("concept_id", "label", "type"), *((f"D00{n}", *row) for n, row in enumerate(TERMS))],
        Graph("terms", typed(TERMS), ids=IDS),
    ),
    "only synonyms": (
        [("term", "synonyms"), ("Zorvex", "ZVX; zorvexin, oral"), ("Talmin", "Talm, Oral")],
        Graph(
            "terms",
            typed([("Zorvex", "drug"), ("Talmin", "drug")]),
            {("ZVX", "Zorvex"), ("zorvexin, oral", "Zorvex"), ("Talm, Oral", "Talmin")},
        ),
    ),
    "jieba in columns": ([(word, 9 - n, tag) for n, (word, tag) in enumerate(WORDS)], Graph("jieba", typed(WORDS))),
    "counts alone": ([(word, 70) for word, _ in WORDS], Graph("jieba", typed((word, "drug") for word, _ in WORDS))),
    "counts under a header": (
        [("word", "freq", "tag"), *((word, 3, tag) for word, tag in WORDS)],
        Graph("terms", typed(WORDS, "tag")),
    ),
    "HanLP in columns": ([(*row, 7) for row in WORDS], Graph("hanlp", typed(WORDS))),
    "a vocabulary": (
        [
            ("# Made up, and free to use",),
            *[("#",)] * 30,
            ("# Fields:",),
            ("# DiseaseName", "DiseaseID", "AltDiseaseIDs", "ParentIDs", "TreeNumbers", "Synonyms", "SlimMappings"),
            ("#",),
            ("Fen Fever", "XD:2", "DO:7|OMIM:1", "XD:1|XD:99", "C01.2", "Fever, Fen", "Infection|Ear, nose"),
            ("Marsh Disease", "XD:1", "", "", "C01", "t(9;22) ague|Bog; Ague", ""),
        ],
        Graph(
            "vocabulary",
            {
                ("Fen Fever", "Parent", "Marsh Disease"),
                *typed([("Fen Fever", "Infection"), ("Fen Fever", "Ear, nose")], "SlimMappings"),
            },
            {("Fever, Fen", "Fen Fever"), ("t(9;22) ague", "Marsh Disease"), ("Bog; Ague", "Marsh Disease")},
            {("Fen Fever", "XD:2"), ("Fen Fever", "DO:7"), ("Fen Fever", "OMIM:1"), ("Marsh Disease", "XD:1")},
        ),
    ),
    "numbers as ids": (
        [("id", "name", "parent_id", "beds", "ward_id"), (1, "North Wing", "", 2, 2), (2, "Day Room", 1, 1, 2)],
        Graph(
            "wide",
            {("North Wing", "beds", "2"), ("Day Room", "beds", "1"), ("Day Room", "parent", "North Wing")},
            ids={("North Wing", "1"), ("Day Room", "2")},
        ),
    ),
    "BioPortal's": (
        [
            ("Class ID", "Preferred Label", "Synonyms", "Obsolete", "Parents"),
            ("http://x.example/1", "marsh disease", "", "false", "http://www.w3.org/2002/07/owl#Thing"),
            ("http://x.example/2", "fen fever", "bog ague|Fever, Fen", "false", "http://x.example/1"),
            ("http://x.example/3", "reed rash", "", "true", "http://x.example/1"),
        ],
        Graph(
            "wide",
            {("fen fever", "Parents", "marsh disease"), *typed([("fen fever", "drug"), ("marsh disease", "drug")])},
            {("bog ague", "fen fever"), ("Fever, Fen", "fen fever")},
            {("marsh disease", "http://x.example/1"), ("fen fever", "http://x.example/2")},
        ),
    ),
    "GeoNames": (
        [(9000, "Fern Bay", "Fern Bay", "Farnbucht,Fernby", *PLACE)],
        Graph(
            "geonames",
            {("Fern Bay", "class", "P"), ("Fern Bay", "type", "PPL"), ("Fern Bay", "country", "XA")},
            {("Farnbucht", "Fern Bay"), ("Fernby", "Fern Bay")},
            {("Fern Bay", "9000")},
        ),
    ),
    "triples with ids": (
        [
            ("# subject", "predicate", "object"),
            ("ague", "id", "XD:1"),
            ("fen fever", "is_a", "XD:1"),
            ("Uzi", "ID", "Uzi"),
        ],
        Graph("triples", {("fen fever", "is_a", "ague"), ("Uzi", "ID", "Uzi")}, ids={("ague", "XD:1")}),
    ),
}


@pytest.mark.parametrize("case", ROWS)
def test_a_list_however_it_is_saved(graph, case):
    rows, expected = ROWS[case]
    for form, save in TABLES.items():
        name = "drug.csv" if "CSV" in form or "semicolons" in form else "drug.txt"
        assert graph(save(rows), name, encoding="gbk") == expected, form


def tokens(*words):
    return [word if isinstance(word, dict) else {"LOWER": word} for word in words]


PATTERNS = [
    {"label": "DRUG", "pattern": "Zorvex", "id": "z1"},
    {"label": "GENE", "pattern": tokens({"ORTH": "IL"}, "-", "6")},
    {"label": "DRUG", "pattern": tokens("青禾", "片")},
    {"label": "DISEASE", "pattern": tokens({"lower": {"IN": ["fen", "bog"]}}, {"IS_PUNCT": True, "OP": "?"}, "fever")},
    {"label": "DISEASE", "pattern": tokens({"TEXT": "Orme"}, "'s", {"LEMMA": "cough", "OP": "?"})},
    {"label": "DOSE", "pattern": tokens({"LIKE_NUM": True}, "mg")},
]
SPELT = [("Zorvex", "DRUG"), ("IL-6", "GENE"), ("青禾片", "DRUG")]
SPELT += [(name, "DISEASE") for name in ("fen fever", "bog fever", "Orme's cough", "Orme's")]
BY_TYPE = {"DRUG": NAMES[:2], "NONE": [], "DISEASE": NAMES[2:]}
OBO = r"""format-version: 1.2
default-namespace: xd_disease
! A comment

[Term]
id: XD:2
name: fen fever ! so called
alt_id: XD:20
def: "A \"wet\" fever." [XD:cur] {source="XD:x"}
synonym: "bog ague; acute" EXACT layperson [] {source="XD:x"}
synonym: "fever" BROAD []
synonym: "marsh chill" RELATED []
exact_synonym: "N,N-fen\, old" []
xref: MESH:D1
is_a: XD:1 {source="XD:x"}
is_a: BFO:1 ! disposition
is_a: BFO:2
relationship: RO:1 XD:1 ! part of marsh disease
relationship: RO:2 XD:1

[Term]
id: XD:1
name: marsh disease
namespace: root

[Term]
id: XD:3
name: obsolete reed rash
is_obsolete: true

[Typedef]
id: RO:1
name: part of
"""
FEVER = {("is_a", "marsh disease"), ("part of", "marsh disease"), ("type", "xd_disease")}
OWL = """@prefix : <http://x.example/> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix o: <http://www.geneontology.org/formats/oboInOwl#> .
o:hasExactSynonym a owl:AnnotationProperty ; rdfs:label "has_exact_synonym" ; rdfs:comment "The very same." .
:XD_1 a owl:Class ; rdfs:label "marsh disease" .
:XD_2 rdfs:label "fen fever" ; rdfs:subClassOf :XD_1 , :BFO_0000016 ; o:hasExactSynonym "bog ague" ;
  o:id "XD:2" ; o:hasDbXref "MESH:D1" .
:XD_3 rdfs:label "obsolete reed rash" ; owl:deprecated true ; o:hasExactSynonym "sedge itch" .
"""
TEXTS = {
    "names with commas": (
        "Fever, Fen\nCough, Moor\n",
        Graph("names", typed([("Fever, Fen", "drug"), ("Cough, Moor", "drug")])),
    ),
    "names like headers or tags": (
        "Suriname\nType 2 diabetes\nfen fever\n#metoo\nApollo 11\n",
        Graph("names", typed((n, "drug") for n in ("Suriname", "Type 2 diabetes", "fen fever", "#metoo", "Apollo 11"))),
    ),
    "a JSON array": (json.dumps(NAMES), Graph("names", LISTED)),
    "a type and a space": ("".join(f"{kind} {name}\n" for name, kind in TERMS), Graph("terms", typed(TERMS))),
    "a space and a type": (
        "青禾片 药品\n明川丸 药品\n",
        Graph("terms", typed([("青禾片", "药品"), ("明川丸", "药品")])),
    ),
    "an id and bars": ("".join(f"{key}||{name}\n" for name, key in IDS), Graph("synonyms", LISTED, ids=IDS)),
    "jieba": (
        "青禾片 20 药品\n明川丸 5\n台中\n凱特琳 nz\nEdu Trust认证 2000\n",
        Graph(
            "jieba",
            typed(
                [("青禾片", "药品"), ("明川丸", "drug"), ("台中", "drug"), ("凱特琳", "nz"), ("Edu Trust认证", "drug")]
            ),
        ),
    ),
    "HanLP": (
        "青禾片 drug 20\n目眩 n 3 v 1\n明川丸\n",
        Graph("hanlp", typed([("青禾片", "drug"), ("目眩", "n"), ("目眩", "v"), ("明川丸", "drug")])),
    ),
    "EntityRuler": (json_lines(PATTERNS), Graph("patterns", typed(SPELT), ids={("Zorvex", "z1")})),
    "its patterns as an array": (
        json.dumps(PATTERNS, indent=1),
        Graph("patterns", typed(SPELT), ids={("Zorvex", "z1")}),
    ),
    "lists by type": (json.dumps(BY_TYPE), Graph("lists", typed(TERMS))),
    "those indented": (json.dumps(BY_TYPE, indent=2), Graph("lists", typed(TERMS))),
    "types by name": (json.dumps(dict(TERMS)), Graph("terms", typed(TERMS))),
    "records": (
        json_lines({"text": name, "label": kind} for name, kind in TERMS),
        Graph("terms", typed(TERMS, "label")),
    ),
    "OBO": (
        OBO,
        Graph(
            "obo",
            {("marsh disease", "type", "root"), ("fen fever", "definition", 'A "wet" fever.')}
            | {("fen fever", *fact) for fact in FEVER},
            {("bog ague; acute", "fen fever"), ("N,N-fen, old", "fen fever")},
            {("fen fever", "XD:2"), ("fen fever", "XD:20"), ("marsh disease", "XD:1")},
        ),
    ),
    "OWL": (
        OWL,
        Graph(
            "rdf",
            {("fen fever", "subClassOf", "marsh disease")},
            {("bog ague", "fen fever")},
            {("fen fever", key) for key in ("XD:2", "XD_2", "http://x.example/XD_2")}
            | {("marsh disease", key) for key in ("XD_1", "http://x.example/XD_1")},
        ),
    ),
}


@pytest.mark.parametrize("case", TEXTS)
def test_a_text_file_also_as_windows_saves_it(graph, case):
    text, expected = TEXTS[case]
    windows = text.replace("\n", "\r\n")
    for content in (text, text.rstrip(), windows.encode("utf-8-sig"), windows.encode("utf-16")):
        assert graph(content) == expected
    assert graph(gzip.compress(text.encode()), "drug.txt.gz") == expected


@pytest.mark.parametrize(
    "rows",
    [
        [("#1 Record", "类型", "专辑"), ("李白", "朝代", "唐")],
        [("北京", "population", "21"), ("上海", "population", "24")],
        [("Lund", "2019", "dry"), ("Graz", "2019", "wet"), ("Oslo", "2020", "cold")],
        [("aspirin", "type", "drug"), ("fen fever", "cause", "marsh"), ("Lund", "in", "Sweden")],
        [(f"Q{n}", "type", f"thing {n % 2}") for n in range(8)],
    ],
)
def test_triples_are_not_taken_for_a_list(graph, rows):
    assert graph(rows) == Graph("triples", set(rows))


def test_flags_name_the_columns_of_a_table_without_a_header_or_choose_its_layout(graph):
    rows = [(7, "Fern Bay", "Fernby,Farnbucht", 3.5, "XA"), (8, "Amber Quay", "", 1, "XA")]
    assert graph(rows, kg_columns="id,name,alias,skip,Country")[1:] == (
        typed([("Fern Bay", "XA"), ("Amber Quay", "XA")], "Country"),
        {("Fernby", "Fern Bay"), ("Farnbucht", "Fern Bay")},
        {("Fern Bay", "7"), ("Amber Quay", "8")},
    )
    assert graph([("kind", "word"), *SWAPPED], kg_columns="type,name").facts == typed(TERMS)
    by_column = [("DRUG", "DISEASE"), NAMES[::2], (NAMES[1], ""), ("", NAMES[3])]
    assert graph(by_column, kg_layout="columns").facts == typed(TERMS)
    assert graph([("Zorvex", "chem", 3)], kg_layout="hanlp").facts == typed([("Zorvex", "chem")])
    assert ("marsh chill", "fen fever") in graph(OBO, alias_predicates=("hasRelatedSynonym",)).aliases
    for layout, phrase in (("obo", "not in the obo layout"), ("tall", "one of: columns, conceptnet")):
        with pytest.raises(InputError, match=phrase):
            graph(TERMS, kg_layout=layout)


@pytest.mark.parametrize(
    ("cell", "parts"),
    [
        ("Fever, Fen|bog ague; old", ["Fever, Fen", "bog ague; old"]),
        ("April 1, 1976", ["April 1, 1976"]),
        ("Monday, 3 May, 2004; Sept. 2nd, 1990", ["Monday, 3 May, 2004", "Sept. 2nd, 1990"]),
        ("N,N-fenamine, 1,2-moorol,Acme, Inc", ["N,N-fenamine", "1,2-moorol", "Acme, Inc"]),
        ("A,B,1976, 1977", ["A", "B", "1976", "1977"]),
    ],
)
def test_the_values_in_a_cell(cell, parts):
    assert values_in(cell) == parts


def test_a_list_is_typed_by_its_name_also_once_it_is_renamed(tmp_path):
    path, flags = write(tmp_path / "drug.txt", "Zorvex\n"), ["--store", tmp_path / "s"]
    assert "names layout" in succeed(load_kg.main, "--kg", path, *flags).out
    assert "reused" in succeed(load_kg.main, "--kg", path, *flags).out
    succeed(load_kg.main, "--kg", path.rename(tmp_path / "chemical.txt"), *flags)
    assert stored(tmp_path / "s") == [("Zorvex", "type", "chemical")]


def test_whole_synonyms_link_and_the_unusable_are_counted(store_of, vocabulary):
    long = "fever of the wet ground with or without a rash of the reeds"
    rows = [
        ("fen fever", "type", "disease"),
        ("fen fever", "id", "XD:2"),
        ("moor cough", "alias", "croup; heath cough"),
    ]
    store = store_of([*rows, *(("fen fever", "synonym", name) for name in (long, "Sclerosis; Brain", "7", "z" * 600))])
    texts = [f"a {long}", "sclerosis; brain", "the brain", "heath cough"]
    found = Injector(store, vocabulary, facts_per_entity=1).inject(texts)
    assert list(map(mentioned, found)) == [[long], ["sclerosis; brain"], [], ["heath cough"]]
    assert triples(found[0]) == rows[:1]
    assert dropped(store) == {"unusable_alias": 2}
    assert "fen fever" in succeed(kg_command.main, "lookup", "--store", store, "XD:2").out


def test_ids_from_a_table_of_names_are_kept_but_not_those_of_predicates(store_of, tmp_path):
    names = write(tmp_path / "names", [("Q1", "Zorvex"), ("Q2", "fen fever"), ("P1", "treats")])
    store = store_of([("Q1", "P1", "Q2")], "--kg-names", names)
    assert (stored(store), opened(store).info.ids) == ([("Zorvex", "treats", "fen fever")], 2)
    assert "treats: fen fever" in succeed(kg_command.main, "lookup", "--store", store, "Q1").out


@pytest.mark.slow
def test_medics_synonyms_and_ids_survive(tmp_path):
    succeed(load_kg.main, "--kg", shared("graphs/en_medic.spo.gz"), "--store", tmp_path)
    assert opened(tmp_path).info.ids == 14_942
    assert dropped(tmp_path)["unusable_alias"] == 1
    others = [triple for triple in stored(tmp_path) if triple[1] not in ("type", "alias")]
    assert others == [("Diseases", "id", "C")]  # The root's id has no digit, so it could be a word.


def test_a_graph_that_looks_reversed_is_doubted(tmp_path):
    path = write(tmp_path / "g", [(f"kind {n % 2}", "has", f"name {n}") for n in range(8)])
    flags = ["--kg", path, "--store", tmp_path / "s"]
    assert re.search(r"(?s)looks reversed.*object,predicate,subject", succeed(load_kg.main, *flags).err)
    assert not succeed(load_kg.main, *flags, "--kg-columns", "object,predicate,subject").err


MRCONSO = "".join(f"C000000{n}|ENG|P|L1|PF|S1|Y|A1||M1|D1|MSH|MH|D1|{name}|0|N|256|\n" for n, name in enumerate(NAMES))
UNCLEAR = {
    "triples between spaces": ("李白 朝代 唐\n杜甫 字 子美\n", "--kg-separator", ("李白", "朝代", "唐")),
    "or other signs": ("Lund##in##Sweden\nGraz##near##Wien\n", "--kg-separator", ("Lund", "in", "Sweden")),
    "two columns that both vary": (
        [("Zorvex", "pill"), ("Talmin", "salve")],
        "--kg-columns",
        ("Zorvex", "type", "pill"),
    ),
    "entities without a header": (
        [(n, name, 0.5, kind) for n, (name, kind) in enumerate(TERMS)],
        "--kg-columns id",
        ("Zorvex", "type", "DRUG"),
    ),
    "UMLS": (MRCONSO, "--kg-separator", ("Zorvex", "type", "drug")),
}


@pytest.mark.parametrize("case", UNCLEAR)
def test_the_advice_for_a_file_that_is_refused_gives_the_right_triples(tmp_path, case):
    content, flag, first = UNCLEAR[case]
    flags = ["--kg", write(tmp_path / "drug.txt", content), "--store", tmp_path / "s"]
    refused(result := call(load_kg.main, *flags), flag)
    succeed(load_kg.main, *flags, *shlex.split(re.search(f"{flag}.*", result.err)[0]))
    assert first in stored(tmp_path / "s")


@pytest.mark.slow
def test_json_ld_is_named_with_a_command_that_converts_it(graph, tmp_path):
    concept = {"@id": "http://x.example/c001", "s:prefLabel": "fen fever", "s:hiddenLabel": "bog ague"}
    with pytest.raises(InputError, match="is JSON-LD") as error:
        graph(json.dumps({"@context": {"s": "http://www.w3.org/2004/02/skos/core#"}, "@graph": [concept]}), "FILE")
    subprocess.run([sys.executable, *shlex.split(str(error.value).splitlines()[-1])[1:]], cwd=tmp_path, check=True)
    assert graph((tmp_path / "graph.ttl").read_bytes()).aliases == {("bog ague", "fen fever")}


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ('{\n "graphs" : [ {\n "nodes": []}]}', "OBO Graphs"),
        ("C0000001|T047|B2.2|Disease or Syndrome|AT1|256|\n", "RRF"),
        ("Prefix(:=<http://x.example/>)\nOntology(\n)\n", "functional syntax"),
        ("Prefix: : <http://x.example/>\nClass: Fever\n", "Manchester"),
        ('<?xml version="1.0"?>\n<Ontology xmlns="http://www.w3.org/2002/07/owl#">\n</Ontology>', "OWL/XML"),
        ('{"name": ["Zorvex"], "type": ["DRUG"]}', "a list for each column"),
        ('{"DRUG": {"Zorvex": ["ZVX"]}}', "more than names"),
        ('{"DRUG": ["Zorvex",\n"Tal', "line 2"),
    ],
)
def test_a_format_that_is_not_read_is_named(graph, content, phrase):
    with pytest.raises(InputError, match=phrase):
        graph(content)


@pytest.mark.slow
def test_damaged_lists_give_the_same_rows_wherever_they_are_cut_or_a_message(tmp_path):
    seeds = [*(text for text, _ in TEXTS.values()), *(TABLES["tsv"](rows) for rows, _ in ROWS.values())]
    chooser = random.Random(0)
    readable = [fuzz.check(write(tmp_path / "case", fuzz.mutate(seeds, chooser)), 90) for _ in range(200)]
    assert sum(map(bool, readable)) > 100


def test_an_obo_comment_means_nothing(graph):
    stanzas = [
        "[Term]\nid: T:1\nname: disease",
        '[Term] ! first\nid: T:2\nname: fen fever !old\nis_a: T:1 ! stale ! name\nsynonym: "a !b" EXACT []',
        '[Term]\nid: T:3\nname: Cough\\!\nis_a: T:1 {note="x !y"} !z\nis_a: X:9 ! far\nsynonym: "no" EXACT EXCLUDE []',
    ]
    found = graph("format-version: 1.4\n\n" + "\n\n".join(stanzas))
    assert found.facts == {("fen fever", "is_a", "disease"), ("Cough!", "is_a", "disease")}
    assert found.aliases == {("a !b", "fen fever")}


def test_a_number_within_a_name_is_no_count_of_jiebas(graph):
    whole = ["Norvik 200 Pro", "青禾 Tab 60 Max", "FenOS 10 专业版"]
    found = graph("\n".join(["青禾片 5 nz", "明川丸 3 nz", *whole]))
    assert found.facts == typed([("青禾片", "nz"), ("明川丸", "nz"), *((name, "drug") for name in whole)])
    assert [Word.parse(line).word for line in whole] == whole


@pytest.mark.parametrize("form", ["Turtle", "blank nodes", "N-Triples"])
def test_skos_xl_labels_name_their_concepts(graph, form):
    labels = [("c_1001", "pref", '"maize"@en'), ("c_1001", "alt", '"corn"@en'), ("c_1002", "pref", '"cereal"@en')]
    labels += [("c_1001", "pref", '"maïs"@fr'), ("c_1001", "alt", '"blé turc"@fr')]
    turtle = "@prefix xl: <http://www.w3.org/2008/05/skos-xl#> . @prefix : <http://x.example/> .\n"
    turtle += ":c_1001 <http://www.w3.org/2004/02/skos/core#broader> :c_1002 .\n"
    for number, (concept, kind, text) in enumerate(labels):
        node = f"{'_' * (form == 'blank nodes')}:label{number}"
        turtle += f":{concept} xl:{kind}Label {node} . {node} a xl:Label ; xl:literalForm {text} .\n"
    quads = pyoxigraph.parse(turtle, pyoxigraph.RdfFormat.TURTLE)
    content = pyoxigraph.serialize(quads, format=pyoxigraph.RdfFormat.N_TRIPLES) if form == "N-Triples" else turtle
    found = graph(content, kg_language="en")
    assert (found.facts, found.aliases) == ({("maize", "broader", "cereal")}, {("corn", "maize")})
    assert ("maize", "c_1001") in found.ids
