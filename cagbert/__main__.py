"""BERT with a knowledge graph. `cagbert COMMAND --help` lists a command's flags."""

import sys
from importlib import import_module

from cagbert import __version__
from kg.support import cli
from kg.support.commands import COMMANDS


@cli.command
def main(argv: list[str]) -> int:
    listed = "".join(f"\n  {name:<9} {about}" for name, (_, about) in COMMANDS.items())
    parser = cli.Parser("", f"{__doc__}\n\ncommands:{listed}", "inject --kg graph.spo --input reviews --output out")
    parser.add_argument("--version", action="version", version=f"cagbert {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the above")
    command = parser.parse_all([word.replace("_", "-") for word in argv[:1]] or ["--help"]).command
    return import_module(COMMANDS[command][0]).main(argv[1:])


if __name__ == "__main__":
    sys.exit(main())
