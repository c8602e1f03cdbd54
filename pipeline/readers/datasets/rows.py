"""A dataset's rows, from a file's records."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array
from kg.text import decode, hash_slices
from pipeline.readers.datasets import spans, values
from pipeline.readers.datasets.columns import Columns
from pipeline.readers.datasets.labels import LabelRules
from pipeline.readers.datasets.ner_tags import read_tagged
from pipeline.readers.datasets.tagged_characters import SPANS, read_tagged_characters
from pipeline.readers.formats.syntax import CELLS, ParsedRows, Rejected, UnreadableError, is_blank, mask, to_columns
from pipeline.readers.headers import IGNORED
from pipeline.settings import TASKS

KEPT = "kept "  # Stands before the name of a column that is only copied, so that it is taken for no role.
_SPANS_WITH_IDS = pa.list_(pa.struct([*SPANS.value_type, pa.field("ids", CELLS)]))


@dataclass(frozen=True)
class Layout:
    """All that a worker needs to turn a file's records into rows.

    Its fields, and those of the classes in it, are part of a unit's fingerprint.
    """

    columns: Columns
    task: str
    labels: LabelRules = field(default_factory=LabelRules)
    span_rules: spans.SpanRules = field(default_factory=spans.SpanRules)
    listed: tuple[str, ...] = ()  # The roles of the texts that are lists of words.
    empty_lists: str = "keep"  # A value of --empty-lists; or `unclear`, until `inspect_dataset` has settled it.
    name: str = "table"  # A value of --layout.
    share: tuple[float, float] | None = None  # The range of the texts' hashes, within 0 to 1, that --split takes.
    drops_labels: bool = False  # True in the unlabelled split.
    kept: tuple[tuple[str, int], ...] = ()  # The new name and the place of each column that is copied as it is.


class DatasetRows(NamedTuple):
    """A column for each role, with `label` always among them; each row's line; and the rows that can't be used."""

    columns: dict[str, pa.Array]
    lines: Array
    rejected: list[Rejected]


def read_rows(records: ParsedRows, layout: Layout, to_predict: bool = False) -> DatasetRows:
    """The rows that some records of a file hold.

    A blank label is null. A blank text or an unreadable label rejects its row, unless it is `to_predict`.
    """
    label_kind = TASKS[layout.task].labels
    is_ner = TASKS[layout.task].is_ner
    cells, rows = _cells_by_role(records, layout, keep_blank=to_predict)
    if "title" in cells:  # Law_QA and Insurance_QA leave the question empty where the title says it all.
        titles = cells.pop("title")
        cells["text_a"] = pc.if_else(is_blank(cells["text_a"]), titles, cells["text_a"])
    # Tags are read even if they are to be dropped, since they show how to join a text's tokens.
    if "label" not in cells or (layout.drops_labels and not is_ner):
        cells["label"] = pa.repeat("", len(rows))
    if "verdict" in cells:
        verdicts = cells.pop("verdict")
        cells["label"] = _accepted_labels(cells["label"], verdicts)
    if not is_ner:
        for role in layout.listed:
            cells[role] = pa.array(map(_joined_words, cells[role].to_pylist()), pa.string())

    roles = list(cells)
    rows = replace(rows, columns=list(cells.values()))
    for role in ("text_a", "text_b"):
        if role in roles and not to_predict:
            texts = rows.columns[roles.index(role)]
            rows = rows.reject(is_blank(texts), f"empty {role}")
    if is_ner:
        rows = _with_spans(rows, roles, layout, needs_label=not (to_predict or layout.drops_labels))
    elif not to_predict:
        rows = _with_labels(rows, roles.index("label"), layout.labels, label_kind)
    if layout.share:
        rows = _share_of(rows, roles.index("text_a"), layout.share)

    columns = dict(zip(roles, rows.columns, strict=True))
    labels = columns["label"]
    if layout.drops_labels:
        columns["label"] = pa.nulls(len(rows), labels.type)
    elif layout.empty_lists == "unlabelled" and pa.types.is_list(labels.type):
        is_empty = pc.equal(labels.value_lengths(), 0)
        columns["label"] = pc.if_else(is_empty, None, labels)
    return DatasetRows(columns, rows.lines, rows.rejected)


def _cells_by_role(records: ParsedRows, layout: Layout, keep_blank: bool) -> tuple[dict[str, pa.Array], ParsedRows]:
    """The columns that have a role or are kept, and the rows below the header that they are of."""
    found = layout.columns
    places = [at for at, role in enumerate(found.roles) if role != IGNORED]
    names = [found.roles[at] for at in places]
    for name, at in layout.kept:
        places.append(at)
        names.append(KEPT + name)
    rejected = [row for row in records.rejected if row.line > found.header_line]
    records = replace(records, rejected=rejected)
    if found.has_label_columns:
        folded = map(found.fold_labels, records.columns[0].to_pylist())
        records = replace(records, columns=[pa.array(folded, CELLS)])
    records = records.only(records.lines > found.header_line)
    rows = to_columns(records, len(found.roles), places, keep_blank)
    if found.header_line and len(places) > 1 and len(found.names) == len(found.roles):
        is_name = [mask(pc.equal(column, found.names[at])) for at, column in zip(places, rows.columns, strict=True)]
        rows = rows.reject(np.all(is_name, axis=0), "a repeated header")
    return dict(zip(names, rows.columns, strict=True)), rows


def _accepted_labels(labels: pa.Array, verdicts: pa.Array) -> pa.Array:
    """The labels, but blank where a row wasn't accepted. An accepted row without a label has no entity.

    Prodigy writes "accept". In Label Studio's short exports, it is enough that the row has an annotation's number.
    """
    is_accepted = pc.match_substring_regex(verdicts, r"^(accept|[\d.]+)$")
    labels = pc.if_else(is_blank(labels), "[]", labels)
    return pc.if_else(is_accepted, labels, "")


def _joined_words(cell: str) -> str:
    words = values.strings_in(cell)
    if words is None:
        return cell
    text, _ = values.join(words)
    return text.encode(errors="replace").decode()


def _result_or_error(read: Callable[..., Any], *cells: str) -> Any:
    try:
        return read(*cells)
    except (UnreadableError, UnicodeEncodeError) as error:
        return UnreadableError(str(error))


def _with_labels(rows: ParsedRows, place: int, rules: LabelRules, label_kind: str) -> ParsedRows:
    """The rows with their labels or scores, which are in the column `place`. Each distinct cell is read once."""
    read, column_type = {
        "one": (rules.one, pa.string()),
        "several": (rules.several, CELLS),
        "score": (rules.score, pa.float64()),
    }[label_kind]
    distinct = pc.dictionary_encode(rows.columns[place])
    cells = map(str.strip, distinct.dictionary.to_pylist())
    results = [_result_or_error(read, cell) if cell else None for cell in cells]
    is_error = np.array([isinstance(result, UnreadableError) for result in results], np.bool_)
    labels = [None if isinstance(result, UnreadableError) else result for result in results]

    result_of_row = distinct.indices.to_numpy()
    columns = list(rows.columns)
    columns[place] = pa.array(labels, column_type).take(result_of_row)
    faulty = is_error[result_of_row]
    reasons = (str(results[at]) for at in result_of_row[faulty])
    return replace(rows, columns=columns).reject(faulty, reasons)


def _with_spans(rows: ParsedRows, roles: list[str], layout: Layout, needs_label: bool) -> ParsedRows:
    """The rows with their joined texts and their spans.

    Rows with a tag for each character are read all at once, and only the others one by one.
    """
    text_place = roles.index("text_a")
    label_place = roles.index("label")
    texts = rows.columns[text_place]
    labels = rows.columns[label_place]
    is_read, bulk_texts, bulk_spans = read_tagged_characters(texts, labels)
    if layout.labels.names:  # Tags that are numbers must first get their names.
        is_read[:] = False
    others = np.flatnonzero(~is_read)
    results = _read_ner_rows(texts.take(others), labels.take(others), layout, needs_label)

    faulty = np.zeros(len(is_read), np.bool_)
    faulty[others] = [isinstance(result, UnreadableError) for result in results]
    rows = rows.reject(faulty, (str(result) for result in results if isinstance(result, UnreadableError)))
    readable = [result for result in results if not isinstance(result, UnreadableError)]

    # The rows that were read one by one go after all the others, and `order` then takes each from where it lies.
    span_type = _SPANS_WITH_IDS if layout.span_rules.has_ids else SPANS
    other_texts = pa.array([text for text, _ in readable], pa.string())
    other_spans = pa.array([found for _, found in readable], span_type)
    order = np.arange(len(is_read))
    order[others[~faulty[others]]] = len(is_read) + np.arange(len(readable))
    order = order[~faulty]
    columns = list(rows.columns)
    columns[text_place] = pa.concat_arrays([bulk_texts, other_texts]).take(order)
    columns[label_place] = pa.concat_arrays([bulk_spans.cast(span_type), other_spans]).take(order)
    return replace(rows, columns=columns)


def _read_ner_rows(texts: pa.Array, labels: pa.Array, layout: Layout, needs_label: bool) -> list[Any]:
    """Each row's text and spans, or its error. Unless a row `needs_label`, an unreadable one counts as none."""
    read = partial(_read_ner_row, layout)
    results = []
    for text, label in zip(texts.to_pylist(), labels.to_pylist(), strict=True):
        result = _result_or_error(read, text, label.strip())
        if not needs_label and isinstance(result, UnreadableError):
            result = _result_or_error(read, text, "")
        results.append(result)
    return results


