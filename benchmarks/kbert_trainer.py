"""Time one epoch of K-BERT's own trainer. Runs in K-BERT's interpreter, and imports nothing of cagbert.

    python benchmarks/kbert_trainer.py CHECKOUT STEPS [the flags of run_kbert_cls.py]

The clock runs from the first forward pass to the last step. Prints one line of JSON last.
"""

import importlib
import json
import sys
import time
from typing import Any


def main() -> None:
    checkout, steps, *flags = sys.argv[1:]
    sys.path.insert(0, checkout)
    script = importlib.import_module("run_kbert_cls")
    forward, step = script.BertClassifier.forward, script.BertAdam.step
    starts: list[float] = []

    def timed_forward(*arguments: Any, **keywords: Any) -> Any:
        starts.append(time.perf_counter())
        return forward(*arguments, **keywords)

    def timed_step(optimizer: Any) -> None:
        step(optimizer)
        if len(starts) == int(steps):
            if script.torch.cuda.is_available():
                script.torch.cuda.synchronize()
            print(json.dumps({"seconds": time.perf_counter() - starts[0]}))
            sys.exit()

    script.BertClassifier.forward, script.BertAdam.step = timed_forward, timed_step
    sys.argv = ["run_kbert_cls.py", *flags]
    script.main()


if __name__ == "__main__":
    main()
