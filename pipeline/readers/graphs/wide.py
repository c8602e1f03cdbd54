"""Wide tables: a row for each entity, and a column for each predicate. Term lists are narrow ones.

GeoNames' dumps, such as cities15000.txt: 19 columns and no header.
"""

import functools
import posixpath
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.predicates import gives_type
from pipeline.readers.formats.syntax import ParsedRows, is_blank
from pipeline.readers.graphs import columns, names
from pipeline.readers.graphs.columns import Column, values_in
from pipeline.readers.graphs.reader import PARTS, EntityReader, Read, Role, Statement
from pipeline.readers.headers import NUMBER, plain_name, top_row
from pipeline.readers.tables import Chunk, Record, Table
from pipeline.settings import GraphSettings
from pipeline.support import console

_OF_TRIPLES = re.compile(
    "^(rel|rel(ation|type|name).*|pred(icate.*)?|关系.{0,2}|谓[语词]|属性[名值]?|attribute|property)$"
)
_NO_VALUE = re.compile(r"(?i)[-—/?]+|n/a|nan|null|#[A-Z/0]+[!?]?")
_ROLES = {"id": Role.ID, "alias": Role.ALIAS, "aliases": Role.ALIAS, "parent": Role.REFERENCE}
_SKIPPED = ("", "-", "_", "skip", "ignore")


@dataclass(frozen=True)
class Wide(EntityReader):
    """`columns` has the subject's, and then any that says whether the entry is obsolete. `others` are the rest."""

    others: tuple[Column, ...] = ()
    scope: str = ""  # Tells this table's ids from those of another, where its parents are written as its own ids.

    def describe(self) -> str:
        def listed(*roles: Role) -> str:
            return console.listed([column.predicate for column in self.others if column.role in roles])

        found = {"the predicates": listed(Role.VALUE, Role.REFERENCE), "aliases from": listed(Role.ALIAS)}
        found |= {"ids from": listed(Role.ID), "where it has no other, the type": self.file_type}
        return "a row for each entity, with " + "; ".join(f"{what} {which}" for what, which in found.items() if which)

    def read(self, records: ParsedRows, tables: names.NameTables | None = None) -> Read:
        records = self.below_header(records)
        too_long = ~is_blank(pc.binary_join(pc.list_slice(records.columns[0], self.width), ""))
        records = records.reject(too_long, f"more than {self.width} cells" if self.width > 1 else "more than one cell")
        return super().read(records, tables)

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        """A table's own ids name the parents in its other rows."""
        ids = tuple(column for column in self.others if column.role == Role.ID)
        tables = []
        for chunk in chunks if self.scope else ():
            found = replace(self, others=ids).read(chunk.records()).ids
            keys = pa.array([names.in_table(key, self.scope) for key in found["id"].to_pylist()], pa.string())
            tables.append(names.pairs(keys, found["entity"].combine_chunks()))
        return tables

    def listings_in(self, chunks: list[Chunk], named: list[pa.Table]) -> list[pa.Table]:
        ids = [column for column in self.others if column.role == Role.ID]
        types = [column for column in self.others if gives_type(column.predicate)]
        return EntityReader.listings_in(replace(self, others=(*ids, *types)), chunks, named) if ids else []

    def entries(self, rows: Iterator[list[str]], dropped: Counter[str]) -> Iterator[list[str]]:
        """The cells of each entity. A layout that doesn't keep them in columns finds them here."""
        return rows

    def entities(self, records: ParsedRows, dropped: Counter[str]) -> Iterator[list[Statement]]:
        """A blank cell states nothing. One with a sign for no value, such as `#N/A`, counts as an empty object."""

        @functools.lru_cache(4096)
        def values(cell: str, column: Column) -> list[str]:
            found = values_in(cell.strip(), column.separator, column.commas, column.role in (Role.ALIAS, Role.ID))
            if self.scope and columns.is_parent(column):
                found = [names.in_table(key.removesuffix(".0"), self.scope) for key in found]
            if column.role == Role.VALUE:
                return ["" if _NO_VALUE.fullmatch(value) else value for value in found]
            return [value for value in found if not _NO_VALUE.fullmatch(value)]

        def filled_rows() -> Iterator[list[str]]:
            for row in records.columns[0].to_pylist():
                if re.match(r"#+(\s|$)", "".join(row[:1])) and not "".join(row[1:]).strip():
                    dropped["comment"] += 1
                elif "".join(row).strip():
                    yield row

        for row in self.entries(filled_rows(), dropped):
            row.extend([""] * (self.width - len(row)))
            if any(row[at].strip().lower() in ("true", "1", "yes") for at in self.columns[1:]):
                dropped["obsolete"] += 1
                continue
            subject = row[self.columns[0]]
            statements = [
                (subject, column.predicate, value, column.role)
                for column in self.others
                if row[column.at]
                for value in values(row[column.at], column)
            ]
            roles = {statement[3] for statement in statements}
            if self.file_type and Role.VALUE not in roles:
                statements.append((subject, "type", self.file_type, Role.VALUE))
            elif roles.isdisjoint((Role.VALUE, Role.ID)):
                dropped["name_without_fact"] += 1
            yield statements


