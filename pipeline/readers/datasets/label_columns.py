"""Labels that take several columns: one for each label, numbered ones, or as many as a row needs."""

import re

from pipeline.readers.datasets.labels import NO, YES
from pipeline.readers.headers import NUMBER, plain_name

_NUMBERED = re.compile(r"(label|tag|class|category|topic|intent|标签|类别|分类)s?\d+")


def is_numbered(name: str) -> bool:
    return bool(_NUMBERED.fullmatch(plain_name(name)))


def by_header(names: tuple[str, ...], values: list[list[str]], free: list[int]) -> list[int]:
    """Those of the `free` columns that together hold a row's labels, if there are several."""
    numbered = [index for index in free if is_numbered(names[index])]
    hot = [index for index in free if {value.lower() for value in values[index]} <= YES | NO]
    found = numbered if len(numbered) > 1 else hot
    return found if sum(bool(values[index]) for index in found) > 1 else []


def ragged_width(rows: list[list[str]]) -> int | None:
    """The width of the rows with one label, if the others go on with more cells of the same kind."""
    if len(set(map(len, rows))) < 2 and all(row[-1] for row in rows):
        return None
    rows = [row[: max((at for at, cell in enumerate(row, 1) if cell.strip()))] for row in rows if "".join(row).strip()]
    width = min((len(row) for row in rows if len(row) > 1), default=0)
    longer = [row for row in rows if len(row) > width > 0]
    usual = [row[width - 1] for row in rows if len(row) == width]
    more = [cell for row in longer for cell in row[width:]]
    known = {*usual, *more}
    # A comma in a text also makes a row longer, but then what stands in the label's place is no label.
    are_labels = 2 * sum(row[width - 1] in known for row in longer) > len(longer)
    firsts = {row[width - 1] for row in rows if len(row) >= width > 0}
    recur = 2 * sum(cell in firsts for cell in more) > len(more) and len(firsts) < 0.75 * len(rows)
    is_stray = len(longer) < 0.01 * len(rows) or (len(longer) < 3 and all(map(NUMBER.fullmatch, more)))
    return width if are_labels and recur and not is_stray else None
