"""Wide tables: a row for each entity, and a column for each predicate."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.support import console
from pipeline.readers.datasets import values
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import ParsedRows, is_blank
from pipeline.readers.graphs.names import NameTables
from pipeline.readers.graphs.reader import PARTS, Read, Reader, named
from pipeline.readers.headers import IDS, NUMBER, ROW_NUMBERS, parse_roles, plain_name, top_row
from pipeline.readers.tables import Table
from pipeline.settings import GraphSettings

ID_COLUMNS = (*IDS, *ROW_NUMBERS, "", "unnamed0")  # The last two are pandas' index.
NAME_COLUMN = re.compile(
    "name|title|entity|term|subject|.{0,6}名称|.{1,4}名(?<![别曾用文又]名)|名字|实体|词条|术语|.+name"
)
_THINGS = (
    "label word disease drug symptom product company city country person 疾病 药品 药物 症状 产品 商品 公司 城市 人物"
)
_OF_TRIPLES = re.compile(
    "^(rel|rel(ation|type|name).*|pred(icate.*)?|关系.{0,2}|谓[语词]|属性[名值]?|attribute|property)$"
)
_NO_VALUE = re.compile(r"(?i)[-—/?]+|n/a|nan|null|#[A-Z/0]+[!?]?")
_BETWEEN_VALUES = re.compile(r"[、;；|，\n]|(?<!\d),|,(?!\d)")
_LONGEST_VALUE = 60  # In bytes: 20 Chinese characters. A cell with a longer part is prose.


def property_name(cell: str) -> str:
    """Without what Neo4j adds: `n.name` and `name:string` are `name`, `:ID` is `id`, and `:LABEL` is `type`."""
    typed = re.fullmatch(
        r"(?:[a-z]\d?\.)?(.*?)(?::(ID|LABEL|string|int|long|float|double|boolean|date)(?:\(.*\)|\[\])?)?", cell
    )
    name, kind = typed.groups() if typed else (cell, None)
    return "type" if kind == "LABEL" or cell == "_labels" else name if kind != "ID" or is_name(name) else "id"


def is_name(cell: str) -> bool:
    return bool(NAME_COLUMN.fullmatch(plain_name(cell)))


@dataclass(frozen=True)
class Wide(Reader):
    """`columns` has the subject's, and then one for each of `parts`, which are the predicates."""

    separator: str | None = None

    def describe(self) -> str:
        return f"a row for each entity, with the predicates {console.listed(self.parts)}"

    def read(self, records: ParsedRows, tables: NameTables | None = None) -> Read:
        """A blank cell is no triple. One with a sign for no value, such as `#N/A`, counts as an empty object."""
        records = self.below_header(records)
        too_long = ~is_blank(pc.binary_join(pc.list_slice(records.columns[0], self.width), ""))
        records = records.reject(too_long, f"more than the header's {self.width} cells")
        triples = [
            (row[self.columns[0]], predicate, "" if _NO_VALUE.fullmatch(value.strip()) else value)
            for row in records.columns[0].to_pylist()
            for at, predicate in zip(self.columns[1:], self.parts, strict=True)
            if max(at, self.columns[0]) < len(row)
            for value in values_in(row[at].strip(), self.separator)
        ]
        columns = [pa.array([triple[at] for triple in triples], pa.string()) for at in range(len(PARTS))]
        return named(records, columns, tables)


def fits(table: Table) -> bool:
    """Whether the first row names predicates, of which no column below holds any."""
    header = top_row(table)
    rows = [record.cells for record in table.sample if record.line > header.line and record.cells != header.cells]
    subject, others = _columns(header.cells)
    names = {at: header.cells[at] for at in (subject, *others)}
    recurs = any(row[at].strip() == name for row in rows for at, name in names.items() if at < len(row))
    are_names = max(map(len, names.values())) <= 60 and not any(map(NUMBER.fullmatch, list(names.values())[:2]))
    if not (rows and others and are_names) or recurs or any(_OF_TRIPLES.search(plain_name(n)) for n in names.values()):
        return False
    distinct = len({row[subject] for row in rows if subject < len(row)}) / len(rows)
    is_named = is_name(property_name(names[subject])) or plain_name(names[subject]) in _THINGS.split()
    if len(header.cells) != len(PARTS) or len(names) < len(PARTS):
        return is_named or (len(names) >= len(PARTS) and distinct > 0.9 and (len(names) > len(PARTS) or subject > 0))
    if (table.names or (is_named and len(rows) > 1)) and distinct > 0.7:
        return True
    if (is_named and len(rows) > 1) or (distinct == 1 and len(rows) >= 8):
        console.warn(
            f"{table.path} is read as triples, and the first is {console.listed(header.cells)}.\n"
            "If that is a header, and each column a predicate, add: --kg-layout wide"
        )
    return False


def reader(table: Table, settings: GraphSettings) -> Wide:
    header = top_row(table)
    subject, others = _columns(header.cells)
    if settings.kg_columns:
        roles = parse_roles("--kg-columns", settings.kg_columns, {"subject": "subject", "value": "value"}, "value")
        if len(roles) != len(header.cells) or not {"subject", "value"} <= set(roles):
            raise InputError(
                f"--kg-columns has {len(roles)} roles, and must name the subject and a value among the "
                f"{len(header.cells)} columns of {table.path}.\nFor example: {example(table)}"
            )
        subject, others = roles.index("subject"), [at for at, role in enumerate(roles) if role == "value"]
    predicates = tuple(property_name(header.cells[at]) for at in others)
    return Wide(len(header.cells), (subject, *others), header.line, predicates, settings.kg_value_separator)


def example(table: Table) -> str:
    cells = top_row(table).cells
    subject, others = _columns(cells)
    roles = ("subject" if at == subject else "value" if at in others else "skip" for at in range(len(cells)))
    return f"--kg-columns {','.join(roles)}"


def values_in(cell: str, separator: str | None = None) -> list[str]:
    if isinstance(listed := values.parse(cell), list):
        parts = [
            (item if isinstance(item, str) else to_cell(item)).encode(errors="replace").decode() for item in listed
        ]
    elif separator:
        parts = [cell] if separator == "none" else cell.split(separator)
    else:
        parts = _BETWEEN_VALUES.split(cell)
        is_prose = re.search(r"[。！？]|\w\w[.!?]$", cell) or max(len(part.encode()) for part in parts) > _LONGEST_VALUE
        cuts_brackets = any(len(re.findall(r"[(（{]", part)) != len(re.findall(r"[)）}]", part)) for part in parts)
        parts = [cell] if is_prose or cuts_brackets else parts
    return [part for part in parts if part.strip()]


def _columns(header: list[str]) -> tuple[int, list[int]]:
    """The subject's: one that is called `name`, or a name of some kind, or else the first. Ids are left out."""
    names = {at: plain_name(property_name(cell)) for at, cell in enumerate(header)}
    kept = [at for at, name in names.items() if name not in ID_COLUMNS] or [0]
    first_is_thing = names[kept[0]] in _THINGS.split()
    subject = min(kept, key=lambda at: (names[at] not in ("name", "名称"), not (first_is_thing or is_name(names[at]))))
    return subject, [at for at in kept if at != subject]
