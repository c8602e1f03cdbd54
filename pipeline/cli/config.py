"""The job that `pipeline.inject` is asked for: from its flags, and from a jobs.toml."""

import argparse
import os
import tomllib
from dataclasses import fields
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from kg.errors import InputError
from kg.support import cli, console
from pipeline.cli import flags
from pipeline.jobs.dataset.plan import DatasetJob
from pipeline.readers.paths import NO_DATASET, expand
from pipeline.settings import (
    DEFAULT_TOKENIZER,
    SPLITS,
    TASKS,
    DatasetSettings,
    GraphSettings,
    InjectionSettings,
    ReadSettings,
    Runner,
)
from pipeline.storage import fs

EXAMPLE = Path(__file__).parents[1] / "example"

_DESCRIPTION = """Add facts from a knowledge graph to a dataset, and write Parquet shards for the trainer.

With no graph and no dataset, runs the bundled example into out/example."""
_PATHS = ("kg", "store", "input", "output", *SPLITS, "kg_aliases", "kg_names", "words", "block_names")
_PER_DATASET = {field.name for kind in (DatasetSettings, ReadSettings, InjectionSettings) for field in fields(kind)}


class InjectJob(NamedTuple):
    graph: GraphSettings
    datasets: list[DatasetJob]
    runner: Runner
    dry_run: bool


def parse_job(argv: list[str]) -> InjectJob:
    parser = _parser()
    given, rest = parser.parse_own(argv)
    if given.config:
        shared, beam_words, sections = _read_config(parser, given.config)
        rest = [*beam_words, *rest]
    else:
        shared, sections = {}, {"": {}}
    overrides = _given(given)
    arguments = argparse.Namespace(**{**vars(given), **shared, **overrides})
    runner = flags.runner_from(parser, arguments, rest)
    if not given.config:
        _complete(parser, arguments)
    elif named := [f"--{name}" for name in ("input", *SPLITS) if name in overrides]:
        parser.error(f"{named[0]} can't be given with --config, whose datasets name their own files.")
    datasets = []
    for name, own in sections.items():
        merged = argparse.Namespace(**{**vars(arguments), **own, **overrides})
        if name and ("output" in overrides or "output" not in own):
            if not arguments.output:
                raise InputError(f"{given.config}: the dataset {name} has no output.\nSet output there, or at the top.")
            merged.output = fs.join(arguments.output, name)
        dataset, reading = cli.settings_from(DatasetSettings, merged), cli.settings_from(ReadSettings, merged)
        datasets.append(DatasetJob(name, dataset, reading, cli.settings_from(InjectionSettings, merged)))
    _check_apart([job.dataset.output for job in datasets] + ([arguments.store] if arguments.store else []))
    return InjectJob(cli.settings_from(GraphSettings, arguments), datasets, runner, bool(given.dry_run))


def _parser() -> cli.Parser:
    parser = cli.Parser("pipeline.inject", _DESCRIPTION, "--kg graph.spo --input reviews --output out/reviews")
    parser.add_argument("--config", metavar="FILE", help="a jobs.toml: one graph, many datasets; flags override it")
    parser.add_argument(
        "--dry-run", action="store_true", default=None, help="say what is stale and why, and write nothing"
    )
    parser.add_argument("--json", action="store_true", default=None, help="print the summary as JSON")
    flags.add_graph_flags(parser)
    group = parser.add_argument_group("dataset")
    group.add_argument("--input", metavar="DIR", help="a folder with train, dev and test files; any may be absent")
    for split in SPLITS:
        group.add_argument(f"--{split}", action="extend", nargs="+", metavar="FILE", help=f"the {split} files or globs")
    group.add_argument("--split", metavar="8:1:1", help="divide the train files into train, dev and test, by text")
    group.add_argument("--output", metavar="DIR", help="where the shards go")
    group.add_argument("--task", choices=TASKS, help="default: from the data")
    group.add_argument("--tokenizer", metavar="NAME", help=f"a hub name or a folder (default: {DEFAULT_TOKENIZER})")
    group.add_argument("--max-rejected", type=float, metavar="SHARE", help="of unreadable rows (default: 0.01)")
    flags.add_reading_flags(parser)
    flags.add_injection_flags(parser)
    flags.add_runner_flags(parser)
    return parser


def _given(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if value is not None}


def _complete(parser: cli.Parser, arguments: argparse.Namespace) -> None:
    if all(getattr(arguments, name) is None for name in ("kg", "store", "input", *SPLITS)):
        console.note("No graph or dataset was given, so this runs the bundled example.")
        arguments.kg, arguments.input = [str(EXAMPLE / "graph.spo")], str(EXAMPLE)
        arguments.output = arguments.output or "out/example"
    if all(getattr(arguments, name) is None for name in ("input", *SPLITS)):
        parser.error(NO_DATASET)
    if not arguments.output:
        parser.error("--output is missing: name a folder for the shards.")


def _check_apart(folders: list[str]) -> None:
    for other, place in combinations(map(fs.resolved, folders), 2):
        if fs.is_within(place, other) or fs.is_within(other, place):
            raise InputError(f"{place}/ and {other}/ overlap.\nGive the store and each output a folder of its own.")


def _read_config(parser: cli.Parser, path: str) -> tuple[dict[str, Any], list[str], dict[str, dict[str, Any]]]:
    """The shared settings, Beam's options, and each dataset's own settings."""
    expand((path,), "--config")
    try:
        config = tomllib.loads(fs.read(path).decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    sections, beam = config.pop("datasets", None), config.pop("beam", {})
    if (
        not isinstance(sections, dict)
        or not sections
        or not all(isinstance(own, dict) for own in [*sections.values(), beam])
    ):
        raise InputError(
            f'{path} names no dataset.\nAdd a table for each, such as [datasets.reviews] with input = "reviews".'
        )
    datasets = {name: _read_table(parser, path, own, f"[datasets.{name}]") for name, own in sections.items()}
    for name, own in datasets.items():
        if not name or "/" in name or name.startswith("."):
            raise InputError(f"{path}: {name!r} can't name a dataset, since it names its folder too.")
        if misplaced := sorted(own.keys() - _PER_DATASET):
            raise InputError(
                f"{path}: {misplaced[0]} is in [datasets.{name}], but all datasets share it.\nMove it to the top."
            )
    words = [f"--{key}" if value is True else f"--{key}={value}" for key, value in beam.items() if value is not False]
    return _read_table(parser, path, config, "the top level"), words, datasets


def _read_table(parser: cli.Parser, path: str, table: dict[str, Any], where: str) -> dict[str, Any]:
    """Keys are flags' names, and are checked as flags are. Paths start from the config's folder."""
    words = []
    for written, value in table.items():
        key = written.replace("-", "_")
        if isinstance(value, dict) or key in ("config", "json", "dry_run", "help"):
            raise InputError(f"{path}: {key} can't be set in {where}.\nIts only tables are [datasets.NAME] and [beam].")
        if key == "marks" and isinstance(value, bool):
            words.append("--marks" if value else "--no-marks")
            continue
        items = [str(item) for item in (value if isinstance(value, list) else [value])]
        beside = [item if "://" in item else fs.join(os.path.dirname(path), os.path.expanduser(item)) for item in items]
        if key in _PATHS or (key == "tokenizer" and all(map(os.path.exists, beside))):
            items = beside
        words += [
            f"--{key}={item}"
            for item in (items if key in ("kg", "kg_aliases", "kg_names", *SPLITS) else [",".join(items)])
        ]
    try:
        return _given(parser.parse_all(words))
    except InputError as error:
        raise InputError(f"{path}, in {where}: {error}") from error
