"""Ranking texts by the terms that they share with a query. A search and the choice of wrong answers both do that."""

import logging
import re
import threading
from collections.abc import Iterable
from pathlib import Path

import bm25s
import numpy as np
import Stemmer

from kg.entries.wording import with_digits
from kg.ragged import Array
from kg.text import folded

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, Lao, kana, Han and Hangul.
_UNSPACED_STRETCH = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+")
logging.getLogger("bm25s").setLevel(logging.WARNING)  # It sets itself to DEBUG.
_stemmer = Stemmer.Stemmer("english")
_stemming = threading.Lock()  # A stemmer keeps its word in itself.


def terms_of(text: str) -> list[str]:
    """The stems of a text's words; and where a script has no spaces, its characters and their pairs.

    Case, width, traditional script and the spelling of numbers make no difference. Stored indexes depend on this.
    """
    plain = folded(with_digits(text))
    with _stemming:
        terms = _stemmer.stemWords(_WORD.findall(plain))
    for stretch in _UNSPACED_STRETCH.findall(plain):
        terms += stretch
        terms += map(str.__add__, stretch, stretch[1:])
    return terms


class Bm25:
    """Some texts, ready to be scored."""

    def __init__(self, scorer: bm25s.BM25) -> None:
        self._scorer = scorer

    @staticmethod
    def of(terms_by_text: Iterable[list[str]]) -> "Bm25":
        numbers = {"": 0}  # bm25s needs at least one term, and no text has this one.
        numbered = [[numbers.setdefault(term, len(numbers)) for term in terms] or [0] for terms in terms_by_text]
        scorer = bm25s.BM25()
        scorer.index((numbered, numbers), show_progress=False)
        return Bm25(scorer)

    @staticmethod
    def load(folder: Path) -> "Bm25":
        return Bm25(bm25s.BM25.load(folder, allow_pickle=False, show_progress=False))

    def save(self, folder: Path) -> None:
        self._scorer.save(folder, show_progress=False)

    def scores(self, terms: list[str]) -> Array:
        """Each text's score, as a share of what the query's terms could give at most."""
        matrix = self._scorer.scores
        distinct = list(dict.fromkeys(terms))
        known = np.array(self._scorer.get_tokens_ids(distinct), np.int64)
        texts_with_term = np.zeros(len(distinct))
        texts_with_term[: len(known)] = matrix["indptr"][known + 1] - matrix["indptr"][known]
        rarities = np.log((matrix["num_docs"] + 1) / (texts_with_term + 0.5))
        return self._scorer.get_scores_from_ids(known) / float(rarities.sum() or 1)


def highest(scores: Array, count: int) -> Array:
    """The places of the `count` highest scores, the highest first. Of equal ones, the earlier comes first."""
    places = np.arange(len(scores))
    if count < len(scores):
        least = np.partition(scores, -count)[-count]
        places = np.append(np.flatnonzero(scores > least), np.flatnonzero(scores == least)[:count])
    return places[np.argsort(-scores[places], kind="stable")[:count]]
