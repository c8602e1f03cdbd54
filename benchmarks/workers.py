"""One local worker, two, and two Dask workers. Whole commands are timed, in turns.

They inject constructed rows with the synthetic graph, or with --predict, tag copies of bc5cdr.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import fresh, gigabytes, measure, module, with_range
from pipeline.storage import fs
from pipeline.support import console

Job = tuple[Path, Callable[[Path], list[object]]]  # Its input, and its command for an output folder.
_LESS_MONITORING = {  # As docs/how-to/jobs.md advises.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
}


def injecting(arguments: argparse.Namespace) -> Job:
    work = arguments.work
    harness.warm_up(work)
    measure(module("pipeline.load_kg", "--kg", harness.graph_file(work), "--store", work / "store"))
    rows = harness.rows_file(work, arguments.data, arguments.rows or 5_000_000)
    return rows, lambda output: module(
        "pipeline.inject", "--store", work / "store", "--train", rows, "--output", output
    )


def predicting(arguments: argparse.Namespace) -> Job:
    from benchmarks import tagging

    _, student = tagging.prepare(arguments.data, arguments.work / "tagging")
    lines = [
        line for path in sorted(arguments.data.glob("datasets/bc5cdr/*")) for line in path.read_bytes().splitlines()
    ]
    texts = (json.loads(lines[row % len(lines)])["text"] for row in range(arguments.rows or 100_000))
    (rows := arguments.work / "corpus.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    flags = ["--run", student, "--backend", "onnx", "--input", rows]
    return rows, lambda output: module("training.predict", *flags, "--output-dir", output)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--rows", type=int, help="default: 5,000,000, or 100,000 with --predict")
    parser.add_argument("--predict", action="store_true", help="with the student of benchmarks.tagging")
    parser.add_argument("--turns", type=int, default=3, help="default: 3")
    arguments = parser.parse_args()
    rows, command = (predicting if arguments.predict else injecting)(arguments)
    output, other, contents = arguments.work / "output", arguments.work / "other-output", []
    results: dict[str, list[harness.Measured]] = defaultdict(list)
    apart: list[float] = []

    def run(name: str, *flags: object, one_core: bool = False) -> None:
        results[name].append(measure([*command(fresh(output)), *flags], one_core))
        contents.append(fs.sha256_of_each(map(str, sorted(output.glob("*/*.parquet")))))

    for _turn in range(arguments.turns):
        run("one worker", "--direct_num_workers", 1, one_core=True)
        run("two workers", "--direct_num_workers", 2)
        for name, environment in (("two Dask workers", {}), ("the same with less monitoring", _LESS_MONITORING)):
            with harness.dask_cluster(environment=environment) as (address, _):
                run(name, "--runner", "DaskRunner", "--dask_client_address", address)
        alone = [["env", "OMP_NUM_THREADS=1", *command(fresh(folder))] for folder in (output, other)]
        with ThreadPoolExecutor() as pool:
            jobs = pool.map(measure, [[*each, "--direct_num_workers", 1] for each in alone])
            apart.append(sum(results["one worker"][-1].seconds / job.seconds for job in jobs))
        fresh(other)
    size = sum(path.stat().st_size for path in output.glob("*/*.parquet"))
    print(f"{harness.machine()}: {rows.stat().st_size / 1e6:,.0f} MB in, {size / 1e6:,.0f} MB out")
    seconds = {name: [turn.seconds for turn in turns] for name, turns in results.items()}
    table = [["median (range)", "seconds", "times as fast as one worker"]]
    for name, took in seconds.items():
        table.append([name, with_range(took, ".1f"), with_range(harness.ratios(seconds["one worker"], took), ".2f")])
    print(console.table(table))
    print(f"Two separate one-worker jobs at once do {with_range(apart, '.2f')} times the work of one")
    largest = max(turn.peak_bytes for turn in results["two workers"])
    print(f"Largest local worker: {gigabytes(largest)}, mapped files included")
    are_same = contents[0] and all(content == contents[0] for content in contents)
    print("The outputs are identical" if are_same else "THE OUTPUTS DIFFER")


if __name__ == "__main__":
    main()
