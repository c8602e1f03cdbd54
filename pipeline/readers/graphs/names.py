"""The names that a graph's ids stand for.

They come from --kg-names, from RDF's labels, or from the graph's own list of nodes. Namesakes, which have one name and
different ids, each get a sense that keeps them apart, as in "Cold (disease)". The driver gathers all these into files
sorted by the ids' hashes, which the workers map.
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

# What looks like an id wherever it stands.
ID = (
    r"(?:[QPL]\d+|/[mg]/\w+|m\.0\w+|\d+(?:-[a-z])?|[A-Za-z]{1,8}[-_:]{0,2}\d{3,}|[0-9a-f-]{24,36}"
    r"|[A-Z]{2}[A-Za-z]*[_:][A-Z]?\d+)"
)
# What may be an id, where a column's or a predicate's name says that it is one.
CODE = r"(?:[!-~]*[0-9:][!-~]*)"
PAIR = ("id", "name")
_BRACKETS = re.compile(r"[()（）\[\]【】]")


def are_ids(cells: pa.Array) -> Array:
    return mask(pc.match_substring_regex(cells, f"^{ID}$"))


def are_codes(cells: pa.Array) -> Array:
    return mask(pc.match_substring_regex(cells, rf"^\s*{CODE}\s*$"))


def scoped_id(key: str, scope: str) -> str:
    """An id that is a number, with its table's `scope` before it. Elsewhere it may be another entity's, or a count."""
    return f"{scope}:{key}" if key.isdecimal() else key


def pairs(ids: pa.Array, names: pa.Array) -> pa.Table:
    """A table of cleaned ids and names, without the rows that lack either."""
    table = pa.table([clean(ids), clean(names)], PAIR)
    return table.filter((pc.field("id") != "") & (pc.field("name") != ""))


def write_names(work: str, tables: list[pa.Table]) -> str:
    """Write tables of ids and names into a file in the folder `work`, and return its path.

    Of several names for an id, that of an earlier table, and of an earlier row, wins.
    """
    table = pa.concat_tables(tables)
    chunk_hashes = [hash_slices(*decode(ids)) for ids in table["id"].chunks]
    hashes = np.concatenate([np.empty(0, np.int64), *chunk_hashes])
    order = np.argsort(hashes, kind="stable")
    schema = pa.schema(dict.fromkeys(PAIR, pa.large_string()))
    table = table.cast(schema).take(order)
    table = table.append_column("hash", pa.array(hashes[order])).combine_chunks()

    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    data = sink.getvalue()
    path = fs.join(work, f"names-{hashlib.sha256(data).hexdigest()[:16]}")
    fs.write(path, data)
    return path


def look_up_in(path: str, ids: pa.Array) -> pa.Array:
    """The name of each id in the file that `write` made, or null."""
    table = _fetched(path) if fs.is_remote(path) else _mapped(path)
    if not len(table):
        return pa.nulls(len(ids), pa.string())
    hashes = table["hash"].chunk(0).to_numpy()
    places = np.searchsorted(hashes, hash_slices(*decode(ids))) % len(hashes)
    found = table.take(places).combine_chunks()
    names = pc.if_else(pc.equal(found["id"], ids), found["name"], None)
    return names.cast(pa.string()).combine_chunks()


def _mapped(path: str) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(fs.resolved(path))).read_all()


@functools.lru_cache(maxsize=2)
def _fetched(path: str) -> pa.Table:
    return pa.ipc.open_file(fs.read(path)).read_all()


class NameTables(NamedTuple):
    """The paths of two files that `write` made. `predicates` is "" unless they have a table of their own."""

    entities: str
    predicates: str

    def spell(self, cells: list[pa.Array], keys: Sequence[pa.Array]) -> tuple[list[pa.Array], Array]:
        """Subjects, predicates and objects with names for ids; and the rows in which one of two like ids has none.

        Any `keys` are looked up before the cells themselves. A cell whose key is "" is a literal, and stays.
        """
        look_ups = (self.look_up, self._look_up_predicates, self.look_up)
        names = [look_up(pc.utf8_trim_whitespace(part)) for look_up, part in zip(look_ups, cells, strict=True)]
        for at, key in enumerate(keys):
            by_key_or_cell = pc.coalesce(look_ups[at](key), names[at])
            names[at] = pc.if_else(pc.equal(key, ""), None, by_key_or_cell)
        spelt = list(map(pc.coalesce, names, cells))

        subjects, _, objects = cells
        subject_names, _, object_names = names
        are_like_ids = are_ids(subjects) & mask(pc.equal(_id_shapes(subjects), _id_shapes(objects)))
        only_one_is_named = mask(subject_names.is_null()) != mask(object_names.is_null())
        return spelt, are_like_ids & only_one_is_named

    def look_up(self, ids: pa.Array) -> pa.Array:
        """The name of each entity's id, or null."""
        return look_up_in(self.entities, ids)

    def _look_up_predicates(self, ids: pa.Array) -> pa.Array:
        # A predicate that is a number is never taken for the entity of that number.
        names = pc.if_else(pc.utf8_is_decimal(ids), None, self.look_up(ids))
        if self.predicates:
            return pc.coalesce(look_up_in(self.predicates, ids), names)
        return names


