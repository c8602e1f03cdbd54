"""Loading graph files into a store.

Units parse and filter the triples, and partition them by name. More units group one partition each into records. One
writer then appends the partitions to the store, so memory doesn't grow with the graph.
"""

import contextlib
import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from kg import marking, store
from kg.errors import InputError
from kg.predicates import ALIASES
from kg.support import console, kernels
from pipeline.jobs.build import Build
from pipeline.jobs.graph.naming import gather_names, sampled_predicates
from pipeline.jobs.graph.plan import RULES_VERSION, GraphPlan, inspect_store, open_files
from pipeline.jobs.graph.units import GroupUnit, ParseUnit, read_batch
from pipeline.jobs.stage import run_stage
from pipeline.readers import chunks, paths
from pipeline.readers.graphs import files as graphs
from pipeline.readers.graphs.name_files import Names
from pipeline.settings import GraphSettings, Runner
from pipeline.storage import folders, fs, store_folder
from pipeline.worker import Receipt

CHUNK_BYTES = 8 << 20
PARTITION_BYTES = 16 << 20
_BYTES_PER_WORKER = 128 << 20


class Graph(NamedTuple):
    folder: str
    info: store.StoreInfo
    reused: bool
    compiling: float = 0.0  # Seconds.


def load_graph(plan: GraphPlan, runner: Runner) -> Graph:
    """The store for the plan's files: built if it is missing or stale, else reused."""
    if plan.info and not (plan.sources and store_folder.leftovers(plan.folder)):
        return Graph(plan.folder, plan.info, reused=True)
    build, compiled = StoreBuild(plan, runner), kernels.seconds_compiling()
    return Graph(plan.folder, build.up_to_date(), bool(build.plan.info), kernels.seconds_compiling() - compiled)


def describe_dropped(dropped: dict[str, int]) -> str:
    return ", ".join(f"{reason.replace('_', ' ')}: {count:,}" for reason, count in dropped.items())


class StoreBuild(Build[store.StoreInfo]):
    def __init__(self, plan: GraphPlan, runner: Runner) -> None:
        super().__init__(plan.folder, runner)
        self.plan = plan
        local = folders.cache_folder() / "building" / fs.fingerprint(self.work)[:16]
        self._scratch = local if fs.is_remote(self.work) else Path(self.work)
        if runner.is_local:
            self.work = str(self._scratch)

    def up_to_date(self) -> store.StoreInfo:
        with folders.in_use(self._scratch) if fs.is_remote(self.folder) else contextlib.nullcontext():
            return super().up_to_date()

    def inspect(self) -> store.StoreInfo | None:
        self.plan = inspect_store(self.plan)
        if "damaged" in self.plan.stale:
            console.warn(f"{self.plan.stale} Rebuilding the store.")
        return self.plan.info

    def run(self) -> store.StoreInfo:
        started, plan, opened = kernels.clock(), self.plan, self.plan.opened or open_files(self.plan)
        parsed = _parse_units(opened, plan.settings, self.work, self.runner)
        for path, stamp in (plan.stamps or {}).items():
            if fs.stamp(path) != stamp:
                raise paths.changed(path)
        parse_receipts = run_stage("Reading the graph", parsed, self.work, self.runner, _BYTES_PER_WORKER)
        by_file: dict[str, list[Receipt]] = {path: [] for path in opened}
        for unit, receipt in zip(parsed, parse_receipts, strict=True):
            by_file[unit.chunk.source].append(receipt)
        dropped = _account(by_file, plan.settings.kg_names)

        work, runner = self.work, self.runner
        if fs.is_remote(work):  # Each partition reads a part of every file, which would be a request each.
            work, runner, remote = str(self._scratch), Runner(), parsed
            parsed = [replace(unit, path=fs.join(work, unit.name)) for unit in remote]
            for source, target in zip(remote, parsed, strict=True):
                fs.copy(source.path, target.path)
        groups = _group_units(parsed, work)
        group_receipts = run_stage("Grouping the graph", groups, work, runner, _BYTES_PER_WORKER)
        totals = sum((Counter(receipt["counts"]) for receipt in group_receipts), Counter[str]())
        dropped["duplicate"] = totals["duplicates"]

        fs.remove(str(data := self._scratch / "data"))
        store.write_data(data, _records(groups), totals["trie_nodes"])
        resumed = sum(receipt["seconds"] for receipt in parse_receipts + group_receipts if receipt.get("resumed"))
        return store.StoreInfo(
            fingerprint=plan.fingerprint,
            sources=[
                {"name": posixpath.basename(path), "sha256": digest, "detected": opened[path].describe()}
                | _as_read(by_file[path])
                for path, digest in plan.sources.items()
            ],
            filter=plan.settings.kg_filter,
            triples=totals["triples"],
            entities=totals["entities"],
            names=totals["names"],
            aliases=totals["aliases"],
            ids=totals["ids"],
            dropped=dict(sorted((+dropped).items())),
            files=store_folder.describe_files(data),
            seconds=round(kernels.clock() - started + resumed, 3),
            request=plan.request,
            kinds=_kinds_of_files(by_file),
        )

    def commit(self, record: store.StoreInfo) -> None:
        store_folder.publish(self.folder, self._scratch / "data", record)

    def tidy(self) -> None:
        for path in (str(self._scratch), *store_folder.leftovers(self.folder)):
            fs.remove(path)


