"""The recipe for a student, which learns from a teacher's outputs as well as from the labels.

What a student minimises.
"""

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
from training.data import logits as stored
from training.data.examples import Examples
from training.data.splits import Shards, SplitRows, labelled_rows, open_split, rows_with, sample, with_few_shards
from training.data.views import check_view
from training.graph_model.matches import COLUMNS
from training.model.devices import Machine
from training.settings import SMALL_STUDENT, STUDENTS, STUDENTS_TOKENS, THIN_STUDENT, Given, TrainingSettings
from training.tasks.classification import IGNORED, Task
from training.tasks.registry import task_for
from training.trainer import fine_tuning, recognition, student
from training.trainer.defaults import DatasetProfile
from training.trainer.recipe import Objective, Recipe, Stage
from training.trainer.teacher import Teacher


class SoftObjective:
    """Hinton's distillation loss, for rows that carry a teacher's logits.

    A labelled row gives the teacher `weight`, and its label the rest. An unlabelled row has only the teacher.
    """

    def __init__(self, task: Task, temperature: float, weight: float) -> None:
        self.task, self.temperature, self.weight = task, temperature, weight

    def targets(self, rows: pa.RecordBatch) -> dict[str, Array]:
        """The labels, the teacher's logits, and their weight for each row or token."""
        task, labelled = self.task, rows["label"].is_valid().to_numpy(zero_copy_only=False)
        outputs = stored.from_column(rows[stored.COLUMN], len(task.output_names), task.is_ner)
        weights = np.where(labelled, self.weight, 1).astype(np.float32)
        if task.is_ner:
            weights = weights[:, None] * task.tagged(rows)
            outputs = [np.pad(row, [(0, weights.shape[1] - len(row)), (0, 0)]) for row in outputs]
        teacher = np.stack(outputs)
        if task.scale:
            teacher = task.probabilities(teacher).astype(np.float32)
        labels = np.full_like(teacher, IGNORED) if task.problem_type else np.full(weights.shape, IGNORED)
        if labelled.any():
            known = task.targets(rows.filter(labelled))
            labels[(labelled, *map(slice, known.shape[1:]))] = known
        return {"targets": labels, "teacher": teacher, "weights": weights}

    def loss_sum(self, logits: Tensor, targets: Tensor, teacher: Tensor, weights: Tensor) -> Tensor:
        distance = (weights * self.task.distance(logits / self.temperature, teacher / self.temperature)).sum()
        # The square keeps the gradient's size from falling with the temperature.
        return (1 - self.weight) * self.task.loss_sum(logits, targets) + self.temperature**2 * distance


_ROWS_IN_A_PIECE = 1024


def recipe(folder: str, given: Given, earlier: Path | None, teacher: Teacher, unlabelled: tuple[str, ...]) -> Recipe:
    """The student learns every train row of the shards in `folder`, labelled or not, and of the `unlabelled` ones.

    It also learns a sample of the unlabelled split of each.
    """
    shards, *others = every = [Shards(name) for name in (folder, *unlabelled)]
    teacher.check(shards, others)
    name = given.get("model") or _default_student(teacher, earlier)
    name = name if name in STUDENTS else canonical_name(name)
    given, info = given | {"model": name}, teacher.info
    encoder = None if name == SMALL_STUDENT else str(teacher.folder) if name in STUDENTS else name
    sizes = [_rows_to_learn(each, given) for each in every]
    situation = DatasetProfile.of(shards, [each.get("train", 0) for each in sizes], encoder, given, info)
    situation = situation._replace(unlabelled_rows=sum(each.get(UNLABELLED, 0) for each in sizes))
    settings, softening = recognition.settle(given, situation, earlier)
    for each in every:
        check_view(settings.knowledge, replace(each.manifest, task=info.task))
    task = task_for(info.task, info.labels, info.thresholds, settings)

    def stages(cache: Path, machine: Machine) -> Iterator[Stage]:
        view = settings.view.with_state({})
        if labelled_rows(shards.manifest, "train"):
            view = fine_tuning.fit_to_labels(shards, task, settings, cache, machine).view
        if settings.knowledge == info.training.knowledge:
            view = info.view  # It keeps the teacher's kinds, and so their vectors.
        task.scale, columns = info.scale, task.columns + view.columns + info.view.columns
        columns += COLUMNS[info.votes.model.source] if info.votes else ()
        pieces = _pieces(shards, sizes[0], settings, cache, columns)

        torch.manual_seed(settings.seed)
        if name == SMALL_STUDENT:
            model = student.small(teacher, pieces, task, settings, view)
        elif name in STUDENTS:
            model = student.cut_from(teacher, task, settings, view, thin=name == THIN_STUDENT)
        else:
            model = fine_tuning.pretrained(shards, task, settings, view)

        schema, held_out = pieces[0].schema, _held_out_hashes(shards, cache)
        for each, size in zip(others, sizes[1:], strict=True):
            more = (_without_held_out(piece, held_out) for piece in _pieces(each, size, settings, cache, columns))
            pieces += [_without_labels(piece, schema, task) for piece in more if len(piece)]
        outputs = teacher.outputs(pieces, machine)
        taught = [piece.append_column(logits.COLUMN, column) for piece, column in zip(pieces, outputs, strict=True)]
        rows = Examples(SplitRows(taught), view, shards.max_length, seed=settings.seed, training=True)
        soft = SoftObjective(task, softening.temperature, softening.teacher_weight)
        objective = Objective(soft.targets, soft.loss_sum)
        # It fits no votes, since the teacher's outputs already hold the teacher's.
        yield Stage(model, rows, objective, settings, *fine_tuning.scored(shards, model, settings, cache))

    fingerprints = {"teacher": info.fingerprint(), "unlabelled": [each.manifest.fingerprint for each in others]}
    read = [folder, *unlabelled, str(teacher.folder), *filter(os.path.isdir, [name])]
    distillation, lessons = asdict(softening) | fingerprints, runs.read_linking_hints(teacher.folder, info)
    return Recipe(shards, given, settings, stages, situation.rows(given), read, others, distillation, lessons)


