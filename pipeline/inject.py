"""The step that injects datasets, and its command."""

import contextlib
import sys

from kg import kernels
from pipeline.jobs import launcher, parts
from pipeline.jobs.config import InjectJob, job_of
from pipeline.jobs.dataset.build import inject_dataset
from pipeline.jobs.dataset.plan import DatasetPlan
from pipeline.jobs.graph import GraphPlan, load_graph, plan_graph
from pipeline.jobs.outcomes import Reporter
from pipeline.results import ShardsResult
from pipeline.settings import InjectCommandSettings, InjectSettings
from pipeline.storage import folders, fs
from pipeline.support import cli


@cli.command
def main(argv: list[str]) -> int:
    reporter = Reporter(as_json="--json" in argv)
    with reporter.catching():
        example = "--kg graph.spo --input reviews --output out/reviews"
        settings = launcher.parse(argv, "inject", InjectCommandSettings, example)
        (_dry_run if settings.dry_run else run)(settings, reporter)
    return reporter.finish()


def run(settings: InjectSettings, reporter: Reporter | None = None) -> dict[str, ShardsResult]:
    """Each dataset's shards, by its name in jobs.toml, or under "". Without a `reporter`, a failure is raised."""
    job, reporter, made = job_of(settings), reporter or Reporter(quiet=True), {}
    # Only a new output is sure to need the kernels. Asking remote storage would take as long as this saves.
    is_first = any(not fs.is_remote(each.output) and not fs.is_folder(each.output) for each in job.datasets)
    with kernels.importing_meanwhile() if is_first else contextlib.nullcontext():
        graph_plan = _plan_graph(job)
    with folders.in_use(graph_plan.folder) if graph_plan else contextlib.nullcontext():
        if plans := _plan_datasets(job, graph_plan, reporter, check_files=bool(graph_plan and not graph_plan.info)):
            graph = load_graph(graph_plan, job.runner) if graph_plan else None
            reporter.add_graph(graph)
        for plan in plans:
            with reporter.catching(plan.job):
                made[plan.job.name] = reporter.add_outcome(plan.job, inject_dataset(plan, graph, job.runner))
    return made


def _dry_run(settings: InjectSettings, reporter: Reporter) -> None:
    job = job_of(settings)
    graph_plan = _plan_graph(job)
    plans = _plan_datasets(job, graph_plan, reporter, check_files=True)
    reporter.add_graph_plan(graph_plan)
    for plan in plans:
        with reporter.catching(plan.job):
            reporter.add_plan(plan.job, plan.reasons(parts.inspect_output(plan.folder)))


def _plan_graph(job: InjectJob) -> GraphPlan | None:
    """With no graph, the shards are for a plain baseline."""
    return plan_graph(job.graph) if job.graph.kg or job.graph.store else None


def _plan_datasets(job: InjectJob, graph: GraphPlan | None, reporter: Reporter, check_files: bool) -> list[DatasetPlan]:
    """The datasets that can be run. Checking their files now shows faults before a graph's minutes of loading."""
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
