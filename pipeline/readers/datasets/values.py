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
            items = re.findall(_ITEM, cell)
            cell = f"[{','.join(items)}]"
    try:
        with warnings.catch_warnings(action="ignore"):
            literal = ast.literal_eval(cell)
            value = json_records.decode(json_records.to_cell(literal))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, list | dict) else None


def strings_in(cell: str) -> list[str] | None:
    """The list of strings that a cell spells; None if it spells anything else."""
    value = parse(cell)
    if isinstance(value, list) and set(map(type, value)) <= {str}:
        return value
    return None


def unwrap(value: Any) -> Any:
    """A label without the objects that tools such as Label Studio and spaCy put around it.

    The result is None if every annotator skipped the row.
    """
    if isinstance(value, dict):
        return _unwrap_object(value)
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return _unwrap_objects(value)
    return value


def _unwrap_object(value: dict[str, Any]) -> Any:
    if value.keys() == {"taxonomy"} and isinstance(value["taxonomy"], list):
        return [_taxonomy_label(path) for path in value["taxonomy"]]
    if "result" in value or "from_name" in value or len(value) == 1:
        for key in _WRAPPERS:
            if key in value:
                return unwrap(value[key])
    return value


def _taxonomy_label(path: Any) -> Any:
    if isinstance(path, list):
        return " > ".join(map(str, path))
    return path


def _unwrap_objects(value: list[Any]) -> Any:
    items = [item for item in value if not (isinstance(item, dict) and item.get("type") == "relation")]
    if "result" in value[0]:  # There is an item for each annotator, and the first one's counts.
        for item in items:
            if isinstance(item, dict) and not item.get("was_cancelled"):
                return unwrap(item)
        return None
    parts = []
    for item in map(unwrap, items):
        if isinstance(item, list):
            parts += item
        else:
            parts.append(item)
    return parts


def join(tokens: list[str]) -> tuple[str, list[int]]:
    """The text, and each token's start in it. Words get spaces between them; characters and Chinese words don't."""
    unspaced = unspaced_characters()
    are_words = any(len(token) > 1 for token in tokens)
    parts: list[str] = []
    starts = []
    length = 0
    for token in tokens:
        if are_words and token and parts and not unspaced[ord(token[0])] and not unspaced[ord(parts[-1][-1])]:
            parts.append(" ")
            length += 1
        starts.append(length)
        if token:
            parts.append(token)
            length += len(token)
    return "".join(parts), starts
