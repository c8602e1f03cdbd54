import random

import numpy as np
import pyarrow as pa
import pytest

from kg import trie
from kg.linking import _SUFFIXES, MentionFinder
from kg.segmenting import COMPOUND, Word, read_dictionary
from kg.text import decode
from pipeline.api import Injector
from tests.pipeline.support import opened
from tests.support import mentioned, triples, write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("产品和服务都好", ["和服"], []),
        ("研究生命的起源", ["研究生", "生命"], ["生命"]),
        ("南京市长江大桥", ["市长", "南京市", "长江大桥"], ["南京市", "长江大桥"]),
        ("Color OS很流畅", ["Color OS", "Color"], ["Color OS"]),
        ("*ST舜船停牌", ["*ST舜船", "ST"], ["*ST舜船"]),
        ("迈克尔・乔丹退役", ["迈克尔·乔丹", "乔丹"], ["迈克尔・乔丹"]),
        ("我在学C++", ["C++"], ["C++"]),
        ("Aspirin helps", ["aspirin"], ["Aspirin"]),
        ("ＡＳＰＩＲＩＮ", ["aspirin"], ["ＡＳＰＩＲＩＮ"]),
        ("start the artist art2", ["art"], []),
        ("New York art", ["New_York", "art"], ["New York", "art"]),
        ("😀𠮷野家在北京", ["北京"], ["北京"]),
        ("我在臺北", ["台北"], ["臺北"]),
        ("我在台北", ["臺北"], ["台北"]),
        ("苹果", ["苹果[水果]"], ["苹果"]),
        ("苹果", ["苹果_(公司)"], ["苹果"]),
        ("苹果", ["苹果（公司（美国））"], ["苹果"]),
        ("他叫陈小可是吧", ["陈小可"], ["陈小可"]),
        ("三星r439很好", ["三星 r439"], ["三星r439"]),
        (("北", "京"), ["北京"], []),
        ("癫痫病会变严重吗", ["癫痫"], ["癫痫"]),
        ("糖尿病人能吃石榴吗", ["糖尿病"], ["糖尿病"]),
        ("乙型肝炎和高血压病", ["肝炎", "高血压"], ["肝炎", "高血压"]),
        ("癫痫病", ["癫痫", "癫痫病"], ["癫痫病"]),
        ("马克思去巴西利亚一马当先", ["马克", "巴西", "当先"], []),
        ("strokes, carcinomas", ["stroke", "carcinoma"], ["strokes", "carcinomas"]),
        ("viruses, diseases, arteries", ["virus", "disease", "artery"], ["viruses", "diseases", "arteries"]),
        ("Parkinson's disease", ["Parkinson disease", "Parkinson"], ["Parkinson's disease"]),
        (
            "Parkinson ' s disease, Graves’ disease",
            ["Parkinson disease", "Graves disease"],
            ["Parkinson ' s disease", "Graves’ disease"],
        ),
        ("aspirin's dose, Ada 's", ["aspirin", "Ada"], ["aspirin", "Ada"]),
        ("its bass has starts", ["it", "bas", "ha", "art"], []),
    ],
)
def test_mentions(injected, text, names, expected):
    assert sorted(mentioned(injected([(name, "类别", "事物") for name in names], text))) == sorted(expected)


def test_a_name_as_written_wins_over_a_plural(injected):
    assert triples(injected([("aid", "is", "help"), ("AIDS", "is", "disease")], "AIDS")) == [("AIDS", "is", "disease")]


def test_the_papers_selection_links_only_whole_words_as_written(injected):
    assert (
        triples(injected([("癫痫", "类别", "病"), ("stroke", "is", "disease")], "癫痫病 strokes", select="first")) == []
    )


@pytest.mark.parametrize("seed", range(5))
def test_plurals_link_wherever_they_stand(store_of, vocabulary, seed):
    chooser = random.Random(seed)
    forms = {"cat": "cats", "box": "boxes", "city": "cities", "old man": "old man", "Ada law": "Ada's law"}
    forms |= {"Ross sign": "Ross ' sign", "new": "new", "TAP": "TAPs"}
    words = [*forms, *forms.values(), "glass", "x" * 70, "あ" * 150, "scats", "news", "taps", "TAPS"]
    rows = [chooser.choices(words, k=chooser.randrange(9)) for _ in range(60)]
    injector = Injector(store_of([(name, "is", "thing") for name in forms]), vocabulary, marks=True, max_length=2000)
    for drawn, row in zip(rows, injector.inject(" ".join(drawn) for drawn in rows), strict=True):
        found = [row["text_a"][mark["start"] : mark["end"]] for mark in row["marks"]]
        assert found == [word for word in drawn if word in words[:16]]


