"""One label for a text or a pair, and so the defaults of every task. Only a loss may import torch.

Which of two labels is the positive one: what precision and recall are about, and in ranking the right answer.
"""

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.ragged import Array
from pipeline.shards import Manifest
from pipeline.support import console
from training.data.splits import EVALUATION_SEED, SplitRows, labelled_rows, sample, tables
from training.tasks import calibration, metrics
from training.tasks.metrics import Metrics, Tally

_YES = ("1", "yes", "true", "pos", "positive", "是", "好评", "正面", "正向", "积极")


def number_of(labels: list[str], given: str | None) -> int | None:
    """By default the one that sorts last, unless the other is a word for yes. None unless there are two."""
    if given is None:
        return None if len(labels) != 2 else 0 if labels[0].lower() in _YES and labels[1] != "2" else 1
    if len(labels) != 2 or given not in labels:
        raise InputError(
            f"--positive-label is {given!r}, but must be one of exactly two labels. "
            f"These are: {console.listed(labels)}."
        )
    return labels.index(given)


def less_common_label(shards: str, manifest: Manifest) -> str | None:
    """In the whole train split. None if the two are as common."""
    counts = Counter(dict.fromkeys(manifest.labels, 0))
    for table in tables(shards, manifest, "train", ["label"]) if labelled_rows(manifest, "train") else ():
        counts.update({item["values"]: item["counts"] for item in pc.value_counts(table["label"]).to_pylist()})
    ranked = counts.most_common()
    return ranked[1][0] if len(ranked) == 2 and ranked[1][1] < ranked[0][1] else None


IGNORED = -100


class Decision(NamedTuple):
    """A row has one *answer*, its label; but in NER each entity is one, and a regression has none."""

    label: Any
    scores: Any
    evidence: Sequence[tuple[float, ...]] = ()  # For each answer: probabilities, of which the first is its score.


