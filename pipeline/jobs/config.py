"""The job that `inject` is asked for: its settings, over those of a jobs.toml.

Reading a jobs.toml: keys at the top, and a table for each dataset and for each prediction.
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
    Runner,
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
    may_be_names = field.kind is Pretrained or (field.kind is FileLines and isinstance(value, list))
    if may_be_names and not (len(paths) == 1 and os.path.exists(paths[0])):
        return value
    return paths[0] if len(paths) == 1 else paths


EXAMPLE = Path(__file__).parents[1] / "example"
_PER_DATASET = {name for group in (DatasetSettings, ReadSettings, InjectionSettings) for name in declared(group)}


class InjectJob(NamedTuple):
    graph: GraphSettings
    datasets: list[DatasetJob]
    runner: Runner


def job_of(settings: InjectSettings) -> InjectJob:
    given = settings.given(InjectSettings)
    shared, sections = _read_config(settings.config) if settings.config else ({}, {"": {}})
    given["beam"] = (*shared.get("beam", ()), *settings.beam)
    runner = checked_runner(type(settings)(**shared | given), "inject")
    if not settings.config:
        given = _completed(given)
    elif named := [f"--{name}" for name in ("input", *SPLITS) if name in given]:
        raise InputError(f"{named[0]} can't be given with --config, whose datasets name their own files.")
    whole, datasets = InjectSettings(**shared | given), []
    for name, section in sections.items():
        values = shared | section | given
        if name and ("output" in given or "output" not in section):
            if not whole.output:
                raise InputError(f"{whole.config}: the dataset {name} has no output.\nSet output there, or at the top.")
            values["output"] = fs.join(whole.output, name)
        merged = InjectSettings(**values)
        injection = with_lines_read(merged.part(InjectionSettings))
        datasets.append(DatasetJob(name, merged.part(DatasetSettings), merged.part(ReadSettings), injection))
    _check_apart([job.dataset.output for job in datasets] + ([whole.store] if whole.store else []))
    return InjectJob(whole.part(GraphSettings), datasets, runner)


def _completed(given: Given) -> Given:
    if given.keys().isdisjoint(("kg", "store", "input", *SPLITS)):
        console.note("No graph or dataset was given, so this runs the bundled example.")
        given = {"kg": EXAMPLE / "graph.spo", "input": EXAMPLE, "output": "out/example"} | given
    if given.keys().isdisjoint(("input", *SPLITS)):
        raise InputError(NO_DATASET)
    if not given.get("output"):
        raise InputError("--output is missing: name a folder for the shards.")
    return given


def _check_apart(folders: list[str]) -> None:
    for other, place in combinations(map(fs.resolved, folders), 2):
        if fs.is_within(place, other) or fs.is_within(other, place):
            raise InputError(f"{place}/ and {other}/ overlap.\nGive the store and each output a folder of its own.")


def _read_config(path: str) -> tuple[Given, dict[str, Given]]:
    """The settings that all datasets share, and those of each."""
    top, tables = read(path, "datasets")
    sections = {name: settings_in(path, table, f"[datasets.{name}]", InjectSettings) for name, table in tables.items()}
    for name, section in sections.items():
        if not name or "/" in name or name.startswith("."):
            raise InputError(f"{path}: {name!r} can't name a dataset, since it names its folder too.")
        if misplaced := sorted(section.keys() - _PER_DATASET):
            raise InputError(
                f"{path}: {misplaced[0]} is in [datasets.{name}], but all datasets share it.\nMove it to the top."
            )
    return settings_in(path, top, "the top level", InjectSettings), sections