def _parse_units(
    opened: dict[str, graphs.GraphFile], settings: GraphSettings, work: str, runner: Runner
) -> list[ParseUnit]:
    cut = {
        path: chunks.cut(file.table, work, CHUNK_BYTES, runner.needs_copy(path, work)) for path, file in opened.items()
    }
    names, senses, of_predicates = gather_names(opened, cut, work)
    read = {path: file for path, file in opened.items() if path != of_predicates}
    partitions = 1 + sum(chunk.size for path in read for chunk in cut[path]) // PARTITION_BYTES
    predicates = tuple(name for name in sampled_predicates(opened) if not name.isdecimal()) if settings.kg_names else ()
    units = []
    for index, (chunk, (_, layout, reader)) in enumerate((chunk, read[path]) for path in read for chunk in cut[path]):
        reader = replace(reader, senses=senses)
        if isinstance(reader, Names):
            reader = replace(reader, predicates=predicates)
        # ConceptNet's synonyms are other words with a like meaning, often in another language.
        usual = tuple(name for name in ALIASES if (layout, name) != ("conceptnet", "synonym"))
        rules = (settings.kg_filter == "paper", settings.alias_predicates or usual, partitions, names)
        fingerprint = fs.fingerprint(RULES_VERSION, chunk.identity(), repr(reader), rules)
        name = f"parse-{index:05d}-{fingerprint[:16]}"
        units.append(ParseUnit(name, fs.join(work, name), chunk, reader, *rules))
    return units


def _group_units(parsed: list[ParseUnit], work: str) -> list[GroupUnit]:
    files, partitions = tuple(unit.path for unit in parsed), parsed[0].partitions
    fingerprint, size = fs.fingerprint(files)[:16], sum(unit.size for unit in parsed) // partitions
    names = (f"group-{partition:05d}-{fingerprint}" for partition in range(partitions))
    return [GroupUnit(name, fs.join(work, name), partition, files, size) for partition, name in enumerate(names)]


def _as_read(receipts: list[Receipt]) -> dict[str, str]:
    """A file's first triple, and what is wrong with most of them, if anything is."""
    doubts = [receipt["doubt"] for receipt in receipts if receipt["doubt"]]
    first = next((receipt["first"] for receipt in receipts if receipt["first"]), "")
    return {"first": first, "doubt": doubts[0] if 2 * len(doubts) > len(receipts) else ""}


def _kinds_of_files(receipts: dict[str, list[Receipt]]) -> list[str]:
    by_file = [sum((Counter(receipt["kinds"]) for receipt in of_file), Counter[str]()) for of_file in receipts.values()]
    return marking.kinds_to_keep(by_file)


def _account(receipts: dict[str, list[Receipt]], tables_of_names: tuple[str, ...]) -> Counter[str]:
    """The triples dropped, by reason. Refuses a file that is mostly malformed, and a graph with nothing left."""
    total = Counter[str]()
    for path, of_file in receipts.items():
        dropped = sum((Counter(receipt["dropped"]) for receipt in of_file), Counter[str]())
        total += dropped
        if malformed := dropped["malformed"]:
            rows = sum(receipt["rows"] for receipt in of_file)
            first = next(example for receipt in of_file for example in receipt["examples"])
            message = f"{malformed:,} of {rows:,} rows of {path} are not triples. The first is {first}"
            if path in tables_of_names:
                message = f"{malformed:,} rows of {path} can't be read. The first is {first}"
            elif malformed > rows / 2 and (malformed > 3 or malformed == rows):
                raise InputError(
                    f"{message}\nEach row needs a subject, a predicate and an object. "
                    "See --kg-separator, --kg-columns and --encoding."
                )
            console.warn(message)
    if not any(receipt["kept"] for path in receipts.keys() - tables_of_names for receipt in receipts[path]):
        as_read = map(_as_read, receipts.values())
        usual = "A subject needs two characters and a letter. See --kg-filter, --kg-columns and --kg-language."
        advice = next((f"Its {file['doubt']}" for file in as_read if file["doubt"]), usual)
        listed, why = console.listed_paths(list(receipts)), describe_dropped(total) or "there is none"
        raise InputError(f"No triple of {listed} is usable ({why}).\n{advice}")
    return total


def _records(groups: list[GroupUnit]) -> Iterator[pa.RecordBatch]:
    with console.progress("Writing the store", sum(unit.size for unit in groups), "B") as bar:
        for unit in groups:
            if len(batch := read_batch(unit.path, 0)):
                yield batch
            bar.update(unit.size)
