"""An evaluation's summary, and its files.

evaluation.html.

The tables that the terminal and the page share. `share` writes a share as each does.
"""

import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.reporting import pages
from pipeline.storage import fs
from pipeline.support import console
from training.inference import writers
from training.inference.evaluation import Findings, Item, Mistake, Scored, items_of
from training.tasks import calibration
from training.tasks.metrics import COUNTS, TEST_NOT_IN_TRAIN

Share = Callable[[float], str]


def links_table(found: dict[str, Any], share: Share) -> list[list[str]]:
    def cells(scores: dict[str, Any]) -> list[str]:
        names = ("accuracy", "right_of_given", "unseen_accuracy", "f1")
        shares = ["" if scores[name] is None else share(scores[name]) for name in names]
        return [f"{scores['spans']:,}", *shares[:2], f"{scores['unseen_spans']:,}", *shares[2:]]

    named = [*found["types"].items(), *[("all", found)] * (len(found["types"]) > 1)]
    header = [f"links from {found['min_link_score']:g}", "gold spans", "right id", "of entries given"]
    header += ["unseen in train", "right id of those", "F1 of span and id"]
    return [header, *([name, *cells(scores)] for name, scores in named)]


def coverage_table(found: dict[str, Any], share: Share) -> list[list[str]]:
    rows = [
        [f"{row['min_confidence']:g}", share(row["coverage"]), share(row["precision"])] for row in found["coverage"]
    ]
    return [["--min-confidence", "kept", "right"], *rows]


def calibration_error(found: dict[str, Any], share: Share) -> str:
    start = f"Expected calibration error: {share(found['error'])}"
    if found["calibrated"]:
        return f"{start}, where the scores' own is {share(found['error_of_scores'])}."
    return f"{start}. This run was not calibrated on a dev split, so these are its scores."


_SHOWN_MISTAKES, _SHOWN_LABELS, _SHOWN_CONFUSIONS, _SHOWN_FACTS = 50, 100, 20, 8
_percent = "{:.1%}".format


class _Part(NamedTuple):
    """Of a text. A span has a `note`, and `agreed` says whether the other side has it too."""

    text: str
    note: str | None = None
    agreed: bool = True


def render(evaluation: dict[str, Any], warnings: list[str], scored: Scored, mistakes: list[Mistake]) -> str:
    """Files go by their names alone, since a table from Python lies in a temporary folder."""
    share, links, found = (
        console.score if scored.task.scale else _percent,
        evaluation["links"],
        evaluation["calibration"],
    )
    names = ", ".join(posixpath.basename(path.rstrip("/")) for path in evaluation["input"])
    return pages.render(
        "training.inference",
        "evaluation.html",
        evaluation=evaluation,
        run=Path(evaluation["run"]).resolve().name,
        source=f"the {evaluation['split']} split of {names}" if evaluation["split"] else names,
        warnings=warnings,
        scores=[(name, f"{n:,}" if name in COUNTS else share(n)) for name, n in evaluation["scores"].items()],
        labels=list(evaluation["labels"].items())[:_SHOWN_LABELS],
        confusions=evaluation["confusions"][:_SHOWN_CONFUSIONS],
        links=links and links_table(links, share),
        coverage=found and coverage_table(found, share),
        calibration=found and calibration_error(found, share),
        is_ner=scored.task.is_ner,
        mistakes=[_shown(scored, mistake) for mistake in mistakes[:_SHOWN_MISTAKES]],
    )


def marks_as_facts(rows: pa.RecordBatch, index: int) -> list[dict[str, Any]]:
    """A row's marks are what that view is shown. A predicate alone stands only where no kind has it with an object."""
    if "marks" not in rows.schema.names:
        return []
    texts, facts = [rows[name][index].as_py() for name in ("text_a", "text_b")], {}
    for mark in rows["marks"][index].as_py():
        name, kinds = (
            texts[mark["field"]][mark["start"] : mark["end"]],
            [kind.partition(": ") for kind in mark["kinds"]],
        )
        whole = {predicate for predicate, _, object_ in kinds if object_}
        for predicate, _, object_ in kinds:
            if object_ or predicate not in whole:
                facts[name, predicate, object_] = {"subject": name, "predicate": predicate, "object": object_ or "…"}
    return list(facts.values())


