"""Loading graph files into a store, unless one that is up to date is there.

Units parse and filter the triples, and partition them by name. More units group one partition each into records. One
writer then appends the partitions to the store, so memory doesn't grow with the graph.
"""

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
from kg.filters import clean, filter_triples, names_of
from kg.predicates import ALIASES
from kg.ragged import offsets_of
from kg.records import group_into_records, partition_of
from kg.versioned_json import NewerFormatError
from pipeline.jobs.runner import Build, run_stage
from pipeline.readers import paths, tables
from pipeline.readers.formats import encodings
from pipeline.readers.graphs import files, misreadings, names
from pipeline.readers.graphs.files import GraphFile
from pipeline.readers.graphs.name_files import Aliases, Names, in_order
from pipeline.readers.graphs.names import NameTables
from pipeline.readers.graphs.reader import Reader
from pipeline.readers.tables import Chunk
from pipeline.settings import GraphSettings, RunnerSettings
from pipeline.storage import folders, fs, store_folder
from pipeline.support import console
from pipeline.worker import Receipt

# Raise this when the same files would give other triples or names, so that earlier stores count as stale.
RULES_VERSION = 5

CHUNK_BYTES = 8 << 20
PARTITION_BYTES = 16 << 20
_BYTES_PER_WORKER = 128 << 20


class GraphPlan(NamedTuple):
    """A graph's files and its store. `info` describes the store if it is up to date; else `stale` says why not."""

    settings: GraphSettings
    sources: dict[str, str]  # Each file's SHA-256, by its path.
    folder: str
    fingerprint: str
    info: store.StoreInfo | None
    stale: str = ""
    request: dict[str, Any] | None = None  # What `StoreInfo.request` will hold.
    opened: dict[str, GraphFile] | None = None  # None if the store was found without opening the files.
    stamps: dict[str, object] | None = None  # Each file's size and time, from before it was hashed.


def plan_graph(settings: GraphSettings) -> GraphPlan:
    """Find the store and whether it is up to date. Writes nothing."""
    if not settings.kg:
        if not settings.store:
            raise InputError("No graph was given.\nGive its files with --kg, or a store that is built with --store.")
        info = store_folder.read_checked(settings.store)
        return GraphPlan(settings, {}, settings.store, info.fingerprint, info)
    asked = settings.given()
    settings, all_files = _with_files_found(settings)
    stamps: dict[str, object] = {path: fs.stamp(path) for path in all_files}
    digests = fs.sha256_of_each(all_files)
    sources = {path: digest or "" for path, digest in zip(all_files, digests, strict=True)}
    flags = _flags_of(settings)
    given = [name for name in flags if name in asked]
    plan = GraphPlan(settings, sources, folder="", fingerprint="", info=None, stamps=stamps)
    plan = _with_request(plan, flags, given)
    if plan.info:
        return plan

    opened = _open_files(plan)  # A bad file is refused here, before any write.
    plan = plan._replace(opened=opened)
    # A list whose name is its type is another graph once it is renamed.
    file_types = [file.reader.file_type for file in opened.values()]
    if any(file_types):
        plan = _with_request(plan, flags | {"file_types": file_types}, [*given, "file_types"])
    if not plan.info:
        store_folder.check_folder(plan.folder)
    return plan


def _with_files_found(settings: GraphSettings) -> tuple[GraphSettings, list[str]]:
    """The settings with the files of aliases and of names spelt out, and all of the graph's files."""
    graph_files = paths.expand(settings.kg, "--kg")
    alias_files = paths.expand(settings.kg_aliases, "--kg-aliases")
    name_files = [path for path in paths.expand(settings.kg_names, "--kg-names") if path not in graph_files]
    settings = replace(settings, kg_aliases=tuple(alias_files), kg_names=tuple(name_files))
    all_files = [*graph_files, *alias_files, *name_files]
    if not any(encodings.needs_fallback(path, settings.reading.encoding) for path in all_files):
        settings = replace(settings, encoding=None)  # It is for the datasets, and mustn't make the store stale.
    return settings, all_files


