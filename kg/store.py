"""The store: records in LMDB, and a memory-mapped trie from names to their records.

STORE/store.json         written last; names the folder that holds the data
STORE/data-…/facts.mdb   name number (4 bytes, big-endian) → record
STORE/data-…/trie.npy    the trie of the names' keys, as `kg.spelling` makes them
STORE/data-…/names.npy   trie node → name number, with `ONLY_ALIAS` set for a name that is no entity's own;
                         or a stand-in of `kg.variants`
"""

import hashlib
import os
import re
import shlex
import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import lmdb
import numpy as np
import pyarrow as pa

from kg import spelling, trie, variants
from kg.errors import CagbertError, InputError
from kg.migrations import STORE
from kg.ragged import Array
from kg.records import Facts, parse_records
from kg.text import Texts, decode
from kg.versioned_json import read_versioned

FORMAT_VERSION = 4
INFO_FILE = "store.json"
DATA_FOLDER = re.compile(r"data-[0-9a-f]{16}")
ONLY_ALIAS = np.uint32(1 << 31)
_FACTS = "facts.mdb"
_TRIE = "trie.npy"
_NAMES = "names.npy"

_environments: "weakref.WeakValueDictionary[tuple[int, int], lmdb.Environment]" = weakref.WeakValueDictionary()
_opening = threading.Lock()


class DataFile(TypedDict):
    bytes: int
    sha256: str


@dataclass(frozen=True)
class StoreInfo:
    """The content of a store's store.json."""

    fingerprint: str
    # Each file's `name` and `sha256`, what was `detected`, its `first` triple, and any warning, under the key `doubt`.
    sources: list[dict[str, str]]
    filter: str
    triples: int
    entities: int
    names: int
    aliases: int
    dropped: dict[str, int]
    seconds: float
    files: dict[str, DataFile]
    ids: int
    # The `files`' hashes, the `flags`, and which were `given`. Or, where those aren't known, the graph's fingerprints.
    request: dict[str, Any] | list[str]
    kinds: Sequence[str]  # The commonest kinds of each file, which a sample of all names may miss.
    only_folded: bool = False  # Whether its names were only folded, and not respelt, so that texts must be too.

    @property
    def data_folder(self) -> str:
        return f"data-{self.fingerprint[:16]}"


def parse_info(folder: str, data: bytes) -> StoreInfo:
    """Parse the `data` of the store.json in `folder`, or say that the store is damaged."""

    def build(fields: dict[str, Any]) -> StoreInfo:
        files = {name: DataFile(**fields["files"][name]) for name in (_FACTS, _TRIE, _NAMES)}  # type: ignore[typeddict-item]
        has_fingerprint = re.fullmatch("[0-9a-f]{64}", fields["fingerprint"])
        if not has_fingerprint or any(len(file) != 2 for file in files.values()):
            raise ValueError("bad fingerprint or file list")
        return StoreInfo(**{**fields, "files": files})

    return read_versioned(f"{folder}/{INFO_FILE}", data, FORMAT_VERSION, build, rebuild_advice(folder), STORE)


def rebuild_advice(folder: str | Path) -> str:
    return f"Rebuild it: cagbert load-kg --kg FILE --store {shlex.quote(str(folder))}"


