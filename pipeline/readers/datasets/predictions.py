"""The files that `cagbert predict` writes with their texts, read as a dataset with those labels."""

import re
import zlib
from collections.abc import Iterator
from typing import Any

from pipeline.readers.datasets import values
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import UnreadableError
from pipeline.readers.headers import plain_name
from pipeline.readers.tables import GatheredRecord, Table

# What a spreadsheet would take for a formula. In CSV such a cell gets an apostrophe, also if it has some already.
FORMULA = re.compile(r"'*(?![-+]?\d+(\.\d+)?$)(\s*[-+=@＝＋－＠]|[\t\r])")
WITHHELD = "withheld"  # The column that counts what --min-confidence left out of a row.
AS_PREDICTED = "as_predicted"  # The column with hashes of a row's labels, by which an edit can be told.
_STAMPS = plain_name(AS_PREDICTED)
_COPIED = ("id", "qid", "text", "texta", "textb")
_LISTS = ("entities", "labels")  # These columns hold JSON. Beside one of them, `label` has the same in words.
_ENTITY_IN_WORDS = re.compile(r"(?s)\s*(.+?)\s*[(（]([^()（）]+)[)）]\s*(?:[,，;；、]|$)")


def stamp(*cells: str) -> str:
    """A hash of each cell, for `AS_PREDICTED`. It begins with a letter, or a spreadsheet may take it for a number."""
    hashes = []
    for cell in cells:
        words = " ".join(cell.split())
        checksum = zlib.crc32(words.encode(errors="replace"))
        hashes.append(f"h{checksum:08x}")
    return "-".join(hashes)


def stamp_for_doccano(labels: list[Any]) -> str:
    """A stamp that holds in whatever order doccano exports the labels, and if their numbers come back as strings."""
    items = []
    for label in labels:
        if not isinstance(label, str):
            label = " ".join(map(str, label))
        items.append(label)
    return stamp(" ".join(sorted(items)))


def unescaped(cell: str) -> str:
    """A cell of our CSV, without the apostrophe that keeps it from being a formula."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def are_withheld(cell: str) -> bool:
    """Whether a cell of the column `WITHHELD` counts anything."""
    return cell.strip() not in ("", "0", "0.0")


def are_predictions(sample: Sample) -> bool:
    names = set(sample.by_name)
    has_label = not names.isdisjoint(("label", *_LISTS))
    has_text = "text" in names or "texta" in names
    return "truncated" in names and "facts" in names and has_label and has_text


def stated_task(sample: Sample) -> str | None:
    """The task that the columns show; or else the first row's `label` and `scores`."""
    names = set(sample.by_name)
    label = values.parse(sample.first_value("label"))
    scores = values.parse(sample.first_value("scores"))
    has_listed_scores = isinstance(scores, list) and all(isinstance(score, str) for score in scores)
    if "entities" in names or (isinstance(label, list) and has_listed_scores):
        return "ner"
    if "labels" in names or (isinstance(label, list) and "confidence" not in names):
        return "multilabel"
    if not scores:
        return "regression"
    if "error" in names and names.isdisjoint(("confidence", "calibratedconfidence")):
        return None  # Users have files with these columns for several tasks, so their labels must decide.
    if "text" in names:
        return "single"
    if "qid" in names:
        return "ranking"
    return "pair"


def read_predictions(sample: Sample) -> Table:
    """A table of the ids and texts, and of each row's label as it was predicted or corrected."""
    plain_names = list(map(plain_name, sample.names))
    copied = {plain: name for plain, name in zip(plain_names, sample.names, strict=True) if plain in _COPIED}
    is_escaped = isinstance(sample.table.syntax, Delimited)

    def rows() -> Iterator[GatheredRecord]:
        for line, cells, fault in sample.records():
            if fault:
                yield line, cells, fault
                continue
            row = dict(zip(plain_names, map(unescaped, cells) if is_escaped else cells, strict=False))
            copied_cells = [row[name] for name in copied]
            try:
                label = _label_of(row)
            except UnreadableError as error:
                yield line, cells, str(error)
            else:
                yield line, [*copied_cells, label], ""

    return sample.table.gathered("the texts and labels of predictions", (*copied.values(), "label"), rows)


