"""Dataset files: what they hold, and their rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.errors import InputError
from kg.support import console
from kg.support.ragged import Array
from pipeline.readers.datasets import columns, conll, labels
from pipeline.readers.datasets.ner_tags import read_tagged
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.syntax import ParsedRows, Rejected, Syntax, UnreadableError, is_blank, mask, to_columns
from pipeline.readers.headers import IGNORED
from pipeline.readers.tables import Table, open_table
from pipeline.settings import TASKS, ReadSettings

SPANS = pa.list_(pa.struct([("start", pa.int32()), ("end", pa.int32()), ("type", pa.string())]))


@dataclass(frozen=True)
class Layout:
    """All that a worker needs to turn a file's records into rows."""

    columns: columns.Columns
    task: str
    number_suffix: str = ""


class DataFile(NamedTuple):
    table: Table
    layout: Layout

    def describe(self) -> str:
        found = self.layout.columns
        names = [console.shorten(name, 20) for name in found.names] + [""] * len(found.roles)
        roles = [
            f"{name or 'a column'} (skipped)" if role == IGNORED else role if name in ("", role) else f"{name}={role}"
            for name, role in zip(names, found.roles, strict=False)
        ]
        how = "" if found.names else "no header, "
        how += "from the values: " if found.guessed else ""
        title = f"; header on line {found.header_line}" if found.header_line > 1 else ""
        return f"{self.table.describe()}; {how}{console.some(roles, 10)}{title}"


class DatasetRows(NamedTuple):
    """A column for each role, with `label` always among them; each row's line; and the rows that can't be used."""

    columns: dict[str, pa.Array]
    lines: Array
    rejected: list[Rejected]


def inspect_dataset(
    paths: list[str], settings: ReadSettings, task: str | None, texts: int | None = None
) -> list[DataFile]:
    """Open the files of one dataset, and find their columns and their common task. Each row has `texts` texts."""
    texts = texts or (TASKS[task].texts if task else None)
    opened: list[tuple[Table, columns.Columns]] = []
    for path in paths:
        table, found = _open(path, settings, texts, opened[0][1] if opened else None)
        if texts and found.texts != texts:
            cause = f"{paths[0]} has {texts}" if opened else f"the task {task} needs {texts}"
            raise InputError(
                f"{path} has {found.texts} text column{'s' * (found.texts > 1)}, but {cause}.\n"
                "Check --task, or name the columns, for example: --columns text_a,text_b,label"
            )
        texts = found.texts
        opened.append((table, found))
    sampled = [label for table, found in opened for label in _sampled(table, found, "label") if label]
    first_texts = _sampled(*opened[0], "text_a")
    task = task or labels.detect_task(
        sampled, first_texts, texts == 2, all("qid" in found.roles for _, found in opened)
    )
    suffix = labels.number_suffix(part for label in set(sampled) for part in labels.split_labels(label))
    return [DataFile(table, Layout(found, task, suffix)) for table, found in opened]


def read_rows(records: ParsedRows, layout: Layout, keep_blank: bool = False) -> DatasetRows:
    """A row with a blank text is rejected, unless `keep_blank` is set. A blank label is null."""
    found = layout.columns
    wanted = [index for index, role in enumerate(found.roles) if role != IGNORED]
    roles = [found.roles[index] for index in wanted]
    records = replace(records, rejected=[row for row in records.rejected if row.line > found.header_line])
    rows = to_columns(records.only(records.lines > found.header_line), len(found.roles), wanted, keep_blank)
    if found.header_line and len(wanted) > 1 and len(found.names) == len(found.roles):
        same = [mask(pc.equal(column, found.names[index])) for index, column in zip(wanted, rows.columns, strict=True)]
        rows = rows.reject(np.all(same, axis=0), "a repeated header")
    cells = dict(zip(roles, rows.columns, strict=True))
    if "title" in cells:  # Law_QA and Insurance_QA leave the question empty where the title says it all.
        cells["text_a"] = pc.if_else(is_blank(cells["text_a"]), cells.pop("title"), cells["text_a"])
    cells.setdefault("label", pa.repeat("", len(rows)))
    roles, rows = list(cells), replace(rows, columns=list(cells.values()))
    for role in ("text_a", "text_b"):
        if role in roles and not keep_blank:
            rows = rows.reject(is_blank(rows.columns[roles.index(role)]), f"empty {role}")
    cells = dict(zip(roles, rows.columns, strict=True))
    if (kind := TASKS[layout.task].labels) == "spans":
        return _read_ner(rows, cells)
    cells["label"] = labels.read_labels(cells["label"], kind == "several", layout.number_suffix)
    return DatasetRows(cells, rows.lines, rows.rejected)


def _open(
    path: str, settings: ReadSettings, texts: int | None, earlier: columns.Columns | None
) -> tuple[Table, columns.Columns]:
    table = open_table(path, settings, columns.is_name, 2, _sniff_conll)
    is_sentences = (
        isinstance(table.syntax, Delimited) and table.syntax.separator in ",;|" and ".csv" not in path.lower()
    )
    if is_sentences and texts == 1 and not settings.separator and not _has_structure(table, settings):
        table = replace(table, syntax=Delimited("\t", False))  # Plain sentences that happen to hold commas.
    return table, columns.find_columns(table, settings.columns, texts, earlier)


def _has_structure(table: Table, settings: ReadSettings) -> bool:
    if settings.columns:
        return "," in settings.columns
    rows = [record.cells for record in table.sample]
    repeats = any(
        2 * len({row[end] for row in rows}) <= len(rows) or rows[-1][end].strip().isdigit() for end in (0, -1)
    )
    return repeats or any(map(columns.is_name, rows[0]))


def _sniff_conll(head: bytes) -> tuple[Syntax, tuple[str, ...]] | None:
    return (conll.Conll(), conll.NAMES) if conll.is_conll(head) else None


def _sampled(table: Table, found: columns.Columns, role: str) -> list[str]:
    if role not in found.roles:
        return []
    rows = (record.cells for record in table.sample if record.line > found.header_line)
    return [
        row[found.roles.index(role)].strip()
        for row in rows
        if len(row) >= len(found.roles) and not any(row[len(found.roles) :])
    ]


def _read_ner(rows: ParsedRows, cells: dict[str, pa.Array]) -> DatasetRows:
    texts, spans, reasons, faulty = [], [], [], np.zeros(len(rows), np.bool_)
    for index, row in enumerate(zip(cells["text_a"].to_pylist(), cells["label"].to_pylist(), strict=True)):
        try:
            text, found = read_tagged(*row)
            "".join([text, *(span["type"] for span in found or [])]).encode()
        except (UnreadableError, UnicodeEncodeError) as error:
            faulty[index] = True
            reasons.append(str(error))
        else:
            texts.append(text)
            spans.append(found)
    rows = rows.reject(faulty, reasons)
    cells = dict(zip(cells, rows.columns, strict=True))
    cells |= {"text_a": pa.array(texts, pa.string()), "label": pa.array(spans, SPANS)}
    return DatasetRows(cells, rows.lines, rows.rejected)
