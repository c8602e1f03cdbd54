"""The recipe for a student, which learns from a teacher's outputs as well as from the labels."""

import functools
import os
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from kg.errors import InputError
from kg.ragged import Array
from pipeline.settings import UNLABELLED
from pipeline.support import console
from pipeline.tokenizer.load import canonical_name
from training import runs
from training.data import logits
from training.data.examples import Examples
from training.data.splits import (
    Shards,
    SplitRows,
    labelled_rows,
    open_split,
    rows_with,
    sample_indices,
    with_few_shards,
)
from training.data.views import View, check_view
from training.model.classifier import Classifier
from training.model.devices import Machine
from training.model.encoders import load_config
from training.settings import SMALL_STUDENT, STUDENTS, STUDENTS_TOKENS, THIN_STUDENT, Given, TrainingSettings
from training.tasks.classification import IGNORED, Task
from training.tasks.registry import task_for
from training.trainer import fine_tuning, student
from training.trainer.recipe import Objective, Recipe, Schedule, Stage
from training.trainer.resolve import DatasetProfile, resolve
from training.trainer.teacher import Teacher

_ROWS_IN_A_PIECE = 1024


def recipe(folder: str, given: Given, output: Path | None, teacher: Teacher, unlabelled: tuple[str, ...]) -> Recipe:
    """The student learns every train row of the shards in `folder`, labelled or not, and of the `unlabelled` ones.

    It also learns a sample of the unlabelled split of each. `output` is as for `resolve`.
    """
    info = teacher.info
    shards = Shards(folder)
    more_shards = [Shards(name) for name in unlabelled]
    teacher.check(shards, more_shards)

    name = _student_name(given, teacher)
    given = given | {"model": name}
    profile = _profile([shards, *more_shards], given, teacher)
    settings, distillation, _ = resolve(given, profile, output)
    for checked in (shards, *more_shards):
        check_view(settings.knowledge, replace(checked.manifest, task=info.task), settings.links)
    task = task_for(info.task, info.labels, info.thresholds, settings)

    def stages(cache: Path, machine: Machine) -> Iterator[Stage]:
        view = settings.view.with_state({})
        if labelled_rows(shards.manifest, "train"):
            view = fine_tuning.fit_to_labels(shards, task, settings, cache, machine).view
        if settings.knowledge == info.training.knowledge:
            view = info.view  # It keeps the teacher's kinds, and so their vectors.
        task.scale = info.scale
        columns = task.columns + view.columns + info.columns
        pieces = _pieces(shards, given, settings, cache, columns)

        torch.manual_seed(settings.seed)
        model = _new_student(teacher, shards, pieces, task, settings, view)

        schema = pieces[0].schema
        held_out = _held_out_hashes(shards, cache)
        for other in more_shards:
            for piece in _pieces(other, given, settings, cache, columns):
                # Other shards may have the very texts that the student is scored on.
                kept = piece.filter(~np.isin(piece["text_hash"].to_numpy(), held_out))
                if len(kept):
                    pieces.append(_without_labels(kept, schema, task))

        outputs = teacher.outputs(pieces, machine)
        taught = [piece.append_column(logits.COLUMN, column) for piece, column in zip(pieces, outputs, strict=True)]
        examples = Examples(SplitRows(taught), view, shards.max_length, seed=settings.seed, training=True)
        soft = SoftObjective(task, distillation.temperature, distillation.teacher_weight)
        dev, test = fine_tuning.dev_and_test(shards, model, settings, cache)
        yield Stage(model, examples, Objective(soft.targets, soft.loss_sum), Schedule.of(settings), dev, test)

    folders_read = [folder, *unlabelled, str(teacher.folder)]
    if os.path.isdir(name):
        folders_read.append(name)
    sources = {"teacher": info.fingerprint(), "unlabelled": [other.manifest.fingerprint for other in more_shards]}
    return Recipe(
        shards,
        given,
        settings,
        stages,
        profile.examples(given),
        folders_read,
        unlabelled=more_shards,
        distillation=asdict(distillation) | sources,
        linking_hints=runs.read_linking_hints(teacher.folder, info),
    )


