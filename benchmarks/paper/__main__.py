"""Rerun the CAGBERT paper's six datasets at its settings, and print our gains beside its own.

FOLDER holds CnDbpedia.spo, the folders datasets/{lcqmc,xnli,book_review,dbqa} with train, dev and test files, and
datasets/{law_qa,insurance_qa}.csv. It gets a jobs.toml, which you may edit. Other flags go to training.compare, with
--recipe paper. The same command resumes. With --kbert, the kbert view's injection time is that of K-BERT's own code.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import kbert
from kg.errors import InputError
from pipeline import inject
from pipeline.jobs.config import job_of
from pipeline.settings import InjectSettings
from pipeline.shards import read_manifest
from pipeline.storage import fs
from pipeline.support import cli, console
from training import compare
from training.comparison import tables
from training.data import splits
from training.data.views import NO_GRAPH

# Points of accuracy over BERT, as the paper reports them.
GAINS = {"lcqmc": 1.24, "xnli": 0.8, "book_review": 0.16, "dbqa": 2.24, "law_qa": 0.97, "insurance_qa": 1.92}


@cli.command
def main(argv: list[str]) -> int:
    parser = cli.Parser("benchmarks.paper", __doc__, "--folder paper --seeds 3")
    parser.add_argument("--folder", required=True, type=Path, help="has the inputs, and gets the results")
    kbert.with_flags(parser)
    arguments, flags = parser.parse_own(argv)
    folder, config = arguments.folder, arguments.folder / "jobs.toml"
    if not (folder / "datasets").is_dir():
        raise InputError(f"{folder / 'datasets'} is missing.\nSee {parser.prog} --help for the layout.")
    if not config.exists():
        shutil.copyfile(Path(__file__).with_name("jobs.toml"), config)
    if status := inject.main(["--config", str(config)]):
        console.note(f"To go on without a dataset, delete its table from {config}.")
        return status
    table = [["dataset", "view", "test", "minus none", "verdict", "accuracy", "gain", "the paper's"]]
    table[0] += ["injection, s", "training, s"]
    jobs = job_of(InjectSettings(config=config))
    for job in jobs.datasets:
        print(f"\n{job.name}", flush=True)
        output = folder / "comparisons" / job.name
        if status := compare.main(["--recipe=paper", *flags, f"--shards={job.dataset.output}", f"--output={output}"]):
            return status
        theirs = _kbert_seconds(arguments, Path(jobs.graph.kg[0]), job.dataset.output) if arguments.kbert else None
        table += _rows(job.name, fs.read_json(str(output / compare.COMPARISON)), theirs)
    print(f"\n{console.table(table)}")
    return 0


def _kbert_seconds(arguments: argparse.Namespace, graph: Path, shards: str) -> float | None:
    """For all the rows, scaled up from one turn's share of them. Loading the graph is left out, as it is from ours."""
    manifest = read_manifest(shards)
    names = ["text_a", "text_b"][: manifest.texts]
    parts = (
        table
        for split in manifest.splits
        for table in splits.read_tables(shards, manifest, split, names, unlabelled=True)
    )
    lines = [
        "\t".join(["0", *(" ".join(row[name].split()) for name in names)]) for part in parts for row in part.to_pylist()
    ]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "rows.tsv")).write_text("\n".join(["\t".join(["label", *names]), *lines]), "utf-8")
        with kbert.injector(arguments, graph, [path]) as theirs:
            turn = theirs and theirs.take_turn()
    return turn["cpu_seconds"] * len(lines) / turn["rows"] if turn else None


def _rows(dataset: str, comparison: dict[str, Any], kbert_seconds: float | None) -> tables.Table:
    views, metric, ours = comparison["views"], comparison["main_metric"], comparison["seconds"]["injection"]
    injection = {NO_GRAPH: "", "kbert": f"{kbert_seconds or ours:.1f}"}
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
            injection.get(name, f"{ours:.1f}"),
            f"{view['seconds']['training']:.1f}",
        ]
        for name, view in views.items()
    ]


if __name__ == "__main__":
    sys.exit(main())
