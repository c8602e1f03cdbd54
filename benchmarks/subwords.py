"""Byte-level BPE and SentencePiece in the injector, beside the `tokenizers` library alone, on one thread."""

import os
import statistics
import time
from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import harness
from kg.text import decode
from pipeline.injector.batch import BatchInjector
from pipeline.settings import InjectionSettings
from pipeline.storage import store_folder
from pipeline.support import console, process
from pipeline.tokenizer.batch import BatchTokenizer
from pipeline.tokenizer.load import load_tokenizer

_CASES = (
    ("FacebookAI/roberta-base", "bc5cdr", "en_mesh.spo.gz"),
    ("FacebookAI/xlm-roberta-base", "bc5cdr", "en_mesh.spo.gz"),
    ("FacebookAI/xlm-roberta-base", "news_titles", "zh_domains.spo.gz"),
)


def main() -> None:
    arguments = harness.parser(__doc__).parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    process.tune()
    table = [["rows a second", "tokenizers", "our tokens", "ratio", "with facts", "ratio"]]
    for name, dataset, graph in _CASES:
        store, shards = (arguments.work / f"subwords-{dataset}-{kind}" for kind in ("store", "shards"))
        flags = ["--kg", arguments.data / "graphs" / graph, "--input", arguments.data / "datasets" / dataset]
        harness.measure(harness.module("pipeline.inject", *flags, "--store", store, "--output", shards))
        texts = pq.read_table(sorted(shards.glob("*/*.parquet")), columns=["text_a"])["text_a"].combine_chunks()
        plain, tokens, facts = _rates(name, str(store), texts)
        cells = [f"{plain:,.0f}", f"{tokens:,.0f}", f"{tokens / plain:.2f}", f"{facts:,.0f}", f"{facts / plain:.2f}"]
        table.append([f"{name} on {dataset}", *cells])
    print(f"{harness.machine()}\n{console.table(table)}")


def _rates(name: str, store: str, texts: pa.Array) -> list[float]:
    library, strings = load_tokenizer(name), texts.to_pylist()
    ours = BatchTokenizer(library.to_str())
    injector = BatchInjector(store_folder.open_store(store, store_folder.read_info(store)), ours, InjectionSettings())
    ways: list[Callable[[], object]] = [
        lambda: library.encode_batch(strings),
        lambda: ours.encode(texts, decode(texts)),
        lambda: injector.inject(texts),
    ]
    turns = [[_seconds(way) for way in ways] for _ in range(4)][1:]
    return [len(texts) / statistics.median(seconds) for seconds in zip(*turns, strict=True)]


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
