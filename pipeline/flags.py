"""The flags that more than one pipeline command takes."""

import argparse
from collections.abc import Sequence

from pipeline.cli import Parser, respell
from pipeline.settings import KG_FILTERS, SELECTIONS
from pipeline.stages import Runner


def add_graph_flags(parser: Parser) -> None:
    group = parser.add_argument_group("graph")
    group.add_argument("--kg", action="extend", nargs="+", metavar="FILE", help="a file of triples; may be repeated")
    group.add_argument("--store", metavar="DIR", help="built if missing or stale (default: in your cache folder)")
    group.add_argument("--kg-filter", choices=KG_FILTERS, help="which triples to drop (default: basic)")


def add_injection_flags(parser: Parser) -> None:
    group = parser.add_argument_group("facts")
    group.add_argument("--max-length", type=int, metavar="N", help="tokens in a row, text and facts (default: 256)")
    group.add_argument("--facts-per-entity", type=int, metavar="N", help="default: 2")
    group.add_argument("--max-facts", type=int, metavar="N", help="in a row (default: 4; no cap with --select first)")
    group.add_argument("--select", choices=SELECTIONS, help="by relevance (default), or first in the file")


def parse_with_runner(parser: Parser, argv: Sequence[str]) -> tuple[argparse.Namespace, Runner]:
    """Parse a command's flags and Beam's. Any other flag is an error."""
    group = parser.add_argument_group("Beam", "Beam's other pipeline options pass through.")
    group.add_argument("--runner", default="DirectRunner", metavar="NAME", help="default: DirectRunner")
    group.add_argument("--direct-num-workers", type=int, metavar="N", help="processes (default: by input size)")
    arguments, rest = parser.parse_own(argv)
    runner = Runner(arguments.runner, arguments.direct_num_workers, tuple(respell(word, "_") for word in rest))
    if runner.options or not runner.is_local:
        from pipeline.beam import options  # Importing Beam takes a second, which a job with nothing to do is spared.

        options.check(runner, parser)
    return arguments, runner
