"""A folder of predictions: its parts, and the manifest that lists them.

Whose a folder of predictions is. A job removes the parts that aren't its own, so it mustn't take another's.
"""

import contextlib
import re
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, TypedDict

from kg.errors import InputError
from kg.versioned_json import NewerFormatError, read_versioned
from pipeline.storage import folders, fs
from pipeline.support import console

FORMAT_VERSION = 1
MANIFEST, PARTS = "manifest.json", "parts"
_PART_NAME = re.compile(r"\d{5,}-[0-9a-f]{16}\.parquet")


class Part(TypedDict):
    """`source` is its input file, and `key` a hash of that file and of all else that decides its parts."""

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


def part_path(name: str) -> str:
    return f"{PARTS}/{name}.parquet"


def read(folder: str) -> PredictionsManifest | None:
    """None if there is none that can be read."""

    def build(fields: dict[str, Any]) -> PredictionsManifest:
        fields["files"] = [{name: part[name] for name in Part.__annotations__} for part in fields["files"]]
        return PredictionsManifest(**fields)

    if not fs.is_file(path := fs.join(folder, MANIFEST)):
        return None
    try:
        return read_versioned(path, fs.read(path), FORMAT_VERSION, build, "")
    except NewerFormatError:
        raise
    except InputError:
        return None


def write(folder: str, manifest: PredictionsManifest) -> None:
    fs.write_json(fs.join(folder, MANIFEST), {"format_version": FORMAT_VERSION, **asdict(manifest)})


def check_folder(folder: str) -> None:
    """Refuse one that holds anything but predictions. With no part beside it, a manifest.json is somebody else's."""
    folders.check_owned(
        folder, "--output-dir", ((PARTS, MANIFEST) if parts_in(folder) or read(folder) else (PARTS,)).__contains__
    )
    folders.check_owned(fs.join(folder, PARTS), "--output-dir", lambda name: bool(_PART_NAME.fullmatch(name)))


def parts_in(folder: str) -> set[str]:
    return {f"{PARTS}/{name}" for name in fs.names_in(fs.join(folder, PARTS)) if _PART_NAME.fullmatch(name)}


def whole_parts(folder: str, manifest: PredictionsManifest | None) -> dict[str, Part]:
    """By their paths. Remote ones are only seen to exist."""
    present = parts_in(folder)
    parts = [part for part in (manifest.files if manifest else ()) if part["path"] in present]
    if fs.is_remote(folder):
        return {part["path"]: part for part in parts}
    digests = fs.sha256_of_each(fs.join(folder, part["path"]) for part in parts)
    return {part["path"]: part for part, digest in zip(parts, digests, strict=True) if digest == part["sha256"]}


_UNFINISHED = "job.json"


class Owner(NamedTuple):
    """A job, by the places of its run and of its input files."""

    run: str
    sources: list[str]


def record_owner(folder: str, owner: Owner) -> None:
    """For as long as the job is unfinished. After that, the manifest says the same."""
    fs.write_json(fs.join(folders.work_folder(folder), _UNFINISHED), owner._asdict())


def check_owner(folder: str, finished: PredictionsManifest | None, ours: Owner) -> None:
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
