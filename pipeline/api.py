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
    """Adds facts from a store to texts, exactly as `inject` does. Threads may share one.

    Example:
        injector = cagbert.Injector("store", max_facts=2)
        [row] = injector.inject(["周末想去泰山"])
        print(row["facts"], row["input_ids"])
    """

    @made_from(InjectorSettings)
    def __init__(self, settings: InjectorSettings) -> None:
        """Open the store, and load the tokenizer."""
        self._injector = open_injector(settings.store, settings.tokenizer, settings.part(InjectionSettings))

    def inject(self, texts: Any, columns: str | None = None) -> list[dict[str, Any]]:
        """Give each text, pair or table row a dict of the shards' columns. `columns` are a table's, as in --columns.

        Many texts in one call are much faster than a call for each.

        Example:
            rows = cagbert.Injector("store").inject(["周末想去泰山", ("杜甫是谁？", "一位诗人")])
        """
        rows = []
        # A batch has only single texts, or only pairs.
        for _, batch in groupby(as_tuples(texts, columns), key=len):
            given = text_columns(list(batch))
            injected = self._injector.inject(*given.values())
            table = to_table(given | injected.columns)
            rows += table.drop_columns("text_hash").to_pylist()
        return rows


def open_injector(store: str, tokenizer: str, settings: InjectionSettings) -> BatchInjector:
    """An injector for the store in the folder `store`, and the tokenizer of that name or folder."""
    opened = store_folder.open_store(store, store_folder.read_checked(store))
    batch_tokenizer = BatchTokenizer(load_tokenizer(tokenizer).to_str())
    return BatchInjector(opened, batch_tokenizer, with_lines_read(settings))


def as_tuples(
    texts: Any, columns: str | None = None, task: str | None = None, count: int | None = None
) -> list[tuple[str, ...]]:
    """A tuple for each text or pair of a list, or for each row of a table, which has `count` texts for the `task`."""
    table = in_memory.as_table(texts)
    if table is not None:
        return in_memory.texts_in(table, task, count, columns)
    if isinstance(texts, str):
        raise InputError("Give a list of texts, or a table, not one string.")
    if not isinstance(texts, Iterable):
        raise InputError("Give a list of texts, or a table, not one value.")
    if isinstance(texts, pa.Array | pa.ChunkedArray):
        texts = texts.to_pylist()
    rows = []
    for index, item in enumerate(texts):
        row = tuple(item) if isinstance(item, list | tuple | np.ndarray) else (item,)
        if len(row) not in (1, 2) or not all(isinstance(text, str) for text in row):
            raise InputError(f"Item {index} is neither a string nor a pair of strings: {row!r:.60}")
        rows.append(row)
    return rows


def text_columns(rows: list[tuple[str, ...]]) -> dict[str, pa.Array]:
    """The column `text_a`, and `text_b` for pairs. Half a surrogate pair, which UTF-8 can't hold, becomes a `?`."""
    by_column = zip(*rows, strict=True)
    columns = {}
    for name, texts in zip(("text_a", "text_b"), by_column, strict=False):
        columns[name] = pa.array([text.encode(errors="replace") for text in texts], pa.string())
    return columns
