"""Checking Beam's own flags before any work is done."""

import importlib
from collections.abc import Iterable
from typing import NoReturn

from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser
from apache_beam.runners.runner import create_runner

from kg.errors import InputError
from kg.support import cli
from pipeline.settings import Runner


def fault_in(runner: Runner, our_flags: Iterable[str]) -> str | None:
    """What is wrong with the runner's options, if anything. Beam would only log a flag that it doesn't know."""
    parser = _parser(runner)
    try:
        unknown = parser.parse_known_args(runner.options)[1]
    except InputError as error:
        return str(error)
    return cli.describe_unknown(unknown[0], [*parser._option_string_actions, *our_flags]) if unknown else None


def names(runner: Runner) -> list[str]:
    """Of the options that Beam takes with this runner."""
    return [flag.removeprefix("--") for flag in _parser(runner)._option_string_actions]


def _parser(runner: Runner) -> _BeamArgumentParser:
    try:
        if runner.is_dask:
            importlib.import_module("dask")
            importlib.import_module("apache_beam.runners.dask.dask_runner")  # Registers its options.
        elif not runner.is_local:
            create_runner(runner.runner)
    except ValueError as error:
        raise InputError(
            f"--runner {runner.runner} is unknown.\nUse DirectRunner, DaskRunner, or another of Beam's."
        ) from error
    parser = _BeamArgumentParser(allow_abbrev=False, add_help=False)
    parser.error = _refuse
    for options in {str(options): options for options in PipelineOptions.__subclasses__()}.values():
        options._add_argparse_args(parser)
    return parser


def _refuse(message: str) -> NoReturn:
    raise InputError(message)
