"""Trials that fit logistic regression to character n-grams: a hint in seconds, with no encoder."""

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
from training.data.splits import SplitRows, labelled_rows, open_split, read_whole, sample
from training.data.views import NO_GRAPH, VIEWS, WHOLE_ROW, donors
from training.settings import TrainingSettings
from training.tasks.registry import task_to_train

MOST_ROWS, MOST_TAGGED_ROWS, MOST_LABELS, MOST_CHARACTERS = 20_000, 2_000, 100, 512
_MOST_OUTPUTS = 10_000_000
_CERTAIN = 20.0  # The logit of a label that train has always, or never.
_WHOLE = 1 << 30  # A length that cuts no row into windows.
_OVERLAP_GRADES = 5
_WEIGHT_OF_FACTS = 0.5  # A row's few facts would otherwise weigh as much as all its text, and drown it in noise.
Fact = dict[str, Any]


def bounded(settings: TrainingSettings, manifest: Manifest) -> TrainingSettings:
    """With limits on the rows, unless they are given. Every row, or token, has an output for each label."""
    is_ner = manifest.is_ner
    outputs = len(manifest.labels) * (2 * manifest.total("text_tokens") / manifest.total("rows") if is_ner else 1)
    most = int(min(MOST_ROWS, _MOST_OUTPUTS / max(outputs, 1))) or 1
    train = settings.max_train_rows or (MOST_TAGGED_ROWS if is_ner else MOST_ROWS)
    return replace(settings, max_train_rows=train, max_eval_rows=settings.max_eval_rows or most)


class QuickTrials:
    def __init__(
        self, shards: str, manifest: Manifest, settings: TrainingSettings, test: ScoredRows, cache: Path
    ) -> None:
        self.task = task = task_to_train(shards, manifest, settings)
        chosen = sample(labelled_rows(manifest, "train"), settings.max_train_rows, settings.seed)
        self.splits = {"train": read_whole(shards, manifest, "train", chosen), "test": test.rows}
        if labelled_rows(manifest, "dev"):
            chosen = task.sample(open_split(shards, manifest, "dev", cache, task.columns), settings.max_eval_rows)
            self.splits["dev"] = read_whole(shards, manifest, "dev", chosen)
        self._describe = _token_features if task.is_ner else _row_features
        self._texts = self._vectors({split: self._describe(rows, None) for split, rows in self.splits.items()})
        task.fit(SplitRows([self.splits["train"]]), np.arange(len(chosen)))
        self._learnt, self._yes = self._targets()
        self._outputs = np.argsort(-self._yes.getnnz(axis=0), kind="stable")[:MOST_LABELS]
        if len(task.output_names) > MOST_LABELS:
            console.warn(f"--quick learns only the commonest {MOST_LABELS} of {len(task.output_names):,} labels.")

    def train(self, view: str, seed: int) -> Trial:
        started, task, features = time.perf_counter(), copy.copy(self.task), self._texts
        if view != NO_GRAPH:
            facts = self._vectors(self._knowledge(view, seed))
            features = {
                split: scipy.sparse.hstack([features[split], _WEIGHT_OF_FACTS * facts[split]], "csr") for split in facts
            }
        items = features["train"][self._learnt]
        models = {output: _fit(items, self._yes[:, output].toarray().ravel(), seed) for output in self._outputs}
        metrics: dict[str, Any] = {"seconds": {"training": time.perf_counter() - started}}
        for split in [split for split in ("dev", "test") if split in self.splits]:
            rows = self.splits[split]
            logits = np.full((features[split].shape[0], len(task.output_names)), -_CERTAIN, np.float32)
            for output, model in models.items():
                logits[:, output] = _decide(model, features[split])
            if task.scale:
                logits = task.scale[0] + task.scale[1] * logits.astype(np.float64)
            lengths = rows["text_length"].to_numpy()
            outputs = np.split(logits, np.cumsum(lengths)[:-1]) if task.is_ner else list(logits)
            if split == "dev":
                task.tune(outputs, rows)
            metrics[split] = task.report(outputs, rows)
        return Trial(task, outputs, metrics | {"train": {"rows": len(self.splits["train"])}}, [], None)

    def _knowledge(self, view: str, seed: int) -> dict[str, Iterable[list[str]]]:
        if VIEWS[view].kinds is None:
            return {split: self._describe(rows, _facts(rows, view, seed)) for split, rows in self.splits.items()}
        train, found = self.splits["train"], dict[str, Iterable[list[str]]]()
        fitted = VIEWS[view].with_state(VIEWS[view].fit(SplitRows([train]), np.arange(len(train))))
        for split, rows in self.splits.items():
            inputs = Examples(SplitRows([rows]), fitted, _WHOLE, seed=seed).take(np.arange(len(rows)))[0]
            marks = [sequence.values["marks"] for sequence in inputs]
            found[split] = [
                list(map(str, lines[lines > 0])) for lines in (np.concatenate(marks) if self.task.is_ner else marks)
            ]
        return found

    def _targets(self) -> tuple[Array, Any]:
        """The rows or tokens to learn from; and a sparse yes, no or score for each of those and each output."""
        rows = self.splits["train"]
        if self.task.scale:
            return np.arange(len(rows)), scipy.sparse.csc_matrix(self.task.targets(rows))
        if self.task.several_labels:
            parts = (self.task.targets(rows.slice(start, 256)) > 0 for start in range(0, len(rows), 256))
            return np.arange(len(rows)), scipy.sparse.vstack(list(map(scipy.sparse.csr_matrix, parts)), "csc")
        targets = self.task.targets(rows)
        if self.task.is_ner:
            targets = targets[np.arange(targets.shape[1]) < rows["text_length"].to_numpy()[:, None]]
        learnt = np.flatnonzero(targets >= 0)
        return learnt, scipy.sparse.identity(len(self.task.output_names), bool, "csr")[targets[learnt]].tocsc()

    def _vectors(self, features: dict[str, Iterable[list[str]]]) -> dict[str, Any]:
        """Every item also gets a constant feature, since a vocabulary can't be empty."""
        vectorizer = TfidfVectorizer(analyzer=lambda item: ["", *item], sublinear_tf=True)
        train = vectorizer.fit_transform(features["train"])
        return {split: train if split == "train" else vectorizer.transform(items) for split, items in features.items()}


