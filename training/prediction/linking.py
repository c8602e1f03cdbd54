"""Giving entities their entries."""

import functools
from collections.abc import Sequence
from typing import Any

from kg.entries.lessons import Lessons
from kg.entries.linker import Span, SpanLinker
from kg.store import Store
from pipeline.storage import name_index


def of_store(store: Store, lessons: Lessons, blocked: Sequence[str], least_score: float | None) -> SpanLinker:
    return SpanLinker(store, functools.partial(name_index.open_index, store), lessons, blocked, least_score)


def spans_of(entities: list[dict[str, Any]]) -> list[Span]:
    return [(entity["start"], entity["end"], entity["type"]) for entity in entities]
