"""The output folder: moving a finished job's files into it, and removing the outdated ones."""

import re
from collections.abc import Sequence

from kg.errors import InputError
from kg.formats import NewerFormatError
from pipeline import folders, storage
from pipeline.manifest import MANIFEST, REJECTED, TOKENIZER, Manifest, read_manifest, write_manifest
from pipeline.readers.tables import Rejected
from pipeline.settings import SPLITS

_BESIDE = (TOKENIZER, REJECTED)
_SHARD = re.compile(r"\d{5,}-[0-9a-f]{16}\.parquet")


def check_folder(folder: str) -> None:
    """Refuse a folder that holds anything but an earlier output, whole or in part."""
    folders.check_owned(folder, "--output", lambda name: name in (MANIFEST, *_BESIDE, *SPLITS))
    for split in SPLITS:
        folders.check_owned(storage.join(folder, split), "--output", lambda name: bool(_SHARD.fullmatch(name)))
    if not any(_shards_in(folder, split) for split in SPLITS):
        # Without a shard beside it, a manifest.json or tokenizer.json is somebody else's.
        folders.check_owned(folder, "--output", lambda name: name in SPLITS)
    if storage.is_file(storage.join(folder, MANIFEST)):
        try:
            read_manifest(folder)
        except NewerFormatError:
            raise
        except InputError:
            pass  # A damaged manifest is rewritten.


def write_rejected(work: str, unit: str, rows: Sequence[Rejected]) -> None:
    storage.write(storage.join(work, "rejected", unit), b"".join(storage.json_line(row._asdict()) for row in rows))


def gather(work: str, units_with_rejects: Sequence[str]) -> dict[str, str]:
    """Join the units' rejected rows, and return the hashes of the files that stand beside the manifest."""
    with storage.create(storage.join(work, REJECTED)) as file:
        for unit in units_with_rejects:
            file.write(storage.read(storage.join(work, "rejected", unit)))
    return {name: storage.sha256(storage.join(work, name)) for name in _BESIDE}


def publish(folder: str, work: str, manifest: Manifest) -> None:
    """Shards go first, under names that no other content has; then the manifest; then the outdated shards."""
    listed = manifest.hashes()
    for relative in sorted(listed, key=lambda relative: relative in manifest.files):
        storage.move(storage.join(work, relative), storage.join(folder, relative))
    write_manifest(folder, manifest)
    for split in SPLITS:
        for relative in _shards_in(folder, split):
            if relative not in listed:
                storage.remove(storage.join(folder, relative))
        if not storage.names_in(storage.join(folder, split)):
            storage.remove(storage.join(folder, split))


def _shards_in(folder: str, split: str) -> list[str]:
    return [f"{split}/{name}" for name in storage.names_in(storage.join(folder, split)) if _SHARD.fullmatch(name)]