def file_type(table: Table) -> str:
    """`drug` for `lists/drug.txt.gz`."""
    name = re.sub(r"(?i)\.(gz|bz2|zst|xz|zip)$", "", posixpath.basename(table.path))
    return posixpath.splitext(name)[0].strip() or "name"


def header_of(table: Table) -> Record | None:
    """The top row, if it names a column in a way that no row below repeats."""
    top = top_row(table)
    below = columns.sampled(table, top.line, len(top.cells))
    is_named = any(
        columns.is_known(name) or (columns.is_thing(name) and not any(map(columns.is_thing, set(cells))))
        for name, cells in zip(top.cells, below, strict=True)
    )
    return top if table.names or (is_named and not _recurs(table, top) and not _holds_ids(top.cells)) else None


def fits(table: Table) -> bool | None:
    """Whether the first row names predicates, of which no column below holds any. None if it only might."""
    header = top_row(table)
    cells = columns.sampled(table, header.line, len(header.cells))
    subject = columns.subject_of(header.cells, cells)
    others = columns.find(header.cells, cells, subject)
    used = [header.cells[at] for at in (subject, *(column.at for column in others if column.role != Role.ID))]
    are_names = max(map(len, used)) <= 60 and not any(map(NUMBER.fullmatch, used[:2])) and not _holds_ids(used[:2])
    if not (cells[0] and are_names and len(header.cells) > 1) or _recurs(table, header):
        return False
    if any(_OF_TRIPLES.search(plain_name(name)) for name in used):
        return False
    distinct, is_named = len(set(cells[subject])) / len(cells[0]), columns.is_subject(header.cells[subject])
    if len(used) < len(PARTS):
        return bool(header_of(table)) if columns.is_thing(used[0]) else is_named or any(map(columns.is_known, used))
    if len(header.cells) > len(PARTS):
        return is_named or (distinct > 0.9 and (len(used) > len(PARTS) or subject > 0))
    is_named = is_named and len(cells[0]) > 1
    if ((table.names or is_named) and distinct > 0.7) or sum(map(columns.is_known, used)) > 1:
        return True
    return None if is_named or (distinct == 1 and len(cells[0]) >= 8) else False


def reader(table: Table, settings: GraphSettings) -> Wide:
    if settings.kg_columns:
        return with_roles(table, settings, re.split("[,，]", settings.kg_columns))
    header = top_row(table)
    cells = columns.sampled(table, header.line, len(header.cells))
    subject = columns.subject_of(header.cells, cells)
    obsolete = [at for at, name in enumerate(header.cells) if columns.is_obsolete(name)]
    found = Wide(len(cells), (subject, *obsolete), header.line)
    return _with_others(found, columns.find(header.cells, cells, subject), table, settings)


def with_roles(table: Table, settings: GraphSettings, given: list[str]) -> Wide:
    """A `value` takes its predicate from the header. With none of those, the file needs no header.

    Any word but `name` or `subject`, `id`, `alias`, `parent` and `skip` is a predicate.
    """
    roles, top = [role.strip().lower() for role in given], top_row(table)
    subjects = [at for at, role in enumerate(roles) if role in ("name", "subject")]
    width = max(len(top.cells), table.width)
    if len(subjects) != 1 or len(roles) > width or ("value" in roles and len(roles) != len(top.cells)):
        raise InputError(
            f"--kg-columns has {len(roles)} roles, and must have `name` or `subject` once among the {width} columns of "
            f"{table.path}.\nFor example: {example(table)}"
        )
    header = top if "value" in roles else header_of(table)
    cells, others = columns.sampled(table, header.line if header else 0, width), []
    for at, role in enumerate(roles):
        if role not in _SKIPPED and at not in subjects:
            name = top.cells[at] if role == "value" else given[at].strip()
            usual = Role.ALIAS if columns.is_synonym(name) else Role.VALUE
            others.append(columns.column(at, name, _ROLES.get(role, usual), cells[at]))
    return _with_others(Wide(width, tuple(subjects), header.line if header else 0), others, table, settings)


