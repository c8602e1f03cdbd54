"""Beam's own flags, which pass through our commands."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TypeVar

from kg.errors import InputError
from kg.support import cli, console
from kg.support.settings import public
from pipeline.settings import Runner

Step = TypeVar("Step", bound=Runner)


def parse(argv: Sequence[str], name: str, settings: type[Step], example: str) -> Step:
    """A command's settings. The words that aren't its flags are taken for Beam's."""
    parser = cli.SettingsParser(name, settings, example)
    arguments, rest = parser.parse_own(argv)
    return settings(**parser.given(arguments), beam=[cli.respell(word, "_") for word in rest] or None)


def checked_runner(settings: Runner, command: str) -> Runner:
    """A step's runner. An unknown one is refused, and so is an option that isn't Beam's."""
    runner = settings.part(Runner)
    # Importing Beam takes a second, which the usual command lines are spared.
    if runner.beam or not (runner.is_local or (runner.is_dask and find_spec("dask"))):
        from pipeline.beam import options

        if fault := options.fault_in(runner, [field.flag for field in public(type(settings))]):
            raise InputError(f"{fault}\nSee {console.command(command)} --help")
    return runner
