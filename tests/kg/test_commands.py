from pipeline import explain
from pipeline.inspect_store import main
from tests.support import call, refused, succeed, write


def test_stats_count_the_store(store_of):
    graph = [("李白", "朝代", "唐"), ("李白", "别名", "诗仙"), ("杜甫", "朝代", "唐"), ("唐", "类别", "朝代")]
    lines = [line.split() for line in succeed(main, "stats", "--store", store_of(graph)).out.splitlines()]
    for expected in ("triples 3", "entities 2", "aliases 1", "dropped: short subject 1", "2 朝代", "2 李白"):
        assert expected.split() in lines


def test_lookup_shows_every_sense_and_follows_aliases(example_store):
    out = succeed(main, "lookup", "--store", example_store, "蘋果").out
    assert "苹果（水果）\n  类别: 水果" in out
    assert "苹果（公司）\n  类别: 科技公司" in out
    assert succeed(main, "lookup", "紫禁城", "--store", example_store).out.startswith("故宫\n")


def test_lookup_says_what_is_wrong(example_store, tmp_path):
    assert call(main, "lookup", "--store", example_store, "无此名")[::2] == (
        1,
        f"error: 无此名 is not a name in {example_store}.\n",
    )
    refused(call(main, "lookup", "--store", example_store), "needs a name")
    refused(call(main, "stats", "--store", tmp_path), "holds no store")


def test_explain_gives_each_candidates_fate(store_of, vocabulary):
    graph = [("李白", "朝代", "唐"), ("李白", "字", "太白"), ("李白", "中文名", "李白"), ("李白", "简介", "长" * 50)]
    graph += [("李白", "号", "青莲"), ("舒适", "职业", "演员")]
    flags = ["--store", store_of(graph), "--tokenizer", vocabulary, "--exclude-predicates", "号"]
    out = succeed(explain.main, *flags, "--facts-per-entity", 1, "李白的朝代\x1b，李白很舒适").out
    assert out.startswith("⟦李白⟧的朝代\\x1b，⟦李白⟧很⟦舒适⟧\n")
    for fact, fate in {
        "朝代 | 唐": "kept #1",
        "字 | 太白": "--facts-per-entity",
        "中文名": "repeats its subject",
        "职业": "everyday word",
    }.items():
        assert fate in next(line for line in out.splitlines() if fact in line)
    assert "1 left out by --predicates" in out
    assert "first mention" in out
    assert "no room" in succeed(explain.main, *flags, "--max-length", 20, "李白的简介").out


def test_explain_shows_the_names_that_did_not_link_and_the_marks(store_of, vocabulary, tmp_path):
    store = store_of([(name, "类别", "事物") for name in ("和服", "长江", "长江大桥", "北京")])
    flags = ["--store", store, "--tokenizer", vocabulary, "--block-names", write(tmp_path / "blocked", "北京\n")]
    printed = succeed(explain.main, *flags, "北京的产品和服务，长江大桥").out
    missed, marks = printed.split("Names that didn't link")[1].split("Marks")
    for line in ("北京: blocked", "和服: it doesn't start and end on word boundaries", "长江: a longer name"):
        assert line in missed
    assert ("长江大桥" in missed, "北京" in marks, "和服: 类别: 事物, 类别" in marks) == (False, False, True)


def test_lookup_finds_the_subjects_that_point_at_a_name(store_of):
    store = store_of(
        [("故宫", "位于", "北京"), ("北京", "别名", "燕京"), ("天坛", "在", "北京（城市）"), ("某书", "讲", "北京烤鸭")]
    )
    lines = succeed(main, "lookup", "--store", store, "--object", "北京").out.splitlines()
    assert sorted(lines) == ["2 facts", "天坛  在: 北京（城市）", "故宫  位于: 北京"]
    assert "object of no fact" in call(main, "lookup", "--store", store, "--object", "故宫").err
