"""Checking Beam's own flags before any work is done."""

import importlib

from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser
from apache_beam.runners.runner import create_runner

from kg.errors import InputError
from kg.support.cli import Parser
from pipeline.settings import Runner


def check(runner: Runner, command: Parser) -> None:
    """Refuse an unknown runner, and any flag that is neither the command's nor Beam's. Beam would only log it."""
    try:
        if runner.is_dask:
            importlib.import_module("dask")
            importlib.import_module("apache_beam.runners.dask.dask_runner")  # Registers its options.
        elif not runner.is_local:
            create_runner(runner.name)
    except ValueError as error:
        raise InputError(
            f"--runner {runner.name} is unknown.\nUse DirectRunner, DaskRunner, or another of Beam's."
        ) from error
    parser = _BeamArgumentParser(allow_abbrev=False)
    parser.error = command.error
    for options in {str(options): options for options in PipelineOptions.__subclasses__()}.values():
        options._add_argparse_args(parser)
    unknown = parser.parse_known_args(runner.options)[1]
    if unknown and unknown[0].startswith("--dask") and not runner.is_dask:
        command.error(f"{unknown[0].split('=')[0]} needs --runner DaskRunner.")
    command.refuse(unknown, parser._option_string_actions)
