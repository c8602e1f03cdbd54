"""Entities that have one name and different ids. Each gets a sense, as in "Cold (disease)", which keeps them apart."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import clean, names_of
from pipeline.readers.graphs import names

COLUMNS = ("id", "name", "type")
_BRACKETS = re.compile(r"[()（）\[\]【】]")


class _Listing(NamedTuple):
    """A row, a stanza or a labelled term of one of the graph's files, by its first id."""

    id: str
    name: str
    type: str
    file: int


def listings(ids: pa.Array, entity_names: pa.Array, types: pa.Array | None = None) -> pa.Table:
    """As `senses_of` takes them."""
    types = pa.repeat("", len(ids)) if types is None else types
    return pa.table([pc.utf8_trim_whitespace(ids), clean(entity_names), clean(types)], COLUMNS)


def keys_of(ids: pa.Array, subjects: pa.Array) -> pa.Array:
    """By which a subject's sense is looked up. Two tables may give one id to different entities."""
    return pc.binary_join_element_wise(pc.utf8_trim_whitespace(ids), clean(subjects), "\t")


def senses_of(by_file: Iterable[list[pa.Table]]) -> pa.Table | None:
    """From each file's `listings`: the subject for each key that needs a sense. None if no key does."""
    numbered = [
        table.append_column("file", pa.array(np.full(len(table), file)))
        for file, tables in enumerate(by_file)
        for table in tables
    ]
    if not numbered:
        return None
    every = pa.concat_tables(numbered)
    counted = every.group_by("name").aggregate([("id", "count_distinct")])
    shared = counted.filter(pc.field("id_count_distinct") > 1)["name"].combine_chunks()
    has_sense = dict(zip(shared.to_pylist(), pc.not_equal(names_of(shared), shared).to_pylist(), strict=True))
    by_name: dict[str, list[_Listing]] = {}
    for row in every.filter(pc.is_in(every["name"], shared)).to_pylist():
        by_name.setdefault(row["name"], []).append(_Listing(**row))
    subjects = dict(pair for name, found in by_name.items() for pair in _subjects(found, has_sense[name]))
    return pa.table([list(subjects), list(subjects.values())], names.PAIR) if subjects else None


def _subjects(namesakes: list[_Listing], has_sense: bool) -> Iterator[tuple[str, str]]:
    """The sense is the type, where each has another; else it is a number, in the graph's order."""
    entities = _entities(namesakes)
    if len(entities) == 1:
        return
    senses = [" ".join(_BRACKETS.sub(" ", entity[0].type).split()) for entity in entities]
    if not all(senses) or len(set(senses)) < len(senses):
        senses = [str(number + 1) for number in range(len(entities))]
    name = namesakes[0].name
    for entity, sense in zip(entities, senses, strict=True):
        subject = f"{name[:-1]}, {sense}{name[-1]}" if has_sense else f"{name} ({sense})"
        yield from ((f"{listing.id}\t{name}", subject) for listing in entity)


def _entities(namesakes: list[_Listing]) -> list[list[_Listing]]:
    """Within a file, an entity has one id. Another file may have its own id for it, but then no other type."""
    entities: list[list[_Listing]] = []
    by_id: dict[str, list[_Listing]] = {}
    for listing in namesakes:
        is_from_later_file = listing.file != namesakes[0].file
        fitting = [entity for entity in entities if _may_be(listing, entity)] if is_from_later_file else []
        entity = by_id.get(listing.id) or (fitting[0] if len(fitting) == 1 else [])
        if not entity:
            entities.append(entity)
        entity.append(listing)
        by_id[listing.id] = entity
    return entities


def _may_be(listing: _Listing, entity: list[_Listing]) -> bool:
    types = {other.type.casefold() for other in (listing, *entity) if other.type}
    return len(types) <= 1 and all(other.file != listing.file for other in entity)
