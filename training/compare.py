"""The step that compares views, and its command."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from kg.errors import InputError
from pipeline.results import rows_of
from pipeline.shards import Manifest, read_manifest
from pipeline.storage import folders, fs
from pipeline.support import cli, console
from training.comparison import page, tables
from training.comparison.summary import count_operations, graph_alone, main_scores, summarise
from training.comparison.trials import ScoredRows, Trials, choose_views, control_of, run_trials
from training.data.splits import labelled_rows
from training.data.views import NO_GRAPH
from training.results import Comparison
from training.runs import check_place
from training.settings import CompareSettings, TrainingSettings
from training.tasks.classification import Task
from training.tasks.registry import default_positive, task_to_train

COMPARISON, PAGE, RUNS = "comparison.json", "comparison.html", "runs"
_BY_TRIAL = {"knowledge", "seed", "votes", "no_unlabelled", "wrong_kinds", "graph_only", "best_answer"}


@dataclass(frozen=True)
class ComparisonPlan:
    shards: str
    output: Path
    manifest: Manifest
    settings: TrainingSettings
    views: list[str]
    seeds: range
    quick: bool


@cli.command
def main(argv: list[str]) -> None:
    example = "--shards out/reviews --output out/reviews-compared --quick"
    if summary := run(cli.SettingsParser("compare", CompareSettings, example).settings(argv)).summary:
        print(summary)


def run(settings: CompareSettings) -> Comparison:
    """Of several processes, only the first has the views and a summary."""
    plan = _plan(settings)
    task = task_to_train(plan.shards, plan.manifest, plan.settings)
    if not labelled_rows(plan.manifest, "test"):
        raise InputError(
            f"{plan.shards} has no labelled test rows to compare on.\nGive {console.command('inject')} a test file."
        )

    if plan.quick:
        from training.comparison.quick_trials import QuickTrials

        with _claim(plan), _test_rows(plan, task) as (test, cache):
            regression = QuickTrials(plan.shards, plan.manifest, plan.settings, test, cache)
            return _report(plan, run_trials(plan.views, plan.seeds, regression.train, test), test, {})

    from training.comparison.full_trials import FullTrials
    from training.model.devices import open_machine

    with (
        open_machine(settings.device, settings.precision) as machine,
        _claim(plan) if machine.is_main else contextlib.nullcontext(),
        _test_rows(plan, task) as (test, _),
    ):
        runs, given = plan.output / RUNS, settings.given(TrainingSettings)
        tuner = FullTrials(plan.shards, runs, given, settings.checkpoint_steps, settings.overwrite, machine)
        views = tuner.expressible(plan.views, named=_named_views(settings) is not None)
        trials = run_trials(views, plan.seeds, tuner.train, test)
        curve, labelled = {}, min(labelled_rows(plan.manifest, "train"), settings.max_train_rows or sys.maxsize)
        for rows in (rows for rows in settings.curve if rows < labelled):
            fewer, folder = given | {"max_train_rows": rows}, runs / f"{rows}-rows"
            smaller = FullTrials(plan.shards, folder, fewer, settings.checkpoint_steps, settings.overwrite, machine)
            candidates = (view for view in views if view == NO_GRAPH or control_of(view))
            curve[rows] = {view: [smaller.train(view, seed) for seed in plan.seeds] for view in candidates}
        if settings.curve:
            curve[labelled] = {view: trials[view] for view in views if view == NO_GRAPH or control_of(view)}
        if not machine.is_main:
            return Comparison(str(plan.output), "", {}, None, [])
        return _report(replace(plan, settings=tuner.settings), trials, test, curve)


def _named_views(settings: CompareSettings) -> str | None:
    return ",".join(settings.views) or None


def _plan(settings: CompareSettings) -> ComparisonPlan:
    training, manifest = settings.part(TrainingSettings), read_manifest(settings.shards)
    if settings.quick:  # A full comparison's defaults are its recipe's.
        from training.comparison.quick_trials import bounded

        if training.positive_label is None:
            training = replace(training, positive_label=default_positive(settings.shards, manifest))
        training = bounded(training, manifest)
    views = choose_views(_named_views(settings), manifest, settings.quick)
    seeds = range(training.seed, training.seed + (1 if settings.quick else settings.seeds))
    return ComparisonPlan(settings.shards, settings.output, manifest, training, views, seeds, settings.quick)


@contextlib.contextmanager
def _claim(plan: ComparisonPlan) -> Iterator[None]:
    check_place(plan.output, plan.shards)
    folders.check_owned(str(plan.output), "--output", (COMPARISON, PAGE, RUNS).__contains__)
    if plan.quick and any((plan.output / RUNS).glob("*/run.json")):
        raise InputError(f"{plan.output} holds a full comparison, which a hint would replace.\nGive another --output.")
    with folders.lock(str(plan.output)):
        yield


@contextlib.contextmanager
def _test_rows(plan: ComparisonPlan, task: Task) -> Iterator[tuple[ScoredRows, Path]]:
    """Also yields the folder that the splits are cached in."""
    with tempfile.TemporaryDirectory(prefix="cagbert-") as cache:
        yield ScoredRows(plan.shards, plan.manifest, task, plan.settings.max_eval_rows, Path(cache)), Path(cache)


def _report(plan: ComparisonPlan, trials: Trials, test: ScoredRows, curve: dict[int, Trials]) -> Comparison:
    manifest = plan.manifest
    settings = asdict(plan.settings) | {"model": plan.settings.model or manifest.tokenizer}
    used = ("max_train_rows", "max_eval_rows", "metric") if plan.quick else settings.keys() - _BY_TRIAL
    tallies = {view: test.tallies(by_seed) for view, by_seed in trials.items()}
    comparison: dict[str, Any] = summarise(trials, tallies, test, plan.seeds, plan.quick) | {
        "task": manifest.task,
        "shards": manifest.fingerprint,
        "graph": [source["name"] for source in manifest.graph["sources"]] if manifest.graph else [],
        "settings": {name: value for name, value in settings.items() if name in used},
        "seconds": manifest.seconds,
        "operations": count_operations(plan.shards, manifest),
        "graph_only": graph_alone(plan.shards, plan.settings, plan.seeds),
        "curve": [
            {
                "rows": rows,
                "views": main_scores(by_view, plan.shards, replace(plan.settings, max_train_rows=rows), plan.seeds),
            }
            for rows, by_view in curve.items()
        ],
    }
    if warning := tables.worse_than_graph(comparison):
        console.warn(warning)
    html = page.render(comparison, trials, tallies, test)
    fs.write(str(plan.output / PAGE), html.encode(errors="backslashreplace"))
    fs.write_json(str(plan.output / COMPARISON), comparison)
    summary, table = tables.for_terminal(comparison, str(plan.output / PAGE)), rows_of(tables.scores(comparison))
    return Comparison(
        str(plan.output), console.printable(summary), comparison["views"], comparison["run_to_use"], table
    )


if __name__ == "__main__":
    sys.exit(main())
