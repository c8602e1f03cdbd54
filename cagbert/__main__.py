"""BERT with a knowledge graph. `cagbert COMMAND --help` lists a command's flags."""

import sys
from importlib import import_module

from cagbert import __version__
from kg.support import cli

COMMANDS = {
    "inject": ("pipeline.inject", "add a graph's facts to datasets, as shards"),
    "train": ("training.train", "fine-tune an encoder on shards"),
    "compare": ("training.compare", "find out whether the graph helps"),
    "evaluate": ("training.evaluate", "score a run on a labelled file, and show its mistakes"),
    "predict": ("training.predict", "a run's answers for a file or some texts"),
    "distill": ("training.distill", "teach a smaller model"),
    "export": ("training.export", "convert a run to ONNX"),
    "serve": ("training.serve", "answer over HTTP"),
    "explain": ("pipeline.explain", "show why a text gets its facts"),
    "load-kg": ("pipeline.load_kg", "build a graph's store"),
    "kg": ("kg.__main__", "look inside a store"),
    "compile": ("pipeline.compile", "compile the kernels now, once for this machine"),
    "cache": ("pipeline.cache", "list or clear the cache"),
}


@cli.command
def main(argv: list[str]) -> int:
    listed = "".join(f"\n  {name:<9} {about}" for name, (_, about) in COMMANDS.items())
    parser = cli.Parser(
        "cagbert", f"{__doc__}\n\ncommands:{listed}", "inject --kg graph.spo --input reviews --output out"
    )
    parser.add_argument("--version", action="version", version=f"cagbert {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the above")
    command = parser.parse_all([word.replace("_", "-") for word in argv[:1]] or ["--help"]).command
    return import_module(COMMANDS[command][0]).main(argv[1:])


if __name__ == "__main__":
    sys.exit(main())