def _shown(scored: Scored, mistake: Mistake) -> dict[str, Any]:
    """Only what the model gave has a confidence, so an entity that it missed has none."""
    [row] = (
        scored.rows[mistake.row : mistake.row + 1].select(["line", "text_a", "text_b", "label", "facts"]).to_pylist()
    )
    shown = pages.shown_row(row) | {"line": row["line"]}
    shown["facts"] = (row["facts"] + marks_as_facts(scored.rows, mistake.row))[:_SHOWN_FACTS]
    confidences = list(map(_percent, scored.task.confidences([scored.decisions[mistake.row]])))
    if not scored.task.is_ner:
        return shown | {
            "prediction": pages.label_text(mistake.prediction, row["text_a"]),
            "confidence": "".join(confidences),
        }
    gold, ours = items_of(mistake.gold), items_of(mistake.prediction)
    pairs = zip(mistake.prediction, confidences, strict=True)
    notes = {(span["type"], span["start"], span["end"]): f"{span['type']} {sure}" for span, sure in pairs}
    start = max(min(start for _, start, _ in gold ^ ours) - pages.SHOWN_CHARACTERS // 3, 0)
    return shown | {
        "gold": _spanned(row["text_a"], start, {item: item[0] for item in gold}, ours),
        "ours": _spanned(row["text_a"], start, notes, gold),
    }


def _spanned(text: str, at: int, notes: dict[Item, str], other: set[Item]) -> list[_Part]:
    """Some of the text from `at`."""
    parts, last = [_Part("…")] * (at > 0), at + pages.SHOWN_CHARACTERS
    for item in sorted(notes, key=lambda item: (item[1], -item[2])):
        if at <= (start := item[1]) < last:
            parts += [_Part(text[at:start]), _Part(text[start : item[2]], notes[item], item in other)]
            at = item[2]
    return [*parts, _Part(text[at:last] + "…" * (max(at, last) < len(text)))]


FORMAT_VERSION = 1
EVALUATION, ERRORS, PAGE = "evaluation.json", "errors.csv", "evaluation.html"
_PRINTED = 10


def summarise(scored: Scored, findings: Findings, about: dict[str, Any]) -> dict[str, Any]:
    task = scored.task
    return {
        "format_version": FORMAT_VERSION,
        **about,
        "main_metric": task.main_metric,
        "positive_label": task.positive_label,
        "scores": task.report(scored.outputs, scored.rows),
        "labels": findings.labels,
        "confusions": findings.confusions,
        "calibration": _calibration(scored),
        "unknown_labels": scored.unknown,
        "rows": {
            "wrong": len(findings.mistakes),
            **{name: scored.counts[name] for name in ("truncated", "unlabelled")},
            "rejected": len(scored.rejected),
        },
        "rejected": [row._asdict() for row in scored.rejected],
    }


def _calibration(scored: Scored) -> dict[str, Any] | None:
    """Of the answers' calibrated confidences; or of their scores, if the run has no calibration."""
    task, decisions = scored.task, scored.decisions
    if not len(confidences := task.confidences(decisions)):
        return None
    are_right = task.are_right(decisions, scored.rows)
    scores = np.array([evidence[0] for decision in decisions for evidence in decision.evidence])
    about = {"calibrated": bool(task.calibration), "error_of_scores": calibration.report(scores, are_right)["error"]}
    return about | calibration.report(confidences, are_right)


def warnings(evaluation: dict[str, Any]) -> list[str]:
    rows, found = evaluation["rows"], []
    if unknown := evaluation["unknown_labels"]:
        found.append(f"The run doesn't know the labels {console.listed(unknown)}. They count as missed.")
    if rows["rejected"]:
        first = evaluation["rejected"][0]
        place = f"line {first['line']} of {first['file']} ({first['reason']})"
        found.append(f"{rows['rejected']:,} rows can't be read, and aren't scored. The first is {place}.")
    found += [f"{rows['unlabelled']:,} rows have no label, and aren't scored."] * bool(rows["unlabelled"])
    return found + [f"{rows['truncated']:,} texts were cut at the run's --max-length."] * bool(rows["truncated"])


def write(folder: Path, evaluation: dict[str, Any], scored: Scored, mistakes: list[Mistake], table: pa.Table) -> None:
    """evaluation.json comes last, and is the sign that the other two belong together."""
    fs.remove(str(folder / EVALUATION))
    with fs.create(str(folder / ERRORS)) as file:
        writers.write_delimited(file, [table.column_names, *(list(row.values()) for row in table.to_pylist())])
    html = render(evaluation, warnings(evaluation), scored, mistakes)
    fs.write(str(folder / PAGE), html.encode(errors="backslashreplace"))
    fs.write_json(str(folder / EVALUATION), evaluation)


def for_terminal(folder: Path | None, evaluation: dict[str, Any]) -> str:
    parts = [console.table(zip(*_scores(evaluation), strict=True))]
    if not_in_train := evaluation.get(TEST_NOT_IN_TRAIN):
        name = evaluation["main_metric"]
        score = console.score(not_in_train[name])
        parts[0] += f"\nOn the {not_in_train['rows']:,} rows that aren't in train, {name} is {score}."
    if labels := list(evaluation["labels"].items())[:_PRINTED]:
        rows = [
            [f"{scores[name]:.4f}" for name in ("precision", "recall", "f1")] + [f"{scores['support']:,}", label]
            for label, scores in labels
        ]
        parts.append(
            "\n".join(
                "{:>9}  {:>6}  {:>6}  {:>7}  {}".format(*row)
                for row in [["precision", "recall", "f1", "support", "label"], *rows]
            )
        )
    if links := evaluation["links"]:
        parts.append(console.table(links_table(links, console.score)))
    if found := evaluation["calibration"]:
        parts.append(
            f"{console.table(coverage_table(found, console.score))}\n{calibration_error(found, console.score)}"
        )
    places = f" in {folder / ERRORS}\nPage       {folder / PAGE}" if folder else ""
    parts.append(f"Mistakes   {evaluation['rows']['wrong']:,} rows{places}")
    return console.printable("\n\n".join(parts))


def _scores(evaluation: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, f"{value:,}" if name in COUNTS else console.score(value)) for name, value in evaluation["scores"].items()
    ]


def table_of_mistakes(scored: Scored, mistakes: list[Mistake], with_files: bool) -> pa.Table:
    """The rows of errors.csv. A column of ids or of second texts is left out where it would be empty."""
    rows = scored.rows
    copied = ["file"] * with_files + [
        name for name in ("line", "id", "text_a", "text_b") if rows[name].null_count < len(rows)
    ]
    wrong = rows.select([*copied, "facts"]).take(pa.array([mistake.row for mistake in mistakes], pa.int64()))
    columns = {"text" if name == "text_a" else name: wrong[name] for name in copied}
    texts, facts = wrong["text_a"].to_pylist(), wrong["facts"].to_pylist()
    for side in ("gold", "prediction"):
        labels = zip((getattr(mistake, side) for mistake in mistakes), texts, strict=True)
        columns[side] = [label if isinstance(label, float) else pages.label_text(label, text) for label, text in labels]
    columns["confidence"] = pa.array([mistake.confidence for mistake in mistakes], pa.float64())
    columns["facts"] = [
        writers.facts_text(of_row + marks_as_facts(rows, mistake.row))
        for of_row, mistake in zip(facts, mistakes, strict=True)
    ]
    return pa.table(columns)
