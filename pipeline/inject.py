"""The step that injects datasets, and its command."""

import sys

from kg import kernels
from pipeline.jobs import launcher
from pipeline.jobs.config import InjectJob, job_of
from pipeline.jobs.dataset.build import inject_dataset
from pipeline.jobs.dataset.plan import DatasetPlan
from pipeline.jobs.graph import GraphPlan, load_graph, plan_graph
from pipeline.jobs.outcomes import Reporter
from pipeline.results import ShardsResult
from pipeline.settings import InjectCommandSettings, InjectSettings
from pipeline.storage import folders, fs
from pipeline.support import cli

_EXAMPLE = "--kg graph.spo --input reviews --output out/reviews"


@cli.command
def main(argv: list[str]) -> int:
    reporter = Reporter(as_json="--json" in argv)
    with reporter.catching():
        settings = launcher.parse_command(argv, "inject", InjectCommandSettings, _EXAMPLE)
        if settings.dry_run:
            _dry_run(settings, reporter)
        else:
            run(settings, reporter)
    return reporter.finish()


def run(settings: InjectSettings, reporter: Reporter | None = None) -> dict[str, ShardsResult]:
    """Inject each dataset. Returns its shards by its name in jobs.toml, or under "".

    Without a `reporter`, nothing is printed and a failure is raised.
    """
    return run_job(job_of(settings), reporter)


def run_job(job: InjectJob, reporter: Reporter | None = None) -> dict[str, ShardsResult]:
    reporter = reporter or Reporter(quiet=True)
    # Only a new output is sure to need the kernels. Asking remote storage would take as long as this saves.
    outputs = [dataset.output for dataset in job.datasets]
    if any(not fs.is_remote(output) and not fs.is_folder(output) for output in outputs):
        with kernels.importing_meanwhile():
            graph_plan = _plan_graph(job)
    else:
        graph_plan = _plan_graph(job)
    if not graph_plan:
        return _inject_datasets(job, None, reporter)
    with folders.in_use(graph_plan.folder):
        return _inject_datasets(job, graph_plan, reporter)


def _inject_datasets(job: InjectJob, graph_plan: GraphPlan | None, reporter: Reporter) -> dict[str, ShardsResult]:
    builds_store = bool(graph_plan and not graph_plan.info)
    plans = _plan_datasets(job, graph_plan, reporter, check_files=builds_store)
    if not plans:
        return {}
    graph = load_graph(graph_plan, job.runner) if graph_plan else None
    reporter.add_graph(graph)
    results = {}
    for plan in plans:
        with reporter.catching(plan.job):
            outcome = inject_dataset(plan, graph, job.runner)
            results[plan.job.name] = reporter.add_outcome(plan.job, outcome)
    return results


def _dry_run(settings: InjectSettings, reporter: Reporter) -> None:
    job = job_of(settings)
    graph_plan = _plan_graph(job)
    plans = _plan_datasets(job, graph_plan, reporter, check_files=True)
    reporter.add_graph_plan(graph_plan)
    for plan in plans:
        with reporter.catching(plan.job):
            earlier = plan.output.inspect()
            reporter.add_plan(plan.job, plan.reasons(earlier))


def _plan_graph(job: InjectJob) -> GraphPlan | None:
    """None if no graph is given, and the shards are for a plain baseline."""
    if not (job.graph.kg or job.graph.store):
        return None
    return plan_graph(job.graph)


def _plan_datasets(job: InjectJob, graph: GraphPlan | None, reporter: Reporter, check_files: bool) -> list[DatasetPlan]:
    """Plan the datasets that can be run.

    Checking their files now shows faults before a graph's minutes of loading.
    """
    plans = []
    for dataset in job.datasets:
        with reporter.catching(dataset):
            plan = DatasetPlan(dataset, graph)
            if check_files:
                plan.open()
            plans.append(plan)
    return plans


if __name__ == "__main__":
    sys.exit(main())
