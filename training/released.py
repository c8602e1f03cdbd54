"""What a request meant to the releases that wrote formats 1 and 2, whose stores, shards and runs record none.

They hold only fingerprints, and the settings that the flags came to. This module is frozen: it is a copy of what those
releases did, and so must not follow a change to a default or to the rules.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

from pipeline.storage import fs

Flags = dict[str, Any]

_GRAPH_RULES, _DATASET_RULES = (1, 2), (1, 2, 3)
_GRAPH_DEFAULTS: Flags = {"kg_filter": "basic"}
DATASET_DEFAULTS: Flags = {"max_length": 256, "facts_per_entity": 2, "select": "relevant", "max_rejected": 0.01}
TRAINING_DEFAULTS: Flags = {
    **dict.fromkeys(("layers", "dropout", "max_train_rows", "max_eval_rows", "steps_per_epoch", "recipe")),
    **dict.fromkeys(("head_learning_rate", "attention_dropout", "metric", "positive_label")),
    "head": "linear",
    "gru_size": 128,
    "knowledge": "append",
    "epochs": 5,
    "batch_size": 32,
    "seed": 0,
    "gradient_accumulation": 1,
    "learning_rate": 5e-5,
    "warmup": 0.1,
    "weight_decay": 0.01,
    "max_grad_norm": 1.0,
    "view_learning_rate": 2e-4,
    "freeze_embeddings": False,
    "class_weights": "none",
    "whole_words": False,
}


def graph_fingerprints(graph: dict[str, Any] | list[str]) -> set[str]:
    """Those that a store of this request had. A released store is known by a list of its fingerprints alone."""
    if isinstance(graph, list):
        return set(graph)
    flags = _GRAPH_DEFAULTS | _given(graph)
    flags.pop("file_types", None)  # It follows from the files' names, which those releases didn't read.
    return {fs.fingerprint(rules, graph["files"], flags) for rules in _GRAPH_RULES}


def shards_fingerprints(shards: dict[str, Any]) -> set[str]:
    """Those that shards of this request had."""
    inputs = {"tokenizer": shards["tokenizer"], "flags": DATASET_DEFAULTS | _given(shards)}
    return {
        fs.fingerprint(inputs | {"rules": rules, "graph": graph}, shards["files"])
        for rules, graph in product(_DATASET_RULES, graph_fingerprints(shards["graph"] or []))
    }


def _given(request: dict[str, Any]) -> Flags:
    return {name: request["flags"][name] for name in request["given"]}


def student_flags(given: Flags, teacher: Flags, task: str) -> Flags:
    """With what the `teacher`'s settings and the kind of student added."""
    added = {name: teacher[name] for name in ("knowledge", "metric", "positive_label") if teacher[name] is not None}
    if given["model"] == "small-albert":
        added |= {"head": "linear" if task == "ner" else "bigru", "learning_rate": 1e-3}
    elif given["model"] == "teacher":
        added |= {"head": teacher["head"], "gru_size": teacher["gru_size"]}
    return {"temperature": 2.0, "teacher_weight": 0.9} | added | given


def settings_in_format_1(given: Flags) -> Flags:
    """It had no --recipe, and trained as `paper` does."""
    return TRAINING_DEFAULTS | given | {"recipe": "auto" if given.get("recipe") == "auto" else None}


def settings_in_format_2(
    given: Flags, rows: int, task: str, has_marks: bool, config: Callable[[], Any] | None
) -> Flags:
    """`config` loads the encoder's, if it is a pretrained one."""
    settings = TRAINING_DEFAULTS | {"recipe": "auto", "whole_words": task == "ner"} | given
    if settings["recipe"] != "auto":
        return settings
    chosen: Flags = {"knowledge": "marks"} if task == "ner" and has_marks else {}
    if rows >= 20_000:
        return settings | chosen | given
    chosen["batch_size"] = given.get("batch_size", 8 if rows <= 1_000 else 16 if rows <= 4_000 else 32)
    if "epochs" not in given and math.ceil(rows / (chosen["batch_size"] * settings["gradient_accumulation"])) < 50:
        chosen["steps_per_epoch"] = 50
    if config:
        share = max(math.log(rows / 2_000) / math.log(10), 0)

        def toward_the_papers(rate: float) -> float:
            return float(f"{rate ** (1 - share) * 5e-5**share:.2g}")

        if (rate := given.get("learning_rate")) is None:
            size = (settings["layers"] or config().num_hidden_layers) * config().hidden_size
            rate = toward_the_papers(min(0.4608 / size, 3e-4))
        chosen |= {"learning_rate": rate, "head_learning_rate": max(toward_the_papers(2e-3), rate)}
        chosen |= {"freeze_embeddings": True} | ({} if "dropout" in given else {"attention_dropout": 0.0})
    return settings | chosen | given
