"""Finding a table's header, below any title rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

from kg.errors import InputError
from pipeline.readers.tables import Record, Table

IGNORED = "-"
NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")
# As `plain_name` spells them: columns that identify a row, and those that only count the rows.
IDS = ("id", "guid", "uid", "uuid", "pairid", "编号", "编码")
ROW_NUMBERS = ("idx", "序号", "index", "no")
_MOST_TITLE_ROWS = 20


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
        if not is_header(cells) or any(map(NUMBER.fullmatch, cells)) or (len(cells) == 1 < filled_width(table)):
            continue
        below = [row for row in sample[index + 1 :] if row.cells != record.cells]
        seen = {pair for row in below for pair in enumerate(row.cells) if pair[1].strip()}
        above = [row for row in sample[:index] if sum(bool(cell.strip()) for cell in row.cells) >= len(cells)]
        if all(seen.isdisjoint(enumerate(row.cells)) for row in above):
            return Record(record.line, cells)
    return None


def top_row(table: Table) -> Record:
    """The first row that is not a title above the table, whether it is a header or not."""
    if table.names:
        return Record(0, list(table.names))
    filled = [sum(bool(cell.strip()) for cell in record.cells) for record in table.sample]
    least = max(min(2, max(filled)), max(filled) / 2)
    record = next(row for row, count in zip(table.sample, filled, strict=True) if count >= least)
    return Record(record.line, [cell.strip() for cell in record.cells])


def unlike_the_rest(table: Table, is_name: Callable[[str], bool]) -> Record | None:
    """The first whole row, if it has a known name, or its values show it to be a header."""
    (line, cells), *below = (record for record in table.sample if len(record.cells) == table.width)
    cells, rows = [cell.strip() for cell in cells[: filled_width(table)]], [record.cells for record in below]
    columns = [[row[at].strip() for row in rows if row[at].strip()] for at in range(len(cells))]
    pairs = list(zip(cells, columns, strict=True))
    if any(NUMBER.fullmatch(cell) or len(cell) > 40 or cell in column for cell, column in pairs):
        return None
    above_numbers = any(cell and len(column) > 1 and all(map(NUMBER.fullmatch, column)) for cell, column in pairs)
    # A few labels that all recur, and none of them in this row, whose cells are all short words.
    above_labels = any(len(column) > 5 and min(Counter(column).values()) > 2 for column in columns)
    are_words = len(cells) > 1 and all(re.fullmatch(r"[A-Za-z][\w ]{0,19}|\w{1,4}", cell) for cell in cells)
    return Record(line, cells) if any(map(is_name, cells)) or above_numbers or (above_labels and are_words) else None


def filled_width(table: Table) -> int:
    """The table's width without the columns at its end that are always blank."""
    rows = [record.cells for record in table.sample if len(record.cells) == table.width]
    return max((index + 1 for index in range(table.width) if any(row[index].strip() for row in rows)), default=1)


def parse_roles(flag: str, value: str, roles: dict[str, str], repeatable: str = IGNORED) -> list[str]:
    """The roles that a flag lists by position. `roles` maps what a user may write to the role."""
    names = [name.strip().lower() or IGNORED for name in value.split(",")]
    for name in names:
        if name not in roles and name not in (IGNORED, "_", "skip", "ignore"):
            raise InputError(f"{flag} has the unknown role {name!r}.\nUse {', '.join(roles)}, or skip.")
    found = [roles.get(name, IGNORED) for name in names]
    for role in found:
        if role not in (IGNORED, repeatable) and found.count(role) > 1:
            raise InputError(f"{flag} names {role} twice.\nGive each role once, and skip for a column to leave out.")
    return found
