"""Running K-BERT's own injector beside ours, in its own interpreter."""

import argparse
import contextlib
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import TURNS

Found = dict[str, float]  # `cpu_seconds`, `rows` and `peak_bytes`.


class Injector(NamedTuple):
    loaded: Found  # What loading the graph took.
    take_turn: Callable[[], Found]  # Injects the next of `TURNS` equal shares of the rows.


def with_flags(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument("--kbert", type=Path, help="a checkout of autoliuweijie/K-BERT")
    parser.add_argument("--kbert-python", default=sys.executable, help="an interpreter that can run it")
    return parser


@contextlib.contextmanager
def injector(arguments: argparse.Namespace, graph: Path, files: list[Path]) -> Iterator[Injector | None]:
    """None without --kbert."""
    if not arguments.kbert:
        yield None
        return
    script = Path(__file__).with_name("kbert_injector.py")
    command = list(map(str, [arguments.kbert_python, script, arguments.kbert, graph, TURNS, *files]))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        def answer(turn: str = "\n") -> Found:
            assert child.stdin and child.stdout
            print(end=turn, file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        yield Injector(answer(""), answer)
