"""Building a graph's store.

A graph's files, and whether its store is stale. Nothing here writes.

What workers do to load a graph: parse and partition its triples, then group each partition into records.

Gathering the names of a graph's ids, and the senses of its namesakes, before any unit reads its triples.

Loading graph files into a store.

Units parse and filter the triples, and partition them by name. More units group one partition each into records. One
writer then appends the partitions to the store, so memory doesn't grow with the graph.
"""

import contextlib
import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg import aliases, kernels, marking, store
from kg.errors import InputError
from kg.filters import clean, filter_triples
from kg.predicates import ALIASES
from kg.ragged import offsets_of
from kg.records import group_into_records, partition_of
from kg.versioned_json import NewerFormatError
from pipeline.jobs.runner import Build, run_stage
from pipeline.readers import paths, tables
from pipeline.readers.formats import encodings
from pipeline.readers.graphs import checks, files, names
from pipeline.readers.graphs import files as graphs
from pipeline.readers.graphs.files import GraphFile
from pipeline.readers.graphs.name_files import Aliases, Names
from pipeline.readers.graphs.names import NameTables
from pipeline.readers.graphs.reader import Reader
from pipeline.readers.paths import expand
from pipeline.readers.tables import Chunk
from pipeline.settings import GraphSettings, Runner
from pipeline.storage import folders, fs, store_folder
from pipeline.support import console
from pipeline.worker import Receipt

# Raise this when the same files would give other triples or names, so that earlier stores count as stale.
RULES_VERSION = 4


class GraphPlan(NamedTuple):
    """`info` describes the store if it is up to date; else `stale` says why not."""

    settings: GraphSettings
    sources: dict[str, str]  # Each file's SHA-256.
    folder: str
    fingerprint: str
    info: store.StoreInfo | None
    stale: str = ""
    request: dict[str, Any] | None = None  # As `StoreInfo.request`.
    opened: dict[str, files.GraphFile] | None = None  # Unless the store was found without opening them.
    stamps: dict[str, object] | None = None  # Each file's, from before it was hashed.


def plan_graph(settings: GraphSettings) -> GraphPlan:
    """Find the store and whether it is up to date. Writes nothing."""
    if not settings.kg:
        if not settings.store:
            raise InputError("No graph was given.\nGive its files with --kg, or a store that is built with --store.")
        info = store_folder.read_checked(settings.store)
        return GraphPlan(settings, {}, settings.store, info.fingerprint, info)
    asked, paths = settings.given(), expand(settings.kg, "--kg")
    alias_files = expand(settings.kg_aliases, "--kg-aliases")
    name_files = [path for path in expand(settings.kg_names, "--kg-names") if path not in paths]
    settings = replace(settings, kg_aliases=tuple(alias_files), kg_names=tuple(name_files))
    paths = [*paths, *alias_files, *name_files]
    if not any(encodings.needs_fallback(path, settings.reading.encoding) for path in paths):
        settings = replace(settings, encoding=None)  # It is for the datasets, and mustn't make the store stale.
    stamps: dict[str, object] = {path: fs.stamp(path) for path in paths}
    sources = {path: digest or "" for path, digest in zip(paths, fs.sha256_of_each(paths), strict=True)}
    rules = {
        name: value for name, value in asdict(settings).items() if name not in ("kg", "store", "kg_aliases") and value
    }
    rules |= {"kg_names": len(name_files)} if name_files else {}
    given = [name for name in rules if name in asked]
    plan = _with_request(GraphPlan(settings, sources, "", "", None, stamps=stamps), rules, given)
    if not plan.info:
        # A bad file is refused before any write. And a list whose name is its type is another graph once it is renamed.
        plan = plan._replace(opened=(opened := open_files(plan)))
        if any(types := [file.reader.file_type for file in opened.values()]):
            plan = _with_request(plan, rules | {"file_types": types}, [*given, "file_types"])
    if not plan.info:
        store_folder.check_folder(plan.folder)
    return plan


def open_files(plan: GraphPlan) -> dict[str, files.GraphFile]:
    return {path: files.inspect(path, plan.settings) for path in plan.sources}


def _with_request(plan: GraphPlan, flags: dict[str, Any], given: list[str]) -> GraphPlan:
    request = {"files": list(plan.sources.values()), "flags": flags, "given": given}
    fingerprint = fs.fingerprint(RULES_VERSION, request["files"], flags)
    folder = plan.settings.store or str(folders.cache_folder() / "stores" / fingerprint[:16])
    folders.check_unread(folder, "--store", list(plan.sources))
    return inspect_store(plan._replace(folder=folder, fingerprint=fingerprint, request=request))


def inspect_store(plan: GraphPlan) -> GraphPlan:
    plan = plan._replace(info=None, stale="")
    if not fs.is_file(fs.join(plan.folder, store.INFO_FILE)):
        return plan._replace(stale="no store has been built for these files")
    try:
        info = store_folder.read_info(plan.folder)
        if info.fingerprint == plan.fingerprint:
            return plan._replace(info=store_folder.read_checked(plan.folder))
    except NewerFormatError:
        raise
    except InputError as error:
        return plan._replace(stale=str(error).splitlines()[0])
    if [source["sha256"] for source in info.sources] != list(plan.sources.values()):
        return plan._replace(stale="the graph's files changed")
    if (
        isinstance(info.request, dict)
        and plan.request
        and fs.fingerprint(info.request["flags"]) != fs.fingerprint(plan.request["flags"])
    ):
        return plan._replace(stale="the graph's settings changed")
    return plan._replace(stale="this release reads graphs differently")