def _flags_of(settings: GraphSettings) -> dict[str, Any]:
    """The settings that decide the store. No path is among them, since a file is known by its hash."""
    flags = {}
    for name, value in asdict(settings).items():
        if value and name not in ("kg", "store", "kg_aliases"):
            flags[name] = value
    if settings.kg_names:
        flags["kg_names"] = len(settings.kg_names)
    return flags


def _open_files(plan: GraphPlan) -> dict[str, GraphFile]:
    return {path: files.inspect_graph(path, plan.settings) for path in plan.sources}


def _with_request(plan: GraphPlan, flags: dict[str, Any], given: list[str]) -> GraphPlan:
    """The plan for reading its files with these flags, which decide its fingerprint and so its place in the cache."""
    request = {"files": list(plan.sources.values()), "flags": flags, "given": given}
    fingerprint = fs.fingerprint(RULES_VERSION, request["files"], flags)
    folder = plan.settings.store or str(folders.cache_folder() / "stores" / fingerprint[:16])
    folders.check_unread(folder, "--store", list(plan.sources))
    plan = plan._replace(folder=folder, fingerprint=fingerprint, request=request)
    return _with_store_inspected(plan)


def _with_store_inspected(plan: GraphPlan) -> GraphPlan:
    """The plan with its `info` and `stale` as the store is now."""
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
    return plan._replace(stale=_why_stale(info, plan))


def _why_stale(info: store.StoreInfo, plan: GraphPlan) -> str:
    if [source["sha256"] for source in info.sources] != list(plan.sources.values()):
        return "the graph's files changed"
    if isinstance(info.request, dict) and plan.request:
        stored_flags = fs.fingerprint(info.request["flags"])
        if stored_flags != fs.fingerprint(plan.request["flags"]):
            return "the graph's settings changed"
    return "this release reads graphs differently"


class Graph(NamedTuple):
    """A store that is up to date."""

    folder: str
    info: store.StoreInfo
    reused: bool
    compiling: float = 0.0  # The seconds that this job spent on compiling kernels to build it.


def load_graph(plan: GraphPlan, runner: RunnerSettings) -> Graph:
    """The store for the plan's files: built if it is missing or stale, else reused."""
    if plan.info and not (plan.sources and store_folder.leftovers(plan.folder)):
        return Graph(plan.folder, plan.info, reused=True)
    stopwatch = kernels.Stopwatch()
    build = _StoreBuild(plan, runner)
    info = build.up_to_date()
    return Graph(plan.folder, info, reused=bool(build.plan.info), compiling=stopwatch.compiling())


