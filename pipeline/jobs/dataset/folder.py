"""A folder of shards: a folder of parts with a subfolder for each split, and with files beside its manifest."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from pipeline.jobs.parts import PartsFolder, Reusable, part_path
from pipeline.readers.formats.syntax import Rejected
from pipeline.settings import SPLITS
from pipeline.shards import (
    GRAPH_NAMES,
    MANIFEST,
    REJECTED,
    SIDECAR_FILES,
    Manifest,
    Source,
    read_manifest,
    spare_path,
    write_manifest,
)
from pipeline.storage import folders, fs

_SIGNS_OF_A_RUN = ("run.json", "unfinished", "comparison.json", "runs")
_REJECTED_IN_REPORT = 20


class EarlierOutput(NamedTuple):
    """An earlier job's manifest, if it can be read, and its files that are missing or damaged."""

    manifest: Manifest | None = None
    damaged: frozenset[str] = frozenset()

    @property
    def sources(self) -> list[Source]:
        return self.manifest.sources if self.manifest else []

    def reusable(self) -> Reusable:
        """A unit can be reused if its shard is whole, and so are the rows that it rejected."""
        names = {}
        receipts = {}
        for source in self.sources:
            names[source.key] = [receipt["name"] for receipt in source.units]
            for receipt in source.units:
                lost_shard = part_path(source.split, receipt["name"]) in self.damaged
                lost_rejected = receipt["rejected"] and REJECTED in self.damaged
                if not (lost_shard or lost_rejected):
                    receipts[receipt["name"]] = receipt
        return Reusable(names, receipts)


class ShardsFolder(PartsFolder[Manifest]):
    flag = "--output"
    subfolders = SPLITS
    sidecars = SIDECAR_FILES
    optional_sidecars = (GRAPH_NAMES,)

    def _read_manifest(self) -> Manifest:
        return read_manifest(self.path)

    def _is_ours(self, name: str) -> bool:
        """Runs that were trained from the shards may lie among them."""
        if name in (MANIFEST, *SIDECAR_FILES, *SPLITS):
            return True
        signs = [fs.join(self.path, name, sign) for sign in _SIGNS_OF_A_RUN]
        return any(fs.is_file(sign) or fs.is_folder(sign) for sign in signs)

    def inspect(self) -> EarlierOutput:
        manifest = self.manifest()
        if manifest:
            return EarlierOutput(manifest, self.damaged(manifest))
        if fs.is_file(fs.join(self.path, MANIFEST)):
            return EarlierOutput(damaged=frozenset([MANIFEST]))
        return EarlierOutput()

    def publish(self, manifest: Manifest, earlier: EarlierOutput) -> None:
        """Move the sidecars out of the work folder, and then the manifest. The shards are in place already."""
        work = folders.work_folder(self.path)
        before = earlier.manifest.files if earlier.manifest else {}
        whole = {name: digest for name, digest in before.items() if name not in earlier.damaged}
        changed = [name for name, digest in manifest.files.items() if whole.get(name) != digest]
        for name in changed:
            if name in whole:
                fs.copy(fs.join(self.path, name), spare_path(self.path, whole[name]))
        shards = [file.path for split in manifest.splits.values() for file in split.files]
        fs.force_to_disk(fs.join(self.path, relative) for relative in (*shards, *manifest.splits))
        write_manifest(work, manifest)  # So that no write is left that a full disk could stop halfway.
        for name in [*changed, MANIFEST]:
            fs.move(fs.join(work, name), fs.join(self.path, name))

    def restore(self) -> None:
        """Put back the sidecars, if a job was killed between replacing them and replacing the manifest."""
        manifest = self.manifest()
        if not manifest:
            return
        for name, digest in manifest.files.items():
            spare = spare_path(self.path, digest)
            if fs.is_file(spare):
                fs.move(spare, fs.join(self.path, name))

    def write_rejected(self, unit_name: str, rows: Sequence[Rejected]) -> None:
        lines = [fs.json_line(row._asdict()) for row in rows]
        fs.write(self._rejected_path(unit_name), b"".join(lines))

    def gather_rejected(self, sources: list[Source], earlier: EarlierOutput) -> list[Rejected]:
        """Join the units' rejected rows in the work folder, and return the first few.

        Those of a reused unit come from the earlier job's file.
        """
        if REJECTED not in earlier.damaged:
            lines = _lines(fs.join(self.path, REJECTED))
            for _, name, count in _units_with_rejected(earlier.sources):
                fs.write(self._rejected_path(name), b"".join(islice(lines, count)))
        joined = fs.join(folders.work_folder(self.path), REJECTED)
        with fs.create(joined) as file:
            for source_path, name, _ in _units_with_rejected(sources):
                for line in _lines(self._rejected_path(name)):
                    file.write(fs.json_line(json.loads(line) | {"file": source_path}))
        return [Rejected(**json.loads(line)) for line in islice(_lines(joined), _REJECTED_IN_REPORT)]

    def _rejected_path(self, unit_name: str) -> str:
        return fs.join(folders.work_folder(self.path), "rejected", unit_name)


def _units_with_rejected(sources: list[Source]) -> Iterator[tuple[str, str, int]]:
    """For each unit that rejected rows: its input file, its name, and how many."""
    for source in sources:
        for receipt in source.units:
            if receipt["rejected"]:
                yield source.path, receipt["name"], receipt["rejected"]


def _lines(path: str) -> Iterator[bytes]:
    rest = b""
    for block in fs.blocks(path):
        *lines, rest = (rest + block).split(b"\n")
        yield from (line + b"\n" for line in lines)