@dataclass(frozen=True)
class ParseUnit:
    """Writes a chunk's triples as an Arrow file with one batch for each partition."""

    name: str
    path: str
    chunk: Chunk
    reader: Reader
    paper: bool
    alias_predicates: tuple[str, ...]
    partitions: int
    names: NameTables | None

    @property
    def size(self) -> int:
        return self.chunk.size

    def run(self) -> Receipt:
        records = self.reader.below_header(self.chunk.records())
        read = self.reader.read(records, self.names)
        facts, filtered = filter_triples(read.triples, self.paper)
        listed, unusable = aliases.pointers(*(clean(column.combine_chunks()) for column in read.aliases.columns))
        stated, unusable_stated = aliases.pointers_in(facts, self.alias_predicates)
        ids = aliases.rows(*(column.combine_chunks() for column in read.ids.columns))
        filtered.update(unusable_alias=unusable + unusable_stated, id_of_unusable_name=len(read.ids) - len(ids))
        if isinstance(self.reader, Aliases):
            filtered["needless_alias"] = len(read.aliases) - len(listed) - unusable
        triples = pa.concat_tables([facts, ids, stated, listed])
        partition = partition_of(triples["name"].combine_chunks(), self.partitions).astype(np.uint16)
        order = np.argsort(partition, kind="stable")
        batch = pa.record_batch([column.combine_chunks().take(order) for column in triples.columns], triples.schema)
        bounds = offsets_of(np.bincount(partition, minlength=self.partitions))
        return {
            "sha256": _write_batches(self.path, [batch[bounds[i] : bounds[i + 1]] for i in range(self.partitions)]),
            "rows": len(records) + len(records.rejected),
            "kept": len(facts) + len(ids),
            "dropped": {**read.dropped, **filtered, "malformed": len(read.malformed)},
            "examples": [row.describe() for row in read.malformed[:1]],
            "kinds": marking.commonest_kinds(facts),
            "first": checks.shown_facts(facts),
            "doubt": checks.misreading_warning(read.triples),
        }


@dataclass(frozen=True)
class GroupUnit:
    """Writes one partition's records."""

    name: str
    path: str
    partition: int
    parsed: tuple[str, ...]
    size: int

    def run(self) -> Receipt:
        records, counts = group_into_records(
            pa.Table.from_batches([read_batch(path, self.partition) for path in self.parsed])
        )
        return {"sha256": _write_batches(self.path, [records]), "counts": counts._asdict()}


def read_batch(path: str, index: int) -> pa.RecordBatch:
    with fs.open_file(path) as file:
        return pa.ipc.open_file(file).get_batch(index)


def _write_batches(path: str, batches: list[pa.RecordBatch]) -> str:
    with fs.create(path) as file, pa.ipc.new_file(sink := fs.HashingWriter(file), batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.digest.hexdigest()


def sampled_predicates(opened: dict[str, GraphFile]) -> list[str]:
    """Those at the start of each file of triples, as they are written."""
    return sorted(
        {
            record.cells[reader.columns[1]].strip()
            for table, layout, reader in opened.values()
            if layout in ("triples", "rdf", "conceptnet")
            for record in table.sample
            if len(record.cells) >= reader.width and record.line > reader.header_line
        }
    )


class GatheredNames(NamedTuple):
    tables: names.NameTables | None  # None if no file names anything.
    senses: str  # As `Reader.senses`.
    file_of_predicates: str | None  # A file of --kg-names that names the predicates, and so no entity.


def gather_names(opened: dict[str, GraphFile], chunks: dict[str, list[Chunk]], work: str) -> GatheredNames:
    given_first = sorted(opened, key=lambda path: not isinstance(opened[path].reader, Names))
    named = {path: opened[path].reader.names_in(chunks[path]) for path in given_first}
    tables, file_of_predicates = _tables(opened, named, work)
    about_entities = [path for path in given_first if path != file_of_predicates]
    senses = names.senses_of(opened[path].reader.listings_in(chunks[path], named[path]) for path in about_entities)
    return GatheredNames(tables, "" if senses is None else names.write(work, [senses]), file_of_predicates)


def _tables(
    opened: dict[str, GraphFile], named: dict[str, list[pa.Table]], work: str
) -> tuple[names.NameTables | None, str | None]:
    found = {path: pa.concat_tables(tables) for path, tables in named.items() if sum(map(len, tables))}
    if not found:
        return None, None
    # Of several tables, the smallest that knows most of the predicates. Its ids may be the entities' numbers too.
    wanted = pa.array(sampled_predicates(opened), pa.string())
    fitting = [path for path in found if 2 * pc.is_in(wanted, found[path]["id"]).true_count > len(wanted)]
    if len(found) == 1 or not fitting:
        return names.NameTables(names.write(work, list(found.values())), ""), None
    of_predicates = found.pop(path := min(fitting, key=lambda path: len(found[path])))
    tables = names.NameTables(names.write(work, [*found.values(), of_predicates]), names.write(work, [of_predicates]))
    return tables, path if isinstance(opened[path].reader, Names) else None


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
            request=plan.request or {},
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
        path: tables.cut(file.table, work, CHUNK_BYTES, runner.needs_copy(path, work)) for path, file in opened.items()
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
