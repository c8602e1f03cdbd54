"""Tables that a program holds. They are saved as Parquet, so that they are read exactly as a file is."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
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
    try:
        pq.write_table(table, path := str(Path(folder, f"{name}.parquet")))
    except pa.ArrowException as error:
        raise InputError(f"The table given as {name} can't be read: {error}\nLeave that column out.") from error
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
    """Arrow's own column for plain values of one type. Any other is spelt as a file would have it."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError, ValueError):
        column = pa.array(values, from_pandas=True)
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if not pa.types.is_nested(kind) and not isinstance(kind, pa.BaseExtensionType):
            return column
    if hasattr(values, "cat"):  # Beside a missing value, pandas would respell the interval (0, 2] as (0.0, 2.0].
        categories = [*values.cat.categories, None]
        values = [categories[code] for code in values.cat.codes]
    cells = (cell if isinstance(cell, str) else to_cell(cell) for cell in map(_plain, values))
    return pa.array([cell.encode(errors="replace") for cell in cells], pa.string())


def _plain(value: Any) -> Any:
    """In the types that JSON has. Every sign for a missing value is None."""
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_plain, sorted(value, key=str) if isinstance(value, set | frozenset) else value))
    if value is None or isinstance(value, str | int | float):
        return value if value == value else None
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)
