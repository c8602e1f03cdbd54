"""From a call's keywords to a step's settings.

The pipeline's steps as functions. Each imports its step when it is called.

The steps that make or use a run, as functions. Each imports its step when it is called.
"""

import functools
import tempfile
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from kg.errors import InputError
from pipeline.results import Explanation, ShardsResult, StoreResult
from pipeline.settings import BeamOptions, ExplainSettings, InjectSettings, LoadGraphSettings, Runner, Sources, Splits
from pipeline.support import cli
from pipeline.support.settings import Settings, declared, describe, interpreted, named, public, read_written, suggestion
from training.results import Comparison, Evaluation, ExportResult, Predictions, RunResult
from training.settings import (
    CompareSettings,
    DistillSettings,
    EvaluateSettings,
    ExportSettings,
    PredictSettings,
    TrainSettings,
)

Keywords = ParamSpec("Keywords")
Step = TypeVar("Step", bound=Settings)
Returned = TypeVar("Returned")


def taking(settings: Callable[Keywords, Step]) -> Callable[[Callable[[Step], Returned]], Callable[Keywords, Returned]]:
    """For a function that takes `settings`: its callers give the fields, and may give tables for files."""

    def decorate(run: Callable[[Step], Returned]) -> Callable[Keywords, Returned]:
        @functools.wraps(run)
        def with_keywords(*in_order: Keywords.args, **keywords: Keywords.kwargs) -> Returned:
            with cli.as_our_errors(), tempfile.TemporaryDirectory(prefix="cagbert-") as folder:
                return run(_settings_from(settings, in_order, keywords, folder))

        describe(with_keywords, settings)
        return with_keywords

    return decorate


def _settings_from(settings: Any, in_order: tuple[Any, ...], keywords: dict[str, Any], folder: str) -> Any:
    values, unknown = read_written(settings, named(settings, in_order, keywords))
    if unknown:
        beam_names = _beam_names(values.get("runner")) if issubclass(settings, Runner) else []
        for name in sorted(unknown.keys() - set(beam_names)):
            ours = [field.name for field in public(settings)]
            raise InputError(f"unknown keyword {name}.{suggestion(name, ours) or suggestion(name, beam_names)}")
        values["beam"] = BeamOptions.hold(values.get("beam", ())) + BeamOptions.hold(unknown)
    return settings(**interpreted(settings, _with_tables_saved(settings, values, folder)))


def _beam_names(runner: Any) -> list[str]:
    from pipeline.beam.runner import names

    return names(Runner(runner=runner))


def _with_tables_saved(settings: Any, values: dict[str, Any], folder: str) -> dict[str, Any]:
    """Each table becomes a file in `folder`, so that it is read exactly as a file is."""
    fields = declared(settings)
    if "input" in values and fields["input"].kind is Splits and isinstance(values["input"], Mapping):
        from pipeline.readers.paths import split_named

        values = {split_named(name): table for name, table in values.pop("input").items()} | values
    return {
        name: _as_files(name, value, folder) if fields[name].kind is Sources else value
        for name, value in values.items()
    }


def _as_files(name: str, value: Any, folder: str) -> list[Any]:
    from pipeline.readers.in_memory import as_table, saved

    items = value if isinstance(value, list | tuple) and as_table(value) is None else [value]
    return [
        item if (table := as_table(item)) is None else saved(table, folder, f"{name}{number or ''}")
        for number, item in enumerate(items)
    ]


@taking(InjectSettings)
def inject(settings: InjectSettings) -> ShardsResult | Any:
    """Add a graph's facts to a dataset, and write shards for `train`. A table serves wherever a file does.

    Returns `Shards`; with a `config`, a dict of them by dataset. Beam's options may also be given as keywords.
    """
    from pipeline.inject import run

    made = run(settings)
    return made if settings.config else made[""]


@taking(LoadGraphSettings)
def load_kg(settings: LoadGraphSettings) -> StoreResult:
    """Load a graph into a store, which any number of jobs and runs can share. A table serves wherever a file does."""
    from pipeline.load_kg import run

    return run(settings)


@taking(ExplainSettings)
def explain(settings: ExplainSettings) -> Explanation:
    """Show the names in a text, why each fact was kept or dropped, and the marks. Give a `store` or a `run`."""
    from pipeline.explain import run

    return run(settings)


@taking(TrainSettings)
def train(settings: TrainSettings) -> RunResult:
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
def distill(settings: DistillSettings) -> RunResult:
    """Train a small student on a finished run's outputs and on the labels. The student is an ordinary run."""
    from training.distill import run

    return run(settings)


@taking(ExportSettings)
def export(settings: ExportSettings) -> ExportResult:
    """Export a run to ONNX, for `backend="onnx"`. It is first checked against torch on real rows."""
    from training.export import run

    return run(settings)
