"""The steps as functions, whose keywords are the fields of each step's settings.

Each function imports its step only when it is called, so that injecting needs no torch, and training no Beam.
"""

import functools
import tempfile
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from kg.errors import InputError
from pipeline.results import Explanation, ShardsResult, StoreResult
from pipeline.settings import (
    BeamOptions,
    ExplainSettings,
    InjectSettings,
    LoadGraphSettings,
    RunnerSettings,
    Sources,
    Splits,
)
from pipeline.support import cli
from pipeline.support.settings import (
    Settings,
    arguments_by_name,
    declared,
    interpreted,
    public,
    read_written,
    show_keywords,
    suggestion,
)
from training.results import (
    Comparison,
    Counts,
    Evaluation,
    ExportResult,
    IndexResult,
    JobsResult,
    Predictions,
    RunResult,
)
from training.settings import (
    CompareSettings,
    CountSettings,
    DistillSettings,
    EvaluateSettings,
    ExportSettings,
    IndexSettings,
    PredictSettings,
    RunSettings,
    SearchSettings,
    TrainSettings,
)

_Keywords = ParamSpec("_Keywords")
_Step = TypeVar("_Step", bound=Settings)
_Returned = TypeVar("_Returned")


def _taking(
    settings: Callable[_Keywords, _Step],
) -> Callable[[Callable[[_Step], _Returned]], Callable[_Keywords, _Returned]]:
    """Decorate a function that takes `settings`, so that its callers give the fields, and may give tables for files."""

    def decorate(run: Callable[[_Step], _Returned]) -> Callable[_Keywords, _Returned]:
        @functools.wraps(run)
        def with_keywords(*in_order: _Keywords.args, **keywords: _Keywords.kwargs) -> _Returned:
            with cli.as_our_errors(), tempfile.TemporaryDirectory(prefix="cagbert-") as folder:
                return run(_settings_of_call(settings, in_order, keywords, folder))

        show_keywords(with_keywords, settings)
        return with_keywords

    return decorate


def _settings_of_call(settings: Any, in_order: tuple[Any, ...], keywords: dict[str, Any], folder: str) -> Any:
    """Each table among the arguments becomes a file in `folder`, so that it is read exactly as a file is."""
    arguments = arguments_by_name(settings, in_order, keywords)
    values, others = read_written(settings, arguments)
    if others:
        _check_are_beam_options(settings, sorted(others), values.get("runner"))
        values["beam"] = BeamOptions.hold(values.get("beam", ())) + BeamOptions.hold(others)
    fields = declared(settings)
    if isinstance(values.get("input"), Mapping) and fields["input"].kind is Splits:
        tables = values.pop("input")
        values = _by_split(tables) | values
    for name, value in values.items():
        if fields[name].kind is Sources:
            values[name] = _as_files(name, value, folder)
    return settings(**interpreted(settings, values))


def _check_are_beam_options(settings: type[Settings], keywords: list[str], runner: Any) -> None:
    """Refuse a keyword that names no setting, unless the step runs on Beam and it is an option of the `runner`."""
    beam_names = []
    if issubclass(settings, RunnerSettings):
        from pipeline.beam.runner import option_names

        beam_names = option_names(RunnerSettings(runner=runner))
    for keyword in keywords:
        if keyword not in beam_names:
            our_names = [field.name for field in public(settings)]
            advice = suggestion(keyword, our_names) or suggestion(keyword, beam_names)
            raise InputError(f"unknown keyword {keyword}.{advice}")


def _by_split(tables: Mapping[str, Any]) -> dict[str, Any]:
    """The tables under our names of their splits, such as `dev` for `validation`."""
    from pipeline.readers.paths import split_named

    return {split_named(name): table for name, table in tables.items()}


def _as_files(name: str, value: Any, folder: str) -> list[Any]:
    """The paths of the setting `name`, whose `value` is a path, a table or a list of those."""
    from pipeline.readers.in_memory import as_table, save_table

    is_list_of_sources = isinstance(value, list | tuple) and as_table(value) is None
    sources = value if is_list_of_sources else [value]
    paths = []
    for number, source in enumerate(sources):
        table = as_table(source)
        if table is None:
            paths.append(source)
        else:
            paths.append(save_table(table, folder, f"{name}{number or ''}"))
    return paths


@_taking(InjectSettings)
def inject(settings: InjectSettings) -> ShardsResult | Any:
    """Add a graph's facts to a dataset, and write shards for `train`. A table serves wherever a file does.

    With a `config`, the result is a dict with each dataset's result. Beam's options may also be given as keywords.

    Example:
        shards = cagbert.inject(kg="entities.csv", train="posts.csv", split="8:1:1", output="shards")
        print(shards.task, shards.splits["train"]["rows"])
    """
    from pipeline.inject import run

    by_dataset = run(settings)
    if settings.config:
        return by_dataset
    return by_dataset[""]


