"""An index that is ready to search, with its sentence model, its graph and its reranker."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kg.errors import InputError
from kg.ragged import Array
from kg.store import Store
from pipeline.api import text_columns
from pipeline.storage import store_folder
from training import runs
from training.inference import files
from training.inference.loaded import CONFIDENCE, LoadedRun, local_run_folder
from training.retrieval import folder
from training.retrieval.fields import ANSWERS, Candidates, Field, candidates
from training.retrieval.folder import REDO, IndexInfo
from training.retrieval.names import Reading, TextReader
from training.retrieval.vectors import SentenceModel
from training.settings import USUAL_HITS, LoadingSettings

Hit = dict[str, Any]

DEPTH = 50  # Each kind of evidence offers so many entries, or as many as are asked for.
RERANKED = 10
_QUERIES_AT_ONCE = 256
_LONGEST_QUERY = 10_000  # Characters. The rest is not read.


class Ranked(NamedTuple):
    """A query's entries, the best first."""

    entries: Array
    scores: Array
    confidences: Array


@dataclass(frozen=True)
class Finder:
    """Finds a query's candidates. Building an index needs that too, before there are weights."""

    fields: dict[str, Field]
    reader: TextReader
    model: SentenceModel | None

    def read(self, texts: Sequence[str]) -> Iterator[tuple[Reading, Array | None]]:
        """Each query's reading and vector. One with no letter or digit has no vector, and so no candidate."""
        for start in range(0, len(texts), _QUERIES_AT_ONCE):
            batch = texts[start : start + _QUERIES_AT_ONCE]
            encodable = [text[:_LONGEST_QUERY].encode(errors="replace").decode() for text in batch]
            readings = list(self.reader.read(encodable))
            worded = [reading.text for reading in readings if reading.terms]
            vectors = iter(self.model.vectors(worded) if self.model and worded else ())
            for reading in readings:
                yield reading, next(vectors, None) if reading.terms else None

    def candidates(self, texts: Sequence[str], depth: int = DEPTH) -> list[Candidates]:
        return [candidates(self.fields, reading, vector, depth) for reading, vector in self.read(texts)]

    def with_margins(
        self, run: LoadedRun, field: str, texts: Sequence[str], found: list[Candidates], scores: list[Array]
    ) -> list[Array]:
        """Each query's `scores` beside the run's log-odds. Past the first few, candidates get the least of those."""
        firsts = [np.argsort(-of_query, kind="stable")[:RERANKED] for of_query in scores]
        pairs: list[tuple[str, ...]] = []
        for text, of_query, first in zip(texts, found, firsts, strict=True):
            places = of_query.nearest_questions[first]
            if field == ANSWERS:
                places = self.fields[ANSWERS].offsets[of_query.entries[first]]
            pairs += [(text, other) for other in self.fields[field].texts["text"].take(places).to_pylist()]
        margins = _margins(run, pairs)
        evidence = []
        for its_scores, first in zip(scores, firsts, strict=True):
            own, margins = np.split(margins, [len(first)])
            column = np.full(len(its_scores), own.min(initial=np.inf))
            column[first] = own
            evidence.append(np.column_stack([its_scores, column]))
        return evidence


