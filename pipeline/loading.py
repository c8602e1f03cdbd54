"""Loading graph files into a store.

Units parse and filter the triples, and partition them by name. More units group one partition each into records. One
writer then appends the partitions to the store, so memory doesn't grow with the graph.
"""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kg import store
from kg.arrays import offsets_of
from kg.errors import InputError
from kg.filters import filter_triples
from kg.formats import NewerFormatError
from kg.records import group_into_records, partition_of
from pipeline import console, folders, storage
from pipeline.readers import chunks
from pipeline.readers.graphs import read_triples
from pipeline.readers.tables import Rejected
from pipeline.settings import GraphSettings
from pipeline.stages import Receipt, Runner, run_stage

# Raise this when the same files would give other triples or names, so that earlier stores count as stale.
RULES_VERSION = 1
CHUNK_BYTES = 8 << 20
PARTITION_BYTES = 16 << 20


class Graph(NamedTuple):
    folder: str
    info: store.StoreInfo
    reused: bool


@dataclass(frozen=True)
class ParseUnit:
    """Writes a chunk's triples as an Arrow file with one batch for each partition."""

    name: str
    chunk: chunks.Chunk
    partitions: int
    work: str
    paper: bool

    @property
    def size(self) -> int:
        return self.chunk.size

    def run(self) -> Receipt:
        triples, rejected = read_triples(self.chunk)
        triples, dropped = filter_triples(triples, paper=self.paper)
        partition = partition_of(triples["name"].combine_chunks(), self.partitions).astype(np.uint16)
        order = np.argsort(partition, kind="stable")
        batch = pa.record_batch([column.combine_chunks().take(order) for column in triples.columns], triples.schema)
        bounds = offsets_of(np.bincount(partition, minlength=self.partitions))
        with storage.create(storage.join(self.work, self.name)) as file, pa.ipc.new_file(file, batch.schema) as writer:
            for index in range(self.partitions):
                writer.write_batch(batch[bounds[index] : bounds[index + 1]])
        dropped["malformed"] = len(rejected)
        return {"file": self.chunk.source, "kept": len(batch), "dropped": dropped, "malformed": rejected[:1]}


@dataclass(frozen=True)
class GroupUnit:
    """Writes one partition's records."""

    partition: int
    parsed: tuple[str, ...]
    size: int
    work: str

    @property
    def name(self) -> str:
        return f"group-{self.partition:05d}"

    def run(self) -> Receipt:
        batches = [_read_batch(storage.join(self.work, name), self.partition) for name in self.parsed]
        records, counts = group_into_records(pa.Table.from_batches(batches))
        with storage.create(storage.join(self.work, self.name)) as file, pa.ipc.new_file(file, records.schema) as out:
            out.write_table(records)
        return counts._asdict()


def check_graph(settings: GraphSettings) -> None:
    """Find what can be found wrong without reading the graph."""
    if not settings.kg and not settings.store:
        raise InputError(
            "No graph was given.\nGive its files with --kg, or a store that is already built with --store."
        )
    for path in settings.kg:
        chunks.require_file(path, "--kg")


def load_graph(settings: GraphSettings, runner: Runner) -> Graph:
    """The store for these files: built if it is missing or stale, else reused."""
    check_graph(settings)
    if settings.store and not settings.kg:
        return Graph(settings.store, store.read_info(Path(settings.store)), reused=True)
    started = time.perf_counter()
    digests = [storage.sha256(path) for path in settings.kg]
    fingerprint = storage.fingerprint(RULES_VERSION, digests, settings.kg_filter)
    folder = settings.store or str(folders.cache_folder() / "stores" / fingerprint[:16])
    if info := _current(folder, fingerprint):
        return Graph(folder, info, reused=True)
    folders.check_owned(folder, "--store", lambda name: name == store.INFO_FILE or bool(store.DATA_FOLDER.match(name)))
    with folders.claim(folder) as work:
        if info := _current(folder, fingerprint):  # The job that we waited for built it.
            return Graph(folder, info, reused=True)
        parsed, dropped = _parse(settings, work, runner)
        size = sum(unit.size for unit in parsed) // parsed[0].partitions
        names = tuple(unit.name for unit in parsed)
        groups = [GroupUnit(partition, names, size, work) for partition in range(parsed[0].partitions)]
        receipts = run_stage("Grouping the graph", groups, work, runner)
        totals = {key: sum(receipt[key] for receipt in receipts) for key in receipts[0]}
        dropped["duplicate"] = totals["duplicates"]
        data = Path(work, "data")
        file_sizes = store.write_data(data, _records(groups, receipts), totals["trie_nodes"])
        info = store.StoreInfo(
            fingerprint=fingerprint,
            sources=[Path(path).name for path in settings.kg],
            filter=settings.kg_filter,
            triples=totals["triples"],
            entities=totals["entities"],
            names=totals["names"],
            dropped=dict(sorted((+dropped).items())),
            seconds=round(time.perf_counter() - started, 3),
            file_sizes=file_sizes,
        )
        store.publish(Path(folder), data, info)
    return Graph(folder, info, reused=False)