class _StoreBuild(Build[store.StoreInfo]):
    def __init__(self, plan: GraphPlan, runner: RunnerSettings) -> None:
        super().__init__(plan.folder, runner)
        self.plan = plan
        # The store's data is written on this machine, also where it is then published elsewhere.
        self._scratch = Path(self.work)
        if fs.is_remote(self.work):
            self._scratch = folders.cache_folder() / "building" / fs.fingerprint(self.work)[:16]
        if runner.is_local:
            self.work = str(self._scratch)

    def up_to_date(self) -> store.StoreInfo:
        if not fs.is_remote(self.folder):
            return super().up_to_date()
        with folders.in_use(self._scratch):
            return super().up_to_date()

    def inspect(self) -> store.StoreInfo | None:
        self.plan = _with_store_inspected(self.plan)
        if "damaged" in self.plan.stale:
            console.warn(f"{self.plan.stale} Rebuilding the store.")
        return self.plan.info

    def run(self) -> store.StoreInfo:
        stopwatch = kernels.Stopwatch()
        plan = self.plan
        opened = plan.opened or _open_files(plan)
        parse_units = _parse_units(opened, plan.settings, self.work, self.runner)
        for path, stamp in (plan.stamps or {}).items():
            if fs.stamp(path) != stamp:
                raise paths.changed_error(path)
        parse_receipts = run_stage("Reading the graph", parse_units, self.work, self.runner, _BYTES_PER_WORKER)
        receipts_by_file: dict[str, list[Receipt]] = {path: [] for path in opened}
        for unit, receipt in zip(parse_units, parse_receipts, strict=True):
            receipts_by_file[unit.chunk.source].append(receipt)
        dropped = _checked_drops(receipts_by_file, plan.settings.kg_names)

        group_units, group_receipts = self._group(parse_units)
        totals = _add_up(group_receipts, "counts")
        if totals["duplicates"]:
            dropped["duplicate"] = totals["duplicates"]

        data = self._scratch / "data"
        fs.remove(str(data))
        store.write_data(data, _records(group_units), totals["trie_nodes"])

        sources = []
        for path, digest in plan.sources.items():
            receipts = receipts_by_file[path]
            source = {
                "name": posixpath.basename(path),
                "sha256": digest,
                "detected": opened[path].describe(),
                "first": _first_fact(receipts),
                "doubt": _misreading_warning(receipts),
            }
            sources.append(source)
        kinds_by_file = [_add_up(receipts, "kinds") for receipts in receipts_by_file.values()]
        all_receipts = parse_receipts + group_receipts
        resumed_seconds = sum(receipt["seconds"] for receipt in all_receipts if receipt.get("resumed"))
        return store.StoreInfo(
            fingerprint=plan.fingerprint,
            sources=sources,
            filter=plan.settings.kg_filter,
            triples=totals["triples"],
            entities=totals["entities"],
            names=totals["names"],
            aliases=totals["aliases"],
            ids=totals["ids"],
            dropped=dict(sorted(dropped.items())),
            files=store_folder.describe_files(data),
            seconds=round(stopwatch.working() + resumed_seconds, 3),
            request=plan.request or {},
            kinds=marking.kinds_to_keep(kinds_by_file),
        )

    def commit(self, record: store.StoreInfo) -> None:
        store_folder.publish(self.folder, self._scratch / "data", record)

    def tidy(self) -> None:
        for path in (str(self._scratch), *store_folder.leftovers(self.folder)):
            fs.remove(path)

    def _group(self, parse_units: list["_ParseUnit"]) -> tuple[list["_GroupUnit"], list[Receipt]]:
        """Run the stage that groups each partition. Returns its units and their receipts."""
        work = self.work
        runner = self.runner
        if fs.is_remote(work):
            # Each partition reads a part of every file, which would be a request each. So this machine does it.
            work = str(self._scratch)
            runner = RunnerSettings()
            for unit in parse_units:
                fs.copy(unit.path, fs.join(work, unit.name))
        units = _group_units(parse_units, work)
        return units, run_stage("Grouping the graph", units, work, runner, _BYTES_PER_WORKER)


@dataclass(frozen=True)
class _ParseUnit:
    """Writes a chunk's triples as an Arrow file with one batch for each partition."""

    name: str
    path: str
    chunk: Chunk
    reader: Reader
    paper_filter: bool
    alias_predicates: tuple[str, ...]
    partitions: int
    name_tables: NameTables | None

    @property
    def size(self) -> int:
        return self.chunk.size

    def run(self) -> Receipt:
        records = self.reader.below_header(self.chunk.records())
        read = self.reader.read(records, self.name_tables)
        facts, filtered = filter_triples(read.triples, self.paper_filter)
        alias_columns = [clean(column.combine_chunks()) for column in read.aliases.columns]
        listed_aliases, unusable_listed = aliases.pointers(*alias_columns)
        stated_aliases, unusable_stated = aliases.pointers_in(facts, self.alias_predicates)
        id_columns = [column.combine_chunks() for column in read.ids.columns]
        ids = aliases.id_rows(*id_columns)
        filtered.update(unusable_alias=unusable_listed + unusable_stated, id_of_unusable_name=len(read.ids) - len(ids))
        if isinstance(self.reader, Aliases):
            filtered["needless_alias"] = len(read.aliases) - len(listed_aliases) - unusable_listed
        triples = pa.concat_tables([facts, ids, stated_aliases, listed_aliases])
        return {
            "sha256": _write_batches(self.path, _partitioned(triples, self.partitions)),
            "rows": len(records) + len(records.rejected),
            "kept": len(facts) + len(ids),
            "dropped": {**read.dropped, **filtered, "malformed": len(read.malformed)},
            "examples": [row.describe() for row in read.malformed[:1]],
            "kinds": marking.commonest_kinds(facts),
            "first": misreadings.first_triple(facts),
            "doubt": misreadings.misreading_warning(read.triples),
        }


