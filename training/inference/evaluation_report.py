"""Reporting an evaluation: evaluation.json, errors.csv, evaluation.html, and the summary for the terminal."""

import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.reporting import pages
from pipeline.storage import folders, fs
from pipeline.support import console
from training.inference import writers
from training.inference.evaluation import Findings, Item, Mistake, Scored, items_of
from training.tasks import calibration
from training.tasks.metrics import COUNTS, TEST_NOT_IN_TRAIN

FORMAT_VERSION = 1
EVALUATION = "evaluation.json"
ERRORS = "errors.csv"
PAGE = "evaluation.html"

_PRINTED_LABELS = 10
# The page shows at most so many.
_SHOWN_MISTAKES = 50
_SHOWN_LABELS = 100
_SHOWN_CONFUSIONS = 20
_SHOWN_FACTS = 8  # For each mistake.

# The terminal and the page share some tables, but one writes a share as 0.9312 and the other as 93.1%.
_FormatShare = Callable[[float], str]
percent = "{:.1%}".format


class _TextPart(NamedTuple):
    """A stretch of a text on the page. A span has a `note`, and is `agreed` if both gold and prediction have it."""

    text: str
    note: str | None = None
    agreed: bool = True


def summarise(scored: Scored, findings: Findings, about: dict[str, Any]) -> dict[str, Any]:
    """The fields of evaluation.json. `about` has those that say what was evaluated."""
    task = scored.task
    return {
        "format_version": FORMAT_VERSION,
        **about,
        "main_metric": task.main_metric,
        "positive_label": task.positive_label,
        "scores": task.report(scored.outputs, scored.rows),
        "labels": findings.labels,
        "confusions": findings.confusions,
        "calibration": _calibration_report(scored),
        "unknown_labels": scored.unknown,
        "rows": {
            "wrong": len(findings.mistakes),
            "truncated": scored.counts["truncated"],
            "unlabelled": scored.counts["unlabelled"],
            "rejected": len(scored.rejected),
        },
        "rejected": [row._asdict() for row in scored.rejected],
    }


def _calibration_report(scored: Scored) -> dict[str, Any] | None:
    """How well the answers' confidences say whether they are right. In a run with no calibration, they are scores."""
    task = scored.task
    confidences = task.confidences(scored.decisions)
    if not len(confidences):
        return None
    are_right = task.are_right(scored.decisions, scored.rows)
    scores = np.array([evidence[0] for decision in scored.decisions for evidence in decision.evidence])
    return {
        "calibrated": bool(task.calibration),
        "error_of_scores": calibration.report(scores, are_right)["error"],
        **calibration.report(confidences, are_right),
    }


def warnings(evaluation: dict[str, Any]) -> list[str]:
    rows = evaluation["rows"]
    unknown = evaluation["unknown_labels"]
    messages = []
    if unknown:
        messages.append(f"The run doesn't know the labels {console.listed(unknown)}. They count as missed.")
    if rows["rejected"]:
        first = evaluation["rejected"][0]
        place = f"line {first['line']} of {first['file']} ({first['reason']})"
        messages.append(f"{rows['rejected']:,} rows can't be read, and aren't scored. The first is {place}.")
    if rows["unlabelled"]:
        messages.append(f"{rows['unlabelled']:,} rows have no label, and aren't scored.")
    if rows["truncated"]:
        messages.append(f"{rows['truncated']:,} texts were cut at the run's --max-length.")
    return messages


def table_of_mistakes(scored: Scored, mistakes: list[Mistake], with_files: bool) -> pa.Table:
    """The rows of errors.csv. A column of ids or of second texts is left out where it would be empty."""
    rows = scored.rows
    copied = [name for name in ("line", "id", "text_a", "text_b") if rows[name].null_count < len(rows)]
    if with_files:
        copied.insert(0, "file")
    indices = pa.array([mistake.row for mistake in mistakes], pa.int64())
    wrong_rows = rows.select([*copied, "facts"]).take(indices)

    golds = []
    predictions = []
    facts = []
    texts = wrong_rows["text_a"].to_pylist()
    for mistake, text, row_facts in zip(mistakes, texts, wrong_rows["facts"].to_pylist(), strict=True):
        golds.append(_label_cell(mistake.gold, text))
        predictions.append(_label_cell(mistake.prediction, text))
        facts.append(writers.facts_text(row_facts + _marks_as_facts(rows, mistake.row)))

    columns = {"text" if name == "text_a" else name: wrong_rows[name] for name in copied}
    columns["gold"] = golds
    columns["prediction"] = predictions
    columns["confidence"] = pa.array([mistake.confidence for mistake in mistakes], pa.float64())
    columns["facts"] = facts
    return pa.table(columns)


