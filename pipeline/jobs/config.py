"""The job that a command is asked for: its settings, over those of a jobs.toml.

A jobs.toml has keys at the top, and a table for each dataset, run, index and prediction.
"""

import os
import tomllib
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from kg.errors import InputError
from pipeline.jobs.dataset.plan import DatasetJob
from pipeline.jobs.launcher import checked_runner
from pipeline.readers.paths import NO_DATASET, expand
from pipeline.readers.word_lists import with_lines_read
from pipeline.settings import (
    SPLITS,
    DatasetSettings,
    FileLines,
    GraphSettings,
    InjectionSettings,
    InjectSettings,
    ReadSettings,
    RunnerSettings,
)
from pipeline.storage import fs
from pipeline.support import console
from pipeline.support.settings import (
    Pretrained,
    Setting,
    Settings,
    declared,
    interpreted,
    public,
    read_written,
    suggestion,
)

Given = dict[str, Any]  # Values of settings, by their names.

_EXAMPLE_FOLDER = Path(__file__).parents[1] / "example"
_EXAMPLE_KEYS_BY_GROUP = {
    "datasets": 'input = "reviews"',
    "runs": "shards and output",
    "indexes": "input and output",
    "predictions": "run, input and output_dir",
}
SINGULAR = {"datasets": "dataset", "runs": "run", "indexes": "index", "predictions": "prediction"}
_DATASET_FILES = ("input", *SPLITS)
_PER_DATASET = {*declared(DatasetSettings), *declared(ReadSettings), *declared(InjectionSettings)}


class InjectJob(NamedTuple):
    graph: GraphSettings
    datasets: list[DatasetJob]
    runner: RunnerSettings


def job_of(settings: InjectSettings, needs_datasets: bool = True) -> InjectJob:
    """What `inject` is to do. A given setting overrides a dataset's table, which overrides the top of jobs.toml."""
    given = settings.given(InjectSettings)
    shared: Given = {}
    tables: dict[str, Given] = {"": {}}
    if settings.config:
        shared, tables = _read_datasets(settings.config)
        if needs_datasets and not tables:
            raise no_tables(settings.config, "datasets")
    given["beam"] = (*shared.get("beam", ()), *settings.beam)
    # The caller's own class of settings knows all of its flags, one of which a misspelt flag may have meant.
    runner = checked_runner(type(settings)(**shared | given), "inject")
    if settings.config:
        _refuse_dataset_files(given)
    else:
        given = _checked_or_example(given)

    top_level = InjectSettings(**shared | given)
    datasets = []
    for name, table in tables.items():
        values = shared | table | given
        if name and ("output" in given or "output" not in table):
            if not top_level.output:
                raise InputError(
                    f"{top_level.config}: the dataset {name} has no output.\nSet output there, or at the top."
                )
            values["output"] = fs.join(top_level.output, name)
        merged = InjectSettings(**values)
        injection = with_lines_read(merged.part(InjectionSettings))
        datasets.append(DatasetJob(name, merged.part(DatasetSettings), merged.part(ReadSettings), injection))

    written_folders = [dataset.output for dataset in datasets]
    if top_level.store:
        written_folders.append(top_level.store)
    check_apart(written_folders)
    return InjectJob(top_level.part(GraphSettings), datasets, runner)


def _refuse_dataset_files(given: Given) -> None:
    for name in _DATASET_FILES:
        if name in given:
            raise InputError(f"--{name} can't be given with --config, whose datasets name their own files.")


def _checked_or_example(given: Given) -> Given:
    """The settings of a job without a jobs.toml. They name a dataset and an output, or else get the example's."""
    if given.keys().isdisjoint(("kg", "store", *_DATASET_FILES)):
        console.note("No graph or dataset was given, so this runs the bundled example.")
        given = {"kg": _EXAMPLE_FOLDER / "graph.spo", "input": _EXAMPLE_FOLDER, "output": "out/example"} | given
    if given.keys().isdisjoint(_DATASET_FILES):
        raise InputError(NO_DATASET)
    if not given.get("output"):
        raise InputError("--output is missing: name a folder for the shards.")
    return given


def check_apart(folders: list[str]) -> None:
    for first, second in combinations(map(fs.resolved, folders), 2):
        if fs.is_within(second, first) or fs.is_within(first, second):
            raise InputError(f"{second}/ and {first}/ overlap.\nGive the store and each output a folder of its own.")


