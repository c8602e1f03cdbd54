"""Rerun the CAGBERT paper's six datasets at its settings, and print our gains beside its own.

FOLDER holds CnDbpedia.spo, the folders datasets/{lcqmc,xnli,book_review,dbqa} with train, dev and test files, and
datasets/{law_qa,insurance_qa}.csv. It gets a jobs.toml, which you may edit. Other flags go to training.compare, with
--recipe paper. The same command resumes.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

from kg.errors import InputError
from kg.support import cli, console
from pipeline import inject
from pipeline.cli.config import job_of
from pipeline.settings.steps import InjectSettings
from pipeline.storage import fs
from training import compare
from training.comparison import tables
from training.data.views.base import BASELINE

# Points of accuracy over BERT, as the paper reports them.
GAINS = {"lcqmc": 1.24, "xnli": 0.8, "book_review": 0.16, "dbqa": 2.24, "law_qa": 0.97, "insurance_qa": 1.92}


@cli.command
def main(argv: list[str]) -> int:
    parser = cli.Parser("benchmarks.paper", __doc__, "--folder paper --seeds 3")
    parser.add_argument("--folder", required=True, type=Path, help="has the inputs, and gets the results")
    arguments, flags = parser.parse_own(argv)
    folder, config = arguments.folder, arguments.folder / "jobs.toml"
    if not (folder / "datasets").is_dir():
        raise InputError(f"{folder / 'datasets'} is missing.\nSee {parser.prog} --help for the layout.")
    if not config.exists():
        shutil.copyfile(Path(__file__).with_name("jobs.toml"), config)
    if status := inject.main(["--config", str(config)]):
        console.note(f"To go on without a dataset, delete its table from {config}.")
        return status
    table = [["dataset", "view", "test", "minus none", "verdict", "accuracy gain", "the paper's", "training seconds"]]
    for job in job_of(InjectSettings(config=config)).datasets:
        print(f"\n{job.name}", flush=True)
        output = folder / "comparisons" / job.name
        if status := compare.main(["--recipe=paper", *flags, f"--shards={job.dataset.output}", f"--output={output}"]):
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
            "" if name == BASELINE else tables.difference(view, metric),
            tables.verdict(view, name, comparison["quick"]),
            "" if name == BASELINE else f"{accuracy[name] - accuracy[BASELINE]:+.2f}",
            f"{GAINS[dataset]:+.2f}" if name in ("append", "cag") and dataset in GAINS else "",
            f"{view['seconds']['training']:.3f}",
        ]
        for name, view in views.items()
    ]


if __name__ == "__main__":
    sys.exit(main())
