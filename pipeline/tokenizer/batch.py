"""Tokenising a batch of texts, with the ids and offsets that `tokenizers` gives."""

from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from kg.errors import InputError
from kg.support.ragged import offsets_of
from kg.text import Texts
from pipeline.tokenizer.wordpiece import Tokens, WordPieceTable


class SpecialTokens(NamedTuple):
    """`second_type` is the type id of a pair's second text."""

    first: int
    separator: int
    second_type: int


def unknown_id(tokenizer: Tokenizer) -> int:
    found = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>")
    return -1 if found is None else found


class BatchTokenizer:
    def __init__(self, description: str) -> None:
        """`description` is the content of a tokenizer.json."""
        self._tokenizer = Tokenizer.from_str(description)
        self._tokenizer.encode_special_tokens = True  # A literal [SEP] in a user's text stays text.
        self.special = self._find_special_tokens()
        self.unknown_id = unknown_id(self._tokenizer)
        self._table = WordPieceTable(self._tokenizer) if WordPieceTable.suits(self._tokenizer) else None

    def encode(self, strings: pa.Array, texts: Texts) -> Tokens:
        """The tokens of each string, without special tokens. `texts` are the same strings, decoded."""
        if self._table:
            return self._table.encode(texts)
        encodings = self._tokenizer.encode_batch(strings.to_pylist(), add_special_tokens=False)
        lengths = np.array([len(encoding) for encoding in encodings], np.int64)
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        spans = np.array([span for encoding in encodings for span in encoding.offsets], np.int64).reshape(-1, 2)
        starts, ends = (spans + np.repeat(texts.offsets[:-1], lengths)[:, None]).T.astype(np.int32, order="C")
        return Tokens(ids, starts, ends, offsets_of(lengths))

    def ids_of(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def _find_special_tokens(self) -> SpecialTokens:
        a, pair = self.ids_of("a"), self._tokenizer.encode("a", "a")
        first, separator = (pair.ids[0], pair.ids[-1]) if pair.ids else (0, 0)
        if pair.ids != [first, *a, separator, *a, separator] or self._tokenizer.encode("a").ids != [
            first,
            *a,
            separator,
        ]:
            raise InputError(
                f"The tokenizer writes a pair as {' '.join(pair.tokens)}, not as [CLS] a [SEP] a [SEP].\n"
                "Give --tokenizer a BERT or ALBERT tokenizer."
            )
        return SpecialTokens(first, separator, pair.type_ids[-1])
