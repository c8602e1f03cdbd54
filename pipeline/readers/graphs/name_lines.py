"""Two general forms of term list, which become a table with a row for each entity.

A line may hold several names, maybe after its ids. And a table may have a row for each name, with its entity's id.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from pipeline.readers.formats.json_records import JsonLines, to_cell
from pipeline.readers.graphs import columns, wide
from pipeline.readers.graphs.columns import Column
from pipeline.readers.graphs.json_lists import JsonObject
from pipeline.readers.graphs.reader import Role
from pipeline.readers.headers import filled_width
from pipeline.readers.tables import GatheredRecord, Table
from pipeline.settings import GraphSettings

_CODE = r"[A-Za-z:_.]*\d[\w:.]*"
# Ids, and a sign that no name has there. In the Cilin thesaurus, # says that the words are only related.
_WITH_IDS = re.compile(rf"(?P<ids>{_CODE}(?:\|{_CODE})*)(?P<sign>\|\|| - |[=#@] )(?P<names>.+)", re.ASCII)
_BETWEEN_SYNONYMS = re.compile(r"\s*(?:[|;；，、\t]|,(?!\d))\s*")
_MAPS_TO = " => "  # In Solr's and Elasticsearch's synonyms, the names before it stand for those after it.
_BELOW = " > "
_MOST = 0.8
_NAMES = ("name", "ids", "synonyms", "parent")


def _lines(table: Table) -> list[str]:
    """The first lines that are no comments; none if it is JSON, or has a header."""
    if (
        table.names
        or isinstance(table.syntax, JsonLines | JsonObject)
        or (filled_width(table) > 1 and wide.header_of(table))
    ):
        return []
    lines = [_line_of(record.cells, table) for record in table.sample]
    return [line for line in lines if not line.startswith("#")]


def _line_of(cells: list[str], table: Table) -> str:
    separator = getattr(table.syntax, "separator", "\t")
    return separator.join(cells).strip().rstrip(separator)


def fits(table: Table) -> bool:
    """Whether most lines have ids before their names, or list a varying number of names of which none recurs."""
    lines = _lines(table)
    if len(lines) < 2:
        return False
    if sum(bool(_WITH_IDS.fullmatch(line)) or _BELOW in line for line in lines) >= _MOST * len(lines):
        return True
    lists = [_BETWEEN_SYNONYMS.split(line.replace(_MAPS_TO, "|")) for line in lines]
    several = [names for names in lists if len(names) > 1]
    are_triples = sum(line.count("\t") == 2 for line in lines) > _MOST * len(lines)
    if are_triples or len(several) < _MOST * len(lines):
        return False
    if any(_MAPS_TO in line for line in lines):
        return True
    usual_length = Counter(map(len, several)).most_common(1)[0][1]
    later = [name for names in several for name in names[1:]]
    is_inverted = ", " in "".join(lines) and sum(name[:1].isupper() for name in later) > len(later) / 2  # "Fever, Fen"
    numbers = sum(bool(re.fullmatch(r"[-+.\d]*", name)) for name in later)
    are_names = len(set(later)) > _MOST * len(later) and 2 * numbers < len(several)
    are_distinct = len({names[0] for names in several}) > _MOST * len(several)
    return usual_length <= _MOST * len(several) and are_names and are_distinct and not is_inverted


def as_table(table: Table) -> Table:
    lines = _lines(table)
    codes = sum(bool(re.fullmatch(_CODE, _BETWEEN_SYNONYMS.split(line)[0], re.ASCII)) for line in lines)
    has_ids_first = codes > _MOST * len(lines)  # In a list of names, a few may look like codes, as B12 does.

    def rows() -> Iterator[GatheredRecord]:
        for number, cells, fault in table.records():
            line = _line_of(cells, table)
            if fault:
                yield number, cells, fault
            elif line and not line.startswith("#"):
                yield from ((number, entity, "") for entity in _entities_in(line, has_ids_first))

    return table.gathered("several names in a line", _NAMES, rows)


def _entities_in(line: str, has_id_first: bool) -> Iterator[list[str]]:
    match = _WITH_IDS.fullmatch(line)
    ids, sign, written = match.group("ids", "sign", "names") if match else ("", "", line)
    *above, written = written.split(_BELOW)
    if sign == "# ":
        yield from ([name, "", "", ""] for name in written.split())
        return
    others, _, meant = written.rpartition(_MAPS_TO)
    if sign in ("= ", "@ "):
        names = written.split()
    elif sign or above:
        names = [written]
    else:
        names = _BETWEEN_SYNONYMS.split(meant) + _BETWEEN_SYNONYMS.split(others)
        if has_id_first:
            ids, *names = names
    yield [names[0], ids, to_cell(names[1:]), above[-1] if above else ""]


def reader(table: Table, settings: GraphSettings) -> wide.Wide:
    others = (Column(1, "ids", Role.ID, "|"), Column(2, "synonyms", Role.ALIAS), Column(3, "parent", separator="none"))
    return wide.Wide(len(_NAMES), (0,), file_type=wide.file_type(table), others=others)


def grouped_by_id(table: Table, entities: wide.Wide) -> tuple[Table, wide.Wide]:
    """If the table has a row for each name, one in which an id's later names are aliases of its first; and its reader.

    A column that differs between the rows of one id is about the names, and gives the entity no fact.
    """
    id_at = next((column.at for column in entities.others if column.role == Role.ID), None)
    if id_at is None:
        return table, entities
    name_at = entities.columns[0]
    cells = columns.sampled(table, entities.header_line, entities.width)
    filled = [row for row, id_ in enumerate(cells[id_at]) if id_ and not wide.NO_VALUE.fullmatch(id_)]

    def later_values(at: int) -> int:
        """How many more values the column has than one for each id."""
        return len({(cells[id_at][row], cells[at][row]) for row in filled}) - len({cells[id_at][row] for row in filled})

    later_names = later_values(name_at)
    if later_names <= len(filled) / 10:
        return table, entities

    def rows() -> Iterator[GatheredRecord]:
        first_names: dict[str, str] = {}
        for line, row, fault in table.records():
            if line <= entities.header_line:
                continue
            if fault or any(row[entities.width :]):
                yield line, row, fault or f"more than {entities.width} cells"
                continue
            row = (row + [""] * entities.width)[: entities.width]
            name = row[name_at]
            id_ = row[id_at].strip()
            if id_ and name.strip() and not wide.NO_VALUE.fullmatch(id_):
                row[name_at] = first_names.setdefault(id_, name)
            yield line, [*row, "" if row[name_at] == name else name], ""

    def is_about_names(column: Column) -> bool:
        is_fact = column.role == Role.VALUE and not columns.is_type(column.predicate)
        return is_fact and 2 * later_values(column.at) >= later_names

    others = [column for column in entities.others if not is_about_names(column)]
    others.append(Column(entities.width, "its other rows", Role.ALIAS, "none"))
    grouped = table.gathered(f"{table.syntax.describe()}, a row for each name", (), rows)
    return grouped, replace(entities, width=entities.width + 1, others=tuple(others))
