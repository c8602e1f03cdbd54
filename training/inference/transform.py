"""A PTransform that predicts, for users' own Beam pipelines."""

import os

from pipeline.api import Text, as_tuples, text_columns
from pipeline.beam.transforms import InBatches
from pipeline.support import cli
from pipeline.support.settings import PathLike, declared
from training import runs
from training.inference import corpus_units, files, remote
from training.inference.loaded import Prediction, check_confidence
from training.settings import LoadingSettings, PredictSettings


class Predict(InBatches):
    """Predict each element: a text, a pair of texts, or a dict with `text`, or with `text_a` and `text_b`.

    Each comes out as a dict, as from `Predictor.predict`; a dict keeps its other keys. Every worker must be able to
    read the run and its store, and loads them once.
    """

    def __init__(
        self,
        run: PathLike,
        store: PathLike | None = None,
        device: str = "auto",
        backend: str = "torch",
        strict_store: bool = False,
        top_k: int | None = None,
        min_confidence: float = 0,
        min_link_score: float | None = None,
    ) -> None:
        """Bad arguments fail here, and not on a worker."""
        with cli.as_our_errors():
            loading = LoadingSettings(
                run,
                store=store,
                device=device,
                backend=backend,
                strict_store=strict_store,
                min_link_score=min_link_score,
            )
            folder = remote.local_folder(os.fspath(run), backend)
            check_confidence(min_confidence, runs.read_run(folder))
            wishes = files.OutputOptions(
                top_k if top_k is None else declared(PredictSettings)["top_k"].checked(top_k), min_confidence
            )
            super().__init__(_predict, (corpus_units.ModelSpec.of(loading, folder), wishes), 1024)


def _predict(texts: list[Text], model: corpus_units.ModelSpec, wishes: files.OutputOptions) -> list[Prediction]:
    run, rows = corpus_units.loaded(model), as_tuples(iter(texts))
    run.check(rows, None)
    return [answer.prediction for answer in files.answer_columns(run, text_columns(rows), wishes)]
