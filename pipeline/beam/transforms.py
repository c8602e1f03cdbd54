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

_LARGEST_BATCH = 8192


class InBatches(beam.PTransform):
    """Answers its elements in batches of at most `most`. An element that is a dict keeps its other keys.

    `answer(texts, *arguments)` gives a dict for each text of a batch.
    """

    def __init__(self, answer: Callable[..., list[dict[str, Any]]], arguments: tuple[Any, ...], most: int) -> None:
        super().__init__()
        self._answer = answer
        self._arguments = arguments
        self._most = most

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        batches = elements | beam.BatchElements(min_batch_size=self._most // 16, max_batch_size=self._most)
        return batches | beam.FlatMap(_answered, self._answer, self._arguments)


def _answered(batch: list[Any], answer: Callable[..., Any], arguments: tuple[Any, ...]) -> Iterator[dict[str, Any]]:
    texts = [_text_of(element) for element in batch]
    for element, row in zip(batch, answer(texts, *arguments), strict=True):
        if isinstance(element, dict):
            yield {**element, **row}
        else:
            yield row


def _text_of(element: Any) -> Text:
    if not isinstance(element, dict):
        return element
    first = element["text_a"] if "text_a" in element else element["text"]
    if element.get("text_b") is None:
        return first
    return first, element["text_b"]


class InjectKnowledge(InBatches):
    """Add facts and tokens to each element: a text, a pair of texts, or a dict with `text_a` and maybe `text_b`.

    Each comes out as a dict, as from `Injector.inject`, and a dict keeps its other keys. The arguments are those of
    `Injector`, and every worker must be able to read the store and the tokenizer.

    Example:
        with beam.Pipeline("FnApiRunner") as pipeline:
            rows = pipeline | beam.Create(["周末想去泰山"]) | cagbert.InjectKnowledge("store", max_facts=2)
            rows | beam.Map(print)
    """

    @made_from(InjectorSettings)
    def __init__(self, settings: InjectorSettings) -> None:
        """Open the store and the tokenizer once, so that bad arguments fail here, and not on a worker."""
        injection = with_lines_read(settings.part(InjectionSettings))
        settings = replace(settings, store=fs.absolute(settings.store), **asdict(injection))
        fingerprint = store_folder.read_info(settings.store).fingerprint
        _injector(settings, fingerprint)
        super().__init__(_inject, (settings, fingerprint), _LARGEST_BATCH)


def _inject(texts: list[Text], settings: InjectorSettings, store_fingerprint: str) -> list[dict[str, Any]]:
    return _injector(settings, store_fingerprint).inject(texts)


# A cache, and not DoFn.setup, which the Dask runner calls again for every partition.
@functools.lru_cache(maxsize=4)
def _injector(settings: InjectorSettings, _store_fingerprint: str) -> Injector:
    """The fingerprint is only a part of the cache's key, so that a rebuilt store is opened anew."""
    return Injector(**settings.given())
