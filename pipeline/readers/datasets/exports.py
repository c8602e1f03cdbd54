"""What is particular to the exports of doccano and Prodigy."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.syntax import is_blank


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
    """It adds an id and `Comments`, and writes a span as `[7, 9, "LOC"]`, or with a `start_offset`."""
    cells = [cell for name in ("label", "labels", "entities") for cell in sample.by_name.get(name, [])[:200]]
    has_spans = any(re.match(r"""\[\[("?\d+"?, ?){2}["']|.*["']start_offset["']""", cell[:500]) for cell in cells)
    return (has_spans and "id" in sample.by_name) or (
        bool(cells) and any(cell == "[]" for cell in sample.by_name.get("comments", []))
    )
