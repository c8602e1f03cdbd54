"""What a server answers with: a run's predictions, or an index's hits."""

import itertools
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from kg.errors import InputError
from pipeline.api import text_columns
from pipeline.storage import store_folder
from pipeline.support import console
from training.inference import writers
from training.inference.loaded import LoadedRun, check_confidence, identity_of
from training.settings import ServeSettings

Row = tuple[str, ...]


@dataclass
class Served:
    """What is answering, as /health says it. `model` is the start of the fingerprint of the run or the index."""

    model: str
    task: str
    texts: int
    labels: list[str]
    graph: str | None


class Service(Protocol):
    route: str
    answers_key: str  # The key of a response's list of answers.

    def describe(self) -> Served: ...

    def answer_type(self) -> pa.DataType:
        """The shape of one row's answer."""

    def check(self, rows: list[Row], top_k: int | None) -> None: ...

    def cost(self, tokens: int) -> int:
        """The tokens that the model reads for a row of this many."""

    def answer(self, rows: list[Row], top_ks: list[int], tokens: int) -> Generator[None, None, list[Any]]:
        """Each row's answer, with a pause after about every `tokens`. A `top_k` of 0 is the default."""

    def warm_up(self) -> None: ...

    def latest(self) -> "Service":
        """This service, or a new one if its folder has changed. It raises if what is there now can't be served."""


class RunService:
    route = "/predict"
    answers_key = "predictions"

    def __init__(self, settings: ServeSettings) -> None:
        self._settings = settings
        self.run = LoadedRun.from_settings(settings, for_server=True)
        check_confidence(settings.min_confidence, self.run.info)
        self._checked_stamps: object = object()  # Equal to no stamps, so that the first look checks the store's files.
        self.warm_up()  # So that no request waits for the kernels.

    def describe(self) -> Served:
        info = self.run.info
        return Served(self.run.identity[:16], info.task, info.texts, info.labels, self.run.graph)

    def answer_type(self) -> pa.DataType:
        """A prediction is the same in JSON as in a Parquet file."""
        columns = writers.schema([], self.run.info, withholds=bool(self._settings.min_confidence))
        return pa.struct([column for column in columns if column.name not in ("error", *writers.SOURCE)])

    def check(self, rows: list[Row], top_k: int | None) -> None:
        self.run.check(rows, top_k)

    def cost(self, tokens: int) -> int:
        if self.run.task.is_ner:
            return tokens
        # The model reads only the beginning, and the rest costs just its injection.
        return min(tokens, self.run.info.injection.max_length + tokens // 64)

    def answer(self, rows: list[Row], top_ks: list[int], tokens: int) -> Generator[None, None, list[Any]]:
        inferred = yield from self.run.infer_in_steps(text_columns(rows), tokens)
        predictions: list[Any] = []
        for top_k, alike in itertools.groupby(top_ks):
            part = inferred.part(len(predictions), len(list(alike)))
            predictions += self.run.predictions(part, top_k or None, self._settings.min_confidence)
        return predictions

    def warm_up(self) -> None:
        self.run.warm_up()

    def latest(self) -> "RunService":
        settings = self._settings
        if identity_of(settings.run, settings.backend) != self.run.identity:
            service = RunService(settings)
            if service.run.info.texts != self.run.info.texts:
                raise InputError(f"{settings.run} now takes another number of texts in a row.\nRestart the server.")
            return service
        store = self.run.store
        if store:
            stamps = store_folder.stamps(store)
            if self.run.refresh():
                console.note(f"Serving the rebuilt store {store}")
            elif stamps != self._checked_stamps:
                # Files that were written over in place keep their store's fingerprint, so only their hashes can tell.
                store_folder.read_checked(store)
            self._checked_stamps = stamps
        return self
