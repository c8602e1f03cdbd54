"""The several values that one cell of a table may hold."""

import re

from pipeline.readers.datasets import values
from pipeline.readers.formats.json_records import to_cell

_MONTH = r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
# Commas that separate nothing: April 1, 1976; Monday, 3 May; 1,200; N,N-dimethyl; Acme, Inc.
_INNER_COMMAS = (
    rf"{_MONTH}(?: \d\d?(?:st|nd|rd|th)?)?, ?\d{{4}}\b",
    rf"\b[A-Z][a-z]{{2,5}}day, (?=\d|{_MONTH} \d)",
    r"(?<=\d),(?=\d)",
    r"(?:(?<=\b[A-Z\d])|(?<=')),(?=(?:[A-Z\d]'*,){0,8}[A-Z\d]'*-)",
    r", (?:Inc|Ltd|LLC|Jr|Sr|D\.C)\b",
)
_BRACKETS = r"[(（][^()（）]*+[)）]"
_VALUE = {
    (commas, is_list): re.compile(
        "(?:" + "|".join([*_INNER_COMMAS, *[_BRACKETS] * is_list, f"[^、;；，\\n{',' * commas}]"]) + ")++"
    )
    for commas in (False, True)
    for is_list in (False, True)
}
_LONGEST_VALUE = 60  # In bytes: 20 Chinese characters. A cell with a longer part is prose.


def values_in(cell: str, separator: str | None = None, commas: bool = True, is_list: bool = False) -> list[str]:
    """A list is split, and so is a cell at `separator`, which may be `none`.

    Without one, a cell with a bar is split only there. Any other is split at semicolons, line ends and commas, but
    ASCII commas only with `commas`, and not if it reads as prose, unless its column `is_list` of names or ids.
    """
    parsed = values.parse(cell)
    if isinstance(parsed, dict) and is_list and len(parsed) == 1:  # MongoDB's {"$oid": …}.
        parsed = list(parsed.values())
    if isinstance(parsed, list):
        texts = (item if isinstance(item, str) else to_cell(item) for item in parsed)
        parts = [text.encode(errors="replace").decode() for text in texts]
    elif separator:
        parts = [cell] if separator == "none" else cell.split(separator)
    elif "|" in cell:
        parts = cell.split("|")
    elif len(parts := _VALUE[commas, is_list].findall(cell)) > 1 and not is_list:
        is_prose = re.search(r"[。！？]|\w\w[.!?]$", cell) or max(len(part.encode()) for part in parts) > _LONGEST_VALUE
        cuts_brackets = any(len(re.findall(r"[(（{]", part)) != len(re.findall(r"[)）}]", part)) for part in parts)
        parts = [cell] if is_prose or cuts_brackets else parts
    return [part.strip() for part in parts if part.strip()]
