"""The graph alone, fitted to a run's labelled rows and scored on its dev and test rows. It needs no torch."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from kg.ragged import Array
from pipeline.shards import Manifest
from pipeline.support import console
from training.data.pair_features import PairFeatures
from training.data.splits import Shards, SplitRows, labelled_rows, read_sample, read_whole, sample_indices
from training.graph_model.matches import FACTS, MARKS, longest_in
from training.graph_model.pair_votes import PairVotes
from training.graph_model.rules import Rules
from training.graph_model.shares import LabelShares
from training.settings import TrainingSettings
from training.tasks import kind_labels
from training.tasks.classification import Task
from training.tasks.registry import scored_rows, task_of

GraphModel = Rules | LabelShares | PairVotes

_TASKS_OF_PAIRS = ("pair", "ranking", "regression")
_TASKS_OF_KINDS = ("ner", "single", "pair", "multilabel")  # A kind can't rank answers, or give a score.
_MOST_TRAIN_ROWS = 20_000
_ROWS_THAT_SHOW_KINDS = 5_000
# A common kind has this share of the matches in so many rows, and so many different names.
_COMMON_SHARE = 0.05
_ROWS_FOR_COMMON_KINDS = 2_000
_LEAST_NAMES_OF_A_KIND = 3


def can_count_marks(manifest: Manifest) -> bool:
    """Whether these are labelled pairs, whose marks can answer with no encoder, and even with no graph."""
    return manifest.texts == 2 and manifest.task in _TASKS_OF_PAIRS and bool(labelled_rows(manifest, "train"))


def why_no_kinds(manifest: Manifest) -> str | None:
    """Why the kinds of names can't answer for these shards, if they can't."""
    if not manifest.graph:
        return "these shards were made with no graph.\nInject again with --kg."
    if manifest.task not in _TASKS_OF_KINDS:
        return f"a name's kind can't settle the task {manifest.task}.\nIt is for: {', '.join(_TASKS_OF_KINDS)}."
    return None


def why_impossible(manifest: Manifest) -> str | None:
    """Why nothing can answer for these shards without an encoder, if that is so."""
    return None if can_count_marks(manifest) else why_no_kinds(manifest)


def check_kind_labels(settings: TrainingSettings, manifest: Manifest) -> None:
    reason = why_no_kinds(manifest)
    if reason and settings.kind_labels:
        raise InputError(f"--kind-labels can't be used: {reason}")


class GraphAlone:
    """The graph's model for some shards, and its scores. Each part is worked out when it is first needed.

    `cache` is a folder for copies of rows.
    """

    def __init__(self, shards: Shards, settings: TrainingSettings, cache: Path) -> None:
        self.shards = shards
        self.settings = settings
        self._cache = cache
        manifest = shards.manifest
        self.has_labels = bool(labelled_rows(manifest, "train"))
        reads_marks = MARKS in settings.view.columns or manifest.is_ner
        self.source = MARKS if reads_marks and manifest.settings["marks"] else FACTS
        # A view with no graph, or with the wrong one, must not get the right one through its votes.
        has_graph = settings.view.needs_graph and not settings.view.as_control
        self._reads_links = settings.links and has_graph
        self._counts_marks = can_count_marks(manifest) and not settings.kind_labels
        self._counts_marks &= settings.pair_votes or not has_graph or bool(why_no_kinds(manifest))

    @cached_property
    def task(self) -> Task:
        """A task of its own, since its thresholds aren't the encoder's."""
        task = task_of(self.shards.manifest, self.settings)
        if self._counts_marks:
            task.fit(SplitRows([self.train]), np.arange(len(self.train)))
        return task

    @cached_property
    def train(self) -> pa.RecordBatch:
        """The run's labelled rows, or a sample of them if they are many."""
        manifest = self.shards.manifest
        chosen = sample_indices(labelled_rows(manifest, "train"), self.settings.max_train_rows, self.settings.seed)
        chosen = chosen[sample_indices(len(chosen), _MOST_TRAIN_ROWS, 0)]
        return read_whole(self.shards.folder, manifest, "train", chosen)

    @cached_property
    def scored(self) -> dict[str, pa.RecordBatch]:
        """The rows of dev and of test that the run is scored on."""
        shards = self.shards
        rows_of = {}
        for split in ("dev", "test"):
            if labelled_rows(shards.manifest, split):
                rows = shards.rows(split, self._cache, self.task.columns)
                chosen = scored_rows(self.task, rows, split, self.settings)
                rows_of[split] = read_whole(shards.folder, shards.manifest, split, chosen)
        return rows_of

    @cached_property
    def model(self) -> GraphModel:
        if self._counts_marks:
            texts = read_sample(self.shards.folder, self.shards.manifest, "train", _MOST_TRAIN_ROWS)
            features = PairFeatures.fit(texts, self.train["links"] if self._reads_links else None)
            return PairVotes.fit(self.task, features, self.train)
        if self.task.is_ner and self.kind_labels:
            return Rules.given(self.task.labels, self.source, self.kind_labels)
        if self.task.is_ner:
            return Rules.fit(self.task.labels, self.source, self.train)
        rows = self.train if self.has_labels else self._texts
        seen = [kind for kind, _ in longest_in(self._texts, self.source).commonest_kinds()]
        return LabelShares.fit(self.task, self.source, rows, self.kind_labels, seen)

    @cached_property
    def kind_labels(self) -> dict[str, str]:
        """The label of each kind that --kind-labels names. Shards with no labelled row need that flag."""
        if self.has_labels and not self.settings.kind_labels:
            return {}
        matches = longest_in(self._texts, self.source)
        commonest = matches.commonest_kinds()
        if not self.settings.kind_labels:
            raise InputError(
                f"{self.shards.folder} has no labelled train rows, so say which kinds of name stand for which labels.\n"
                + kind_labels.advice(commonest)
            )
        graph = self.shards.manifest.graph
        assert graph
        seen = set(matches.kinds.flatten().to_pylist())
        commonest += [(kind, 0) for kind in graph["kinds"] if kind not in seen]  # A rare one may be in no row.
        return kind_labels.resolve(self.settings.kind_labels, commonest, seen.union(graph["kinds"]))

    @cached_property
    def outputs(self) -> dict[str, list[Array]]:
        return {split: self.model.outputs(rows) for split, rows in self.scored.items()}

    def scores(self) -> dict[str, Any]:
        """As the `dev` and `test` of a run's metrics."""
        if "dev" in self.scored:
            self.task.tune(self.outputs["dev"], self.scored["dev"])
        return {split: self.task.report(self.outputs[split], rows) for split, rows in self.scored.items()}

    def describe(self) -> str:
        return console.listed(self.model.describe(), most=4, width=80) or "no kind of name tells a label"

    def common_kinds(self) -> list[str]:
        """The kinds of a good share of the train rows' names. One that few names have is a fact, and may change.

        A store that has lost one would give poor answers with no sign of why, so a run keeps them, and checks.
        """
        if not (self.has_labels and self.shards.manifest.graph) or (self._counts_marks and not self._reads_links):
            return []
        rows = self.train[:: 1 + len(self.train) // _ROWS_FOR_COMMON_KINDS]
        matches = longest_in(rows, self.source)
        texts = [rows[name].to_pylist() for name in ("text_a", "text_b")]
        columns = (matches.row, matches.field, matches.start, matches.end, matches.kinds)
        names_of_kind: dict[str, set[str]] = {}
        for row, field, start, end, kinds in zip(*(column.tolist() for column in columns), strict=True):
            for kind in kinds:
                names_of_kind.setdefault(kind, set()).add(texts[field][row][start:end])
        return [
            kind
            for kind, count in matches.commonest_kinds()
            if count >= _COMMON_SHARE * len(matches.row) and len(names_of_kind[kind]) >= _LEAST_NAMES_OF_A_KIND
        ]

    @cached_property
    def _texts(self) -> pa.RecordBatch:
        """Rows that show which kinds there are, without their labels. Those of test serve only if there is no other."""
        manifest = self.shards.manifest
        split = next(split for split in ("unlabelled", "train", "dev", "test") if split in manifest.splits)
        rows = read_sample(self.shards.folder, manifest, split, _ROWS_THAT_SHOW_KINDS)
        return rows.set_column(rows.schema.get_field_index("label"), "label", pa.nulls(len(rows)))
