"""Signs that texts and labels which were read without an error still can't be what the user meant."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pipeline.readers.datasets import values
from pipeline.readers.datasets.labels import INTERVAL
from pipeline.readers.datasets.ner_tags import TAG, looks_tagged
from pipeline.support import console

_Row = dict[str, Any]
_TEXT_FIELDS = ("text_a", "text_b")
_CHARACTERS_TRIED = 5000
_STRUCTURE = re.compile(r"""(?s)(array\()?[\[{(]\s*([\[{("']|\d+\s*,).*[\]})]$""")
_NUMBERS = re.compile(r"[\d\s.,:-]+")
_INLINE_LABELS = re.compile(r"__label__|\x02|(\S+/\w+\s+){3}")
_NO_VALUE = re.compile(r"(?i)[-?]|n/a|nan|null|#[A-Z/0]+[!?]?")
_EXPORTS = "docs/reference/datasets.md says what to export from each tool"
_ADDRESS = re.compile(r"(?:\w+://|\.{0,2}/[\w.-]+/|[A-Za-z]:\\)\S+")
_NESTED = "--columns reaches into a tool's nested export by paths with dots"
_JSON_LINES = 'it as JSON Lines, with rows like {"text": "To Lund", "spans": [[3, 7, "LOC"]]} or with a "label"'
_IN_A_TABLE = "in a table that has a column text, or text_a and text_b"
JOIN_WITH_TEXTS = f"If they are ids, join them with their texts, {_IN_A_TABLE}"


class _Sign(NamedTuple):
    """A sign of a misreading: a test of one cell, what such cells are, and what to do about them."""

    test: Callable[[str], object]
    finding: str
    advice: str


def _is_structure(cell: str) -> bool:
    if INTERVAL.fullmatch(cell):
        return False
    return bool(_STRUCTURE.match(cell) or values.parse(cell))


def _is_tag(label: str) -> bool:
    return label[:2] in ("B-", "I-", "B_", "I_") and bool(TAG.fullmatch(label))


# A column of such cells is never guessed to be the text.
_SIGNS_OF_NO_TEXT = (
    _Sign(_is_structure, "JSON or a Python repr", f"{_NESTED}; or save {_JSON_LINES}"),
    _Sign(_NUMBERS.fullmatch, "numbers", JOIN_WITH_TEXTS),
    _Sign(
        _ADDRESS.fullmatch, "addresses of texts, and not the texts", f"Put the texts in their place, or {_IN_A_TABLE}"
    ),
)
_SIGNS_IN_TEXTS = (
    *_SIGNS_OF_NO_TEXT,
    _Sign(looks_tagged, "sequences of tags", "Name the text's column with --columns"),
    _Sign(_INLINE_LABELS.search, "mixed with labels or tags", _EXPORTS.capitalize()),
)
_SIGNS_IN_LABELS = (
    _Sign(_is_structure, "JSON or a Python repr", f"Name the label's column with --columns; {_EXPORTS}"),
    _Sign(looks_tagged, "sequences of tags", "For entities, give one text column and set --task to ner"),
    _Sign(_is_tag, "the tags of single words", "Put a blank line after each sentence, or add a column sentence_id"),
    _Sign(_NO_VALUE.fullmatch, "signs for no value", "If so, blank those cells"),
)


def misreading_warnings(rows: list[_Row], labels: list[str]) -> Iterator[str]:
    """Warnings, from some rows as they were read, and the dataset's distinct labels."""
    for field in _TEXT_FIELDS:
        yield from _text_warning(rows, field)
    yield from _label_warning(rows, labels)
    yield from _spelling_warning(labels)


def are_misread(rows: list[_Row], labels: list[str]) -> bool:
    texts = (warning for field in _TEXT_FIELDS for warning in _text_warning(rows, field))
    return any(texts) or any(_label_warning(rows, labels))


def why_no_texts(texts: list[str]) -> _Sign | None:
    """The sign that most of these cells show, if they are no texts."""
    cells = [_abridged(text) for text in texts if text]
    return next((sign for sign in _SIGNS_OF_NO_TEXT if 2 * sum(map(bool, map(sign.test, cells))) > len(cells)), None)


def _text_warning(rows: list[_Row], field: str) -> Iterator[str]:
    """A warning for the first sign that more than a third of the texts show, if there is one."""
    rows = [row for row in rows if row.get(field)]
    for sign in _SIGNS_IN_TEXTS:
        suspects = [row for row in rows if sign.test(_abridged(row[field]))]
        if len(suspects) > len(rows) / 3:
            yield f"the texts seem to be {sign.finding}. A row was read as: {describe_row(suspects[0])}\n{sign.advice}."
            return


def _abridged(text: str) -> str:
    """The start of a long text, and its last character, which may close a bracket."""
    if len(text) <= _CHARACTERS_TRIED:
        return text
    return text[:_CHARACTERS_TRIED] + text[-1]


def _label_warning(rows: list[_Row], labels: list[str]) -> Iterator[str]:
    """A warning for the first sign that any label shows, if there is one."""
    for sign in _SIGNS_IN_LABELS:
        label = next(filter(sign.test, labels), None)
        if label is None:
            continue
        example = next((row for row in rows if row["label"] in (label, [label])), rows[0])
        problem = f"labels such as {label[:40]} seem to be {sign.finding}"
        yield f"{problem}. A row was read as: {describe_row(example)}\n{sign.advice}."
        return


def _spelling_warning(labels: list[str]) -> Iterator[str]:
    spellings: dict[str, list[str]] = {}
    for label in labels:
        words = unicodedata.normalize("NFKC", label).casefold().split()
        folded = " ".join(words).rstrip(".。")
        spellings.setdefault(folded, []).append(label)
    groups = [" / ".join(group) for group in spellings.values() if len(group) > 1]
    if groups:
        examples = console.listed(groups, 3)
        yield f"labels that differ only in spelling are separate classes: {examples}. Spell them alike."


def describe_row(row: _Row) -> str:
    """A row's texts and label on one line, for a message."""
    texts = [repr(console.shorten(row[field])) for field in _TEXT_FIELDS if row.get(field)]
    return f"{' + '.join(texts)} → {_shown_label(row)}"


def _shown_label(row: _Row) -> str:
    label = row.get("label")
    if label is None:
        return "no label"
    if not isinstance(label, list):
        return console.shorten(str(label))
    items = []
    for item in label:
        if isinstance(item, str):
            items.append(item)
        else:
            words = row["text_a"][item["start"] : item["end"]]
            items.append(f"{words} ({item['type']})")
    return f"[{console.listed(items, 4, 30)}]"
