"""BERT's tokenizer as a table look-up.

Han characters and punctuation always stand alone, so each has one id wherever it occurs. What lies between them and
the spaces is a run, such as a Latin word or a number. Both are learnt from the tokenizer itself, as they are first met.
"""

import threading
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from kg.kernels import kernel
from kg.ragged import Array, offsets_of
from kg.text import CODE_POINTS, Texts

_SPACE, _IN_RUN, _UNSEEN = -1, -2, -3
_MOST_KNOWN_RUNS = 500_000


class Tokens(NamedTuple):
    """Text `i` has the tokens `offsets[i]` to `offsets[i + 1]`. `starts` and `ends` index the batch's code points."""

    ids: Array
    starts: Array
    ends: Array
    offsets: Array


class WordPieceTable:
    _known: dict[bytes, int]
    _pieces: Tokens

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._table = np.full(CODE_POINTS, _UNSEEN, np.int32)
        self._learning = threading.Lock()
        self._forget_runs()

    @staticmethod
    def suits(tokenizer: Tokenizer) -> bool:
        """Whether the tokenizer is BERT's, with no added word that could span characters which stand alone."""
        kinds = [type(part).__name__ for part in (tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.model)]
        only_special = all(token.special for token in tokenizer.get_added_tokens_decoder().values())
        return kinds == ["BertNormalizer", "BertPreTokenizer", "WordPiece"] and only_special

    def encode(self, texts: Texts) -> Tokens:
        with self._learning:
            if len(unseen := _unseen(texts.codes, self._table)):
                self._learn_characters(unseen)
            runs = pc.dictionary_encode(Texts(*_runs(*texts, self._table)).to_binary())
            run_numbers, pieces = self._number_runs(runs.dictionary)[runs.indices.to_numpy()], self._pieces
        most = len(texts.codes) + int((pieces.offsets[run_numbers + 1] - pieces.offsets[run_numbers]).sum())
        ids, starts, ends = np.empty((3, most), np.int32)
        offsets = _encode(*texts, self._table, run_numbers, pieces, ids, starts, ends)
        return Tokens(ids[: offsets[-1]], starts[: offsets[-1]], ends[: offsets[-1]], offsets)

    def _learn_characters(self, codes: Array) -> None:
        """Put each character between two letters: it stands alone, or is a space, if that splits them."""
        for code in codes.tolist():
            encoding = self._tokenizer.encode(f"a{chr(code)}a", add_special_tokens=False)
            if encoding.word_ids == [0, 1, 2] and encoding.offsets == [(0, 1), (1, 2), (2, 3)]:
                self._table[code] = encoding.ids[1]
            else:
                is_space = encoding.word_ids == [0, 1] and encoding.offsets == [(0, 1), (2, 3)]
                self._table[code] = _SPACE if is_space else _IN_RUN

    def _number_runs(self, distinct: pa.Array) -> Array:
        """The index of each run in `_pieces`, which holds its tokens with offsets from the run's start."""
        if len(self._known) > _MOST_KNOWN_RUNS:
            self._forget_runs()
        runs = distinct.to_pylist()
        if new := [run for run in runs if run not in self._known]:
            # One call on all the runs, with spaces for their closing zeros, is several times faster than one each.
            words = [run[:-4].decode("utf-32-le") for run in new]
            encoding = self._tokenizer.encode(" ".join(words), add_special_tokens=False)
            starts, ends = np.array(encoding.offsets, np.int32).reshape(-1, 2).T
            word_starts = offsets_of(np.array([len(word) + 1 for word in words])).astype(np.int32)
            word = np.searchsorted(word_starts, starts, side="right") - 1
            ids = np.array(encoding.ids, np.int32)
            offsets = self._pieces.offsets[-1] + np.cumsum(np.bincount(word, minlength=len(new)))
            added = (ids, starts - word_starts[word], ends - word_starts[word], offsets)
            self._pieces = Tokens(*map(np.append, self._pieces, added))
            self._known.update(zip(new, range(len(self._known), len(self._known) + len(new)), strict=True))
        return np.array([self._known[run] for run in runs], np.int64)

    def _forget_runs(self) -> None:
        self._known = {}
        nothing = np.empty(0, np.int32)
        self._pieces = Tokens(nothing, nothing, nothing, np.zeros(1, np.int64))


@kernel
def _unseen(codes: Array, table: Array) -> Array:
    """The distinct code points that `table` doesn't know yet."""
    found = np.zeros(len(table), np.bool_)
    any_found = False
    for code in codes:
        if table[code] == _UNSEEN:
            found[code] = any_found = True
    return np.flatnonzero(found if any_found else found[:0])


@kernel
def _runs(codes: Array, offsets: Array, table: Array) -> tuple[Array, Array]:
    """Every run of every text, in order, as the two arrays of a `Texts`."""
    run_codes, run_offsets = np.empty(len(codes), np.uint32), np.empty(len(codes) + 1, np.int64)
    size, count = 0, 0
    run_offsets[0] = 0
    for text in range(len(offsets) - 1):
        end = offsets[text + 1] - 1
        for at in range(offsets[text], end):
            if table[codes[at]] == _IN_RUN:
                run_codes[size] = codes[at]
                size += 1
                if at + 1 == end or table[codes[at + 1]] != _IN_RUN:
                    run_codes[size] = 0
                    size += 1
                    count += 1
                    run_offsets[count] = size
    return run_codes[:size], run_offsets[: count + 1]


@kernel
def _encode(
    codes: Array, offsets: Array, table: Array, runs: Array, pieces: Tokens, ids: Array, starts: Array, ends: Array
) -> Array:
    """Fill `ids`, `starts` and `ends`, and return the texts' offsets into them. The `n`th run is `pieces[runs[n]]`."""
    token_offsets = np.zeros(len(offsets), np.int64)
    size, run = 0, 0
    for text in range(len(offsets) - 1):
        previous = _SPACE
        for at in range(offsets[text], offsets[text + 1] - 1):
            entry = table[codes[at]]
            if entry >= 0:
                ids[size], starts[size], ends[size] = entry, at, at + 1
                size += 1
            elif entry == _IN_RUN and previous != _IN_RUN:
                for piece in range(pieces.offsets[runs[run]], pieces.offsets[runs[run] + 1]):
                    ids[size] = pieces.ids[piece]
                    starts[size], ends[size] = at + pieces.starts[piece], at + pieces.ends[piece]
                    size += 1
                run += 1
            previous = entry
        token_offsets[text + 1] = size
    return token_offsets
