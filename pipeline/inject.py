"""The command that injects datasets; see `pipeline.cli.config` for its flags."""

import sys

from kg.support import cli
from pipeline.cli.config import InjectJob, parse_job
from pipeline.cli.results import Results
from pipeline.jobs.dataset import output_folder
from pipeline.jobs.dataset.build import inject_dataset
from pipeline.jobs.dataset.plan import DatasetPlan
from pipeline.jobs.graph.build import load_graph
from pipeline.jobs.graph.plan import GraphPlan, plan_graph


@cli.command
def main(argv: list[str]) -> int:
    results = Results(as_json="--json" in argv)
    with results.catching():
        run(argv, results)
    return results.finish()


def run(argv: list[str], results: Results) -> None:
    job = parse_job(argv)
    graph_plan = plan_graph(job.graph)
    plans = _plan_datasets(job, graph_plan, results)
    if job.dry_run:
        results.add_graph_plan(graph_plan)
    elif plans:
        graph = load_graph(graph_plan, job.runner)
        results.add_graph(graph)
    for plan in plans:
        with results.catching(plan.job):
            if job.dry_run:
                results.add_plan(plan.job, plan.reasons(output_folder.inspect_output(plan.folder)))
            else:
                results.add_outcome(plan.job, inject_dataset(plan, graph, job.runner))


def _plan_datasets(job: InjectJob, graph: GraphPlan, results: Results) -> list[DatasetPlan]:
    """The datasets that can be run. Their faults show before the graph is loaded, which may take minutes."""
    plans = []
    for dataset in job.datasets:
        with results.catching(dataset):
            plan = DatasetPlan(dataset, graph)
            if not graph.info or job.dry_run:
                plan.open()
            plans.append(plan)
    return plans


if __name__ == "__main__":
    sys.exit(main())
