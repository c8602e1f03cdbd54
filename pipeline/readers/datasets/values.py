"""Cells that hold a list or an object, in JSON or as Python prints it, and what annotation tools wrap a label in."""

import ast
import re
import warnings
from typing import Any

from kg.scripts import unspaced_characters
from pipeline.readers.formats import json_records
from pipeline.readers.formats.syntax import UnreadableError

_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++\.?\d*+"""
_NUMPY_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM})\s*+)++\]")
_WRAPPERS = ("result", "value", "entities", "ents", "spans", "choices", "rating", "number", "cats", "labels", "label")


def parse(cell: str) -> Any:
    """The list or dict that a cell spells, with numbers as strings; None if it is neither."""
    if not cell.startswith(("[", "{")):
        return None
    try:
        return json_records.decode(cell)
    except UnreadableError:
        if _NUMPY_LIST.fullmatch(cell):  # Without commas, Python would join its strings into one.
            cell = f"[{','.join(re.findall(_ITEM, cell))}]"
    try:
        with warnings.catch_warnings(action="ignore"):
            value = json_records.decode(json_records.to_cell(ast.literal_eval(cell)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, list | dict) else None


def strings_in(cell: str) -> list[str] | None:
    value = parse(cell)
    return value if isinstance(value, list) and set(map(type, value)) <= {str} else None


def unwrap(value: Any) -> Any:
    """Without the objects around it that have one of `_WRAPPERS`, as Label Studio's and spaCy's do. None if skipped."""
    if isinstance(value, dict) and value.keys() == {"taxonomy"} and isinstance(value["taxonomy"], list):
        return [" > ".join(map(str, path)) if isinstance(path, list) else path for path in value["taxonomy"]]
    if isinstance(value, dict) and ("result" in value or "from_name" in value or len(value) == 1):
        return next((unwrap(value[key]) for key in _WRAPPERS if key in value), value)
    if not isinstance(value, list) or not value or not isinstance(value[0], dict):
        return value
    items = [item for item in value if not (isinstance(item, dict) and item.get("type") == "relation")]
    if "result" in value[0]:  # One for each annotator, of which the first counts.
        return next((unwrap(item) for item in items if isinstance(item, dict) and not item.get("was_cancelled")), None)
    return [part for item in map(unwrap, items) for part in (item if isinstance(item, list) else [item])]


def join(tokens: list[str]) -> tuple[str, list[int]]:
    """The text, and each token's start in it. Words get spaces between them; characters and Chinese words don't."""
    unspaced, are_words = unspaced_characters(), any(len(token) > 1 for token in tokens)
    parts: list[str] = []
    starts, length = [], 0
    for token in tokens:
        if are_words and token and parts and not unspaced[ord(token[0])] and not unspaced[ord(parts[-1][-1])]:
            parts.append(" ")
            length += 1
        starts.append(length)
        parts += [token] if token else []
        length += len(token)
    return "".join(parts), starts
