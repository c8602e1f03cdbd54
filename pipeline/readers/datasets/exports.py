"""What is particular to the exports of annotation tools."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.syntax import is_blank


def is_label_studio(sample: Sample) -> bool:
    """Its full export lists each task's `annotations`, of which each has a `result`."""
    annotations = sample.by_name.get("annotations", [])
    return bool(annotations) and all(cell == "[]" or re.search("""["']result["']""", cell) for cell in annotations)


def is_prodigy(sample: Sample) -> bool:
    answers = set(sample.by_name.get("answer", ()))
    return "inputhash" in sample.by_name or {"accept"} <= answers <= {"accept", "reject", "ignore"}


def accepted_labels(labels: pa.Array, verdicts: pa.Array) -> pa.Array:
    """In Prodigy, an accepted row without a label has no entity, and a row that wasn't accepted says nothing."""
    return pc.if_else(pc.equal(verdicts, "accept"), pc.if_else(is_blank(labels), "[]", labels), "")


def is_doccano(sample: Sample) -> bool:
    """It adds `Comments`, and writes a span as `[7, 9, "LOC"]`, or with a `start_offset`."""
    cells = [cell for name in ("label", "labels", "entities") for cell in sample.by_name.get(name, [])[:200]]
    has_spans = any(re.match(r"""\[\[("?\d+"?, ?){2}["']|.*["']start_offset["']""", cell[:500]) for cell in cells)
    return has_spans or (bool(cells) and any(cell == "[]" for cell in sample.by_name.get("comments", [])))
