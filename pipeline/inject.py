"""The command that injects datasets; see `pipeline.jobs` for its flags."""

import sys

from kg.support import cli
from pipeline import output
from pipeline.injecting import inject_dataset
from pipeline.jobs import Job, parse_job
from pipeline.loading import GraphPlan, load_graph, plan_graph
from pipeline.planning import Plan
from pipeline.results import Results


@cli.command
def main(argv: list[str]) -> int:
    results = Results(as_json="--json" in argv)
    with results.catching():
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
                    results.add_plan(plan.job, plan.reasons(output.look(plan.folder)))
                else:
                    results.add_outcome(plan.job, inject_dataset(plan, graph, job.runner))
    return results.finish()


def _plan_datasets(job: Job, graph: GraphPlan, results: Results) -> list[Plan]:
    """The datasets that can be run. Their faults show before the graph is loaded, which may take minutes."""
    plans = []
    for dataset in job.datasets:
        with results.catching(dataset):
            plan = Plan(dataset, graph)
            if not graph.info or job.dry_run:
                plan.open()
            plans.append(plan)
    return plans


if __name__ == "__main__":
    sys.exit(main())
