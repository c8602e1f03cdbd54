import hashlib
import itertools
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.api import Injector, open_injector
from pipeline.settings import InjectionSettings
from pipeline.shards import to_table, write_shard
from tests.pipeline.support import ALBERT, ROBERTA, XLM_R, reference
from tests.support import EXAMPLE, example_rows, generated_texts


@pytest.mark.slow
@pytest.mark.parametrize("max_length", [5, 8, 13, 24])
@pytest.mark.parametrize("name", [None, ROBERTA])
def test_texts_are_cut_as_the_tokenizer_cuts_them(example_store, vocabulary, hub, name, max_length):
    vocabulary = hub(name) if name else vocabulary
    texts = [*("好" * n for n in range(30)), *(("好" * a, "书" * b) for a in range(30) for b in range(30))]
    tokenizer = reference(vocabulary)
    tokenizer.enable_truncation(max_length)
    rows = Injector(example_store, vocabulary, max_length=max_length).inject(texts)
    for row, encoding in zip(rows, tokenizer.encode_batch(texts), strict=True):
        assert (row["input_ids"], row["token_type_ids"]) == (encoding.ids, encoding.type_ids), row


@pytest.mark.slow
@pytest.mark.parametrize(("name", "fields"), [*itertools.product([None, ALBERT, ROBERTA], [1, 2]), (XLM_R, 2)])
def test_a_row_is_its_text_then_whole_facts_with_true_spans(example_store, vocabulary, hub, name, fields):
    name, chooser = hub(name) if name else vocabulary, random.Random(fields)
    names = [line.split("\t")[0] for line in (EXAMPLE / "graph.spo").read_text("utf-8").splitlines()]
    noise = generated_texts(300)
    texts = [
        tuple(f"{chooser.choice(noise)} {chooser.choice(names)}，{chooser.choice(names)}" for _ in range(fields))
        for _ in range(200)
    ]
    injector, tokenizer = Injector(example_store, name, max_length=150, marks=True), reference(name)
    tokenizer.enable_truncation(150)
    rows = injector.inject(texts)
    assert sum(len(row["facts"]) for row in rows) > 300
    for text, row in zip(texts, rows, strict=True):
        encoding = tokenizer.encode(*text)
        ids = list(encoding.ids)
        for fact in row["facts"] + row["marks"]:
            overlapped = [
                index
                for index, ((start, end), field) in enumerate(zip(encoding.offsets, encoding.sequence_ids, strict=True))
                if field == fact["field"] and start < fact["end"] and end > fact["start"]
            ]
            assert list(range(fact["mention_start"], fact["mention_end"])) == overlapped
        for fact in row["facts"]:
            for part, end in (("subject", "predicate_start"), ("predicate", "object_start"), ("object", "object_end")):
                ids += tokenizer.encode(" " * fact[part][0].isascii() + fact[part], add_special_tokens=False).ids
                assert len(ids) == fact[end]
            ids += tokenizer.encode("." if name == ALBERT else "。", add_special_tokens=False).ids
        assert (row["input_ids"], row["text_length"]) == (ids, len(encoding))
        assert row["token_type_ids"] == encoding.type_ids + [(2 - fields) * (name not in (ROBERTA, XLM_R))] * (
            len(ids) - len(encoding)
        )
        assert len(ids) <= 150
    assert rows[:20] == [injector.inject([text])[0] for text in texts[:20]]


def test_a_taggers_offsets_are_the_tokenizers(example_store, vocabulary):
    texts, injector = (
        generated_texts(300),
        open_injector(str(example_store), str(vocabulary), InjectionSettings(task="ner")),
    )
    rows = injector.inject(pa.array(texts)).columns["offsets"].to_pylist()
    found = [[(span["start"], span["end"]) for span in row] for row in rows]
    assert found == [encoding.offsets for encoding in reference(vocabulary).encode_batch(texts)]


def test_facts_never_displace_text(injected, vocabulary):
    long, short = ("北京", "简介", "好" * 30), ("北京", "字", "京")
    row = injected([long], "北京的酒店很差", max_length=16)
    assert (row["input_ids"], row["facts"]) == (reference(vocabulary).encode("北京的酒店很差").ids, [])
    assert [fact["predicate"] for fact in injected([long, short], "北京的简介", max_length=16)["facts"]] == ["字"]


def test_an_english_fact_reads_as_a_sentence(injected, vocabulary):
    row = injected([("aspirin", "is_a", "drug")], "Aspirin helps")
    tokens = [reference(vocabulary).id_to_token(id_) for id_ in row["input_ids"]]
    assert tokens == ["[CLS]", "aspirin", "helps", "[SEP]", "aspirin", "is", "a", "drug", "."]


@pytest.mark.slow
def test_it_does_so_too_where_tokens_hold_their_spaces(store_of, hub):
    [row] = Injector(store_of([("aspirin", "is_a", "drug")]), hub(ROBERTA)).inject([("Aspirin helps", "No")])
    spelt = reference(ROBERTA).decode(row["input_ids"], skip_special_tokens=False)
    assert spelt == "<s>Aspirin helps</s></s>No</s> aspirin is a drug."


def test_a_literal_control_token_stays_text(injected):
    ids = injected([("北京", "类别", "[SEP]")], "北京[SEP][CLS]")["input_ids"]
    assert (ids.count(2), ids.count(3)) == (1, 1)


@pytest.mark.parametrize("settings", [{}, {"select": "first"}, {"marks": True, "prefer_predicates": ["朝代"]}])
@pytest.mark.parametrize("most_bytes", [10**9, 900])
def test_facts_kept_from_earlier_batches_change_no_row(example_store, vocabulary, monkeypatch, settings, most_bytes):
    texts = [f"{text}，紫禁城 iPhone" for _, text in example_rows(60)[1:]]
    expected = Injector(example_store, vocabulary, **settings).inject(texts)
    monkeypatch.setattr("pipeline.injector.batch._LEAST_MENTIONS", 3)
    monkeypatch.setattr("pipeline.injector.batch._MOST_BYTES", most_bytes)
    injector = Injector(example_store, vocabulary, **settings)
    assert [row for at in [*range(0, 60, 3)] * 2 for row in injector.inject(texts[at : at + 3])] == expected * 2


@pytest.mark.parametrize("texts", [["李白和泰山，李白", "无", "紫禁城 iPhone"], ["无"]])
def test_coded_words_are_read_back_as_plain_ones(example_store, vocabulary, tmp_path, texts):
    injector, column = Injector(example_store, vocabulary, marks=True)._injector, pa.array(texts)
    plain, coded = (to_table({"text_a": column, **injector.inject(column, coded=on).columns}) for on in (False, True))
    digest = write_shard(str(path := tmp_path / "shard.parquet"), coded)
    assert (coded.schema != plain.schema, digest) == (True, hashlib.sha256(path.read_bytes()).hexdigest())
    assert pq.read_table(path).equals(plain)


def test_a_shards_bytes_do_not_depend_on_what_its_worker_did_before(example_store, vocabulary, monkeypatch, tmp_path):
    monkeypatch.setattr("pipeline.injector.batch._LEAST_MENTIONS", 1)
    texts, digests = [text for _, text in example_rows(60)[1:]], set()
    for earlier in ([], texts, texts[::-1]):
        injector, column = Injector(example_store, vocabulary, marks=True)._injector, pa.array(texts)
        for text in earlier:
            injector.inject(pa.array([text]))
        table = to_table({"text_a": column, **injector.inject(column, coded=True).columns})
        digests.add(write_shard(str(tmp_path / "shard.parquet"), table))
    assert len(digests) == 1
