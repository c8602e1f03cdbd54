"""Cleaning triples, naming their subjects, and dropping those that can't be used."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import owners_of
from kg.spelling import name_keys
from kg.text import run_starts, value_buffers

MAX_NAME_BYTES = 511

# Only real HTML tags: `vector<int>` and a title written `<Yesterday>` are text.
_TAG = r"(?i)</?(?:a|b|i|u|p|em|strong|span|div|font|img|sub|sup|small|ref|nowiki)(?:\s+[\w-]+\s*=[^<>]*)?\s*/?>"
_BREAK = r"(?i)<br\s*/?>|[\t\n\r\v\f]"
_CONTROL = r"[\x00-\x1f\x7f]"
# Only with the semicolon: html.unescape alone would also rewrite the `&copy=` of a URL.
_CHARACTER_REFERENCE = re.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});")
_ACCENT = 0xCC  # The first byte of an accent written apart from its letter, as macOS writes them.
_PADDING = " \u00a0\u3000\u200b\ufeff"
_OPEN = r"[(（\[【]"
_CLOSE = r"[)）\]】]"
_PLAIN = r"[^()（）\[\]【】]"
# A sense is in brackets at the end of a subject, and may hold one more pair of them.
_SENSE = rf"(.)[ _]*{_OPEN}(?:{_PLAIN}|{_OPEN}{_PLAIN}*{_CLOSE})*{_CLOSE}$"


def clean(cells: pa.Array) -> pa.Array:
    """Remove HTML tags, control characters and outer spaces; decode character references; join accents."""
    data, offsets = value_buffers(cells)
    suspect_bytes = np.flatnonzero(
        (data < 0x20) | (data == 0x7F) | (data == ord("<")) | (data == ord("&")) | (data == _ACCENT)
    )
    is_suspect = np.diff(np.searchsorted(suspect_bytes, offsets)) > 0
    cells = _rewrite(cells, pa.array(is_suspect), _remove_markup)
    return pc.utf8_trim(cells, _PADDING)


def names_of(subjects: pa.Array) -> pa.Array:
    """What each subject is called in text: `苹果（公司）`, `苹果[水果]` and `苹果_(公司)` are all 苹果."""
    last_characters = pc.utf8_slice_codeunits(subjects, -1)
    ends_in_bracket = pc.is_in(last_characters, pa.array(list(")）]】")))
    names = _rewrite(subjects, ends_in_bracket, _remove_sense)
    return pc.utf8_rtrim(names, _PADDING)


def filter_triples(triples: pa.Table, paper: bool) -> tuple[pa.Table, Counter[str]]:
    """The usable triples, cleaned and with their subject's key as `name`; and the number dropped for each reason."""
    subject, predicate, object_ = (clean(triples[part].combine_chunks()) for part in ("subject", "predicate", "object"))
    # A subject's triples mostly follow one another, so its name is worked out once for each such run.
    starts = run_starts(subject)
    names = names_of(subject.take(starts))
    run_of_triple = owners_of(np.diff(starts, append=len(subject)))
    faults = {
        "empty_subject": pc.equal(subject, ""),
        "empty_predicate": pc.equal(predicate, ""),
        "empty_object": pc.equal(object_, ""),
        "long_subject": pc.greater(pc.binary_length(names), MAX_NAME_BYTES).take(run_of_triple),
        "short_subject": pc.less(pc.utf8_length(names), 2).take(run_of_triple),
        "subject_without_letter": pc.invert(pc.match_substring_regex(names, r"\pL")).take(run_of_triple),
    }
    if paper:
        faults["short_object"] = pc.less(pc.utf8_length(object_), 2)
        faults["special_characters"] = pc.invert(pc.and_(pc.utf8_is_alnum(subject), pc.utf8_is_alnum(object_)))
    keep = np.ones(len(triples), np.bool_)
    dropped: Counter[str] = Counter()
    for reason, fault in faults.items():
        is_dropped = keep & fault.to_numpy(zero_copy_only=False)
        dropped[reason] = int(is_dropped.sum())
        keep &= ~is_dropped
    keys = name_keys(names).take(run_of_triple)
    table = pa.table({"name": keys, "subject": subject, "predicate": predicate, "object": object_})
    if not keep.all():
        table = table.filter(keep)
    return table, +dropped  # The plus leaves out the reasons that dropped nothing.


def _rewrite(cells: pa.Array, where: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a slow `change` to just the cells that may need it."""
    if not where.true_count:
        return cells
    return pc.replace_with_mask(cells, where, change(cells.filter(where)))


def _remove_sense(subjects: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(subjects, _SENSE, r"\1")


def _remove_markup(cells: pa.Array) -> pa.Array:
    has_ampersand = pc.match_substring(cells, "&")
    cells = pc.replace_substring_regex(cells, _TAG, "")
    cells = _rewrite(cells, has_ampersand, _unescape)
    cells = pc.replace_substring_regex(cells, _BREAK, " ")
    cells = pc.replace_substring_regex(cells, _CONTROL, "")
    has_accent = pc.match_substring_regex(cells, r"\pM")
    return _rewrite(cells, has_accent, _compose)


def _compose(cells: pa.Array) -> pa.Array:
    return pa.array([unicodedata.normalize("NFC", cell) for cell in cells.to_pylist()], cells.type)


def _unescape(cells: pa.Array) -> pa.Array:
    unescaped = [_CHARACTER_REFERENCE.sub(lambda match: html.unescape(match[0]), cell) for cell in cells.to_pylist()]
    return pa.array(unescaped, cells.type)
