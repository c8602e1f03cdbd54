"""A dataset's rows, from a file's records."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array
from kg.text import decode, hash_slices
from pipeline.readers.datasets import exports, spans, values
from pipeline.readers.datasets.columns import Columns
from pipeline.readers.datasets.labels import LabelRules
from pipeline.readers.datasets.ner_tags import read_tagged
from pipeline.readers.datasets.tagged_characters import SPANS, read_tagged_characters
from pipeline.readers.formats.syntax import CELLS, ParsedRows, Rejected, UnreadableError, is_blank, mask, to_columns
from pipeline.readers.headers import IGNORED
from pipeline.settings import TASKS

KEPT = "kept "  # Before the name of a column that is only copied, so that it is taken for no role.
_SPANS_WITH_IDS = pa.list_(pa.struct([*SPANS.value_type, pa.field("ids", CELLS)]))


@dataclass(frozen=True)
class Layout:
    """All that a worker needs to turn a file's records into rows."""

    columns: Columns
    task: str
    labels: LabelRules = field(default_factory=LabelRules)
    span_rules: spans.SpanRules = field(default_factory=spans.SpanRules)
    listed: tuple[str, ...] = ()  # The texts that are lists of words.
    empty_lists: str = "keep"  # As --empty-lists; or `unclear`, until `empty_lists.meaning` has settled it.
    name: str = "table"  # As --layout has it.
    share: tuple[float, float] | None = None  # Of the texts' hashes, from 0 to 1: the part that --split takes.
    drops_labels: bool = False  # In the unlabelled split.
    kept: tuple[tuple[str, int], ...] = ()  # The new name and the place of each column that is copied as it is.


class DatasetRows(NamedTuple):
    """A column for each role, with `label` always among them; each row's line; and the rows that can't be used."""

    columns: dict[str, pa.Array]
    lines: Array
    rejected: list[Rejected]


def read_rows(records: ParsedRows, layout: Layout, to_predict: bool = False) -> DatasetRows:
    """A blank label is null. A blank text or an unreadable label rejects its row, unless it is `to_predict`."""
    cells, rows = _by_role(records, layout.columns, layout.kept, to_predict)
    if "title" in cells:  # Law_QA and Insurance_QA leave the question empty where the title says it all.
        cells["text_a"] = pc.if_else(is_blank(cells["text_a"]), cells.pop("title"), cells["text_a"])
    kind = TASKS[layout.task].labels
    if "label" not in cells or (layout.drops_labels and kind != "spans"):  # Tags show how to join a text's tokens.
        cells["label"] = pa.repeat("", len(rows))
    if "verdict" in cells:
        cells["label"] = exports.accepted_labels(cells["label"], cells.pop("verdict"))
    for role in layout.listed if kind != "spans" else ():
        cells[role] = pa.array(map(_joined, cells[role].to_pylist()), pa.string())
    roles, rows = list(cells), replace(rows, columns=list(cells.values()))
    for role in ("text_a", "text_b"):
        if role in roles and not to_predict:
            rows = rows.reject(is_blank(rows.columns[roles.index(role)]), f"empty {role}")
    if kind == "spans":
        rows = _with_spans(rows, roles, layout, to_predict or layout.drops_labels)
    elif not to_predict:
        rows = _with_labels(rows, roles.index("label"), layout.labels, kind)
    if layout.share:
        rows = _share_of(rows, rows.columns[roles.index("text_a")], *layout.share)
    columns = dict(zip(roles, rows.columns, strict=True))
    if layout.drops_labels:
        columns["label"] = pa.nulls(len(rows), columns["label"].type)
    elif layout.empty_lists == "unlabelled" and pa.types.is_list((labels := columns["label"]).type):
        columns["label"] = pc.if_else(pc.equal(labels.value_lengths(), 0), None, labels)
    return DatasetRows(columns, rows.lines, rows.rejected)


def _by_role(
    records: ParsedRows, found: Columns, kept: tuple[tuple[str, int], ...], keep_blank: bool
) -> tuple[dict[str, pa.Array], ParsedRows]:
    wanted = [index for index, role in enumerate(found.roles) if role != IGNORED]
    names = [found.roles[index] for index in wanted] + [KEPT + name for name, _ in kept]
    wanted += [index for _, index in kept]
    records = replace(records, rejected=[row for row in records.rejected if row.line > found.header_line])
    if found.folds:
        records = replace(records, columns=[pa.array(map(found.fold, records.columns[0].to_pylist()), CELLS)])
    rows = to_columns(records.only(records.lines > found.header_line), len(found.roles), wanted, keep_blank)
    if found.header_line and len(wanted) > 1 and len(found.names) == len(found.roles):
        same = [mask(pc.equal(column, found.names[index])) for index, column in zip(wanted, rows.columns, strict=True)]
        rows = rows.reject(np.all(same, axis=0), "a repeated header")
    return dict(zip(names, rows.columns, strict=True)), rows


