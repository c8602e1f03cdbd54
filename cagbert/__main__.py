"""BERT with a knowledge graph. `cagbert COMMAND --help` lists a command's flags."""

import sys
from importlib import import_module

from cagbert import __version__, _check_not_hidden


def _exit_if_hidden(module: str) -> None:
    try:
        _check_not_hidden(module)
    except ImportError as hidden:
        print(f"error: {hidden}", file=sys.stderr)
        sys.exit(2)


_exit_if_hidden("pipeline.support")

from pipeline.support import cli  # noqa: E402
from pipeline.support.console import COMMANDS  # noqa: E402


@cli.command
def main(argv: list[str]) -> int:
    commands = "\n".join(f"  {name:<9} {command.about}" for name, command in COMMANDS.items())
    parser = cli.Parser("", f"{__doc__}\n\ncommands:\n{commands}", "inject --kg graph.spo --input reviews --output out")
    parser.add_argument("--version", action="version", version=f"cagbert {__version__}", help="Show the release.")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="Run this one of the commands above.")
    name = parser.parse_all(argv[:1] or ["--help"]).command
    module = COMMANDS[name].module
    _exit_if_hidden(module)
    return import_module(module).main(argv[1:])


if __name__ == "__main__":
    sys.exit(main())
