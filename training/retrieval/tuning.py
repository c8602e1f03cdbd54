"""Choosing an index's weights: on labelled queries, or else by looking for the pool's own questions, each left out."""

from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from kg.ragged import Array
from pipeline.storage import fs
from pipeline.support import console
from training.data.splits import sample_indices
from training.retrieval.fields import LABELLED, POOL, QUESTIONS, Field, candidates
from training.retrieval.folder import Reranker
from training.retrieval.loaded import DEPTH, Finder, open_reranker
from training.retrieval.pool import Query
from training.retrieval.weights import Case, Weights, fit, reciprocal_ranks

_MOST_CASES = 2_000  # Of each source.
_MOST_RERANKED_QUERIES = 500
_QUERIES_AT_ONCE = 25


def choose_weights(finder: Finder, dev: list[Query], default: Weights) -> tuple[Weights, dict[str, int]]:
    """The weights, and the number of queries of each source that chose them."""
    questions = finder.fields[QUESTIONS]
    dev = _sample(dev, _MOST_CASES)
    found = finder.candidates([query.text for query in dev])
    dev_cases = [Case(of.evidence, np.isin(of.entries, query.right)) for query, of in zip(dev, found, strict=True)]
    by_source = {"dev": dev_cases, "train": _left_out_cases(finder, _of_origin(questions, LABELLED))}
    if not any(by_source.values()):
        has_others = questions.counts[questions.entry_of] > 1
        by_source["pool"] = _left_out_cases(finder, _of_origin(questions, POOL) & has_others)
    cases = [case for of_source in by_source.values() for case in of_source]
    counts = {source: len(of_source) for source, of_source in by_source.items() if of_source}
    return (fit(cases, default) if cases else default), counts


def reranker_chooser(run: str, device: str) -> Callable[[Finder, list[Query], Weights], Reranker]:
    """Load the run now, so that a wrong one is refused before the index is built, and give what weighs it on dev."""
    loaded = open_reranker(run, device)

    def choose(finder: Finder, dev: list[Query], weights: Weights) -> Reranker:
        dev = _sample(dev, _MOST_RERANKED_QUERIES)
        without = Weights([1.0, 0.0], weights.no_fit)
        tried = []
        for name, field in finder.fields.items():
            if not _of_origin(field, POOL).any():
                continue
            cases = []
            with console.progress(f"Reranking dev by {name}", len(dev), "query") as bar:
                for start in range(0, len(dev), _QUERIES_AT_ONCE):
                    queries = dev[start : start + _QUERIES_AT_ONCE]
                    texts = [query.text for query in queries]
                    found = finder.candidates(texts)
                    scores = [weights.scores(of.evidence) for of in found]
                    evidence = finder.with_margins(loaded, name, texts, found, scores)
                    for query, of, its_evidence in zip(queries, found, evidence, strict=True):
                        cases.append(Case(its_evidence, np.isin(of.entries, query.right)))
                    bar.update(len(queries))
            fitted = fit(cases, without)
            before = reciprocal_ranks(cases, without)
            after = reciprocal_ranks(cases, fitted)
            # A gain within its standard error may be luck, and would still cost ten pairs a query.
            helps = (after - before).mean() > (after - before).std() / np.sqrt(len(cases))
            dev_mrr = [round(float(ranks.mean()), 4) for ranks in (before, after)]
            tried.append(Reranker(fs.absolute(run), loaded.identity, name, fitted if helps else None, dev_mrr))
        return max(tried, key=lambda reranker: (bool(reranker.weights), reranker.dev_mrr[1]))

    return choose


def _sample(queries: list[Query], most: int) -> list[Query]:
    return [queries[place] for place in sample_indices(len(queries), most, 0)]


def _of_origin(field: Field, origin: str) -> Array:
    return pc.equal(field.texts["origin"], origin).to_numpy()


def _left_out_cases(finder: Finder, may_be_left_out: Array) -> list[Case]:
    """Search for some of the questions, each as if the index lacked it. One that several entries have can't be."""
    questions = finder.fields[QUESTIONS]
    _, numbers, uses = np.unique(questions.texts["key"].to_numpy(), return_inverse=True, return_counts=True)
    places = np.flatnonzero(may_be_left_out & (uses[numbers] == 1))
    places = places[sample_indices(len(places), _MOST_CASES, 0)]
    readings = finder.reader.read(questions.texts["text"].take(places).to_pylist())
    cases = []
    for place, reading in zip(places.tolist(), readings, strict=True):
        vector = None if questions.vectors is None else questions.vectors[place]
        found = candidates(finder.fields, reading, vector, DEPTH, left_out=place)
        cases.append(Case(found.evidence, found.entries == questions.entry_of[place]))
    return cases