def _current(folder: str, fingerprint: str) -> store.StoreInfo | None:
    if not Path(folder, store.INFO_FILE).is_file():
        return None
    try:
        info = store.read_info(Path(folder))
    except NewerFormatError:
        raise
    except InputError as error:
        console.warn(f"{str(error).splitlines()[0]} Rebuilding the store.")
        return None
    return info if info.fingerprint == fingerprint else None


def _parse(settings: GraphSettings, work: str, runner: Runner) -> tuple[list[ParseUnit], Counter[str]]:
    pieces = {path: chunks.cut(path, work, CHUNK_BYTES) for path in settings.kg}
    for path in settings.kg:
        if not pieces[path]:
            raise InputError(f"{path} is empty.\nA graph file has subject<TAB>predicate<TAB>object on each line.")
    every = [chunk for path in settings.kg for chunk in pieces[path]]
    partitions = 1 + sum(chunk.size for chunk in every) // PARTITION_BYTES
    paper = settings.kg_filter == "paper"
    units = [ParseUnit(f"parse-{index:05d}", chunk, partitions, work, paper) for index, chunk in enumerate(every)]
    receipts = run_stage("Reading the graph", units, work, runner)
    for path in pieces:
        _check_file(path, [receipt for receipt in receipts if receipt["file"] == path])
    dropped = sum((Counter(receipt["dropped"]) for receipt in receipts), Counter[str]())
    if not any(receipt["kept"] for receipt in receipts):
        raise InputError(
            f"No triple of {console.some(settings.kg)} is usable ({describe_dropped(dropped) or 'all lines are blank'})."
            "\nA subject needs two characters and a letter; see also --kg-filter."
        )
    return units, dropped


def _check_file(path: str, receipts: list[Receipt]) -> None:
    malformed = sum(receipt["dropped"]["malformed"] for receipt in receipts)
    if not malformed:
        return
    lines = sum(receipt["kept"] + sum(receipt["dropped"].values()) for receipt in receipts)
    first = next(Rejected(*row) for receipt in receipts for row in receipt["malformed"])
    message = f"{malformed:,} of {lines:,} lines of {path} are not triples. The first is {first.describe()}"
    if malformed > lines / 2 and (malformed > 3 or malformed == lines):
        raise InputError(f"{message}\nA graph file is UTF-8, with subject<TAB>predicate<TAB>object on each line.")
    console.warn(message)


def describe_dropped(dropped: dict[str, int]) -> str:
    return ", ".join(f"{reason.replace('_', ' ')}: {count:,}" for reason, count in dropped.items())


def _read_batch(path: str, index: int) -> pa.RecordBatch:
    with storage.open_file(path) as file:
        return pa.ipc.open_file(file).get_batch(index)


def _records(groups: list[GroupUnit], receipts: list[Receipt]) -> Iterator[pa.RecordBatch]:
    with console.progress("Writing the store", sum(unit.size for unit in groups), "B") as bar:
        for unit, receipt in zip(groups, receipts, strict=True):
            if receipt["names"]:
                yield _read_batch(storage.join(unit.work, unit.name), 0)
            bar.update(unit.size)
