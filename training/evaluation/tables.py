"""The tables that the terminal and the page share. `share` writes a share as each does."""

from collections.abc import Callable
from typing import Any

Share = Callable[[float], str]


def links(found: dict[str, Any], share: Share) -> list[list[str]]:
    def cells(scores: dict[str, Any]) -> list[str]:
        names = ("accuracy", "right_of_given", "unseen_accuracy", "f1")
        shares = ["" if scores[name] is None else share(scores[name]) for name in names]
        return [f"{scores['spans']:,}", *shares[:2], f"{scores['unseen_spans']:,}", *shares[2:]]

    named = [*found["types"].items(), *[("all", found)] * (len(found["types"]) > 1)]
    header = [f"links from {found['min_link_score']:g}", "gold spans", "right id", "of entries given"]
    header += ["unseen in train", "right id of those", "F1 of span and id"]
    return [header, *([name, *cells(scores)] for name, scores in named)]


def coverage(found: dict[str, Any], share: Share) -> list[list[str]]:
    rows = [
        [f"{row['min_confidence']:g}", share(row["coverage"]), share(row["precision"])] for row in found["coverage"]
    ]
    return [["--min-confidence", "kept", "right"], *rows]


def error(found: dict[str, Any], share: Share) -> str:
    start = f"Expected calibration error: {share(found['error'])}"
    if found["calibrated"]:
        return f"{start}, where the scores' own is {share(found['error_of_scores'])}."
    return f"{start}. This run was not calibrated on a dev split, so these are its scores."
