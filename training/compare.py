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
from training.comparison.summary import main_scores, score_graph_alone, summarise
from training.comparison.trials import ScoredRows, Trials, choose_views, is_candidate, run_trials
from training.data.splits import Shards, labelled_rows
from training.results import Comparison
from training.runs import check_place
from training.settings import CompareSettings, TrainingSettings
from training.tasks.classification import Task
from training.tasks.registry import default_positive, task_to_train
from training.trainer.resolve import settings_for_pairs

COMPARISON = "comparison.json"
PAGE = "comparison.html"
_RUNS = "runs"
# The settings that comparison.json records: the few that --quick reads, or else all but those that vary by trial.
_QUICK_SETTINGS = {"max_train_rows", "max_eval_rows", "metric"}
_SETTINGS_BY_TRIAL = {"knowledge", "seed", "votes", "no_unlabelled", "wrong_kinds", "graph_only", "best_answer"}
_SETTINGS_BY_TRIAL |= {"links", "pair_votes"}


@dataclass(frozen=True)
class _Plan:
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
    settings = cli.SettingsParser("compare", CompareSettings, example).settings(argv)
    comparison = run(settings)
    if comparison.summary:
        print(comparison.summary)


def run(settings: CompareSettings) -> Comparison:
    """Train the views and write their comparison. Of several processes, only the first gets the views and a summary."""
    plan = _plan(settings)
    task = task_to_train(plan.shards, plan.manifest, plan.settings)
    if not labelled_rows(plan.manifest, "test"):
        raise InputError(
            f"{plan.shards} has no labelled test rows to compare on.\nGive {console.command('inject')} a test file."
        )
    if plan.quick:
        return _compare_quickly(plan, task)
    return _compare_in_full(plan, task, settings)


def _plan(settings: CompareSettings) -> _Plan:
    training = settings.part(TrainingSettings)
    manifest = read_manifest(settings.shards)
    if settings.quick:  # A full comparison takes its defaults from its recipe.
        from training.comparison.quick_trials import with_row_limits

        if training.positive_label is None:
            training = replace(training, positive_label=default_positive(settings.shards, manifest))
        training = with_row_limits(training, manifest)
        training = replace(training, **settings_for_pairs(training.given(), Shards(settings.shards)))
    views = choose_views(settings.views, manifest, settings.quick)
    seed_count = 1 if settings.quick else settings.seeds
    seeds = range(training.seed, training.seed + seed_count)
    return _Plan(settings.shards, settings.output, manifest, training, views, seeds, settings.quick)


def _compare_quickly(plan: _Plan, task: Task) -> Comparison:
    from training.comparison.quick_trials import QuickTrials

    with _claim_output(plan), tempfile.TemporaryDirectory(prefix="cagbert-") as cache:
        test = ScoredRows(plan.shards, plan.manifest, task, plan.settings.max_eval_rows, Path(cache))
        trainer = QuickTrials(plan.shards, plan.manifest, plan.settings, test, Path(cache))
        trials = run_trials(plan.views, plan.seeds, trainer.train, test)
        return _report(plan, trials, test, curve={})


def _compare_in_full(plan: _Plan, task: Task, settings: CompareSettings) -> Comparison:
    from training.comparison.full_trials import FullTrials
    from training.model.devices import open_machine

    with contextlib.ExitStack() as stack:
        machine = stack.enter_context(open_machine(settings.device, settings.precision))
        if machine.is_main:
            stack.enter_context(_claim_output(plan))
        cache = stack.enter_context(tempfile.TemporaryDirectory(prefix="cagbert-"))
        test = ScoredRows(plan.shards, plan.manifest, task, plan.settings.max_eval_rows, Path(cache))

        runs = plan.output / _RUNS
        given = settings.given(TrainingSettings)
        trainer = FullTrials(plan.shards, runs, given, settings.checkpoint_steps, settings.overwrite, machine)
        views = trainer.expressible(plan.views, named=bool(settings.views))
        trials = run_trials(views, plan.seeds, trainer.train, test)

        # The curve has the trials by their number of labelled rows. Those above are its last point.
        curve: dict[int, Trials] = {}
        candidates = [view for view in views if is_candidate(view)]
        all_rows = min(labelled_rows(plan.manifest, "train"), settings.max_train_rows or sys.maxsize)
        for rows in settings.curve:
            if rows < all_rows:
                folder = runs / f"{rows}-rows"
                fewer = given | {"max_train_rows": rows}
                smaller = FullTrials(plan.shards, folder, fewer, settings.checkpoint_steps, settings.overwrite, machine)
                curve[rows] = {view: [smaller.train(view, seed) for seed in plan.seeds] for view in candidates}
        if settings.curve:
            curve[all_rows] = {view: trials[view] for view in candidates}

        if not machine.is_main:
            return Comparison(str(plan.output), "", {}, None, [])
        return _report(replace(plan, settings=trainer.settings), trials, test, curve)


@contextlib.contextmanager
def _claim_output(plan: _Plan) -> Iterator[None]:
    check_place(plan.output, plan.shards)
    folders.check_owned(str(plan.output), "--output", lambda name: name in (COMPARISON, PAGE, _RUNS))
    if plan.quick and any((plan.output / _RUNS).glob("*/run.json")):
        raise InputError(f"{plan.output} holds a full comparison, which a hint would replace.\nGive another --output.")
    with folders.lock(str(plan.output)):
        yield


def _report(plan: _Plan, trials: Trials, test: ScoredRows, curve: dict[int, Trials]) -> Comparison:
    """Write comparison.json and its page."""
    manifest = plan.manifest
    tallies = {view: test.tallies(by_seed) for view, by_seed in trials.items()}
    sources = manifest.graph["sources"] if manifest.graph else []
    comparison: dict[str, Any] = summarise(trials, tallies, test, plan.seeds, plan.quick) | {
        "task": manifest.task,
        "shards": manifest.fingerprint,
        "graph": [source["name"] for source in sources],
        "settings": _recorded_settings(plan),
        "seconds": manifest.seconds,
        "graph_only": score_graph_alone(plan.shards, plan.settings, plan.seeds),
        "curve": [_curve_point(plan, rows, point_trials) for rows, point_trials in curve.items()],
    }
    warning = tables.worse_than_graph(comparison)
    if warning:
        console.warn(warning)

    page_path = str(plan.output / PAGE)
    html = page.render(comparison, trials, tallies, test)
    fs.write(page_path, html.encode(errors="backslashreplace"))
    fs.write_json(str(plan.output / COMPARISON), comparison)
    summary = console.printable(tables.for_terminal(comparison, page_path))
    table = rows_of(tables.scores(comparison))
    return Comparison(str(plan.output), summary, comparison["views"], comparison["run_to_use"], table)


def _recorded_settings(plan: _Plan) -> dict[str, Any]:
    settings = asdict(plan.settings)
    settings["model"] = plan.settings.model or plan.manifest.tokenizer
    if plan.quick:
        return {name: value for name, value in settings.items() if name in _QUICK_SETTINGS}
    return {name: value for name, value in settings.items() if name not in _SETTINGS_BY_TRIAL}


def _curve_point(plan: _Plan, rows: int, trials: Trials) -> dict[str, Any]:
    settings = replace(plan.settings, max_train_rows=rows)
    return {"rows": rows, "views": main_scores(trials, plan.shards, settings, plan.seeds)}


if __name__ == "__main__":
    sys.exit(main())
