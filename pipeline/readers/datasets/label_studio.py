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
from pipeline.readers.formats.json_records import JsonLines, to_cell
from pipeline.readers.headers import plain_name
from pipeline.readers.tables import GatheredRecord, Table
from pipeline.support import console

BOOKKEEPING = "annotationid annotator createdat updatedat leadtime agreement"
# The types of control, which is Label Studio's word for a field that an annotator fills in.
_SPAN_TYPE = "labels"
_CHOICE_TYPES = ("choices", "taxonomy")
_NUMBER_TYPES = ("number", "rating")
_RATING_NAMES = ("rating", "star", "stars", "score")
_Result = list[dict[str, Any]]  # What one annotator gave: a part for each region or choice, which names its control.


# The full export.


def is_full_export(sample: Sample) -> bool:
    """Whether it lists each task's `annotations`, of which each has a `result`."""
    annotations = sample.by_name.get("annotations", [])
    return bool(annotations) and all(cell == "[]" or re.search("""["']result["']""", cell) for cell in annotations)


def read_full_export(sample: Sample) -> Table:
    """A table whose label is what the first annotator gave in one control.

    `--columns label=NAME` chooses that control, or a column.
    """
    path = sample.table.path
    place = _places_by_name(sample)["annotations"]
    records = list(sample.records())
    results_by_task = [[] if fault else _results_in(cells[place]) for _, cells, fault in records]
    asked = {name for role, name in columns.assignments(sample.settings.columns) if role == "label"}
    controls = _controls_to_read(path, results_by_task, asked)

    answers_by_task = []
    for (_, cells, fault), results in zip(records, results_by_task, strict=True):
        answers = [_parts_of_controls(result, controls) for result in results]
        answers_by_task.append(list(map(to_cell, answers)))
        if not fault:
            cells[place] = to_cell([{"result": answer} for answer in answers[:1]])
    _warn_of_disagreement(path, answers_by_task)

    names = [name if name in asked else _as_imported(name) for name in sample.names]
    asked_controls = (asked & controls) - set(sample.names)
    names[place] = min(asked_controls, default="annotations")
    control_names = sorted(map(str, controls))
    return _table_of(sample, records, names, f"the control {console.listed(control_names)}")


def _results_in(cell: str) -> list[_Result]:
    """The result of each annotation that wasn't skipped. What is said about a region, and relations, are left out."""
    results = []
    for annotation in values.parse(cell) or []:
        if isinstance(annotation, dict) and not annotation.get("was_cancelled"):
            parts = annotation.get("result") or []
            results.append([part for part in parts if _is_answer(part)])
    return results


def _is_answer(part: Any) -> bool:
    if not isinstance(part, dict) or not isinstance(part.get("value"), dict):
        return False
    return _control_type(part) == _SPAN_TYPE or "start" not in part["value"]


def _control_type(part: dict[str, Any]) -> str | None:
    return next((name for name in (_SPAN_TYPE, *_CHOICE_TYPES, *_NUMBER_TYPES) if name in part["value"]), None)


def _parts_of_controls(result: _Result, controls: set[Any]) -> _Result:
    return [part for part in result if part.get("from_name") in controls]


def _controls_to_read(path: str, results_by_task: list[list[_Result]], asked: set[str]) -> set[Any]:
    """The control that was asked for; else every control of spans; else the one of choices, or of numbers."""
    results = (result for results in results_by_task for result in results)
    parts = (part for result in results for part in result)
    used = dict.fromkeys((_control_type(part), part.get("from_name")) for part in parts)
    named = {control for _, control in used if control in asked}
    if named:
        return named
    of_spans = {control for control_type, control in used if control_type == _SPAN_TYPE}
    of_choices = [control for control_type, control in used if control_type in _CHOICE_TYPES]
    of_numbers = [control for control_type, control in used if control_type in _NUMBER_TYPES]
    if of_spans:
        unread = [control for control in of_choices if control not in of_spans]
        if unread and not asked:
            console.warn(f"{path}: its spans are read. For its choices, give --columns label={unread[0]}")
        return of_spans
    candidates = of_choices or of_numbers
    if len(candidates) > 1 and not asked:
        names = list(map(str, candidates))
        raise InputError(
            f"{path} has several controls that may be the label: {console.listed(names)}.\n"
            f"Name one, for example: --columns label={names[0]}"
        )
    return set(candidates[:1])


# The short exports.


def is_short_export(sample: Sample) -> bool:
    return "annotationid" in sample.by_name


