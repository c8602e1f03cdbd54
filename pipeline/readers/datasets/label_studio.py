"""Label Studio's files: its full export, its short ones (JSON-MIN and CSV), and tasks that are yet to be imported.

An export keeps every column that was imported, an old label too, beside what the annotators made of each task. A
project is labelled by hand, and so is small enough to be read whole.
"""

import re
from dataclasses import replace
from typing import Any

from kg.errors import InputError
from pipeline.readers.datasets import columns, predictions, values
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.gathered import Gathering
from pipeline.readers.formats.json_records import JsonLines, to_cell
from pipeline.readers.headers import plain_name
from pipeline.readers.tables import Table
from pipeline.support import console

BOOKKEEPING = "annotationid annotator createdat updatedat leadtime agreement"
_CHOICES, _NUMBERS = ("choices", "taxonomy"), ("number", "rating")  # Types of control. That of spans is `labels`.
_RATINGS = ("rating", "star", "stars", "score")
Result = list[dict[str, Any]]  # What one annotator gave: a part for each region or choice, which names its control.


def is_full_export(sample: Sample) -> bool:
    """It lists each task's `annotations`, of which each has a `result`."""
    annotations = sample.by_name.get("annotations", [])
    return bool(annotations) and all(cell == "[]" or re.search("""["']result["']""", cell) for cell in annotations)


def read_full_export(sample: Sample) -> Table:
    """The label is what the first annotator gave in one control. `--columns label=NAME` chooses that, or a column."""
    place, records = _places(sample)["annotations"], list(sample.records())
    results = [[] if fault else _results_in(cells[place]) for _, cells, fault in records]
    asked = {name for role, name in columns.assignments(sample.settings.columns) if role == "label"}
    controls = _controls_to_read(sample.table.path, results, asked)
    labels = [
        [[part for part in result if part.get("from_name") in controls] for result in of_task] for of_task in results
    ]
    _warn_of_disagreement(sample.table.path, [[to_cell(result) for result in of_task] for of_task in labels])
    for (_, cells, fault), of_task in zip(records, labels, strict=True):
        if not fault:
            cells[place] = to_cell([{"result": of_task[0]}] if of_task else [])
    names = [_as_imported(name) if name not in asked else name for name in sample.names]
    names[place] = min(asked & controls - set(sample.names), default="annotations")
    return _table(sample, records, names, f"the control {console.listed(sorted(map(str, controls)))}")


def is_short_export(sample: Sample) -> bool:
    return "annotationid" in sample.by_name


def read_short_export(sample: Sample) -> Table:
    """It has a row for each annotation, of which each task's first is kept."""
    names, places = _without_imported_labels(sample), _places(sample)
    by_task: dict[object, list[Gathering]] = {}
    for number, record in enumerate(sample.records()):
        _, cells, fault = record
        task = "" if fault or "id" not in places else cells[places["id"]]
        by_task.setdefault(task or number, []).append(record)
    for of_task in by_task.values():
        if len(of_task) > 1:
            of_task.sort(key=lambda record: record[1][places["annotationid"]].zfill(20))
    given = [at for at, name in enumerate(names) if plain_name(name) not in BOOKKEEPING.split()]
    answers = [
        [to_cell([_answer_in(cells[at]) for at in given]) for _, cells, fault in of_task if not fault]
        for of_task in by_task.values()
    ]
    _warn_of_disagreement(sample.table.path, answers)
    return _table(sample, [of_task[0] for of_task in by_task.values()], names, "a row for each task")


def are_tasks(sample: Sample) -> bool:
    """Tasks that are yet to be imported have `predictions`, and no `annotations`."""
    cells = sample.by_name.get("predictions", [])
    are_ours = bool(cells) and predictions.WITHHELD in sample.by_name
    return "annotations" not in sample.by_name and (are_ours or any('"from_name"' in cell for cell in cells))


def task_of_predictions(sample: Sample) -> str | None:
    are_numbers = any('"value": {"number":' in cell for cell in sample.by_name.get("predictions", []))
    return "regression" if are_numbers else None


