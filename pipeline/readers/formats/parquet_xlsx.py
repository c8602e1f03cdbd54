"""Parquet and xlsx. They can't be cut as bytes, so their rows are streamed into Arrow pieces of records."""

import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from kg.errors import InputError
from pipeline.readers.formats import archives, syntax
from pipeline.readers.formats.encodings import TextFile
from pipeline.readers.formats.json_records import as_cells, to_cell
from pipeline.readers.formats.syntax import CELLS, ParsedRows, Syntax, checked_records
from pipeline.storage import fs
from pipeline.support import console

_BATCH_ROWS = 1024
_TOP_ROWS = 30  # A workbook's sheet is chosen by so many of its rows.
# A user sees some cells otherwise than calamine gives them: `12.5%` and `007` by their number formats, and `#N/A`.
_PERCENT_FORMAT = re.compile(r"[#,]*0+(?:\.(0+))?%")
_PADDED_FORMAT = re.compile("00+")
# What shows that a workbook has such cells, by the start of the name of the member that it is found in.
_SIGNS_OF_FORMATTING = {
    "xl/styles": rb'<xf [^>]*numFmtId="(9|10)"|formatCode="(00+|[#,0.]+%)"',
    "xl/worksheets/": rb' t="e"',
}


@dataclass(frozen=True)
class Sheet(Syntax):
    """A table whose pieces are Arrow streams of `line` (the row's number) and `cells`. `name` is None for Parquet.

    A workbook's percentages are rounded as they are shown, unless they must be `exact`.
    """

    name: str | None = None
    exact: bool = False

    def describe(self) -> str:
        if self.name is None:
            return "Parquet"
        return f"xlsx, sheet {self.name}"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        table = pa.ipc.open_stream(data).read_all()
        cells = table["cells"].combine_chunks()
        raw = pc.binary_join(cells, "\t").view(pa.binary())
        return checked_records(ParsedRows(source, [cells], table["line"].to_numpy(), raw))

    def batches(self, path: str, text: TextFile | None) -> Iterator[pa.RecordBatch]:
        """All the file's records. Any other syntax that can't be cut as bytes overrides this."""
        if self.name is None:
            return _parquet_batches(path)
        return _sheet_batches(path, self.name, self.exact)

    def pieces(self, path: str, text: TextFile | None, size: int) -> Iterator[bytes]:
        """The records as Arrow streams of about `size` bytes."""
        held: list[pa.RecordBatch] = []
        for batch in self.batches(path, text):
            rows_per_piece = max(1, len(batch) * size // batch.nbytes)
            for start in range(0, len(batch), rows_per_piece):
                held.append(batch[start : start + rows_per_piece])
                if sum(part.nbytes for part in held) >= size:
                    yield _serialise(held)
                    held = []
        if held:
            yield _serialise(held)


def numbered_batches(
    records: Iterator[Any], cells_of: Callable[[list[Any]], list[Any]] = list
) -> Iterator[pa.RecordBatch]:
    """`Sheet.batches` for records that have no line of their own. Each one's line is its number, from 1.

    `cells_of` turns a batch of records into a list of cells for each, if they are not that already.
    """
    for first in count(1, _BATCH_ROWS):
        batch = list(islice(records, _BATCH_ROWS))
        if not batch:
            return
        cells = pa.array(cells_of(batch), CELLS)
        yield pa.record_batch({"line": range(first, first + len(batch)), "cells": cells})


def _serialise(batches: list[pa.RecordBatch]) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema) as writer:
        writer.write_table(pa.Table.from_batches(batches))
    return sink.getvalue().to_pybytes()


@contextmanager
def _opened(path: str, kind: str) -> Iterator[pa.NativeFile]:
    """The open file. Whatever error a library raises while reading it is reported as damage."""
    with fs.open_file(path) as file, archives.reporting_damage(path, kind, (Exception,)):
        yield file


def parquet_names(path: str) -> tuple[str, ...]:
    with _opened(path, "Parquet") as file:
        return tuple(pq.ParquetFile(file).schema_arrow.names)


def _parquet_batches(path: str) -> Iterator[pa.RecordBatch]:
    with _opened(path, "Parquet") as file:
        parquet = pq.ParquetFile(file, buffer_size=1 << 20)
        features = _label_features(parquet.schema_arrow)
        line = 1
        for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
            rows = len(batch)
            width = batch.num_columns
            if rows and width:
                columns = [_as_strings(*pair) for pair in zip(batch.columns, features, strict=True)]
                row_order = np.arange(rows * width).reshape(width, rows).T.ravel()
                values = pa.concat_arrays(columns).take(row_order)
                offsets = np.arange(0, rows * width + 1, width, dtype=np.int32)
                cells = pa.ListArray.from_arrays(offsets, values)
                yield pa.record_batch({"line": np.arange(line, line + rows), "cells": cells})
            line += rows


