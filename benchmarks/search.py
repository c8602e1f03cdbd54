"""Search beside sentence-transformers' `semantic_search`: how often it is right, with aliases too, and how fast."""

import csv
import gzip
import os
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer, util

import cagbert
from benchmarks import harness
from training.retrieval import folder
from training.retrieval.fields import QUESTIONS
from training.settings import ENGLISH_SENTENCES

_Rows = list[dict[str, str]]
_DISTINCT_TEXTS = 100_000
_TIMED_QUERIES = 100


def rows_of(path: Path) -> _Rows:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def top_1_of_peer(model_name: str, pool: _Rows, queries: _Rows) -> float:
    model = SentenceTransformer(model_name)
    vectors = model.encode_document([row.get("question") or row["answer"] for row in pool], convert_to_tensor=True)
    asked = model.encode_query([row["query"] for row in queries], convert_to_tensor=True)
    found = [pool[int(hit["corpus_id"])]["id"] for [hit] in util.semantic_search(asked, vectors, top_k=1)]
    return float(np.mean([id_ == row["id"] for id_, row in zip(found, queries, strict=True)]))


def show(title: str, index: Any, queries: Any) -> None:
    evaluation = cagbert.evaluate(index=index, input=queries)
    scores = [f"{method} {100 * of_method['top_1']:.1f}" for method, of_method in (evaluation.methods or {}).items()]
    if evaluation.calibration:
        scores.append(f"calibration error {evaluation.calibration['error']:.3f}")
    print(f"{title}: {'; '.join(scores)}", flush=True)


def quality(data: Path, work: Path) -> None:
    for name in ("covid_en", "banking", "insurance"):
        pool, test = (data / "faqs" / name / f"{part}.tsv.gz" for part in ("pool", "test"))
        index = cagbert.index(pool, output=work / name)
        show(name, index, test)
        peer = top_1_of_peer(folder.read_info(index.path).model or "", rows_of(pool), rows_of(test))
        print(f"{name}: semantic_search {100 * peer:.1f}", flush=True)
    banking = data / "faqs/banking"
    index = cagbert.index(banking / "pool.tsv.gz", train=banking / "train.tsv.gz", output=work / "banking")
    show("banking, with train", index, banking / "test.tsv.gz")


def reranked(data: Path, work: Path, run: Path) -> None:
    faqs = data / "faqs/insurance"
    index = cagbert.index(faqs / "pool.tsv.gz", dev=faqs / "dev.tsv.gz", run=run, output=work / "insurance")
    print(index.summary)
    show("insurance, reranked", index, faqs / "test.tsv.gz")


def aliases(data: Path, work: Path) -> None:
    """The pool is chip_sts's questions. Each query is one of them, with a disease's name swapped for an alias."""
    graph = data / "graphs/zh_disease_aliases.spo.gz"
    aliases_of: dict[str, list[str]] = {}
    with gzip.open(graph, "rt", encoding="utf-8") as file:
        for subject, predicate, object_ in (line.rstrip("\n").split("\t") for line in file):
            if predicate == "别名" and subject not in object_:
                aliases_of.setdefault(subject, []).append(object_)
    questions = list(dict.fromkeys(row["text_a"] for row in rows_of(data / "datasets/chip_sts/test.tsv.gz")))
    chooser = random.Random(0)
    queries = []
    for number, question in enumerate(questions):
        name = max((name for name in aliases_of if name in question), key=len, default=None)
        if name:
            queries.append({"query": question.replace(name, chooser.choice(aliases_of[name])), "id": str(number)})
    pool = [{"id": str(number), "question": question} for number, question in enumerate(questions)]
    print(f"{len(queries):,} constructed queries, and {len(pool):,} entries")
    show("no graph", cagbert.index(pool, output=work / "aliases"), queries)
    store = cagbert.load_kg(kg=graph, store=work / "aliases-store")
    show("zh_disease_aliases", cagbert.index(pool, store=store, output=work / "aliases"), queries)


def speed(data: Path, work: Path, entries: int) -> None:
    """Each question is the halves of two of banking's. Beyond 100,000 entries they repeat, to save reading them."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    chooser = random.Random(0)
    sentences = [row["query"].split() for row in rows_of(data / "faqs/banking/train.tsv.gz")]
    drawn = (chooser.sample(sentences, 2) for _ in range(_DISTINCT_TEXTS))
    texts = [" ".join(first[: len(first) // 2] + second[len(second) // 2 :]) for first, second in drawn]
    pool = {"id": list(range(entries)), "question": [texts[number % len(texts)] for number in range(entries)]}
    index = cagbert.index(pool, model=ENGLISH_SENTENCES, output=work / "constructed")
    del pool, texts
    print(f"{entries:,} entries take {harness.gigabytes(_memory_beside_model(index.path))} beside the model")

    searcher = cagbert.Searcher(index)
    model = SentenceTransformer(ENGLISH_SENTENCES)
    _, fields = folder.read_data(index.path, folder.read_info(index.path))
    vectors = util.normalize_embeddings(torch.tensor(fields[QUESTIONS].vectors).float())

    def peer(text: str, in_bfloat16: bool, **options: Any) -> None:
        with torch.autocast("cpu", enabled=in_bfloat16):
            vector = model.encode_query([text], convert_to_tensor=True, normalize_embeddings=True)
        util.semantic_search(vector.float(), vectors, top_k=5, **options)

    best = {"score_function": util.dot_score, "corpus_chunk_size": entries}
    sides: dict[str, Callable[[str], object]] = {
        "cagbert": lambda text: searcher.search([text]),
        "semantic_search by default": lambda text: peer(text, False),
        "with dot_score": lambda text: peer(text, False, **best),
        "with dot_score and bfloat16": lambda text: peer(text, True, **best),
    }
    queries = [row["query"] for row in rows_of(data / "faqs/banking/test.tsv.gz")]
    queries = queries[: _TIMED_QUERIES * _DISTINCT_TEXTS // max(entries, _DISTINCT_TEXTS)]
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(harness.TURNS):
        for name, search in sides.items():
            started = time.perf_counter()
            for query in queries:
                search(query)
            times[name].append(1000 * (time.perf_counter() - started) / len(queries))
    for name, of_side in times.items():
        ratio = harness.with_range(harness.ratios(of_side, times["cagbert"]), ".2f")
        print(f"{name}: {harness.with_range(of_side, '.1f')} ms a query, {ratio} times ours")


def _memory_beside_model(index: str) -> int:
    """The peak memory of a process that has searched the index, less that of one that has only used its model."""
    programs = [
        "import cagbert, sys; kept = cagbert.Searcher(sys.argv[1]); kept.search(['my card'])",
        "from training.retrieval.vectors import SentenceModel as M; import sys; M(sys.argv[2], 'cpu').vectors(['a'])",
    ]
    commands = [[sys.executable, "-c", program, index, ENGLISH_SENTENCES] for program in programs]
    with_index, model_alone = (harness.measure(command).peak_bytes for command in commands)
    return with_index - model_alone


def main() -> None:
    flags = harness.parser(__doc__)
    flags.add_argument("part", choices=("quality", "reranked", "aliases", "speed"))
    flags.add_argument("--run", type=Path, help="the reranker")
    flags.add_argument("--entries", type=int, default=_DISTINCT_TEXTS)
    given = flags.parse_args()
    work = given.work / "search"
    if given.part == "reranked":
        reranked(given.data, work, given.run)
    elif given.part == "speed":
        speed(given.data, work, given.entries)
    else:
        {"quality": quality, "aliases": aliases}[given.part](given.data, work)


if __name__ == "__main__":
    main()