def _joined(cell: str) -> str:
    words = values.strings_in(cell)
    return cell if words is None else values.join(words)[0].encode(errors="replace").decode()


def _attempt(read: Callable[..., Any], *cells: str) -> Any:
    try:
        return read(*cells)
    except (UnreadableError, UnicodeEncodeError) as error:
        return UnreadableError(str(error))


def _with_labels(rows: ParsedRows, place: int, rules: LabelRules, kind: str) -> ParsedRows:
    read, column_type = {
        "one": (rules.one, pa.string()),
        "several": (rules.several, CELLS),
        "score": (rules.score, pa.float64()),
    }[kind]
    distinct = pc.dictionary_encode(rows.columns[place])
    labels = [_attempt(read, cell) if cell else None for cell in map(str.strip, distinct.dictionary.to_pylist())]
    index, faulty = distinct.indices.to_numpy(), np.array([isinstance(x, UnreadableError) for x in labels], np.bool_)
    column = pa.array([None if bad else label for label, bad in zip(labels, faulty, strict=True)], column_type)
    rows = replace(rows, columns=[*rows.columns[:place], column.take(index), *rows.columns[place + 1 :]])
    return rows.reject(faulty[index], (str(labels[at]) for at in index[faulty[index]]))


def _with_spans(rows: ParsedRows, roles: list[str], layout: Layout, to_predict: bool) -> ParsedRows:
    def read(text: str, label: str) -> tuple[str, list[spans.Span] | None]:
        found: list[spans.Span] | None
        label = "" if label == layout.labels.blank else label
        if (written := spans.written_spans(label)) is not None:
            text, found = spans.read_spans(text, written, layout.span_rules)
        else:
            text, found = read_tagged(text, _tags_in(label, layout.labels))
        "".join([text, *(word for span in found or [] for word in (span["type"], *span.get("ids", ())))]).encode()
        return text, found

    columns = [rows.columns[roles.index(role)] for role in ("text_a", "label")]
    done, plain_texts, plain_spans = read_tagged_characters(*columns)
    others = np.flatnonzero(~done | bool(layout.labels.names))
    texts, labels = (column.take(others).to_pylist() for column in columns)
    results = [_attempt(read, text, label.strip()) for text, label in zip(texts, labels, strict=True)]
    if to_predict:
        pairs = zip(texts, results, strict=True)
        results = [_attempt(read, text, "") if isinstance(row, UnreadableError) else row for text, row in pairs]
    faulty, source = np.zeros(len(done), np.bool_), np.arange(len(done))
    faulty[others] = [isinstance(result, UnreadableError) for result in results]
    rows = rows.reject(faulty, (str(result) for result in results if isinstance(result, UnreadableError)))
    kept = [result for result in results if not isinstance(result, UnreadableError)]
    source[others[~faulty[others]]] = len(done) + np.arange(len(kept))
    kind = _SPANS_WITH_IDS if layout.span_rules.has_ids else SPANS
    both = {
        "text_a": [plain_texts, pa.array([text for text, _ in kept], pa.string())],
        "label": [plain_spans.cast(kind), pa.array([found for _, found in kept], kind)],
    }
    read_now = {role: pa.concat_arrays(parts).take(source[~faulty]) for role, parts in both.items()}
    return replace(rows, columns=[read_now.get(role, old) for role, old in zip(roles, rows.columns, strict=True)])


def _tags_in(label: str, rules: LabelRules) -> list[str]:
    value = values.parse(label)
    tags = label.replace("\x02", " ").split() if value is None else values.unwrap(value) or []
    if not isinstance(tags, list) or not set(map(type, tags)) <= {str}:
        raise UnreadableError("a span needs a type, and a start and an end or its own text")
    tags = list(map(rules.named, tags)) if rules.names else tags
    return tags if any(tags) else []


def _share_of(rows: ParsedRows, texts: pa.Array, low: float, high: float) -> ParsedRows:
    """By the first text alone. Users' splits depend on this very hash, so it must never change."""

    def within(hashes: Array) -> Array:
        mixed = hashes.astype(np.uint64)
        place = ((mixed ^ mixed >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)) / (1 << 24)
        return (low <= place) & (place < high)

    ours = within(np.array([row.line for row in rows.rejected], np.int64))
    rejected = [row for row, is_ours in zip(rows.rejected, ours, strict=True) if is_ours]
    return replace(rows.only(within(hash_slices(*decode(pc.utf8_trim_whitespace(texts))))), rejected=rejected)
