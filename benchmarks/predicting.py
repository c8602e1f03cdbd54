"""Times a run's `Predictor`, injection included, and prints JSON. `benchmarks.deployment` runs this on one core."""

import json
import statistics
import sys
import time
from pathlib import Path

from training.predictor import Predictor

_SINGLE_ROWS = 200


def main(run: str, backend: str, texts_file: str) -> None:
    texts, predictor = json.loads(Path(texts_file).read_bytes()), Predictor(run, device="cpu", backend=backend)

    def seconds(some: list[str]) -> float:
        started = time.perf_counter()
        predictor.predict(some)
        return time.perf_counter() - started

    seconds(["先预热一次"])
    rate, latencies = len(texts) / seconds(texts), [seconds([text]) for text in texts[:_SINGLE_ROWS]]
    slow = statistics.quantiles(latencies, n=20)[-1]
    print(json.dumps({"rate": rate, "median": statistics.median(latencies), "slow": slow}))


if __name__ == "__main__":
    main(*sys.argv[1:])
