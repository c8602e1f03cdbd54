"""An index's questions or its answers, and the evidence that they give for each entry."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kg.ragged import Array, offsets_of, ranges
from pipeline.bm25 import Bm25, highest
from training.retrieval.names import Reading
from training.retrieval.vectors import cosines

QUESTIONS = "questions"
ANSWERS = "answers"
# Where a text comes from: the pool, a labelled query, or another text of an entry that has none of this field.
POOL = "pool"
LABELLED = "labelled"
STAND_IN = "stand-in"
_TEXTS = "texts.parquet"
_VECTORS = "vectors.npy"

# What speaks for an entry: the best of its questions and all of them together, and the best of its answers, each by
# vectors and by words. The last speaks against it: it has another of a family of numbered names than the query does.
EVIDENCE = (
    "best_question_vector",
    "all_question_vectors",
    "answer_vector",
    "best_question_words",
    "all_question_words",
    "answer_words",
    "other_number",
)


class Field:
    """Every entry has at least one of the `texts`, which are in the order of their entries.

    Their columns are `entry`, `text`, `origin`, and `key`, which is a hash of what the sentence model read.
    """

    def __init__(self, texts: pa.Table, words: Bm25, vectors: Array | None) -> None:
        self.texts = texts
        self.words = words
        self.vectors = vectors
        self.entry_of: Array = texts["entry"].to_numpy()
        self.counts = np.bincount(self.entry_of)
        self.offsets = offsets_of(self.counts)
        self._sum_lengths = np.where(self.counts == 1, 1, np.nan)  # Each is worked out when it is first needed.

    @staticmethod
    def load(folder: Path) -> "Field":
        path = folder / _VECTORS
        vectors = np.load(path, allow_pickle=False) if path.is_file() else None
        return Field(pq.read_table(folder / _TEXTS), Bm25.load(folder), vectors)

    def save(self, folder: Path) -> None:
        self.words.save(folder)
        pq.write_table(self.texts, folder / _TEXTS)
        if self.vectors is not None:
            np.save(folder / _VECTORS, self.vectors)

    def best_by_entry(self, scores: Array) -> Array:
        if len(scores) == len(self.counts):
            return scores
        return np.maximum.reduceat(scores, self.offsets[:-1])

    def places_of(self, entries: Array) -> tuple[Array, Array]:
        """The places of these entries' texts, and where each entry's begin among them."""
        counts = self.counts[entries]
        return ranges(self.offsets[entries], counts), offsets_of(counts)[:-1]

    def sum_lengths(self, entries: Array) -> Array:
        """For each entry, the length of the sum of its texts' unit vectors."""
        assert self.vectors is not None
        for entry in entries[np.isnan(self._sum_lengths[entries])].tolist():
            vectors = self.vectors[self.offsets[entry] : self.offsets[entry + 1]].astype(np.float32)
            units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1)
            self._sum_lengths[entry] = np.linalg.norm(units.sum(axis=0))
        return self._sum_lengths[entries]

    def have_any(self, terms: list[str], entries: Array) -> Array:
        """Whether each entry has any of the terms."""
        return self.best_by_entry(self.words.scores(terms))[entries] > 0


class Candidates(NamedTuple):
    """The entries that may be a query's, with a row of `EVIDENCE` for each, and each one's nearest question."""

    entries: Array
    evidence: Array
    nearest_questions: Array


def candidates(
    fields: dict[str, Field], reading: Reading, vector: Array | None, depth: int, left_out: int | None = None
) -> Candidates:
    """The `depth` best entries by each kind of evidence. The query may be the question at the place `left_out`."""
    questions = fields[QUESTIONS]
    answers = fields.get(ANSWERS)
    by_words = {name: field.words.scores(reading.terms) for name, field in fields.items()}
    by_vector = None
    if vector is not None and questions.vectors is not None:
        by_vector = cosines(vector, questions.vectors)
    if left_out is not None:
        by_words[QUESTIONS][left_out] = 0
        if by_vector is not None:
            by_vector[left_out] = 0

    found = []
    for name, scores in by_words.items():
        best = fields[name].best_by_entry(scores)
        top = highest(best, depth)
        found.append(top[best[top] > 0])
    if by_vector is not None:
        found.append(highest(questions.best_by_entry(by_vector), depth))
    entries = np.unique(np.concatenate(found))
    if not len(entries):
        return Candidates(entries, np.empty((0, len(EVIDENCE))), entries)

    places, starts = questions.places_of(entries)
    is_own = np.zeros(len(entries), np.bool_)
    if left_out is not None:
        is_own = entries == questions.entry_of[left_out]
    nearness = by_words[QUESTIONS][places]
    evidence = dict.fromkeys(EVIDENCE, np.zeros(len(entries)))
    evidence["best_question_words"] = np.maximum.reduceat(nearness, starts)
    evidence["all_question_words"] = np.add.reduceat(nearness, starts) / (questions.counts[entries] - is_own)
    if by_vector is not None:
        sums = np.add.reduceat(by_vector[places], starts)
        # Without the query's own vector q, the sum s has the squared length s·s - 2 q·(s - q) - 1.
        squared_lengths = questions.sum_lengths(entries) ** 2 - is_own * (2 * sums + 1)
        evidence["all_question_vectors"] = sums / np.sqrt(squared_lengths.clip(1e-3))
        evidence["best_question_vector"] = np.maximum.reduceat(by_vector[places], starts)
        nearness = nearness + by_vector[places]
    if answers:
        answer_places, answer_starts = answers.places_of(entries)
        evidence["answer_words"] = np.maximum.reduceat(by_words[ANSWERS][answer_places], answer_starts)
        if vector is not None and answers.vectors is not None:
            by_answer = cosines(vector, answers.vectors[answer_places])
            evidence["answer_vector"] = np.maximum.reduceat(by_answer, answer_starts)
    evidence["other_number"] = _have_other_number(fields, reading, entries)

    nearest_first = np.lexsort((-nearness, questions.entry_of[places]))
    return Candidates(entries, np.column_stack(list(evidence.values())), places[nearest_first[starts]])


def _have_other_number(fields: dict[str, Field], reading: Reading, entries: Array) -> Array:
    """Whether each entry is about type 2 where the query is about type 1. Its questions decide before its answers."""
    conflicts = np.zeros(len(entries), np.bool_)
    for family, members in reading.families.items():
        is_decided = np.zeros(len(entries), np.bool_)
        for field in fields.values():
            has_family = field.have_any([family], entries)
            conflicts |= has_family & ~is_decided & ~field.have_any(members, entries)
            is_decided |= has_family
    return conflicts