def read_short_export(sample: Sample) -> Table:
    """A table of each task's first annotation. The export has a row for each annotation."""
    names = _names_without_imported_labels(sample)
    records_by_task = _records_by_task(sample)
    answer_places = [at for at, name in enumerate(names) if plain_name(name) not in BOOKKEEPING.split()]

    def answer_of(cells: list[str]) -> str:
        return to_cell([_comparable(cells[at]) for at in answer_places])

    answers_by_task = []
    for records in records_by_task:
        answers_by_task.append([answer_of(cells) for _, cells, fault in records if not fault])
    _warn_of_disagreement(sample.table.path, answers_by_task)
    first_records = [records[0] for records in records_by_task]
    return _table_of(sample, first_records, names, "a row for each task")


def _records_by_task(sample: Sample) -> list[list[GatheredRecord]]:
    """Each task's records, the earliest annotation first. A record without a task's id stands alone."""
    places = _places_by_name(sample)
    by_task: dict[str | int, list[GatheredRecord]] = {}
    for number, record in enumerate(sample.records()):
        _, cells, fault = record
        task_id = ""
        if not fault and "id" in places:
            task_id = cells[places["id"]]
        by_task.setdefault(task_id or number, []).append(record)

    def annotation_number(record: GatheredRecord) -> str:
        _, cells, _ = record
        return cells[places["annotationid"]].zfill(20)

    for records in by_task.values():
        if len(records) > 1:
            records.sort(key=annotation_number)
    return list(by_task.values())


def _names_without_imported_labels(sample: Sample) -> list[str]:
    """The columns' names, changed so that a label that was imported isn't taken for the annotators'.

    JSON-MIN has the imported columns before the task's id, and the controls' after it. CSV doesn't tell.
    """
    names = list(sample.names)
    if sample.settings.columns:
        return names
    places = _places_by_name(sample)
    first_control = places.get("id", -1) + 1
    if isinstance(sample.table.syntax, JsonLines) and 0 < first_control < places.get("annotator", 0):
        names[:first_control] = map(_as_imported, names[:first_control])
    labels = [name for name in names if columns.is_label_name(name) and plain_name(name) not in _RATING_NAMES]
    if len(labels) > 1:
        raise InputError(
            f"{sample.table.path} has the labels {console.listed(labels)}, and doesn't say which the annotators gave.\n"
            f"Name it, for example: --columns label={labels[-1]}"
        )
    return names


# Tasks that are yet to be imported.


def are_tasks(sample: Sample) -> bool:
    """Whether it has `predictions` in Label Studio's form or from `predict`, and no `annotations`."""
    if "annotations" in sample.by_name:
        return False
    cells = sample.by_name.get("predictions", [])
    are_from_predict = bool(cells) and predictions.WITHHELD in sample.by_name
    return are_from_predict or any('"from_name"' in cell for cell in cells)


def stated_task(sample: Sample) -> str | None:
    """Regression, if the predictions are numbers. Any other task is found from the labels."""
    if any('"value": {"number":' in cell for cell in sample.by_name.get("predictions", [])):
        return "regression"
    return None


def read_tasks(sample: Sample) -> Table:
    """A table whose labels are the predictions, but for rows of which something was withheld.

    A task's own data may have a label too, which then counts in their place.
    """
    if "label" in sample.names:
        return sample.table
    names = ["label" if name == "predictions" else name for name in sample.names]
    if predictions.WITHHELD not in names:
        return replace(sample.table, names=tuple(names))
    withheld_place = names.index(predictions.WITHHELD)
    records = list(sample.records())
    for _, cells, fault in records:
        if not fault and predictions.are_withheld(cells[withheld_place]):
            cells[names.index("label")] = ""
    return _table_of(sample, records, names, "with its predictions as labels")


# What the three share.


def _places_by_name(sample: Sample) -> dict[str, int]:
    return {plain_name(name): at for at, name in enumerate(sample.names)}


def _table_of(sample: Sample, records: list[GatheredRecord], names: list[str], about: str) -> Table:
    description = f"{sample.table.syntax.describe()}, {about}"
    return sample.table.gathered(description, tuple(names), lambda: iter(records))


def _as_imported(name: str) -> str:
    return f"imported {name}" if columns.is_label_name(name) else name


def _comparable(cell: str) -> Any:
    """A cell's value in a form that is equal for two annotators who gave the same, in whatever order."""
    value = values.parse(cell)
    if value is None:
        return cell
    answer = values.unwrap(value)
    if isinstance(answer, list):
        return sorted(map(to_cell, answer))
    return answer


def _warn_of_disagreement(path: str, answers_by_task: list[list[str]]) -> None:
    disputed = 0
    for answers in answers_by_task:
        distinct = {to_cell(_comparable(answer)) for answer in answers}
        if len(distinct) > 1:
            disputed += 1
    if disputed:
        tasks = len(answers_by_task)
        console.warn(f"{path}: annotators disagree on {disputed:,} of {tasks:,} tasks. Each one's first counts.")
