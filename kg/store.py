"""The store: records in LMDB, and a memory-mapped trie from names to their records.

STORE/store.json         written last; names the folder that holds the data
STORE/data-…/facts.mdb   name number (4 bytes, big-endian) → record
STORE/data-…/trie.npy    the trie of folded names
STORE/data-…/names.npy   trie node → name number
"""

import json
import os
import re
import shutil
import weakref
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import lmdb
import numpy as np
import pyarrow as pa

from kg import trie
from kg.arrays import Array
from kg.errors import CagbertError, InputError
from kg.formats import read_versioned
from kg.records import Facts, parse_records
from kg.text import Texts

FORMAT_VERSION = 1
INFO_FILE = "store.json"
DATA_FOLDER = re.compile(r"data-[0-9a-f]{16}")
_FACTS, _TRIE, _NAMES = "facts.mdb", "trie.npy", "names.npy"
_REBUILD = "Rebuild it: python -m pipeline.load_kg --kg FILE --store {}"

# LMDB refuses a second open of one file in a process.
_environments: "weakref.WeakValueDictionary[str, lmdb.Environment]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class StoreInfo:
    fingerprint: str
    sources: list[str]
    filter: str
    triples: int
    entities: int
    names: int
    dropped: dict[str, int]
    seconds: float
    file_sizes: dict[str, int]

    @property
    def data_folder(self) -> str:
        return f"data-{self.fingerprint[:16]}"


def read_info(folder: Path) -> StoreInfo:
    """The description of a complete store, once its files are seen to be whole."""
    path = folder / INFO_FILE
    if not path.is_file():
        raise InputError(f"{folder} holds no store ({INFO_FILE} is missing).\nGive the graph with --kg to build one.")
    advice = _REBUILD.format(folder)
    info = read_versioned(str(path), path.read_bytes(), FORMAT_VERSION, lambda fields: StoreInfo(**fields), advice)
    # A short LMDB file opens without complaint and then dies with SIGBUS on the first read.
    for name in (_FACTS, _TRIE, _NAMES):
        file, size = folder / info.data_folder / name, info.file_sizes.get(name, 0)
        if not file.is_file() or file.stat().st_size != size:
            raise InputError(f"{file} is missing or is not its recorded {size:,} bytes.\n{advice}")
    return info


class Store:
    """A store, open for reading. Processes share its pages."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.info = read_info(self.folder)
        data = (self.folder / self.info.data_folder).resolve()
        try:
            self.name_trie: Array = np.load(data / _TRIE, mmap_mode="r").view(np.ndarray)
            self.name_of_node: Array = np.load(data / _NAMES, mmap_mode="r").view(np.ndarray)
            path = str(data / _FACTS)
            self._environment = _environments.get(path) or lmdb.open(path, subdir=False, readonly=True, lock=False)
        except (ValueError, lmdb.Error) as error:
            raise self._damaged(error) from error
        _environments[path] = self._environment

    def facts(self, names: Array) -> Facts:
        """The facts of each name number, fastest when they ascend."""
        try:
            with self._environment.begin() as transaction:
                records = [record for _, record in transaction.cursor().getmulti(_keys(names))]
            if len(records) != len(names):
                raise self._damaged("records are missing")
            return parse_records(pa.array(records, pa.binary()).cast(pa.string()))
        except (lmdb.Error, pa.ArrowInvalid) as error:
            raise self._damaged(error) from error

    def _damaged(self, cause: object) -> InputError:
        return InputError(f"{self.folder} is damaged ({cause}).\nDelete it. {_REBUILD.format(self.folder)}")


def write_data(folder: Path, parts: Iterable[pa.RecordBatch], trie_nodes: int) -> dict[str, int]:
    """Write batches of `name` and `record`, one in memory at a time, to a new folder. Returns the files' sizes."""
    folder.mkdir(parents=True)
    shape = (trie.size_for(trie_nodes),)
    slots, name_of_node = _mapped(folder / _TRIE, np.int64, shape), _mapped(folder / _NAMES, np.uint32, shape)
    with lmdb.open(str(folder / _FACTS), subdir=False, lock=False, sync=False, mode=0o666) as environment:
        written = 0
        for part in parts:
            numbers = np.arange(written, written + len(part))
            name_of_node[trie.insert(slots.view(np.ndarray), Texts.from_binary(part["name"]))] = numbers
            _append(environment, numbers, part["record"])
            written += len(part)
        environment.sync(True)
    slots.flush()
    name_of_node.flush()
    return {file.name: file.stat().st_size for file in sorted(folder.iterdir())}


def publish(folder: Path, data: Path, info: StoreInfo) -> None:
    """Make `data` the contents of the store in `folder`. Until the last rename, readers see the earlier store."""
    shutil.rmtree(folder / info.data_folder, ignore_errors=True)  # Only a damaged or unfinished one has this name.
    draft = data.with_name(INFO_FILE)
    fields = {"format_version": FORMAT_VERSION, **asdict(info)}
    draft.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")
    data.rename(folder / info.data_folder)
    draft.replace(folder / INFO_FILE)
    for entry in folder.iterdir():
        if DATA_FOLDER.fullmatch(entry.name) and entry.name != info.data_folder:
            shutil.rmtree(entry, ignore_errors=True)


def _mapped(path: Path, dtype: type, shape: tuple[int]) -> np.memmap:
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
