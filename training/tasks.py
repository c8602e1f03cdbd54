"""What differs between the tasks: targets from labels, labels from the model's outputs, and the metrics."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.support import console
from kg.support.ragged import Array
from pipeline.shards.manifest import Manifest
from training import metrics, tagging
from training.metrics import Metrics
from training.rows import Rows, labelled_rows

IGNORED = -100
# The rows that are scored don't change with --seed, so that runs can be compared row by row.
EVALUATION_SEED = 0
_POSITIVE = ("1", "yes", "true", "pos", "positive", "是", "好评", "正面", "正向", "积极")
_EXAMPLES_FOR_OWN_THRESHOLD = 30


class Decision(NamedTuple):
    label: Any
    scores: Any


class Task:
    """One label for a text or a pair. `outputs` are always a list of each row's logits, in the order of the rows."""

    main_metric = "accuracy"
    per_token = False
    several_labels = False

    def __init__(self, labels: list[str], thresholds: list[float] | None = None) -> None:
        self.labels, self.thresholds = labels, thresholds
        self.output_names = labels

    @property
    def positive(self) -> int | None:
        """Of two labels, the one that precision, recall and ranking are about."""
        if len(self.labels) != 2:
            return None
        return 0 if self.labels[0].lower() in _POSITIVE and self.labels[1] != "2" else 1

    def check(self) -> None:
        if len(self.labels) < 2:
            raise InputError(
                f"The shards have {len(self.labels)} distinct labels ({console.some(self.labels) or 'none'}), and "
                "training needs at least two.\nCheck the label column, and --columns of pipeline.inject."
            )

    def sample(self, rows: Rows, most: int | None) -> Array:
        """The indices of the rows to score, in order."""
        return sample(len(rows), most, EVALUATION_SEED)

    def targets(self, batch: pa.RecordBatch) -> Array:
        return self._numbers(batch["label"])

    def tune(self, outputs: list[Array], rows: pa.RecordBatch) -> None:
        """Fit, on dev, whatever turns outputs into labels."""

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return metrics.classification(np.argmax(outputs, axis=1), self.targets(rows), len(self.labels), self.positive)

    def report(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        """A split's entry in metrics.json."""
        return {**self.score(outputs, rows), "rows": len(rows)}

    def cases(self, rows: pa.RecordBatch) -> Array:
        """Numbers the rows from 0, alike where they are no independent evidence: here, copies of one text."""
        return _numbered(rows["text_hash"])

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        """Two lines with an entry for each row. The main metric is the first line's sum over the second's."""
        return np.array([np.argmax(outputs, axis=1) == self.targets(rows), np.ones(len(rows))])

    def probabilities(self, logits: Array) -> Array:
        return sigmoid(logits) if self.several_labels else softmax(logits)

    def decide(self, outputs: list[Array], rows: pa.RecordBatch) -> Iterable[Decision]:
        for scores in softmax(np.array(outputs)):
            yield Decision(self.labels[scores.argmax()], self._named(scores))

    def _numbers(self, labels: pa.Array) -> Array:
        return pc.index_in(labels, pa.array(self.labels, pa.string())).to_numpy().astype(np.int64)

    def _named(self, scores: Array) -> dict[str, float]:
        return dict(zip(self.labels, scores.round(6).tolist(), strict=True))


class Ranking(Task):
    """Right and wrong answers to questions, which are told apart by `qid`, or else by their text."""

    main_metric = "mrr"

    def check(self) -> None:
        if len(self.labels) != 2:
            raise InputError(
                f"Ranking needs two labels, wrong and right, but the shards have: {console.some(self.labels)}.\n"
                "Inject the dataset with --task pair."
            )

    def sample(self, rows: Rows, most: int | None) -> Array:
        """Whole questions, at least one: leaving out a question's answers would change its rank."""
        question = _numbered(rows.column(_question_column(rows.schema)).combine_chunks())
        sizes = np.bincount(question)
        drawn = np.random.default_rng(EVALUATION_SEED).permutation(len(sizes))
        count = np.searchsorted(np.cumsum(sizes[drawn]), most or len(rows), side="right")
        return np.flatnonzero(np.isin(question, drawn[: max(count, 1)]))

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return {**metrics.ranking(*self._answers(outputs, rows)), **super().score(outputs, rows)}

    def cases(self, rows: pa.RecordBatch) -> Array:
        return _numbered(rows[_question_column(rows.schema)])

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        """A question's reciprocal rank is entered at its first right answer."""
        margin, relevant, question = self._answers(outputs, rows)
        first = np.unique(question[relevant], return_index=True)[1]
        tally = np.zeros((2, len(rows)))
        ranks = metrics.ranks_of_right_answers(margin, relevant, question)
        tally[:, np.flatnonzero(relevant)[first]] = np.array([[1 / some[0] for some in ranks], [1] * len(ranks)])
        return tally

    def _answers(self, outputs: list[Array], rows: pa.RecordBatch) -> tuple[Array, Array, Array]:
        """Each row's score, whether it is a right answer, and its question's number."""
        logits = np.array(outputs, np.float64)
        margin = (logits[:, 1] - logits[:, 0]) * (1 if self.positive else -1)
        return margin, self.targets(rows) == self.positive, self.cases(rows)


class Multilabel(Task):
    main_metric = "micro_f1"
    several_labels = True

    def check(self) -> None:
        if not self.labels:
            super().check()

    def targets(self, batch: pa.RecordBatch) -> Array:
        targets = np.zeros((len(batch), len(self.labels)), np.float32)
        owners = np.repeat(np.arange(len(batch)), pc.list_value_length(batch["label"]).to_numpy())
        targets[owners, self._numbers(batch["label"].flatten())] = 1
        return targets

    def tune(self, outputs: list[Array], rows: pa.RecordBatch) -> None:
        """One threshold for all labels, but its own for a label that dev has often enough not to overfit."""
        scores, actual = sigmoid(np.array(outputs)), self.targets(rows) > 0
        shared = metrics.best_threshold(scores.ravel(), actual.ravel())
        self.thresholds = [
            metrics.best_threshold(column, truth) if truth.sum() >= _EXAMPLES_FOR_OWN_THRESHOLD else shared
            for column, truth in zip(scores.T, actual.T, strict=True)
        ]

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return metrics.multilabel(self._chosen(sigmoid(np.array(outputs))), self.targets(rows) > 0)

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        predicted, actual = self._chosen(sigmoid(np.array(outputs))), self.targets(rows) > 0
        return np.array([2 * (predicted & actual).sum(axis=1), predicted.sum(axis=1) + actual.sum(axis=1)], float)

    def decide(self, outputs: list[Array], rows: pa.RecordBatch) -> Iterable[Decision]:
        for scores in sigmoid(np.array(outputs)):
            yield Decision([self.labels[index] for index in np.flatnonzero(self._chosen(scores))], self._named(scores))

    def _chosen(self, scores: Array) -> Array:
        return scores > np.asarray(self.thresholds or 0.5)


class Ner(Task):
    """Spans of the text. The labels are entity types, and the model tags each token."""

    main_metric = "f1"
    per_token = True

    def __init__(self, labels: list[str], thresholds: list[float] | None = None) -> None:
        super().__init__(labels, thresholds)
        self.output_names = tagging.tag_names(labels)

    def check(self) -> None:
        if not self.labels:
            raise InputError("The shards have no entity: every tag is O.\nCheck the dataset's label column.")

    def targets(self, batch: pa.RecordBatch) -> Array:
        offsets = _token_offsets(batch)
        targets = np.full((len(batch), max(map(len, offsets))), IGNORED)
        for row, (tokens, spans) in enumerate(zip(offsets, batch["label"].to_pylist(), strict=True)):
            targets[row, 1 : len(tokens) - 1] = tagging.to_tags(self._spans(spans), tokens[1:-1])
        return targets

    def score(self, outputs: list[Array], rows: pa.RecordBatch) -> Metrics:
        return metrics.precision_recall_f1(*self._counts(outputs, rows).sum(axis=1).tolist())

    def tally(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        correct, predicted, actual = self._counts(outputs, rows)
        return np.array([2 * correct, predicted + actual], float)

    def decide(self, outputs: list[Array], rows: pa.RecordBatch) -> Iterable[Decision]:
        """An entity's score is the mean probability of its tokens' tags."""
        for logits, tokens, text in zip(outputs, _token_offsets(rows), rows["text_a"].to_pylist(), strict=True):
            scores = softmax(logits[1 : len(tokens) - 1])
            found = tagging.to_spans(scores.argmax(axis=1), tokens[1:-1])
            entities = [
                {"start": start, "end": end, "type": self.labels[kind], "text": text[start:end]}
                for (start, end, kind), _ in found
            ]
            yield Decision(entities, [round(float(scores[covered].max(axis=1).mean()), 6) for _, covered in found])

    def _counts(self, outputs: list[Array], rows: pa.RecordBatch) -> Array:
        """Lines of each row's correct, predicted and actual spans. One beyond the length limit counts as missed."""
        counts = []
        for logits, tokens, spans in zip(outputs, _token_offsets(rows), rows["label"].to_pylist(), strict=True):
            found = tagging.to_spans(logits[1 : len(tokens) - 1].argmax(axis=1), tokens[1:-1])
            predicted, actual = {span for span, _ in found}, set(self._spans(spans))
            counts.append((len(predicted & actual), len(predicted), len(actual)))
        return np.array(counts).T

    def _spans(self, spans: list[dict[str, Any]]) -> list[tagging.Span]:
        return [(span["start"], span["end"], self.labels.index(span["type"])) for span in spans]


def task_for(name: str, labels: list[str], thresholds: list[float] | None = None) -> Task:
    kinds = {"single": Task, "pair": Task, "ranking": Ranking, "multilabel": Multilabel, "ner": Ner}
    return kinds[name](labels, thresholds)


def task_to_train(shards: str, manifest: Manifest) -> Task:
    if not labelled_rows(manifest, "train"):
        raise InputError(f"{shards} has no labelled train rows.\nGive pipeline.inject a train file with labels.")
    task = task_for(manifest.task, manifest.labels)
    task.check()
    return task


def sample(count: int, most: int | None, seed: int) -> Array:
    if most is None or most >= count:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))


def softmax(logits: Array) -> Array:
    exponents = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return exponents / exponents.sum(axis=-1, keepdims=True)


def sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2)


def _question_column(schema: pa.Schema) -> str:
    return "qid" if "qid" in schema.names else "text_a"


def _numbered(values: pa.Array) -> Array:
    return pc.dictionary_encode(values).indices.to_numpy()


def _token_offsets(batch: pa.RecordBatch) -> list[Array]:
    """For each row, the start and end of its text tokens, `[CLS]` and `[SEP]` included."""
    offsets = batch["offsets"].flatten()
    pairs = np.column_stack([offsets.field("start").to_numpy(), offsets.field("end").to_numpy()])
    return np.split(pairs, np.cumsum(batch["text_length"].to_numpy())[:-1])
