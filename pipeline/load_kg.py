"""The step that loads a graph into a store, and its command."""

import sys

from kg.errors import InputError
from kg.support import cli
from pipeline.cli import beam_flags, summary
from pipeline.jobs.graph.build import load_graph
from pipeline.jobs.graph.plan import plan_graph
from pipeline.results import Store
from pipeline.settings import GraphSettings
from pipeline.settings.steps import LoadGraphSettings


@cli.command
def main(argv: list[str]) -> None:
    print(run(beam_flags.parse(argv, "load-kg", LoadGraphSettings, "--kg graph.spo --store stores/general")).summary)


def run(settings: LoadGraphSettings) -> Store:
    runner = beam_flags.checked_runner(settings, "load-kg")
    if not settings.kg:
        raise InputError("--kg is missing: name the graph's files.")
    graph = load_graph(plan_graph(settings.part(GraphSettings)), runner)
    summary.warn_about_graph(graph)
    info = graph.info
    return Store(graph.folder, summary.describe_graph(graph), info.triples, info.entities, info.aliases, info.dropped)


if __name__ == "__main__":
    sys.exit(main())
