"""One label for a text or a pair. Its `Task` is also the base of every other task, and so holds their defaults.

Only a loss may import torch, since an export runs without it.
"""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.ragged import Array
from pipeline.support import console
from training.data.splits import EVALUATION_SEED, SplitRows, sample_indices
from training.tasks import calibration, metrics
from training.tasks.metrics import Metrics, Tally

IGNORED = -100  # A target that the loss leaves out.
_WORDS_FOR_YES = ("1", "yes", "true", "pos", "positive", "是", "好评", "正面", "正向", "积极")


class Decision(NamedTuple):
    """What is predicted for a row.

    A row has one *answer*, its label; but in NER each entity is one, and a regression has none. For each answer,
    `evidence` has the probabilities that it is calibrated by, of which the first is its score.
    """

    label: Any
    scores: Any
    evidence: Sequence[tuple[float, ...]] = ()


class Task:
    """How a task's labels become targets and a loss, and its outputs become answers and scores.

    `outputs` are always a list of each row's logits, in the order of the rows.
    """

    metric_names: tuple[str, ...] = ("accuracy", "macro_f1", "f1", "precision", "recall")  # The first is the default.
    sign = 1  # It is -1 if a lower main metric is better.
    span = 1.0  # About the most that two values of the main metric can differ.
    is_ner = False
    several_labels = False
    problem_type: str | None = None  # The task's name in a config of transformers.
    tallies_add_up = True  # Whether a subset's tally can be cut from that of all rows, and needn't be made anew.
    scale: tuple[float, float] | None = None  # If its outputs are numbers, this is their mean and deviation in train.
    calibration: list[float] | None = None
    scores_any_rows = True  # Whether its main metric means anything on a random sample of rows.
    less_common_is_positive = False
    columns: tuple[str, ...] = ()  # The shards' columns that it reads, beside the label.

    def __init__(
        self,
        labels: list[str],
        thresholds: list[float] | None = None,
        metric: str | None = None,
        whole_words: bool = True,
        positive_label: str | None = None,
    ) -> None:
        self.labels = labels
        self.thresholds = thresholds
        self.whole_words = whole_words
        self.main_metric = metric or self.metric_names[0]
        self.positive: int | None = None  # The number of the label that precision and recall are about.
        self._weights: Any = None

        usable_metrics = list(self.metric_names)
        if self.is_ner or self.several_labels:
            if positive_label is not None:
                raise InputError("--positive-label is for rows that have one of two labels.\nLeave it out.")
        else:
            self.positive = _positive_number(labels, positive_label)
            if self.positive is None:
                usable_metrics = [name for name in usable_metrics if name not in ("precision", "recall")]
        if self.main_metric not in usable_metrics:
            listed = ", ".join(usable_metrics)
            raise InputError(f"--metric is {metric!r}, but for these shards it must be one of: {listed}.")

    @property
    def output_names(self) -> list[str]:
        return self.labels

    @property
    def positive_label(self) -> str | None:
        if self.positive is None:
            return None
        return self.labels[self.positive]

    def check(self) -> None:
        """Refuse labels that nothing can be learnt from."""
        if len(self.labels) < 2:
            raise InputError(
                f"The shards have {len(self.labels)} distinct labels ({console.listed(self.labels) or 'none'}), and "
                f"training needs at least two.\nCheck the label column, and --columns of {console.command('inject')}."
            )

    def unlearnable(self, rows: pa.RecordBatch) -> list[str]:
        """Warnings about the labels of these train rows."""
        return []

    def sample(self, rows: SplitRows, most: int | None, seed: int = EVALUATION_SEED) -> Array:
        """The indices of the rows to score, in order."""
        return sample_indices(len(rows), most, seed)

    def targets(self, batch: pa.RecordBatch) -> Array:
        """The rows' labels, as the loss takes them."""
        return self._label_numbers(batch["label"])

    def tagged(self, rows: pa.RecordBatch) -> Array:
        """Whether each token's logits are ever read, as `[row, token]`, in a task that tags tokens."""
        lengths = rows["text_length"].to_numpy()
        tokens = np.arange(lengths.max())
        return (tokens > 0) & (tokens < lengths[:, None] - 1)

    def fit(self, rows: SplitRows, chosen: Array) -> None:
        """Take what it needs from the train rows, before the model is made."""

    def balance(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Weigh the loss so that every label of these rows counts as much in all, and the mean weight is 1."""
        counts = np.zeros(len(self.output_names), np.int64)
        for batch in batches:
            targets = self.targets(batch)
            counts += np.bincount(targets[targets >= 0], minlength=len(counts))
        self._weights = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)

    def weighted(self, weights: Array | None) -> "Task":
        """A copy whose loss gives each output these weights."""
        task = copy.copy(self)
        task._weights = weights
        return task

    def weights_for(self, logits: Any) -> Any:
        """Each output's weight, or None if the loss has none. They are moved to the device of `logits` once."""
        if isinstance(self._weights, np.ndarray):
            self._weights = logits.new_tensor(self._weights)
        return self._weights

    def loss_sum(self, logits: Any, targets: Any) -> Any:
        """The loss, summed over rows or over tokens, so that processes and accumulated batches can share a divisor."""
        from torch.nn.functional import cross_entropy

        weights = self.weights_for(logits)
        return cross_entropy(logits.flatten(0, -2), targets.flatten(), weights, ignore_index=IGNORED, reduction="sum")

    def distance(self, logits: Any, teacher: Any) -> Any:
        """How far each row's or token's outputs are from a teacher's: the Kullback-Leibler divergence."""
        student_logs = logits.log_softmax(dim=-1)
        teacher_logs = teacher.log_softmax(dim=-1)
        return (teacher_logs.exp() * (teacher_logs - student_logs)).sum(dim=-1)

    def tune(self, outputs: list[Array], rows: pa.RecordBatch) -> None:
        """Fit, on dev, whatever turns outputs into labels."""

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        predicted = np.argmax(outputs, axis=1)
        return metrics.classification(predicted, self.targets(rows), len(self.labels), self.positive)

    def report(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        """A split's entry in metrics.json."""
        return {**self.score(outputs, rows), "rows": len(rows)}

    def cases(self, rows: pa.RecordBatch) -> Array:
        """Each row's case, numbered from 0. Rows that are no independent evidence share one: here, a text's copies."""
        return numbered(rows["text_hash"])

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Tally:
        """What each row adds to the main metric."""
        predicted = np.array([logits.argmax() for logits in outputs])
        actual = self.targets(rows)
        if self.main_metric == "accuracy":
            return Tally.of_rows(predicted == actual)
        if self.main_metric == "macro_f1" or self.positive is None:
            row = np.tile(np.arange(len(rows)), 2)
            is_correct = np.tile(predicted == actual, 2)
            return metrics.macro_f1_tally(row, np.append(predicted, actual), is_correct, len(rows))
        says_positive = predicted == self.positive
        is_positive = actual == self.positive
        return metrics.tally(self.main_metric, says_positive & is_positive, says_positive, is_positive)

    def probabilities(self, logits: Array) -> Array:
        return softmax(logits)

    def decide(self, outputs: list[Array], rows: pa.RecordBatch, top: int | None = None) -> Iterable[Decision]:
        """Each row's decision. `top` keeps only so many labels' scores, the highest first."""
        all_scores = softmax(np.array(outputs))
        for scores, best in zip(all_scores, all_scores.argmax(axis=-1).tolist(), strict=True):
            yield Decision(self.labels[best], self._scores_by_label(scores, top), [(scores[best],)])

    def are_right(self, decisions: list[Decision], rows: pa.RecordBatch) -> Array:
        """Whether each of the rows' answers is right."""
        are_right = []
        for decision, gold in zip(decisions, rows["label"].to_pylist(), strict=True):
            are_right += self._are_right_in_row(decision, gold)
        return np.array(are_right, np.bool_)

    def calibrate(self, outputs: list[Array], rows: pa.RecordBatch) -> None:
        """Fit, on dev, what turns an answer's evidence into the chance that it is right."""
        decisions = list(self.decide(outputs, rows, top=1))
        evidence = _evidence_of(decisions)
        if len(evidence):
            self.calibration = calibration.fit(evidence, self.are_right(decisions, rows))

    def confidences(self, decisions: list[Decision]) -> Array:
        """For each answer, the chance that it is right. Without a calibration, that is its score."""
        evidence = _evidence_of(decisions)
        if not len(evidence):
            return evidence
        if self.calibration:
            return calibration.apply(self.calibration, evidence)
        return evidence[:, 0]

    def uncertainties(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        """For each row, how many mistakes the model expects to have made in it."""
        return 1 - softmax(np.array(outputs)).max(axis=1)

    def agree(self, one: Decision, other: Decision) -> bool:
        return one.label == other.label

    def answer(self, outputs: list[Array], rows: pa.RecordBatch, place: int) -> Any:
        """What a comparison's page shows as the answer for one of a case's rows."""
        return list(self.decide(outputs, rows))[place].label

    def _are_right_in_row(self, decision: Decision, gold: Any) -> list[bool]:
        return [decision.label == gold]

    def _label_numbers(self, labels: pa.Array) -> Array:
        return pc.index_in(labels, pa.array(self.labels, pa.string())).to_numpy().astype(np.int64)

    def _scores_by_label(self, scores: Array, top: int | None) -> dict[str, float]:
        if top is None:
            return dict(zip(self.labels, scores.round(6).tolist(), strict=True))
        count = min(top, len(scores))
        least_score = np.partition(scores, -count)[-count]
        candidates = np.flatnonzero(scores >= least_score)
        best = candidates[np.argsort(-scores[candidates], kind="stable")[:top]]
        return {self.labels[label]: score for label, score in zip(best, scores[best].round(6).tolist(), strict=True)}


def _positive_number(labels: list[str], positive_label: str | None) -> int | None:
    """Which of two labels is the positive one, and so in ranking the right answer. None unless there are two.

    By default it is the one that sorts last, unless the other is a word for yes.
    """
    if positive_label is not None:
        if len(labels) != 2 or positive_label not in labels:
            raise InputError(
                f"--positive-label is {positive_label!r}, but must be one of exactly two labels. "
                f"These are: {console.listed(labels)}."
            )
        return labels.index(positive_label)
    if len(labels) != 2:
        return None
    if labels[0].lower() in _WORDS_FOR_YES and labels[1] != "2":  # Beside a 2, a 1 is a number and no yes.
        return 0
    return 1


def _evidence_of(decisions: list[Decision]) -> Array:
    """A line of probabilities for each answer."""
    return np.array([probabilities for decision in decisions for probabilities in decision.evidence])


def softmax(logits: Array) -> Array:
    exponents = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return exponents / exponents.sum(axis=-1, keepdims=True)


def numbered(values: pa.Array) -> Array:
    """Number the values from 0, with one number for equal ones."""
    return pc.dictionary_encode(values).indices.to_numpy()
