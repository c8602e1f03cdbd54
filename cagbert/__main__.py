"""BERT with a knowledge graph. `cagbert COMMAND --help` lists a command's flags."""

import sys
from importlib import import_module

from cagbert import __version__, shadowing


def _require(package: str) -> None:
    try:
        shadowing.check(package)
    except ImportError as hidden:
        print(f"error: {hidden}", file=sys.stderr)
        sys.exit(2)


_require("pipeline")

from pipeline.support import cli  # noqa: E402
from pipeline.support.console import COMMANDS  # noqa: E402


@cli.command
def main(argv: list[str]) -> int:
    listed = "".join(f"\n  {name:<9} {command.about}" for name, command in COMMANDS.items())
    parser = cli.Parser("", f"{__doc__}\n\ncommands:{listed}", "inject --kg graph.spo --input reviews --output out")
    parser.add_argument("--version", action="version", version=f"cagbert {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the above")
    module = COMMANDS[parser.parse_all([word.replace("_", "-") for word in argv[:1]] or ["--help"]).command].module
    _require(module.partition(".")[0])
    return import_module(module).main(argv[1:])


if __name__ == "__main__":
    sys.exit(main())