class SoftObjective:
    """Hinton's distillation loss, for rows that carry a teacher's logits.

    A labelled row gives the teacher `weight`, and its label the rest. An unlabelled row has only the teacher.
    """

    def __init__(self, task: Task, temperature: float, weight: float) -> None:
        self.task = task
        self.temperature = temperature
        self.weight = weight

    def targets(self, rows: pa.RecordBatch) -> dict[str, Array]:
        """The labels, the teacher's logits, and their weight for each row or token."""
        task = self.task
        is_labelled = rows["label"].is_valid().to_numpy(zero_copy_only=False)
        outputs = logits.from_column(rows[logits.COLUMN], len(task.output_names), task.is_ner)
        weights = np.where(is_labelled, self.weight, 1).astype(np.float32)
        if task.is_ner:
            weights = weights[:, None] * task.tagged(rows)
            outputs = [np.pad(row, [(0, weights.shape[1] - len(row)), (0, 0)]) for row in outputs]
        teacher = np.stack(outputs)
        if task.scale:
            teacher = task.probabilities(teacher).astype(np.float32)

        labels = np.full_like(teacher, IGNORED) if task.problem_type else np.full(weights.shape, IGNORED)
        if is_labelled.any():
            known = task.targets(rows.filter(is_labelled))
            within_known = map(slice, known.shape[1:])  # The labelled rows may be padded to fewer tokens.
            labels[(is_labelled, *within_known)] = known
        return {"targets": labels, "teacher": teacher, "weights": weights}

    def loss_sum(self, outputs: Tensor, targets: Tensor, teacher: Tensor, weights: Tensor) -> Tensor:
        distances = self.task.distance(outputs / self.temperature, teacher / self.temperature)
        # The square keeps the gradient's size from falling with the temperature.
        from_teacher = self.temperature**2 * (weights * distances).sum()
        return (1 - self.weight) * self.task.loss_sum(outputs, targets) + from_teacher


def _student_name(given: Given, teacher: Teacher) -> str:
    if "model" not in given:
        # A tagger must gather a word's pieces, which a pretrained layer can and a new one learns badly.
        return THIN_STUDENT if teacher.info.is_ner else SMALL_STUDENT
    if given["model"] in STUDENTS:
        return given["model"]
    return canonical_name(given["model"])


def _profile(all_shards: list[Shards], given: Given, teacher: Teacher) -> DatasetProfile:
    name = given["model"]
    encoder = str(teacher.folder) if name in STUDENTS else name
    sizes = [_rows_to_learn(shards, given) for shards in all_shards]
    return DatasetProfile(
        all_shards[0],
        train_rows=[size.get("train", 0) for size in sizes],
        load_config=None if name == SMALL_STUDENT else functools.partial(load_config, encoder),
        teacher=teacher.info,
        unlabelled_rows=sum(size.get(UNLABELLED, 0) for size in sizes),
    )


def _new_student(
    teacher: Teacher, shards: Shards, pieces: list[pa.RecordBatch], task: Task, settings: TrainingSettings, view: View
) -> Classifier:
    if settings.model == SMALL_STUDENT:
        return student.small(teacher, pieces, task, settings, view)
    if settings.model in STUDENTS:
        return student.cut_from(teacher, task, settings, view, thin=settings.model == THIN_STUDENT)
    return fine_tuning.pretrained(shards, task, settings, view)


def _rows_to_learn(shards: Shards, given: Given) -> dict[str, int]:
    """How many rows of each split are learnt. That of train is before --max-train-rows."""
    splits = shards.manifest.splits
    sizes = {}
    if "train" in splits:
        sizes["train"] = splits["train"].rows
    if UNLABELLED in splits and not given.get("no_unlabelled"):
        wanted = rows_with(given.get("unlabelled_tokens", STUDENTS_TOKENS), splits[UNLABELLED])
        sizes[UNLABELLED] = min(splits[UNLABELLED].rows, wanted)
    if not sizes:
        advice = f"Give {console.command('inject')} its rows with --train or --unlabelled."
        raise InputError(f"{shards.folder} has no train split.\n{advice}")
    return sizes


def _pieces(
    shards: Shards, given: Given, settings: TrainingSettings, cache: Path, columns: tuple[str, ...]
) -> list[pa.RecordBatch]:
    """The rows to learn, in the pieces by which the teacher's outputs are cached."""
    pieces: list[pa.RecordBatch] = []
    for split, size in _rows_to_learn(shards, given).items():
        manifest = with_few_shards(shards.manifest, split, size)
        rows = open_split(shards.folder, manifest, split, cache, columns, True)
        most = size if split == UNLABELLED else settings.max_train_rows
        chosen = sample_indices(len(rows), most, settings.seed)
        if len(chosen) == len(rows):
            pieces += rows.pieces(_ROWS_IN_A_PIECE)
        else:
            cuts = range(_ROWS_IN_A_PIECE, len(chosen), _ROWS_IN_A_PIECE)
            pieces += map(rows.take, np.split(chosen, cuts))
    return pieces


def _held_out_hashes(shards: Shards, cache: Path) -> Array:
    splits = [split for split in ("dev", "test") if labelled_rows(shards.manifest, split)]
    hashes = [shards.rows(split, cache, ()).column("text_hash").to_numpy() for split in splits]
    return np.concatenate([np.empty(0, np.int64), *hashes])


def _without_labels(piece: pa.RecordBatch, schema: pa.Schema, task: Task) -> pa.RecordBatch:
    """The piece in the `schema` of the labelled rows. The label, and the columns that only it needs, are null."""
    columns = []
    for field in schema:
        if field.name == "label" or field.name in task.columns:
            columns.append(pa.nulls(len(piece), field.type))
        else:
            columns.append(piece[field.name])
    return pa.record_batch(columns, schema=schema)