class Task:
    """`outputs` are always a list of each row's logits, in the order of the rows."""

    metric_names: tuple[str, ...] = ("accuracy", "macro_f1", "f1", "precision", "recall")  # The first is the default.
    sign = 1  # -1 if a lower main metric is better.
    span = 1.0  # About the most that two values of the main metric can differ.
    is_ner = False
    several_labels = False
    problem_type: str | None = None  # As transformers names it.
    tallies_add_up = True  # Else a subset of the rows needs a tally of its own.
    scale: tuple[float, float] | None = None  # If its outputs are numbers: their mean and deviation in train.
    calibration: list[float] | None = None
    scores_any_rows = True  # Else its main metric means nothing on a sample of rows.
    less_common_is_positive = False
    columns: tuple[str, ...] = ()  # Of the shards, beside the label.

    def __init__(
        self,
        labels: list[str],
        thresholds: list[float] | None = None,
        metric: str | None = None,
        whole_words: bool = True,
        positive_label: str | None = None,
    ) -> None:
        self.labels, self.thresholds, self.whole_words = labels, thresholds, whole_words
        self.main_metric = metric or self.metric_names[0]
        self._weights: Any = None
        one_of_two = not (self.is_ner or self.several_labels)
        if positive_label is not None and not one_of_two:
            raise InputError("--positive-label is for rows that have one of two labels.\nLeave it out.")
        self.positive = number_of(labels, positive_label) if one_of_two else None
        of_one_label = ("precision", "recall") if one_of_two and self.positive is None else ()
        if self.main_metric not in (names := [name for name in self.metric_names if name not in of_one_label]):
            raise InputError(f"--metric is {metric!r}, but for these shards it must be one of: {', '.join(names)}.")

    @property
    def output_names(self) -> list[str]:
        return self.labels

    @property
    def positive_label(self) -> str | None:
        return None if self.positive is None else self.labels[self.positive]

    def check(self) -> None:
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
        return sample(len(rows), most, seed)

    def targets(self, batch: pa.RecordBatch) -> Array:
        return self._numbers(batch["label"])

    def tagged(self, rows: pa.RecordBatch) -> Array:
        """For a task of tokens: `[row, token]`, whether a token's logits are ever read."""
        lengths = rows["text_length"].to_numpy()
        tokens = np.arange(lengths.max())
        return (tokens > 0) & (tokens < lengths[:, None] - 1)

    def fit(self, rows: SplitRows, chosen: Array) -> None:
        """Take what it needs from the train rows, before the model is made."""

    def balance(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Weigh the loss so that every label of these rows counts as much in all, and the mean weight is 1."""
        targets = (self.targets(batch) for batch in batches)
        counts = np.sum(
            [np.bincount(numbers[numbers >= 0], minlength=len(self.output_names)) for numbers in targets], axis=0
        )
        self._weights = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)

    def weighted(self, weights: Array | None) -> "Task":
        """A copy whose loss gives each output these weights."""
        task = copy.copy(self)
        task._weights = weights
        return task

    def weights_for(self, logits: Any) -> Any:
        """None, unless it is balanced. They are moved to the device once."""
        if isinstance(self._weights, np.ndarray):
            self._weights = logits.new_tensor(self._weights)
        return self._weights

    def loss_sum(self, logits: Any, targets: Any) -> Any:
        """Summed over rows, or over tokens, so that processes and accumulated batches can share one divisor."""
        from torch.nn.functional import cross_entropy

        weights = self.weights_for(logits)
        return cross_entropy(logits.flatten(0, -2), targets.flatten(), weights, ignore_index=IGNORED, reduction="sum")

    def distance(self, logits: Any, teacher: Any) -> Any:
        """Of each row's or token's outputs from a teacher's: the Kullback-Leibler divergence."""
        ours, theirs = logits.log_softmax(dim=-1), teacher.log_softmax(dim=-1)
        return (theirs.exp() * (theirs - ours)).sum(dim=-1)

    def tune(self, outputs: list[Array], rows: pa.RecordBatch) -> None:
        """Fit, on dev, whatever turns outputs into labels."""

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return metrics.classification(np.argmax(outputs, axis=1), self.targets(rows), len(self.labels), self.positive)

    def report(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        """A split's entry in metrics.json."""
        return {**self.score(outputs, rows), "rows": len(rows)}

    def cases(self, rows: pa.RecordBatch) -> Array:
        """Numbers the rows from 0, alike where they are no independent evidence: here, copies of one text."""
        return numbered(rows["text_hash"])

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Tally:
        """What each row adds to the main metric."""
        predicted, actual = np.array([logits.argmax() for logits in outputs]), self.targets(rows)
        if self.main_metric == "accuracy":
            return Tally.of_rows(predicted == actual)
        if self.main_metric == "macro_f1" or self.positive is None:
            row, is_correct = np.tile(np.arange(len(rows)), 2), np.tile(predicted == actual, 2)
            return metrics.macro_f1_tally(row, np.append(predicted, actual), is_correct, len(rows))
        predicted, actual = predicted == self.positive, actual == self.positive
        return metrics.tally(self.main_metric, predicted & actual, predicted, actual)

    def probabilities(self, logits: Array) -> Array:
        return softmax(logits)

    def decide(self, outputs: list[Array], rows: pa.RecordBatch, top: int | None = None) -> Iterable[Decision]:
        """`top` keeps only so many labels' scores, the highest first."""
        for scores in softmax(np.array(outputs)):
            yield Decision(self.labels[scores.argmax()], self._named(scores, top), [(scores.max(),)])

    def are_right(self, decisions: list[Decision], rows: pa.RecordBatch) -> Array:
        """For each of the rows' answers."""
        pairs = zip(decisions, rows["label"].to_pylist(), strict=True)
        return np.array([right for pair in pairs for right in self._are_right(*pair)], np.bool_)

    def calibrate(self, outputs: list[Array], rows: pa.RecordBatch) -> None:
        decisions = list(self.decide(outputs, rows, 1))
        if evidence := [each for decision in decisions for each in decision.evidence]:
            self.calibration = calibration.fit(np.array(evidence), self.are_right(decisions, rows))

    def confidences(self, decisions: list[Decision]) -> Array:
        """For each answer, the chance that it is right. Without a calibration, that is its score."""
        evidence = np.array([each for decision in decisions for each in decision.evidence])
        if not len(evidence):
            return evidence
        return calibration.apply(self.calibration, evidence) if self.calibration else evidence[:, 0]

    def uncertainties(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        """For each row, how many mistakes the model expects to have made in it."""
        return 1 - softmax(np.array(outputs)).max(axis=1)

    def agree(self, one: Decision, other: Decision) -> bool:
        return one.label == other.label

    def answer(self, outputs: list[Array], rows: pa.RecordBatch, place: int) -> Any:
        """What a comparison's page shows as the answer for one of a case's rows."""
        return list(self.decide(outputs, rows))[place].label

    def _are_right(self, decision: Decision, gold: Any) -> list[bool]:
        return [decision.label == gold]

    def _numbers(self, labels: pa.Array) -> Array:
        return pc.index_in(labels, pa.array(self.labels, pa.string())).to_numpy().astype(np.int64)

    def _named(self, scores: Array, top: int | None) -> dict[str, float]:
        if top is None:
            return dict(zip(self.labels, scores.round(6).tolist(), strict=True))
        best = np.flatnonzero(scores >= np.partition(scores, -min(top, len(scores)))[-min(top, len(scores))])
        best = best[np.argsort(-scores[best], kind="stable")[:top]]
        return {self.labels[label]: score for label, score in zip(best, scores[best].round(6).tolist(), strict=True)}


def softmax(logits: Array) -> Array:
    exponents = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return exponents / exponents.sum(axis=-1, keepdims=True)


def numbered(values: pa.Array) -> Array:
    return pc.dictionary_encode(values).indices.to_numpy()
