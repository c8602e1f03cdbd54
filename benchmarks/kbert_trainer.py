"""Time the steps of K-BERT's own trainer. Runs in K-BERT's interpreter, and imports nothing of cagbert.

    python benchmarks/kbert_trainer.py CHECKOUT PRECISION [the flags of run_kbert_cls.py]

Each line of input is `[seconds]`. It takes steps for at least so long, and then prints a line of JSON. K-BERT has no
setting for the precision, so its forward pass is put under autocast.
"""

import contextlib
import importlib
import json
import sys
import time
from typing import Any

import torch

_COPIES = 100  # Of the rows, so that the epoch outlasts the turns.


class Turns:
    """Holds the trainer between turns."""

    def __init__(self) -> None:
        self._steps = 0
        self._started = 0.0
        self._seconds = 0.0

    def wait(self) -> None:
        line = sys.stdin.readline()
        if not line:
            sys.exit()
        [self._seconds] = json.loads(line)
        self._steps = 0
        self._started = time.perf_counter()

    def after_step(self) -> None:
        self._steps += 1
        if time.perf_counter() - self._started < self._seconds:
            return
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self._started
        print(json.dumps({"steps": self._steps, "seconds": seconds}), file=sys.__stdout__, flush=True)
        self.wait()


def main() -> None:
    checkout, precision, *flags = sys.argv[1:]
    sys.path.insert(0, checkout)
    script: Any = importlib.import_module("run_kbert_cls")
    inject, forward = script.add_knowledge_worker, script.BertClassifier.forward
    turns = Turns()

    class TimedAdam(script.BertAdam):
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **keywords)
            turns.wait()

        def step(self) -> None:
            super().step()
            turns.after_step()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if precision != "float32":
        script.BertClassifier.forward = torch.autocast(device, getattr(torch, precision))(forward)
    script.add_knowledge_worker = lambda parameters: inject(parameters) * _COPIES
    script.BertAdam = TimedAdam
    sys.argv = ["run_kbert_cls.py", *flags]
    script.main()


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):  # K-BERT prints its progress.
        main()
