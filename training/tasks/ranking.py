"""Ranking a question's answers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.ragged import Array
from pipeline.support import console
from training.data.splits import EVALUATION_SEED, SplitRows
from training.tasks import metrics
from training.tasks.classification import Task, numbered
from training.tasks.metrics import Metrics, Tally

_QUESTION_METRICS = {"mrr": metrics.reciprocal_rank, "map": metrics.average_precision}


class Ranking(Task):
    """Right and wrong answers to questions, which are told apart by `qid`, or else by their text."""

    metric_names = (*_QUESTION_METRICS, *Task.metric_names)
    scores_any_rows = False
    less_common_is_positive = True
    columns = ("qid", "text_a")

    def check(self) -> None:
        if len(self.labels) != 2:
            raise InputError(
                f"Ranking needs two labels, wrong and right, but the shards have: {console.listed(self.labels)}.\n"
                "Inject the dataset with --task pair."
            )

    def sample(self, rows: SplitRows, most: int | None, seed: int = EVALUATION_SEED) -> Array:
        """The rows of whole questions, and of one at least. Leaving out some answers would change the ranks."""
        question = _questions(rows)
        sizes = np.bincount(question)
        drawn = np.random.default_rng(seed).permutation(len(sizes))
        count = np.searchsorted(np.cumsum(sizes[drawn]), most or len(rows), side="right")
        return np.flatnonzero(np.isin(question, drawn[: max(count, 1)]))

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        of_questions = metrics.ranking(*self._answers(outputs, rows))
        return of_questions | super().score(outputs, rows)

    def cases(self, rows: pa.RecordBatch) -> Array:
        return _questions(rows)

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Tally:
        """For MRR and MAP, a question's score is entered at the row of its first right answer."""
        if self.main_metric not in _QUESTION_METRICS:
            return super().tally(outputs, rows)
        margin, relevant, question = self._answers(outputs, rows)
        _, first_among_right = np.unique(question[relevant], return_index=True)
        first_right = np.flatnonzero(relevant)[first_among_right]
        score_of = _QUESTION_METRICS[self.main_metric]
        scores = np.zeros(len(rows))
        scores[first_right] = [score_of(ranks) for ranks in metrics.ranks_of_right_answers(margin, relevant, question)]
        is_scored = np.zeros(len(rows))
        is_scored[first_right] = 1
        return Tally.of_rows(scores, is_scored)

    def answer(self, outputs: list[Array], rows: pa.RecordBatch, place: int) -> str:
        ranks = metrics.ranks_of_right_answers(*self._answers(outputs, rows))
        if not ranks:
            return "no right answer"
        return f"rank {ranks[0][0]}"

    def _answers(self, outputs: list[Array], rows: pa.RecordBatch) -> tuple[Array, Array, Array]:
        """Each row's score, whether it is a right answer, and its question's number."""
        logits = np.array(outputs, np.float64)
        margin = logits[:, 1] - logits[:, 0]
        if not self.positive:
            margin = -margin
        return margin, self.targets(rows) == self.positive, self.cases(rows)


def _questions(rows: SplitRows | pa.RecordBatch) -> Array:
    """Number the rows' questions from 0: by id, or by text in the files that have no ids."""
    names = [name for name in Ranking.columns if name in rows.schema.names]
    # A key begins with its column's name, so that no id equals a text.
    keys_by_column = [pc.binary_join_element_wise(name, rows.column(name), " ") for name in names]
    keys = pc.coalesce(*keys_by_column)
    if isinstance(keys, pa.ChunkedArray):
        keys = keys.combine_chunks()
    return numbered(keys)