@_taking(LoadGraphSettings)
def load_kg(settings: LoadGraphSettings) -> StoreResult:
    """Load a graph into a store, which any number of jobs and runs can share. A table serves wherever a file does.

    Example:
        store = cagbert.load_kg(kg="entities.csv", store="store")
        print(store.triples)
    """
    from pipeline.load_kg import run

    return run(settings)


@_taking(ExplainSettings)
def explain(settings: ExplainSettings) -> Explanation:
    """Show the names in a text, why each fact was kept or dropped, and the marks. Give a `store` or a `run`.

    Example:
        print(cagbert.explain("周末想去泰山", store="store"))
    """
    from pipeline.explain import run

    return run(settings)


@_taking(TrainSettings)
def train(settings: TrainSettings) -> RunResult:
    """Fine-tune an encoder on shards. The same call resumes a run that was stopped, or finds it finished.

    Example:
        run = cagbert.train("shards", output="run", layers=2, epochs=4)
        print(run.metrics["test"]["accuracy"])
    """
    from training.train import run

    return run(settings)


@_taking(CompareSettings)
def compare(settings: CompareSettings) -> Comparison:
    """Find out whether the graph helps: train several views over several seeds, and judge each against `none`.

    Example:
        print(cagbert.compare("shards", output="compared", quick=True).summary)
    """
    from training.compare import run

    return run(settings)


@_taking(PredictSettings)
def predict(settings: PredictSettings) -> Predictions:
    """Predict files or a table, into an `output` file or an `output_dir`. For results in memory, use `Predictor`.

    Example:
        predictions = cagbert.predict("run", "posts.csv", output="predictions.csv")
        print(predictions.rows)
    """
    from training.predict import run

    if not (settings.output or settings.output_dir):
        raise InputError("Give output or output_dir.\nFor predictions in memory, use cagbert.Predictor.")
    return run(settings)


@_taking(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> Evaluation:
    """Score a run or an `index` on labelled files or a table, and list its mistakes. Only an `output` is written.

    Example:
        evaluation = cagbert.evaluate("run", split="test")
        print(evaluation.scores, evaluation.mistakes.to_pylist())
    """
    from training.evaluate import run

    return run(settings)


@_taking(DistillSettings)
def distill(settings: DistillSettings) -> RunResult:
    """Train a small student on a finished run's outputs and on the labels. The student is an ordinary run.

    Example:
        student = cagbert.distill("run", "shards", output="student")
        print(student.metrics["parameters"])
    """
    from training.distill import run

    return run(settings)


@_taking(ExportSettings)
def export(settings: ExportSettings) -> ExportResult:
    """Export a run to ONNX, for `backend="onnx"`. It is first checked against torch on real rows.

    Example:
        cagbert.export("student")
        cagbert.Predictor("student", backend="onnx").predict(["周末想去泰山"])
    """
    from training.export import run

    return run(settings)


@_taking(IndexSettings)
def index(settings: IndexSettings) -> IndexResult:
    """Index a pool of questions, answers or both, for `Searcher`. A table serves wherever a file does.

    Example:
        index = cagbert.index("faq.csv", output="faq-index")
        [hits] = cagbert.Searcher(index).search(["My card has not come"])
    """
    from training.index import run

    return run(settings)


@_taking(SearchSettings)
def search(settings: SearchSettings) -> Predictions:
    """Search an index for the rows of files or a table, into an `output` file. For hits in memory, use `Searcher`.

    Example:
        print(cagbert.search("faq-index", "queries.csv", output="hits.csv").rows)
    """
    from training.search import run

    if not settings.output:
        raise InputError("Give output.\nFor hits in memory, use cagbert.Searcher.")
    return run(settings)


@_taking(CountSettings)
def count(settings: CountSettings) -> Counts:
    """Count the entries in a tagger's predictions, by document, and list the names that its graph lacks.

    Example:
        counts = cagbert.count("tagged.jsonl", output="counts")
        print(counts.entries[:3], counts.new_names[:3])
    """
    from training.count import run

    return run(settings)


@_taking(RunSettings)
def run(settings: RunSettings) -> JobsResult:
    """Do whatever is stale in a jobs.toml. One table's failure isn't raised: the result has it, and is not `ok`.

    Example:
        night = cagbert.run("jobs.toml")
        print(night.ok, night.summary)
    """
    from training.run import run

    return run(settings)
