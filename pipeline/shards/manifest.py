"""manifest.json: what an output folder holds. It is written last, and is the only sign that a job finished."""

import contextlib
import hashlib
import re
from dataclasses import asdict, dataclass
from typing import Any

from kg.errors import InputError
from kg.support import console
from kg.support.versioned_json import read_versioned
from pipeline.settings import SPLITS
from pipeline.storage import folders, fs

FORMAT_VERSION = 3
MANIFEST, TOKENIZER, REJECTED = "manifest.json", "tokenizer.json", "rejected.jsonl"
REPORT = "report.html"
GRAPH_NAMES = "graph-names.parquet"  # Only beside an unlabelled split with marks.
SIDECAR_FILES = (TOKENIZER, REJECTED, REPORT, GRAPH_NAMES)
SHARD_NAME = re.compile(r"\d{5,}-[0-9a-f]{16}\.parquet")
_REDO = "Inject again to rewrite the folder."


@dataclass(frozen=True)
class ShardFile:
    path: str
    rows: int
    sha256: str


@dataclass(frozen=True)
class Split:
    rows: int
    rejected: int
    counts: dict[str, int]
    files: list[ShardFile]


@dataclass(frozen=True)
class Source:
    """An input file. `key` is the fingerprint of all that decides its shards, and `units` are their receipts."""

    split: str
    path: str
    sha256: str
    detected: str
    key: str
    units: list[dict[str, Any]]


@dataclass(frozen=True)
class Manifest:
    fingerprint: str
    task: str
    texts: int  # In a row: 1, or 2 for a pair.
    labels: list[str]
    tokenizer: str
    settings: dict[str, Any]
    graph: dict[str, Any] | None  # None in shards for a plain baseline.
    seconds: dict[str, float]
    splits: dict[str, Split]
    overlap: int  # Test rows whose text also occurs in train.
    warnings: list[str]
    inputs: dict[str, Any]  # What the fingerprint is made of.
    sources: list[Source]
    files: dict[str, str]  # The SHA-256 of each file beside the manifest.
    given: list[str] | None = None  # Those of `inputs["flags"]` that were given. Formats 1 and 2 don't say.

    def total(self, count: str) -> int:
        """One of the splits' `counts`, or `rows` or `rejected`, over all of them."""
        return sum(getattr(split, count, None) or split.counts.get(count, 0) for split in self.splits.values())

    def unlearnable(self) -> list[str]:
        """Warnings of labels that no model trained on these shards can get right."""
        found: dict[str, set[str]] = {split: set() for split in self.splits}
        for source in self.sources:
            found[source.split].update(label for unit in source.units for label in unit["labels"])
        warnings = [
            f"{split} has labels that train lacks, and that can't be learnt: {console.listed(sorted(unseen))}."
            for split, labels in found.items()
            if found.get("train") and (unseen := labels - found["train"])
        ]
        if rows := self.total("rows_with_overlapping_spans"):
            warnings.append(f"{rows:,} rows have overlapping spans. A word gets one tag, so only one can be learnt.")
        return warnings

    def hashes(self) -> dict[str, str]:
        """The SHA-256 of every listed file, by its relative path."""
        return {**self.files, **{file.path: file.sha256 for split in self.splits.values() for file in split.files}}


def write_manifest(folder: str, manifest: Manifest) -> None:
    fs.write_json(fs.join(folder, MANIFEST), {"format_version": FORMAT_VERSION, **asdict(manifest)})


def read_manifest(folder: str) -> Manifest:
    path = fs.join(folder, MANIFEST)
    if not fs.is_file(path):
        advice = f"Make them with {console.command('inject')}."
        raise InputError(f"{folder} holds no finished shards ({MANIFEST} is missing).\n{advice}")
    return read_versioned(path, fs.read(path), FORMAT_VERSION, _build, _REDO)


def _build(fields: dict[str, Any]) -> Manifest:
    splits = {
        name: Split(**{**split, "files": [ShardFile(**file) for file in split["files"]]})
        for name, split in fields.pop("splits").items()
    }
    manifest = Manifest(**{**fields, "sources": [Source(**source) for source in fields["sources"]]}, splits=splits)
    if {*manifest.files, GRAPH_NAMES} != set(SIDECAR_FILES) or not splits or not set(splits) <= set(SPLITS):
        raise ValueError("its lists of files are not whole")
    for name, split in splits.items():
        if sum(file.rows for file in split.files) != split.rows:
            raise ValueError(f"the rows of the {name} shards don't add up")
        if not all(re.fullmatch(f"{name}/{SHARD_NAME.pattern}", file.path) for file in split.files):
            raise ValueError(f"a {name} shard has a path that no job writes")
    return manifest


def spare_path(folder: str, sha256: str) -> str:
    """Where a job keeps a file from beside the manifest, from replacing it until the new manifest is written."""
    return fs.join(folders.work_folder(folder), "earlier", sha256)


def read_verified(folder: str, relative: str, sha256: str) -> bytes:
    """The content of a listed file, which must be what the manifest says."""
    path = fs.join(folder, relative)
    for place in (path, spare_path(folder, sha256)):
        with contextlib.suppress(FileNotFoundError):
            if hashlib.sha256(data := fs.read(place)).hexdigest() == sha256:
                return data
    if read_manifest(folder).hashes().get(relative) != sha256:
        raise InputError(f"{folder} was injected again while it was being read.\nRun the command again.")
    problem = f"is damaged: its hash is not the one in {MANIFEST}" if fs.is_file(path) else "is missing"
    raise InputError(f"{path} {problem}.\n{_REDO}")
