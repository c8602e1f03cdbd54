"""Find out whether the graph helps: train several views over several seeds, and judge each against none.

The same command resumes where it stopped, and trains only what is missing after more views or seeds are asked for.
"""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from kg.errors import InputError, require_at_least
from kg.support import cli, console
from pipeline.shards.manifest import Manifest, read_manifest
from pipeline.storage import folders, fs
from training.cli.flags import add_run_flags, add_training_flags, given_settings
from training.comparison import page, tables
from training.comparison.summary import count_operations, summarise
from training.comparison.trials import ScoredRows, Trials, run_trials
from training.comparison.verdicts import choose_views
from training.data.splits import labelled_rows
from training.data.views.registry import VIEWS
from training.runs import check_place
from training.settings import TrainingSettings
from training.tasks.classification import Task
from training.tasks.registry import default_positive, task_to_train

COMPARISON, PAGE, RUNS = "comparison.json", "comparison.html", "runs"
Reported = tuple[Path, dict[str, Any], str]  # The folder; and in the first process, comparison.json and its summary.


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
    if summary := run(argv)[2]:
        print(summary)


def run(argv: list[str]) -> Reported:
    parser = cli.Parser("training.compare", __doc__, "--shards out/reviews --output out/reviews-compared --quick")
    add_run_flags(parser, "DIR", "where the comparison and its runs go", "replace the runs that have other settings")
    parser.add_argument("--views", metavar="LIST", help=f"default: those of {','.join(VIEWS)} that suit the shards")
    parser.add_argument(
        "--seeds", type=int, default=3, metavar="N", help="how many, from --seed on (default: 3); raise it to add some"
    )
    parser.add_argument("--quick", action="store_true", help="a hint in seconds, from logistic regression")
    add_training_flags(parser)
    arguments = parser.parse_all(argv)
    if arguments.knowledge and arguments.views:
        parser.error("--knowledge and --views both name views. Give only --views.")
    plan = _plan(arguments)
    task = task_to_train(plan.shards, plan.manifest, plan.settings)
    if not labelled_rows(plan.manifest, "test"):
        raise InputError(f"{plan.shards} has no labelled test rows to compare on.\nGive pipeline.inject a test file.")

    if plan.quick:
        from training.comparison.quick_trials import QuickTrials

        with _claim(plan), _test_rows(plan, task) as (test, cache):
            regression = QuickTrials(plan.shards, plan.manifest, plan.settings, test, cache)
            return _report(plan, run_trials(plan.views, plan.seeds, regression.train, test), test)

    from training.comparison.full_trials import FullTrials
    from training.model.devices import open_machine

    with (
        open_machine(arguments.device, arguments.precision) as machine,
        _claim(plan) if machine.is_main else contextlib.nullcontext(),
        _test_rows(plan, task) as (test, _),
    ):
        runs, steps = plan.output / RUNS, arguments.checkpoint_steps
        tuner = FullTrials(plan.shards, runs, given_settings(arguments), steps, arguments.overwrite, machine)
        views = tuner.expressible(plan.views, named=bool(arguments.knowledge or arguments.views))
        trials = run_trials(views, plan.seeds, tuner.train, test)
        return (
            _report(replace(plan, settings=tuner.settings), trials, test) if machine.is_main else (plan.output, {}, "")
        )


def _plan(arguments: Any) -> ComparisonPlan:
    require_at_least(arguments, seeds=1)
    settings, manifest = cli.settings_from(TrainingSettings, arguments), read_manifest(arguments.shards)
    if arguments.quick:  # A full comparison's defaults are its recipe's.
        from training.comparison.quick_trials import bounded

        if settings.positive_label is None:
            settings = replace(settings, positive_label=default_positive(arguments.shards, manifest))
        settings = bounded(settings, manifest)
    views = choose_views(arguments.knowledge or arguments.views, manifest, arguments.quick)
    seeds = range(settings.seed, settings.seed + (1 if arguments.quick else arguments.seeds))
    return ComparisonPlan(arguments.shards, arguments.output, manifest, settings, views, seeds, arguments.quick)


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


def _report(plan: ComparisonPlan, trials: Trials, test: ScoredRows) -> Reported:
    manifest = plan.manifest
    settings = asdict(plan.settings) | {"model": plan.settings.model or manifest.tokenizer}
    used = ("max_train_rows", "max_eval_rows", "metric") if plan.quick else settings.keys() - {"knowledge", "seed"}
    tallies = {view: test.tallies(some) for view, some in trials.items()}
    comparison = summarise(trials, tallies, test, plan.seeds, plan.quick) | {
        "task": manifest.task,
        "shards": manifest.fingerprint,
        "graph": [source["name"] for source in manifest.graph["sources"]],
        "settings": {name: value for name, value in settings.items() if name in used},
        "seconds": manifest.seconds,
        "operations": count_operations(plan.shards, manifest),
    }
    html = page.render(comparison, trials, tallies, test)
    fs.write(str(plan.output / PAGE), html.encode(errors="backslashreplace"))
    fs.write_json(str(plan.output / COMPARISON), comparison)
    return plan.output, comparison, console.printable(tables.for_terminal(comparison, str(plan.output / PAGE)))


if __name__ == "__main__":
    sys.exit(main())
