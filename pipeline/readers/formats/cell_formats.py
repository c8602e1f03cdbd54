"""The cells of a workbook that a user sees otherwise than calamine gives them: `007`, `12.5%` and `#N/A`."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

_PERCENT, _PADDED = re.compile(r"[#,]*0+(?:\.(0+))?%"), re.compile("00+")
_SIGNS = {"xl/styles": rb'<xf [^>]*numFmtId="(9|10)"|formatCode="(00+|[#,0.]+%)"', "xl/worksheets/": rb' t="e"'}


def shown_cells(file: pa.NativeFile, sheet: str, exact: bool) -> Iterator[dict[int, str]]:
    """For each row, by column. Only a workbook that has such cells is read again by openpyxl, which is far slower."""
    with zipfile.ZipFile(file) as archive:
        signs = (
            (name, sign) for name in archive.namelist() for start, sign in _SIGNS.items() if name.startswith(start)
        )
        if not any(re.search(sign, archive.read(name)) for name, sign in signs):
            return
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # Of features that it would not write back.
        rows = openpyxl.load_workbook(file, read_only=True, data_only=True)[sheet]
    rows.reset_dimensions()
    for row in rows.iter_rows():
        yield {place: text for place, cell in enumerate(row) if (text := _shown(cell, exact))}


def _shown(cell: Any, exact: bool) -> str | None:
    if cell.data_type == "e":
        return cell.value
    if cell.data_type != "n" or cell.value is None:
        return None
    if percent := _PERCENT.fullmatch(cell.number_format):
        return None if exact else f"{cell.value:.{len(percent[1] or '')}%}"
    return f"{cell.value:0{len(cell.number_format)}.0f}" if _PADDED.fullmatch(cell.number_format) else None