class LoadedIndex:
    """The index at `path`. Threads may share it. `for_server`, it reads private copies of stores."""

    def __init__(self, path: str, device: str = "auto", for_server: bool = False) -> None:
        self.path = path
        self.info = folder.read_info(path)
        self.entries, fields = folder.read_data(path, self.info)
        reader = TextReader(_open_store(path, self.info, for_server))
        self.finder = Finder(fields, reader, _open_model(path, self.info, device))
        self._run = None
        reranker = self.info.reranker
        if reranker and reranker.weights:
            self._run = open_reranker(reranker.run, device, for_server)
            if self._run.identity != reranker.fingerprint:
                raise InputError(f"The run {reranker.run} has changed since {path} was made.\n{REDO}")

    def check(self, top_k: int | None, min_confidence: float = 0) -> None:
        if top_k is not None and top_k < 1:
            raise InputError(f"--top-k is {top_k}, but must be at least 1.")
        if not 0 <= min_confidence <= 1:
            raise InputError(f"--min-confidence is {min_confidence}, but must be a share from 0 to 1, such as 0.9.")
        if min_confidence and not self.info.is_calibrated:
            raise InputError(
                f"The hits of {self.path} have no confidence, since it has no labelled queries.\n"
                "Index it with --train or --dev, or leave out --min-confidence."
            )

    def search(self, texts: Sequence[str], top_k: int | None = None, min_confidence: float = 0) -> list[list[Hit]]:
        top_k = top_k or USUAL_HITS
        return [self._hits(ranked, top_k, min_confidence) for ranked in self.rank(texts, max(top_k, DEPTH))]

    def rank(self, texts: Sequence[str], depth: int = DEPTH, reranks: bool = True) -> list[Ranked]:
        found = self.finder.candidates(texts, depth)
        weights = self.info.weights
        scores = [weights.scores(of_query.evidence) for of_query in found]
        reranker = self.info.reranker
        if reranks and self._run and reranker and reranker.weights:
            weights = reranker.weights
            evidence = self.finder.with_margins(self._run, reranker.field, texts, found, scores)
            scores = list(map(weights.scores, evidence))
        ranked = []
        for of_query, its_scores in zip(found, scores, strict=True):
            order = np.argsort(-its_scores, kind="stable")
            ranked.append(Ranked(of_query.entries[order], its_scores[order], weights.confidences(its_scores)[order]))
        return ranked

    def _hits(self, ranked: Ranked, top_k: int, min_confidence: float) -> list[Hit]:
        confidences = ranked.confidences[:top_k].round(4)
        count = np.count_nonzero(confidences >= min_confidence)
        hits = []
        for entry, score, confidence in zip(ranked.entries[:count], ranked.scores, confidences, strict=False):
            [columns] = self.entries.slice(entry, 1).to_pylist()
            hit = {"id": columns["id"], "score": round(float(score), 4), CONFIDENCE: None}
            if self.info.is_calibrated:
                hit[CONFIDENCE] = float(confidence)
            hits.append(hit | columns)
        return hits


def open_reranker(run: str, device: str, for_server: bool = False) -> LoadedRun:
    path = local_run_folder(run, "torch")
    info = runs.read_run(path)
    if info.texts != 2 or not (info.scale or (info.task in ("pair", "ranking") and len(info.labels) == 2)):
        raise InputError(
            f"{run} can't rerank: its task is {info.task}, with {len(info.labels)} labels.\n"
            "Give --run a run for pairs, with two labels or a score."
        )
    return LoadedRun(path, LoadingSettings(run, device=device), for_server)


def _margins(run: LoadedRun, pairs: list[tuple[str, ...]]) -> Array:
    """The run's log-odds that each pair is right; or its score, in deviations from the mean."""
    if not pairs:
        return np.empty(0)
    outputs = np.array([output for part in files.infer(run, text_columns(pairs)) for output in part.outputs])
    if run.task.scale:
        mean, deviation = run.task.scale
        return (outputs.ravel() - mean) / deviation
    margins = outputs[:, 1] - outputs[:, 0]
    return margins if run.task.positive else -margins


def _open_store(path: str, info: IndexInfo, for_server: bool) -> Store | None:
    if not info.store:
        return None
    try:
        store_info = store_folder.read_checked(info.store)
    except InputError as error:
        raise InputError(f"{path} needs its store, but {str(error).splitlines()[0]}\n{REDO}") from error
    if store_info.fingerprint != info.graph:
        raise InputError(f"The store {info.store} has changed since {path} was made.\n{REDO}")
    open_store = store_folder.open_private_copy if for_server else store_folder.open_store
    return open_store(info.store, store_info)


def _open_model(path: str, info: IndexInfo, device: str) -> SentenceModel | None:
    if not info.model:
        return None
    model = SentenceModel(info.model, device)
    if not model.has_probe(info.probe):
        raise InputError(f"The model {info.model} has changed since {path} was made.\n{REDO}")
    return model