def example(table: Table) -> str:
    """A --kg-columns for a row for each entity. It takes the first row for a header only if that could be one."""
    top = top_row(table)
    if table.names or not (_recurs(table, top) or _holds_ids(top.cells) or any(map(NUMBER.fullmatch, top.cells[:2]))):
        cells = columns.sampled(table, top.line, len(top.cells))
        subject = columns.subject_of(top.cells, cells)
        words = {Role.ID: "id", Role.REFERENCE: "parent"}
        roles = {found.at: words.get(found.role, "value") for found in columns.find(top.cells, cells, subject)}
    else:
        cells = columns.sampled(table, 0, len(top.cells))
        worded = [at for at, column in enumerate(cells) if all(column) and not columns.hold_codes(column)] or [0]
        subject = max(worded, key=lambda at: len(set(cells[at])))
        roles = {0: "id"} if columns.hold_codes(cells[0]) else {}
        repeating = [at for at in worded if at != subject and len(set(cells[at])) < len(cells[at])]
        roles |= dict.fromkeys(repeating[:1], "type")
    roles[subject] = "subject" if "value" in roles.values() else "name"
    return f"--kg-columns {','.join(roles.get(at, 'skip') for at in range(len(cells)))}"


def _with_others(found: Wide, others: list[Column], table: Table, settings: GraphSettings) -> Wide:
    """A list of names takes its file's name for a type, where it has no column of facts, or gaps in its types."""
    facts = [column for column in others if column.role == Role.VALUE]
    cells = columns.sampled(table, found.header_line, found.width)
    lacks_types = not facts or (len(facts) == 1 and columns.is_type(facts[0].predicate) and not all(cells[facts[0].at]))
    separated = tuple(column._replace(separator=settings.kg_value_separator) for column in others)
    has_parents = any(map(columns.is_parent, others)) and any(column.role == Role.ID for column in others)
    scope = str(zlib.crc32(repr(table.sample).encode())) if has_parents else ""
    return replace(found, others=separated, scope=scope, file_type=file_type(table) if lacks_types else "")


def _recurs(table: Table, top: Record) -> bool:
    """Whether a cell of the top row comes again below, other than in a repeated header."""
    below = (row.cells for row in table.sample if row.line > top.line and row.cells != top.cells)
    return any(name and name == cell.strip() for row in below for name, cell in zip(top.cells, row, strict=False))


def _holds_ids(cells: list[str]) -> bool:
    return any(
        re.fullmatch(names.ID, cell) and not cell.isdecimal() and not re.fullmatch(r"[QPL]\d", cell)
        for cell in cells[:2]
    )


_WIDTH = 19
_ROW = re.compile(r"\d+\t[^\t]+\t[^\t]*\t[^\t]*(\t-?\d[\d.,]*){2}\t[A-Z]?\t[A-Z\d]*\t[A-Z]{0,2}(\t.*)?")
_COLUMNS = (
    Column(0, "geonameid", Role.ID, "none"),
    Column(2, "asciiname", Role.ALIAS, "none"),
    Column(3, "alternatenames", Role.ALIAS, ","),
    Column(6, "class", separator="none"),
    Column(7, "type", separator="none"),
    Column(8, "country", separator="none"),
)


def is_geonames(table: Table) -> bool:
    return table.width == _WIDTH and 2 * len(_places(table)) > len(table.sample)


def geonames_reader(table: Table, settings: GraphSettings) -> Wide:
    """Any rows above the first place are a title or a header."""
    return Wide(_WIDTH, (1,), min(_places(table), default=1) - 1, others=_COLUMNS)


def _places(table: Table) -> list[int]:
    return [record.line for record in table.sample if _ROW.fullmatch("\t".join(map(str.strip, record.cells)))]
