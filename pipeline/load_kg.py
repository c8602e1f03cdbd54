"""Load a knowledge graph into a store, which any number of injection jobs can then share."""

import sys

from kg.support import cli
from pipeline.cli import flags, summary
from pipeline.jobs.graph.build import load_graph
from pipeline.jobs.graph.plan import plan_graph
from pipeline.settings import GraphSettings


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.Parser("pipeline.load_kg", __doc__, "--kg CnDbpedia.spo --store stores/cndbpedia")
    flags.add_graph_flags(parser)
    flags.add_reading_flags(parser, datasets=False)
    flags.add_runner_flags(parser)
    arguments, rest = parser.parse_own(argv)
    runner = flags.runner_from(parser, arguments, rest)
    if not arguments.kg:
        parser.error("--kg is missing: name a file of triples.")
    graph = load_graph(plan_graph(cli.settings_from(GraphSettings, arguments)), runner)
    summary.warn_about_graph(graph)
    print(summary.describe_graph(graph))


if __name__ == "__main__":
    sys.exit(main())
