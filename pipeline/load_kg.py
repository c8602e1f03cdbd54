"""The step that loads a graph into a store, and its command."""

import sys

from kg.errors import InputError
from pipeline.jobs import launcher, outcomes
from pipeline.jobs.graph import load_graph, plan_graph
from pipeline.results import StoreResult
from pipeline.settings import GraphSettings, LoadGraphSettings
from pipeline.support import cli


@cli.command
def main(argv: list[str]) -> None:
    settings = launcher.parse_command(argv, "load-kg", LoadGraphSettings, "--kg graph.spo --store stores/general")
    print(run(settings).summary)


def run(settings: LoadGraphSettings) -> StoreResult:
    runner = launcher.checked_runner(settings, "load-kg")
    if not settings.kg:
        raise InputError("--kg is missing: name the graph's files.")
    plan = plan_graph(settings.part(GraphSettings))
    graph = load_graph(plan, runner)
    outcomes.warn_about_graph(graph)
    summary = outcomes.describe_graph(graph)
    info = graph.info
    return StoreResult(graph.folder, summary, info.triples, info.entities, info.aliases, info.dropped)


if __name__ == "__main__":
    sys.exit(main())