def _id_shapes(ids: pa.Array) -> pa.Array:
    """What the ids of one scheme have in common: Q42 and Q7 are both Q0."""
    return pc.replace_substring_regex(ids, r"\d\w*$", "0")


class _Listing(NamedTuple):
    """A row, a stanza or a labelled term of one of the graph's files, by its first id."""

    id: str
    name: str
    type: str
    file: int


def listings(ids: pa.Array, names: pa.Array, types: pa.Array | None = None) -> pa.Table:
    """A table of the entities that a file lists, for `senses_of`."""
    if types is None:
        types = pa.repeat("", len(ids))
    return pa.table({"id": pc.utf8_trim_whitespace(ids), "name": clean(names), "type": clean(types)})


def sense_keys(ids: pa.Array, subjects: pa.Array) -> pa.Array:
    """The keys by which senses are looked up. They hold the name too, since two tables may use one id differently."""
    return pc.binary_join_element_wise(pc.utf8_trim_whitespace(ids), clean(subjects), "\t")


def senses_of(by_file: Iterable[list[pa.Table]]) -> pa.Table | None:
    """From each file's `listings`, the subject for each of the `sense_keys` that needs a sense. None if none does."""
    numbered = []
    for file, tables in enumerate(by_file):
        for table in tables:
            numbered.append(table.append_column("file", pa.array(np.full(len(table), file))))
    if not numbered:
        return None
    listed = pa.concat_tables(numbered)
    counted = listed.group_by("name").aggregate([("id", "count_distinct")])
    shared_names = counted.filter(pc.field("id_count_distinct") > 1)["name"].combine_chunks()
    have_senses = pc.not_equal(names_of(shared_names), shared_names)
    has_sense = dict(zip(shared_names.to_pylist(), have_senses.to_pylist(), strict=True))

    by_name: dict[str, list[_Listing]] = {}
    for row in listed.filter(pc.is_in(listed["name"], shared_names)).to_pylist():
        by_name.setdefault(row["name"], []).append(_Listing(**row))
    subjects: dict[str, str] = {}
    for name, namesakes in by_name.items():
        subjects.update(_subjects_by_key(namesakes, has_sense[name]))
    if not subjects:
        return None
    return pa.table([list(subjects), list(subjects.values())], PAIR)


def _subjects_by_key(namesakes: list[_Listing], has_sense: bool) -> Iterator[tuple[str, str]]:
    """Each listing's key, and its name with a sense. If the name `has_sense` already, the new one joins that.

    The sense is the type, where each entity has another; else it is a number, in the graph's order.
    """
    entities = _grouped_by_entity(namesakes)
    if len(entities) == 1:
        return
    types = [_BRACKETS.sub(" ", entity[0].type) for entity in entities]
    senses = [" ".join(entity_type.split()) for entity_type in types]
    if not all(senses) or len(set(senses)) < len(senses):
        senses = [str(number + 1) for number in range(len(entities))]
    name = namesakes[0].name
    for entity, sense in zip(entities, senses, strict=True):
        subject = f"{name[:-1]}, {sense}{name[-1]}" if has_sense else f"{name} ({sense})"
        for listing in entity:
            yield f"{listing.id}\t{name}", subject


def _grouped_by_entity(namesakes: list[_Listing]) -> list[list[_Listing]]:
    """The listings of each entity.

    Within a file, an entity has one id. Another file may have its own id for it, but then no other type.
    """
    entities: list[list[_Listing]] = []
    by_id: dict[str, list[_Listing]] = {}
    for listing in namesakes:
        if listing.id not in by_id and listing.file != namesakes[0].file:
            candidates = [entity for entity in entities if _may_list(listing, entity)]
            if len(candidates) == 1:
                by_id[listing.id] = candidates[0]
        if listing.id not in by_id:
            entities.append([])
            by_id[listing.id] = entities[-1]
        by_id[listing.id].append(listing)
    return entities


def _may_list(listing: _Listing, entity: list[_Listing]) -> bool:
    """Whether a listing with a new id may be of this entity."""
    types = {other.type.casefold() for other in (listing, *entity) if other.type}
    return len(types) <= 1 and all(other.file != listing.file for other in entity)
