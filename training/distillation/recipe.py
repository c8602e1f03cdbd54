"""The recipe for a student, which learns from a teacher's outputs as well as from the labels."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from kg.errors import InputError
from kg.support import console
from pipeline.shards.manifest import Manifest, read_manifest
from training.data import logits
from training.data.examples import Examples
from training.data.splits import SplitRows, labelled_rows, open_split, sample
from training.data.views.registry import check_view
from training.distillation.loss import SoftObjective
from training.distillation.student import small_albert
from training.distillation.teacher import Teacher
from training.model.classifier import Classifier, build_model, is_pooled
from training.model.devices import Machine
from training.model.encoders import load_config
from training.settings import SMALL_STUDENT, TEACHER_STUDENT, DistillationSettings, Given
from training.tasks.classification import Task
from training.tasks.registry import task_for
from training.trainer.recipe import Recipe
from training.trainer.steps import Objective

_ROWS_IN_A_PIECE = 1024


class Distillation(Recipe):
    fits_votes = False  # The teacher's outputs hold its own.

    def __init__(
        self, shards: str, given: Given, earlier: Path | None, teacher: Teacher, settings: DistillationSettings
    ) -> None:
        self.teacher, self._how = teacher, settings
        self._unlabelled = [(folder, read_manifest(folder)) for folder in settings.unlabelled]
        super().__init__(shards, given, earlier)
        for _, manifest in self._unlabelled:
            check_view(self.settings.knowledge, replace(manifest, task=self.manifest.task))
        self.columns += teacher.info.training.view.columns
        self._soft = SoftObjective(self.task, settings.temperature, settings.teacher_weight)

    def distillation(self) -> dict[str, Any]:
        return {
            "teacher": self.teacher.info.fingerprint(),
            "unlabelled": [manifest.fingerprint for _, manifest in self._unlabelled],
            "temperature": self._how.temperature,
            "teacher_weight": self._how.teacher_weight,
        }

    def reads(self) -> list[str]:
        return [*super().reads(), str(self.teacher.folder), *self._how.unlabelled]

    def prepare(self, cache: Path) -> None:
        """A student with its teacher's view keeps the teacher's kinds, and so their vectors."""
        if labelled_rows(self.manifest, "train"):
            super().prepare(cache)
        self.task.scale = self.teacher.info.scale
        if self.settings.knowledge == self.teacher.info.training.knowledge:
            self.view, self.view_state = self.teacher.info.view, self.teacher.info.view_state

    def model(self, cache: Path) -> Classifier:
        settings, teacher = self.settings, self.teacher
        if self.name == SMALL_STUDENT:
            encoder, counts = teacher.model.encoder, self._count_tokens(cache)
            small = small_albert(encoder, counts, is_pooled(self.task, settings), settings.layers, settings.dropout)
            return Classifier(small, self.task, settings, self.view)
        if self.name != TEACHER_STUDENT:
            return super().model(cache)
        student, theirs = build_model(str(teacher.folder), self.task, settings, self.view), teacher.info.training
        if settings.knowledge == theirs.knowledge:
            kept = {name: table for name, table in teacher.model.tables.state_dict().items() if name != "votes"}
            student.tables.load_state_dict(kept, strict=False)
        if settings.head == theirs.head and (settings.head == "linear" or settings.gru_size == theirs.gru_size):
            student.head.load_state_dict(teacher.model.head.state_dict())
        return student

    def objective(self) -> Objective:
        return Objective(self._soft.targets, self._soft.loss_sum)

    def train_examples(self, cache: Path, machine: Machine) -> Examples:
        """Every train row of the shards, labelled or not, and then of the unlabelled shards."""
        pieces = self._pieces(self.shards, self.manifest, cache)
        schema = pieces[0].schema
        for folder, manifest in self._unlabelled:
            pieces += [_without_labels(piece, schema, self.task) for piece in self._pieces(folder, manifest, cache)]
        outputs = self.teacher.outputs(pieces, machine)
        pieces = [piece.append_column(logits.COLUMN, column) for piece, column in zip(pieces, outputs, strict=True)]
        return Examples(SplitRows(pieces), self.view, self.max_length, seed=self.settings.seed, training=True)

    def _model_name(self, given: str | None) -> str:
        return given if given in (SMALL_STUDENT, TEACHER_STUDENT) else super()._model_name(given)

    def _manifests(self) -> list[Manifest]:
        return [self.manifest, *(manifest for _, manifest in self._unlabelled)]

    def _train_rows(self, most: int) -> int:
        return sum(min(manifest.splits["train"].rows, most) for manifest in self._manifests())

    def _pretrained_config(self) -> Any:
        name = str(self.teacher.folder) if self.name == TEACHER_STUDENT else self.name
        return None if name == SMALL_STUDENT else load_config(name)

    def _task(self) -> Task:
        info = self.teacher.info
        return task_for(info.task, info.labels, info.thresholds, self.settings)

    def _check(self) -> None:
        info, manifest = self.teacher.info, self.manifest
        if manifest.task != info.task:
            raise InputError(
                f"The teacher's task is {info.task}, and that of {self.shards} is {manifest.task}.\n"
                f"Give the teacher's own shards, or inject again with --task {info.task}."
            )
        if unknown := sorted(set(manifest.labels) - set(info.labels)):
            raise InputError(
                f"{self.shards} has labels that the teacher doesn't know: {console.some(unknown)}.\n"
                "Train the teacher on these shards, or give them as --unlabelled."
            )
        for folder, manifest in [(self.shards, self.manifest), *self._unlabelled]:
            if "train" not in manifest.splits:
                raise InputError(f"{folder} has no train split.\nGive pipeline.inject its rows with --train.")
            self.teacher.check(folder, manifest)

    def _pieces(self, shards: str, manifest: Manifest, cache: Path) -> list[pa.RecordBatch]:
        rows = open_split(shards, manifest, "train", cache, self.columns, unlabelled=True)
        chosen = sample(len(rows), self.settings.max_train_rows, self.settings.seed)
        if len(chosen) == len(rows):
            return list(rows.pieces(_ROWS_IN_A_PIECE))
        return [
            rows.take(chosen[start : start + _ROWS_IN_A_PIECE]) for start in range(0, len(chosen), _ROWS_IN_A_PIECE)
        ]

    def _count_tokens(self, cache: Path) -> torch.Tensor:
        size = self.teacher.model.encoder.config.vocab_size
        pieces = self._pieces(self.shards, self.manifest, cache)
        return torch.tensor(
            sum(np.bincount(piece["input_ids"].flatten().to_numpy(), minlength=size) for piece in pieces)
        )


def _without_labels(piece: pa.RecordBatch, schema: pa.Schema, task: Task) -> pa.RecordBatch:
    """In the columns of the labelled rows. Those that only a label needs may be missing here, and stay null."""
    absent = ("label", *task.columns)
    columns = [pa.nulls(len(piece), field.type) if field.name in absent else piece[field.name] for field in schema]
    return pa.record_batch(columns, schema=schema)
