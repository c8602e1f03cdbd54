"""The steps that make or use a run, as functions. Each imports its step when it is called."""

from cagbert.keywords import taking
from kg.errors import InputError
from training.results import Comparison, Evaluation, Export, Predictions, Run
from training.step_settings import (
    CompareSettings,
    DistillSettings,
    EvaluateSettings,
    ExportSettings,
    PredictSettings,
    TrainSettings,
)


@taking(TrainSettings)
def train(settings: TrainSettings) -> Run:
    """Fine-tune an encoder on shards. The same call resumes a run that was stopped, or finds it finished."""
    from training.train import run

    return run(settings)


@taking(CompareSettings)
def compare(settings: CompareSettings) -> Comparison:
    """Find out whether the graph helps: train several views over several seeds, and judge each against `none`."""
    from training.compare import run

    return run(settings)


@taking(PredictSettings)
def predict(settings: PredictSettings) -> Predictions:
    """Predict files or a table, into an `output` file or an `output_dir`. For results in memory, use `Predictor`."""
    from training.predict import run

    if not (settings.output or settings.output_dir):
        raise InputError("Give output or output_dir.\nFor predictions in memory, use cagbert.Predictor.")
    return run(settings)


@taking(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Score a run on labelled files or a table, and list its mistakes. Without an `output`, nothing is written."""
    from training.evaluate import run

    return run(settings)


@taking(DistillSettings)
def distill(settings: DistillSettings) -> Run:
    """Train a small student on a finished run's outputs and on the labels. The student is an ordinary run."""
    from training.distill import run

    return run(settings)


@taking(ExportSettings)
def export(settings: ExportSettings) -> Export:
    """Export a run to ONNX, for `backend="onnx"`. It is first checked against torch on real rows."""
    from training.export import run

    return run(settings)