def _label_cell(label: Any, text: str) -> str | float:
    if isinstance(label, float):
        return label
    return pages.label_text(label, text)


def _marks_as_facts(rows: pa.RecordBatch, index: int) -> list[dict[str, Any]]:
    """A row's marks or links in the shape of facts, since a view of marks is shown those.

    A kind that is only a predicate is left out where another kind of that mark has the predicate with an object.
    """
    if "links" in rows.schema.names:
        return [link for link in rows["links"][index].as_py() if link["relation"] in ("subject", "sibling")]
    if "marks" not in rows.schema.names:
        return []
    texts = [rows[name][index].as_py() for name in ("text_a", "text_b")]
    facts = {}
    for mark in rows["marks"][index].as_py():
        name = texts[mark["field"]][mark["start"] : mark["end"]]
        kinds = [kind.partition(": ") for kind in mark["kinds"]]
        with_object = {predicate for predicate, _, object_ in kinds if object_}
        for predicate, _, object_ in kinds:
            if object_ or predicate not in with_object:
                facts[name, predicate, object_] = {"subject": name, "predicate": predicate, "object": object_ or "…"}
    return list(facts.values())


def write(folder: Path, evaluation: dict[str, Any], html: str, mistakes: pa.Table) -> None:
    """Write the three files. evaluation.json comes last, and is the sign that the other two belong together."""
    with folders.lock(str(folder)):
        folders.remove_drafts(str(folder))
        fs.remove(str(folder / EVALUATION))
        cells = [list(row.values()) for row in mistakes.to_pylist()]
        with fs.create(str(folder / ERRORS)) as file:
            writers.write_delimited(file, [mistakes.column_names, *cells])
        fs.write(str(folder / PAGE), html.encode(errors="backslashreplace"))
        fs.write_json(str(folder / EVALUATION), evaluation)


def where_written(folder: Path | None) -> str:
    """The end of the summary's line about the mistakes."""
    if not folder:
        return ""
    return f" in {folder / ERRORS}\nPage       {folder / PAGE}"


def for_terminal(folder: Path | None, evaluation: dict[str, Any]) -> str:
    scores = _formatted_scores(evaluation, console.score)
    headline = console.table([list(scores), list(scores.values())])
    not_in_train = evaluation.get(TEST_NOT_IN_TRAIN)
    if not_in_train:
        metric = evaluation["main_metric"]
        score = console.score(not_in_train[metric])
        headline += f"\nOn the {not_in_train['rows']:,} rows that aren't in train, {metric} is {score}."
    sections = [headline]
    if evaluation["labels"]:
        sections.append(_labels_for_terminal(evaluation["labels"]))
    if evaluation["links"]:
        sections.append(console.table(_links_table(evaluation["links"], console.score)))
    if evaluation["calibration"]:
        coverage = console.table(coverage_table(evaluation["calibration"], console.score))
        error = _calibration_error(evaluation["calibration"], console.score)
        sections.append(f"{coverage}\n{error}")
    sections.append(f"Mistakes   {evaluation['rows']['wrong']:,} rows{where_written(folder)}")
    return console.printable("\n\n".join(sections))


def _labels_for_terminal(labels: dict[str, dict[str, float]]) -> str:
    line = "{:>9}  {:>6}  {:>6}  {:>7}  {}".format
    lines = [line("precision", "recall", "f1", "support", "label")]
    for label, scores in list(labels.items())[:_PRINTED_LABELS]:
        shares = [f"{scores[name]:.4f}" for name in ("precision", "recall", "f1")]
        lines.append(line(*shares, f"{scores['support']:,}", label))
    return "\n".join(lines)


def _formatted_scores(evaluation: dict[str, Any], format_share: _FormatShare) -> dict[str, str]:
    formatted = {}
    for name, value in evaluation["scores"].items():
        formatted[name] = f"{value:,}" if name in COUNTS else format_share(value)
    return formatted


def _links_table(links: dict[str, Any], format_share: _FormatShare) -> list[list[str]]:
    def share(value: float | None) -> str:
        return "" if value is None else format_share(value)

    def row(name: str, scores: dict[str, Any]) -> list[str]:
        return [
            name,
            f"{scores['spans']:,}",
            share(scores["accuracy"]),
            share(scores["right_of_given"]),
            f"{scores['unseen_spans']:,}",
            share(scores["unseen_accuracy"]),
            share(scores["f1"]),
        ]

    header = [
        f"links from {links['min_link_score']:g}",
        "gold spans",
        "right id",
        "of entries given",
        "unseen in train",
        "right id of those",
        "F1 of span and id",
    ]
    rows = [row(type_, scores) for type_, scores in links["types"].items()]
    if len(rows) > 1:
        rows.append(row("all", links))
    return [header, *rows]


