"""Texts and labels that were read without an error, and still can't be what the user meant."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

from pipeline.readers.datasets import values
from pipeline.readers.datasets.labels import INTERVAL
from pipeline.readers.datasets.ner_tags import TAG, looks_tagged
from pipeline.support import console

Row = dict[str, Any]
_EXPORTS = "docs/datasets.md says what to export from each tool"


def _is_structure(cell: str) -> bool:
    if INTERVAL.fullmatch(cell):
        return False
    return bool(re.match(r"""(?s)(array\()?[\[{(]\s*([\[{("']|\d+\s*,).*[\]})]$""", cell) or values.parse(cell))


def _is_tag(label: str) -> bool:
    return label[:2] in ("B-", "I-", "B_", "I_") and bool(TAG.fullmatch(label))


# Each has a test, what that finds, and the way out.
_Sign = tuple[Callable[[str], object], str, str]
_OF_TEXTS: tuple[_Sign, ...] = (
    (_is_structure, "JSON or a Python repr", f"Name the text's column with --columns; {_EXPORTS}"),
    (looks_tagged, "sequences of tags", "Name the text's column with --columns"),
    (re.compile(r"[\d\s.,:-]+").fullmatch, "numbers", "Name the text's column with --columns"),
    (re.compile(r"__label__|\x02|(\S+/\w+\s+){3}").search, "mixed with labels or tags", _EXPORTS.capitalize()),
)
_OF_LABELS: tuple[_Sign, ...] = (
    (_is_structure, "JSON or a Python repr", f"Name the label's column with --columns; {_EXPORTS}"),
    (looks_tagged, "sequences of tags", "For entities, give one text column and set --task to ner"),
    (_is_tag, "the tags of single words", "Put a blank line after each sentence, or add a column sentence_id"),
    (re.compile(r"(?i)[-?]|n/a|nan|null|#[A-Z/0]+[!?]?").fullmatch, "signs for no value", "If so, blank those cells"),
)


def misreading_warnings(rows: list[Row], labels: list[str]) -> Iterator[str]:
    """Warnings, from some rows as they were read, and the dataset's distinct labels."""
    for field in ("text_a", "text_b"):
        texts = [row[field] for row in rows if row.get(field)]
        for test, what, advice in _OF_TEXTS:
            if len(found := [text for text in texts if test(text[:5000] + text[5000:][-1:])]) > len(texts) / 3:
                first = next(row for row in rows if row.get(field) == found[0])
                yield f"the texts seem to be {what}. A row was read as: {shown(first)}\n{advice}."
                break
    for test, what, advice in _OF_LABELS:
        if found := list(filter(test, labels)):
            first = next((row for row in rows if row["label"] in (found[0], found[:1])), rows[0])
            yield f"labels such as {found[0][:40]} seem to be {what}. A row was read as: {shown(first)}\n{advice}."
            break
    alike: dict[str, list[str]] = {}
    for label in labels:
        alike.setdefault(" ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".。"), []).append(
            label
        )
    if twins := [" / ".join(same) for same in alike.values() if len(same) > 1]:
        yield f"labels that differ only in spelling are separate classes: {console.listed(twins, 3)}. Spell them alike."


def shown(row: Row) -> str:
    texts = " + ".join(repr(console.shorten(row[field])) for field in ("text_a", "text_b") if row.get(field))
    label = row.get("label")
    if isinstance(label, list):
        items = [
            item if isinstance(item, str) else f"{row['text_a'][item['start'] : item['end']]} ({item['type']})"
            for item in label
        ]
        return f"{texts} → [{console.listed(items, 4, 30)}]"
    return f"{texts} → {'no label' if label is None else console.shorten(str(label))}"
