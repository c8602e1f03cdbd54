import json
import random
import shutil

import pyarrow as pa
import pytest
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from kg.errors import InputError
from kg.text import decode
from pipeline import inject
from pipeline.settings import DEFAULT_TOKENIZER
from pipeline.tokenizer import language, wordpiece
from pipeline.tokenizer.batch import BatchTokenizer
from pipeline.tokenizer.load import load_tokenizer
from tests.pipeline.support import ALBERT, ROBERTA, reference
from tests.support import BERT, generated_texts, read_json, real_texts, succeed, write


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


@pytest.mark.slow
@pytest.mark.parametrize(("name", "real"), [(BERT, False), (BERT, True), (ALBERT, False), (ROBERTA, False)])
def test_ids_and_offsets_equal_tokenizers_with_real_vocabularies(hub, name, real):
    assert_equal_to_tokenizers(reference(hub(name)).to_str(), real_texts() if real else generated_texts(6000, 1))


@pytest.mark.parametrize("kind", ["bytes", "prefixed bytes", "pieces", "stripped pieces", "unsplit pieces"])
def test_words_tokenised_apart_equal_the_whole_text(kind):
    chooser, parts = (
        random.Random(0),
        ["a", "b", "ab", " ", " ", " ", "'s", ".", "1", "\n", "é", "杭", "\u0301", "\xa0"],
    )
    texts = ["".join(chooser.choices(parts, k=chooser.randrange(14))) for _ in range(2000)]
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    if "bytes" in kind:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space="prefixed" in kind)
    else:
        tokenizer.normalizer = normalizers.Strip() if "stripped" in kind else normalizers.NFKC()
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split="unsplit" not in kind)
    special = ["<s>", "</s>", "<unk>"]
    tokenizer.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=200, special_tokens=special, show_progress=False)
    )
    tokenizer.add_tokens(["   "] * ("bytes" in kind))  # As ModernBERT has.
    tokenizer.post_processor = processors.RobertaProcessing(
        ("</s>", 1), ("<s>", 0), "bytes" in kind, "prefixed" in kind
    )
    assert_equal_to_tokenizers(tokenizer.to_str(), texts)


def test_an_added_word_is_kept_whole(vocabulary):
    tokenizer = reference(vocabulary)
    tokenizer.add_tokens(["北京"])
    assert_equal_to_tokenizers(tokenizer.to_str(), ["去北京玩", "北京"])


def test_only_a_vocabulary_without_capitals_lowercases(hub, tmp_path):
    assert "[UNK]" not in load_tokenizer(hub()).encode("iPhone DVD").tokens
    write(tmp_path / "vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nDVD\ndvd\n")
    assert load_tokenizer(str(tmp_path)).encode("DVD").tokens == ["[CLS]", "DVD", "[SEP]"]


def test_a_tokenizer_with_another_layout_is_refused(vocabulary):
    description = json.loads(reference(vocabulary).to_str()) | {"post_processor": None}
    with pytest.raises(InputError, match="one special token at each end"):
        BatchTokenizer(json.dumps(description))


def test_a_sentencepiece_model_is_converted(tmp_path):
    lines = ["aspirin is a drug", "a drug helps", "nothing helps as aspirin does"]
    with (tmp_path / "spm.model").open("wb") as file:
        special = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "pad_piece": "[PAD]", "unk_piece": "[UNK]"}
        special |= {"bos_piece": "[CLS]", "eos_piece": "[SEP]", "minloglevel": 2}
        SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=file, vocab_size=24, **special)
    write(tmp_path / "config.json", '{"model_type": "deberta-v2"}')
    expected = SentencePieceProcessor(str(tmp_path / "spm.model")).encode("aspirin helps")
    assert load_tokenizer(str(tmp_path)).encode("aspirin helps").ids == [1, *expected, 2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Who wrote the first part of it?", language.FOR_ENGLISH),
        ("Wer hat das in einem Jahr geschrieben?", language.FOR_ANY_LANGUAGE),
        ("Кто это написал", language.FOR_ANY_LANGUAGE),
        ("これは誰が書いた本ですか", language.FOR_ANY_LANGUAGE),
        ("谁写了 Hamlet", DEFAULT_TOKENIZER),
    ],
)
def test_the_default_tokenizer_suits_the_texts(vocabulary, monkeypatch, tmp_path, out, text, expected):
    monkeypatch.chdir(tmp_path)  # Where a folder stands in for the hub's repository of its name.
    shutil.copytree(vocabulary, expected)
    rows = [json.dumps({"text": text, "label": label}) for label in "ab"]
    succeed(inject.main, "--train", write(tmp_path / "t.jsonl", "\n".join(rows)), "--output", out)
    assert read_json(out / "manifest.json")["tokenizer"] == str(tmp_path / expected)
