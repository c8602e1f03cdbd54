"""Add facts from a knowledge graph to a dataset, and write Parquet shards for the trainer.

With no graph and no dataset, runs the bundled example into out/example.
"""

import sys
from pathlib import Path
from typing import NamedTuple

from kg.errors import InputError
from pipeline import cli, console, flags, summary
from pipeline.injecting import inject_dataset, plan_dataset
from pipeline.loading import check_graph, load_graph
from pipeline.settings import DEFAULT_TOKENIZER, SPLITS, TASKS, DatasetSettings, GraphSettings, InjectionSettings
from pipeline.stages import Runner

EXAMPLE = Path(__file__).with_name("example")


class Job(NamedTuple):
    graph: GraphSettings
    dataset: DatasetSettings
    injection: InjectionSettings
    runner: Runner


def parse_job(argv: list[str]) -> Job:
    parser = cli.Parser("pipeline.inject", __doc__, "--kg graph.spo --input reviews --output out/reviews")
    flags.add_graph_flags(parser)
    group = parser.add_argument_group("dataset")
    group.add_argument("--input", metavar="DIR", help="a folder with train, dev and test files; any may be absent")
    for split in SPLITS:
        group.add_argument(f"--{split}", metavar="FILE", help=f"the {split} file")
    group.add_argument("--output", metavar="DIR", help="where the shards go")
    group.add_argument("--task", choices=TASKS, help="default: from the data")
    group.add_argument("--columns", metavar="ROLES", help="roles by position, such as id,text,label; - skips one")
    group.add_argument("--tokenizer", metavar="NAME", help=f"a hub name or a folder (default: {DEFAULT_TOKENIZER})")
    group.add_argument("--max-rejected", type=float, metavar="SHARE", help="of unreadable rows (default: 0.01)")
    flags.add_injection_flags(parser)
    arguments, runner = flags.parse_with_runner(parser, argv)
    if all(getattr(arguments, name) is None for name in ("kg", "input", *SPLITS)):
        if arguments.store is not None:
            raise InputError(
                "No dataset was given.\nGive a folder with --input, or files with --train, --dev and --test."
            )
        console.note("No graph or dataset was given, so this runs the bundled example.")
        arguments.kg, arguments.input = [str(EXAMPLE / "graph.spo")], str(EXAMPLE)
        arguments.output = arguments.output or "out/example"
    if not arguments.output:
        parser.error("--output is missing: name a folder for the shards.")
    graph, dataset = cli.settings_from(GraphSettings, arguments), cli.settings_from(DatasetSettings, arguments)
    return Job(graph, dataset, cli.settings_from(InjectionSettings, arguments), runner)


@cli.command
def main(argv: list[str]) -> None:
    job = parse_job(argv)
    check_graph(job.graph)
    plan = plan_dataset(job.dataset, job.injection)
    graph = load_graph(job.graph, job.runner)
    manifest = inject_dataset(plan, graph, job.runner)
    summary.warn_about(job.dataset.output, manifest)
    print(summary.describe_graph(graph))
    print(summary.describe_dataset(job.dataset.output, manifest))


if __name__ == "__main__":
    sys.exit(main())