class Store:
    """A store's data folder on a local disk, open for reading. Processes share its pages."""

    def __init__(self, data: Path, info: StoreInfo) -> None:
        self.folder = data.parent
        self.info = info
        self.respell: spelling.Speller = spelling.only_fold if info.only_folded else spelling.respell
        try:
            # A short LMDB file opens without complaint and then dies with SIGBUS on the first read.
            for name, file in info.files.items():
                if (data / name).stat().st_size != file["bytes"]:
                    raise ValueError(f"{name} is not its recorded {file['bytes']:,} bytes")
            self.name_trie: Array = np.load(data / _TRIE, mmap_mode="r").view(np.ndarray)
            self.name_of_node: Array = np.load(data / _NAMES, mmap_mode="r").view(np.ndarray)
            self._environment = _open_shared(data / _FACTS)
        except (ValueError, FileNotFoundError, lmdb.Error) as error:
            raise self._damaged(error) from error

    def verified(self) -> "Store":
        """This store, once its files have their recorded hashes. LMDB can crash on a changed page."""
        for name, recorded in self.info.files.items():
            with (self.folder / self.info.data_folder / name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != recorded["sha256"]:
                    raise self._damaged(f"{name} has changed")
        return self

    def nodes(self, names: pa.Array) -> Array:
        """The trie's node for each name, or -1: the name that a text so spelt would link, else any of its variants."""
        texts = decode(names)
        respelt = self.respell(texts.codes)
        offsets = respelt.offsets(texts)
        nodes = trie.look_up(self.name_trie, Texts(respelt.codes, offsets))
        found = np.flatnonzero(nodes >= 0)
        tags = respelt.tags(offsets[found], offsets[found + 1] - 1)
        nodes[found] = variants.choose(self.name_trie, self.name_of_node, nodes[found], tags, any_will_do=True)
        return nodes

    def numbers(self, names: pa.Array) -> Array:
        """As `nodes`, but the names' numbers."""
        nodes = self.nodes(names)
        numbers = (self.name_of_node[nodes] & ~ONLY_ALIAS).astype(np.int64)
        return np.where(nodes >= 0, numbers, -1)

    def records(self, names: Array) -> pa.Array:
        """The record of each name number, fastest when they ascend."""
        try:
            with self._environment.begin() as transaction:
                records = [record for _, record in transaction.cursor().getmulti(_keys(names))]
            if len(records) != len(names):
                raise self._damaged("records are missing")
            return pa.array(records, pa.binary()).cast(pa.string())
        except (lmdb.Error, pa.ArrowInvalid) as error:
            raise self._damaged(error) from error

    def facts(self, names: Array) -> Facts:
        return parse_records(self.records(names))

    def _damaged(self, cause: object) -> InputError:
        return InputError(f"{self.folder} is damaged ({cause}).\n{rebuild_advice(self.folder)}")


def write_data(folder: Path, parts: Iterable[pa.RecordBatch], trie_nodes: int) -> None:
    """Write the batches of `group_into_records`, one in memory at a time, to a new folder."""
    folder.mkdir(parents=True)
    shape = (trie.size_for(trie_nodes),)
    trie_file = _create_mapped(folder / _TRIE, np.int64, shape)
    name_of_node = _create_mapped(folder / _NAMES, np.uint32, shape)
    name_trie = trie_file.view(np.ndarray)
    tagged_nodes = [np.empty(0, np.uint32)]
    try:
        with lmdb.open(str(folder / _FACTS), subdir=False, lock=False, sync=False, mode=0o666) as environment:
            written = 0
            for part in parts:
                numbers = np.arange(written, written + len(part))
                keys = Texts.from_binary(part["name"])
                nodes = trie.insert(name_trie, keys)
                last_codes = keys.codes[keys.offsets[1:] - 2]
                tagged_nodes.append(nodes[last_codes >= spelling.FIRST_TAG])
                is_only_alias = ~part["is_entity"].to_numpy(zero_copy_only=False)
                name_of_node[nodes] = numbers + ONLY_ALIAS * is_only_alias
                _append(environment, numbers, part["record"])
                written += len(part)
            environment.sync(True)
    except lmdb.Error as error:
        raise CagbertError(f"Can't write {folder / _FACTS} ({error}).\nIs the disk full?") from error
    variants.add_stand_ins(name_trie, name_of_node, np.concatenate(tagged_nodes))
    trie_file.flush()
    name_of_node.flush()


def _open_shared(path: Path) -> lmdb.Environment:
    """Open the file, or share the environment that has it open: LMDB refuses a second open in one process."""
    with _opening:
        status = path.stat()
        key = (status.st_dev, status.st_ino)
        environment = _environments.get(key)
        if environment is None:
            environment = lmdb.open(str(path), subdir=False, readonly=True, lock=False)
            _environments[key] = environment
        return environment


def _create_mapped(path: Path, dtype: type, shape: tuple[int]) -> np.memmap:
    array = np.lib.format.open_memmap(path, "w+", dtype, shape)
    # Writing to a sparse mapped file on a full disk is a SIGBUS; reserving its blocks first makes it an OSError.
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    return array


def _append(environment: lmdb.Environment, numbers: Array, records: pa.Array) -> None:
    used = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
    environment.set_mapsize(used + 4 * records.nbytes + 64 * len(records) + (1 << 24))
    with environment.begin(write=True) as transaction:
        values = records.cast(pa.binary()).to_numpy(zero_copy_only=False)
        _, added = transaction.cursor().putmulti(zip(_keys(numbers), values, strict=True), append=True)
    if added != len(records):  # Appending skips a key that is out of order, without an error.
        raise CagbertError(f"LMDB stored {added:,} of {len(records):,} records.")


def _keys(numbers: Array) -> list[bytes]:
    return numbers.astype(">u4").view("V4").tolist()
