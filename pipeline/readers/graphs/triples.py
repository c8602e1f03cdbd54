"""The layout with a triple in each row."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array
from pipeline.readers.advice import UnclearError
from pipeline.readers.formats.syntax import ParsedRows, is_blank, mask, to_columns
from pipeline.readers.graphs import columns, names, wide
from pipeline.readers.graphs.names import NameTables
from pipeline.readers.graphs.reader import PARTS, GraphRows, Reader, Role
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
TWO_COLUMNS = (
    ("If each row is an id and a name", {"kg_columns": "id,name"}),
    ("If each row is a name and its id", {"kg_columns": "name,id"}),
    ("If each row is a name and its type", {"kg_columns": "name,type"}),
    ("If each row is two names of one thing", {"kg_columns": "name,alias"}),
    ("If each row is two things, and related is the predicate", {"kg_columns": "name,related"}),
)
SAVE_AS_TABLE = "A table with a header such as id, name, type, synonyms and parent needs no flag."
_PART_OF = {name: part for part, names in _NAMES.items() for name in names.split()}


@dataclass(frozen=True)
class Triples(Reader):
    quoted: bool = False  # Whether every name still has quotes around it.
    nodes: tuple[int, ...] = ()  # The columns of id and name, where the file also lists its nodes, as APOC's does.
    has_references: bool = False  # Whether it gives entities' ids, and refers to their parents by those.

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> GraphRows:
        rows = to_columns(self.below_header(records), self.width, self.columns)
        if self.nodes:  # A node's row has no predicate.
            rows = rows.only(~is_blank(rows.columns[1]))
        parts = rows.columns
        if self.quoted:
            parts = [pc.replace_substring_regex(part, _QUOTED, r"\1") for part in parts]
        _, predicates, objects = parts
        roles = roles_of(predicates, objects, has_names=bool(tables))
        return self.sort_out(rows, parts, roles, tables)

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        tables = []
        for chunk in chunks:
            if self.nodes:
                rows = to_columns(self.below_header(chunk.records()), self.width, self.nodes)
                tables.append(names.pairs(*rows.columns))
            elif self.has_references:
                ids = self.read(chunk.records()).ids
                tables.append(names.pairs(ids["id"].combine_chunks(), ids["entity"].combine_chunks()))
        return tables


def roles_of(predicates: pa.Array, objects: pa.Array, has_names: bool) -> Array:
    """Each triple's `Role`: (aspirin, id, D001241) states an id, and (Uzi, ID, his stage name) a fact.

    A parent's id is a reference only in a graph that `has_names` for ids. One that has none gets a warning as a whole.
    """
    encoded = pc.dictionary_encode(predicates)
    distinct = encoded.dictionary
    distinct_roles = np.zeros(len(distinct), np.int8)
    likely = np.flatnonzero(mask(pc.match_substring_regex(distinct, columns.MAY_HAVE_ROLE)))
    distinct_roles[likely] = [columns.role_of_predicate(name.strip()) for name in distinct.take(likely).to_pylist()]
    if not has_names:
        distinct_roles[distinct_roles == Role.REFERENCE] = Role.VALUE
    if not distinct_roles.any():
        return np.zeros(len(predicates), np.int8)

    roles = distinct_roles[encoded.indices.to_numpy()]
    with_role = np.flatnonzero(roles)
    codes = objects.take(with_role)
    suits_role = np.where(roles[with_role] == Role.ID, names.are_codes(codes), names.are_ids(codes))
    roles[with_role[~suits_role]] = Role.VALUE
    return roles


def is_part(cell: str) -> bool:
    """Whether a cell is a name for a column of subjects, predicates or objects."""
    return _plain_heading(cell[:200]) in _PART_OF


def has_header(table: Table) -> bool:
    """Whether a header says which columns are the subject, the predicate and the object."""
    header = _header(table)
    return bool(header and _roles_by_name(header.cells))


def reader(table: Table, settings: GraphSettings) -> Triples:
    header = _header(table)
    header_line, headings = header or (0, [])
    width = len(headings) or max(filled_width(table), len(PARTS))
    roles = _roles_by_name(headings) or _roles_by_position(table, header, width, settings)
    places = tuple(map(roles.index, PARTS))

    cells = columns.sampled(table, header_line, width)
    subjects, predicates, objects = (cells[at] for at in places)
    entities = [cell for cell in subjects + objects if cell]
    quoted = sum(bool(re.match(_QUOTED, cell)) for cell in entities) > 0.9 * len(entities)
    nodes: tuple[int, ...] = ()
    if {"_id", "_start", "name"} <= set(headings):
        nodes = (headings.index("_id"), headings.index("name"))
    sampled_roles = roles_of(pa.array(predicates, pa.string()), pa.array(objects, pa.string()), has_names=True)
    has_references = {Role.ID, Role.REFERENCE} <= set(sampled_roles.tolist())
    return Triples(width, places, header_line, quoted=quoted, nodes=nodes, has_references=has_references)


def too_few_columns(table: Table) -> UnclearError:
    first = console.listed(top_row(table).cells[: filled_width(table)])
    problem = f"has too few columns for triples ({first}), and none is clearly one of types or ids."
    return UnclearError(table.path, problem, [*TWO_COLUMNS], SAVE_AS_TABLE)


def _header(table: Table) -> Record | None:
    return find_header(table, lambda cells: sum(map(is_part, cells)) >= len(PARTS))


def _plain_heading(name: str) -> str:
    """A column's `plain_name`, with the names that Neo4j writes put into words that `_PART_OF` has.

    Those are an import's `:START_ID(City)`, and a query's own words: `n.name`, `type(r)` and `m.name`.
    """
    if re.fullmatch(r"(?i)type\(\w+\)|r\.\w+", name):
        return "relation"
    if re.fullmatch(r"[A-Za-z]\w*\.name|[a-z]\d?\.\w+|[nm]", name):
        return "entity"
    return plain_name(re.sub(r".*(:[A-Z_]+)(\(.*\))?$", r"\1", name))


def _roles_by_name(header: list[str]) -> list[str] | None:
    """Each column's part, or None unless the header names each of the three once."""
    headings = list(map(_plain_heading, header))
    roles = [_PART_OF.get(name, IGNORED) for name in headings]
    if "attributename" in headings and "attribute" in headings and "object" not in roles:
        roles[headings.index("attribute")] = "object"
    if "type" in headings and roles.count("predicate") > 1:
        roles[headings.index("type")] = IGNORED
    subjects = [at for at, role in enumerate(roles) if role == "subject"]
    if len(subjects) == 2 and "object" not in roles:
        roles[subjects[1]] = "object"
    if all(roles.count(part) == 1 for part in PARTS):
        return roles
    return None


