import json
import random

import pyarrow as pa
import pytest
from tokenizers import Tokenizer

from kg.errors import InputError
from kg.text import decode
from pipeline.api import Injector
from pipeline.tokenizer import wordpiece
from pipeline.tokenizer.batch import BatchTokenizer
from pipeline.tokenizer.load import load_tokenizer
from tests.support import BERT, EXAMPLE, generated_texts, real_texts, write

ALBERT = "albert/albert-base-v2"


def reference(name):
    tokenizer = load_tokenizer(str(name))
    tokenizer.encode_special_tokens = True
    return tokenizer


def assert_equal_to_tokenizers(description, texts):
    ours, theirs = BatchTokenizer(description), Tokenizer.from_str(description)
    theirs.encode_special_tokens = True
    for some in (texts[: len(texts) // 2], texts[len(texts) // 2 :]):  # The second half finds what the first taught.
        batch = decode(pa.array(some))
        tokens = ours.encode(pa.array(some), batch)
        for row, encoding in enumerate(theirs.encode_batch(some, add_special_tokens=False)):
            own = slice(*tokens.offsets[row : row + 2])
            assert tokens.ids[own].tolist() == encoding.ids, some[row]
            starts, ends = ((column[own] - batch.offsets[row]).tolist() for column in (tokens.starts, tokens.ends))
            assert list(zip(starts, ends, strict=True)) == encoding.offsets, some[row]


@pytest.mark.parametrize("change", [{}, {"lowercase": False}, {"handle_chinese_chars": False}, {"clean_text": False}])
def test_ids_and_offsets_equal_tokenizers_on_generated_unicode(vocabulary, change, monkeypatch):
    monkeypatch.setattr(wordpiece, "_MOST_KNOWN_RUNS", 100 if change else 10**6)
    description = json.loads(reference(vocabulary).to_str())
    description["normalizer"] |= change
    assert_equal_to_tokenizers(json.dumps(description), generated_texts(3000))


@pytest.mark.parametrize(("name", "real"), [(BERT, False), (BERT, True), (ALBERT, False)])
def test_ids_and_offsets_equal_tokenizers_with_real_vocabularies(hub, name, real):
    assert_equal_to_tokenizers(reference(hub(name)).to_str(), real_texts() if real else generated_texts(6000, 1))


def test_an_added_word_is_kept_whole(vocabulary):
    tokenizer = reference(vocabulary)
    tokenizer.add_tokens(["北京"])
    assert_equal_to_tokenizers(tokenizer.to_str(), ["去北京玩", "北京"])


@pytest.mark.parametrize("max_length", [5, 8, 13, 24])
def test_texts_are_cut_as_the_tokenizer_cuts_them(example_store, vocabulary, max_length):
    texts = [*("好" * n for n in range(30)), *(("好" * a, "书" * b) for a in range(30) for b in range(30))]
    tokenizer = reference(vocabulary)
    tokenizer.enable_truncation(max_length)
    rows = Injector(example_store, vocabulary, max_length=max_length).inject(texts)
    for row, encoding in zip(rows, tokenizer.encode_batch(texts), strict=True):
        assert (row["input_ids"], row["token_type_ids"]) == (encoding.ids, encoding.type_ids), row


@pytest.mark.parametrize("name", [None, ALBERT])
@pytest.mark.parametrize("fields", [1, 2])
def test_a_row_is_its_text_then_whole_facts_with_true_spans(example_store, vocabulary, hub, name, fields):
    name, chooser = hub(name) if name else vocabulary, random.Random(fields)
    names = [line.split("\t")[0] for line in (EXAMPLE / "graph.spo").read_text("utf-8").splitlines()]
    noise = generated_texts(300)
    texts = [
        tuple(f"{chooser.choice(noise)} {chooser.choice(names)}，{chooser.choice(names)}" for _ in range(fields))
        for _ in range(200)
    ]
    injector, tokenizer = Injector(example_store, name, max_length=90), reference(name)
    tokenizer.enable_truncation(90)
    rows = injector.inject(texts)
    assert sum(len(row["facts"]) for row in rows) > 300
    for text, row in zip(texts, rows, strict=True):
        encoding = tokenizer.encode(*text)
        ids = list(encoding.ids)
        for fact in row["facts"]:
            overlapped = [
                index
                for index, ((start, end), field) in enumerate(zip(encoding.offsets, encoding.sequence_ids, strict=True))
                if field == fact["field"] and start < fact["end"] and end > fact["start"]
            ]
            assert list(range(fact["mention_start"], fact["mention_end"])) == overlapped
            for part, end in (("subject", "predicate_start"), ("predicate", "object_start"), ("object", "object_end")):
                ids += tokenizer.encode(fact[part], add_special_tokens=False).ids
                assert len(ids) == fact[end]
            ids += tokenizer.encode("." if name == ALBERT else "。", add_special_tokens=False).ids
        assert (row["input_ids"], row["text_length"]) == (ids, len(encoding))
        assert row["token_type_ids"] == encoding.type_ids + [2 - fields] * (len(ids) - len(encoding))
        assert len(ids) <= 90
    assert rows[:20] == [injector.inject([text])[0] for text in texts[:20]]


def test_facts_never_displace_text(injected, vocabulary):
    long, short = ("北京", "简介", "好" * 30), ("北京", "字", "京")
    row = injected([long], "北京的酒店很差", max_length=16)
    assert (row["input_ids"], row["facts"]) == (reference(vocabulary).encode("北京的酒店很差").ids, [])
    assert [fact["predicate"] for fact in injected([long, short], "北京的简介", max_length=16)["facts"]] == ["字"]


def test_an_english_fact_reads_as_a_sentence(injected, vocabulary):
    row = injected([("aspirin", "is_a", "drug")], "Aspirin helps")
    tokens = [reference(vocabulary).id_to_token(id_) for id_ in row["input_ids"]]
    assert tokens == ["[CLS]", "aspirin", "helps", "[SEP]", "aspirin", "is", "a", "drug", "."]


def test_a_literal_control_token_stays_text(injected):
    ids = injected([("北京", "类别", "[SEP]")], "北京[SEP][CLS]")["input_ids"]
    assert (ids.count(2), ids.count(3)) == (1, 1)


def test_only_a_vocabulary_without_capitals_lowercases(hub, tmp_path):
    assert "[UNK]" not in load_tokenizer(hub()).encode("iPhone DVD").tokens
    write(tmp_path / "vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nDVD\ndvd\n")
    assert load_tokenizer(str(tmp_path)).encode("DVD").tokens == ["[CLS]", "DVD", "[SEP]"]


def test_a_tokenizer_with_another_layout_is_refused(vocabulary):
    description = json.loads(reference(vocabulary).to_str()) | {"post_processor": None}
    with pytest.raises(InputError, match="BERT or ALBERT"):
        BatchTokenizer(json.dumps(description))
