"""Graph loading and injection on one core, on the synthetic 5.17M-triple graph, beside K-BERT's own injector.

Times are the processor's, and the two sides take turns.
"""

import contextlib
import os
import statistics
import time
from pathlib import Path

from benchmarks import harness, kbert, synthetic
from benchmarks.harness import TURNS, Measured, fresh, gigabytes, measure, module, with_range
from pipeline.reporting import diagnosis, report
from pipeline.reporting.report import sample_rows
from pipeline.shards import TOKENIZER, read_manifest
from pipeline.storage import fs
from pipeline.support import console, process

_PAIR_FLAGS = ("--no-marks", "--task=pair")


def main() -> None:
    parser = kbert.with_flags(harness.parser(__doc__))
    parser.add_argument("--rows", type=int, default=500_000, help="the large run has ten times as many")
    arguments = parser.parse_args()
    process.skip_optional_imports()  # As the command does, or the report would be charged for importing pandas.
    work, data, rows = arguments.work, arguments.data, arguments.rows
    graph, store, shards = harness.graph_file(work), work / "store", work / "shards"
    few, many, most = (harness.rows_file(work, data, count) for count in (100, rows, 10 * rows))
    synthetic.write_tagged(tagged := work / "tagged.tsv", many, rows)
    synthetic.write_pairs(pairs := work / "pairs.tsv", many)
    machine = harness.machine()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    os.environ["NUMBA_CACHE_DIR"] = str(fresh(work / "kernels").absolute())
    compiling = measure(module("pipeline.compile"))
    harness.warm_up(work)

    def inject(*source: object, again: bool = False) -> Measured:
        output = shards if again else fresh(shards)
        return measure(module("pipeline.inject", "--store", store, "--json", *source, "--output", output))

    load = measure(module("pipeline.load_kg", "--kg", graph, "--store", fresh(store)))
    book_review = ("--kg", graph, "--input", data / "datasets/book_review")
    ours, theirs = [], []
    started = kbert.started(arguments, "kbert_injector.py", graph) if arguments.kbert else contextlib.nullcontext()
    with started as peer:
        loaded = peer() if peer else {}
        for turn in range(TURNS):
            ours.append((inject("--train", few), inject("--train", many), inject(*book_review)))
            theirs += [peer(turn, TURNS, *harness.book_review(data))] if peer else []
    rerun, ner = inject(*book_review, again=True), inject("--train", tagged, "--marks")
    linking = [[inject("--train", pairs, flag).cpu_seconds for flag in _PAIR_FLAGS] for _ in range(TURNS)]
    larger = inject("--train", most)
    report_seconds = _time_report(shards)

    splits = ours[0][2].last_json()["datasets"][0]["splits"].values()
    mentions, reviews = (sum(split[count] for split in splits) for count in ("mentions", "rows"))
    print(f"One of {machine}; book_review has {mentions / reviews:.2f} mentions a row")
    rates = [rows / (large.cpu_seconds - start.cpu_seconds) for start, large, _ in ours]
    wholes = [whole.cpu_seconds for _, _, whole in ours]
    table = [
        ["", "cagbert"],
        ["rows a second, once started", with_range(rates, ",.0f")],
        ["book_review, whole command, s", with_range(wholes, ".2f")],
        ["loading the graph, s", f"{load.cpu_seconds:.1f}"],
        ["loading the graph, GB", f"{load.peak_bytes / 1e9:.2f}"],
    ]
    if peer:
        its_rates = [turn["rows"] / turn["cpu_seconds"] for turn in theirs]
        its_wholes = [loaded["cpu_seconds"] + reviews / rate for rate in its_rates]
        table[0] += ["K-BERT", "better by"]
        table[1] += [with_range(its_rates, ",.0f"), with_range(harness.ratios(rates, its_rates), ".0f")]
        table[2] += [with_range(its_wholes, ".0f"), with_range(harness.ratios(its_wholes, wholes), ".1f")]
        table[3] += [f"{loaded['cpu_seconds']:.1f}", f"{loaded['cpu_seconds'] / load.cpu_seconds:.1f}"]
        table[4] += [f"{loaded['peak_bytes'] / 1e9:.2f}", f"{loaded['peak_bytes'] / load.peak_bytes:.1f}"]
        print(f"K-BERT's memory grows {(theirs[-1]['peak_bytes'] - loaded['peak_bytes']) / reviews / 1e3:.0f} kB a row")
    print(console.table(table))
    start, large = (statistics.median(turn[place].cpu_seconds for turn in ours) for place in (0, 1))
    print(f"Start-up {start:.2f} s; a rerun with nothing changed {rerun.cpu_seconds:.2f} s")
    print(f"Compiling takes {compiling.cpu_seconds:.0f} s, and the report {report_seconds:.2f} s")
    print(f"The same texts as NER, with marks: {(large - start) / (ner.cpu_seconds - start):.2f} of the rate")
    shares = [(without - start) / (with_links - start) for without, with_links in linking]
    print(f"The same texts as pairs, with links: {with_range(shares, '.2f')} of the rate with none")
    print(
        f"Ten times the rows: {10 * rows / (larger.cpu_seconds - start):,.0f} a second; peak memory with mapped files "
        f"{gigabytes(ours[0][1].peak_bytes)}, then {gigabytes(larger.peak_bytes)}"
    )


def _time_report(shards: Path) -> float:
    written = read_manifest(str(shards))
    started = time.perf_counter()
    sample = sample_rows(str(shards), written)
    diagnosis.find_warnings(written, sample)
    report.render(written, sample, fs.read(str(shards / TOKENIZER)).decode(), [])
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
