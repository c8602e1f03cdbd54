"""Graphs as spreadsheets, Neo4j, ontology editors and benchmarks hold them."""

import gzip

import pytest

from pipeline import load_kg
from pipeline.api import Injector
from tests.pipeline.readers.saving import TABLES, json_lines
from tests.pipeline.support import GRAPH, dropped, stored
from tests.support import call, refused, succeed, triples, write

WIDE = [
    ("编号", "疾病名称", "症状", "简介", "费用"),
    (1, "感冒", "发热、咳嗽", "很常见，多能自愈。", "1,200"),
    (2, "肺炎", "发热, 胸痛", "", "#N/A"),
    (3, "哮喘", "['气喘', '咳嗽(夜间,清晨)']"),
]
FACTS = [
    ("感冒", "症状", "发热"),
    ("感冒", "症状", "咳嗽"),
    ("感冒", "简介", "很常见，多能自愈。"),
    ("感冒", "费用", "1,200"),
]
FACTS += [
    ("肺炎", "症状", "发热"),
    ("肺炎", "症状", "胸痛"),
    ("哮喘", "症状", "气喘"),
    ("哮喘", "症状", "咳嗽(夜间,清晨)"),
]
QUOTED = [tuple(f'"{cell}"' for cell in triple) for triple in GRAPH]
NODES = ["李白", "杜甫", "唐", "太白", "子美"]
LAYOUTS = {
    "wide": (WIDE, FACTS),
    "wide under a title": ([("常见疾病表",), (), *WIDE], FACTS),
    "three wide": (
        [("疾病", "科室", "部位"), ("感冒", "内科", "鼻"), ("肺炎", "内科", "")],
        [("感冒", "科室", "内科"), ("感冒", "部位", "鼻"), ("肺炎", "科室", "内科")],
    ),
    "import": ([(":START_ID(P)", ":END_ID", ":TYPE"), *((s, o, p) for s, p, o in GRAPH)], GRAPH),
    "browser": ([("n.name", "type(r)", "m.name"), *QUOTED], GRAPH),
    "apoc": (
        [
            ("_id", "_labels", "name", "_start", "_end", "_type"),
            *((n, ":Thing", name, "", "", "") for n, name in enumerate(NODES)),
            *(("", "", "", NODES.index(s), NODES.index(o), p) for s, p, o in GRAPH),
        ],
        GRAPH,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_table_however_it_is_saved(store_of, layout):
    rows, expected = LAYOUTS[layout]
    for form, save in TABLES.items():
        flags = ["--encoding", "gbk"] if "GBK" in form and expected is GRAPH else []  # Too little text to tell by.
        assert stored(store_of(save(rows), *flags)) == sorted(expected), form


@pytest.mark.slow
def test_wide_json_and_the_flags_that_settle_a_wide_table(store_of):
    records = [{"_id": {"$oid": n}, "name": name, "字": [word]} for n, (name, _, word) in enumerate(GRAPH[1:])]
    assert stored(store_of(json_lines(records))) == sorted(GRAPH[1:])
    rows = [("字", "诗人", "朝代"), ("太白", "李白", "唐/盛唐，约")]
    flags = ["--kg-columns", "skip,subject,value", "--kg-value-separator"]
    assert stored(store_of(rows, *flags, "/")) == [("李白", "朝代", "唐"), ("李白", "朝代", "盛唐，约")]
    assert stored(store_of(rows, *flags, "none")) == [("李白", "朝代", "唐/盛唐，约")]
    assert stored(store_of(rows, "--kg-layout", "wide"))[-1] == ("太白", "诗人", "李白")


@pytest.mark.parametrize(
    "first", [("疾病", "类别", "概念"), ("实体名", "关系名", "对象"), ("name", "rel_type", "to_name")]
)
def test_triples_are_not_taken_for_a_wide_table(store_of, first):
    rows = [(f"疾病{n}", "类别", "病") for n in range(9)]
    assert set(stored(store_of([first, *rows]))) >= set(rows)


TURTLE = r"""# Made by an editor
@prefix : <http://x.example/> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix skos: <http://www.w3.org/2004/02/skos/core#> .
:era a owl:ObjectProperty ; rdfs:label "朝代"@zh ; rdfs:domain :Poet .
:e100 a owl:NamedIndividual ; :era :e101 , :e999 ; skos:altLabel "诗仙" .
:AC\/DC :genre "e100" .
:e100 rdfs:label "Li Bai"@en , "李白"@zh-Hans . :e101 rdfs:label "唐" .
"""
XML = """<?xml version="1.0" encoding="UTF-16"?>
<rdf:RDF xmlns="http://x.example/" xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="#李白"><朝代 rdf:resource="http://x.example/resource/唐/周"/></rdf:Description>
</rdf:RDF>"""


@pytest.mark.slow
@pytest.mark.parametrize("save", [str, lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-16"))])
def test_turtle_and_rdf_xml_with_labels_as_names(store_of, vocabulary, small_units, save):
    store = store_of(save(TURTLE))
    assert stored(store) == [("AC/DC", "genre", "e100"), ("李白", "altLabel", "诗仙"), ("李白", "朝代", "唐")]
    assert dropped(store) == {"schema": 4, "unnamed_id": 1, "used_as_name": 3, "id_of_unusable_name": 2}
    for row in Injector(store, vocabulary).inject(["Li Bai 的朝代", "诗仙的朝代"]):
        assert ("李白", "朝代", "唐") in triples(row)
    assert ("Li Bai", "朝代", "唐") in stored(
        store_of(save(TURTLE.replace('"朝代"@zh', '"朝代"')), "--kg-language", "en")
    )
    assert stored(store_of(save(XML))) == [("李白", "朝代", "唐/周")]


def test_broken_turtle_is_refused_with_its_line(tmp_path):
    graph = write(tmp_path / "g.ttl", TURTLE.replace(":genre", "nowhere:genre"))
    refused(call(load_kg.main, "--kg", graph, "--store", tmp_path / "s"), "not valid Turtle", "line 6")


def test_wikidatas_properties_are_named_through_their_entities(store_of):
    w, label = "http://www.wikidata.org", "<http://www.w3.org/2000/01/rdf-schema#label>"
    lines = [f"<{w}/entity/Q1> <{w}/prop/direct/P2> <{w}/entity/Q3> ."]
    lines += [
        f'<{w}/entity/{key}> {label} "{name}"@zh .' for key, name in zip(["Q1", "P2", "Q3"], GRAPH[0], strict=True)
    ]
    assert stored(store_of("\n".join(lines))) == GRAPH[:1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("graph", "entities", "relations"),
    [
        ([("Q1", "P1", "Q2"), ("Q1", "P1", "Q9")], [("Q1", "李白", "诗仙"), ("Q2", "唐")], [("P1", "朝代", "年代")]),
        ([(0, 0, 1)], [(2,), ("李白", 0), ("唐", 1)], [(1,), ("朝代", 0)]),
        (
            [(7, "朝代", 8)],
            [("id:ID", "note", "name", "别名"), (7, "甲", "李白", "诗仙、太白"), (8, "乙", "唐", "")],
            [("P1", "字")],
        ),
    ],
)
def test_ids_with_tables_of_names(store_of, tmp_path, vocabulary, graph, entities, relations):
    for save in TABLES.values():
        tables = [write(tmp_path / name, save(rows)) for name, rows in (("r.csv", relations), ("e.csv", entities))]
        store = store_of(graph, "--kg-names", tables[0], "--kg-names", tables[1], "--encoding", "gbk")
        assert stored(store) == GRAPH[:1]
    by_alias, by_predicates = Injector(store, vocabulary, marks=True).inject(["诗仙", "年代"])
    assert (triples(by_alias), by_predicates["marks"]) == (GRAPH[:1] * ("诗仙" in str(entities)), [])


@pytest.mark.parametrize(
    ("row", "phrase"),
    [
        (("Q{}", "P1", "Q2"), "--kg-names"),
        (("李白{}", "P31", "唐"), "predicates are ids"),
        (("<李白{}>", "<朝代>", "<唐>"), "brackets"),
        (("(:Poet {{name: 李白{}}})", "朝代", "唐"), "brackets"),
        (("ex:李白{}", "ex:朝代", "ex:唐"), "IRIs"),
    ],
)
def test_a_graph_of_ids_or_markup_is_doubted_on_every_run(tmp_path, row, phrase):
    graph = write(tmp_path / "g", [(row[0].format(n), *row[1:]) for n in range(5)])
    for _ in range(2):
        result = succeed(load_kg.main, "--kg", graph, "--store", tmp_path / "s")
        assert phrase in result.err
        assert f"{row[0].format(0)} | {row[1]} | {row[2]}" in result.err
