"""Checking Beam's own flags before any work is done."""

from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser
from apache_beam.runners.runner import create_runner

from kg.errors import InputError
from pipeline.cli import Parser
from pipeline.stages import Runner


def check(runner: Runner, command: Parser) -> None:
    """Refuse an unknown runner, and any flag that is neither the command's nor Beam's. Beam would only log it."""
    if not runner.is_local:
        try:
            create_runner(runner.name)
        except (ValueError, ImportError) as error:
            raise InputError(f"--runner {runner.name} can't be used: {error}") from error
    parser = _BeamArgumentParser(allow_abbrev=False)
    parser.error = command.error
    for options in {str(options): options for options in PipelineOptions.__subclasses__()}.values():
        options._add_argparse_args(parser)
    command.refuse(parser.parse_known_args(runner.options)[1], parser._option_string_actions)
