"""Finding a table's header, below any title rows, and the roles that a flag gives its columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

from kg.errors import InputError
from pipeline.readers.tables import Record, Table

IGNORED = "-"
IGNORED_SPELLINGS = ("", IGNORED, "_", "skip", "ignore")  # The ways to leave a column out, in a flag's list of roles.
NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")
# As `plain_name` spells them: columns that identify a row, and those that only count the rows.
IDS = ("id", "guid", "uid", "uuid", "pairid", "编号", "编码")
ROW_NUMBERS = ("idx", "序号", "index", "no")
_MOST_TITLE_ROWS = 20
_SHORT_WORD = re.compile(r"[A-Za-z][\w ]{0,19}|\w{1,4}")


def plain_name(name: str) -> str:
    """A column's name without case, width, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:200]).lower())


def find_header(table: Table, is_header: Callable[[list[str]], bool]) -> Record | None:
    """The first record that `is_header` accepts, unless it, or a record above it, looks like the rows below.

    Names that the format itself holds count as a header on line 0.
    """
    sample = table.sample
    if table.names:
        return Record(0, list(table.names))
    for index, record in enumerate(sample[:_MOST_TITLE_ROWS]):
        cells = [cell.strip() for cell in record.cells]
        while not cells[-1]:
            cells.pop()
        if not is_header(cells) or any(map(NUMBER.fullmatch, cells)):
            continue
        if len(cells) == 1 and filled_width(table) > 1:  # It is a title.
            continue
        below = [row for row in sample[index + 1 :] if row.cells != record.cells]
        values_below = {(at, cell) for row in below for at, cell in enumerate(row.cells) if cell.strip()}
        as_wide_above = [row for row in sample[:index] if _filled_count(row) >= len(cells)]
        if all(values_below.isdisjoint(enumerate(row.cells)) for row in as_wide_above):
            return Record(record.line, cells)
    return None


def top_row(table: Table) -> Record:
    """The first row that is not a title above the table, whether it is a header or not."""
    if table.names:
        return Record(0, list(table.names))
    most_filled = max(map(_filled_count, table.sample))
    least_filled = max(min(2, most_filled), most_filled / 2)
    record = next(row for row in table.sample if _filled_count(row) >= least_filled)
    return Record(record.line, [cell.strip() for cell in record.cells])


def header_by_values(table: Table, is_name: Callable[[str], bool]) -> Record | None:
    """The first whole row, if it has a known name, or its values show it to be a header."""
    first, *below = (record for record in table.sample if len(record.cells) == table.width)
    cells = [cell.strip() for cell in first.cells[: filled_width(table)]]
    is_above_numbers = False
    is_above_labels = False
    for at, cell in enumerate(cells):
        column = [row.cells[at].strip() for row in below if row.cells[at].strip()]
        if NUMBER.fullmatch(cell) or len(cell) > 40 or cell in column:
            return None
        if cell and len(column) > 1 and all(map(NUMBER.fullmatch, column)):
            is_above_numbers = True
        if len(column) > 5 and min(Counter(column).values()) > 2:  # It has a few values, which all recur.
            is_above_labels = True
    are_short_words = len(cells) > 1 and all(map(_SHORT_WORD.fullmatch, cells))
    if any(map(is_name, cells)) or is_above_numbers or (is_above_labels and are_short_words):
        return Record(first.line, cells)
    return None


def filled_width(table: Table) -> int:
    """The table's width without the columns at its end that are always blank."""
    rows = [record.cells for record in table.sample if len(record.cells) == table.width]
    for at in reversed(range(table.width)):
        if any(row[at].strip() for row in rows):
            return at + 1
    return 1


def parse_roles(flag: str, value: str, roles: dict[str, str], repeatable: tuple[str, ...] = ()) -> list[str]:
    """The roles that a flag lists by position. `roles` maps what a user may write to the role."""
    names = [name.strip().lower() or IGNORED for name in value.split(",")]
    for name in names:
        if name not in roles and name not in IGNORED_SPELLINGS:
            raise InputError(f"{flag} has the unknown role {name!r}.\nUse {', '.join(roles)}, or skip.")
    found = [roles.get(name, IGNORED) for name in names]
    for role in found:
        if role not in (IGNORED, *repeatable) and found.count(role) > 1:
            raise InputError(f"{flag} names {role} twice.\nGive each role once, and skip for a column to leave out.")
    return found


def _filled_count(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record.cells)