def _partitioned(triples: pa.Table, partitions: int) -> list[pa.RecordBatch]:
    """A batch for each partition, with its triples in their order."""
    row_partitions = partition_of(triples["name"].combine_chunks(), partitions).astype(np.uint16)
    order = np.argsort(row_partitions, kind="stable")
    columns = [column.combine_chunks().take(order) for column in triples.columns]
    batch = pa.record_batch(columns, triples.schema)
    bounds = offsets_of(np.bincount(row_partitions, minlength=partitions))
    return [batch[bounds[partition] : bounds[partition + 1]] for partition in range(partitions)]


def _parse_units(
    opened: dict[str, GraphFile], settings: GraphSettings, work: str, runner: RunnerSettings
) -> list[_ParseUnit]:
    chunks = {}
    for path, file in opened.items():
        chunks[path] = tables.cut(file.table, work, CHUNK_BYTES, runner.needs_copy(path, work))
    name_tables, senses, file_of_predicates = gather_names(opened, chunks, work)
    to_parse = {path: file for path, file in opened.items() if path != file_of_predicates}
    total_bytes = sum(chunk.size for path in to_parse for chunk in chunks[path])
    partitions = 1 + total_bytes // PARTITION_BYTES
    predicates: tuple[str, ...] = ()
    if settings.kg_names:
        predicates = tuple(name for name in _sampled_predicates(opened) if not name.isdecimal())
    paper_filter = settings.kg_filter == "paper"

    def names_of_graph() -> Iterator[pa.Array]:
        for path, file in to_parse.items():
            for chunk in () if isinstance(file.reader, Aliases) else chunks[path]:
                read = file.reader.read(file.reader.below_header(chunk.records()), name_tables)
                subjects = pa.chunked_array(read.triples["subject"].chunks + read.ids["entity"].chunks, pa.string())
                distinct = clean(subjects.unique())
                yield pa.concat_arrays([distinct, names_of(distinct)])

    units: list[_ParseUnit] = []
    for path, file in to_parse.items():
        if isinstance(file.reader, Aliases):
            file = opened[path] = file._replace(reader=in_order(file.reader, file.table, names_of_graph()))
        reader = replace(file.reader, senses=senses)
        if isinstance(reader, Names):
            reader = replace(reader, predicates=predicates)
        alias_predicates = settings.alias_predicates or _usual_alias_predicates(file.layout)
        rules = (paper_filter, alias_predicates, partitions, name_tables)
        for chunk in chunks[path]:
            fingerprint = fs.fingerprint(RULES_VERSION, chunk.identity(), repr(reader), rules)
            name = f"parse-{len(units):05d}-{fingerprint[:16]}"
            units.append(_ParseUnit(name, fs.join(work, name), chunk, reader, *rules))
    return units


def _usual_alias_predicates(layout: str) -> tuple[str, ...]:
    if layout == "conceptnet":  # Its synonyms are other words with a like meaning, often in another language.
        return tuple(name for name in ALIASES if name != "synonym")
    return tuple(ALIASES)