def read_tasks(sample: Sample) -> Table:
    """A task's own data may have a label too, which then counts. Predictions of which some were withheld don't."""
    if "label" in sample.names:
        return sample.table
    names = ["label" if name == "predictions" else name for name in sample.names]
    if predictions.WITHHELD not in names:
        return replace(sample.table, names=tuple(names))
    records = list(sample.records())
    for _, cells, fault in records:
        if not fault and predictions.are_withheld(cells[names.index(predictions.WITHHELD)]):
            cells[names.index("label")] = ""
    return _table(sample, records, names, "with its predictions as labels")


def _places(sample: Sample) -> dict[str, int]:
    return {plain_name(name): at for at, name in enumerate(sample.names)}


def _table(sample: Sample, records: list[Gathering], names: list[str], about: str) -> Table:
    return sample.table.gathered(f"{sample.table.syntax.describe()}, {about}", tuple(names), lambda: iter(records))


def _as_imported(name: str) -> str:
    return f"imported {name}" if columns.is_label(name) else name


def _results_in(cell: str) -> list[Result]:
    """Of each annotation that wasn't skipped. What is said about a region, and relations, are left out."""
    annotations = [each for each in values.parse(cell) or [] if isinstance(each, dict)]
    results = [each.get("result") or [] for each in annotations if not each.get("was_cancelled")]
    return [[part for part in result if _is_answer(part)] for result in results]


def _is_answer(part: Any) -> bool:
    if not isinstance(part, dict) or not isinstance(part.get("value"), dict):
        return False
    return _type_of(part) == "labels" or "start" not in part["value"]


def _type_of(part: dict[str, Any]) -> str | None:
    return next((kind for kind in ("labels", *_CHOICES, *_NUMBERS) if kind in part["value"]), None)


def _controls_to_read(path: str, results: list[list[Result]], asked: set[str]) -> set[Any]:
    """The one that was asked for; else every control of spans; else the one of choices, or of numbers."""
    used = dict.fromkeys((_type_of(part), part.get("from_name")) for task in results for each in task for part in each)
    if named := {control for _, control in used if control in asked}:
        return named
    spans = {control for kind, control in used if kind == "labels"}
    choices = [control for kind, control in used if kind in _CHOICES]
    numbers = [control for kind, control in used if kind in _NUMBERS]
    chosen = spans or set((choices or numbers)[:1])
    if len(choices or numbers) > 1 and not spans and not asked:
        controls = list(map(str, choices or numbers))
        raise InputError(
            f"{path} has several controls that may be the label: {console.listed(controls)}.\n"
            f"Name one, for example: --columns label={controls[0]}"
        )
    if unread := [control for control in choices if control not in chosen and not asked]:
        console.warn(f"{path}: its spans are read. For its choices, give --columns label={unread[0]}")
    return chosen


def _without_imported_labels(sample: Sample) -> list[str]:
    """JSON-MIN has the imported columns before the task's id, and the controls' after it. CSV doesn't tell."""
    names, places = list(sample.names), _places(sample)
    if sample.settings.columns:
        return names
    first_control = places.get("id", -1) + 1
    if isinstance(sample.table.syntax, JsonLines) and 0 < first_control < places.get("annotator", 0):
        names[:first_control] = map(_as_imported, names[:first_control])
    labels = [name for name in names if columns.is_label(name) and plain_name(name) not in _RATINGS]
    if len(labels) > 1:
        raise InputError(
            f"{sample.table.path} has the labels {console.listed(labels)}, and doesn't say which the annotators gave.\n"
            f"Name it, for example: --columns label={labels[-1]}"
        )
    return names


def _answer_in(cell: str) -> Any:
    """Equal for two annotators who gave the same, in whatever order."""
    value = values.parse(cell)
    answer = cell if value is None else values.unwrap(value)
    return sorted(map(to_cell, answer)) if isinstance(answer, list) else answer


def _warn_of_disagreement(path: str, answers: list[list[str]]) -> None:
    """`answers` has each task's, one for each annotator."""
    disputed = sum(len({to_cell(_answer_in(answer)) for answer in of_task}) > 1 for of_task in answers)
    if disputed:
        console.warn(f"{path}: annotators disagree on {disputed:,} of {len(answers):,} tasks. Each one's first counts.")
