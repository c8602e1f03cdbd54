"""Parquet and xlsx. They can't be cut as bytes, so their rows are streamed into Arrow pieces of records.

The cells of a workbook that a user sees otherwise than calamine gives them: `007`, `12.5%` and `#N/A`.

The names of numbered labels, which Hugging Face's `datasets` keeps in a table's metadata.
"""

import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from kg.errors import InputError
from pipeline.readers.formats import archives, syntax
from pipeline.readers.formats.encodings import TextFile
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import CELLS, ParsedRows, Syntax, checked
from pipeline.storage import fs
from pipeline.support import console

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


def features_of(schema: pa.Schema) -> list[Any]:
    """For each column, its description if that holds a ClassLabel; else None."""
    with suppress(ValueError, LookupError, TypeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return [features[name] if '"ClassLabel"' in json.dumps(features.get(name)) else None for name in schema.names]
    return [None] * len(schema)


def with_label_names(value: Any, feature: Any) -> Any:
    """-1 stands for no label, and so does a list of nothing else."""
    if isinstance(feature, list) and feature:
        feature = {"feature": feature[0]}
    if not isinstance(feature, dict):
        return value
    if isinstance(value, list):
        items = [with_label_names(item, feature.get("feature", feature)) for item in value]
        return None if items and set(map(type, items)) == {type(None)} else items
    if isinstance(value, dict):
        return {key: with_label_names(item, feature.get("feature", feature).get(key)) for key, item in value.items()}
    if isinstance(value, int) and feature.get("_type") == "ClassLabel":
        return None if value < 0 else feature["names"][value] if value < len(feature.get("names", ())) else value
    return value


_BATCH_ROWS = 1024


@dataclass(frozen=True)
class Sheet(Syntax):
    """Pieces are Arrow streams of `line` (the row's number) and `cells`. `name` is None for Parquet.

    A workbook's percentages are rounded as they are shown, unless they must be `exact`.
    """

    name: str | None = None
    exact: bool = False

    def describe(self) -> str:
        return "Parquet" if self.name is None else f"xlsx, sheet {self.name}"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        table = pa.ipc.open_stream(data).read_all()
        cells = table["cells"].combine_chunks()
        raw = pc.binary_join(cells, "\t").view(pa.binary())
        return checked(ParsedRows(source, [cells], table["line"].to_numpy(), raw))

    def batches(self, path: str, text: TextFile | None) -> Iterator[pa.RecordBatch]:
        return _parquet_batches(path) if self.name is None else _sheet_batches(path, self.name, self.exact)

    def pieces(self, path: str, text: TextFile | None, size: int) -> Iterator[bytes]:
        held: list[pa.RecordBatch] = []
        for batch in self.batches(path, text):
            for part in range(0, len(batch), step := max(1, len(batch) * size // batch.nbytes)):
                held.append(batch[part : part + step])
                if sum(each.nbytes for each in held) >= size:
                    yield _serialise(held)
                    held = []
        if held:
            yield _serialise(held)


def parquet_names(path: str) -> tuple[str, ...]:
    with fs.open_file(path) as file, archives.reporting_damage(path, "Parquet", (Exception,)):
        return tuple(pq.ParquetFile(file).schema_arrow.names)


def choose_sheet(path: str, wanted: str | None) -> tuple[str, list[str]]:
    """The sheet to read (by default the first that holds a table), and the other sheets that hold anything."""
    with fs.open_file(path) as file, archives.reporting_damage(path, "xlsx", (Exception,)):
        book = _open(path, file)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        tops = {name: _top_rows(path, book, name) if wanted in (None, name) else [] for name in names}
    if wanted is not None and wanted not in tops:
        raise InputError(
            f"{path} has no sheet named {wanted} (found: {console.listed(list(tops))}).\nName one of those."
        )
    tables = [name for name, rows in tops.items() if sum(sum(map(bool, row)) > 1 for row in rows) > 1]
    chosen = wanted or (tables[0] if tables else max(tops, key=lambda name: len(tops[name]), default=""))
    return chosen, [name for name, rows in tops.items() if rows and name != chosen]


def _top_rows(path: str, book: CalamineWorkbook, name: str) -> list[list[str]]:
    try:
        return [row for _, row in islice(_sheet_rows(book, name), 30)]
    except CalamineError as error:
        if "Cell limit exceeded" not in str(error):
            raise
        raise InputError(
            f"{path}: the cells of the sheet {name} lie too far apart ({error}).\n"
            "Look for a stray cell far from the table: Ctrl+End goes to the last. Delete its row and its column."
        ) from error


def _serialise(batches: list[pa.RecordBatch]) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema) as writer:
        writer.write_table(pa.Table.from_batches(batches))
    return sink.getvalue().to_pybytes()


def _parquet_batches(path: str) -> Iterator[pa.RecordBatch]:
    with fs.open_file(path) as file, archives.reporting_damage(path, "Parquet", (Exception,)):
        line, parquet = 1, pq.ParquetFile(file, buffer_size=1 << 20)
        features = features_of(parquet.schema_arrow)
        for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
            rows, width = len(batch), batch.num_columns
            if rows and width:
                by_row = np.arange(rows * width).reshape(width, rows).T.ravel()
                columns = [_strings(*pair) for pair in zip(batch.columns, features, strict=True)]
                values = pa.concat_arrays(columns).take(by_row)
                cells = pa.ListArray.from_arrays(np.arange(0, rows * width + 1, width, dtype=np.int32), values)
                yield pa.record_batch({"line": np.arange(line, line + rows), "cells": cells})
            line += rows


def _strings(column: pa.Array, feature: Any) -> pa.Array:
    if feature:
        named = (with_label_names(value, feature) for value in column.to_pylist())
        return pa.array([value if isinstance(value, str) else to_cell(value) for value in named], pa.string())
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(column, pa.ExtensionArray):  # Such as pandas' intervals.
        column = column.storage
    if pa.types.is_nested(column.type):
        return pa.array([to_cell(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_floating(column.type):  # pandas writes a missing label as NaN.
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(options=pc.CastOptions(pa.string(), allow_invalid_utf8=True)).fill_null("")


def _open(path: str, file: pa.NativeFile) -> CalamineWorkbook:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > syntax.WORKBOOK_BYTES:
            raise InputError(f"{path} unpacks to more than the limit for a workbook.\nSave it as CSV, which has none.")
    file.seek(0)
    return CalamineWorkbook.from_filelike(file)


def _sheet_rows(
    book: CalamineWorkbook, name: str, shown: Iterator[dict[int, str]] | None = None
) -> Iterator[tuple[int, list[str]]]:
    """`shown` has, for each row, the cells that aren't shown as their values."""
    for line, row in enumerate(book.get_sheet_by_name(name).to_python(skip_empty_area=False), 1):
        if spellings := next(shown, None) if shown else None:
            row = [spellings.get(place, value) for place, value in enumerate(row)]
        while row and row[-1] == "":
            row.pop()
        if row:
            yield line, list(map(_sheet_cell, row))


def _sheet_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return to_cell(value) if isinstance(value, bool) else str(value)


def _sheet_batches(path: str, name: str, exact: bool) -> Iterator[pa.RecordBatch]:
    with fs.open_file(path) as file, archives.reporting_damage(path, "xlsx", (Exception,)):
        rows, width = _sheet_rows(_open(path, file), name, shown_cells(file, name, exact)), 0
        while batch := list(islice(rows, _BATCH_ROWS)):
            width = max(width, *(len(cells) for _, cells in batch))
            padded = [cells + [""] * (width - len(cells)) for _, cells in batch]
            yield pa.record_batch({"line": [line for line, _ in batch], "cells": pa.array(padded, CELLS)})
