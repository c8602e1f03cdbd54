"""The layout with a triple in each row."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.ragged import Array
from pipeline.readers.formats.syntax import ParsedRows, is_blank, mask, to_columns
from pipeline.readers.graphs import columns, names, wide
from pipeline.readers.graphs.names import NameTables
from pipeline.readers.graphs.reader import PARTS, Read, Reader, Role
from pipeline.readers.headers import IGNORED, filled_width, find_header, parse_roles, plain_name, top_row
from pipeline.readers.tables import Chunk, Record, Table
from pipeline.settings import GraphSettings
from pipeline.support import console

_QUOTED = r"""^\s*[(\[]?\s*["'](.*)["']\s*[)\]]?,?\s*$"""
_NAMES = {
    "subject": "subject subj sub s head h headentity entity entity1 e1 source src from start startid "
    "主语 主体 实体 实体1 头实体 词条",
    "predicate": "predicate pred p relation relationship rel r property attribute attributename attr edge type "
    "谓语 谓词 关系 属性 属性名",
    "object": "object obj o tail t tailentity entity2 e2 target dst to end endid value attributevalue "
    "宾语 客体 值 属性值 实体2 尾实体",
}
_PART_OF = {name: part for part, names in _NAMES.items() for name in names.split()}


@dataclass(frozen=True)
class Triples(Reader):
    quoted: bool = False  # Whether every name still has quotes around it.
    nodes: tuple[int, ...] = ()  # The columns of id and name, where the file also lists its nodes, as APOC's does.
    has_references: bool = False  # Whether it gives entities' ids, and refers to their parents by those.

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> Read:
        rows = to_columns(self.below_header(records), self.width, self.columns)
        parts = (rows.only(~is_blank(rows.columns[1])) if self.nodes else rows).columns
        if self.quoted:
            parts = [pc.replace_substring_regex(part, _QUOTED, r"\1") for part in parts]
        return self.sort_out(rows, parts, roles_of(parts[1], parts[2], bool(tables)), tables)

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        tables = []
        for chunk in chunks if self.nodes or self.has_references else ():
            if self.nodes:
                rows = to_columns(self.below_header(chunk.records()), self.width, self.nodes)
                tables.append(names.pairs(*rows.columns))
            else:
                ids = self.read(chunk.records()).ids
                tables.append(names.pairs(ids["id"].combine_chunks(), ids["entity"].combine_chunks()))
        return tables


def roles_of(predicates: pa.Array, objects: pa.Array, has_names: bool) -> Array:
    """(aspirin, id, D001241) states an id, and (Uzi, ID, his stage name) a fact.

    A parent's id is a reference only in a graph that `has_names` for ids. One that has none is doubted as a whole.
    """
    distinct = pc.dictionary_encode(predicates)
    table = np.zeros(len(distinct.dictionary), np.int8)
    likely = np.flatnonzero(mask(pc.match_substring_regex(distinct.dictionary, columns.MAY_HAVE_ROLE)))
    table[likely] = [columns.role_of_predicate(name.strip()) for name in distinct.dictionary.take(likely).to_pylist()]
    table[table == Role.REFERENCE] *= has_names
    if not table.any():
        return np.zeros(len(predicates), np.int8)
    roles = table[distinct.indices.to_numpy()]
    others = np.flatnonzero(roles)
    codes = objects.take(others)
    roles[others] *= np.where(roles[others] == Role.ID, names.are_codes(codes), names.are_ids(codes))
    return roles


def has_header(table: Table) -> bool:
    return bool((header := _header(table)) and _by_name(header.cells))


def reader(table: Table, settings: GraphSettings) -> Triples:
    header = _header(table)
    line, headings = header or (0, [])
    width = len(headings) or max(filled_width(table), len(PARTS))
    roles = _by_name(headings) or _given_roles(table, header, width, settings)
    places = tuple(map(roles.index, PARTS))
    subjects, predicates, objects = (columns.sampled(table, line, width)[at] for at in places)
    ends = list(filter(None, subjects + objects))
    quoted = sum(bool(re.match(_QUOTED, cell)) for cell in ends) > 0.9 * len(ends)
    nodes = (headings.index("_id"), headings.index("name")) if {"_id", "_start", "name"} <= set(headings) else ()
    stated = set(roles_of(pa.array(predicates, pa.string()), pa.array(objects, pa.string()), True).tolist())
    return Triples(width, places, line, quoted=quoted, nodes=nodes, has_references={Role.ID, Role.REFERENCE} <= stated)


def too_few_columns(table: Table) -> InputError:
    first = console.listed(top_row(table).cells[: filled_width(table)])
    return InputError(
        f"{table.path} has too few columns for triples ({first}), and none is clearly one of types or ids.\n"
        f"If a name comes first, name the columns: --kg-columns {'name,type' if filled_width(table) > 1 else 'name'}\n"
        "Other roles are alias, id, skip, and any predicate. See also --kg-layout and --kg-separator."
    )


def _header(table: Table) -> Record | None:
    return find_header(table, lambda cells: sum(map(is_part, cells)) >= len(PARTS))


def _given_roles(table: Table, header: Record | None, width: int, settings: GraphSettings) -> list[str]:
    given, first = settings.kg_columns, top_row(table).cells
    roles = parse_roles("--kg-columns", given, {part: part for part in PARTS}) if given else list(PARTS)
    if filled_width(table) < len(PARTS) and all(len(record.cells) < len(PARTS) for record in table.sample):
        raise too_few_columns(table)
    if len(roles) == width and set(PARTS) <= set(roles) and (given or not header):
        if not (header or given or settings.kg_layout) and (doubt := _doubt(table)):
            console.warn(f"{table.path} is read as triples, and the first is {console.listed(first)}.\n{doubt}")
        return roles
    if min(width, len(first)) < len(PARTS):
        raise too_few_columns(table)
    problem = f"--kg-columns gives {len(roles)} roles" if given else "no header says"
    example = ["skip"] * width
    known = [_PART_OF.get(_plain(cell)) for cell in first]
    unnumbered = [at for at in range(width) if not "".join(first[at : at + 1]).strip().isdecimal()]
    for part in sorted(PARTS, key=lambda part: part not in known):
        places = [*(at for at, role in enumerate(known[:width]) if role == part), *unnumbered, *range(width)]
        example[next(at for at in places if example[at] == "skip")] = part
    raise InputError(
        f"{table.path} has {width} columns ({console.listed(first)}), and {problem}: which are subject, predicate and "
        f"object isn't clear.\nIf each row is a triple, name them, for example: --kg-columns {','.join(example)}\n"
        f"If each row is an entity: {wide.example(table)}\n"
        "There, a `value` takes its predicate from the header. Without a header, write the predicate itself."
    )


def _plain(name: str) -> str:
    """Neo4j writes `:START_ID(City)`, and a query's own words: `n.name`, `type(r)` and `m.name`."""
    if re.fullmatch(r"(?i)type\(\w+\)|r\.\w+", name):
        return "relation"
    return (
        "entity"
        if re.fullmatch(r"[A-Za-z]\w*\.name|[a-z]\d?\.\w+|[nm]", name)
        else plain_name(re.sub(r".*(:[A-Z_]+)(\(.*\))?$", r"\1", name))
    )


def is_part(cell: str) -> bool:
    return _plain(cell[:200]) in _PART_OF


def _by_name(header: list[str]) -> list[str] | None:
    plain = list(map(_plain, header))
    roles = [_PART_OF.get(name, IGNORED) for name in plain]
    if "attributename" in plain and "attribute" in plain and "object" not in roles:
        roles[plain.index("attribute")] = "object"
    if "type" in plain and roles.count("predicate") > 1:
        roles[plain.index("type")] = IGNORED
    if roles.count("subject") == 2 and "object" not in roles:
        roles[len(roles) - 1 - roles[::-1].index("subject")] = "object"
    return roles if all(roles.count(part) == 1 for part in PARTS) else None


def _doubt(table: Table) -> str:
    subjects, predicates, objects = columns.sampled(table, 0, len(PARTS))
    if len(subjects) >= 50 and len(set(predicates)) > 1.25 * len(set(objects)):
        advice = "If the predicate comes last, add: --kg-columns subject,object,predicate"
        return f"But its second column varies more than its third. {advice}"
    if wide.fits(table) is None:
        return "If that is a header, and each column a predicate, add: --kg-layout wide"
    if all(map(str.isdecimal, objects)) and "".join(predicates).isascii() and not any(map(str.isascii, subjects)):
        return "If each row is a word, a tag and a count, add: --kg-layout hanlp"
    return ""
