"""A folder of shards, as the trainer reads it."""

import functools
from collections.abc import Iterable
from pathlib import Path

from pipeline.shards.manifest import TOKENIZER, read_manifest, read_verified
from training.data.splits import SplitRows, open_split


class Shards:
    def __init__(self, folder: str) -> None:
        self.folder, self.manifest = folder, read_manifest(folder)
        self.max_length: int = self.manifest.settings["max_length"]

    @functools.cached_property
    def tokenizer(self) -> bytes:
        """The content of tokenizer.json."""
        return read_verified(self.folder, TOKENIZER, self.manifest.files[TOKENIZER])

    def rows(self, split: str, cache: Path, columns: Iterable[str], unlabelled: bool = False) -> SplitRows:
        return open_split(self.folder, self.manifest, split, cache, columns, unlabelled)
