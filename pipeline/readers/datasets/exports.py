"""The signs of annotation tools' exports."""

import re

from pipeline.readers.datasets.sample import Sample


def is_label_studio(sample: Sample) -> bool:
    """Its full export lists each task's `annotations`, of which each has a `result`."""
    annotations = sample.by_name.get("annotations", [])
    return bool(annotations) and all(cell == "[]" or re.search("""["']result["']""", cell) for cell in annotations)


def is_doccano(sample: Sample) -> bool:
    """It adds `Comments`, and writes a span as `[7, 9, "LOC"]`, or with a `start_offset`."""
    cells = [cell for name in ("label", "labels", "entities") for cell in sample.by_name.get(name, [])[:200]]
    has_spans = any(re.match(r"""\[\[\d+, ?\d+, ?["']|.*["']start_offset["']""", cell[:500]) for cell in cells)
    return has_spans or (bool(cells) and any(cell == "[]" for cell in sample.by_name.get("comments", [])))
