import random
import re

import jieba
import numpy as np
import pyarrow as pa
import pytest

from kg import selecting, trie
from kg.ragged import offsets_of
from kg.segmenting import read_dictionary, segmenter_with
from kg.text import Texts, decode, hash_slices
from tests.support import generated_texts, real_texts


def strings_of(texts):
    bounds = texts.offsets.tolist()
    return ["".join(map(chr, texts.codes[bounds[i] : bounds[i + 1] - 1])) for i in range(len(bounds) - 1)]


def test_decoding_equals_python_also_on_a_slice():
    texts = generated_texts(2000)
    assert strings_of(decode(pa.array(texts)[7:])) == texts[7:]
    assert strings_of(Texts.from_binary(decode(pa.array(texts)).to_binary()[7:])) == texts[7:]


def test_folding_is_one_to_one_and_settles_at_once():
    assert strings_of(decode(pa.array(["ＡＳｐ１　臺北・X_Σς"])).folded()) == ["asp1 台北·x σσ"]
    once = decode(pa.array(generated_texts(3000))).folded()
    assert np.array_equal(once.folded().codes, once.codes)


@pytest.mark.parametrize("seed", range(6))
def test_the_trie_finds_what_a_plain_search_finds(seed):
    chooser, alphabet = random.Random(seed), "ab北京😀i"[: 1 + seed]
    words = sorted({"".join(chooser.choices(alphabet, k=chooser.randint(2, 9))) for _ in range(300)})
    slots = np.zeros(trie.size_for(trie.count_nodes(decode(pa.array(words)))), np.int64)
    chooser.shuffle(words)
    word_of = dict(zip(trie.insert(slots, decode(pa.array(words))), words, strict=True))
    lines = ["".join(chooser.choices(alphabet, k=chooser.randrange(40))) for _ in range(150)]
    matches, text = trie.find(slots, decode(pa.array(lines)).codes), "\0".join(lines)
    for start in range(len(text)):
        found, match = [], matches.first[start]
        while match >= 0:
            found.append((matches.length[match], word_of[matches.node[match]]))
            match = matches.shorter[match]
        assert found == sorted(((len(word), word) for word in words if text.startswith(word, start)), reverse=True)
    looked_up = trie.look_up(slots, decode(pa.array(lines + words)))
    assert [word_of.get(node) for node in looked_up] == [line if line in words else None for line in lines] + words


def test_slices_are_hashed_by_fnv_1a():
    texts, expected = decode(pa.array(lines := generated_texts(200))), []
    for line in lines:
        state = 0xCBF29CE484222325
        for character in line + "\0":
            state = (state ^ ord(character)) * 0x100000001B3 % 2**64
        expected.append(state)
    assert hash_slices(*texts).view(np.uint64).tolist() == expected


def test_a_rows_first_mention_of_each_name_is_found():
    chooser = random.Random(0)
    rows = [chooser.choices(range(6), k=chooser.randrange(9)) for _ in range(200)]
    offsets, names = offsets_of(np.array(list(map(len, rows)))), np.array([name for row in rows for name in row])
    expected = [name not in row[:at] for row in rows for at, name in enumerate(row)]
    assert selecting._is_first_mention(offsets, names, 6).tolist() == expected


def generated_han():
    chooser, words = random.Random(0), read_dictionary()["word"].to_pylist()
    pieces = [
        *chooser.sample(words, 5000),
        *(chr(chooser.randrange(0x3400, 0xA000)) for _ in range(1500)),
        *"的一是人，",
    ]
    return ["".join(chooser.choices(pieces, k=12)) for _ in range(3000)]


@pytest.mark.slow
@pytest.mark.parametrize("source", [generated_han, real_texts])
def test_boundaries_equal_jiebas_on_han_text(source, tmp_path):
    texts = [re.sub(r"[!-~]+", "，", text) for text in source()]
    reference = jieba.Tokenizer()
    reference.tmp_dir = str(tmp_path)
    batch = decode(pa.array(texts))
    starts_word = segmenter_with(()).segment(batch.codes).starts_word
    for text, offset in zip(texts, batch.offsets.tolist(), strict=False):
        lengths = np.diff(np.flatnonzero(starts_word[offset : offset + len(text) + 1])).tolist()
        assert lengths == [len(word) for word in reference.cut(text, HMM=False)], text
