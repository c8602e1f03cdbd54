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
from kg.scripts import CODE_POINTS
from kg.text import Texts

# The table holds one of these for a code point that has no id of its own.
_SPACE = -1
_IN_RUN = -2
_UNSEEN = -3

_MOST_KNOWN_RUNS = 500_000


class Tokens(NamedTuple):
    """Text `i` has the tokens `offsets[i]` to `offsets[i + 1]`. `starts` and `ends` index the batch's code points."""

    ids: Array
    starts: Array
    ends: Array
    offsets: Array


class WordPieceTable:
    """Gives the tokens that a tokenizer which it `suits` would give. Threads may share this."""

    _known: dict[bytes, int]  # The number in `_pieces` of each run that was met.
    _pieces: Tokens  # The tokens of those runs, with their starts and ends counted from the run's start.

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._table = np.full(CODE_POINTS, _UNSEEN, np.int32)
        self._learning = threading.Lock()
        self._forget_runs()

    @staticmethod
    def suits(tokenizer: Tokenizer) -> bool:
        """Whether the tokenizer is BERT's, with no added word that could span characters which stand alone."""
        parts = [type(part).__name__ for part in (tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.model)]
        only_special = all(token.special for token in tokenizer.get_added_tokens_decoder().values())
        return parts == ["BertNormalizer", "BertPreTokenizer", "WordPiece"] and only_special

    def encode(self, texts: Texts) -> Tokens:
        with self._learning:
            self._learn_characters(_unseen(texts.codes, self._table))
            runs = Texts(*_runs(*texts, self._table))
            distinct = pc.dictionary_encode(runs.to_binary())
            run_numbers = self._number_runs(distinct.dictionary)[distinct.indices.to_numpy()]
            pieces = self._pieces
        run_sizes = pieces.offsets[run_numbers + 1] - pieces.offsets[run_numbers]
        most = len(texts.codes) + int(run_sizes.sum())
        ids, starts, ends = np.empty((3, most), np.int32)
        offsets = _encode(*texts, self._table, run_numbers, pieces, ids, starts, ends)
        size = offsets[-1]
        return Tokens(ids[:size], starts[:size], ends[:size], offsets)

    def _learn_characters(self, codes: Array) -> None:
        """Put each character between two letters: it stands alone, or is a space, if that splits them."""
        for code in codes.tolist():
            encoding = self._tokenizer.encode(f"a{chr(code)}a", add_special_tokens=False)
            if encoding.word_ids == [0, 1, 2] and encoding.offsets == [(0, 1), (1, 2), (2, 3)]:
                self._table[code] = encoding.ids[1]
            elif encoding.word_ids == [0, 1] and encoding.offsets == [(0, 1), (2, 3)]:
                self._table[code] = _SPACE
            else:
                self._table[code] = _IN_RUN

    def _number_runs(self, distinct: pa.Array) -> Array:
        """The number of each run in `_pieces`, once the new ones are learnt."""
        if len(self._known) > _MOST_KNOWN_RUNS:
            self._forget_runs()
        runs = distinct.to_pylist()
        new_runs = [run for run in runs if run not in self._known]
        if new_runs:
            self._learn_runs(new_runs)
        return np.array([self._known[run] for run in runs], np.int64)

    def _learn_runs(self, runs: list[bytes]) -> None:
        # One call on all the runs, with spaces for their closing zeros, is several times faster than one each.
        words = [run[:-4].decode("utf-32-le") for run in runs]
        encoding = self._tokenizer.encode(" ".join(words), add_special_tokens=False)
        starts, ends = np.array(encoding.offsets, np.int32).reshape(-1, 2).T
        word_starts = offsets_of(np.array([len(word) + 1 for word in words])).astype(np.int32)
        word_of_token = np.searchsorted(word_starts, starts, side="right") - 1
        origins = word_starts[word_of_token]
        sizes = np.bincount(word_of_token, minlength=len(runs))

        pieces = self._pieces
        self._pieces = Tokens(
            ids=np.append(pieces.ids, np.array(encoding.ids, np.int32)),
            starts=np.append(pieces.starts, starts - origins),
            ends=np.append(pieces.ends, ends - origins),
            offsets=np.append(pieces.offsets, pieces.offsets[-1] + np.cumsum(sizes)),
        )
        numbers = range(len(self._known), len(self._known) + len(runs))
        self._known.update(zip(runs, numbers, strict=True))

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
    if not any_found:  # Nearly every batch is spared the scan of all code points.
        found = found[:0]
    return np.flatnonzero(found)


@kernel
def _runs(codes: Array, offsets: Array, table: Array) -> tuple[Array, Array]:
    """Every run of every text, in order, as the two arrays of a `Texts`."""
    run_codes = np.empty(len(codes), np.uint32)
    run_offsets = np.empty(len(codes) + 1, np.int64)
    run_offsets[0] = 0
    size = 0
    count = 0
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
    size = 0
    run = 0
    for text in range(len(offsets) - 1):
        previous = _SPACE
        for at in range(offsets[text], offsets[text + 1] - 1):
            entry = table[codes[at]]
            if entry >= 0:
                ids[size] = entry
                starts[size] = at
                ends[size] = at + 1
                size += 1
            elif entry == _IN_RUN and previous != _IN_RUN:
                for piece in range(pieces.offsets[runs[run]], pieces.offsets[runs[run] + 1]):
                    ids[size] = pieces.ids[piece]
                    starts[size] = at + pieces.starts[piece]
                    ends[size] = at + pieces.ends[piece]
                    size += 1
                run += 1
            previous = entry
        token_offsets[text + 1] = size
    return token_offsets
