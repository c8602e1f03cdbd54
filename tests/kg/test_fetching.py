import random

import numpy as np
import pyarrow as pa
import pytest

from kg import fetching
from kg.fetching import Fetcher
from kg.store import Store
from pipeline.api import Injector
from tests.pipeline.support import opened
from tests.support import triples


def fetched(store, names):
    facts = Fetcher(store).fetch(store.numbers(pa.array(names)))
    found = list(zip(*(part.to_pylist() for part in facts.triples(np.arange(facts.offsets[-1]))), strict=True))
    return [found[start:end] for start, end in zip(facts.offsets, facts.offsets[1:], strict=False)]


def senses(count):
    return [(f"张敏（{n}号）", *fact) for n in range(count) for fact in (("别名", f"小张{n}"), ("职业", f"职业{n}"))]


@pytest.mark.parametrize("count", [30, 3000])
def test_each_alias_gets_its_own_sense_at_a_cost_that_is_linear(store_of, monkeypatch, count):
    store, sizes, ranges = opened(store_of(graph := senses(count))), [], fetching.ranges
    monkeypatch.setattr(
        fetching, "ranges", lambda starts, lengths: sizes.append(lengths.sum()) or ranges(starts, lengths)
    )
    assert fetched(store, [f"小张{n}" for n in range(count)]) == [graph[2 * n : 2 * n + 2] for n in range(count)]
    assert sizes == [2 * count]


@pytest.mark.parametrize("seed", range(3))
def test_rows_are_the_same_whether_or_not_records_count_as_large(store_of, vocabulary, monkeypatch, tmp_path, seed):
    chooser, names = random.Random(seed), [f"n{n}x" for n in range(12)]
    graph = [
        (chooser.choice(names) + chooser.choice(["", "(a)", "(b)"]), *fact)
        for _ in range(40)
        for fact in [
            chooser.choice([("别名", chooser.choice(names)), (chooser.choice("甲乙"), chooser.choice("山水田"))])
        ]
    ]
    (aliases := tmp_path / "aliases.tsv").write_text("".join(f"k{n}y\t{name}\n" for n, name in enumerate(names)))
    store, texts = store_of(graph, "--kg-aliases", aliases), [*names, *(f"k{n}y" for n in range(12))]
    for settings in ({"marks": True}, {"predicates": ["甲"], "marks": True}, {"select": "first"}):
        expected = Injector(store, vocabulary, **settings).inject(texts)
        with monkeypatch.context() as patch:
            patch.setattr(fetching, "_LARGE", 25)
            injector = Injector(store, vocabulary, **settings)
            assert injector.inject(texts) == injector.inject(texts) == expected
        assert any(row["facts"] for row in expected)


def test_a_huge_entity_is_read_only_by_the_first_call(store_of, vocabulary, monkeypatch):
    graph = [*(("李白", "作品", f"诗{n}") for n in range(20_000)), ("李白", "朝代", "唐"), ("李白", "别名", "诗仙")]
    injector, texts = Injector(store_of(graph), vocabulary, marks=True), ["李白是哪个朝代的", "诗仙是哪个朝代的"]
    first, read, records = injector.inject(texts), [], Store.records
    monkeypatch.setattr(Store, "records", lambda *given: read.append(records(*given)) or read[-1])
    assert injector.inject(texts) == first
    assert [triples(row)[0] for row in first] == [graph[-2]] * 2
    assert 0 < sum(records.nbytes for records in read) < 1000


def test_a_long_text_asks_with_cues_before_and_after_a_mention(injected):
    graph = [("黄山", "得名", "轩辕"), ("黄山", "位置", "安徽")]
    for text in ("在哪里" + "啊" * 50 + "黄山", "黄山" + "啊" * 50 + "谁在哪里"):
        assert triples(injected(graph, text, max_facts=1)) == [graph[1]]
    assert triples(injected(graph, "黄山", max_facts=1)) == [graph[0]]
