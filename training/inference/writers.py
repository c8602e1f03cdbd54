"""Predictions in the format that a file's name asks for.

Tables for people, in which a user's text never becomes a formula.
"""

import codecs
import csv
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from kg.errors import InputError
from pipeline.readers.datasets.predictions import AS_PREDICTED, FORMULA, WITHHELD, stamp
from pipeline.readers.formats.json_records import to_cell
from pipeline.reporting.pages import label_text
from pipeline.settings import TASKS
from pipeline.storage import fs
from pipeline.support import console
from training import runs
from training.inference import annotation_tools
from training.inference.files import Answered
from training.inference.loaded import CONFIDENCE
from training.settings import PredictSettings

Rows = Iterable[Sequence[Any]]
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LIKE_AN_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # In a workbook, _x0041_ stands for A, and _x005F_ for _.
_SHEET_ROWS, _CELL_CHARACTERS = 1 << 20, 32_767


def write_delimited(file: IO[bytes], rows: Rows, separator: str = ",") -> None:
    """With the BOM by which Excel knows UTF-8, and an apostrophe before what it would take for a formula."""
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file, "replace"), delimiter=separator)
    for row in rows:
        writer.writerow(f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row)


def write_workbook(file: IO[bytes], rows: Rows) -> None:
    import openpyxl

    book, shortened = openpyxl.Workbook(write_only=True), 0
    sheet = book.create_sheet("predictions")
    sheet.freeze_panes = "A2"

    def as_text(text: str) -> Any:
        nonlocal shortened
        units = _LIKE_AN_ESCAPE.sub("_x005F_", _NOT_IN_XML.sub("\ufffd", text)).encode(
            "utf-16-le"
        )  # Excel counts an emoji as two characters.
        shortened += len(units) > 2 * _CELL_CHARACTERS
        cell = openpyxl.cell.WriteOnlyCell(sheet, units[: 2 * _CELL_CHARACTERS].decode("utf-16-le", "ignore"))
        cell.data_type = "s"
        return cell

    try:
        for count, row in enumerate(rows, 1):
            if count > _SHEET_ROWS:
                raise InputError(f"A sheet holds only {_SHEET_ROWS:,} rows.\nName a .csv or a .parquet file.")
            sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    finally:
        book.save(file)  # Which also removes its temporary file.
    if shortened:
        console.warn(
            f"{shortened:,} cells were cut at a sheet's limit of {_CELL_CHARACTERS:,} characters, where an emoji "
            "counts as two.\nA .parquet or .jsonl file holds them whole."
        )


def facts_text(facts: list[dict[str, Any]]) -> str:
    return "; ".join(f"{fact['subject']} {fact['predicate']} {fact['object']}" for fact in facts)


_PLACE = [(name, pa.int32()) for name in ("field", "start", "end")]
_WORDS = [(name, pa.string()) for name in ("subject", "predicate", "object")]
_BY_LABEL = pa.map_(pa.string(), pa.float64())
_ENTRY = pa.struct([("name", pa.string()), ("ids", pa.list_(pa.string())), ("score", pa.float64())])
_CONFIDENCE = pa.field(CONFIDENCE, pa.float64())
_ENTITY = pa.struct([*_PLACE[1:], ("type", pa.string()), ("text", pa.string()), ("entry", _ENTRY), _CONFIDENCE])
TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
# A table's columns for each kind of label: those after `label`, and those at its end.
_COLUMNS = {
    "one": (["confidence", "scores"], [CONFIDENCE]),
    "several": (["scores"], ["labels", CONFIDENCE]),
    "score": ([], []),
    "spans": (["entities"], ["entries"]),
}
# The types of `label` and `scores`.
_TYPES = {
    "one": (pa.string(), _BY_LABEL),
    "several": (pa.list_(pa.string()), _BY_LABEL),
    "score": (pa.float64(), _BY_LABEL),
    "spans": (pa.list_(_ENTITY), pa.list_(pa.float64())),
}


