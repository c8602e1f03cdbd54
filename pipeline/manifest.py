"""manifest.json: what an output folder holds. It is written last, and is the only sign that a job finished."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any

from kg.errors import InputError
from kg.formats import read_versioned
from pipeline import storage

FORMAT_VERSION = 1
MANIFEST, TOKENIZER, REJECTED = "manifest.json", "tokenizer.json", "rejected.jsonl"
_REDO = "Run pipeline.inject again to rewrite the folder."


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
class Manifest:
    fingerprint: str
    task: str
    labels: list[str]
    tokenizer: str
    settings: dict[str, Any]
    graph: dict[str, Any]
    seconds: dict[str, float]
    splits: dict[str, Split]
    files: dict[str, str]  # The SHA-256 of each file beside the manifest.

    def hashes(self) -> dict[str, str]:
        """The SHA-256 of every listed file, by its relative path."""
        return {**self.files, **{file.path: file.sha256 for split in self.splits.values() for file in split.files}}


def write_manifest(folder: str, manifest: Manifest) -> None:
    storage.write_json(storage.join(folder, MANIFEST), {"format_version": FORMAT_VERSION, **asdict(manifest)})


def read_manifest(folder: str) -> Manifest:
    path = storage.join(folder, MANIFEST)
    if not storage.is_file(path):
        raise InputError(f"{folder} holds no finished shards ({MANIFEST} is missing).\nMake them with pipeline.inject.")
    return read_versioned(path, storage.read(path), FORMAT_VERSION, _build, _REDO)


def _build(fields: dict[str, Any]) -> Manifest:
    splits = {
        name: Split(**{**split, "files": [ShardFile(**file) for file in split["files"]]})
        for name, split in fields.pop("splits").items()
    }
    return Manifest(**fields, splits=splits)


def read_verified(folder: str, relative: str, sha256: str) -> bytes:
    """The content of a listed file, which must be what the manifest says."""
    path = storage.join(folder, relative)
    try:
        data = storage.read(path)
    except FileNotFoundError as error:
        raise InputError(f"{path} is listed in {MANIFEST} but is missing.\n{_REDO}") from error
    if hashlib.sha256(data).hexdigest() != sha256:
        raise InputError(f"{path} is damaged: its hash is not the one in {MANIFEST}.\n{_REDO}")
    return data
