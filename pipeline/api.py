"""The injector for users' own programs."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from pipeline.injector.batch import BatchInjector
from pipeline.readers import in_memory
from pipeline.readers.word_lists import with_lines_read
from pipeline.settings import InjectionSettings, InjectorSettings
from pipeline.shards import to_table
from pipeline.storage import store_folder
from pipeline.support.settings import made_from
from pipeline.tokenizer.batch import BatchTokenizer
from pipeline.tokenizer.load import load_tokenizer

Text = str | tuple[str, str]


class Injector:
    """Adds facts from a store to texts, exactly as `inject` does. Threads may share one."""

    @made_from(InjectorSettings)
    def __init__(self, settings: InjectorSettings) -> None:
        """Open the store, and load the tokenizer."""
        self._injector = open_injector(settings.store, settings.tokenizer, settings.part(InjectionSettings))

    def inject(self, texts: Any, columns: str | None = None) -> list[dict[str, Any]]:
        """For each text, pair or table row: the shards' columns. `columns` are a table's roles, as in --columns."""
        rows = []
        for _, alike in groupby(as_tuples(texts, columns), key=len):
            given = text_columns(list(alike))
            injected = to_table(given | self._injector.inject(*given.values()).columns)
            rows += injected.drop_columns("text_hash").to_pylist()
        return rows


def open_injector(store: str, tokenizer: str, settings: InjectionSettings) -> BatchInjector:
    opened = store_folder.open_store(store, store_folder.read_checked(store))
    return BatchInjector(opened, BatchTokenizer(load_tokenizer(tokenizer).to_str()), with_lines_read(settings))


def as_tuples(
    texts: Any, columns: str | None = None, task: str | None = None, count: int | None = None
) -> list[tuple[str, ...]]:
    """Texts and pairs as they are, or those of a table, whose rows have `count` texts for the `task`."""
    if (table := in_memory.as_table(texts)) is not None:
        return in_memory.texts_in(table, task, count, columns)
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise InputError(
            f"Give a list of texts, or a table, not one {'string' if isinstance(texts, str) else 'value'}."
        )
    texts = texts.to_pylist() if isinstance(texts, pa.Array | pa.ChunkedArray) else texts
    rows = [tuple(text) if isinstance(text, list | tuple | np.ndarray) else (text,) for text in texts]
    for index, row in enumerate(rows):
        if len(row) not in (1, 2) or not all(isinstance(part, str) for part in row):
            raise InputError(f"Item {index} is neither a string nor a pair of strings: {row!r:.60}")
    return rows


def text_columns(rows: list[tuple[str, ...]]) -> dict[str, pa.Array]:
    """`text_a`, and `text_b` for pairs. Half a surrogate pair, which UTF-8 can't hold, becomes a question mark."""
    columns = ([text.encode(errors="replace") for text in column] for column in zip(*rows, strict=True))
    return {name: pa.array(column, pa.string()) for name, column in zip(("text_a", "text_b"), columns, strict=False)}
