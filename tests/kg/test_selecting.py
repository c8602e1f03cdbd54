import pyarrow as pa
import pytest

from kg.selecting import SHORTLIST
from pipeline import load_kg
from pipeline.api import Injector
from tests.support import mentioned, shard_rows, shared, succeed, triples, write

LI_BAI = [("李白", "字", "太白"), ("李白", "号", "青莲居士"), ("李白", "朝代", "唐"), ("李白", "故乡", "某地")]
APPLES = [("苹果[水果]", "科", "蔷薇科"), ("苹果（公司）", "产品", "手机")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("graph", "text", "best"),
    [
        (LI_BAI, "李白是哪个朝代的", 2),
        (LI_BAI, ("李白", "哪个朝代"), 2),
        (LI_BAI, "李白是哪里人", 3),
        (LI_BAI, "李白真好", 0),
        (APPLES, "苹果发布了新手机", 1),
        (APPLES[::-1], "苹果是我最爱的水果", 1),
        ([("李白", "笔画", "12"), ("李白", "字", "太白"), ("李白", "职业", "诗人")], "李白", 2),
        ([("时间", "类别", "概念"), ("莫高窟", "类别", "石窟")], "没时间去莫高窟", 1),
        ([("Paris", "has_part", "Louvre"), ("Paris", "capital_of", "France")], "Is Paris a capital?", 1),
        ([("朝代史", "作者", "某人"), ("朝代史", "朝代", "清")], "朝代史", 0),
    ],
)
def test_the_best_fact_comes_first(injected, graph, text, best):
    assert triples(injected(graph, text))[0] == graph[best]


def test_the_budget_is_spread_over_entities(injected):
    graph = [*LI_BAI, ("莫高窟", "类别", "石窟"), ("莫高窟", "类型", "遗址")]
    assert sorted(mentioned(injected(graph, "李白和莫高窟", max_facts=2))) == ["李白", "莫高窟"]


@pytest.mark.parametrize(("settings", "count"), [({}, 2), ({"facts_per_entity": 9}, 4), ({"max_facts": 0}, 0)])
def test_the_caps_hold(injected, settings, count):
    assert len(injected([*LI_BAI, ("李白", "职业", "诗人")], "李白", **settings)["facts"]) == count


def test_repeats_get_each_fact_once_except_as_the_papers_do(injected):
    text = "李白，李白，李白的朝代"
    assert triples(injected(LI_BAI, text)) == [LI_BAI[2], LI_BAI[0]]
    row = injected(LI_BAI, text, select="first")
    assert (triples(row), [fact["start"] for fact in row["facts"]]) == (LI_BAI[:2] * 3, [0, 0, 3, 3, 6, 6])


def test_an_everyday_word_that_is_no_noun_needs_support(injected):
    graph = [("舒适", "职业", "演员"), ("have", "type", "rich person")]
    assert triples(injected(graph, "房间很舒适, we have it")) == []
    assert triples(injected(graph, "演员舒适")) == graph[:1]
    assert triples(injected(graph, "房间很舒适", words=["舒适 nr"])) == graph[:1]


def test_facts_that_say_nothing_or_too_much_are_skipped(injected):
    graph = [
        ("空气干燥", "中文名", "空气干燥"),
        ("空气干燥（状态）", "名称", "空气干燥"),
        ("空气干燥", "简介", "很" * 200),
    ]
    assert triples(injected([*graph, ("空气干燥", "类别", "空气")], "空气干燥的中文名")) == [
        ("空气干燥", "类别", "空气")
    ]


def test_predicates_are_narrowed_without_a_rebuild(store_of, vocabulary):
    store = store_of(LI_BAI)
    assert triples(Injector(store, vocabulary, predicates=["号", "无"]).inject(["李白"])[0]) == [LI_BAI[1]]
    assert (
        triples(Injector(store, vocabulary, exclude_predicates=["字", "号"], select="first").inject(["李白"])[0])
        == LI_BAI[2:]
    )


@pytest.mark.slow
@pytest.mark.parametrize("predicate", ["属性{}", "作品"])
def test_a_huge_entity_offers_a_bounded_and_varied_shortlist(store_of, vocabulary, predicate):
    graph = [*(("李白", predicate.format(n), f"值{n}") for n in range(100_000)), ("李白", "朝代", "唐")]
    injector = Injector(store_of(graph), vocabulary)
    assert triples(injector.inject(["李白是哪个朝代的"])[0])[0] == graph[-1]
    assert len(injector._injector.choose(pa.array(["李白"] * 10)).candidates.scores) == 10 * SHORTLIST


@pytest.mark.slow
def test_the_answering_fact_is_chosen_for_95_percent_of_real_questions(tmp_path, hub):
    """Only those that the topic list was not written from."""
    succeed(
        load_kg.main, "--kg", shared("graphs/answer_check.spo.gz"), shared("graphs/hownet.spo"), "--store", tmp_path
    )
    gold = [line.split("\t") for line in shared("gold_facts.tsv").read_text("utf-8").splitlines()[1:]][1::2]
    rows = Injector(tmp_path, hub()).inject([question for question, *_ in gold])
    assert sum(tuple(answer) in triples(row) for (_, *answer), row in zip(gold, rows, strict=True)) >= 0.95 * len(gold)


@pytest.mark.slow
def test_spellings_of_one_fact_are_given_once_also_to_a_tagger(job, out, store_of, injected, tmp_path):
    graph = [("stroke", "type", "disease"), ("Stroke", "type", "Disease"), ("stroke", "in", "brain")]
    assert triples(injected(graph, "a stroke", facts_per_entity=9)) == [graph[0], graph[2]]
    rows = write(tmp_path / "t.tsv", [("text", "label"), ("stroke or stroke", "B-D O B-D")])
    job("--store", store_of(graph), "--train", rows, "--facts-per-entity", 9)
    assert sorted(triples(shard_rows(out)[0])) == sorted([graph[0], graph[2]] * 2)


@pytest.mark.parametrize("text", ["最近总是头晕头痛，是不是高血压", "头晕头痛是高血压的症状吗"])
def test_a_names_budget_is_not_all_spent_on_what_the_text_says(injected, text):
    graph = [("高血压", "症状", "头晕"), ("高血压", "症状", "头痛"), ("高血压", "科室", "心内科")]
    assert triples(injected(graph, text)) == [graph[0], graph[2]]


@pytest.mark.parametrize("select", ["relevant", "first"])
def test_preferred_predicates_come_first_and_exclude_nothing(injected, select):
    graph = [("李白", "朝代", "唐"), *(("李白", f"{n}号", "值") for n in range(200)), ("李白", "酒量", "大")]
    found = triples(injected(graph, "李白是哪个朝代的", prefer_predicates=["酒量"], select=select))
    assert found == [graph[-1], graph[0]]
