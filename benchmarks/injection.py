"""Graph loading and injection on one core, on the synthetic 5.17M-triple graph, beside K-BERT's own injector."""

import os
import statistics
import time
from pathlib import Path

from benchmarks import harness, synthetic
from benchmarks.harness import Measured, fresh, gigabytes, measure, module
from kg.support import console, process
from pipeline.reporting import diagnosis, report
from pipeline.reporting.report import sample_rows
from pipeline.shards import manifest
from pipeline.storage import fs

REPEATS = 3


def main() -> None:
    parser = harness.parser(__doc__, kbert=True)
    parser.add_argument("--rows", type=int, default=500_000, help="the large run has ten times as many")
    arguments = parser.parse_args()
    process.skip_optional_imports()  # As the command does, or the report would be charged for importing pandas.
    work, data, rows = arguments.work, arguments.data, arguments.rows
    graph, store, shards = harness.graph_file(work), work / "store", work / "shards"
    few, many, most = (harness.rows_file(work, data, count) for count in (100, rows, 10 * rows))
    synthetic.write_tagged(tagged := work / "tagged.tsv", many, rows)
    os.environ["NUMBA_CACHE_DIR"] = str(fresh(work / "kernels").absolute())
    compiling = measure(module("pipeline.compile"))
    first, second = harness.warm_up(work), harness.warm_up(work)

    def inject(*source: object, repeats: int = REPEATS) -> Measured:
        command = module("pipeline.inject", "--store", store, "--json", *source, "--output")
        return statistics.median_low(measure([*command, fresh(shards)], one_core=True) for _ in range(repeats))

    load = measure(module("pipeline.load_kg", "--kg", graph, "--store", fresh(store)), one_core=True)
    book_review = ("--kg", graph, "--input", data / "datasets/book_review")
    whole = inject(*book_review)
    rerun = measure(module("pipeline.inject", "--store", store, *book_review, "--output", shards), one_core=True)
    start, large = inject("--train", few), inject("--train", many)
    report_seconds = _time_report(shards)
    ner = inject("--train", tagged, "--marks")
    larger = inject("--train", most, repeats=1)
    rate = rows / (large.seconds - start.seconds)

    splits = whole.last_json()["datasets"][0]["splits"].values()
    mentions = sum(split["mentions"] for split in splits) / sum(split["rows"] for split in splits)
    print(f"One of {harness.machine()}; book_review has {mentions:.2f} mentions a row")
    ours = [rate, 10 * rows / (larger.seconds - start.seconds), load.seconds, load.peak_bytes / 1e9, whole.seconds]
    names = [
        f"rows/s once started, {rows:,}",
        f"rows/s once started, {10 * rows:,}",
        "graph, s",
        "graph, GB",
        "book_review, s",
    ]
    table = [["", "cagbert"], *([name, f"{value:,.2f}"] for name, value in zip(names, ours, strict=True))]
    if arguments.kbert:
        script = Path(__file__).with_name("kbert_injector.py")
        command = [arguments.kbert_python, script, arguments.kbert, graph, *harness.book_review(data)]
        found = measure(command, one_core=True).last_json()
        its_rate, its_whole = (
            found["rows"] / found["injection_seconds"],
            found["graph_seconds"] + found["injection_seconds"],
        )
        theirs = [its_rate, its_rate, found["graph_seconds"], found["graph_bytes"] / 1e9, its_whole]
        table[0] += ["K-BERT", "better by"]
        for row, our_value, their_value in zip(table[1:], ours, theirs, strict=True):
            ratio = our_value / their_value if row[0].startswith("rows") else their_value / our_value
            row += [f"{their_value:,.2f}", f"{ratio:.1f}×"]
        print(
            f"K-BERT's memory grows {(found['peak_bytes'] - found['graph_bytes']) / found['rows'] / 1e3:.0f} kB a row"
        )
    print(console.table(table))
    print(f"Start-up {start.seconds:.2f} s; a rerun with nothing changed {rerun.seconds:.2f} s")
    print(
        f"Compiling takes {compiling.seconds:.0f} s; "
        f"then the example takes {first.seconds:.2f} s, and again {second.seconds:.2f} s"
    )
    share = (large.seconds - start.seconds) / (ner.seconds - start.seconds)
    print(f"The same texts as NER, with marks: {share:.2f} of the rate")
    print(f"The report takes {report_seconds:.2f} s, {report_seconds / large.seconds:.1%} of the {rows:,}-row run")
    print(
        f"Ten times the rows: {larger.seconds / large.seconds:.1f}× the time "
        f"({large.seconds:.1f} s, {larger.seconds:.1f} s); "
        f"peak memory with mapped files {gigabytes(large.peak_bytes)}, then {gigabytes(larger.peak_bytes)}"
    )


def _time_report(shards: Path) -> float:
    written = manifest.read_manifest(str(shards))
    started = time.perf_counter()
    sample = sample_rows(str(shards), written)
    diagnosis.find_warnings(written, sample)
    report.render(written, sample, fs.read(str(shards / manifest.TOKENIZER)).decode(), [])
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
