"""Which of two labels is the positive one: what precision and recall are about, and in ranking the right answer."""

from collections import Counter

import pyarrow.compute as pc

from kg.errors import InputError
from kg.support import console
from pipeline.shards.manifest import Manifest
from training.data.splits import labelled_rows, tables

_YES = ("1", "yes", "true", "pos", "positive", "是", "好评", "正面", "正向", "积极")


def number_of(labels: list[str], given: str | None) -> int | None:
    """By default the one that sorts last, unless the other is a word for yes. None unless there are two."""
    if given is None:
        return None if len(labels) != 2 else 0 if labels[0].lower() in _YES and labels[1] != "2" else 1
    if len(labels) != 2 or given not in labels:
        raise InputError(
            f"--positive-label is {given!r}, but must be one of exactly two labels. "
            f"These are: {console.listed(labels)}."
        )
    return labels.index(given)


def less_common_label(shards: str, manifest: Manifest) -> str | None:
    """In the whole train split. None if the two are as common."""
    counts = Counter(dict.fromkeys(manifest.labels, 0))
    for table in tables(shards, manifest, "train", ["label"]) if labelled_rows(manifest, "train") else ():
        counts.update({item["values"]: item["counts"] for item in pc.value_counts(table["label"]).to_pylist()})
    ranked = counts.most_common()
    return ranked[1][0] if len(ranked) == 2 and ranked[1][1] < ranked[0][1] else None
