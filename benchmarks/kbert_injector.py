"""Time K-BERT's own graph loading and injection. Runs in K-BERT's interpreter, and imports nothing of cagbert.

    python benchmarks/kbert_injector.py CHECKOUT GRAPH FILE [FILE …]

Prints one line of JSON last.
"""

import argparse
import importlib
import json
import resource
import sys
import time
from pathlib import Path


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    checkout, graph_file, *files = sys.argv[1:]
    sys.path.insert(0, checkout)
    classifier = importlib.import_module("run_kbert_cls")
    vocabulary = classifier.Vocab()
    vocabulary.load(f"{checkout}/models/google_vocab.txt", is_quiet=True)

    started = time.perf_counter()
    graph = classifier.KnowledgeGraph(spo_files=[graph_file], predicate=True)
    loaded, graph_bytes = time.perf_counter(), peak_bytes()

    rows = []
    for file in files:
        header, *lines = Path(file).read_text("utf-8").rstrip("\n").split("\n")
        columns = {name: index for index, name in enumerate(header.split("\t"))}
        settings = argparse.Namespace(seq_length=256)
        rows += classifier.add_knowledge_worker((0, lines, columns, graph, vocabulary, settings))
    result = {
        "graph_seconds": loaded - started,
        "graph_bytes": graph_bytes,
        "rows": len(rows),
        "injection_seconds": time.perf_counter() - loaded,
        "peak_bytes": peak_bytes(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
