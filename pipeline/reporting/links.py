"""The links between a pair's two texts, as predictions and `explain` show them."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.shards import structs_as_dicts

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
    found = structs_as_dicts(links.filter(is_shown), ("relation", "predicate", "object", *_PLACES))
    shown: list[list[dict[str, Any]]] = [[] for _ in range(len(rows))]
    seen = set()
    for row, pair, link in zip(row_numbers.to_pylist(), texts, found, strict=True):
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