class GatheredNames(NamedTuple):
    tables: NameTables | None  # None if no file names anything.
    senses: str  # What `Reader.senses` is to hold.
    file_of_predicates: str | None  # A file of --kg-names that names the predicates, and so no entity.


def gather_names(opened: dict[str, GraphFile], chunks: dict[str, list[Chunk]], work: str) -> GatheredNames:
    """Write the names of the graph's ids, and the senses of its namesakes, which units need to read its triples."""
    name_files_first = sorted(opened, key=lambda path: not isinstance(opened[path].reader, Names))
    names_by_file = {path: opened[path].reader.names_in(chunks[path]) for path in name_files_first}
    name_tables, file_of_predicates = _write_name_tables(opened, names_by_file, work)
    about_entities = [path for path in name_files_first if path != file_of_predicates]
    listings = (opened[path].reader.listings_in(chunks[path], names_by_file[path]) for path in about_entities)
    senses = names.senses_of(listings)
    senses_path = ""
    if senses is not None:
        senses_path = names.write_names(work, [senses])
    return GatheredNames(name_tables, senses_path, file_of_predicates)


def _write_name_tables(
    opened: dict[str, GraphFile], names_by_file: dict[str, list[pa.Table]], work: str
) -> tuple[NameTables | None, str | None]:
    """Returns the tables, and the file of --kg-names that names the predicates, if one does."""
    table_by_file = {path: pa.concat_tables(pieces) for path, pieces in names_by_file.items() if any(map(len, pieces))}
    if not table_by_file:
        return None, None
    predicates = pa.array(_sampled_predicates(opened), pa.string())
    naming_most_predicates = []
    for path, table in table_by_file.items():
        named = pc.is_in(predicates, table["id"]).true_count
        if 2 * named > len(predicates):
            naming_most_predicates.append(path)
    if len(table_by_file) == 1 or not naming_most_predicates:
        all_names = names.write_names(work, list(table_by_file.values()))
        return NameTables(all_names, ""), None

    # The smallest is the predicates' own table. It is kept apart, since its ids may be the entities' numbers too.
    path = min(naming_most_predicates, key=lambda path: len(table_by_file[path]))
    predicate_table = table_by_file.pop(path)
    all_names = names.write_names(work, [*table_by_file.values(), predicate_table])
    name_tables = NameTables(all_names, names.write_names(work, [predicate_table]))
    if isinstance(opened[path].reader, Names):
        return name_tables, path
    return name_tables, None


def _sampled_predicates(opened: dict[str, GraphFile]) -> list[str]:
    """The predicates at the start of each file of triples, as they are written."""
    predicates = set()
    for table, layout, reader in opened.values():
        if layout not in ("triples", "rdf", "conceptnet"):
            continue
        for record in table.sample:
            if len(record.cells) >= reader.width and record.line > reader.header_line:
                predicates.add(record.cells[reader.columns[1]].strip())
    return sorted(predicates)


@dataclass(frozen=True)
class _GroupUnit:
    """Writes one partition's records."""

    name: str
    path: str
    partition: int
    parsed_files: tuple[str, ...]
    size: int

    def run(self) -> Receipt:
        triples = pa.Table.from_batches([_read_batch(path, self.partition) for path in self.parsed_files])
        records, counts = group_into_records(triples)
        return {"sha256": _write_batches(self.path, [records]), "counts": counts._asdict()}


def _group_units(parse_units: list[_ParseUnit], work: str) -> list[_GroupUnit]:
    """A unit for each partition of the files that the `parse_units` wrote, which are now in `work`."""
    parsed_files = tuple(fs.join(work, unit.name) for unit in parse_units)
    fingerprint = fs.fingerprint(parsed_files)[:16]
    partitions = parse_units[0].partitions
    size = sum(unit.size for unit in parse_units) // partitions
    units = []
    for partition in range(partitions):
        name = f"group-{partition:05d}-{fingerprint}"
        units.append(_GroupUnit(name, fs.join(work, name), partition, parsed_files, size))
    return units