def _default_student(teacher: Teacher, earlier: Path | None) -> str:
    """A tagger must gather a word's pieces, which a pretrained layer can and a new one learns badly.

    A small student that is there already stays one, so that the command that made it finds it finished.
    """
    begun = runs.last_begun(earlier) if earlier else None
    is_small = not teacher.info.to_task().is_ner or (begun and begun.settings["model"] == SMALL_STUDENT)
    return SMALL_STUDENT if is_small else THIN_STUDENT


def _rows_to_learn(shards: Shards, given: Given) -> dict[str, int]:
    """Of each split. That of train is before --max-train-rows."""
    splits = shards.manifest.splits
    sizes = {"train": splits["train"].rows} if "train" in splits else {}
    if (split := splits.get(UNLABELLED)) and not given.get("no_unlabelled"):
        sizes[UNLABELLED] = min(split.rows, rows_with(given.get("unlabelled_tokens", STUDENTS_TOKENS), split))
    if not sizes:
        advice = f"Give {console.command('inject')} its rows with --train or --unlabelled."
        raise InputError(f"{shards.folder} has no train split.\n{advice}")
    return sizes


def _pieces(
    shards: Shards, sizes: dict[str, int], settings: TrainingSettings, cache: Path, columns: tuple[str, ...]
) -> list[pa.RecordBatch]:
    pieces: list[pa.RecordBatch] = []
    for split, size in sizes.items():
        rows = open_split(shards.folder, with_few_shards(shards.manifest, split, size), split, cache, columns, True)
        chosen = sample(len(rows), size if split == UNLABELLED else settings.max_train_rows, settings.seed)
        if len(chosen) == len(rows):
            pieces += rows.pieces(_ROWS_IN_A_PIECE)
        else:
            pieces += map(rows.take, np.split(chosen, range(_ROWS_IN_A_PIECE, len(chosen), _ROWS_IN_A_PIECE)))
    return pieces


def _held_out_hashes(shards: Shards, cache: Path) -> Array:
    splits = [split for split in ("dev", "test") if labelled_rows(shards.manifest, split)]
    hashes = [shards.rows(split, cache, ()).column("text_hash").to_numpy() for split in splits]
    return np.concatenate([np.empty(0, np.int64), *hashes])


def _without_held_out(piece: pa.RecordBatch, held_out: Array) -> pa.RecordBatch:
    """Other shards may have the very texts that the student is scored on."""
    return piece.filter(~np.isin(piece["text_hash"].to_numpy(), held_out))


def _without_labels(piece: pa.RecordBatch, schema: pa.Schema, task: Task) -> pa.RecordBatch:
    """In the columns of the labelled rows. Those that only a label needs may be missing here, and stay null."""
    absent = ("label", *task.columns)
    columns = [pa.nulls(len(piece), field.type) if field.name in absent else piece[field.name] for field in schema]
    return pa.record_batch(columns, schema=schema)
