"""Injecting whichever of the paper's datasets a folder has."""

import argparse
import shutil
from pathlib import Path

from kg.errors import InputError
from pipeline import inject
from pipeline.jobs.config import InjectJob, job_of
from pipeline.jobs.dataset.plan import DatasetJob
from pipeline.settings import InjectSettings
from pipeline.support import console


def with_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--folder", required=True, type=Path, help="has the inputs, and gets the results")


def inject_present(folder: Path) -> InjectJob:
    """Bring their shards up to date, as the folder's jobs.toml says. Returns the job, with only those datasets."""
    config = folder / "jobs.toml"
    advice = "See python -m benchmarks.paper --help for the layout."
    if not (folder / "datasets").is_dir():
        raise InputError(f"{folder / 'datasets'} is missing.\n{advice}")
    if not config.exists():
        shutil.copyfile(Path(__file__).with_name("jobs.toml"), config)
    job = job_of(InjectSettings(config=config))
    present = [dataset for dataset in job.datasets if _is_there(dataset)]
    if not present:
        raise InputError(f"None of the datasets in {config} is there.\n{advice}")
    missing = [dataset.name for dataset in job.datasets if dataset not in present]
    if missing:
        console.note(f"Left out, since their files are not there: {', '.join(missing)}")
    job = job._replace(datasets=present)
    inject.run_job(job)
    return job


def _is_there(job: DatasetJob) -> bool:
    return any(Path(path).exists() for path in (job.dataset.input, *job.dataset.train) if path)
