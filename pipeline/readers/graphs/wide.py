"""Wide tables, such as GeoNames' dumps: a row for each entity, and a column for each predicate.

A term list is read as a narrow one.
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

from kg.predicates import gives_type
from pipeline.readers.advice import UnclearError
from pipeline.readers.formats.syntax import ParsedRows, is_blank
from pipeline.readers.graphs import columns, names
from pipeline.readers.graphs.columns import Column, values_in
from pipeline.readers.graphs.reader import PARTS, EntityReader, GraphRows, Role, Statement
from pipeline.readers.headers import IGNORED_SPELLINGS, NUMBER, plain_name, top_row
from pipeline.readers.tables import Chunk, Record, Table
from pipeline.settings import GraphSettings
from pipeline.support import console

# A column of such a name holds predicates, so its table is one of triples.
_PREDICATE_COLUMN = re.compile(
    "^(rel|rel(ation|type|name).*|pred(icate.*)?|关系.{0,2}|谓[语词]|属性[名值]?|attribute|property)$"
)
NO_VALUE = re.compile(r"(?i)[-—/?]+|n/a|nan|null|#[A-Z/0]+[!?]?")
_ROLES = {"id": Role.ID, "alias": Role.ALIAS, "aliases": Role.ALIAS, "parent": Role.REFERENCE}
_COMMENT = re.compile(r"#+(\s|$)")


@dataclass(frozen=True)
class Wide(EntityReader):
    """`columns` has the subject's, and then any that says whether the entry is obsolete. `others` are the rest."""

    others: tuple[Column, ...] = ()
    scope: str = ""  # Tells this table's ids from those of another, where its parents are written as its own ids.

    def describe(self) -> str:
        def listed(*roles: Role) -> str:
            return console.listed([column.predicate for column in self.others if column.role in roles])

        contents = {
            "the predicates": listed(Role.VALUE, Role.REFERENCE),
            "aliases from": listed(Role.ALIAS),
            "ids from": listed(Role.ID),
            "where it has no other, the type": self.file_type,
        }
        phrases = [f"{what} {which}" for what, which in contents.items() if which]
        return f"a row for each entity, with {'; '.join(phrases)}"

    def read(self, records: ParsedRows, tables: names.NameTables | None = None) -> GraphRows:
        records = self.below_header(records)
        spare_cells = pc.list_slice(records.columns[0], self.width)
        too_long = ~is_blank(pc.binary_join(spare_cells, ""))
        reason = f"more than {self.width} cells" if self.width > 1 else "more than one cell"
        return super().read(records.reject(too_long, reason), tables)

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        """The table's own ids, if they name the parents in its other rows."""
        if not self.scope:
            return []
        id_reader = replace(self, others=self._id_columns())
        tables = []
        for chunk in chunks:
            ids = id_reader.read(chunk.records()).ids
            keys = [names.scoped_id(key, self.scope) for key in ids["id"].to_pylist()]
            tables.append(names.pairs(pa.array(keys, pa.string()), ids["entity"].combine_chunks()))
        return tables

    def listings_in(self, chunks: list[Chunk], named: list[pa.Table]) -> list[pa.Table]:
        id_columns = self._id_columns()
        if not id_columns:
            return []
        type_columns = tuple(column for column in self.others if gives_type(column.predicate))
        narrow_reader = replace(self, others=id_columns + type_columns)
        return EntityReader.listings_in(narrow_reader, chunks, named)

    def entries(self, rows: Iterator[list[str]], dropped: Counter[str]) -> Iterator[list[str]]:
        """The cells of each entity. A layout that doesn't keep them in columns finds them here."""
        return rows

    def entities(self, records: ParsedRows, dropped: Counter[str]) -> Iterator[list[Statement]]:
        values_of = functools.lru_cache(4096)(self._values)
        subject_at, *obsolete_places = self.columns
        listing_names = [column for column in self.others if column.at == subject_at]  # Its first is then the name.
        for row in self.entries(_filled_rows(records, dropped), dropped):
            row.extend([""] * (self.width - len(row)))
            if any(row[at].strip().lower() in ("true", "1", "yes") for at in obsolete_places):
                dropped["obsolete"] += 1
                continue
            subject = row[subject_at]
            if listing_names:
                [subject, *_] = values_of(subject, listing_names[0]) or [""]
            statements = [
                (subject, column.predicate, value, column.role)
                for column in self.others
                if row[column.at]
                for value in values_of(row[column.at], column)
            ]
            roles = {statement[3] for statement in statements}
            if self.file_type and Role.VALUE not in roles:
                statements.append((subject, "type", self.file_type, Role.VALUE))
            elif roles.isdisjoint((Role.VALUE, Role.ID)):
                dropped["name_without_fact"] += 1
            yield statements

    def _values(self, cell: str, column: Column) -> list[str]:
        """The objects in a cell. A blank one has none, and a sign for no value, such as `#N/A`, is an empty object."""
        is_list = column.role in (Role.ALIAS, Role.ID)
        values = values_in(cell.strip(), column.separator, column.commas, is_list)
        if self.scope and columns.is_parent(column):
            values = [names.scoped_id(key.removesuffix(".0"), self.scope) for key in values]
        if column.role == Role.VALUE:
            return ["" if NO_VALUE.fullmatch(value) else value for value in values]
        return [value for value in values if not NO_VALUE.fullmatch(value)]

    def _id_columns(self) -> tuple[Column, ...]:
        return tuple(column for column in self.others if column.role == Role.ID)


