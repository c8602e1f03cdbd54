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
from pipeline.readers.formats.json_records import as_cells
from pipeline.settings import ReadSettings


def as_table(data: Any) -> pa.Table | None:
    """A pandas or polars frame, a `datasets.Dataset`, a dict of columns or a list of dicts, as an Arrow table.

    For anything else that isn't Arrow's already, it is None.
    """
    if hasattr(data, "features") and hasattr(data, "column_names"):
        return _from_hugging_face(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return pa.table(data)
    if hasattr(data, "columns") and hasattr(data, "reset_index"):  # It is pandas'.
        index_names = data.index.names
        if any(index_names) and set(index_names).isdisjoint(data.columns):
            data = data.reset_index()
        return _from_columns(data)
    if hasattr(data, "columns") and hasattr(data, "to_arrow"):  # It is polars'.
        return data.to_arrow()
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return _from_rows(data)
    if not isinstance(data, Mapping):
        return None
    if any(isinstance(value, str) for value in data.values()):
        return _from_rows([data])
    return _from_columns(data)


def save_table(table: pa.Table, folder: str, name: str) -> str:
    """Write the table into `folder` as Parquet, and return the file's path."""
    if not table.num_rows:
        raise InputError(f"The table given as {name} has no rows.")
    path = str(Path(folder, f"{name}.parquet"))
    try:
        pq.write_table(table, path)
    except pa.ArrowException as error:
        raise InputError(f"The table given as {name} can't be read: {error}\nLeave that column out.") from error
    return path


def texts_in(table: pa.Table, task: str | None, texts: int | None, columns: str | None) -> list[tuple[str, ...]]:
    """Each row's text or pair of texts, from the columns that would be chosen if the table were a file."""
    if not table.num_rows:
        return []
    found: list[tuple[str, ...]] = []
    with tempfile.TemporaryDirectory(prefix="cagbert-") as folder:
        path = save_table(table, folder, "table")
        [file] = inspect_dataset([path], ReadSettings(columns=columns), task, texts, False)
        for rows in file.rows(to_predict=True):
            if rows.rejected:
                raise InputError(f"A row of the table can't be read: {rows.rejected[0].describe()}")
            text_columns = [rows.columns[name].to_pylist() for name in ("text_a", "text_b") if name in rows.columns]
            found += zip(*text_columns, strict=True)
    return found


def _from_hugging_face(dataset: Any) -> pa.Table:
    """The dataset's table, with the metadata that names its numbered labels."""
    if not isinstance(dataset.column_names, list) or not hasattr(dataset, "num_rows"):
        raise InputError("A streamed dataset can't be read twice.\nLoad it whole, or save it as Parquet.")
    table = dataset.with_format("arrow")[:]
    return table.replace_schema_metadata(dataset.features.arrow_schema.metadata)


def _from_rows(rows: list[Mapping[Any, Any]]) -> pa.Table:
    keys = dict.fromkeys(key for row in rows for key in row)
    return _from_columns({key: [row.get(key) for row in rows] for key in keys})


def _from_columns(columns: Any) -> pa.Table:
    """The table of a dict's or a pandas frame's `items`."""
    try:
        arrays = [_column(values) for _, values in columns.items()]
        names = [str(name) for name, _ in columns.items()]
        return pa.table(arrays, names)
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"This is no table: {error}\nGive each column a list of the same length.") from error


def _column(values: Any) -> pa.Array:
    """Arrow's own column for plain values of one type. Any other is spelt as a file would have it."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError, ValueError):
        column = pa.array(values, from_pandas=True)
        value_type = column.type
        if pa.types.is_dictionary(value_type):
            value_type = value_type.value_type
        if not pa.types.is_nested(value_type) and not isinstance(value_type, pa.BaseExtensionType):
            return column
    if hasattr(values, "cat"):  # Beside a missing value, pandas would respell the interval (0, 2] as (0.0, 2.0].
        categories = [*values.cat.categories, None]
        values = [categories[code] for code in values.cat.codes]
    cells = as_cells(map(_as_json, values))
    return pa.array([cell.encode(errors="replace") for cell in cells], pa.string())


def _as_json(value: Any) -> Any:
    """The value in the types that JSON has. Every sign for a missing value becomes None."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if value is None or isinstance(value, str | int | float):
        return value if value == value else None  # NaN differs from itself.
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return str(value)
