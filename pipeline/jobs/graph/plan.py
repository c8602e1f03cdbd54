"""A graph's files, and whether its store is stale. Nothing here writes."""

from dataclasses import asdict, fields, replace
from typing import Any, NamedTuple

from kg import store
from kg.errors import InputError
from kg.support.versioned_json import NewerFormatError
from pipeline.readers.formats import encodings
from pipeline.readers.paths import expand
from pipeline.settings import GraphSettings
from pipeline.storage import folders, fs, store_folder

# Raise this when the same files would give other triples or names, so that earlier stores count as stale.
RULES_VERSION = 3


class GraphPlan(NamedTuple):
    """`info` describes the store if it is up to date; else `stale` says why not."""

    settings: GraphSettings
    sources: dict[str, str]  # Each file's SHA-256.
    folder: str
    fingerprint: str
    info: store.StoreInfo | None
    stale: str = ""
    request: dict[str, Any] | None = None  # As `StoreInfo.request`.


def plan_graph(settings: GraphSettings) -> GraphPlan:
    """Find the store and whether it is up to date. Writes nothing."""
    if not settings.kg:
        if not settings.store:
            raise InputError("No graph was given.\nGive its files with --kg, or a store that is built with --store.")
        info = store_folder.read_checked(settings.store)
        return GraphPlan(settings, {}, settings.store, info.fingerprint, info)
    paths = expand(settings.kg, "--kg")
    alias_files = expand(settings.kg_aliases, "--kg-aliases")
    name_files = [path for path in expand(settings.kg_names, "--kg-names") if path not in paths]
    settings = replace(settings, kg_aliases=tuple(alias_files), kg_names=tuple(name_files))
    paths = [*paths, *alias_files, *name_files]
    if not any(encodings.needs_fallback(path, settings.reading.encoding) for path in paths):
        settings = replace(settings, encoding=None)  # It is for the datasets, and mustn't make the store stale.
    sources = {path: digest or "" for path, digest in zip(paths, fs.sha256_of_each(paths), strict=True)}
    rules = {
        name: value for name, value in asdict(settings).items() if name not in ("kg", "store", "kg_aliases") and value
    }
    rules |= {"kg_names": len(name_files)} if name_files else {}
    defaults = {field.name: field.default for field in fields(settings)}
    given = [name for name in rules if rules[name] != defaults[name]]
    request = {"files": list(sources.values()), "flags": rules, "given": given}
    fingerprint = fs.fingerprint(RULES_VERSION, request["files"], rules)
    folder = settings.store or str(folders.cache_folder() / "stores" / fingerprint[:16])
    folders.check_unread(folder, "--store", paths)
    plan = inspect_store(GraphPlan(settings, sources, folder, fingerprint, None, request=request))
    if not plan.info:
        store_folder.check_folder(folder)
    return plan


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
