"""The files that `cagbert predict` writes with their texts, read as a dataset with those labels."""

import re
from collections.abc import Iterator

from pipeline.readers.datasets import values
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.gathered import Gathering
from pipeline.readers.headers import plain_name
from pipeline.readers.tables import Table

# What a spreadsheet would take for a formula. In CSV such a cell gets an apostrophe, also if it has some already.
FORMULA = re.compile(r"'*(?![-+]?\d+(\.\d+)?$)(\s*[-+=@＝＋－＠]|[\t\r])")
_COPIED = ("id", "qid", "text", "texta", "textb")
_LABELS = ("entities", "labels", "label")  # Beside the first two, `label` is in words, for people.


def fits(sample: Sample) -> bool:
    names = set(sample.by_name)
    return {"label", "facts", "truncated"} <= names and bool(names & {"text", "texta"})


def task(sample: Sample) -> str | None:
    """By a table's columns; else by the first row's `label` and `scores`."""
    label, scores = (values.parse("".join(sample.by_name.get(name, [])[:1])) for name in ("label", "scores"))
    are_numbers = isinstance(scores, list) and all(isinstance(score, str) for score in scores)
    if "entities" in sample.by_name or (isinstance(label, list) and are_numbers):
        return "ner"
    if "labels" in sample.by_name or (isinstance(label, list) and "confidence" not in sample.by_name):
        return "multilabel"
    if not scores:
        return "regression"
    if "error" in sample.by_name and not {"confidence", "calibratedconfidence"} & set(sample.by_name):
        return None  # An earlier release's.
    return "single" if "text" in sample.by_name else "ranking" if "qid" in sample.by_name else "pair"


def read(sample: Sample) -> Table:
    plain = list(map(plain_name, sample.names))
    places = [place for place, name in enumerate(plain) if name in _COPIED]
    names = [sample.names[place] for place in places]
    places.append(next(plain.index(name) for name in _LABELS if name in plain))
    is_escaped = isinstance(sample.table.syntax, Delimited)

    def as_written(cell: str) -> str:
        return cell[1:] if is_escaped and cell.startswith("'") and FORMULA.match(cell) else cell

    def rows() -> Iterator[Gathering]:
        for line, cells, fault in sample.table.records():
            if line > sample.header_line and any(cells):
                padded = cells + [""] * len(sample.names)
                yield line, cells if fault else [as_written(padded[place]) for place in places], fault

    return sample.table.gathered("the texts and labels of predictions", (*names, "label"), rows)
