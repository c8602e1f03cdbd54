"""The files that `cagbert predict` writes with their texts, read as a dataset with those labels."""

import re
import zlib
from collections.abc import Iterator
from typing import Any

from pipeline.readers.datasets import values
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.gathered import Gathering
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import UnreadableError
from pipeline.readers.headers import plain_name
from pipeline.readers.tables import Table

# What a spreadsheet would take for a formula. In CSV such a cell gets an apostrophe, also if it has some already.
FORMULA = re.compile(r"'*(?![-+]?\d+(\.\d+)?$)(\s*[-+=@＝＋－＠]|[\t\r])")
_COPIED = ("id", "qid", "text", "texta", "textb")
_LISTS = ("entities", "labels")  # In JSON. Beside one of them, `label` has the same in words, for people.
# A row's count of what --min-confidence left out; and hashes of its labels, by which an edit can be told.
WITHHELD, AS_PREDICTED = "withheld", "as_predicted"
_ENTITY_IN_WORDS = re.compile(r"(?s)\s*(.+?)\s*[(（]([^()（）]+)[)）]\s*(?:[,，;；、]|$)")


def stamp(*cells: str) -> str:
    """For `AS_PREDICTED`. It begins with a letter, so that no spreadsheet takes it for a number."""
    return "-".join(f"h{zlib.crc32(' '.join(cell.split()).encode(errors='replace')):08x}" for cell in cells)


def stamp_for_doccano(labels: list[Any]) -> str:
    """Whatever the order in which doccano exports them. Numbers are read back as strings."""
    items = (label if isinstance(label, str) else " ".join(map(str, label)) for label in labels)
    return stamp(" ".join(sorted(items)))


def are_withheld(cell: str) -> bool:
    return cell.strip() not in ("", "0", "0.0")


def fits(sample: Sample) -> bool:
    names = set(sample.by_name)
    return (
        "truncated" in names
        and "facts" in names
        and bool(names & {"label", *_LISTS})
        and bool(names & {"text", "texta"})
    )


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
    copied = {name: written for name, written in zip(plain, sample.names, strict=True) if name in _COPIED}
    is_escaped = isinstance(sample.table.syntax, Delimited)

    def as_written(cell: str) -> str:
        return cell[1:] if is_escaped and cell.startswith("'") and FORMULA.match(cell) else cell

    def rows() -> Iterator[Gathering]:
        for line, cells, fault in sample.records():
            row = dict(zip(plain, map(as_written, cells), strict=False))
            try:
                yield line, cells if fault else [*(row[name] for name in copied), _label_of(row)], fault
            except UnreadableError as error:
                yield line, cells, str(error)

    return sample.table.gathered("the texts and labels of predictions", (*copied.values(), "label"), rows)


def went_through_doccano(sample: Sample) -> bool:
    return plain_name(AS_PREDICTED) in sample.by_name and not {"label", "labels"}.isdisjoint(sample.by_name)


def read_from_doccano(sample: Sample) -> Table:
    """A row of which something was withheld has no label, until someone changes what it has."""
    plain = list(map(plain_name, sample.names))
    label = plain.index("label" if "label" in plain else "labels")

    def rows() -> Iterator[Gathering]:
        for line, cells, fault in sample.records():
            row = dict(zip(plain, cells, strict=False))
            if not fault and are_withheld(row.get(WITHHELD, "")):
                labels = values.parse(cells[label]) or list(filter(None, cells[label].removeprefix("[]").split("#")))
                if stamp_for_doccano(labels) == row[plain_name(AS_PREDICTED)]:
                    cells[label] = ""
            yield line, cells, fault

    return sample.table.gathered(sample.table.syntax.describe(), sample.names, rows)


def _label_of(row: dict[str, str]) -> str:
    """From whichever column was edited. If none was, a row that lacks some entities has no label."""
    name = next((name for name in _LISTS if name in row), None)
    if name and "label" in row and row.get("label", "").strip() != _in_words(row[name]).strip():
        return _edited_label(row, name)
    label = row[name or "label"]
    is_as_predicted = not name or stamp(label) in row.get(plain_name(AS_PREDICTED), stamp(label))
    return "" if label.startswith("[") and is_as_predicted and are_withheld(row.get(WITHHELD, "")) else label


def _edited_label(row: dict[str, str], name: str) -> str:
    """For a row whose `label` and whose list, in the column `name`, disagree."""
    of_words, _, of_list = row.get(plain_name(AS_PREDICTED), "").partition("-")
    if stamp(row["label"]) == of_words:
        return row[name]
    if stamp(row[name]) != of_list:
        raise UnreadableError(f"label and {name} disagree; make them agree, or delete one of the two columns")
    if name == "labels":
        return to_cell([label.strip() for label in re.split("[,，、;；]", row["label"]) if label.strip()])
    return to_cell(list(_entities_in(row["label"], values.parse(row[name]) or [])))


def _in_words(cell: str) -> str:
    """A list as `predict` writes it in the column `label`."""
    items = values.parse(cell) or []
    return ", ".join(
        f"{item.get('text')} ({item.get('type')})" if isinstance(item, dict) else str(item) for item in items
    )


def _entities_in(words: str, predicted: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """From "asthma (Disease), aspirin (Drug)". One that was predicted keeps its place; another is looked for."""
    found = list(_ENTITY_IN_WORDS.finditer(words))
    if "".join(match[0] for match in found).strip() != words.strip():
        raise UnreadableError("label must list each entity with its type, as: asthma (Disease), aspirin (Drug)")
    unused = list(predicted)
    for match in found:
        alike = [entity for entity in unused if entity["text"] == match[1]]
        earlier = next((entity for entity in alike if entity["type"] == match[2]), alike[0] if alike else None)
        if earlier:
            unused.remove(earlier)
        yield (earlier or {"text": match[1]}) | {"type": match[2].strip()}
