"""The links between a pair's two texts, as predictions and `explain` show them."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_SENTENCES = {
    "alias": "{name} is an alias of {other}",
    "subject": "{name} has the {predicate} {other}",
    "sibling": "{name} and {other} both have the {predicate} {object}",
}
_PLACES = ("field", "start", "end", "other_start", "other_end")


def links_shown(rows: pa.RecordBatch) -> list[list[dict[str, Any]]]:
    """For each row, the links that the graph found, each with a sentence as its `text`.

    A name that the other text has too, or that is alone, is left out. So is the second link between two siblings.
    """
    links = rows["links"].flatten()
    is_shown = pc.is_in(links.field("relation"), pa.array(list(_SENTENCES)))
    row_numbers = pc.list_parent_indices(rows["links"]).filter(is_shown)
    texts = zip(rows["text_a"].take(row_numbers).to_pylist(), rows["text_b"].take(row_numbers).to_pylist(), strict=True)
    shown: list[list[dict[str, Any]]] = [[] for _ in range(len(rows))]
    seen = set()
    for row, pair, link in zip(row_numbers.to_pylist(), texts, _as_dicts(links.filter(is_shown)), strict=True):
        name = pair[link["field"]][link["start"] : link["end"]]
        other = pair[1 - link["field"]][link["other_start"] : link["other_end"]]
        if (row, link["relation"], name, other) in seen:
            continue
        seen.add((row, link["relation"], name, other))
        if link["relation"] == "sibling":
            seen.add((row, "sibling", other, name))
        text = _SENTENCES[link["relation"]].format(name=name, other=other, **link)
        shown[row].append({"relation": link["relation"], "text": text} | {key: link[key] for key in _PLACES})
    return shown


def _as_dicts(structs: pa.StructArray) -> list[dict[str, Any]]:
    """As `to_pylist`, which takes several times as long."""
    columns = {field.name: structs.field(field.name).to_numpy(zero_copy_only=False).tolist() for field in structs.type}
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
