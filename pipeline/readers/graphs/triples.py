"""The layout with a triple in each row."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.filters import clean
from kg.support import console
from pipeline.readers.chunks import Chunk
from pipeline.readers.formats.syntax import ParsedRows, is_blank, to_columns
from pipeline.readers.graphs import wide
from pipeline.readers.graphs.names import PAIR, NameTables
from pipeline.readers.graphs.reader import PARTS, Read, Reader, named
from pipeline.readers.headers import IGNORED, filled_width, find_header, parse_roles, plain_name, top_row
from pipeline.readers.tables import Record, Table
from pipeline.settings import GraphSettings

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

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> Read:
        rows = to_columns(self.below_header(records), self.width, self.columns)
        columns = (rows.only(~is_blank(rows.columns[1])) if self.nodes else rows).columns
        if self.quoted:
            columns = [pc.replace_substring_regex(column, _QUOTED, r"\1") for column in columns]
        return named(rows, columns, tables)

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        if not self.nodes:
            return []
        parts = (to_columns(self.below_header(chunk.records()), self.width, self.nodes) for chunk in chunks)
        return [pa.table(list(map(clean, rows.only(~is_blank(rows.columns[1])).columns)), PAIR) for rows in parts]


def has_header(table: Table) -> bool:
    return bool((header := _header(table)) and _by_name(header.cells))


def reader(table: Table, settings: GraphSettings) -> Triples:
    header = _header(table)
    line, names = header or (0, [])
    width = len(names) or max(filled_width(table), len(PARTS))
    roles = _by_name(names) or _given_roles(table, header, width, settings.kg_columns)
    columns = tuple(map(roles.index, PARTS))
    ends = [row.cells[at] for row in table.sample if row.line > line and len(row.cells) >= width for at in columns[::2]]
    quoted = sum(bool(re.match(_QUOTED, cell)) for cell in ends) > 0.9 * len(ends)
    nodes = (names.index("_id"), names.index("name")) if {"_id", "_start", "name"} <= set(names) else ()
    return Triples(width, columns, line, PARTS, quoted, nodes)


def _header(table: Table) -> Record | None:
    return find_header(table, lambda cells: sum(map(is_part, cells)) >= len(PARTS))


def _given_roles(table: Table, header: Record | None, width: int, given: str | None) -> list[str]:
    roles = parse_roles("--kg-columns", given, {part: part for part in PARTS}) if given else list(PARTS)
    if len(roles) == width and set(PARTS) <= set(roles) and (given or not header):
        if not header and not given:
            _doubt_order(table)
        return roles
    first = top_row(table).cells
    if min(width, len(first)) < len(PARTS):
        raise InputError(
            f"{table.path} has too few columns for triples ({console.listed(first)}).\n"
            "See --kg-separator, and for a row for each entity, --kg-layout."
        )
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
        f"If each row is an entity, and the first names the predicates: {wide.example(table)}"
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


def _doubt_order(table: Table) -> None:
    """A graph has far fewer predicates than objects."""
    rows = [record.cells for record in table.sample if len(record.cells) >= len(PARTS)]
    second, third = (len({row[index] for row in rows}) for index in (1, 2))
    if len(rows) >= 50 and second > 1.25 * third:
        console.warn(
            f"{table.path} is read as subject, predicate, object, but its second column varies more than its third "
            f"({console.listed(rows[0])}).\nIf the predicate comes last, add: --kg-columns subject,object,predicate"
        )
