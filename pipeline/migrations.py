"""From each earlier format of manifest.json to the next. No other file of this package knows of earlier formats."""

from kg.migrations import STORE
from kg.versioned_json import Fields, Migrations, migrate

# What the flags defaulted to while manifests did not say which were given. Today's defaults must not change this.
_DEFAULTS_OF_FORMAT_2 = {"max_length": 256, "facts_per_entity": 2, "select": "relevant", "max_rejected": 0.01}


def _injection_settings(settings: Fields) -> Fields:
    """Migrate the injection settings, which shards and runs both keep, and which were alike in formats 1 to 3."""
    settings["block_names"] = settings.pop("blocked_names")
    return {"prefer_predicates": [], "marks": False, "links": False} | settings


def _shards_2_to_3(manifest: Fields) -> Fields:
    flags = manifest["inputs"]["flags"]
    given = [name for name, value in flags.items() if value != _DEFAULTS_OF_FORMAT_2.get(name)]
    return manifest | {"given": given}


def _shards_3_to_4(manifest: Fields) -> Fields:
    graph = manifest["graph"]  # A copy of store.json, which has a format of its own.
    if graph is not None:
        version = graph.pop("format_version", 1)
        graph = migrate(graph, version, STORE)
    # These keys were added without a new format, so any earlier manifest may lack them.
    manifest["seconds"].setdefault("compiling", 0)
    for source in manifest["sources"]:
        for receipt in source["units"]:
            receipt.setdefault("first", None)
            receipt.setdefault("label_counts", [])
    return manifest | {"graph": graph, "settings": _injection_settings(manifest["settings"])}


def _injection_of_run_3_to_4(run: Fields) -> Fields:
    return run | {"injection": _injection_settings(run["injection"])}


SHARDS: Migrations = {2: _shards_2_to_3, 3: _shards_3_to_4}
# For `explain`, which reads only this part of a run.json.
INJECTION_OF_RUN: Migrations = {3: _injection_of_run_3_to_4}
