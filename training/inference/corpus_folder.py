"""A folder of predictions: its manifest, and whose it is.

A job removes the parts that aren't its own, so it mustn't take another job's folder.
"""

import contextlib
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple, TypedDict

from kg.errors import InputError
from kg.versioned_json import read_versioned
from pipeline.jobs.parts import PartsFolder, Reusable
from pipeline.shards import MANIFEST
from pipeline.storage import folders, fs
from pipeline.support import console

FORMAT_VERSION = 1
PARTS = "parts"
_UNFINISHED_OWNER = "job.json"


class Part(TypedDict):
    """A part as the manifest lists it.

    `source` is its input file, and `key` a hash of that file and of all else that decides its parts.
    """

    path: str
    rows: int
    sha256: str
    source: str
    key: str
    counts: dict[str, int]


@dataclass(frozen=True)
class PredictionsManifest:
    run: str
    graph: str | None
    task: str
    labels: list[str]
    rows: int
    files: list[Part]

    def counts(self) -> Counter[str]:
        return sum((Counter(part["counts"]) for part in self.files), Counter[str]())

    def hashes(self) -> dict[str, str]:
        return {part["path"]: part["sha256"] for part in self.files}


class Owner(NamedTuple):
    """A job, by the places of its run and of its input files."""

    run: str
    sources: list[str]


class PredictionsFolder(PartsFolder[PredictionsManifest]):
    flag = "--output-dir"
    subfolders = (PARTS,)

    def _read_manifest(self) -> PredictionsManifest | None:
        path = fs.join(self.path, MANIFEST)
        if not fs.is_file(path):
            return None
        return read_versioned(path, fs.read(path), FORMAT_VERSION, _manifest_from, "")

    def _is_ours(self, name: str) -> bool:
        return name == PARTS or (name == MANIFEST and self._holds_output())

    def write_manifest(self, manifest: PredictionsManifest) -> None:
        fs.write_json(fs.join(self.path, MANIFEST), {"format_version": FORMAT_VERSION, **asdict(manifest)})

    def reusable(self, manifest: PredictionsManifest | None) -> Reusable:
        """A part's entry in the manifest serves as its receipt."""
        names: dict[str, list[str]] = {}
        receipts = {}
        if manifest:
            damaged = self.damaged(manifest)
            for part in manifest.files:
                name = PurePosixPath(part["path"]).stem
                names.setdefault(part["key"], []).append(name)
                if part["path"] not in damaged:
                    receipts[name] = part
        return Reusable(names, receipts)

    def record_owner(self, owner: Owner) -> None:
        """Say whose the folder is for as long as the job is unfinished. After that, the manifest says the same."""
        fs.write_json(self._owner_path(), owner._asdict())

    def refuse_other_owners(self, manifest: PredictionsManifest | None, job: Owner) -> None:
        """Refuse the folder if it holds the predictions of another job than this one, finished or not."""
        owners = []
        if manifest:
            sources = dict.fromkeys(part["source"] for part in manifest.files)
            owners.append(Owner(manifest.run, list(sources)))
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
            owners.append(Owner(**fs.read_json(self._owner_path())))
        for owner in owners:
            if _is_another_job(owner, job):
                raise InputError(
                    f"{self.path} holds the predictions of another job, which would be lost: those of {owner.run} for "
                    f"{console.listed_paths(owner.sources)}.\nName another --output-dir, or delete that folder first."
                )

    def _owner_path(self) -> str:
        return fs.join(folders.work_folder(self.path), _UNFINISHED_OWNER)


def _manifest_from(fields: dict[str, Any]) -> PredictionsManifest:
    # Asking for each key makes a manifest that lacks one count as damaged.
    fields["files"] = [{name: part[name] for name in Part.__annotations__} for part in fields["files"]]
    return PredictionsManifest(**fields)


def _is_another_job(owner: Owner, job: Owner) -> bool:
    """From night to night a job may get another run, or drop some files, but not both. Files may also be renamed."""
    given = set(map(fs.resolved, job.sources))
    dropped = [source for source in owner.sources if fs.resolved(source) not in given]
    shares_none = len(dropped) == len(owner.sources)
    drops_existing = any(fs.is_file(source) or fs.is_folder(source) for source in dropped)
    if fs.resolved(owner.run) == fs.resolved(job.run):
        return shares_none and drops_existing
    return shares_none or drops_existing
