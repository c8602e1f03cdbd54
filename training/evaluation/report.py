"""evaluation.json, errors.csv and evaluation.html."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from kg.support import console
from pipeline.reporting import pages
from pipeline.storage import fs
from training.evaluation.mistakes import Findings, Item, Mistake, items_of
from training.evaluation.scoring import Scored
from training.prediction import spreadsheets
from training.tasks.metrics import COUNTS

FORMAT_VERSION = 1
EVALUATION, ERRORS, PAGE = "evaluation.json", "errors.csv", "evaluation.html"
_SHOWN_MISTAKES, _SHOWN_LABELS, _SHOWN_CONFUSIONS, _PRINTED = 50, 100, 20, 10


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
        "unknown_labels": scored.unknown,
        "rows": {
            "wrong": len(findings.mistakes),
            **{name: scored.counts[name] for name in ("truncated", "unlabelled")},
            "rejected": len(scored.rejected),
        },
        "rejected": [row._asdict() for row in scored.rejected],
    }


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
    page = pages.render(
        "training.evaluation",
        "evaluation.html",
        evaluation=evaluation,
        warnings=warnings(evaluation),
        scores=_scores(evaluation),
        labels=list(evaluation["labels"].items())[:_SHOWN_LABELS],
        confusions=evaluation["confusions"][:_SHOWN_CONFUSIONS],
        tags_tokens=scored.task.per_token,
        mistakes=[_shown(scored, mistake) for mistake in mistakes[:_SHOWN_MISTAKES]],
    )
    fs.write(str(folder / PAGE), page.encode(errors="backslashreplace"))
    fs.write_json(str(folder / EVALUATION), evaluation)


def for_terminal(folder: Path | None, evaluation: dict[str, Any]) -> str:
    parts = [console.table(zip(*_scores(evaluation), strict=True))]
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
        spreadsheets.facts_text(of_row + _kinds(rows, mistake.row))
        for of_row, mistake in zip(facts, mistakes, strict=True)
    ]
    return pa.table(columns)


def _kinds(rows: Any, index: int) -> list[dict[str, Any]]:
    """A row's marks, as facts: they are what that view is shown."""
    if "marks" not in rows.schema.names:
        return []
    texts = [rows[name][index].as_py() for name in ("text_a", "text_b")]
    return [
        {
            "subject": texts[mark["field"]][mark["start"] : mark["end"]],
            "predicate": "is",
            "object": " / ".join(mark["kinds"]),
        }
        for mark in rows["marks"][index].as_py()
        if mark["kinds"]
    ]


def _shown(scored: Scored, mistake: Mistake) -> dict[str, Any]:
    [row] = (
        scored.rows[mistake.row : mistake.row + 1].select(["line", "text_a", "text_b", "label", "facts"]).to_pylist()
    )
    shown = pages.shown_row(row) | {"line": row["line"], "confidence": mistake.confidence}
    shown["facts"] = (row["facts"] + _kinds(scored.rows, mistake.row))[:8]
    if not scored.task.per_token:
        return shown | {"prediction": pages.label_text(mistake.prediction, row["text_a"])}
    gold, ours = items_of(mistake.gold), items_of(mistake.prediction)
    start = max(min(start for _, start, _ in gold ^ ours) - pages.SHOWN_CHARACTERS // 3, 0)
    return shown | {
        "gold": _spanned(row["text_a"], start, gold, ours),
        "ours": _spanned(row["text_a"], start, ours, gold),
    }


def _spanned(text: str, at: int, spans: set[Item], other: set[Item]) -> list[tuple[str, str | None, bool]]:
    """Some of the text from `at`, in parts, each with its type if it is a span, and whether the `other` side has it."""
    parts: list[tuple[str, str | None, bool]] = [("…", None, True)] * (at > 0)
    last = at + pages.SHOWN_CHARACTERS
    for kind, start, end in sorted(spans, key=lambda item: (item[1], -item[2])):
        if at <= start < last:
            parts += [(text[at:start], None, True), (text[start:end], kind, (kind, start, end) in other)]
            at = end
    return [*parts, (text[at:last] + "…" * (max(at, last) < len(text)), None, True)]
