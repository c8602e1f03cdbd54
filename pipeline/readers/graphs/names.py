"""The names of a graph whose triples hold ids: from --kg-names, from RDF's labels, or from its own list of nodes.

The driver gathers them into a file sorted by the ids' hashes, which the workers map.

Entities that have one name and different ids. Each gets a sense, as in "Cold (disease)", which keeps them apart.
"""

import functools
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import clean, names_of
from kg.ragged import Array
from kg.text import decode, hash_slices
from pipeline.readers.formats.syntax import mask
from pipeline.storage import fs

ID = (
    r"(?:[QPL]\d+|/[mg]/\w+|m\.0\w+|\d+(?:-[a-z])?|[A-Za-z]{1,8}[-_:]{0,2}\d{3,}|[0-9a-f-]{24,36}"
    r"|[A-Z]{2}[A-Za-z]*[_:][A-Z]?\d+)"
)
# What may be an id, where a column's or a predicate's name says that it is one.
CODE = r"(?:[!-~]*[0-9:][!-~]*)"
PAIR = ("id", "name")


class NameTables(NamedTuple):
    """Paths, which are named by their content."""

    entities: str
    predicates: str

    def spell(self, cells: list[pa.Array], keys: Sequence[pa.Array]) -> tuple[list[pa.Array], Array]:
        """Subjects, predicates and objects with names for ids; and the rows in which one of two like ids has none.

        Any `keys` are looked up before the cells themselves. A cell whose key is "" is a literal, and stays.
        """
        found = [self._named(pc.utf8_trim_whitespace(column), at == 1) for at, column in enumerate(cells)]
        for at, key in enumerate(keys):
            found[at] = pc.if_else(pc.equal(key, ""), None, pc.coalesce(self._named(key, at == 1), found[at]))
        subject, object_ = (pc.replace_substring_regex(cells[at], r"\d\w*$", "0") for at in (0, 2))
        alike = are_ids(cells[0]) & mask(pc.equal(subject, object_))
        return list(map(pc.coalesce, found, cells)), alike & (mask(found[0].is_null()) != mask(found[2].is_null()))

    def look_up(self, ids: pa.Array) -> pa.Array:
        """Null where there is no name."""
        return look_up_in(self.entities, ids)

    def _named(self, ids: pa.Array, are_predicates: bool) -> pa.Array:
        """A predicate that is a number is never taken for the entity of that number."""
        found = self.look_up(ids)
        if not are_predicates:
            return found
        found = pc.if_else(pc.utf8_is_decimal(ids), None, found)
        return pc.coalesce(look_up_in(self.predicates, ids), found) if self.predicates else found


def are_ids(cells: pa.Array) -> Array:
    return mask(pc.match_substring_regex(cells, f"^{ID}$"))


def are_codes(cells: pa.Array) -> Array:
    return mask(pc.match_substring_regex(cells, rf"^\s*{CODE}\s*$"))


def in_table(key: str, table: str) -> str:
    """A number is an id only within its own table. Elsewhere it may be another entity's, or a count."""
    return f"{table}:{key}" if key.isdecimal() else key


def pairs(ids: pa.Array, names: pa.Array) -> pa.Table:
    """Cleaned, and without those that lack either."""
    return pa.table([clean(ids), clean(names)], PAIR).filter((pc.field("id") != "") & (pc.field("name") != ""))


def write(work: str, tables: list[pa.Table]) -> str:
    """Of several names for an id, that of an earlier table, and of an earlier row, wins."""
    every = pa.concat_tables(tables)
    hashes = np.concatenate([np.empty(0, np.int64), *(hash_slices(*decode(ids)) for ids in every["id"].chunks)])
    order, sink = np.argsort(hashes, kind="stable"), pa.BufferOutputStream()
    table = every.cast(pa.schema(dict.fromkeys(PAIR, pa.large_string()))).take(order)
    table = table.append_column("hash", pa.array(hashes[order])).combine_chunks()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    data = sink.getvalue()
    fs.write(path := fs.join(work, f"names-{hashlib.sha256(data).hexdigest()[:16]}"), data)
    return path


def look_up_in(path: str, ids: pa.Array) -> pa.Array:
    """The name of each id in the file that `write` made, or null."""
    table = _fetched(path) if fs.is_remote(path) else pa.ipc.open_file(pa.memory_map(fs.resolved(path))).read_all()
    if not len(table):
        return pa.nulls(len(ids), pa.string())
    hashes = table["hash"].chunk(0).to_numpy()
    found = table.take(np.searchsorted(hashes, hash_slices(*decode(ids))) % len(hashes)).combine_chunks()
    return pc.if_else(pc.equal(found["id"], ids), found["name"], None).cast(pa.string()).combine_chunks()


@functools.lru_cache(maxsize=2)
def _fetched(path: str) -> pa.Table:
    return pa.ipc.open_file(fs.read(path)).read_all()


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
    return pa.table([list(subjects), list(subjects.values())], PAIR) if subjects else None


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
