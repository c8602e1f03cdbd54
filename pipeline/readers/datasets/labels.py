"""Labels as people write them, and the task that they imply."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.readers.datasets.ner_tags import looks_tagged
from pipeline.readers.formats import json_records
from pipeline.readers.formats.syntax import UnreadableError

_SEPARATORS = re.compile(r"[,，、;；|]")
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+)?")
_ANSWERS_TO_RANK = 4


def number_suffix(labels: Iterable[str]) -> str:
    """How whole numbers are spelt: `1.0` is the label `1`, unless the dataset only ever writes `1.0`."""
    suffixes = {match[2] or "" for label in labels if (match := _WHOLE_NUMBER.fullmatch(label))}
    return min(suffixes, default="")


def read_labels(cells: pa.Array, several: bool, suffix: str) -> pa.Array:
    """A label, or a list of them if there are `several`, for each cell; null for a blank one."""

    def one(label: str) -> str:
        match = _WHOLE_NUMBER.fullmatch(label)
        return unicodedata.normalize("NFKC", match[1]) + suffix if match else label

    def read(cell: str) -> str | list[str] | None:
        if not cell:
            return None
        return list(dict.fromkeys(map(one, split_labels(cell)))) if several else one(cell)

    distinct = pc.dictionary_encode(cells)
    labels = [read(cell.strip()) for cell in distinct.dictionary.to_pylist()]
    return pa.array(labels, pa.list_(pa.string()) if several else pa.string()).take(distinct.indices)


def split_labels(cell: str) -> list[str]:
    """`心,肺`, `心、肺`, `["心","肺"]` and Python's `['心', '肺']` are all two labels."""
    if not _is_list(cell):
        parts = _SEPARATORS.split(cell)
    else:
        try:
            parts = [
                part if isinstance(part, str) else json_records.to_cell(part) for part in json_records.decode(cell)
            ]
        except UnreadableError:
            parts = ["".join(part) for part in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s,，'"]+)""", cell[1:-1])]
    return [part.strip().encode(errors="replace").decode() for part in parts if part.strip()]


def are_multilabel(cells: Iterable[str]) -> bool:
    """Whether some labels are lists, or combine parts that also occur otherwise. `Food, drink` alone is one class."""
    distinct = set(cells)
    if any(_is_list(cell) and (not re.fullmatch(r"\[[^\d\s,，'\"]+\]", cell)) for cell in distinct):
        return True
    combined = [parts for cell in distinct if len(parts := set(split_labels(cell))) > 1]
    uses = Counter(part for cell in distinct for part in set(split_labels(cell)))
    return any(all(uses[part] > 1 for part in parts) or not parts.isdisjoint(distinct) for parts in combined)


def detect_task(labels: list[str], first_texts: list[str], is_pair: bool, has_qid: bool) -> str:
    """From a sample of labels, and the first texts of the first file."""
    if not is_pair and 2 * sum(map(looks_tagged, tried := [label for label in labels[:200] if label != "[]"])) > len(
        tried
    ):
        return "ner"
    if are_multilabel(labels):
        return "multilabel"
    if not is_pair:
        return "single"
    runs = sum(1 for _ in groupby(first_texts))
    is_binary = len({match[1] if (match := _WHOLE_NUMBER.fullmatch(label)) else label for label in labels}) <= 2
    return (
        "ranking" if is_binary and (has_qid or (runs > 1 and len(first_texts) >= _ANSWERS_TO_RANK * runs)) else "pair"
    )


def _is_list(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")
