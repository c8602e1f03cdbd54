"""The names of a graph whose triples hold ids: from --kg-names, from RDF's labels, or from its own list of nodes.

The driver gathers them into a file sorted by the ids' hashes, which the workers map.
"""

import functools
import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.filters import clean
from kg.predicates import ALIASES
from kg.support import console
from kg.text import decode, hash_slices
from pipeline.readers.formats import rdf
from pipeline.readers.formats.syntax import ParsedRows, mask, to_columns
from pipeline.readers.graphs import wide
from pipeline.readers.graphs.layout import ALIAS_PARTS, GraphLayout
from pipeline.readers.headers import plain_name
from pipeline.readers.tables import Table
from pipeline.storage import fs

ID = r"(?:[QPL]\d+|/[mg]/\w+|m\.0\w+|\d+(?:-[a-z])?|[A-Za-z]{1,8}[-_:]{0,2}\d{3,}|[0-9a-f-]{24,36})"
_ID_COLUMN = re.compile(f"{wide.ID_COLUMN.pattern[1:]}|.+id|item|uri|iri|code|key|entity|relation|property")
_USUAL_LANGUAGES = ("zh", "", "en")
_PAIRS = pa.schema([("id", pa.string()), ("name", pa.string())])


class NameTables(NamedTuple):
    """Paths, which are named by their content."""

    entities: str
    predicates: str


def layout_of(table: Table) -> GraphLayout:
    """Without a header, the id is the first cell, unless the second looks more like one."""
    header = wide.header_of(table)
    plain = [plain_name(wide.property_name(cell)) for cell in header.cells]
    ids = [at for at, name in enumerate(plain) if _ID_COLUMN.fullmatch(name)]
    ids.sort(key=lambda at: not plain[at].endswith("id"))
    names = [
        at for at, name in enumerate(plain) if at not in ids[:1] and (wide.is_name(name) or name.endswith("label"))
    ]
    if ids and (names or len(plain) == 2) and not any(re.fullmatch(ID, cell) for cell in header.cells):
        others = [at for at, name in enumerate(plain) if name in {*map(plain_name, ALIASES), "synonyms"}]
        columns = (ids[0], names[0] if names else 1 - ids[0], *others)
        return GraphLayout(len(plain), columns, header.line or -1, kind="names")
    rows = [record.cells for record in table.sample if len(record.cells) > 1 and all(record.cells[:2])]
    if not rows:
        raise InputError(
            f"{table.path} has one column ({console.some(table.sample[0].cells)}).\n"
            "Each row of --kg-names is an id, its name, and then any aliases."
        )
    likeness = [sum(row[at].isdecimal() + bool(re.fullmatch(ID, row[at])) for row in rows) for at in (0, 1)]
    return GraphLayout(2, (1, 0) if likeness[1] > likeness[0] else (0, 1), kind="names")


def read(records: ParsedRows, layout: GraphLayout) -> tuple[pa.Table, pa.Table, ParsedRows]:
    """Ids with their names; aliases with those names; and the records, of which some are now rejected."""
    records = layout.below_header(records)
    records = records.only(~mask(pc.match_substring_regex(records.raw, r"^\s*\d*[\s,;]*$")))  # Blank, or a count.
    records = records.reject(records.columns[0].value_lengths().to_numpy() <= max(layout.columns[:2]), "no id and name")
    cells = records.columns[0]
    ids, names = (clean(pc.list_element(cells, at)) for at in layout.columns[:2])
    if layout.header_line:
        listed = (
            [v for at in layout.columns[2:] for v in wide.values_in("".join(row[at : at + 1]))]
            for row in cells.to_pylist()
        )
        more = pa.array(listed, pa.list_(pa.string())) if layout.columns[2:] else pc.list_slice(cells, 0, 1)[:0]
    else:
        more = pc.list_slice(cells, 2)
    others = pa.table([more.flatten(), names.take(pc.list_parent_indices(more))], names=ALIAS_PARTS)
    ids = pc.replace_substring_regex(ids, r"^<?(?:https?://\S*/([QPL]\d+)|(https?://[^\s>]*))>?$", r"\1\2")
    pairs = pa.table([ids, names], _PAIRS.names).filter(pc.and_(pc.not_equal(ids, ""), pc.not_equal(names, "")))
    return pairs, others.filter(pc.not_equal(others["mention"], "")), records


