"""Tying spans to entries: how often it is right, what it adds to a prediction, and what it costs on a large graph."""

import functools
import gzip
import json
import os
import random
import statistics
import time
import zlib
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import numpy as np
import pyarrow.parquet as pq

import cagbert
from benchmarks import harness
from benchmarks.harness import fresh, measure, module
from kg import marking
from pipeline.api import text_columns
from pipeline.storage import store_folder
from training.inference.loaded import LoadedRun
from training.settings import LoadingSettings

_MINILM, _SPANS = "sentence-transformers/all-MiniLM-L6-v2", 1000


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--split", default="test", choices=("dev", "test"))
    parser.add_argument("--run", type=Path, help="a MiniLM tagger of cdr_pubtator with en_medic (default: train one)")
    parser.add_argument("--part", nargs=2, help="one timed part and its input, as this command runs it on one core")
    given = parser.parse_args()
    if given.part:
        print(json.dumps({"added": _added, "index": _index, "spans": _spans}[given.part[0]](given.part[1])))
        return
    work = given.work / "linking"
    os.environ |= {"HF_HOME": huggingface_hub.constants.HF_HOME, "XDG_CACHE_HOME": str(fresh(work / "cache"))}
    inputs = {"kg": given.data / "graphs/en_medic.spo.gz", "input": given.data / "datasets/cdr_pubtator"}
    shards = cagbert.inject(**inputs, tokenizer=_MINILM, store=work / "store", output=work / "shards")
    run = given.run or cagbert.train(shards, output=work / "run")
    _print_accuracy(work, run, given.split, inputs["kg"])

    def part(name: str, argument: object) -> harness.Measured:
        return measure(module("benchmarks.linking", "--part", name, argument), one_core=True)

    predicting, linking = part("added", os.fspath(run)).last_json()
    print(f"One of {harness.machine()}")
    print(f"Predicting {predicting:.1f} s, and linking {linking:.2f} s: {linking / predicting:.1%} more")
    store = cagbert.load_kg(kg=harness.graph_file(given.work), store=work / "large")
    built = part("index", store.path)
    print(f"The large graph's index: {built.last_json():.1f} s, {harness.gigabytes(built.peak_bytes)}")
    opening, alone, together, share = (linked := part("spans", store.path)).last_json()
    print(f"Opening it: {opening:.1f} s, {harness.gigabytes(linked.peak_bytes)}")
    print(f"A span that is no name: {alone:.2f} ms alone, {together:.2f} ms among {_SPANS:,}; {share:.1%} get an entry")


def _print_accuracy(work: Path, run: os.PathLike[str], split: str, graph: Path) -> None:
    rows = pq.read_table(work / "shards" / split, columns=["text_a", "label"]).to_pylist()
    right = [is_right for is_right, _ in _gold_diseases(cagbert.Linker(work / "store", min_link_score=0), rows)]
    print(
        f"With no labels, the best guess is right for {right.count(True) / len(right):.2%} of {len(right):,} diseases"
    )

    triples = [line.split("\t") for line in gzip.decompress(graph.read_bytes()).decode().splitlines()]
    kept = [triple for triple in triples if zlib.crc32(triple[0].encode()) % 4]
    (work / "lacking.spo").write_text("".join("\t".join(triple) + "\n" for triple in kept), "utf-8")
    store = cagbert.load_kg(kg=work / "lacking.spo", store=work / "lacking")
    ids = {object_ for _, predicate, object_ in kept if predicate == "id"}
    for least in (None, 0, 1):
        checked = _gold_diseases(cagbert.Linker(store, min_link_score=least), rows)
        given = [is_right for is_right, _ in checked if is_right is not None]
        precision, recall = statistics.fmean(given), sum(given) / sum(id_ in ids for _, id_ in checked)
        f1 = statistics.harmonic_mean([precision, recall])
        print(f"A quarter removed, least score {least}: precision {precision:.2%}, recall {recall:.2%}, F1 {f1:.2%}")

    for least in (None, 0):
        print(cagbert.evaluate(run, split=split, shards=work / "shards", min_link_score=least).summary)


def _gold_diseases(linker: cagbert.Linker, rows: list[dict[str, Any]]) -> list[tuple[bool | None, str]]:
    """For each that has one id, linked without its type: whether its entry is right, or None for none; and the id."""
    spans = [[span for span in row["label"] if span["type"] == "Disease" and len(span["ids"]) == 1] for row in rows]
    places = [[(span["start"], span["end"]) for span in of_row] for of_row in spans]
    links = linker.link_many([row["text_a"] for row in rows], places)
    pairs = zip(chain(*spans), chain(*links), strict=True)
    return [(span["ids"][0] in link["ids"] if link else None, span["ids"][0]) for span, link in pairs]


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _added(folder: str) -> list[float]:
    """The index is on disk, but not yet open, and no span has been seen."""
    run = LoadedRun(Path(folder), LoadingSettings(folder, device="cpu"))
    texts = pq.read_table(f"{run.info.shards_folder}/test")["text_a"].combine_chunks()
    run.infer(text_columns([("Warm up.",)]))
    started = time.perf_counter()
    inferred = run.infer({"text_a": texts})
    entities = [decision.label for decision in run.task.decide(inferred.outputs, inferred.rows)]
    return [time.perf_counter() - started, _seconds(lambda: run.entries(texts, entities))]


def _index(folder: str) -> float:
    store = store_folder.open_store(folder, store_folder.read_info(folder))
    return _seconds(lambda: store_folder.open_index(store))


def _spans(folder: str) -> list[float]:
    """Names of four characters or more, each with one of those replaced by another name's."""
    store, chooser = store_folder.open_store(folder, store_folder.read_info(folder)), random.Random(0)
    numbers = np.sort(chooser.sample(range(store.info.names), 4 * _SPANS))
    names = [name for name in marking.spellings(store.facts(numbers)).to_pylist() if len(name) >= 4]
    chooser.shuffle(names)
    places = (chooser.randrange(len(name)) for name in names)
    texts = [name[: (at := next(places))] + chooser.choice(chooser.choice(names)) + name[at + 1 :] for name in names]
    linker, many = cagbert.Linker(folder, min_link_score=0), texts[:_SPANS]
    opening = _seconds(lambda: linker.link("第一个不是名字的词", [(0, 9)]))
    alone = [_seconds(functools.partial(linker.link, text, [(0, len(text))])) for text in texts[_SPANS : 2 * _SPANS]]
    started = time.perf_counter()
    links = linker.link_many(many, [[(0, len(text))] for text in many])
    together = (time.perf_counter() - started) / _SPANS
    return [opening, 1000 * statistics.fmean(alone), 1000 * together, statistics.fmean(bool(link) for [link] in links)]


if __name__ == "__main__":
    main()
