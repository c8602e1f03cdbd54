"""Tables for people, in which a user's text never becomes a formula."""

import codecs
import csv
import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

from kg.errors import InputError
from kg.support import console
from pipeline.readers.datasets.predictions import FORMULA

Rows = Iterable[Sequence[Any]]
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LIKE_AN_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # In a workbook, _x0041_ stands for A, and _x005F_ for _.
_SHEET_ROWS, _CELL_CHARACTERS = 1 << 20, 32_767


def write_delimited(file: IO[bytes], rows: Rows, separator: str = ",") -> None:
    """With the BOM by which Excel knows UTF-8, and an apostrophe before what it would take for a formula."""
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file, "replace"), delimiter=separator)
    for row in rows:
        writer.writerow(f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row)


def write_workbook(file: IO[bytes], rows: Rows) -> None:
    import openpyxl

    book, shortened = openpyxl.Workbook(write_only=True), 0
    sheet = book.create_sheet("predictions")
    sheet.freeze_panes = "A2"

    def as_text(text: str) -> Any:
        nonlocal shortened
        units = _LIKE_AN_ESCAPE.sub("_x005F_", _NOT_IN_XML.sub("\ufffd", text)).encode(
            "utf-16-le"
        )  # Excel counts an emoji as two characters.
        shortened += len(units) > 2 * _CELL_CHARACTERS
        cell = openpyxl.cell.WriteOnlyCell(sheet, units[: 2 * _CELL_CHARACTERS].decode("utf-16-le", "ignore"))
        cell.data_type = "s"
        return cell

    try:
        for count, row in enumerate(rows, 1):
            if count > _SHEET_ROWS:
                raise InputError(f"A sheet holds only {_SHEET_ROWS:,} rows.\nName a .csv or a .parquet file.")
            sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    finally:
        book.save(file)  # Which also removes its temporary file.
    if shortened:
        console.warn(
            f"{shortened:,} cells were cut at a sheet's limit of {_CELL_CHARACTERS:,} characters, where an emoji "
            "counts as two.\nA .parquet or .jsonl file holds them whole."
        )


def facts_text(facts: list[dict[str, Any]]) -> str:
    return "; ".join(f"{fact['subject']} {fact['predicate']} {fact['object']}" for fact in facts)
