"""How fast a --graph-only run predicts, on one core, beside the injector that it rests on."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import measure, module
from pipeline.support import console

CASES = {
    "bc5cdr": "en_mesh",
    "youku": "zh_media",
    "triage": "zh_departments",
    "lcqmc": "zh_thesaurus",
    "sick": "en_thesaurus",
    "insurance_qa": "zh_thesaurus",
}
_TIME = """import json, statistics, sys, time
import pyarrow.parquet as pq
import cagbert
run, store, shards, count = sys.argv[1:]
rows = pq.read_table(f"{shards}/train", columns=["text_a", "text_b"]).to_pylist()
texts = [row["text_a"] if row["text_b"] is None else (row["text_a"], row["text_b"]) for row in rows]
texts = (texts * (1 + int(count) // len(texts)))[: int(count)]
steps = cagbert.Predictor(run).predict, cagbert.Injector(store, shards).inject
def rate(step):
    started = time.perf_counter()
    step(texts)
    return len(texts) / (time.perf_counter() - started)
turns = [[rate(step) for step in steps] for _ in range(6)][1:]
print(json.dumps([statistics.median(rates) for rates in zip(*turns)]))"""


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--rows", type=int, default=20_000, help="the train split's texts are repeated to so many")
    given = parser.parse_args()
    table = [["rows a second", "Predictor", "Injector", "ratio", "F1 or accuracy"]]
    for dataset, graph in CASES.items():
        with tempfile.TemporaryDirectory() as work:
            store, shards, run = (Path(work, name) for name in ("store", "shards", "run"))
            files = ["--kg", given.data / f"graphs/{graph}.spo.gz", "--input", given.data / "datasets" / dataset]
            tokenizer = ["--tokenizer", "sentence-transformers/all-MiniLM-L6-v2"] if graph.startswith("en") else []
            measure(module("pipeline.inject", *files, *tokenizer, "--store", store, "--output", shards))
            measure(module("training.train", "--shards", shards, "--output", run, "--graph-only"))
            timed = measure([sys.executable, "-c", _TIME, run, store, shards, given.rows], one_core=True)
            metrics = json.loads((run / "metrics.json").read_bytes())
        (predicting, injecting), score = timed.last_json(), metrics["test"][metrics["main_metric"]]
        table.append(
            [dataset, f"{predicting:,.0f}", f"{injecting:,.0f}", f"{predicting / injecting:.2f}", f"{score:.1%}"]
        )
    print(f"One of {harness.machine()}\n{console.table(table)}")


if __name__ == "__main__":
    main()
