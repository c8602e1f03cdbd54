"""Time K-BERT's own graph loading and injection. Runs in K-BERT's interpreter, and imports nothing of cagbert.

    python benchmarks/kbert_injector.py CHECKOUT GRAPH

Each line of input is a JSON list, and gets a line of JSON. The first loads the graph. Each later one is
`[turn, turns, file, …]`, and injects that turn's share of the files' rows.
"""

import argparse
import contextlib
import importlib
import json
import resource
import sys
import time
from pathlib import Path


def report(started: float, rows: int) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    found = {"cpu_seconds": time.process_time() - started, "rows": rows, "peak_bytes": peak}
    print(json.dumps(found), file=sys.__stdout__, flush=True)


def main() -> None:
    checkout, graph_file = sys.argv[1:]
    sys.path.insert(0, checkout)
    classifier = importlib.import_module("run_kbert_cls")
    vocabulary = classifier.Vocab()
    vocabulary.load(f"{checkout}/models/google_vocab.txt", is_quiet=True)

    sys.stdin.readline()
    started = time.process_time()
    graph = classifier.KnowledgeGraph(spo_files=[graph_file], predicate=True)
    report(started, 0)

    rows: list[object] = []  # Its trainer keeps them all.
    for turn, turns, *files in map(json.loads, sys.stdin):
        started, before = time.process_time(), len(rows)
        for file in files:
            header, *lines = Path(file).read_text("utf-8").rstrip("\n").split("\n")
            columns = {name: index for index, name in enumerate(header.split("\t"))}
            share, settings = lines[turn::turns], argparse.Namespace(seq_length=256)
            rows += classifier.add_knowledge_worker((0, share, columns, graph, vocabulary, settings))
        report(started, len(rows) - before)


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):  # K-BERT prints its progress.
        main()
