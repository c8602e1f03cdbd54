"""From each earlier format of a run's files to the next. No other file of this package knows of earlier formats.

The values here are those that earlier runs were trained with, so they must not follow a change to a default.
"""

from typing import Any

from kg.versioned_json import Fields, Migrations
from pipeline.migrations import INJECTION_OF_RUN
from pipeline.storage import fs

_SETTINGS_ADDED_IN_FORMAT_2 = {
    "recipe": "paper",
    "steps_per_epoch": None,
    "head_learning_rate": None,
    "view_learning_rate": 2e-4,
    "freeze_embeddings": False,
    "attention_dropout": None,
    "metric": None,
    "positive_label": None,
    "class_weights": "none",
    "whole_words": False,  # A tagger of format 1 gives each token its own best tag.
}
_SETTINGS_ADDED_IN_FORMATS_3_AND_4 = {
    "max_dev_rows": None,
    "votes": None,
    "graph_only": False,
    "kind_labels": None,
    "no_unlabelled": False,
    "unlabelled_tokens": 100_000,
    "wrong_kinds": False,
    "best_answer": False,
    "links": False,
    "pair_votes": False,
}
_FIELDS_ADDED_IN_FORMATS_3_AND_4: Fields = {
    "view_state": {},
    "scale": None,
    "graph_model": None,
    "calibration": None,
    "common_kinds": [],
    "only_label": None,
}
_SOURCES = ("shards", "teacher", "unlabelled")


def _run_1_to_2(run: Fields) -> Fields:
    training = _SETTINGS_ADDED_IN_FORMAT_2 | run["training"]
    return {"shards_folder": None, "distillation": None} | run | {"training": training}


def _run_2_to_3(run: Fields) -> Fields:
    settings = run["training"] | (run["distillation"] or {})
    return run | {"request": _request_for(settings, graph=[run["store_fingerprint"]])}


def _run_3_to_4(run: Fields) -> Fields:
    run = _FIELDS_ADDED_IN_FORMATS_3_AND_4 | INJECTION_OF_RUN[3](run)
    return run | {
        "training": _settings_of_format_4(run["training"], is_student=bool(run["distillation"])),
        "request": {"encoder": None} | run["request"],
    }


RUN: Migrations = {1: _run_1_to_2, 2: _run_2_to_3, 3: _run_3_to_4}


def started(fields: Fields) -> Fields:
    """An unfinished run's started.json, which has no version. Those of today's format are left as they are."""
    fields = _settings_of_format_4(_SETTINGS_ADDED_IN_FORMAT_2 | fields, is_student="teacher" in fields)
    request = fields.get("request") or _request_for(fields, graph=None)
    return fields | {"request": {"encoder": None} | request}


def linking(fields: Fields) -> Fields:
    """A run's linking.json, which has no version. That of format 3 lacks dev's spans."""
    return {"dev": []} | fields


def _settings_of_format_4(settings: Fields, is_student: bool) -> Fields:
    """Before format 4, `recipe` and `votes` could be left open."""
    settings = _SETTINGS_ADDED_IN_FORMATS_3_AND_4 | settings
    if settings["recipe"] is None:
        settings["recipe"] = "auto" if settings["graph_only"] else "paper"
    if settings["votes"] is None:
        is_tagger_of_marks = settings["whole_words"] and settings["knowledge"] in ("marks", "shuffled_marks")
        settings["votes"] = is_tagger_of_marks and not is_student and not settings["graph_only"]
    return settings


def _request_for(settings: Fields, graph: list[str] | None) -> Fields:
    """For a run that recorded none: every setting counts as given, and no other shards count as its own."""
    given = {name: value for name, value in settings.items() if value is not None and name not in _SOURCES}
    shards: Fields = {"files": [], "flags": {}, "given": [], "tokenizer": None, "graph": graph}
    return {"given": given, "shards": [shards]}


def graph_fingerprints(request: dict[str, Any]) -> set[str]:
    """The fingerprints that a store of this request had in formats 1 and 2, whose runs know their graph by no more."""
    flags = {"kg_filter": "basic"} | {name: request["flags"][name] for name in request["given"]}
    flags.pop("file_types", None)  # It follows from the files' names, which those releases didn't read.
    return {fs.fingerprint(rules, request["files"], flags) for rules in (1, 2)}
