"""Columns that lie inside a cell's JSON, which --columns names by their paths, as in `text=fields.text`.

A list on the way to the text gives a row for each of its items. A number in a path takes one item of a list.
"""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from pipeline.readers.datasets import columns, guessing, values
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.json_records import as_cells, to_cell
from pipeline.readers.tables import GatheredRecord, Table

_ROWS_TRIED = 50


def has_paths(sample: Sample) -> bool:
    names = [name for _, name in columns.assignments(sample.settings.columns)]
    return any(name not in sample.names and name.partition(".")[0] in sample.names for name in names)


def read_nested(sample: Sample) -> Table:
    assigned = sorted(columns.assignments(sample.settings.columns), key=lambda pair: pair[0] != "text_a")
    paths = [[name] if name in sample.names else name.split(".") for _, name in assigned]

    def rows() -> Iterator[GatheredRecord]:
        for line, cells, fault in sample.records():
            found = [] if fault else list(_rows_in([_record(sample, cells)] * len(paths), paths))
            if not found:
                yield line, cells, fault or f"nothing at {assigned[0][1]}"
            for row in found:
                yield line, [cell.encode(errors="replace").decode() for cell in as_cells(row)], ""

    about = ", ".join(name for _, name in assigned)
    return sample.table.gathered(f"from the keys {about}", tuple(role for role, _ in assigned), rows)


def _record(sample: Sample, cells: list[str]) -> dict[str, Any]:
    return {name: values.parse(cell) or cell for name, cell in zip(sample.names, cells, strict=False)}


def _rows_in(nodes: list[Any], paths: list[list[str]]) -> Iterator[list[Any]]:
    """Follow each path from its node. The first is the text's, and those that are still with it share its lists."""
    node = nodes[0]
    if not paths[0]:
        yield list(map(_at, nodes, paths))
    elif isinstance(node, list) and not paths[0][0].isdecimal():
        for item in node:
            yield from _rows_in([item if other is node else other for other in nodes], paths)
    else:
        step = paths[0][:1]
        follow = [other is node and path[:1] == step for other, path in zip(nodes, paths, strict=True)]
        child = _at(node, step)
        nodes = [child if follows else other for other, follows in zip(nodes, follow, strict=True)]
        yield from _rows_in(nodes, [path[follows:] for path, follows in zip(paths, follow, strict=True)])


def _at(node: Any, path: list[str]) -> Any:
    """The value at a path, or None. Past a list, it is a list of each item's."""
    if not path:
        return node
    if isinstance(node, list) and path[0].isdecimal():
        return _at(node[int(path[0])], path[1:]) if int(path[0]) < len(node) else None
    if isinstance(node, list):
        return [_at(item, path) for item in node]
    return _at(node.get(path[0]), path[1:]) if isinstance(node, dict) else None


def likely_paths(sample: Sample) -> Iterator[str]:
    """Values of --columns to try: the path of the longest texts, with each one that may lead to their labels."""
    cells_by_path: dict[str, list[str]] = defaultdict(list)

    def visit(node: Any, path: str) -> None:
        if not isinstance(node, dict):
            cells_by_path[path].append(node if isinstance(node, str) else to_cell(node))
        for item in node[:_ROWS_TRIED] if isinstance(node, list) else [node]:
            for key, child in item.items() if isinstance(item, dict) else ():
                visit(child, f"{path}.{key}".lstrip("."))

    for cells in sample.rows[:_ROWS_TRIED]:
        visit(_record(sample, cells), "")
    texts = [path for path, cells in cells_by_path.items() if guessing.is_prose(cells)]
    text = max(texts, key=lambda path: fmean(map(len, cells_by_path[path])), default="")
    if "." not in text:
        return
    for path, cells in cells_by_path.items():
        if any(map(guessing.holds_entities, cells)) and "{}" not in cells:
            yield f"text={text},label={path}"
    for path in cells_by_path:
        if columns.is_label_name(path.rpartition(".")[2]):
            yield f"text={text},label={path}"
    if not sample.is_labelled:
        yield f"text={text}"