def _roles_by_position(table: Table, header: Record | None, width: int, settings: GraphSettings) -> list[str]:
    """Each column's part, from --kg-columns, or in the usual order for three columns without a header."""
    given = settings.kg_columns
    first_row = top_row(table).cells
    roles = list(PARTS)
    if given:
        roles = parse_roles("--kg-columns", given, {part: part for part in PARTS})
    if filled_width(table) < len(PARTS) and all(len(record.cells) < len(PARTS) for record in table.sample):
        raise too_few_columns(table)

    roles_fit = len(roles) == width and set(PARTS) <= set(roles)
    if roles_fit and given:
        return roles
    if roles_fit and not header:
        if not settings.kg_layout:
            _warn_of_other_layout(table)
        return roles

    if min(width, len(first_row)) < len(PARTS):
        raise too_few_columns(table)
    problem = f"--kg-columns gives {len(roles)} roles" if given else "no header says"
    example = ",".join(_example_roles(first_row, width))
    raise UnclearError(
        table.path,
        f"has {width} columns ({console.listed(first_row)}), and {problem}: which are subject, predicate and object "
        "isn't clear.",
        [
            ("If each row is a triple", {"kg_columns": example}),
            ("If each row is an entity", {"kg_columns": wide.example_roles(table)}),
        ],
        "There, a `value` takes its predicate from the header. Without a header, write the predicate itself.",
    )


def _example_roles(first_row: list[str], width: int) -> list[str]:
    """Roles for a message. Each part goes to a column of its name, or else to the first free one that is no number."""
    named_parts = [_PART_OF.get(_plain_heading(cell)) for cell in first_row]
    numbered = {at for at, cell in enumerate(first_row) if cell.strip().isdecimal()}
    unnumbered = [at for at in range(width) if at not in numbered]
    roles = ["skip"] * width
    for part in sorted(PARTS, key=lambda part: part not in named_parts):
        named = [at for at, named_part in enumerate(named_parts[:width]) if named_part == part]
        place = next(at for at in (*named, *unnumbered, *range(width)) if roles[at] == "skip")
        roles[place] = part
    return roles


def _warn_of_other_layout(table: Table) -> None:
    """Warn if three columns without a header may be something else than subject, predicate and object."""
    subjects, predicates, objects = columns.sampled(table, 0, len(PARTS))
    if len(subjects) >= 50 and len(set(predicates)) > 1.25 * len(set(objects)):
        advice = (
            "But its second column varies more than its third. "
            "If the predicate comes last, add: --kg-columns subject,object,predicate"
        )
    elif wide.fits(table) is None:
        advice = "If that is a header, and each column a predicate, add: --kg-layout wide"
    elif all(map(str.isdecimal, objects)) and "".join(predicates).isascii() and not any(map(str.isascii, subjects)):
        advice = "If each row is a word, a tag and a count, add: --kg-layout hanlp"
    else:
        return
    first_row = console.listed(top_row(table).cells)
    console.warn(f"{table.path} is read as triples, and the first is {first_row}.\n{advice}")
