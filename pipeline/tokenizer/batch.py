"""Tokenising a batch of texts, with the ids and offsets that `tokenizers` gives."""

import json
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from kg.ragged import Array, offsets_of, owners_of, ranges
from kg.text import Texts, value_buffers
from pipeline.tokenizer.template import template_of, unknown_id
from pipeline.tokenizer.wordpiece import Tokens, WordPieceTable

_AT_ONCE = 1024  # More encodings than this fall out of the processor's cache before they are read.
_PROBE = " It's 1 (small) test, of  two spaces 's and 杭州 a b "


class BatchTokenizer:
    """Runs BERT's tokenizer as a table, and any other word by word. `description` is its tokenizer.json."""

    def __init__(self, description: str) -> None:
        self._tokenizer = Tokenizer.from_str(description)
        self._tokenizer.encode_special_tokens = True  # A literal [SEP] in a user's text stays text.
        self.template = template_of(self._tokenizer)
        self.unknown_id = unknown_id(self._tokenizer)
        self.reads_spaces = self.ids_of(" a") != self.ids_of("a")  # Byte-level BPE does.
        self._method: WordPieceTable | _WordByWord
        if WordPieceTable.suits(self._tokenizer):
            self._method = WordPieceTable(self._tokenizer)
        else:
            self._method = _WordByWord(self._tokenizer)

    def encode(self, strings: pa.Array, texts: Texts) -> Tokens:
        """The tokens of each string, without special tokens. `texts` are the same strings, decoded."""
        if isinstance(self._method, WordPieceTable):
            return self._method.encode(texts)
        return self._method.encode(strings)

    def ids_of(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids


class _WordByWord:
    """Runs a tokenizer, such as byte-level BPE or SentencePiece, once on each distinct word of a batch.

    Where it doesn't treat words alone, or the script has no spaces, a "word" is the whole text.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._cuts_words = _splits_at_spaces(tokenizer) and self._cutting_changes_nothing()

    def encode(self, strings: pa.Array) -> Tokens:
        return self._encode(strings, self._cuts_words)

    def _cutting_changes_nothing(self) -> bool:
        """Try it on a sample, since some tokenizers strip a word's space, or place the first word otherwise."""
        probe = pa.array([_PROBE])
        whole = self._encode(probe, cuts_words=False)
        by_words = self._encode(probe, cuts_words=True)
        return all(map(np.array_equal, whole, by_words))

    def _encode(self, strings: pa.Array, cuts_words: bool) -> Tokens:
        if cuts_words:
            words, first_words = _cut_into_words(strings)
        else:
            words = strings
            first_words = np.arange(len(strings) + 1)
        distinct = pc.dictionary_encode(words)
        encoded = self._encode_words(distinct.dictionary)
        numbers = distinct.indices.to_numpy()
        counts = np.diff(encoded.offsets)[numbers]

        zeros_before = owners_of(np.diff(first_words))  # In the batch's code points, a zero follows each text.
        word_starts = offsets_of(pc.utf8_length(words).to_numpy())[:-1] + zeros_before
        origins = np.repeat(word_starts, counts).astype(np.int32)
        places = ranges(encoded.offsets[numbers], counts)
        return Tokens(
            ids=encoded.ids[places],
            starts=encoded.starts[places] + origins,
            ends=encoded.ends[places] + origins,
            offsets=offsets_of(counts)[first_words],
        )

    def _encode_words(self, words: pa.Array) -> Tokens:
        """The tokens of each word, with their starts and ends counted from the word's own start."""
        ids: list[int] = []
        spans: list[int] = []
        counts: list[int] = []
        for start in range(0, len(words), _AT_ONCE):
            batch = words[start : start + _AT_ONCE].to_pylist()
            for encoding in self._tokenizer.encode_batch(batch, add_special_tokens=False):
                ids += encoding.ids
                spans += chain.from_iterable(encoding.offsets)
                counts.append(len(encoding))
        starts, ends = np.array(spans, np.int32).reshape(-1, 2).T
        return Tokens(np.array(ids, np.int32), starts, ends, offsets_of(np.array(counts, np.int64)))


def _splits_at_spaces(tokenizer: Tokenizer) -> bool:
    """Whether no token can reach across a single space between two ASCII words."""
    if not tokenizer.pre_tokenizer:
        return False
    for token in tokenizer.get_added_tokens_decoder().values():
        holds_space = " " in token.content and token.content.strip()
        if not token.special and (token.lstrip or token.rstrip or holds_space):
            return False
    first_step = json.loads(tokenizer.pre_tokenizer.__getstate__())
    if first_step.get("pretokenizers"):
        first_step = first_step["pretokenizers"][0]
    return bool(first_step.get("type") == "WhitespaceSplit" or first_step.get("use_regex") or first_step.get("split"))


def _cut_into_words(strings: pa.Array) -> tuple[pa.Array, Array]:
    """The strings, cut before each space between two printable ASCII characters; and each one's first word."""
    data, bounds = value_buffers(strings)
    spaces = np.flatnonzero(data[bounds[0] : bounds[-1]] == ord(" ")) + bounds[0]
    owners = np.searchsorted(bounds, spaces, side="right") - 1
    is_inner = (spaces > bounds[owners]) & (spaces + 1 < bounds[owners + 1])
    spaces = spaces[is_inner]
    owners = owners[is_inner]
    neighbours = data[np.array([spaces - 1, spaces + 1])]
    is_cut = ((neighbours > ord(" ")) & (neighbours < 0x7F)).all(axis=0)
    cuts = np.sort(np.append(bounds, spaces[is_cut]))
    words = pa.Array.from_buffers(pa.large_string(), len(cuts) - 1, [None, pa.py_buffer(cuts), pa.py_buffer(data)])
    word_counts = 1 + np.bincount(owners[is_cut], minlength=len(strings))
    return words, offsets_of(word_counts)
