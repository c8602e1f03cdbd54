"""A PTransform for users' own Beam pipelines."""

import functools
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from pipeline.api import Injector, Text
from pipeline.settings import DEFAULT_TOKENIZER
from pipeline.storage import fs, store_folder


class InjectKnowledge(beam.PTransform):
    """Add facts and tokens to each element: a text, a pair of texts, or a dict with `text_a` and maybe `text_b`.

    Each comes out as a dict, as from `pipeline.api.Injector.inject`; a dict keeps its other keys. The arguments are
    those of `Injector`, and every worker must be able to read the store and the tokenizer.
    """

    def __init__(self, store: str, tokenizer: str = DEFAULT_TOKENIZER, **settings: Any) -> None:
        super().__init__()
        store = fs.absolute(str(store))
        settings = {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
        self._arguments = (
            store,
            store_folder.read_info(store).fingerprint,
            str(tokenizer),
            tuple(sorted(settings.items())),
        )
        _injector(*self._arguments)  # Bad arguments fail here, and not on a worker.

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        batches = elements | beam.BatchElements(min_batch_size=512, max_batch_size=8192)
        return batches | beam.FlatMap(_inject, self._arguments)


# A cache, and not DoFn.setup, which the Dask runner calls again for every partition.
@functools.lru_cache(maxsize=4)
def _injector(store: str, fingerprint: str, tokenizer: str, settings: tuple[tuple[str, Any], ...]) -> Injector:
    return Injector(store, tokenizer, **dict(settings))


def _inject(batch: list[Any], arguments: tuple[Any, ...]) -> Iterator[dict[str, Any]]:
    for element, row in zip(batch, _injector(*arguments).inject(map(_text_of, batch)), strict=True):
        yield {**element, **row} if isinstance(element, dict) else row


def _text_of(element: Any) -> Text:
    if not isinstance(element, dict):
        return element
    return element["text_a"] if element.get("text_b") is None else (element["text_a"], element["text_b"])