def _filled_rows(records: ParsedRows, dropped: Counter[str]) -> Iterator[list[str]]:
    """The rows that are neither blank nor comments."""
    for row in records.columns[0].to_pylist():
        if row and _COMMENT.match(row[0]) and not "".join(row[1:]).strip():
            dropped["comment"] += 1
        elif "".join(row).strip():
            yield row


def file_type(table: Table) -> str:
    """The type that a file's name gives its entities: `drug` for `lists/drug.txt.gz`."""
    name = re.sub(r"(?i)\.(gz|bz2|zst|xz|zip)$", "", posixpath.basename(table.path))
    return posixpath.splitext(name)[0].strip() or "name"


def header_of(table: Table) -> Record | None:
    """The top row, if it names a column in a way that no row below repeats."""
    top = top_row(table)
    if table.names:
        return top
    below = columns.sampled(table, top.line, len(top.cells))
    if any(map(_is_heading, top.cells, below)) and not _recurs(table, top) and not _starts_with_ids(top.cells):
        return top
    return None


def fits(table: Table) -> bool | None:
    """Whether the first row names predicates, of which no column below holds any. None if it only might."""
    header = top_row(table)
    cells = columns.sampled(table, header.line, len(header.cells))
    row_count = len(cells[0])
    if not row_count or len(header.cells) < 2 or _recurs(table, header):
        return False
    subject = columns.subject_of(header.cells, cells)
    others = columns.beside_subject(header.cells, cells, subject)
    subject_heading = header.cells[subject]
    headings = [subject_heading] + [header.cells[column.at] for column in others if column.role != Role.ID]
    if max(map(len, headings)) > columns.LONGEST_NAME or _starts_with_values(headings):
        return False
    if any(_PREDICATE_COLUMN.search(plain_name(name)) for name in headings):
        return False

    distinct_share = len(set(cells[subject])) / row_count
    is_named = columns.is_subject(subject_heading) or columns.is_synonym(subject_heading)
    known_headings = sum(map(columns.is_known, headings))
    if len(headings) < len(PARTS):
        if columns.is_thing(subject_heading):
            return bool(header_of(table))
        return is_named or known_headings > 0
    if len(header.cells) > len(PARTS):
        return is_named or (distinct_share > 0.9 and (len(headings) > len(PARTS) or subject > 0))

    # Three columns may as well be triples, so they need more evidence.
    is_named = is_named and row_count > 1
    if ((table.names or is_named) and distinct_share > 0.7) or known_headings > 1:
        return True
    if is_named or (distinct_share == 1 and row_count >= 8):
        return None
    return False


def reader(table: Table, settings: GraphSettings) -> Wide:
    if settings.kg_columns:
        return reader_with_roles(table, settings, re.split("[,，]", settings.kg_columns))
    header = top_row(table)
    cells = columns.sampled(table, header.line, len(header.cells))
    subject = columns.subject_of(header.cells, cells)
    obsolete = [at for at, name in enumerate(header.cells) if columns.is_obsolete(name)]
    others = columns.beside_subject(header.cells, cells, subject)
    return _with_others(Wide(len(cells), (subject, *obsolete), header.line), others, table, settings)


def reader_with_roles(table: Table, settings: GraphSettings, given: list[str]) -> Wide:
    """The reader for columns whose roles are `given` in order, as --kg-columns gives them.

    A `value` takes its predicate from the header. With none of those, the file needs no header. Any other word but
    `name` or `subject`, `id`, `alias`, `parent` and `skip` is a predicate.
    """
    roles = [role.strip().lower() for role in given]
    top = top_row(table)
    subjects = [at for at, role in enumerate(roles) if role in ("name", "subject")]
    width = max(len(top.cells), table.width)
    needs_header = "value" in roles
    if len(subjects) != 1 or len(roles) > width or (needs_header and len(roles) != len(top.cells)):
        problem = f"has {width} columns, and --kg-columns has {len(roles)} roles."
        ways = [("If each row is an entity", {"kg_columns": example_roles(table)})]
        raise UnclearError(table.path, problem, ways, "One role must be `name` or `subject`.")
    header_line = top.line if needs_header or header_of(table) else 0
    cells = columns.sampled(table, header_line, width)
    others = []
    for at, role in enumerate(roles):
        if role in IGNORED_SPELLINGS or at in subjects:
            continue
        name = top.cells[at] if role == "value" else given[at].strip()
        role_by_name = Role.ALIAS if columns.is_synonym(name) else Role.VALUE
        others.append(columns.column_of(at, name, _ROLES.get(role, role_by_name), cells[at]))
    return _with_others(Wide(width, tuple(subjects), header_line), others, table, settings)


