"""Tokenising a batch of texts, with the ids and offsets that `tokenizers` gives."""

import pyarrow as pa
from tokenizers import Tokenizer

from kg.text import Texts
from pipeline.tokenizer.subwords import Subwords
from pipeline.tokenizer.template import template_of, unknown_id
from pipeline.tokenizer.wordpiece import Tokens, WordPieceTable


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
