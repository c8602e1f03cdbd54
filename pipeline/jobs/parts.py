"""The output folder: what an earlier job left whole in it, publishing a new manifest, and removing what is outdated."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from kg.errors import InputError
from kg.versioned_json import NewerFormatError
from pipeline.readers.formats.syntax import Rejected
from pipeline.settings import SPLITS
from pipeline.shards import (
    GRAPH_NAMES,
    MANIFEST,
    REJECTED,
    SHARD_NAME,
    SIDECAR_FILES,
    Manifest,
    Source,
    read_manifest,
    spare_path,
    write_manifest,
)
from pipeline.storage import folders, fs
from pipeline.support import console

_SIGNS_OF_A_RUN = ("run.json", "unfinished", "comparison.json", "runs")


class PreviousOutput(NamedTuple):
    """An earlier job's manifest, if it can be read, and its files that are missing or damaged."""

    manifest: Manifest | None = None
    damaged: frozenset[str] = frozenset()

    def whole_units(self) -> dict[str, dict[str, Any]]:
        """The receipts of the units that can be reused, by name."""
        return {
            unit["name"]: unit
            for source in (self.manifest.sources if self.manifest else [])
            for unit in source.units
            if shard_path(source.split, unit["name"]) not in self.damaged
            and not (unit["rejected"] and REJECTED in self.damaged)
        }


def shard_path(split: str, unit: str) -> str:
    return f"{split}/{unit}.parquet"


def check_folder(folder: str) -> None:
    """Refuse a folder that holds anything but an earlier output, whole or in part, and runs trained from it."""

    def is_ours(name: str) -> bool:
        signs = (fs.join(folder, name, sign) for sign in _SIGNS_OF_A_RUN)
        return name in (MANIFEST, *SIDECAR_FILES, *SPLITS) or any(fs.is_file(s) or fs.is_folder(s) for s in signs)

    folders.check_owned(folder, "--output", is_ours)
    for split in SPLITS:
        folders.check_owned(fs.join(folder, split), "--output", lambda name: bool(SHARD_NAME.fullmatch(name)))
    if not any(_shards_in(folder)) and not _read(folder):
        # With no shard beside it, a tokenizer.json or an unreadable manifest.json is somebody else's.
        folders.check_owned(folder, "--output", lambda name: name not in (MANIFEST, *SIDECAR_FILES))


def refuse_as_input(folder: str) -> None:
    if manifest := _read(folder):
        raise InputError(
            f"--input {folder} holds shards, not a dataset.\nTo train on them, run "
            f"{console.command('train', '--shards', folder)}. To inject again, give the dataset's own files "
            f"({console.listed_paths([source.path for source in manifest.sources])})."
        )


def inspect_output(folder: str) -> PreviousOutput:
    """Hash what the manifest lists. Remote shards are only seen to exist: the trainer hashes them as it reads them."""
    if not (manifest := _read(folder)):
        return PreviousOutput(damaged=frozenset([MANIFEST] if fs.is_file(fs.join(folder, MANIFEST)) else []))
    hashes = manifest.files if fs.is_remote(folder) else manifest.hashes()
    found = fs.sha256_of_each(fs.join(folder, relative) for relative in hashes)
    wrong = {relative for relative, digest in zip(hashes, found, strict=True) if digest != hashes[relative]}
    return PreviousOutput(
        manifest, frozenset(wrong | (manifest.hashes().keys() - {*_shards_in(folder), *SIDECAR_FILES}))
    )


def write_rejected(folder: str, unit: str, rows: Sequence[Rejected]) -> None:
    fs.write(_rejected_path(folder, unit), b"".join(fs.json_line(row._asdict()) for row in rows))


def gather_rejected(folder: str, sources: list[Source], earlier: PreviousOutput) -> None:
    """Join the units' rejected rows into the work folder. Those of a reused unit come from the earlier job's file."""
    if earlier.manifest and REJECTED not in earlier.damaged:
        lines = _lines(fs.join(folder, REJECTED))
        for unit in (unit for source in earlier.manifest.sources for unit in source.units if unit["rejected"]):
            fs.write(_rejected_path(folder, unit["name"]), b"".join(islice(lines, unit["rejected"])))
    with fs.create(fs.join(folders.work_folder(folder), REJECTED)) as file:
        for source in sources:
            for unit in (unit for unit in source.units if unit["rejected"]):
                for line in _lines(_rejected_path(folder, unit["name"])):
                    file.write(fs.json_line({**json.loads(line), "file": source.path}))


def first_rejected(folder: str) -> list[Rejected]:
    lines = _lines(fs.join(folders.work_folder(folder), REJECTED))
    return [Rejected(**json.loads(line)) for line in islice(lines, 20)]


def publish(folder: str, manifest: Manifest, earlier: PreviousOutput) -> None:
    """Move the files beside the manifest out of the work folder, and write the manifest. The shards are in place."""
    work, before = folders.work_folder(folder), earlier.manifest.files if earlier.manifest else {}
    changed = [name for name in manifest.files if before.get(name) != manifest.files[name] or name in earlier.damaged]
    for name in changed:
        if name in before and name not in earlier.damaged:
            fs.copy(fs.join(folder, name), spare_path(folder, before[name]))
    shards = [file.path for split in manifest.splits.values() for file in split.files]
    fs.force_to_disk(fs.join(folder, relative) for relative in (*shards, *manifest.splits))
    write_manifest(work, manifest)  # So that no write is left that a full disk could stop halfway.
    for name in [*changed, MANIFEST]:
        fs.move(fs.join(work, name), fs.join(folder, name))


def restore(folder: str) -> None:
    """Put back the files beside the manifest, if a job was killed between replacing them and replacing it."""
    manifest = _read(folder)
    for name, digest in (manifest.files if manifest else {}).items():
        if fs.is_file(spare_path(folder, digest)):
            fs.move(spare_path(folder, digest), fs.join(folder, name))


def tidy(folder: str) -> None:
    """Remove the shards that the manifest doesn't list, and all scratch files. Nothing else is touched."""
    manifest = _read(folder)
    for relative in {*_shards_in(folder), GRAPH_NAMES} - set(manifest.hashes() if manifest else ()):
        fs.remove(fs.join(folder, relative))
    folders.remove_drafts(folder)
    for split in (fs.join(folder, split) for split in SPLITS):
        folders.remove_drafts(split)
        if not fs.names_in(split):
            fs.remove(split)
    with contextlib.suppress(OSError):  # A worker of a failed job may still be writing there.
        fs.remove(folders.work_folder(folder))


def _read(folder: str) -> Manifest | None:
    try:
        return read_manifest(folder)
    except NewerFormatError:
        raise
    except InputError:
        return None


def _shards_in(folder: str) -> Iterator[str]:
    for split in SPLITS:
        yield from (f"{split}/{name}" for name in fs.names_in(fs.join(folder, split)) if SHARD_NAME.fullmatch(name))


def _rejected_path(folder: str, unit: str) -> str:
    return fs.join(folders.work_folder(folder), "rejected", unit)


def _lines(path: str) -> Iterator[bytes]:
    rest = b""
    for block in fs.blocks(path):
        *lines, rest = (rest + block).split(b"\n")
        yield from (line + b"\n" for line in lines)
