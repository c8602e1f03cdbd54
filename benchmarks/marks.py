"""What the marks view costs beside none, on youku; and the size of its table on the synthetic 5.17M-triple graph."""

import statistics
import time
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import harness
from benchmarks.harness import fresh, measure, module
from pipeline.storage import fs
from pipeline.support import console
from training import runs
from training.predictor import Predictor

_VIEWS, _REPEATS, _PREDICTED_ROWS = ("none", "marks"), 3, 200


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--precision", default="auto")
    given = parser.parse_args()
    work = given.work / "marks"

    def inject(graph: Path) -> Path:
        shards, store = work / f"shards-{graph.name}", work / f"store-{graph.name}"
        dataset = given.data / "datasets/youku"
        measure(module("pipeline.inject", "--kg", graph, "--store", store, "--input", dataset, "--output", shards))
        return shards

    def train(shards: Path, view: str, *flags: object) -> float:
        run = fresh(work / view)
        flags += (
            "--knowledge",
            view,
            "--layers",
            4,
            "--epochs",
            1,
            "--max-eval-rows",
            8,
            "--precision",
            given.precision,
        )
        measure(module("training.train", "--shards", shards, "--output", run, *flags))
        return fs.read_json(str(run / runs.METRICS))["seconds"]["training"]

    train(inject(harness.graph_file(given.work)), "marks", "--steps-per-epoch", 1)
    state, size = runs.read_run(work / "marks").view_state, (work / "marks" / runs.VIEW_TABLES).stat().st_size
    print(f"On 5.17M triples: {len(state['kinds']):,} kinds, {len(state['features']):,} vectors, {size / 1e6:.1f} MB")

    shards = inject(given.data / "graphs/zh_media.spo.gz")
    training = [[train(shards, view, "--max-train-rows", 300) for view in _VIEWS] for _ in range(_REPEATS)]
    texts = pq.read_table(shards / "test")["text_a"].to_pylist()[:_PREDICTED_ROWS]
    predictors = [Predictor(work / view, device="cpu") for view in _VIEWS]
    predicting = [[_seconds(predictor, texts) for predictor in predictors] for _ in range(1 + _REPEATS)][1:]
    table = [["median seconds", *_VIEWS, "ratio"]]
    for name, pairs in (("training", training), ("predicting", predicting)):
        none, marks = map(statistics.median, zip(*pairs, strict=True))
        table.append([name, f"{none:.2f}", f"{marks:.2f}", f"{marks / none:.2f}×"])
    print(console.table(table))


def _seconds(predictor: Predictor, texts: list[str]) -> float:
    started = time.perf_counter()
    predictor.predict(texts)
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