def labels_in(records: Iterable[ParsedRows], languages: tuple[str, ...]) -> pa.Table:
    """RDF's labels, the best first: the IRI's own name, and then by language."""
    ranked = []
    for some in records:
        subject, _, label, _, language, key, predicate, _ = to_columns(some, 8, range(8)).columns
        order = pa.array(languages or _USUAL_LANGUAGES, pa.string())
        exact, main = (
            pc.index_in(pc.replace_substring_regex(pc.utf8_lower(language), end, ""), order) for end in ("$", "-.*")
        )
        rank = pc.coalesce(exact, main, len(order)).to_numpy()
        is_own = mask(pc.equal(pc.replace_substring(subject, "_", " "), label)) & (
            (rank < len(order)) | (not languages)
        )
        table = pa.table({"id": key, "name": clean(label), "rank": np.where(is_own, -1, rank)})
        ranked.append(table.filter(pc.and_(pc.equal(predicate, rdf.LABEL), pc.not_equal(table["name"], ""))))
    return pa.concat_tables(ranked).sort_by("rank").drop_columns("rank") if ranked else _PAIRS.empty_table()


def names_predicates(tables: list[pa.Table], predicates: set[str]) -> int | None:
    """Of several tables, the smallest that knows most of these predicates. Its ids may be the entities' numbers too."""
    wanted = pa.array(predicates, pa.string())
    fitting = [at for at, table in enumerate(tables) if 2 * pc.is_in(wanted, table["id"]).true_count > len(wanted)]
    return min(fitting, key=lambda at: len(tables[at])) if fitting and len(tables) > 1 else None


def write(work: str, tables: list[pa.Table], of_predicates: int | None) -> NameTables:
    """An earlier table, and an earlier row, wins."""
    if of_predicates is None:
        return NameTables(_write(work, pa.concat_tables(tables)), "")
    own = tables[of_predicates]
    every = pa.concat_tables([*tables[:of_predicates], *tables[of_predicates + 1 :], own])
    return NameTables(_write(work, every), _write(work, own))


def named(tables: NameTables, part: str, ids: pa.Array) -> pa.Array:
    """Null where there is no name. A predicate that is a number is never taken for the entity of that number."""
    found = _look_up(tables.entities, ids)
    if part != "predicate":
        return found
    found = pc.if_else(pc.utf8_is_decimal(ids), None, found)
    return pc.coalesce(_look_up(tables.predicates, ids), found) if tables.predicates else found


def _write(work: str, pairs: pa.Table) -> str:
    hashes = np.concatenate([np.empty(0, np.int64), *(hash_slices(*decode(some)) for some in pairs["id"].chunks)])
    order, sink = np.argsort(hashes, kind="stable"), pa.BufferOutputStream()
    table = pairs.cast(pa.schema([(name, pa.large_string()) for name in _PAIRS.names])).take(order)
    table = table.append_column("hash", pa.array(hashes[order])).combine_chunks()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    data = sink.getvalue()
    fs.write(path := fs.join(work, f"names-{hashlib.sha256(data).hexdigest()[:16]}"), data)
    return path


def _look_up(path: str, ids: pa.Array) -> pa.Array:
    table = _fetched(path) if fs.is_remote(path) else pa.ipc.open_file(pa.memory_map(fs.resolved(path))).read_all()
    if not len(table):
        return pa.nulls(len(ids), pa.string())
    hashes = table["hash"].chunk(0).to_numpy()
    found = table.take(np.searchsorted(hashes, hash_slices(*decode(ids))) % len(hashes)).combine_chunks()
    return pc.if_else(pc.equal(found["id"], ids), found["name"], None).cast(pa.string()).combine_chunks()


@functools.lru_cache(maxsize=2)
def _fetched(path: str) -> pa.Table:
    return pa.ipc.open_file(fs.read(path)).read_all()