def _records(group_units: list[_GroupUnit]) -> Iterator[pa.RecordBatch]:
    with console.progress("Writing the store", sum(unit.size for unit in group_units), "B") as bar:
        for unit in group_units:
            batch = _read_batch(unit.path, 0)
            if len(batch):
                yield batch
            bar.update(unit.size)


def _write_batches(path: str, batches: list[pa.RecordBatch]) -> str:
    """Write an Arrow file, and return its SHA-256."""
    with fs.create(path) as file:
        sink = fs.HashingWriter(file)
        with pa.ipc.new_file(sink, batches[0].schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
    return sink.digest.hexdigest()


def _read_batch(path: str, index: int) -> pa.RecordBatch:
    with fs.open_file(path) as file:
        return pa.ipc.open_file(file).get_batch(index)


def _add_up(receipts: list[Receipt], key: str) -> Counter[str]:
    """The sum of the counts that each receipt has under `key`. A count of zero is left out."""
    return sum((Counter(receipt[key]) for receipt in receipts), Counter[str]())


def _first_fact(receipts: list[Receipt]) -> str:
    return next((receipt["first"] for receipt in receipts if receipt["first"]), "")


def _misreading_warning(receipts: list[Receipt]) -> str:
    """What seems wrong with a file's triples, if most of its units found something."""
    warnings = [receipt["doubt"] for receipt in receipts if receipt["doubt"]]
    if 2 * len(warnings) > len(receipts):
        return warnings[0]
    return ""


def _checked_drops(receipts_by_file: dict[str, list[Receipt]], name_files: tuple[str, ...]) -> Counter[str]:
    """The triples dropped, by reason. Refuses a file that is mostly malformed, and a graph with nothing left."""
    all_dropped = Counter[str]()
    kept = 0
    for path, receipts in receipts_by_file.items():
        dropped = _add_up(receipts, "dropped")
        all_dropped += dropped
        if dropped["malformed"]:
            _report_malformed(path, receipts, dropped["malformed"], is_name_file=path in name_files)
        if path not in name_files:
            kept += sum(receipt["kept"] for receipt in receipts)
    if not kept:
        raise _nothing_usable(receipts_by_file, all_dropped)
    return all_dropped


def _report_malformed(path: str, receipts: list[Receipt], malformed: int, is_name_file: bool) -> None:
    """Warn of a file's malformed rows, or refuse a file of triples that has mostly such rows."""
    first = next(example for receipt in receipts for example in receipt["examples"])
    if is_name_file:
        console.warn(f"{malformed:,} rows of {path} can't be read. The first is {first}")
        return
    rows = sum(receipt["rows"] for receipt in receipts)
    message = f"{malformed:,} of {rows:,} rows of {path} are not triples. The first is {first}"
    if malformed > rows / 2 and (malformed > 3 or malformed == rows):
        raise InputError(
            f"{message}\nEach row needs a subject, a predicate and an object. "
            "See --kg-separator, --kg-columns and --encoding."
        )
    console.warn(message)


def _nothing_usable(receipts_by_file: dict[str, list[Receipt]], dropped: Counter[str]) -> InputError:
    advice = "A subject needs two characters and a letter. See --kg-filter, --kg-columns and --kg-language."
    for receipts in receipts_by_file.values():
        warning = _misreading_warning(receipts)
        if warning:
            advice = f"Its {warning}"
            break
    listed = console.listed_paths(list(receipts_by_file))
    why = describe_dropped(dropped) or "there is none"
    return InputError(f"No triple of {listed} is usable ({why}).\n{advice}")


def describe_dropped(dropped: dict[str, int]) -> str:
    return ", ".join(f"{reason.replace('_', ' ')}: {count:,}" for reason, count in dropped.items())
