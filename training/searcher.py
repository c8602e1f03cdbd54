"""Searching an index, from Python."""

import os
from typing import Any

from kg.errors import InputError
from pipeline.api import as_tuples
from pipeline.support import cli
from pipeline.support.settings import PathLike
from training.retrieval import folder
from training.retrieval.loaded import Hit, LoadedIndex
from training.settings import USUAL_HITS


class Searcher:
    """Finds the entries of an index that best fit some texts. Threads may share one.

    Example:
        searcher = Searcher("faq-index")
        [hits] = searcher.search(["My card has not come"], top_k=3)
        print(hits[0]["id"], hits[0]["score"])
    """

    def __init__(self, index: PathLike, device: str = "auto") -> None:
        self._device = device
        with cli.as_our_errors():
            self._index = LoadedIndex(os.fspath(index), device)

    def refresh(self) -> bool:
        """Take up the index if it was rebuilt, and say whether it was. Other threads may be searching.

        Example:
            if searcher.refresh():
                print("Searching the new pool")
        """
        with cli.as_our_errors():
            if folder.read_info(self._index.path) == self._index.info:
                return False
            self._index = LoadedIndex(self._index.path, self._device)
        return True

    def search(
        self, texts: Any, top_k: int = USUAL_HITS, min_confidence: float = 0, columns: str | None = None
    ) -> list[list[Hit]]:
        """Give each text or table row its hits, the best first: dicts of `id`, `score` and the pool's other columns.

        Where the index has labelled queries, a hit has a `calibrated_confidence`, and one below `min_confidence` is
        left out. `columns` are a table's roles, as in --columns.

        Example:
            for hits in searcher.search(["My card has not come", "Is it raining?"], top_k=1):
                print(hits[0]["id"] if hits else "Nothing fits")
        """
        index = self._index
        index.check(top_k, min_confidence)
        rows = as_tuples(texts, columns, "single", 1)
        if any(len(row) != 1 for row in rows):
            raise InputError("A query is one text, and not a pair.")
        return index.search([text for (text,) in rows], top_k, min_confidence)
