"""Predicting with a finished run, from Python."""

from collections.abc import Iterator
from typing import Any

from pipeline.api import as_tuples, text_columns
from pipeline.support import cli
from pipeline.support.settings import PathLike
from training.inference import loaded
from training.inference.loaded import LoadedRun, Prediction, check_confidence
from training.settings import LoadingSettings


class Predictor:
    """Predicts with a run's model, and with the injector and the settings that it was trained with.

    `store` swaps in another store. With `strict_store`, a graph other than the one it was trained with is refused. With
    the `onnx` backend, `export` is the file that it runs, and torch is not imported. An entity gets no entry that
    scores below `min_link_score`. With the `precision` float32, scores are the same on every CPU.

    Example:
        predictor = Predictor("out/reviews-run")
        [prediction] = predictor.predict(["这本书很好"])
        print(prediction["label"], prediction["facts"])
    """

    def __init__(
        self,
        run: PathLike,
        store: PathLike | None = None,
        device: str = "auto",
        backend: str = "torch",
        strict_store: bool = False,
        min_link_score: float | None = None,
        precision: str = "auto",
    ) -> None:
        with cli.as_our_errors():
            settings = LoadingSettings(
                run,
                store=store,
                device=device,
                backend=backend,
                strict_store=strict_store,
                min_link_score=min_link_score,
                precision=precision,
            )
            folder = loaded.local_run_folder(settings.run, backend)
            self._run = LoadedRun(folder, settings)
        self.export = self._run.export

    @property
    def labels(self) -> list[str]:
        """The labels that the run can give. A tagger's are its types of entity.

        Example:
            counts = dict.fromkeys(predictor.labels, 0)
        """
        return list(self._run.info.labels)

    def refresh(self) -> bool:
        """Take up the store's new graph if it was rebuilt, and say whether it was. Other threads may be predicting.

        Example:
            if predictor.refresh():
                print("Predicting with the new graph")
        """
        return self._run.refresh()

    def predict(
        self, texts: Any, top_k: int | None = None, columns: str | None = None, min_confidence: float = 0
    ) -> list[Prediction]:
        """Give a dict of `label`, `scores`, `facts` and `truncated` for each text, pair or table row, in order.

        `top_k` keeps only so many labels' scores, the highest first. `columns` are a table's roles, as in --columns.
        Below `min_confidence`, an entity is left out and a label is None.

        Example:
            predictor.predict(["这本书很好", "太失望了"], top_k=1)
            predictor.predict({"id": [7], "review": ["这本书很好"]}, columns="id,text")
        """
        return list(self.stream(texts, top_k, columns, min_confidence))

    def stream(
        self, texts: Any, top_k: int | None = None, columns: str | None = None, min_confidence: float = 0
    ) -> Iterator[Prediction]:
        """Give what `predict` does, one by one. It reads all the texts at once, but holds few predictions at a time.

        Example:
            counts = Counter(prediction["label"] for prediction in predictor.stream(texts))
        """
        info = self._run.info
        rows = as_tuples(texts, columns, info.task, info.texts)
        self._run.check(rows, top_k)
        check_confidence(min_confidence, info)
        return self._predictions(rows, top_k, min_confidence)  # A generator of its own, so that the checks run now.

    def _predictions(
        self, rows: list[tuple[str, ...]], top_k: int | None, min_confidence: float
    ) -> Iterator[Prediction]:
        run = self._run
        for start in range(0, len(rows), run.rows_at_once):
            texts = text_columns(rows[start : start + run.rows_at_once])
            yield from run.predictions(run.infer(texts), top_k, min_confidence)
