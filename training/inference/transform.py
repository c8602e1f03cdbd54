"""A PTransform that predicts, for users' own Beam pipelines."""

from pipeline.api import Text, as_tuples, text_columns
from pipeline.beam.transforms import InBatches
from pipeline.support import cli
from pipeline.support.settings import PathLike, declared
from training import runs
from training.inference import corpus_units, files, loaded
from training.inference.loaded import Prediction, check_confidence
from training.settings import LoadingSettings, PredictSettings

_MOST_IN_A_BATCH = 1024


class Predict(InBatches):
    """Predict each element: a text, a pair of texts, or a dict with `text`, or with `text_a` and `text_b`.

    Each comes out as a dict, as from `Predictor.predict`, and a dict keeps its other keys. The arguments are those of
    `Predictor`, with the `top_k` and `min_confidence` of its `predict`. Bad ones fail here, and not on a worker. Every
    worker must be able to read the run and its store, and loads them once.

    Example:
        with beam.Pipeline() as pipeline:
            reviews = pipeline | beam.Create([{"id": 7, "text": "这本书很好"}])
            labels = reviews | Predict("out/reviews-run") | beam.Map(lambda row: (row["id"], row["label"]))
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
            check_confidence(min_confidence, runs.read_run(folder))
            if top_k is not None:
                top_k = declared(PredictSettings)["top_k"].checked(top_k)
            model = corpus_units.ModelSpec.of(settings, folder)
            options = files.OutputOptions(top_k, min_confidence)
            super().__init__(_predict, (model, options), _MOST_IN_A_BATCH)


def _predict(texts: list[Text], model: corpus_units.ModelSpec, options: files.OutputOptions) -> list[Prediction]:
    run = corpus_units.loaded_run(model)
    rows = as_tuples(iter(texts))
    run.check(rows, None)
    return [answer.prediction for answer in files.answer_columns(run, text_columns(rows), options)]
