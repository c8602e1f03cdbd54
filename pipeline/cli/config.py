"""The job that `inject` is asked for: its settings, over those of a jobs.toml."""

from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from kg.errors import InputError
from kg.support import console
from kg.support.settings import declared
from pipeline.cli import jobs_toml
from pipeline.cli.beam_flags import checked_runner
from pipeline.cli.jobs_toml import Given
from pipeline.jobs.dataset.plan import DatasetJob
from pipeline.readers.paths import NO_DATASET
from pipeline.readers.word_lists import with_lines_read
from pipeline.settings import SPLITS, DatasetSettings, GraphSettings, InjectionSettings, ReadSettings, Runner
from pipeline.settings.steps import InjectSettings
from pipeline.storage import fs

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
    top, tables = jobs_toml.read(path, "datasets")
    sections = {
        name: jobs_toml.settings_in(path, table, f"[datasets.{name}]", InjectSettings) for name, table in tables.items()
    }
    for name, section in sections.items():
        if not name or "/" in name or name.startswith("."):
            raise InputError(f"{path}: {name!r} can't name a dataset, since it names its folder too.")
        if misplaced := sorted(section.keys() - _PER_DATASET):
            raise InputError(
                f"{path}: {misplaced[0]} is in [datasets.{name}], but all datasets share it.\nMove it to the top."
            )
    return jobs_toml.settings_in(path, top, "the top level", InjectSettings), sections
