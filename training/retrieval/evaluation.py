"""Scoring a search on labelled queries, beside its parts alone, and reporting the misses."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array
from pipeline.bm25 import highest
from pipeline.reporting import pages
from pipeline.settings import ReadSettings
from pipeline.support import console
from training.inference import evaluation_report as report
from training.results import Evaluation
from training.retrieval.fields import ANSWERS, LABELLED, POOL, QUESTIONS, STAND_IN, Field
from training.retrieval.loaded import DEPTH, LoadedIndex, Ranked
from training.retrieval.pool import Pool, Query, Wordings, read_queries
from training.retrieval.vectors import cosines
from training.tasks import calibration

_SEARCH = "this search"
_SHOWN_MISSES = 50
_QUERIES_AT_ONCE = 64


def evaluate(index: LoadedIndex, paths: list[str], reading: ReadSettings, output: Path | None) -> Evaluation:
    fields = index.finder.fields
    pool = Pool(index.entries, _wordings(fields[QUESTIONS]), _wordings(fields.get(ANSWERS)))
    queries = read_queries(paths, reading, pool)
    ranked, entries_by_method = _rank(index, [query.text for query in queries])
    ranks = {method: _ranks(queries, found) for method, found in entries_by_method.items()}
    methods = {method: _scores(of_method) for method, of_method in ranks.items()}

    confidences = np.array([of.confidences[:1].sum() for of in ranked]).round(4)
    coverage = calibration.report(confidences, ranks[_SEARCH] == 1) if index.info.is_calibrated else None
    questions = fields[QUESTIONS].texts
    learnt = set(questions.filter(pc.equal(questions["origin"], LABELLED))["text"].to_pylist())
    seen = sum(query.text in learnt for query in queries)
    warnings = [f"{seen:,} of the queries were given to --train, which makes them easy."] if seen else []
    misses = _misses(index, queries, ranked, ranks[_SEARCH])
    evaluation: dict[str, Any] = {
        "format_version": report.FORMAT_VERSION,
        "index": index.path,
        "input": paths,
        "task": "search",
        "main_metric": "top_1",
        "scores": methods[_SEARCH] | {"queries": len(queries)},
        "methods": methods,
        "calibration": coverage,
        "rows": {"wrong": len(misses), "in_train": seen},
    }

    for warning in warnings:
        console.warn(warning)
    if output:
        page = pages.render(
            "training.retrieval",
            "search.html",
            index=Path(index.path).resolve().name,
            source=", ".join(Path(path).name for path in paths),
            evaluation=evaluation,
            warnings=warnings,
            methods=_methods_table(methods, report.percent),
            coverage=report.coverage_table(coverage, report.percent) if coverage else None,
            misses=misses[:_SHOWN_MISSES].to_pylist(),
        )
        report.write(output, evaluation, page, misses)
    sections = [console.table(_methods_table(methods, console.score))]
    if coverage:
        table = console.table(report.coverage_table(coverage, console.score))
        sections.append(f"{table}\nExpected calibration error: {console.score(coverage['error'])}.")
    sections.append(f"Misses     {len(misses):,} of {len(queries):,} queries{report.where_written(output)}")
    summary = console.printable("\n\n".join(sections))
    path = str(output) if output else None
    return Evaluation(path, summary, evaluation["scores"], {}, [], misses, calibration=coverage, methods=methods)


def _wordings(field: Field | None) -> Wordings:
    if not field:
        return Wordings([], [])
    texts = field.texts.filter(pc.equal(field.texts["origin"], POOL))
    return Wordings(texts["text"].to_pylist(), texts["entry"].to_pylist())


def _rank(index: LoadedIndex, texts: list[str]) -> tuple[list[Ranked], dict[str, list[Array]]]:
    """The search's results, and each method's entries for each query.

    BM25 and the vectors alone go by an entry's best question, or by its answer if most entries have no question.
    """
    fields = index.finder.fields
    stand_ins = pc.sum(pc.equal(fields[QUESTIONS].texts["origin"], STAND_IN)).as_py()
    field = fields[ANSWERS if 2 * stand_ins > len(index.entries) else QUESTIONS]
    reranker = index.info.reranker
    ranked: list[Ranked] = []
    by_method: dict[str, list[Array]] = {_SEARCH: []}
    with console.progress("Searching", len(texts), "query") as bar:
        for start in range(0, len(texts), _QUERIES_AT_ONCE):
            batch = texts[start : start + _QUERIES_AT_ONCE]
            ranked += index.rank(batch)
            if reranker and reranker.weights:
                first = [of.entries for of in index.rank(batch, reranks=False)]
                by_method.setdefault("without the reranker", []).extend(first)
            for reading, vector in index.finder.read(batch):
                scores = field.best_by_entry(field.words.scores(reading.terms))
                best = highest(scores, DEPTH)
                by_method.setdefault("BM25 alone", []).append(best[scores[best] > 0])
                if field.vectors is not None:
                    best = best[:0]
                    if vector is not None:
                        best = highest(field.best_by_entry(cosines(vector, field.vectors)), DEPTH)
                    by_method.setdefault("the vectors alone", []).append(best)
            bar.update(len(batch))
    by_method[_SEARCH] = [of.entries for of in ranked]
    return ranked, by_method


def _ranks(queries: list[Query], found: list[Array]) -> Array:
    """The rank of each query's first right entry. Beyond `DEPTH` it is infinite."""
    ranks = []
    for query, entries in zip(queries, found, strict=True):
        is_right = np.isin(entries[:DEPTH], query.right)
        ranks.append(1 + is_right.argmax() if is_right.any() else np.inf)
    return np.array(ranks, np.float64)


def _scores(ranks: Array) -> dict[str, float]:
    return {"top_1": float((ranks == 1).mean()), "top_5": float((ranks <= 5).mean()), "mrr": float((1 / ranks).mean())}


def _methods_table(methods: dict[str, dict[str, float]], format_share: Any) -> list[list[str]]:
    rows = [[method, *map(format_share, scores.values())] for method, scores in methods.items()]
    return [["", "top-1", "top-5", "MRR"], *rows]


def _misses(index: LoadedIndex, queries: list[Query], ranked: list[Ranked], ranks: Array) -> pa.Table:
    """The queries whose first hit is wrong, the surest first. An entry is shown by its id and its first question."""
    questions = index.finder.fields[QUESTIONS]

    def shown(entries: Any) -> tuple[str, str]:
        ids = index.entries["id"].take(pa.array(entries, pa.int64())).to_pylist()
        texts = questions.texts["text"].take(questions.offsets[list(entries)]).to_pylist()
        return ", ".join(ids), " | ".join(texts)

    rows = []
    missed = [place for place in range(len(queries)) if ranks[place] > 1]
    for place in sorted(missed, key=lambda place: -ranked[place].confidences[:1].sum()):
        entries, _, confidences = ranked[place]
        rank = int(ranks[place]) if ranks[place] <= DEPTH else None
        confidence = round(float(confidences[0]), 4) if index.info.is_calibrated and len(entries) else None
        cells = (queries[place].text, *shown(queries[place].right), rank, *shown(entries[:1].tolist()), confidence)
        rows.append(dict(zip(_MISS.names, cells, strict=True)))
    return pa.Table.from_pylist(rows, _MISS)


_MISS = pa.schema(
    {
        "query": pa.string(),
        "gold": pa.string(),
        "gold_text": pa.string(),
        "gold_rank": pa.int64(),
        "prediction": pa.string(),
        "prediction_text": pa.string(),
        "confidence": pa.float64(),
    }
)
