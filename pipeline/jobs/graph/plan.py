"""A graph's files, and whether its store is stale. Nothing here writes."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

from kg import store
from kg.errors import InputError
from kg.support.versioned_json import NewerFormatError
from pipeline.readers.formats import encodings
from pipeline.readers.graphs import files
from pipeline.readers.paths import expand
from pipeline.settings import GraphSettings
from pipeline.storage import folders, fs, store_folder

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
    if info.request and plan.request and fs.fingerprint(info.request["flags"]) != fs.fingerprint(plan.request["flags"]):
        return plan._replace(stale="the graph's settings changed")
    return plan._replace(stale="this release reads graphs differently")
