import json

import pyarrow as pa
import pytest
from tokenizers import Tokenizer

from kg.errors import InputError
from kg.text import decode
from pipeline.tokenizer import wordpiece
from pipeline.tokenizer.batch import BatchTokenizer
from pipeline.tokenizer.load import load_tokenizer
from tests.pipeline.support import ALBERT, reference
from tests.support import BERT, generated_texts, real_texts, write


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


def test_only_a_vocabulary_without_capitals_lowercases(hub, tmp_path):
    assert "[UNK]" not in load_tokenizer(hub()).encode("iPhone DVD").tokens
    write(tmp_path / "vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nDVD\ndvd\n")
    assert load_tokenizer(str(tmp_path)).encode("DVD").tokens == ["[CLS]", "DVD", "[SEP]"]


def test_a_tokenizer_with_another_layout_is_refused(vocabulary):
    description = json.loads(reference(vocabulary).to_str()) | {"post_processor": None}
    with pytest.raises(InputError, match="BERT or ALBERT"):
        BatchTokenizer(json.dumps(description))
