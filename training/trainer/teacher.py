"""A finished run as a teacher. Its outputs are computed once, in pieces, and kept in the user's cache folder."""

import functools
import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from pipeline.settings import InjectionSettings
from pipeline.shards import TOKENIZER, Manifest
from pipeline.storage import folders
from pipeline.support import console
from training import request, runs
from training.data import logits
from training.data.splits import Shards
from training.model.classifier import Classifier, infer, load_model
from training.model.devices import Machine
from training.model.encoders import most_tokens, vocabulary_of


class Teacher:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.info = runs.read_run(folder, "--teacher")
        wrong_knowledge = self.info.training.as_control
        if wrong_knowledge:
            raise InputError(f"{folder} was trained on {wrong_knowledge}, as a control.\nGive --teacher another run.")
        if self.info.training.graph_only:
            raise InputError(
                f"{folder} has no encoder, and is smaller than any student.\n"
                "For an encoder that has learnt from the graph, inject with --unlabelled, and train."
            )
        runs.verify(folder, self.info)

    @functools.cached_property
    def model(self) -> Classifier:
        return load_model(self.folder, self.info)

    def check(self, labelled: Shards, unlabelled: list[Shards]) -> None:
        """Refuse shards that it can't teach, and warn of facts that are unlike those it learnt from."""
        folder = labelled.folder
        manifest = labelled.manifest
        task = self.info.task
        if manifest.task != task:
            raise InputError(
                f"The teacher's task is {task}, and that of {folder} is {manifest.task}.\n"
                f"Give the teacher's own shards, or inject again with --task {task}."
            )
        unknown = sorted(set(manifest.labels) - set(self.info.labels))
        if unknown:
            raise InputError(
                f"{folder} has labels that the teacher doesn't know: {console.listed(unknown)}.\n"
                "Train the teacher on these shards, or give them as --unlabelled."
            )
        for shards in (labelled, *unlabelled):
            self._check_rows(shards.folder, shards.manifest, shards.tokenizer)

    def _check_rows(self, shards: str, manifest: Manifest, tokenizer: bytes) -> None:
        info = self.info
        if manifest.texts != info.texts:
            raise InputError(
                f"{shards} has {manifest.texts} texts a row, and the teacher {self.folder} reads {info.texts}.\n"
                f"Check --columns of {console.command('inject')}."
            )
        reason = info.why_unreadable(manifest)
        if reason:
            raise InputError(f"The teacher can't read {shards}. {reason}")
        vocabulary = vocabulary_of(json.loads((self.folder / TOKENIZER).read_bytes()))
        if vocabulary_of(json.loads(tokenizer)) != vocabulary:
            raise InputError(
                f"{shards} was made with the vocabulary of {manifest.tokenizer}, and the teacher has another.\n"
                f"Inject again with --tokenizer {self.folder}."
            )
        most = most_tokens(self.model.encoder)
        if manifest.settings["max_length"] > most:
            raise InputError(f"{shards} has rows too long for the teacher.\nInject again with --max-length {most}.")
        same_graph = request.same_graph(info.graph, request.of_graph(manifest.graph))
        same_choice = InjectionSettings(**manifest.settings).choice_of_facts() == info.injection.choice_of_facts()
        if info.needs_graph and not (same_graph and same_choice):
            console.warn(f"{shards} has another graph, or chooses facts otherwise, than the teacher was trained with.")

    def outputs(self, pieces: list[pa.RecordBatch], machine: Machine) -> list[pa.Array]:
        """A column of logits for each piece of rows."""
        folder = folders.cache_folder() / "teachers" / self.info.fingerprint()[:32]
        with folders.in_use(folder):
            return self._outputs(pieces, machine, folder)

    def _outputs(self, pieces: list[pa.RecordBatch], machine: Machine, folder: Path) -> list[pa.Array]:
        suffix = "-scores" if self.info.scale else ""  # They have 64 bits, and must not be mixed with logits of 32.
        paths = [folder / f"{_digest(piece, self.info)}{suffix}.arrow" for piece in pieces]
        # Under torchrun, all processes must agree on what is left to do.
        is_cached_here = [_is_whole(path, piece) for path, piece in zip(paths, pieces, strict=True)]
        is_cached = np.all(machine.gather(is_cached_here), axis=0)
        missing = np.flatnonzero(~is_cached)
        left = sum(len(pieces[index]) for index in missing)
        total = sum(map(len, pieces))
        if machine.is_main:
            console.note(f"The teacher's outputs: {total - left:,} rows cached, {left:,} to compute, in {folder}")
        with console.progress("Teacher", left, "row", shown=machine.is_main) as bar:
            for index in missing:
                examples = self.info.examples(pieces[index])
                outputs = infer(self.model.to(machine.device), examples, machine)
                logits.write(paths[index], self.info.with_votes(outputs, pieces[index]))
                bar.update(len(examples))
        self.__dict__.pop("model", None)  # Its memory is the student's from here on.
        return [logits.read(path) for path in paths]


def _digest(piece: pa.RecordBatch, info: runs.RunInfo) -> str:
    """A hash of all that a teacher reads of the rows. Taking them drops whatever else their buffers hold."""
    whole_columns = [name for name in info.columns if name in piece.schema.names]
    read = piece.select(["input_ids", "token_type_ids", "text_length", "facts", *whole_columns])
    return hashlib.sha256(read.take(np.arange(len(read))).serialize()).hexdigest()[:32]


def _is_whole(path: Path, piece: pa.RecordBatch) -> bool:
    try:
        return len(logits.read(path)) == len(piece)
    except (OSError, ValueError, pa.ArrowException):
        return False
