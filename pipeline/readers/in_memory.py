"""Tables that a program holds. They are saved as Parquet, so that they are read exactly as a file is."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kg.errors import InputError
from pipeline.readers.datasets.files import inspect_dataset
from pipeline.readers.datasets.rows import read_rows
from pipeline.readers.formats.json_records import to_cell
from pipeline.settings import ReadSettings


def as_table(data: Any) -> pa.Table | None:
    """From a pandas frame, an Arrow table, a `datasets.Dataset`, a dict of columns, or a list of dicts. Else None."""
    if hasattr(data, "features") and hasattr(data, "column_names"):
        if not isinstance(data.column_names, list) or not hasattr(data, "num_rows"):
            raise InputError("A streamed dataset can't be read twice.\nLoad it whole, or save it as Parquet.")
        return data.with_format("arrow")[:].replace_schema_metadata(data.features.arrow_schema.metadata)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return pa.table(data)
    if hasattr(data, "columns") and hasattr(data, "reset_index"):
        data = data.reset_index() if any(data.index.names) and not set(data.index.names) & set(data.columns) else data
    elif hasattr(data, "columns") and hasattr(data, "to_arrow"):  # As polars has.
        return data.to_arrow()
    elif isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        data = {key: [row.get(key) for row in data] for key in dict.fromkeys(key for row in data for key in row)}
    elif not isinstance(data, Mapping):
        return None
    elif any(isinstance(value, str) for value in data.values()):
        return as_table([data])
    try:
        return pa.table([_column(values) for _, values in data.items()], [str(name) for name, _ in data.items()])
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"This is no table: {error}\nGive each column a list of the same length.") from error


def saved(table: pa.Table, folder: str, name: str) -> str:
    if not table.num_rows:
        raise InputError(f"The table given as {name} has no rows.")
    pq.write_table(table, path := str(Path(folder, f"{name}.parquet")))
    return path


def texts_in(table: pa.Table, task: str | None, texts: int | None, columns: str | None) -> list[tuple[str, ...]]:
    """Each row's text or pair, from the columns that the same file's would be."""
    if not table.num_rows:
        return []
    found: list[tuple[str, ...]] = []
    with tempfile.TemporaryDirectory(prefix="cagbert-") as folder:
        [file] = inspect_dataset([saved(table, folder, "table")], ReadSettings(columns=columns), task, texts, False)
        for piece in file.table.pieces(1 << 22):
            rows = read_rows(piece.syntax.parse(piece.data, "table", 1), file.layout, to_predict=True)
            if rows.rejected:
                raise InputError(f"A row of the table can't be read: {rows.rejected[0].describe()}")
            found += zip(
                *(rows.columns[name].to_pylist() for name in ("text_a", "text_b") if name in rows.columns), strict=True
            )
    return found


def _column(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):  # Values of several types, such as 1 beside "a".
        cells = (cell if isinstance(cell, str) else "" if cell != cell else to_cell(cell) for cell in list(values))
        return pa.array([cell.encode(errors="replace") for cell in cells], pa.string())
