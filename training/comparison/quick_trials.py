"""Trials that fit logistic regression to character n-grams, or to a pair's marks: a hint in seconds, with no encoder.

An *item* is what gets an answer: a row, or in NER a token.
"""

import copy
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge

from kg.ragged import Array
from pipeline.shards import Manifest
from pipeline.support import console
from training.comparison.trials import ScoredRows, Trial
from training.data.examples import Examples
from training.data.pair_features import PairFeatures
from training.data.splits import SplitRows, labelled_rows, open_split, read_whole, sample_indices
from training.data.views import NO_GRAPH, VIEWS, WHOLE_ROW, Overlap, donors, view_named
from training.graph_model.pair_votes import PENALTY, counted
from training.settings import TrainingSettings
from training.tasks.classification import Task
from training.tasks.registry import task_to_train

MOST_LABELS = 100
_MOST_ROWS = 20_000
_MOST_TAGGED_ROWS = 2_000
_MOST_CHARACTERS = 512
_MOST_OUTPUTS = 10_000_000
_DENSE_ROWS_AT_A_TIME = 256
_CERTAIN = 20.0  # The logit of a label that train has always, or never.
_NO_LENGTH_LIMIT = 1 << 30  # A length that cuts no row into windows.
_OVERLAP_GRADES = 5
_WEIGHT_OF_FACTS = 0.5  # A row's few facts would otherwise weigh as much as all its text, and drown it in noise.
# The stretches that describe a token, as a start and an end among the five tokens that have it in their middle.
_NEIGHBOURHOODS = ((0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (1, 3), (2, 4))

_Fact = dict[str, Any]
_Features = Iterable[list[str]]  # Each item's features, by name.


def with_row_limits(settings: TrainingSettings, manifest: Manifest) -> TrainingSettings:
    """The settings, with limits on the rows where none are given. Every item has an output for each label."""
    outputs_per_row: float = len(manifest.labels)
    train_rows = _MOST_ROWS
    if manifest.is_ner:
        outputs_per_row *= 2 * manifest.total("text_tokens") / manifest.total("rows")
        train_rows = _MOST_TAGGED_ROWS
    eval_rows = int(min(_MOST_ROWS, _MOST_OUTPUTS / max(outputs_per_row, 1)))
    return replace(
        settings,
        max_train_rows=settings.max_train_rows or train_rows,
        max_eval_rows=settings.max_eval_rows or max(eval_rows, 1),
    )


class QuickTrials:
    """Fits a linear model for each of the task's outputs. All views share the features of the texts."""

    def __init__(
        self, shards: str, manifest: Manifest, settings: TrainingSettings, test: ScoredRows, cache: Path
    ) -> None:
        task = task_to_train(shards, manifest, settings)
        self._task = task
        self._are_pairs = manifest.texts == 2
        self._has_links = settings.links
        chosen = sample_indices(labelled_rows(manifest, "train"), settings.max_train_rows, settings.seed)
        train = read_whole(shards, manifest, "train", chosen)
        self._splits = {"train": train, "test": test.rows}
        if labelled_rows(manifest, "dev"):
            dev = open_split(shards, manifest, "dev", cache, task.columns)
            self._splits["dev"] = read_whole(shards, manifest, "dev", task.sample(dev, settings.max_eval_rows))

        describe_texts = _token_text_features if task.is_ner else _row_text_features
        self._text_vectors = _vectorise({split: describe_texts(rows) for split, rows in self._splits.items()})
        task.fit(SplitRows([train]), np.arange(len(train)))
        self._learnt_items, self._targets = _sparse_targets(task, train)
        commonest_first = np.argsort(-self._targets.getnnz(axis=0), kind="stable")
        self._learnt_outputs = commonest_first[:MOST_LABELS]
        if len(task.output_names) > MOST_LABELS:
            console.warn(f"--quick learns only the commonest {MOST_LABELS} of {len(task.output_names):,} labels.")

    def train(self, view: str, seed: int) -> Trial:
        started = time.perf_counter()
        vectors = self._vectors(view, seed)
        items = vectors["train"][self._learnt_items]
        has_counts = self._are_pairs and view != NO_GRAPH
        models = {}
        for output in self._learnt_outputs:
            targets = self._targets[:, output].toarray().ravel()
            models[output] = _fit(items, targets, seed, has_counts)
        metrics: dict[str, Any] = {"seconds": {"training": time.perf_counter() - started}}

        task = copy.copy(self._task)  # Each trial tunes its own thresholds.
        if "dev" in self._splits:
            dev = self._splits["dev"]
            dev_outputs = _outputs(task, models, vectors["dev"], dev)
            task.tune(dev_outputs, dev)
            metrics["dev"] = task.report(dev_outputs, dev)
        test = self._splits["test"]
        test_outputs = _outputs(task, models, vectors["test"], test)
        metrics["test"] = task.report(test_outputs, test)
        metrics["train"] = {"rows": len(self._splits["train"])}
        return Trial(task, test_outputs, metrics, log=[], run=None)

    def _vectors(self, view: str, seed: int) -> dict[str, Any]:
        """Each split's sparse matrix: the texts' features, and then those of what the view shows of the graph."""
        if view == NO_GRAPH:
            return self._text_vectors
        named = view_named(view, self._has_links)
        if isinstance(named, Overlap):
            return self._counted_marks(named, seed)
        if named.kinds is None:
            graph_vectors = _vectorise(self._features_of_facts(view, seed))
        else:
            graph_vectors = _vectorise(self._features_of_marks(view, seed))
        text_vectors = self._counted_marks(Overlap(), seed) if self._are_pairs else self._text_vectors
        return {
            split: scipy.sparse.hstack([texts, _WEIGHT_OF_FACTS * graph_vectors[split]], "csr")
            for split, texts in text_vectors.items()
        }

    def _counted_marks(self, view: Overlap, seed: int) -> dict[str, Any]:
        """What a pair's votes are made from, with the links that the view shows."""
        train = self._splits["train"]
        features = PairFeatures(**view.fit(SplitRows([train]), np.arange(len(train))))
        vectors = {}
        for split, rows in self._splits.items():
            whole = SplitRows([rows])
            _, other = view.examples(whole, np.arange(len(rows)), seed, training=False)
            vectors[split] = scipy.sparse.csr_matrix(counted(features, rows, view.links_shown(rows, other, whole)))
        return vectors

    def _features_of_facts(self, view: str, seed: int) -> dict[str, _Features]:
        describe_facts = _token_fact_features if self._task.is_ner else _row_fact_features
        return {split: describe_facts(rows, _facts_shown(rows, view, seed)) for split, rows in self._splits.items()}

    def _features_of_marks(self, view: str, seed: int) -> dict[str, _Features]:
        """An item's features are the numbers of the lines that it has in the view's table."""
        train = self._splits["train"]
        state = VIEWS[view].fit(SplitRows([train]), np.arange(len(train)))
        fitted_view = VIEWS[view].with_state(state)
        features: dict[str, _Features] = {}
        for split, rows in self._splits.items():
            examples = Examples(SplitRows([rows]), fitted_view, _NO_LENGTH_LIMIT, seed=seed)
            sequences, _ = examples.take(np.arange(len(rows)))
            by_row = [sequence.values["marks"] for sequence in sequences]
            by_item = np.concatenate(by_row) if self._task.is_ner else by_row
            features[split] = [list(map(str, lines[lines > 0])) for lines in by_item]
        return features


def _sparse_targets(task: Task, rows: pa.RecordBatch) -> tuple[Array, Any]:
    """The items to learn from; and a sparse yes, no or score for each of those and each output."""
    if task.scale:
        return np.arange(len(rows)), scipy.sparse.csc_matrix(task.targets(rows))
    if task.several_labels:
        parts = []
        for start in range(0, len(rows), _DENSE_ROWS_AT_A_TIME):
            has_label = task.targets(rows.slice(start, _DENSE_ROWS_AT_A_TIME)) > 0
            parts.append(scipy.sparse.csr_matrix(has_label))
        return np.arange(len(rows)), scipy.sparse.vstack(parts, "csc")
    targets = task.targets(rows)
    if task.is_ner:
        is_token = np.arange(targets.shape[1]) < rows["text_length"].to_numpy()[:, None]
        targets = targets[is_token]
    learnt = np.flatnonzero(targets >= 0)
    one_hot = scipy.sparse.identity(len(task.output_names), bool, "csr")
    return learnt, one_hot[targets[learnt]].tocsc()


def _vectorise(features: dict[str, _Features]) -> dict[str, Any]:
    """Each split's TF-IDF matrix. Every item also gets a constant feature, since a vocabulary can't be empty."""
    vectorizer = TfidfVectorizer(analyzer=lambda item: ["", *item], sublinear_tf=True)
    vectors = {"train": vectorizer.fit_transform(features["train"])}
    for split, items in features.items():
        if split != "train":
            vectors[split] = vectorizer.transform(items)
    return vectors


def _facts_shown(rows: pa.RecordBatch, view: str, seed: int) -> list[list[_Fact]]:
    """Each row's own facts under `append`, and a donor's under its control."""
    facts = rows["facts"].to_pylist()
    if view == "append":
        return facts
    row_donors = donors(rows["text_hash"].to_numpy(), np.arange(len(rows)), seed)
    return [[] if donor == WHOLE_ROW else facts[donor] for donor in row_donors]


def _text_pairs(rows: pa.RecordBatch) -> Iterator[tuple[str, str | None]]:
    texts_a = pc.utf8_slice_codeunits(rows["text_a"], 0, _MOST_CHARACTERS).to_pylist()
    texts_b = pc.utf8_slice_codeunits(rows["text_b"], 0, _MOST_CHARACTERS).to_pylist()
    return zip(texts_a, texts_b, strict=True)


def _grams(text: str) -> list[str]:
    """The n-grams of one and two characters, and of up to four for an alphabet, whose letters say less."""
    longest = 4 if text.isascii() else 2
    text = text.lower()
    return [text[start : start + size] for size in range(1, longest + 1) for start in range(len(text) - size + 1)]


def _overlap_grade(part: str, whole: str) -> int:
    """How much of `part` is in `whole`, which a linear model can't work out from the two texts' n-grams."""
    grams = set(_grams(part))
    shared = grams.intersection(_grams(whole))
    return _OVERLAP_GRADES * len(shared) // max(len(grams), 1)


def _row_text_features(rows: pa.RecordBatch) -> Iterator[list[str]]:
    for text_a, text_b in _text_pairs(rows):
        features = _grams(text_a)
        if text_b:
            features += [f"b {gram}" for gram in _grams(text_b)]
        yield features


def _row_fact_features(rows: pa.RecordBatch, facts: list[list[_Fact]]) -> Iterator[list[str]]:
    for (text_a, text_b), row_facts in zip(_text_pairs(rows), facts, strict=True):
        features = []
        for fact in row_facts:
            features.append(f"predicate {fact['predicate']}")
            features += _grams(fact["object"])
            if text_b is not None:
                other_text = text_a if fact["field"] else text_b
                features.append(f"object in other {_overlap_grade(fact['object'], other_text)}")
        yield features


def _token_text_features(rows: pa.RecordBatch) -> Iterator[list[str]]:
    """Each token is described by itself and its neighbours."""
    for ids, length in zip(rows["input_ids"].to_pylist(), rows["text_length"].to_pylist(), strict=True):
        padded = [None, None, *ids[:length], None, None]
        for token in range(length):
            yield [f"{start} {padded[token + start : token + end]}" for start, end in _NEIGHBOURHOODS]


def _token_fact_features(rows: pa.RecordBatch, facts: list[list[_Fact]]) -> Iterator[list[str]]:
    """Each token is described by the facts of the mentions that it is in, and by whether it begins those."""
    for length, row_facts in zip(rows["text_length"].to_pylist(), facts, strict=True):
        by_token: list[list[str]] = [[] for _ in range(length)]
        for fact in row_facts:
            for token in range(fact["mention_start"], min(fact["mention_end"], length)):
                begins_mention = token == fact["mention_start"]
                feature = f"{begins_mention} {fact['predicate']}"
                by_token[token] += [feature, f"{feature} {fact['object']}"]
        yield from by_token


def _fit(vectors: Any, targets: Array, seed: int, has_counts: bool) -> Any:
    """The model for one output. Where all its targets are the same, that is only a constant logit."""
    if targets.dtype != bool:
        return Ridge().fit(vectors, targets)
    if not targets.any():
        return -_CERTAIN
    if targets.all():
        return _CERTAIN
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        if has_counts:  # A pair's counts are dense and few, and are fitted as its votes are.
            return LogisticRegression(C=2 / PENALTY).fit(vectors, targets)
        return LogisticRegression(C=10, solver="liblinear", dual=True, random_state=seed).fit(vectors, targets)


def _outputs(task: Task, models: dict[int, Any], vectors: Any, rows: pa.RecordBatch) -> list[Array]:
    """Each row's outputs, as an encoder's would be, from a vector for each item."""
    logits = np.full((vectors.shape[0], len(task.output_names)), -_CERTAIN, np.float32)
    for output, model in models.items():
        if isinstance(model, float):
            logits[:, output] = model
        elif isinstance(model, Ridge):
            logits[:, output] = model.predict(vectors)
        else:
            logits[:, output] = model.decision_function(vectors)
    if task.scale:
        mean, deviation = task.scale
        logits = mean + deviation * logits.astype(np.float64)
    if task.is_ner:
        row_ends = np.cumsum(rows["text_length"].to_numpy())
        return np.split(logits, row_ends[:-1])
    return list(logits)
