"""An index as a server answers with it."""

from collections.abc import Generator
from typing import Any

import pyarrow as pa

from kg.errors import InputError
from training.inference.loaded import CONFIDENCE
from training.inference.serving.services import Row, Served
from training.retrieval import folder
from training.retrieval.loaded import RERANKED, LoadedIndex
from training.settings import USUAL_HITS, ServeSettings

_MOST_HITS = 1000
_MOST_QUERY_TOKENS = 512
_TOKENS_OF_AN_ENTRY = 128  # About what a reranker reads of each.
_ENTRIES_PER_TOKEN = 2000  # Scoring so many takes about as long as a small model takes for a token.


class IndexService:
    route = "/search"
    answers_key = "hits"

    def __init__(self, settings: ServeSettings) -> None:
        self._settings = settings
        self._index = LoadedIndex(settings.index or "", settings.device, for_server=True)
        self._index.check(None, settings.min_confidence)
        self._served = Served(self._index.info.fingerprint[:16], "search", 1, [], self._index.info.graph)
        self.warm_up()

    def describe(self) -> Served:
        return self._served

    def answer_type(self) -> pa.DataType:
        columns = dict.fromkeys(self._index.entries.column_names, pa.string())
        return pa.list_(pa.struct(columns | {"score": pa.float64(), CONFIDENCE: pa.float64()}))

    def check(self, rows: list[Row], top_k: int | None) -> None:
        self._index.check(top_k)
        if any(len(row) != 1 for row in rows):
            raise InputError("A query is one text, and not a pair.")
        if top_k and top_k > _MOST_HITS:
            raise InputError(f"top_k is {top_k:,}, and the limit is {_MOST_HITS:,}.")

    def cost(self, tokens: int) -> int:
        info = self._index.info
        tokens = min(tokens, _MOST_QUERY_TOKENS)
        if info.reranker and info.reranker.weights:
            tokens += RERANKED * (tokens + _TOKENS_OF_AN_ENTRY)
        return tokens + info.entries // _ENTRIES_PER_TOKEN

    def answer(self, rows: list[Row], top_ks: list[int], tokens: int) -> Generator[None, None, list[Any]]:
        hits: list[Any] = []
        texts: list[str] = []
        cost = 0
        for (text,), top_k, next_top_k in zip(rows, top_ks, [*top_ks[1:], None], strict=True):
            texts.append(text)
            cost += self.cost(len(text.encode(errors="replace")) // 3)
            if cost >= tokens or next_top_k != top_k:
                if hits:
                    yield
                hits += self._index.search(texts, top_k or USUAL_HITS, self._settings.min_confidence)
                texts = []
                cost = 0
        return hits

    def warm_up(self) -> None:
        self._index.search(["北京 is far"])

    def latest(self) -> "IndexService":
        if folder.read_info(self._index.path) == self._index.info:
            return self
        return IndexService(self._settings)
