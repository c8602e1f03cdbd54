"""The names of a graph whose triples hold ids: from --kg-names, from RDF's labels, or from its own list of nodes.

The driver gathers them into a file sorted by the ids' hashes, which the workers map.
"""

import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import clean
from kg.support.ragged import Array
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
