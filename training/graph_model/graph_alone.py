"""The graph alone, fitted to a run's labelled rows and scored on its dev and test rows. It needs no torch."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from kg.errors import InputError
from kg.ragged import Array
from pipeline.shards import Manifest
from pipeline.support import console
from training.data.splits import Shards, labelled_rows, read_sample, read_whole, sample
from training.graph_model import registry
from training.graph_model.matches import FACTS, MARKS, longest_in
from training.graph_model.registry import GraphModel
from training.graph_model.rules import Rules
from training.graph_model.shares import LabelShares
from training.settings import TrainingSettings
from training.tasks import kind_labels
from training.tasks.classification import Task
from training.tasks.registry import scored_rows, task_of

_MOST_ROWS, _ROWS_FOR_KINDS = 20_000, 5_000


def why_impossible(manifest: Manifest) -> str | None:
    if not manifest.graph:
        return "these shards were made with no graph.\nInject again with --kg."
    if manifest.task not in registry.TASKS:
        return f"a name's kind can't settle the task {manifest.task}.\nIt is for: {', '.join(registry.TASKS)}."
    return None


class GraphAlone:
    """`cache` is a folder for copies of rows."""

    def __init__(self, shards: Shards, settings: TrainingSettings, cache: Path) -> None:
        self.shards, self.settings, self._cache, manifest = shards, settings, cache, shards.manifest
        self.has_labels = bool(labelled_rows(manifest, "train"))
        reads_marks = MARKS in settings.view.columns or manifest.is_ner
        self.source = MARKS if reads_marks and manifest.settings["marks"] else FACTS

    @cached_property
    def task(self) -> Task:
        """Its own, since its thresholds aren't the encoder's."""
        return task_of(self.shards.manifest, self.settings)

    @cached_property
    def train(self) -> pa.RecordBatch:
        """The run's labelled rows, or a sample of them if they are many."""
        shards, settings = self.shards, self.settings
        chosen = sample(labelled_rows(shards.manifest, "train"), settings.max_train_rows, settings.seed)
        return read_whole(shards.folder, shards.manifest, "train", chosen[sample(len(chosen), _MOST_ROWS, 0)])

    @cached_property
    def scored(self) -> dict[str, pa.RecordBatch]:
        """The rows of dev and of test that the run is scored on."""
        shards, found = self.shards, {}
        for split in ("dev", "test"):
            if labelled_rows(shards.manifest, split):
                chosen = scored_rows(self.task, shards.rows(split, self._cache, ()), split, self.settings)
                found[split] = read_whole(shards.folder, shards.manifest, split, chosen)
        return found

    @cached_property
    def model(self) -> GraphModel:
        if self.task.is_ner and (given := self.kind_labels):
            return Rules.given(self.task.labels, self.source, given)
        if self.task.is_ner:
            return Rules.fit(self.task.labels, self.source, self.train)
        rows = self.train if self.has_labels else self._texts
        seen = [kind for kind, _ in longest_in(self._texts, self.source).commonest_kinds()]
        return LabelShares.fit(self.task, self.source, rows, self.kind_labels, seen)

    @cached_property
    def kind_labels(self) -> dict[str, str]:
        if self.has_labels and not self.settings.kind_labels:
            return {}
        matches = longest_in(self._texts, self.source)
        commonest = matches.commonest_kinds()
        if not self.settings.kind_labels:
            raise InputError(
                f"{self.shards.folder} has no labelled train rows, so say which kinds of name stand for which labels.\n"
                + kind_labels.advice(commonest)
            )
        seen, of_graph = set(matches.kinds.flatten().to_pylist()), (self.shards.manifest.graph or {}).get("kinds", ())
        commonest += [(kind, 0) for kind in of_graph if kind not in seen]  # A rare one may be in none of these rows.
        return kind_labels.resolve(self.settings.kind_labels, commonest, seen.union(of_graph))

    @cached_property
    def outputs(self) -> dict[str, list[Array]]:
        return {split: self.model.outputs(rows) for split, rows in self.scored.items()}

    def scores(self) -> dict[str, Any]:
        """As the `dev` and `test` of a run's metrics."""
        if "dev" in self.scored:
            self.task.tune(self.outputs["dev"], self.scored["dev"])
        return {split: self.task.report(self.outputs[split], rows) for split, rows in self.scored.items()}

    def describe(self) -> str:
        return console.listed(self.model.describe(), 4, 80) or "no kind of name tells a label"

    @cached_property
    def _texts(self) -> pa.RecordBatch:
        """Rows that show which kinds there are, without their labels. Those of test serve only if there is no other."""
        manifest = self.shards.manifest
        split = next(split for split in ("unlabelled", "train", "dev", "test") if split in manifest.splits)
        rows = read_sample(self.shards.folder, manifest, split, _ROWS_FOR_KINDS)
        return rows.set_column(rows.schema.get_field_index("label"), "label", pa.nulls(len(rows)))