def _read_ner_row(layout: Layout, text: str, label: str) -> tuple[str, list[spans.Span] | None]:
    if label == layout.labels.blank:
        label = ""
    found: list[spans.Span] | None
    written = spans.written_spans(label)
    if written is None:
        text, found = read_tagged(text, _tags_in(label, layout.labels))
    else:
        text, found = spans.read_spans(text, written, layout.span_rules)
    strings = [text]
    for span in found or ():
        strings.append(span["type"])
        strings += span.get("ids", ())
    "".join(strings).encode()  # JSON can spell a lone surrogate, which Arrow can't hold. This raises for one.
    return text, found


def _tags_in(label: str, rules: LabelRules) -> list[str]:
    value = values.parse(label)
    if value is None:
        value = label.replace("\x02", " ").split()
    tags = values.unwrap(value) or []
    if not isinstance(tags, list) or not set(map(type, tags)) <= {str}:
        raise UnreadableError("a span needs a type, and a start and an end or its own text")
    if rules.names:
        tags = list(map(rules.named, tags))
    return tags if any(tags) else []


def _share_of(rows: ParsedRows, text_place: int, share: tuple[float, float]) -> ParsedRows:
    """The rows that --split gives to one split, by their first text alone. Rejected rows go by their line."""
    texts = pc.utf8_trim_whitespace(rows.columns[text_place])
    text_hashes = hash_slices(*decode(texts))
    rejected_lines = np.array([row.line for row in rows.rejected], np.int64)
    is_taken = _is_in_share(rejected_lines, share)
    rejected = [row for row, taken in zip(rows.rejected, is_taken, strict=True) if taken]
    rows = rows.only(_is_in_share(text_hashes, share))
    return replace(rows, rejected=rejected)


def _is_in_share(hashes: Array, share: tuple[float, float]) -> Array:
    """Whether each hash, mixed and scaled to 0 to 1, is in the range. Users' splits depend on this, so it must stay."""
    low, high = share
    mixed = hashes.astype(np.uint64)
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    position = (mixed >> np.uint64(40)) / (1 << 24)
    return (low <= position) & (position < high)
