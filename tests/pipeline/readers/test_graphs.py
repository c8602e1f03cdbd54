import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import load_kg
from tests.pipeline.support import GRAPH, dropped, stored
from tests.support import shared, succeed, write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("".join(f"{s},{p},{o}\n" for s, p, o in GRAPH), []),
        ("实体,属性,值\n" + "".join(f'"{s}","{p}","{o}"\n' for s, p, o in GRAPH), []),
        ("My graph\n\nid;Tail;Head;Relation\n" + "".join(f"1;{o};{s};{p}\n" for s, p, o in GRAPH), []),
        ("".join(f"{s} ||| {p} ||| {o}\r\n" for s, p, o in GRAPH).encode("gb18030"), ["--encoding", "gbk"]),
        ("".join(f"{s}$${p}$${o}\n" for s, p, o in GRAPH).encode("utf-16"), []),
        ("".join(f"{s} {p} {o}\n" for s, p, o in GRAPH), ["--kg-separator", " "]),
        ([(s, o, p) for s, p, o in GRAPH], ["--kg-columns", "subject,object,predicate"]),
        ([(1, *triple) for triple in GRAPH], ["--kg-columns", "skip,subject,predicate,object"]),
        (json.dumps(GRAPH), []),
        ("".join(json.dumps(triple) + "\n" for triple in GRAPH), []),
        ("".join(json.dumps({"o": o, "s": s, "p": p}) + "\n" for s, p, o in GRAPH), []),
        (json.dumps([{"head": s, "relation": p, "tail": o} for s, p, o in GRAPH], indent=2), []),
    ],
)
def test_graph_layouts(store_of, content, flags):
    assert stored(store_of(content, *flags)) == sorted(GRAPH)


def test_parquet_graph(tmp_path):
    pq.write_table(pa.table(list(zip(*GRAPH, strict=True)), names=["subject", "predicate", "object"]), tmp_path / "g")
    succeed(load_kg.main, "--kg", tmp_path / "g", "--store", tmp_path / "s")
    assert stored(tmp_path / "s") == sorted(GRAPH)


@pytest.mark.slow
def test_a_quoted_newline_is_one_triple_wherever_the_file_is_cut(store_of, small_units):
    store = store_of("".join(f'甲队{n},荣誉,"冠军\n亚军"\n' for n in range(400)))
    assert (stored(store), dropped(store)) == (sorted((f"甲队{n}", "荣誉", "冠军 亚军") for n in range(400)), {})


def test_n_triples(store_of):
    subject = "<http://x.example/r/%E6%9D%8E%E7%99%BD>"
    store = store_of(
        f'# note\n{subject} <http://x.example/o#era> "\\u5510 \\"x\\""@zh-Hans .\n{subject} <p/name> "Li Bai"@en .\n'
        f'{subject} <p/born> "701"^^<http://x.example/int> .\n{subject} <p/friend> <r/Du_Fu> .\n'
        "_:b <p/x> <r/y> .\nbad\n",
        *("--kg-language", "zh"),
    )
    assert stored(store) == [("李白", "born", "701"), ("李白", "era", '唐 "x"'), ("李白", "friend", "Du_Fu")]
    assert dropped(store) == {"blank_node_or_link": 1, "malformed": 1, "other_language": 1}


def test_conceptnet_in_a_chosen_language(store_of):
    ends = [("/c/en/house_cat/n", "/c/en/pet"), ("/c/zh/家猫", "/c/zh/宠物"), ("/c/zh/家猫", "/c/en/cat")]
    content = [("/a/[/r/IsA/]", "/r/IsA", start, end, '{"weight": 1}') for start, end in ends]
    assert stored(store_of(content, "--kg-language", "en")) == [("house cat", "IsA", "pet")]
    assert len(stored(store_of(content))) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "triple"),
    [
        ("baike_dollars.txt", [], ("红色政权", "别称", "革命政权")),
        ("cndbpedia_raw.txt", [], ('"1.4"河南兰考火灾事故', "地点", "河南兰考县城关镇")),
        ("conceptnet.csv", ["--kg-language", "en"], ("hard questions", "AtLocation", "test")),
        ("hudong.csv", [], ("密度板", "别名", "纤维板")),
        ("nlpcc.kb", [], ("空气干燥", "外文名", "air drying")),
        ("ownthink.csv", [], ("词条", "标签", "文化")),
        ("predicate_last.txt", ["--kg-columns", "subject,object,predicate"], ("班故事", "作者", "赵荔")),
        ("wordnet.nt", [], ("test", "translation", "テスト")),
    ],
)
def test_real_graph_files(tmp_path, name, flags, triple):
    succeed(load_kg.main, "--kg", shared(f"graph_formats/{name}"), "--store", tmp_path, *flags)
    assert triple in stored(tmp_path)
    assert "malformed" not in dropped(tmp_path)


def test_a_doubtful_column_order_names_the_flag(tmp_path):
    graph = write(tmp_path / "g", [(f"书{n}", f"人{n}", "作者") for n in range(60)])
    assert (
        "--kg-columns subject,object,predicate" in succeed(load_kg.main, "--kg", graph, "--store", tmp_path / "s").err
    )
