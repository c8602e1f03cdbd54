"""An evaluation's summary, and its files."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kg.support import console
from pipeline.reporting import pages
from pipeline.storage import fs
from training.evaluation import page, tables
from training.evaluation.mistakes import Findings, Mistake
from training.evaluation.scoring import Scored
from training.prediction import spreadsheets
from training.tasks import calibration
from training.tasks.metrics import COUNTS, TEST_NOT_IN_TRAIN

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
        spreadsheets.write_delimited(file, [table.column_names, *(list(row.values()) for row in table.to_pylist())])
    html = page.render(evaluation, warnings(evaluation), scored, mistakes)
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
        parts.append(console.table(tables.links(links, console.score)))
    if found := evaluation["calibration"]:
        parts.append(f"{console.table(tables.coverage(found, console.score))}\n{tables.error(found, console.score)}")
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
        spreadsheets.facts_text(of_row + page.marks_as_facts(rows, mistake.row))
        for of_row, mistake in zip(facts, mistakes, strict=True)
    ]
    return pa.table(columns)
