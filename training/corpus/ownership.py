"""Whose a folder of predictions is. A job removes the parts that aren't its own, so it mustn't take another's."""

import contextlib
from typing import NamedTuple

from kg.errors import InputError
from kg.support import console
from pipeline.storage import folders, fs
from training.corpus.manifest import Manifest

_UNFINISHED = "job.json"


class Owner(NamedTuple):
    """A job, by the places of its run and of its input files."""

    run: str
    sources: list[str]


def record(folder: str, owner: Owner) -> None:
    """For as long as the job is unfinished. After that, the manifest says the same."""
    fs.write_json(fs.join(folders.work_folder(folder), _UNFINISHED), owner._asdict())


def check(folder: str, finished: Manifest | None, ours: Owner) -> None:
    owners = []
    if finished:
        owners.append(Owner(finished.run, list(dict.fromkeys(part["source"] for part in finished.files))))
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        owners.append(Owner(**fs.read_json(fs.join(folders.work_folder(folder), _UNFINISHED))))
    for theirs in owners:
        if _is_another_job(theirs, ours):
            raise InputError(
                f"{folder} holds the predictions of another job, which would be lost: those of {theirs.run} for "
                f"{console.listed_paths(theirs.sources)}.\nName another --output-dir, or delete that folder first."
            )


def _is_another_job(theirs: Owner, ours: Owner) -> bool:
    """From night to night a job may get another run, or drop some files, but not both. Files may also be renamed."""
    given = set(map(fs.resolved, ours.sources))
    dropped = [source for source in theirs.sources if fs.resolved(source) not in given]
    shares_none = len(dropped) == len(theirs.sources)
    drops_existing = any(fs.is_file(source) or fs.is_folder(source) for source in dropped)
    if fs.resolved(theirs.run) == fs.resolved(ours.run):
        return shares_none and drops_existing
    return shares_none or drops_existing
