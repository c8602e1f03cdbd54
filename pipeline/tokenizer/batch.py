"""Tokenising a batch of texts, with the ids and offsets that `tokenizers` gives.

Any other tokenizer, such as byte-level BPE or SentencePiece, run once on each distinct word of a batch.

Where it doesn't treat words alone, or the script has no spaces, a "word" is the whole text.
"""

import json
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from kg.ragged import Array, offsets_of, ranges
from kg.text import Texts, value_buffers
from pipeline.tokenizer.template import template_of, unknown_id
from pipeline.tokenizer.wordpiece import Tokens, WordPieceTable

_AT_ONCE = 1024  # More encodings than this fall out of the processor's cache before they are read.
_PROBE = " It's 1 (small) test, of  two spaces 's and 杭州 a b "


class Subwords:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._cuts_words = tokenizer, False
        if _splits_at_spaces(tokenizer):  # Some strip a word's space, or place the first word otherwise.
            whole, self._cuts_words = self.encode(pa.array([_PROBE])), True
            self._cuts_words = all(map(np.array_equal, whole, self.encode(pa.array([_PROBE]))))

    def encode(self, strings: pa.Array) -> Tokens:
        words, first_words = _words(strings) if self._cuts_words else (strings, np.arange(len(strings) + 1))
        distinct = pc.dictionary_encode(words)
        known, number = self._each(distinct.dictionary), distinct.indices.to_numpy()
        counts = np.diff(known.offsets)[number]
        # In the batch's code points, a zero follows each text.
        texts_before = np.repeat(np.arange(len(strings)), np.diff(first_words))
        origin = np.repeat(offsets_of(pc.utf8_length(words).to_numpy())[:-1] + texts_before, counts).astype(np.int32)
        at = ranges(known.offsets[number], counts)
        return Tokens(
            known.ids[at], known.starts[at] + origin, known.ends[at] + origin, offsets_of(counts)[first_words]
        )

    def _each(self, words: pa.Array) -> Tokens:
        """With each token's place in its own word."""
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
    step = json.loads(tokenizer.pre_tokenizer.__getstate__()) if tokenizer.pre_tokenizer else {}
    step = (step.get("pretokenizers") or [step])[0]
    added = [token for token in tokenizer.get_added_tokens_decoder().values() if not token.special]
    takes_spaces = any(t.lstrip or t.rstrip or (" " in t.content and t.content.strip()) for t in added)
    return not takes_spaces and bool(
        step.get("type") == "WhitespaceSplit" or step.get("use_regex") or step.get("split")
    )


def _words(strings: pa.Array) -> tuple[pa.Array, Array]:
    """The strings, cut before each space between two printable ASCII characters; and each one's first word."""
    data, bounds = value_buffers(strings)
    spaces = np.flatnonzero(data[bounds[0] : bounds[-1]] == ord(" ")) + bounds[0]
    text = np.searchsorted(bounds, spaces, side="right") - 1
    spaces = spaces[inner := (spaces > bounds[text]) & (spaces + 1 < bounds[text + 1])]
    beside = data[np.array([spaces - 1, spaces + 1])]
    is_cut = ((beside > ord(" ")) & (beside < 0x7F)).all(axis=0)
    cuts = np.sort(np.append(bounds, spaces[is_cut]))
    words = pa.Array.from_buffers(pa.large_string(), len(cuts) - 1, [None, pa.py_buffer(cuts), pa.py_buffer(data)])
    return words, offsets_of(1 + np.bincount(text[inner][is_cut], minlength=len(strings)))


class BatchTokenizer:
    def __init__(self, description: str) -> None:
        """`description` is the content of a tokenizer.json."""
        self._tokenizer = Tokenizer.from_str(description)
        self._tokenizer.encode_special_tokens = True  # A literal [SEP] in a user's text stays text.
        self.template, self.unknown_id = template_of(self._tokenizer), unknown_id(self._tokenizer)
        self.reads_spaces = self.ids_of(" a") != self.ids_of("a")  # As byte-level BPE does.
        self._own = (WordPieceTable if WordPieceTable.suits(self._tokenizer) else Subwords)(self._tokenizer)

    def encode(self, strings: pa.Array, texts: Texts) -> Tokens:
        """The tokens of each string, without special tokens. `texts` are the same strings, decoded."""
        return self._own.encode(texts) if isinstance(self._own, WordPieceTable) else self._own.encode(strings)

    def ids_of(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids
