"""Running K-BERT's own injector and trainer beside ours, each in a process of K-BERT's own interpreter."""

import argparse
import contextlib
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

Found = dict[str, float]
Ask = Callable[..., Found]  # Sends its arguments to the process, and returns the answer.


def with_flags(parser: argparse.ArgumentParser, required: bool = False) -> argparse.ArgumentParser:
    parser.add_argument("--kbert", type=Path, required=required, help="a checkout of autoliuweijie/K-BERT")
    parser.add_argument("--kbert-python", default=sys.executable, help="an interpreter that can run it")
    return parser


@contextlib.contextmanager
def started(arguments: argparse.Namespace, script: str, *words: object) -> Iterator[Ask]:
    """Start kbert_injector.py or kbert_trainer.py, which say what they can be asked. Each waits idle between turns."""
    command = list(map(str, [arguments.kbert_python, Path(__file__).with_name(script), arguments.kbert, *words]))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        def ask(*question: object) -> Found:
            assert child.stdin and child.stdout
            print(json.dumps(question, default=str), file=child.stdin, flush=True)
            answer = child.stdout.readline()
            if not answer:
                raise SystemExit(f"{script} stopped before it answered.")
            return json.loads(answer)

        yield ask
