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


class Ranking(Task):
    """Right and wrong answers to questions, which are told apart by `qid`, or else by their text."""

    metric_names = ("mrr", "map", *Task.metric_names)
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
        """Whole questions, at least one: leaving out a question's answers would change its rank."""
        question = _questions(rows)
        sizes = np.bincount(question)
        drawn = np.random.default_rng(seed).permutation(len(sizes))
        count = np.searchsorted(np.cumsum(sizes[drawn]), most or len(rows), side="right")
        return np.flatnonzero(np.isin(question, drawn[: max(count, 1)]))

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return {**metrics.ranking(*self._answers(outputs, rows)), **super().score(outputs, rows)}

    def cases(self, rows: pa.RecordBatch) -> Array:
        return _questions(rows)

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Tally:
        """A question's score is entered at its first right answer."""
        if self.main_metric in Task.metric_names:
            return super().tally(outputs, rows)
        margin, relevant, question = self._answers(outputs, rows)
        first = np.flatnonzero(relevant)[np.unique(question[relevant], return_index=True)[1]]
        scores, is_scored = np.zeros((2, len(rows)))
        scores[first] = [
            1 / ranks[0] if self.main_metric == "mrr" else metrics.average_precision(ranks)
            for ranks in metrics.ranks_of_right_answers(margin, relevant, question)
        ]
        is_scored[first] = 1
        return Tally.of_rows(scores, is_scored)

    def answer(self, outputs: list[Array], rows: pa.RecordBatch, place: int) -> str:
        ranks = metrics.ranks_of_right_answers(*self._answers(outputs, rows))
        return f"rank {ranks[0][0]}" if ranks else "no right answer"

    def _answers(self, outputs: list[Array], rows: pa.RecordBatch) -> tuple[Array, Array, Array]:
        """Each row's score, whether it is a right answer, and its question's number."""
        logits = np.array(outputs, np.float64)
        margin = (logits[:, 1] - logits[:, 0]) * (1 if self.positive else -1)
        return margin, self.targets(rows) == self.positive, self.cases(rows)


def _questions(rows: SplitRows | pa.RecordBatch) -> Array:
    """By id, or by text in the files that have no ids."""
    names = [name for name in Ranking.columns if name in rows.schema.names]
    keys = pc.coalesce(*(pc.binary_join_element_wise(name, rows.column(name), " ") for name in names))
    return numbered(keys.combine_chunks() if isinstance(keys, pa.ChunkedArray) else keys)