def write(
    file: IO[bytes], settings: PredictSettings, answers: Iterable[Answered], info: runs.RunInfo, ids: list[str]
) -> None:
    """JSON Lines, unless the output's name ends otherwise. `ids` are those of `id` and `qid` that the rows have."""
    ending, texts = ending_of(settings.output), text_names(info)
    rows = (row_of(answer, texts) for answer in answers)
    if settings.for_tool:
        annotation_tools.write(settings.for_tool, file, rows, texts, info)
    elif ending == ".parquet":
        write_parquet(file, rows, schema([*ids, *texts], info, bool(settings.min_confidence)))
    elif ending in TABLES:
        about, last = _COLUMNS[TASKS[info.task].labels]
        header = [*ids, *texts, "label", *about, "facts", "truncated", "error", *last]
        header += [WITHHELD] * bool(settings.min_confidence)
        header += [AS_PREDICTED] * (TASKS[info.task].labels in ("spans", "several"))
        cells: Rows = chain([header], ([row.get(column) for column in header] for row in map(_for_people, rows)))
        if ending == ".xlsx":
            write_workbook(file, cells)
        else:
            write_delimited(file, cells, "," if ending == ".csv" else "\t")
    else:  # Picked rows don't line up with the input, so they need their texts.
        file.writelines(map(fs.json_line, rows if settings.pick else (answer.prediction for answer in answers)))


def row_of(answer: Answered, texts: list[str]) -> dict[str, Any]:
    return dict(zip(texts, answer.texts, strict=False)) | answer.prediction


def ending_of(name: str | None) -> str:
    return posixpath.splitext(name or "")[1].lower()


def text_names(info: runs.RunInfo) -> list[str]:
    return ["text"] if info.texts == 1 else ["text_a", "text_b"]


def _for_people(row: dict[str, Any]) -> dict[str, Any]:
    if "error" in row:
        return {"error": row["error"]}
    label, scores = row["label"], row["scores"]
    changed: dict[str, Any] = {"facts": facts_text(row["facts"])}
    if isinstance(scores, list):
        changed["entities"] = to_cell([entity | {"score": score} for entity, score in zip(label, scores, strict=True)])
        entries = (entity["entry"] for entity in label if entity["entry"])
        changed["entries"] = "; ".join(dict.fromkeys(f"{entry['name']} ({entry['score']:.2f})" for entry in entries))
    else:
        changed |= {
            "confidence": max(scores.values(), default=None),
            "scores": to_cell(scores),
            "labels": to_cell(label),
        }
    if isinstance(label, list):
        changed["label"] = label_text(label, row.get("text", ""))
    listed = changed.get("entities", changed.get("labels", ""))
    return row | changed | {AS_PREDICTED: stamp(changed.get("label", ""), listed)}


def schema(strings: list[str], info: runs.RunInfo, withholds: bool = False) -> pa.Schema:
    """Of a run's predictions, after some columns of `strings`."""
    label, scores = _TYPES[kind := TASKS[info.task].labels]
    marks = pa.list_(pa.struct([*_PLACE, ("kinds", pa.list_(pa.string()))]))
    columns = dict.fromkeys(strings, pa.string()) | {"label": label, "scores": scores}
    columns |= {"facts": pa.list_(pa.struct(_WORDS + _PLACE))} | ({} if info.kinds is None else {"marks": marks})
    columns |= {"truncated": pa.bool_(), "error": pa.string()}
    columns |= {CONFIDENCE: _CONFIDENCE.type} if CONFIDENCE in _COLUMNS[kind][1] else {}
    return pa.schema(columns | ({WITHHELD: pa.int32()} if withholds else {}))


def write_parquet(file: IO[bytes], rows: Iterator[dict[str, Any]], columns: pa.Schema) -> None:
    with pq.ParquetWriter(file, columns) as writer:
        while batch := list(islice(rows, 4096)):
            writer.write_table(pa.Table.from_pylist(batch, columns))