def example_roles(table: Table) -> str:
    """A --kg-columns for a row for each entity. It takes the first row for a header only if that could be one."""
    top = top_row(table)
    if table.names or not (_recurs(table, top) or _starts_with_values(top.cells)):
        cells = columns.sampled(table, top.line, len(top.cells))
        subject = columns.subject_of(top.cells, cells)
        words = {Role.ID: "id", Role.REFERENCE: "parent"}
        others = columns.beside_subject(top.cells, cells, subject)
        roles = {column.at: words.get(column.role, "value") for column in others}
    else:
        cells = columns.sampled(table, 0, len(top.cells))
        worded = [at for at, column in enumerate(cells) if all(column) and not columns.hold_codes(column)]
        subject = max(worded, key=lambda at: len(set(cells[at])), default=0)
        roles = {}
        if columns.hold_codes(cells[0]):
            roles[0] = "id"
        repeating = [at for at in worded if at != subject and len(set(cells[at])) < len(cells[at])]
        if repeating:
            roles[repeating[0]] = "type"
    roles[subject] = "subject" if "value" in roles.values() else "name"
    in_order = [roles.get(at, "skip") for at in range(len(cells))]
    return ",".join(in_order)


def _with_others(subject_reader: Wide, others: list[Column], table: Table, settings: GraphSettings) -> Wide:
    """The reader with its other columns, and with what follows from those."""
    # A list of names takes its file's name for a type, where it has no column of facts, or gaps in its types.
    facts = [column for column in others if column.role == Role.VALUE]
    cells = columns.sampled(table, subject_reader.header_line, subject_reader.width)
    has_only_types = len(facts) == 1 and columns.is_type(facts[0].predicate)
    default_type = ""
    if not facts or (has_only_types and not all(cells[facts[0].at])):
        default_type = file_type(table)

    scope = ""
    if any(map(columns.is_parent, others)) and any(column.role == Role.ID for column in others):
        scope = str(zlib.crc32(repr(table.sample).encode()))
    separated = tuple(column._replace(separator=settings.kg_value_separator) for column in others)
    return replace(subject_reader, others=separated, scope=scope, file_type=default_type)


def _is_heading(cell: str, below: list[str]) -> bool:
    """Whether a cell names its column. A word such as `drug` does only if no cell `below` is such a word too."""
    if columns.is_known(cell):
        return True
    return columns.is_thing(cell) and not any(map(columns.is_thing, set(below)))


def _recurs(table: Table, top: Record) -> bool:
    """Whether a cell of the top row comes again below, other than in a repeated header."""
    below = (row.cells for row in table.sample if row.line > top.line and row.cells != top.cells)
    return any(name and name == cell.strip() for row in below for name, cell in zip(top.cells, row, strict=False))


def _starts_with_ids(cells: list[str]) -> bool:
    """Whether either of the first two cells is an id. A number isn't counted, nor is `Q1`, which may head a column."""
    ids = [cell for cell in cells[:2] if re.fullmatch(names.ID, cell)]
    return any(not cell.isdecimal() and not re.fullmatch(r"[QPL]\d", cell) for cell in ids)


def _starts_with_values(cells: list[str]) -> bool:
    """Whether either of the first two cells is an id or a number, which shows that they are no header."""
    return _starts_with_ids(cells) or any(map(NUMBER.fullmatch, cells[:2]))


# GeoNames' dumps, such as cities15000.txt, have no header.
_GEONAMES_WIDTH = 19
_GEONAMES_ROW = re.compile(r"\d+\t[^\t]+\t[^\t]*\t[^\t]*(\t-?\d[\d.,]*){2}\t[A-Z]?\t[A-Z\d]*\t[A-Z]{0,2}(\t.*)?")
_GEONAMES_COLUMNS = (
    Column(0, "geonameid", Role.ID, "none"),
    Column(2, "asciiname", Role.ALIAS, "none"),
    Column(3, "alternatenames", Role.ALIAS, ","),
    Column(6, "class", separator="none"),
    Column(7, "type", separator="none"),
    Column(8, "country", separator="none"),
)


def is_geonames(table: Table) -> bool:
    return table.width == _GEONAMES_WIDTH and 2 * len(_lines_of_places(table)) > len(table.sample)


def geonames_reader(table: Table, settings: GraphSettings) -> Wide:
    header_line = min(_lines_of_places(table), default=1) - 1  # Any rows above the first place are a title or a header.
    return Wide(_GEONAMES_WIDTH, (1,), header_line, others=_GEONAMES_COLUMNS)


def _lines_of_places(table: Table) -> list[int]:
    return [record.line for record in table.sample if _GEONAMES_ROW.fullmatch("\t".join(map(str.strip, record.cells)))]
