"""A PTransform for users' own Beam pipelines."""

import functools
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import apache_beam as beam

from kg.support.signatures import made_from
from pipeline.api import Injector, Text
from pipeline.readers.word_lists import with_lines_read
from pipeline.settings import InjectionSettings
from pipeline.settings.steps import InjectorSettings
from pipeline.storage import fs, store_folder


class InjectKnowledge(beam.PTransform):
    """Add facts and tokens to each element: a text, a pair of texts, or a dict with `text_a` and maybe `text_b`.

    Each comes out as a dict, as from `Injector.inject`; a dict keeps its other keys. The arguments are
    those of `Injector`, and every worker must be able to read the store and the tokenizer.
    """

    @made_from(InjectorSettings)
    def __init__(self, settings: InjectorSettings) -> None:
        """Bad arguments fail here, and not on a worker."""
        super().__init__()
        injection = asdict(with_lines_read(settings.part(InjectionSettings)))
        settings = replace(settings, store=fs.absolute(settings.store), **injection)
        self._arguments = (settings, store_folder.read_info(settings.store).fingerprint)
        _injector(*self._arguments)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        batches = elements | beam.BatchElements(min_batch_size=512, max_batch_size=8192)
        return batches | beam.FlatMap(_inject, self._arguments)


# A cache, and not DoFn.setup, which the Dask runner calls again for every partition.
@functools.lru_cache(maxsize=4)
def _injector(settings: InjectorSettings, _store_fingerprint: str) -> Injector:
    return Injector(**settings.given())


def _inject(batch: list[Any], arguments: tuple[Any, ...]) -> Iterator[dict[str, Any]]:
    for element, row in zip(batch, _injector(*arguments).inject(map(_text_of, batch)), strict=True):
        yield {**element, **row} if isinstance(element, dict) else row


def _text_of(element: Any) -> Text:
    if not isinstance(element, dict):
        return element
    return element["text_a"] if element.get("text_b") is None else (element["text_a"], element["text_b"])
