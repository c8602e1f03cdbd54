"""Reading a jobs.toml: keys at the top, and a table for each dataset and for each prediction."""

import os
import tomllib
from typing import Any

from kg.errors import InputError
from kg.support.settings import Pretrained, Setting, Settings, declared, interpreted, public, read_written, suggestion
from pipeline.readers.paths import expand
from pipeline.settings.kinds import Lines
from pipeline.storage import fs

Given = dict[str, Any]
_EXAMPLES = {"datasets": 'input = "reviews"', "predictions": "run, input and output_dir"}


def read(path: str, group: str) -> tuple[Given, dict[str, Given]]:
    """The keys at the top, and those of each table of a `group`, as they are written."""
    expand((path,), "--config")
    try:
        config = tomllib.loads(fs.read(path).decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    tables = config.get(group)
    if not (isinstance(tables, dict) and tables and all(isinstance(table, dict) for table in tables.values())):
        raise InputError(
            f"{path} names no {group[:-1]}.\nAdd a table for each, such as [{group}.reviews] with {_EXAMPLES[group]}."
        )
    return {key: value for key, value in config.items() if key not in _EXAMPLES}, tables


def settings_in(path: str, table: Given, where: str, settings: type[Settings]) -> Given:
    """The values of a table, checked."""
    for key, value in table.items():
        if key == "config" or isinstance(value, dict) != (key == "beam"):
            tables = "[datasets.NAME], [predictions.NAME] and [beam]"
            raise InputError(f"{path}: {key} can't be set in {where}.\nIts only tables are {tables}.")
    values, unknown = read_written(settings, table)
    try:
        for key in unknown:
            raise InputError(f"unknown key {key}.{suggestion(key, [field.name for field in public(settings)])}")
        fields, folder = declared(settings), os.path.dirname(path)
        values = {name: _from_folder(folder, fields[name], value) for name, value in values.items()}
        return {name: fields[name].checked(value) for name, value in interpreted(settings, values).items()}
    except InputError as error:
        raise InputError(f"{path}, in {where}: {error}") from error


def _from_folder(folder: str, field: Setting, value: Any) -> Any:
    """A path in jobs.toml starts from that file's folder. What may be a path or a name is a path if it exists."""
    if not (field.kind.is_path or field.kind is Pretrained):
        return value
    items = [str(item) for item in (value if isinstance(value, list) else [value])]
    paths = [item if "://" in item else fs.join(folder, os.path.expanduser(item)) for item in items]
    may_be_names = field.kind is Pretrained or (field.kind is Lines and isinstance(value, list))
    if may_be_names and not (len(paths) == 1 and os.path.exists(paths[0])):
        return value
    return paths[0] if len(paths) == 1 else paths
