"""The flags that more than one pipeline command takes."""

import argparse
import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from kg.errors import InputError
from kg.support.cli import Parser, respell
from pipeline.readers.formats import archives
from pipeline.readers.formats.encodings import open_text
from pipeline.readers.formats.syntax import split_lines
from pipeline.readers.paths import expand
from pipeline.settings import KG_FILTERS, KG_LAYOUTS, QUOTINGS, SELECTIONS, SPAN_OFFSETS, Runner

_LIST: dict[str, Any] = {
    "action": "extend",
    "metavar": "A,B",
    "type": lambda value: [item.strip() for item in re.split("[,，]", value) if item.strip()],
}


def add_graph_flags(parser: Parser) -> None:
    group = parser.add_argument_group("graph")
    group.add_argument(
        "--kg", action="extend", nargs="+", metavar="FILE", help="files or globs of triples, or wide tables"
    )
    group.add_argument("--store", metavar="DIR", help="built if missing or stale (default: in your cache folder)")
    group.add_argument("--kg-filter", choices=KG_FILTERS, help="which triples to drop (default: basic)")
    group.add_argument("--kg-columns", metavar="ROLES", help="by position, such as subject,object,predicate")
    group.add_argument("--kg-layout", choices=KG_LAYOUTS, help="wide: a row for each entity (default: detected)")
    about = "between the values in a wide table's cell; or none (default: detected)"
    group.add_argument("--kg-value-separator", metavar="TEXT", help=about)
    group.add_argument("--kg-names", action="extend", nargs="+", metavar="FILE", help="rows of id, name, aliases…")
    group.add_argument("--kg-separator", metavar="TEXT", help="default: detected")
    group.add_argument("--kg-quoting", choices=QUOTINGS, help="csv: quotes enclose cells; none: they are text")
    group.add_argument("--kg-language", metavar="CODES", help="for ConceptNet and RDF, such as zh or zh,en")
    group.add_argument("--kg-sheet", metavar="NAME", help="of a workbook (default: the first with a table)")
    group.add_argument("--kg-aliases", action="extend", nargs="+", metavar="FILE", help="rows of mention, entity")
    group.add_argument(
        "--alias-predicates",
        **_LIST,
        help="those whose object is another name (default: 别名, 简称, alias, …); or none",
    )


def add_reading_flags(parser: Parser, datasets: bool = True) -> None:
    group = parser.add_argument_group("reading", "Each is detected from the files unless it is given.")
    group.add_argument("--encoding", metavar="NAME", help="of the files that aren't Unicode, such as cp1252")
    if datasets:
        group.add_argument("--quoting", choices=QUOTINGS, help="csv: quotes enclose cells; none: they are text")
        group.add_argument("--columns", metavar="ROLES", help="by position, such as id,skip,text,label")
        group.add_argument("--separator", metavar="TEXT", help="between a dataset's cells, such as tab")
        group.add_argument("--sheet", metavar="NAME", help="of a dataset's workbook")
        group.add_argument("--label-separator", metavar="TEXT", help="between a row's several labels")
        group.add_argument("--label-names", **_LIST, help="of the labels or tags that are written as 0, 1, …")
        group.add_argument("--span-offsets", choices=SPAN_OFFSETS, help="what the starts and ends of spans count")


def add_injection_flags(parser: Parser) -> None:
    group = parser.add_argument_group("facts")
    group.add_argument("--max-length", type=int, metavar="N", help="tokens in a row, text and facts (default: 256)")
    group.add_argument("--facts-per-entity", type=int, metavar="N", help="default: 2")
    group.add_argument("--max-facts", type=int, metavar="N", help="in a row (default: 4; no cap with --select first)")
    group.add_argument("--select", choices=SELECTIONS, help="by relevance (default), or first in the file")
    group.add_argument("--predicates", **_LIST, help="use only these, separated by commas")
    group.add_argument("--exclude-predicates", **_LIST, help="use all but these")
    group.add_argument("--prefer-predicates", **_LIST, help="choose these before any other")
    about = "mark every name with its kinds, for --knowledge marks (default: for NER)"
    group.add_argument("--marks", action=argparse.BooleanOptionalAction, help=about)
    group.add_argument("--words", type=read_lines, metavar="FILE", help="more words, in jieba's dictionary format")
    group.add_argument(
        "--block-names", dest="blocked_names", type=read_lines, metavar="FILE", help="names never to link, one a line"
    )


def add_runner_flags(parser: Parser) -> None:
    group = parser.add_argument_group("Beam", "Beam's other options, such as --dask_client_address, pass through.")
    group.add_argument("--runner", metavar="NAME", help="DirectRunner (default), DaskRunner, or another of Beam's")
    group.add_argument("--direct-num-workers", type=int, metavar="N", help="processes (default: by input size)")


def runner_from(parser: Parser, arguments: argparse.Namespace, rest: Sequence[str]) -> Runner:
    """`rest` are the words that `parser` didn't know. Any that isn't Beam's is an error."""
    words = tuple(respell(word, "_") for word in rest)
    runner = Runner(arguments.runner or "DirectRunner", arguments.direct_num_workers, words)
    # Importing Beam takes a second, which the usual command lines are spared.
    is_usual_dask = (
        runner.is_dask and re.fullmatch(r"--dask_client_address[= ]\S+", " ".join(words)) and find_spec("dask")
    )
    if (runner.options or not runner.is_local) and not is_usual_dask:
        from pipeline.beam import options

        options.check(runner, parser)
    return runner


def read_lines(pattern: str) -> tuple[str, ...]:
    """The lines that aren't blank, stripped."""
    entries = []
    for path in expand((pattern,), "--words or --block-names"):
        text, _ = open_text(path, archives.kind_of(path), None)
        lines = split_lines(b"".join(text.blocks(1 << 20)), path, 1)
        if lines.rejected:
            raise InputError(f"{path}, {lines.rejected[0].describe()}\nSave the file as UTF-8.")
        entries += [line.decode().lstrip("\ufeff").strip() for line in lines.raw.to_pylist()]
    return tuple(filter(None, entries))
