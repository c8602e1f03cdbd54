"""A folder of parts, which is what the dataset job and the corpus job both write.

A part is the Parquet file that one unit makes of one chunk of input, and its name holds the fingerprint of all that
decides it. So new parts lie beside the earlier ones, and no reader sees them until the manifest is replaced.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from kg.errors import InputError
from kg.versioned_json import NewerFormatError
from pipeline.shards import MANIFEST, SHARD_NAME
from pipeline.storage import folders, fs


def part_name(index: int, *decided_by: object) -> str:
    """The name of the part, and of the unit, for an input file's chunk number `index`."""
    return f"{index:05d}-{fs.fingerprint(*decided_by)[:16]}"


def part_path(subfolder: str, name: str) -> str:
    return f"{subfolder}/{name}.parquet"


class Reusable(NamedTuple):
    """What an earlier job left: the names of each input file's parts, by its key; and each whole part's receipt."""

    names: dict[str, list[str]]
    receipts: Mapping[str, Any]

    def whole_file(self, key: str) -> list[str]:
        """The names of an input file's parts if all are whole, so that it needn't be cut again. Else none."""
        names = self.names.get(key, [])
        return names if all(name in self.receipts for name in names) else []


class Listing(Protocol):
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of every listed file, by its relative path."""


Manifest = TypeVar("Manifest", bound=Listing)


class PartsFolder(Generic[Manifest]):
    flag: str  # The flag that names the folder.
    subfolders: tuple[str, ...]  # Where the parts lie.
    sidecars: tuple[str, ...] = ()  # The files beside the manifest.
    optional_sidecars: tuple[str, ...] = ()  # Those of them that only some jobs write.

    def __init__(self, path: str) -> None:
        self.path = path

    def _read_manifest(self) -> Manifest | None:
        raise NotImplementedError

    def _is_ours(self, name: str) -> bool:
        """Whether a job could have left a file or folder of this name."""
        raise NotImplementedError

    def manifest(self) -> Manifest | None:
        """None if it is missing or damaged."""
        try:
            return self._read_manifest()
        except NewerFormatError:
            raise
        except InputError:
            return None

    def check_owned(self) -> None:
        """Refuse a folder that holds anything but an earlier output, whole or in part."""
        folders.check_owned(self.path, self.flag, self._is_ours)
        for subfolder in self.subfolders:
            folders.check_owned(fs.join(self.path, subfolder), self.flag, _is_part)
        if not self._holds_output():
            # With no part beside it, a sidecar or an unreadable manifest is somebody else's file of the same name.
            folders.check_owned(self.path, self.flag, lambda name: name not in (MANIFEST, *self.sidecars))

    def damaged(self, manifest: Manifest) -> frozenset[str]:
        """The listed files that are missing or changed. Remote parts are only seen to exist, and not downloaded."""
        hashes = manifest.hashes()
        missing = hashes.keys() - self._parts() - set(self.sidecars)
        to_hash = list(hashes.keys() - missing)
        if fs.is_remote(self.path):
            to_hash = [path for path in to_hash if path in self.sidecars]
        digests = fs.sha256_of_each(fs.join(self.path, path) for path in to_hash)
        changed = {path for path, digest in zip(to_hash, digests, strict=True) if digest != hashes[path]}
        return frozenset(missing | changed)

    def tidy(self) -> None:
        """Remove the parts that the manifest doesn't list, and all scratch files. Nothing else is touched."""
        manifest = self.manifest()
        listed = manifest.hashes() if manifest else {}
        for path in {*self._parts(), *self.optional_sidecars} - listed.keys():
            fs.remove(fs.join(self.path, path))
        folders.remove_drafts(self.path)
        for name in self.subfolders:
            subfolder = fs.join(self.path, name)
            folders.remove_drafts(subfolder)
            if not fs.names_in(subfolder):
                fs.remove(subfolder)
        with contextlib.suppress(OSError):  # A worker of a failed job may still be writing there.
            fs.remove(folders.work_folder(self.path))

    def _holds_output(self) -> bool:
        return bool(self._parts() or self.manifest())

    def _parts(self) -> set[str]:
        """The relative paths of the parts that are there, listed or not."""
        paths: set[str] = set()
        for subfolder in self.subfolders:
            names = fs.names_in(fs.join(self.path, subfolder))
            paths.update(f"{subfolder}/{name}" for name in names if _is_part(name))
        return paths


def _is_part(file_name: str) -> bool:
    return bool(SHARD_NAME.fullmatch(file_name))