def _label_of(row: dict[str, str]) -> str:
    """A row's label, from whichever column was edited. If none was, a row that lacks some entities has no label."""
    list_name = next((name for name in _LISTS if name in row), None)
    if list_name is None:
        label = row["label"]
    else:
        label = row[list_name]
        if "label" in row and row["label"].strip() != _in_words(label).strip():
            return _edited_label(row, list_name)
        if _STAMPS in row and stamp(label) not in row[_STAMPS]:  # Both columns were edited alike.
            return label
    if label.startswith("[") and are_withheld(row.get(WITHHELD, "")):
        return ""
    return label


def _edited_label(row: dict[str, str], list_name: str) -> str:
    """The label of a row whose `label` and whose list disagree, from the one of the two that has changed."""
    words = row["label"]
    listed = row[list_name]
    words_stamp, _, list_stamp = row.get(_STAMPS, "").partition("-")
    if stamp(words) == words_stamp:
        return listed
    if stamp(listed) != list_stamp:
        raise UnreadableError(f"label and {list_name} disagree; make them agree, or delete one of the two columns")
    if list_name == "labels":
        labels = [label.strip() for label in re.split("[,，、;；]", words)]
        return to_cell([label for label in labels if label])
    predicted = values.parse(listed) or []
    return to_cell(list(_entities_in(words, predicted)))


def _in_words(cell: str) -> str:
    """A list as `predict` writes it in the column `label`."""
    items = []
    for item in values.parse(cell) or []:
        if isinstance(item, dict):
            items.append(f"{item.get('text')} ({item.get('type')})")
        else:
            items.append(str(item))
    return ", ".join(items)


def _entities_in(words: str, predicted: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The entities of "asthma (Disease), aspirin (Drug)". One that was predicted keeps its place in the text."""
    matches = list(_ENTITY_IN_WORDS.finditer(words))
    if "".join(match[0] for match in matches).strip() != words.strip():
        raise UnreadableError("label must list each entity with its type, as: asthma (Disease), aspirin (Drug)")
    unused = list(predicted)
    for match in matches:
        mention, entity_type = match.groups()
        with_mention = [entity for entity in unused if entity["text"] == mention]
        with_type = [entity for entity in with_mention if entity["type"] == entity_type]
        entity = {"text": mention}
        if with_mention:
            entity = (with_type or with_mention)[0]
            unused.remove(entity)
        yield entity | {"type": entity_type.strip()}


def went_through_doccano(sample: Sample) -> bool:
    """Whether it is doccano's export of predictions that were imported there."""
    return _STAMPS in sample.by_name and ("label" in sample.by_name or "labels" in sample.by_name)


def read_from_doccano(sample: Sample) -> Table:
    """The table as it is, but a row of which something was withheld has no label, until someone changes what it has."""
    plain_names = list(map(plain_name, sample.names))
    label_name = "label" if "label" in plain_names else "labels"
    label_place = plain_names.index(label_name)

    def rows() -> Iterator[GatheredRecord]:
        for line, cells, fault in sample.records():
            row = dict(zip(plain_names, cells, strict=False))
            if not fault and are_withheld(row.get(WITHHELD, "")):
                labels = _doccano_labels(cells[label_place])
                if stamp_for_doccano(labels) == row[_STAMPS]:
                    cells[label_place] = ""
            yield line, cells, fault

    return sample.table.gathered(sample.table.syntax.describe(), sample.names, rows)


def _doccano_labels(cell: str) -> list[Any]:
    """The labels of a cell, which doccano lists in JSON, and joins with `#` in CSV."""
    listed = values.parse(cell)
    if listed:
        return listed
    return [label for label in cell.removeprefix("[]").split("#") if label]
