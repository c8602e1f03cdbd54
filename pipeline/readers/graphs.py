"""Graph files: which column is which, and their triples."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.support import console
from pipeline.readers.formats import rdf
from pipeline.readers.formats.syntax import ParsedRows, Rejected, mask, to_columns
from pipeline.readers.headers import IGNORED, filled_width, find_header, parse_roles, plain_name
from pipeline.readers.tables import Table, open_table
from pipeline.settings import GraphSettings, ReadSettings

PARTS = ("subject", "predicate", "object")
ALIAS_PARTS = ("mention", "entity")
_ALIAS_NAMES = ("mention", "alias", "name", "别名", "指称", "提及")
_NAMES = {
    "subject": "subject subj sub s head h headentity entity entity1 e1 source src from start "
    "主语 主体 实体 实体1 头实体 词条",
    "predicate": "predicate pred p relation relationship rel r property attribute attributename attr edge type "
    "谓语 谓词 关系 属性 属性名",
    "object": "object obj o tail t tailentity entity2 e2 target dst to end value attributevalue "
    "宾语 客体 值 属性值 实体2 尾实体",
}
_PART_OF = {name: part for part, names in _NAMES.items() for name in names.split()}


@dataclass(frozen=True)
class GraphLayout:
    """The column of each of `PARTS`. A file of aliases has two: mention and entity.

    `languages` is None for a syntax that has none, and empty to keep all.
    """

    width: int
    columns: tuple[int, ...]
    header_line: int = 0
    languages: tuple[str, ...] | None = None

    @property
    def parts(self) -> tuple[str, ...]:
        return PARTS if len(self.columns) == len(PARTS) else ALIAS_PARTS


class GraphFile(NamedTuple):
    table: Table
    layout: GraphLayout

    def describe(self) -> str:
        order = ", ".join(part for _, part in sorted(zip(self.layout.columns, self.layout.parts, strict=True)))
        header = f"; header on line {self.layout.header_line}" if self.layout.header_line else ""
        return f"{self.table.describe()}; {order}{header}"


def inspect(path: str, settings: GraphSettings) -> GraphFile:
    table = open_table(path, settings.reading, _is_name, len(PARTS), rdf.sniff)
    if table.names == rdf.NAMES:
        languages = tuple(code.strip().lower() for code in (settings.kg_language or "").split(",") if code.strip())
        if isinstance(table.syntax, rdf.ConceptNet) and not languages:
            console.warn(f"{path} is loaded in all its languages. Choose with --kg-language, such as zh or zh,en.")
        return GraphFile(table, GraphLayout(table.width, (0, 1, 2), languages=languages))
    header = find_header(table, lambda cells: len(cells) >= len(PARTS) and sum(map(_is_name, cells)) >= len(PARTS))
    width = len(header.cells) if header else max(filled_width(table), len(PARTS))
    if settings.kg_columns:
        roles = parse_roles("--kg-columns", settings.kg_columns, {part: part for part in PARTS})
        if not set(PARTS) <= set(roles):
            raise InputError(
                "--kg-columns must name subject, predicate and object.\nFor example: subject,object,predicate"
            )
    else:
        roles = list(PARTS)
    # With several files, the flag is for those whose header doesn't say.
    named = _by_name(header.cells) if header else None
    if named is None and (len(roles) != width or (header and not settings.kg_columns)):
        cells = console.some(header.cells if header else table.sample[0].cells)
        raise InputError(
            f"{path} has {width} columns ({cells}), and which are subject, predicate and object isn't clear.\n"
            f"Name them, for example: --kg-columns {','.join([*PARTS, *['skip'] * min(width - len(PARTS), 8)])}"
        )
    if not header and not settings.kg_columns:
        _doubt_order(table)
    roles = named or roles
    return GraphFile(table, GraphLayout(width, tuple(map(roles.index, PARTS)), header.line if header else 0))


def inspect_aliases(path: str, settings: GraphSettings) -> GraphFile:
    """A mention-to-entity file: the mention first, unless a header puts it second."""

    def is_name(cell: str) -> bool:
        return plain_name(cell) in _ALIAS_NAMES or _is_name(cell)

    table = open_table(path, ReadSettings(settings.encoding), is_name, len(ALIAS_PARTS), lambda head: None)
    if filled_width(table) != len(ALIAS_PARTS):
        raise InputError(f"{path} doesn't have two columns.\nEach row of --kg-aliases is a mention and its entity.")
    header = find_header(table, lambda cells: len(cells) == len(ALIAS_PARTS) and all(map(is_name, cells)))
    columns = (1, 0) if header and plain_name(header.cells[0]) not in _ALIAS_NAMES else (0, 1)
    return GraphFile(table, GraphLayout(len(ALIAS_PARTS), columns, header.line if header else 0))


def read_triples(records: ParsedRows, layout: GraphLayout) -> tuple[pa.Table, list[Rejected], Counter[str]]:
    """The triples, the malformed rows, and the number of rows left out for each other reason."""
    records = replace(records, rejected=[row for row in records.rejected if row.line > layout.header_line])
    wanted = layout.columns if layout.languages is None else range(layout.width)
    rows = to_columns(records.only(records.lines > layout.header_line), layout.width, wanted)
    triples = pa.table(rows.columns[: len(layout.parts)], names=layout.parts)
    if layout.languages is None:
        return triples, rows.rejected, Counter()
    languages = [pc.utf8_lower(column) for column in rows.columns[len(PARTS) :]]

    def either_is(codes: list[str]) -> np.ndarray:
        return np.any([mask(pc.is_in(column, pa.array(codes, pa.string()))) for column in languages], axis=0)

    seen = {code for column in languages for code in pc.unique(column).to_pylist()} - {"", rdf.BLANK_NODE, rdf.LINK}
    # zh takes zh-Hans too.
    others = [code for code in seen if layout.languages and {code, code.split("-")[0]}.isdisjoint(layout.languages)]
    nameless = either_is([rdf.BLANK_NODE, rdf.LINK])
    foreign = either_is(others) & ~nameless
    dropped = Counter(blank_node_or_link=int(nameless.sum()), other_language=int(foreign.sum()))
    return triples.filter(~(nameless | foreign)), rows.rejected, +dropped


def _is_name(cell: str) -> bool:
    return plain_name(cell) in _PART_OF


def _by_name(names: list[str]) -> list[str] | None:
    plain = [plain_name(name) for name in names]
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
            f"({console.some(rows[0])}).\nIf the predicate comes last, add: --kg-columns subject,object,predicate"
        )