def coverage_table(report: dict[str, Any], format_share: _FormatShare) -> list[list[str]]:
    table = [["--min-confidence", "kept", "right"]]
    for row in report["coverage"]:
        table.append([f"{row['min_confidence']:g}", format_share(row["coverage"]), format_share(row["precision"])])
    return table


def _calibration_error(report: dict[str, Any], format_share: _FormatShare) -> str:
    start = f"Expected calibration error: {format_share(report['error'])}"
    if report["calibrated"]:
        return f"{start}, where the scores' own is {format_share(report['error_of_scores'])}."
    return f"{start}. This run was not calibrated on a dev split, so these are its scores."


def page(evaluation: dict[str, Any], scored: Scored, mistakes: list[Mistake]) -> str:
    format_share = console.score if scored.task.scale else percent
    # Files go by their names alone, since a table from Python lies in a temporary folder.
    source = ", ".join(posixpath.basename(path.rstrip("/")) for path in evaluation["input"])
    if evaluation["split"]:
        source = f"the {evaluation['split']} split of {source}"
    links = None
    if evaluation["links"]:
        links = _links_table(evaluation["links"], format_share)
    coverage = None
    calibration_error = None
    if evaluation["calibration"]:
        coverage = coverage_table(evaluation["calibration"], format_share)
        calibration_error = _calibration_error(evaluation["calibration"], format_share)
    return pages.render(
        "training.inference",
        "evaluation.html",
        evaluation=evaluation,
        run=Path(evaluation["run"]).resolve().name,
        source=source,
        warnings=warnings(evaluation),
        scores=_formatted_scores(evaluation, format_share).items(),
        labels=list(evaluation["labels"].items())[:_SHOWN_LABELS],
        confusions=evaluation["confusions"][:_SHOWN_CONFUSIONS],
        links=links,
        coverage=coverage,
        calibration_error=calibration_error,
        is_ner=scored.task.is_ner,
        mistakes=[_mistake_for_page(scored, mistake) for mistake in mistakes[:_SHOWN_MISTAKES]],
    )


def _mistake_for_page(scored: Scored, mistake: Mistake) -> dict[str, Any]:
    """A wrong row as the template takes it. Only what the model gave has a confidence, so a missed entity has none."""
    [row] = scored.rows.slice(mistake.row, 1).select(["line", "text_a", "text_b", "label", "facts"]).to_pylist()
    text = row["text_a"]
    facts = row["facts"] + _marks_as_facts(scored.rows, mistake.row)
    shown = pages.shown_row(row) | {"line": row["line"], "facts": facts[:_SHOWN_FACTS]}
    decision = scored.decisions[mistake.row]
    confidences = [percent(confidence) for confidence in scored.task.confidences([decision])]
    if not scored.task.is_ner:
        shown["prediction"] = pages.label_text(mistake.prediction, text)
        shown["confidence"] = "".join(confidences)  # There is one, or in a regression none.
        return shown

    gold = items_of(mistake.gold)
    predicted = items_of(mistake.prediction)
    gold_notes = {item: item.label for item in gold}
    predicted_notes = {}
    for entity, confidence in zip(mistake.prediction, confidences, strict=True):
        predicted_notes[Item.of_entity(entity)] = f"{entity['type']} {confidence}"
    first_difference = min(item.start for item in gold ^ predicted)
    start = max(first_difference - pages.SHOWN_CHARACTERS // 3, 0)
    shown["gold"] = _excerpt(text, start, gold_notes, predicted)
    shown["predicted"] = _excerpt(text, start, predicted_notes, gold)
    return shown


def _excerpt(text: str, start: int, notes: dict[Item, str], other_side: set[Item]) -> list[_TextPart]:
    """Some of the text from `start`, cut into the spans that have `notes` and the stretches between them."""
    parts = []
    if start > 0:
        parts.append(_TextPart("…"))
    end = start + pages.SHOWN_CHARACTERS
    position = start
    for item in sorted(notes, key=lambda item: (item.start, -item.end)):
        if position <= item.start < end:
            parts.append(_TextPart(text[position : item.start]))
            parts.append(_TextPart(text[item.start : item.end], notes[item], agreed=item in other_side))
            position = item.end
    rest = text[position:end]
    if max(position, end) < len(text):
        rest += "…"
    return [*parts, _TextPart(rest)]
