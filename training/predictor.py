"""Predicting with a finished run."""

import os
from collections.abc import Iterator
from typing import Any

from pipeline.api import as_tuples, text_columns
from pipeline.support import cli
from training.inference import remote
from training.inference.loaded import LoadedRun, Prediction, check_confidence
from training.settings import LoadingSettings

PathLike = str | os.PathLike[str]


class Predictor:
    """A run's model, with the injector and the settings that it was trained with.

    `store` swaps in another store. With `strict_store`, a graph other than the one it was trained with is refused. With
    the `onnx` backend, `export` is the file that it runs, and torch is not imported. An entity gets no entry that
    scores below `min_link_score`.
    """

    def __init__(
        self,
        run: PathLike,
        store: PathLike | None = None,
        device: str = "auto",
        backend: str = "torch",
        strict_store: bool = False,
        min_link_score: float | None = None,
    ) -> None:
        with cli.as_our_errors():
            flags = LoadingSettings(
                run,
                store=store,
                device=device,
                backend=backend,
                strict_store=strict_store,
                min_link_score=min_link_score,
            )
            self._run = LoadedRun(remote.local_folder(flags.run, backend), flags)
        self.export = self._run.export

    @property
    def labels(self) -> list[str]:
        return list(self._run.info.labels)

    def refresh(self) -> bool:
        """Take up the store's new graph if it was rebuilt, and say whether it was. Other threads may be predicting."""
        return self._run.refresh()

    def predict(
        self, texts: Any, top_k: int | None = None, columns: str | None = None, min_confidence: float = 0
    ) -> list[Prediction]:
        """A dict of `label`, `scores`, `facts` and `truncated` for each text, pair or table row, in order.

        `top_k` keeps only so many labels' scores, the highest first. `columns` are a table's roles, as in --columns.
        Below `min_confidence`, an entity is left out and a label is None.
        """
        return list(self.stream(texts, top_k, columns, min_confidence))

    def stream(
        self, texts: Any, top_k: int | None = None, columns: str | None = None, min_confidence: float = 0
    ) -> Iterator[Prediction]:
        """As `predict`, but it holds only a few results at a time."""
        run = self._run
        rows = as_tuples(texts, columns, run.info.task, run.info.texts)
        run.check(rows, top_k)
        check_confidence(min_confidence, run.info)
        pieces = (text_columns(rows[at : at + run.rows_at_once]) for at in range(0, len(rows), run.rows_at_once))
        return (result for piece in pieces for result in run.predictions(run.infer(piece), top_k, min_confidence))
