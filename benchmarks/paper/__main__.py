"""Rerun the CAGBERT paper's datasets at its settings, and print our gains beside its own.

FOLDER holds CnDbpedia.spo, and any of the folders datasets/{lcqmc,xnli,book_review,dbqa}, with train, dev and test
files, and of datasets/{law_qa,insurance_qa}.csv. It gets a jobs.toml, which you may edit. Other flags go to
training.compare, with --recipe paper. The same command resumes.
"""

import sys
from typing import Any

from benchmarks.paper import datasets
from pipeline.storage import fs
from pipeline.support import cli, console
from training import compare
from training.comparison import tables
from training.data.views import NO_GRAPH

# Points of accuracy over BERT, as the paper reports them.
GAINS = {"lcqmc": 1.24, "xnli": 0.8, "book_review": 0.16, "dbqa": 2.24, "law_qa": 0.97, "insurance_qa": 1.92}


@cli.command
def main(argv: list[str]) -> int:
    parser = cli.Parser("benchmarks.paper", __doc__, "--folder paper --seeds 3")
    datasets.with_folder(parser)
    arguments, flags = parser.parse_own(argv)
    table = [["dataset", "view", "test", "minus none", "verdict", "accuracy", "gain", "the paper's", "training, s"]]
    for job in datasets.inject_present(arguments.folder).datasets:
        print(f"\n{job.name}", flush=True)
        output = arguments.folder / "comparisons" / job.name
        if status := compare.main(["--recipe=paper", *flags, f"--shards={job.output}", f"--output={output}"]):
            return status
        table += _rows(job.name, fs.read_json(str(output / compare.COMPARISON)))
    print(f"\n{console.table(table)}")
    return 0


def _rows(dataset: str, comparison: dict[str, Any]) -> tables.Table:
    views, metric = comparison["views"], comparison["main_metric"]
    accuracy = {name: 100 * view["scores"]["test"]["accuracy"]["mean"] for name, view in views.items()}
    return [
        [
            f"{dataset} ({metric})",
            name,
            tables.score(view["scores"]["test"][metric], metric),
            "" if name == NO_GRAPH else tables.difference(view, metric),
            tables.verdict(view, name, comparison["quick"]),
            f"{accuracy[name]:.2f}",
            "" if name == NO_GRAPH else f"{accuracy[name] - accuracy[NO_GRAPH]:+.2f}",
            f"{GAINS[dataset]:+.2f}" if name in ("append", "cag") and dataset in GAINS else "",
            f"{view['seconds']['training']:.1f}",
        ]
        for name, view in views.items()
    ]


if __name__ == "__main__":
    sys.exit(main())