def _as_strings(column: pa.Array, label_feature: Any) -> pa.Array:
    if label_feature:
        named = (_with_label_names(value, label_feature) for value in column.to_pylist())
        return pa.array(as_cells(named), pa.string())
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(column, pa.ExtensionArray):  # pandas' intervals are of this kind.
        column = column.storage
    if pa.types.is_nested(column.type):
        return pa.array([to_cell(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_floating(column.type):  # pandas writes a missing label as NaN.
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(options=pc.CastOptions(pa.string(), allow_invalid_utf8=True)).fill_null("")


def _label_features(schema: pa.Schema) -> list[Any]:
    """For each column, the description that Hugging Face's `datasets` keeps of it, if that names numbered labels."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        of_labels = {name: features[name] for name in schema.names if '"ClassLabel"' in json.dumps(features.get(name))}
    except (ValueError, LookupError, TypeError):
        of_labels = {}
    return [of_labels.get(name) for name in schema.names]


def _with_label_names(value: Any, feature: Any) -> Any:
    """The value with names for its labels' numbers. -1 stands for no label, and so does a list of nothing else."""
    if isinstance(feature, list) and feature:
        feature = {"feature": feature[0]}
    if not isinstance(feature, dict):
        return value
    inner = feature.get("feature", feature)
    if isinstance(value, list):
        items = [_with_label_names(item, inner) for item in value]
        if items and all(item is None for item in items):
            return None
        return items
    if isinstance(value, dict):
        return {key: _with_label_names(item, inner.get(key)) for key, item in value.items()}
    if isinstance(value, int) and feature.get("_type") == "ClassLabel":
        if value < 0:
            return None
        if value < len(feature.get("names", ())):
            return feature["names"][value]
    return value


def choose_sheet(path: str, wanted: str | None) -> tuple[str, list[str]]:
    """The sheet to read (by default the first that holds a table), and the other sheets that hold anything."""
    with _opened(path, "xlsx") as file:
        book = _open_workbook(path, file)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        top_rows = {name: _top_rows(path, book, name) for name in names if wanted in (None, name)}
    if wanted is not None and wanted not in names:
        raise InputError(f"{path} has no sheet named {wanted} (found: {console.listed(names)}).\nName one of those.")
    longest = max(top_rows, key=lambda name: len(top_rows[name]), default="")
    chosen = next((name for name, rows in top_rows.items() if _is_table(rows)), longest)
    others = [name for name, rows in top_rows.items() if rows and name != chosen]
    return chosen, others


def _is_table(rows: list[list[str]]) -> bool:
    """Whether several of the rows have several cells that aren't empty."""
    wide_rows = [row for row in rows if sum(map(bool, row)) > 1]
    return len(wide_rows) > 1


def _open_workbook(path: str, file: pa.NativeFile) -> CalamineWorkbook:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > syntax.WORKBOOK_BYTES:
            raise InputError(f"{path} unpacks to more than the limit for a workbook.\nSave it as CSV, which has none.")
    file.seek(0)
    return CalamineWorkbook.from_filelike(file)


def _top_rows(path: str, book: CalamineWorkbook, name: str) -> list[list[str]]:
    try:
        rows = _sheet_rows(book, name, shown=iter(()))
        return [cells for _, cells in islice(rows, _TOP_ROWS)]
    except CalamineError as error:
        if "Cell limit exceeded" not in str(error):
            raise
        raise InputError(
            f"{path}: the cells of the sheet {name} lie too far apart ({error}).\n"
            "Look for a stray cell far from the table: Ctrl+End goes to the last. Delete its row and its column."
        ) from error


def _sheet_batches(path: str, name: str, exact: bool) -> Iterator[pa.RecordBatch]:
    with _opened(path, "xlsx") as file:
        book = _open_workbook(path, file)
        rows = _sheet_rows(book, name, _shown_cells(file, name, exact))
        width = 0
        while batch := list(islice(rows, _BATCH_ROWS)):
            lines = [line for line, _ in batch]
            width = max(width, *(len(cells) for _, cells in batch))
            padded = [cells + [""] * (width - len(cells)) for _, cells in batch]
            yield pa.record_batch({"line": lines, "cells": pa.array(padded, CELLS)})


def _sheet_rows(book: CalamineWorkbook, name: str, shown: Iterator[dict[int, str]]) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each row that holds anything. `shown` is from `_shown_cells`, and may be empty."""
    rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    for line, row in enumerate(rows, 1):
        shown_texts = next(shown, None)
        if shown_texts:
            row = [shown_texts.get(place, value) for place, value in enumerate(row)]
        while row and row[-1] == "":
            row.pop()
        if row:
            yield line, list(map(_sheet_cell, row))


def _sheet_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bool):
        return to_cell(value)
    return str(value)


def _shown_cells(file: pa.NativeFile, sheet: str, exact: bool) -> Iterator[dict[int, str]]:
    """For each row, the texts of the cells that aren't shown as their values, by column.

    Only a workbook that has such cells is read again by openpyxl, which is far slower.
    """
    if not _has_formatting(file):
        return
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # It warns of features that it would not write back.
        rows = openpyxl.load_workbook(file, read_only=True, data_only=True)[sheet]
    rows.reset_dimensions()
    for row in rows.iter_rows():
        texts = [_shown_text(cell, exact) for cell in row]
        yield {place: text for place, text in enumerate(texts) if text}


def _has_formatting(file: pa.NativeFile) -> bool:
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            for name_start, sign in _SIGNS_OF_FORMATTING.items():
                if name.startswith(name_start) and re.search(sign, archive.read(name)):
                    return True
    return False


def _shown_text(cell: Any, exact: bool) -> str | None:
    """What a user sees in one of openpyxl's cells, or None if calamine's value will do."""
    if cell.data_type == "e":  # The cell holds an error, such as #N/A.
        return cell.value
    if cell.data_type != "n" or cell.value is None:
        return None
    percent = _PERCENT_FORMAT.fullmatch(cell.number_format)
    if percent and not exact:
        decimals = len(percent[1] or "")
        return f"{cell.value:.{decimals}%}"
    if _PADDED_FORMAT.fullmatch(cell.number_format):
        digits = len(cell.number_format)
        return f"{cell.value:0{digits}.0f}"
    return None
