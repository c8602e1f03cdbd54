"""What is particular to the exports of annotation tools."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.syntax import is_blank
from pipeline.readers.tables import Table


def is_label_studio(sample: Sample) -> bool:
    """Its full export lists each task's `annotations`, of which each has a `result`."""
    annotations = sample.by_name.get("annotations", [])
    return bool(annotations) and all(cell == "[]" or re.search("""["']result["']""", cell) for cell in annotations)


def are_label_studio_tasks(sample: Sample) -> bool:
    """Tasks that are yet to be imported have `predictions`, and no `annotations`."""
    predictions = sample.by_name.get("predictions", [])
    return "annotations" not in sample.by_name and any('"from_name"' in cell for cell in predictions)


def task_of_predictions(sample: Sample) -> str | None:
    return (
        "regression" if any('"value": {"number":' in cell for cell in sample.by_name.get("predictions", [])) else None
    )


def with_predictions_as_labels(sample: Sample) -> Table:
    """A task's own data may have a label too, which then counts."""
    names = sample.table.names
    renamed = tuple("label" if name == "predictions" and "label" not in names else name for name in names)
    return replace(sample.table, names=renamed)


def is_prodigy(sample: Sample) -> bool:
    answers = set(sample.by_name.get("answer", ()))
    return "inputhash" in sample.by_name or {"accept"} <= answers <= {"accept", "reject", "ignore"}


def accepted_labels(labels: pa.Array, verdicts: pa.Array) -> pa.Array:
    """An accepted row without a label has no entity, and a row that wasn't accepted says nothing.

    Prodigy writes "accept". In Label Studio's short exports, it is enough that the row has an annotation's number.
    """
    is_accepted = pc.match_substring_regex(verdicts, r"^(accept|[\d.]+)$")
    return pc.if_else(is_accepted, pc.if_else(is_blank(labels), "[]", labels), "")


def is_doccano(sample: Sample) -> bool:
    """It adds `Comments`, and writes a span as `[7, 9, "LOC"]`, or with a `start_offset`."""
    cells = [cell for name in ("label", "labels", "entities") for cell in sample.by_name.get(name, [])[:200]]
    has_spans = any(re.match(r"""\[\[("?\d+"?, ?){2}["']|.*["']start_offset["']""", cell[:500]) for cell in cells)
    return has_spans or (bool(cells) and any(cell == "[]" for cell in sample.by_name.get("comments", [])))