def _read_datasets(path: str) -> tuple[Given, dict[str, Given]]:
    """The settings that all datasets share, and those of each."""
    top, written = _read_tables(path, "datasets")
    tables = {name: settings_in(path, table, f"[datasets.{name}]", InjectSettings) for name, table in written.items()}
    for name, table in tables.items():
        if not name or "/" in name or name.startswith("."):
            raise InputError(f"{path}: {name!r} can't name a dataset, since it names its folder too.")
        misplaced = sorted(table.keys() - _PER_DATASET)
        if misplaced:
            raise InputError(
                f"{path}: {misplaced[0]} is in [datasets.{name}], but all datasets share it.\nMove it to the top."
            )
    return settings_in(path, top, "the top level", InjectSettings), tables


def read_group(path: str, group: str, settings: type[Settings], flags: Given) -> dict[str, Given]:
    """The values of each table of a `group`, under the command's `flags`. The top level adds only its runner."""
    top, tables = _read_tables(path, group)
    shared = {}
    if issubclass(settings, RunnerSettings):
        for_runner = {key: value for key, value in top.items() if key.replace("-", "_") in declared(RunnerSettings)}
        shared = settings_in(path, for_runner, "the top level", RunnerSettings)
    by_name = {}
    for name, table in tables.items():
        values = shared | settings_in(path, table, f"[{group}.{name}]", settings)
        by_name[name] = values | {key: value for key, value in flags.items() if key in declared(settings)}
        if "beam" in values:
            by_name[name]["beam"] = (*values["beam"], *flags.get("beam", ()))
    return by_name


def no_tables(path: str, group: str) -> InputError:
    example = f"[{group}.reviews] with {_EXAMPLE_KEYS_BY_GROUP[group]}"
    return InputError(f"{path} names no {SINGULAR[group]}.\nAdd a table for each, such as {example}.")


def _read_tables(path: str, group: str) -> tuple[Given, dict[str, Given]]:
    """The keys at the top of a jobs.toml, and those of each table of a `group`, as they are written."""
    expand((path,), "--config")  # This refuses a file that doesn't exist.
    try:
        config = tomllib.loads(fs.read(path).decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    tables = config.get(group, {})
    if not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise no_tables(path, group)
    top = {key: value for key, value in config.items() if key not in _EXAMPLE_KEYS_BY_GROUP}
    return top, tables


def settings_in(path: str, table: Given, where: str, settings: type[Settings]) -> Given:
    """The checked values of one table of the jobs.toml at `path`. A message calls that table `where`."""
    for key, value in table.items():
        is_table = isinstance(value, dict)
        must_be_table = key == "beam"
        if key == "config" or is_table != must_be_table:
            tables = "[datasets.NAME], [runs.NAME], [indexes.NAME], [predictions.NAME] and [beam]"
            raise InputError(f"{path}: {key} can't be set in {where}.\nIts only tables are {tables}.")
    values, unknown = read_written(settings, table)
    try:
        if unknown:
            key = next(iter(unknown))
            known = [field.name for field in public(settings)]
            raise InputError(f"unknown key {key}.{suggestion(key, known)}")
        fields = declared(settings)
        folder = os.path.dirname(path)
        values = {name: _from_folder(folder, fields[name], value) for name, value in values.items()}
        return {name: fields[name].checked(value) for name, value in interpreted(settings, values).items()}
    except InputError as error:
        raise InputError(f"{path}, in {where}: {error}") from error


def _from_folder(folder: str, field: Setting, value: Any) -> Any:
    """Start a path in jobs.toml from that file's folder. What may be a path or a name is a path if it exists."""
    if not (field.kind.is_path or field.kind is Pretrained):
        return value
    items = value if isinstance(value, list) else [value]
    paths = [_path_from(folder, str(item)) for item in items]
    may_be_names = field.kind is Pretrained or (field.kind is FileLines and isinstance(value, list))
    if may_be_names and not (len(paths) == 1 and os.path.exists(paths[0])):
        return value
    if len(paths) == 1:
        return paths[0]
    return paths


def _path_from(folder: str, path: str) -> str:
    if "://" in path:
        return path
    return fs.join(folder, os.path.expanduser(path))
