"""How the graph joins the names of a pair's two texts."""

import random

import pyarrow as pa
import pytest

from pipeline import explain
from pipeline.api import open_injector
from pipeline.settings import InjectionSettings
from tests.support import shard_rows, succeed, write

GRAPH = [
    ("心肌梗死", "别名", "心梗"),
    ("心肌梗死", "别名", "心肌梗塞"),
    ("心肌梗死", "类别", "疾病"),
    ("心梗", "部位", "心脏"),
    ("糖尿病", "类别", "疾病"),
    ("糖尿病", "科室", "内分泌科"),
    ("甲亢", "类别", "疾病"),
    ("甲亢", "科室", "内分泌科"),
    ("李白", "朝代", "唐"),
    ("李白", "出生地", "碎叶城"),
    ("李白", "逝世地", "当涂"),
    ("李白", "年龄", "61"),
    ("dog", "hypernym", "animal"),
    ("animal", "antonym", "plant"),
    *((f"病症{number}号", "类别", "疾病") for number in range(20)),
]


@pytest.fixture
def links_of(store_of, vocabulary):
    def links_of(pairs, graph=GRAPH, **settings):
        injector = open_injector(str(store_of(graph)), str(vocabulary), InjectionSettings(links=True, **settings))
        return injector.inject(*map(pa.array, zip(*pairs, strict=True))).columns["links"].to_pylist()

    return links_of


def ends(pair, link):
    name = pair[link["field"]][link["start"] : link["end"]]
    return name, link["relation"], pair[1 - link["field"]][link["other_start"] : link["other_end"]]


CASES = {
    ("心梗怎么治", "心梗的症状"): [("心梗", "same", "心梗")],
    ("心肌梗死怎么治", "心梗的症状"): [("心梗", "alias", "心肌梗死")],
    ("心梗", "心肌梗塞"): [("心梗", "alias", "心肌梗塞")],
    ("心梗", "甲亢"): [("心梗", "sibling", "甲亢"), ("甲亢", "sibling", "心梗")],
    ("心梗和甲亢", "心肌梗死"): [("心梗", "alias", "心肌梗死"), ("甲亢", "alone", "")],
    ("去碎叶城", "李白"): [("李白", "subject", "碎叶城")],
    ("李白在碎叶城", "碎叶城"): [("李白", "alone", "")],
    ("李白", "唐"): [("李白", "subject", "唐")],
    ("李白", "荒唐的事"): [("李白", "alone", "")],
    ("李白", "1961"): [("李白", "alone", "")],
    ("Two dogs", "some Animals"): [("dogs", "subject", "Animals"), ("Animals", "alone", "")],
    ("", "没有名字"): [],
}


def test_each_relation(links_of):
    for (pair, expected), links in zip(CASES.items(), links_of(CASES), strict=True):
        assert [ends(pair, link) for link in links] == expected, pair


def test_a_sibling_is_graded_by_the_smallest_group_that_it_shares(links_of):
    [[close, _], [far, _]] = links_of([("糖尿病", "甲亢"), ("糖尿病", "心梗")])
    assert [(link["object"], link["grade"]) for link in (close, far)] == [("内分泌科", 0), ("疾病", 1)]


def test_a_fact_is_graded_by_whether_its_own_text_asks_for_it(links_of):
    pairs = [("李白的出生地", "碎叶城"), ("李白的出生地", "当涂"), ("李白", "出生地是当涂")]
    assert [link["grade"] for [link] in links_of(pairs)] == [3, 1, 0]


def test_links_cover_their_tokens_and_none_beyond_the_cut(links_of):
    [[link]] = links_of([("说李白", "在碎叶城")])
    assert [link[f"{end}mention_{bound}"] for end in ("", "other_") for bound in ("start", "end")] == [2, 4, 6, 9]
    [[link]] = links_of([("李白", "在" * 30 + "碎叶城甲亢")], max_length=16)
    assert (link["relation"], link["other_mention_start"]) == ("subject", link["other_mention_end"])


def slow_relations(pair, facts):
    """Each name's relation, for texts that are names between spaces, in a graph with no alias."""
    relations = {}
    for field, (own, other) in enumerate([pair, pair[::-1]]):
        only_there = set(other) - set(own)
        for name in set(own) - set(other):
            if any(object_ in only_there for _, object_ in facts[name]):
                relations[field, name] = "subject"
            elif any(facts[name] & facts[sibling] for sibling in only_there):
                relations[field, name] = "sibling"
            else:
                relations[field, name] = "alone"
    return relations | {(0, name): "same" for name in set(pair[0]) & set(pair[1])}


@pytest.mark.slow
def test_relations_equal_a_search_whatever_the_batch(links_of):
    chooser = random.Random(0)
    names = [f"n{number}x" for number in range(3000)]
    facts = {name: {(chooser.choice("pq"), chooser.choice(names[:40])) for _ in range(3)} for name in names}
    graph = [(name, *fact) for name in names for fact in sorted(facts[name])]
    pairs = [[chooser.sample(names[:40], 2) + chooser.sample(names[40:], 3) for _ in "ab"] for _ in range(800)]
    texts = [(" ".join(first), " ".join(second)) for first, second in pairs]
    found = links_of(texts, graph)
    for pair, pair_texts, links in zip(pairs, texts, found, strict=True):
        relations = {(link["field"], ends(pair_texts, link)[0]): link["relation"] for link in links}
        assert relations == slow_relations(pair, facts)
    assert links_of(texts[700:], graph) == found[700:]


def test_a_job_gives_links_to_pairs_unless_it_is_told_no_marks(job, out, tmp_path):
    path = write(tmp_path / "pairs.tsv", [("text_a", "text_b", "label"), ("紫禁城", "故宫", 1), ("泰山", "李白", 0)])
    job("--train", path)
    assert [link["relation"] for link in shard_rows(out)[0]["links"]] == ["alias"]
    job("--train", path, "--no-marks")
    assert "links" not in shard_rows(out)[0]


def test_explain_shows_the_links(store_of, vocabulary):
    flags = ["--store", store_of(GRAPH), "--tokenizer", vocabulary]
    shown = succeed(explain.main, *flags, "心梗和糖尿病", "心肌梗死和甲亢").out
    assert "心梗 is an alias of 心肌梗死" in shown
    assert shown.count("both have the 科室 内分泌科") == 1


def test_the_length_that_the_warning_advises_makes_room(job, out, tmp_path):
    path = write(tmp_path / "long.tsv", [("text", "label"), *((f"泰山{'好' * (90 + n)}", n % 2) for n in range(20))])
    assert "--max-length 128 would make room in 100%" in job("--train", path, "--max-length", 40).err
    assert "no room" not in job("--train", path, "--max-length", 128).err
    assert all(row["facts"] for row in shard_rows(out))