def plain_links(text, names, starts_word, dictionary):
    """The start and end of each mention in Han text. `dictionary` has each word's commonness and structure."""

    def is_part(start, end):
        first, last = max(at for at in starts_word if at <= start), min(at for at in starts_word if at > start)
        structure = dictionary.get(text[first:last], (0, COMPOUND))[1]
        left = first == start or (structure == COMPOUND and text[first:start] in dictionary)
        right = (
            last == end or text[end:last] in list(_SUFFIXES) or (structure == COMPOUND and text[end:last] in dictionary)
        )
        return end <= last and left and right and dictionary.get(text[start:end], (0,))[0] >= 0

    def fits(start, end):
        may_cross = end - start >= 3 and text[start:end] not in dictionary
        return text[start:end] in names and ({start, end} <= starts_word or may_cross or is_part(start, end))

    start = 0
    while start < len(text):
        if end := next((end for end in range(len(text), start, -1) if fits(start, end)), 0):
            yield start, end
        start = end or start + 1


@pytest.mark.parametrize("seed", range(3))
def test_links_equal_the_rule_written_out_plainly(store_of, seed):
    chooser, words = random.Random(seed), [word for word in read_dictionary()["word"].to_pylist() if min(word) >= "一"]
    texts = ["".join(chooser.choices(words, k=3)) for _ in range(400)]
    texts = decode(pa.array(texts)).folded().codes.tobytes().decode("utf-32-le").split("\0")[:-1]
    parts = sorted({text[at:end] for text in texts for at in range(len(text)) for end in range(at + 2, len(text) + 1)})
    names = {part for part in parts if chooser.random() < 0.8 / len(part)}
    linker = MentionFinder(opened(store_of([(name, "类别", "事物") for name in sorted(names)])))
    segmenter, batch = linker.segmenter, decode(pa.array(texts))
    nodes = zip(parts, trie.look_up(segmenter.words, decode(pa.array(parts))), strict=True)
    dictionary = {part: (segmenter.commonness[node], segmenter.structure[node]) for part, node in nodes if node >= 0}
    starts_word, expected = segmenter.segment(batch.codes).starts_word, []
    for text, origin in zip(texts, batch.offsets, strict=False):
        boundaries = set(np.flatnonzero(starts_word[origin : origin + len(text) + 1]))
        expected += [(origin + at, origin + end) for at, end in plain_links(text, names, boundaries, dictionary)]
    found = linker.link(batch)
    assert list(zip(found.start, found.end, strict=True)) == expected


def test_a_tag_of_any_length_is_no_part_of_the_word():
    assert Word.parse("糖尿病 100 disease") == Word("糖尿病", 100, "disease")
    assert Word.parse("heart attack") == Word("heart attack")


ALIASED = [("北京大学", "简称", "北大、燕园"), ("北京大学", "校长", "某人"), ("北大", "类别", "地名")]


def test_an_alias_predicate_links_to_the_entitys_facts(injected):
    row = injected(ALIASED, "燕园的校长是谁")
    assert (mentioned(row)[0], triples(row)[0]) == ("燕园", ("北京大学", "校长", "某人"))


def test_a_fact_reached_by_two_names_is_given_once(injected):
    row = injected(ALIASED, "北京大学，北大，燕园", facts_per_entity=9, max_facts=9)
    assert sorted(triples(row)) == sorted(ALIASED)


def test_the_papers_selection_uses_no_alias(injected):
    assert triples(injected(ALIASED, "燕园和北大", select="first")) == [("北大", "类别", "地名")]


def test_aliases_can_be_turned_off(store_of, vocabulary):
    assert triples(Injector(store_of(ALIASED, "--alias-predicates", "none"), vocabulary).inject(["燕园"])[0]) == []


@pytest.mark.parametrize(
    "pairs",
    [
        [("果厂", "苹果（公司）"), ("平果", "苹果"), ("没有的", "不存在")],
        [("entity", "mention"), ("苹果（公司）", "果厂"), ("苹果", "平果"), ("不存在", "没有的")],
    ],
)
def test_a_mention_to_entity_file_points_to_one_sense_or_to_all(store_of, vocabulary, tmp_path, pairs):
    graph = [("苹果（公司）", "产品", "手机"), ("苹果（水果）", "科", "蔷薇科")]
    store = store_of(graph, "--kg-aliases", write(tmp_path / "m2e.txt", pairs))
    assert [triples(row) for row in Injector(store, vocabulary).inject(["果厂", "平果", "没有的"])] == [
        graph[:1],
        graph,
        [],
    ]


def test_added_words_move_boundaries(injected):
    graph = [("和服", "类别", "服装"), ("长江", "类别", "河流")]
    assert mentioned(injected(graph, "产品和服务都好", words=["和服 9000000 n"])) == ["和服"]
    assert mentioned(injected(graph, "长江蛋糕")) == ["长江"]
    assert mentioned(injected(graph, "长江蛋糕", words=["长江蛋糕"])) == []


def test_a_blocked_name_leaves_room_for_a_shorter_one(injected):
    graph = [("Color OS", "类别", "系统"), ("Color", "类别", "颜色")]
    assert mentioned(injected(graph, "Color OS", block_names=["color os"])) == ["Color"]
