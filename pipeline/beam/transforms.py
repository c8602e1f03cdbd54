"""PTransforms for users' own Beam pipelines."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import apache_beam as beam

from pipeline.api import Injector, Text
from pipeline.readers.word_lists import with_lines_read
from pipeline.settings import InjectionSettings, InjectorSettings
from pipeline.storage import fs, store_folder
from pipeline.support.settings import made_from


class InBatches(beam.PTransform):
    """`answer(texts, *arguments)` gives a dict for each text of a batch. A dict element keeps its other keys."""

    def __init__(self, answer: Callable[..., list[dict[str, Any]]], arguments: tuple[Any, ...], most: int) -> None:
        super().__init__()
        self._answer, self._arguments, self._most = answer, arguments, most

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        batches = elements | beam.BatchElements(min_batch_size=self._most // 16, max_batch_size=self._most)
        return batches | beam.FlatMap(_answered, self._answer, self._arguments)


class InjectKnowledge(InBatches):
    """Add facts and tokens to each element: a text, a pair of texts, or a dict with `text_a` and maybe `text_b`.

    Each comes out as a dict, as from `Injector.inject`; a dict keeps its other keys. The arguments are
    those of `Injector`, and every worker must be able to read the store and the tokenizer.
    """

    @made_from(InjectorSettings)
    def __init__(self, settings: InjectorSettings) -> None:
        """Bad arguments fail here, and not on a worker."""
        injection = asdict(with_lines_read(settings.part(InjectionSettings)))
        settings = replace(settings, store=fs.absolute(settings.store), **injection)
        arguments = (settings, store_folder.read_info(settings.store).fingerprint)
        _injector(*arguments)
        super().__init__(_inject, arguments, 8192)


# A cache, and not DoFn.setup, which the Dask runner calls again for every partition.
@functools.lru_cache(maxsize=4)
def _injector(settings: InjectorSettings, _store_fingerprint: str) -> Injector:
    return Injector(**settings.given())


def _inject(texts: list[Text], *arguments: Any) -> list[dict[str, Any]]:
    return _injector(*arguments).inject(texts)


def _answered(batch: list[Any], answer: Callable[..., Any], arguments: tuple[Any, ...]) -> Iterator[dict[str, Any]]:
    for element, row in zip(batch, answer(list(map(_text_of, batch)), *arguments), strict=True):
        yield {**element, **row} if isinstance(element, dict) else row


def _text_of(element: Any) -> Text:
    if not isinstance(element, dict):
        return element
    first = element["text_a"] if "text_a" in element else element["text"]
    return first if element.get("text_b") is None else (first, element["text_b"])