def _facts(rows: pa.RecordBatch, view: str, seed: int) -> list[list[Fact]]:
    facts = rows["facts"].to_pylist()
    if view == "append":
        return facts
    lenders = donors(rows["text_hash"].to_numpy(), np.arange(len(rows)), seed)
    return [[] if lender == WHOLE_ROW else facts[lender] for lender in lenders]


def _grams(text: str) -> list[str]:
    """Of one and two characters, and up to four for an alphabet, whose letters say less."""
    text, longest = text.lower(), 4 if text.isascii() else 2
    return [text[start : start + size] for size in range(1, longest + 1) for start in range(len(text) - size + 1)]


def _overlap(name: str, part: str, whole: str) -> list[str]:
    """How much of `part` is in `whole`, which a linear model can't work out from the two texts' n-grams."""
    grams = set(_grams(part))
    return [f"{name}{_OVERLAP_GRADES * len(grams.intersection(_grams(whole))) // max(len(grams), 1)}"]


def _row_features(rows: pa.RecordBatch, facts: list[list[Fact]] | None) -> Iterator[list[str]]:
    """Of each row's facts, or of its texts if `facts` is None."""
    texts = (pc.utf8_slice_codeunits(rows[name], 0, MOST_CHARACTERS).to_pylist() for name in ("text_a", "text_b"))
    for row, (a, b) in enumerate(zip(*texts, strict=True)):
        if facts is None:
            yield _grams(a) + ([f"b {gram}" for gram in _grams(b)] + _overlap("a in b ", a, b) if b else [])
        else:
            yield [feature for fact in facts[row] for feature in _fact_features(fact, (a, b))]


def _fact_features(fact: Fact, pair: tuple[str, str | None]) -> list[str]:
    features = [f"predicate {fact['predicate']}", *_grams(fact["object"])]
    if pair[1] is not None:
        features += _overlap("object in other ", fact["object"], pair[1 - fact["field"]] or "")
    return features


def _token_features(rows: pa.RecordBatch, facts: list[list[Fact]] | None) -> Iterator[list[str]]:
    """For each token, the facts of a mention that it is in, or its neighbours if `facts` is None."""
    for row, (ids, length) in enumerate(
        zip(rows["input_ids"].to_pylist(), rows["text_length"].to_pylist(), strict=True)
    ):
        if facts is None:
            padded = [None, None, *ids[:length], None, None]
            windows = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (1, 3), (2, 4)]
            yield from ([f"{a} {padded[at + a : at + b]}" for a, b in windows] for at in range(length))
            continue
        by_token: list[list[str]] = [[] for _ in range(length)]
        for fact in facts[row]:
            for at in range(fact["mention_start"], min(fact["mention_end"], length)):
                place = f"{at == fact['mention_start']} {fact['predicate']}"
                by_token[at] += [place, f"{place} {fact['object']}"]
        yield from by_token


def _fit(features: Any, targets: Array, seed: int) -> Any:
    if targets.dtype != bool:
        return Ridge().fit(features, targets)
    if targets.all() or not targets.any():
        return _CERTAIN if targets.any() else -_CERTAIN
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        return LogisticRegression(C=10, solver="liblinear", dual=True, random_state=seed).fit(features, targets)


def _decide(model: Any, features: Any) -> Array:
    if isinstance(model, Ridge):
        return model.predict(features)
    return np.full(features.shape[0], model) if isinstance(model, float) else model.decision_function(features)
