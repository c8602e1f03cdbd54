"""Writing predictions in the format that a file's name asks for. In a spreadsheet, no text becomes a formula."""

import codecs
import csv
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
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

_Cells = Iterable[Sequence[Any]]  # A table's rows, the header first.

SOURCE = {"file": pa.string(), "line": pa.int64()}  # Where a row came from.
TABLES = (".csv", ".tsv", ".xlsx", ".parquet")

# For each kind of label, a spreadsheet's columns that follow `label`, and those that follow `error`.
_AFTER_LABEL = {"one": ["confidence", "scores"], "several": ["scores"], "score": [], "spans": ["entities"]}
_AFTER_ERROR = {"one": [CONFIDENCE], "several": ["labels", CONFIDENCE], "score": [], "spans": ["entries"]}

_BOUNDS = [("start", pa.int32()), ("end", pa.int32())]
_PLACE = [("field", pa.int32()), *_BOUNDS]
_FACT = pa.struct([("subject", pa.string()), ("predicate", pa.string()), ("object", pa.string()), *_PLACE])
_MARK = pa.struct([*_PLACE, ("kinds", pa.list_(pa.string()))])
_LINK = pa.struct(
    [("relation", pa.string()), ("text", pa.string()), *_PLACE, ("other_start", pa.int32()), ("other_end", pa.int32())]
)
_ENTRY = pa.struct([("name", pa.string()), ("ids", pa.list_(pa.string())), ("score", pa.float64())])
_ENTITY = pa.struct(
    [
        *_BOUNDS,
        ("type", pa.string()),
        ("text", pa.string()),
        ("entry", _ENTRY),
        (CONFIDENCE, pa.float64()),
        ("nearest", _ENTRY),
    ]
)
_SCORES_BY_LABEL = pa.map_(pa.string(), pa.float64())
# For each kind of label, the types of `label` and of `scores`.
_LABEL_AND_SCORES_TYPES = {
    "one": (pa.string(), _SCORES_BY_LABEL),
    "several": (pa.list_(pa.string()), _SCORES_BY_LABEL),
    "score": (pa.float64(), _SCORES_BY_LABEL),
    "spans": (pa.list_(_ENTITY), pa.list_(pa.float64())),
}
_PARQUET_GROUP_ROWS = 4096

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LIKE_AN_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # In a workbook, _x0041_ stands for A, and _x005F_ for _.
_SHEET_ROWS = 1 << 20
_CELL_CHARACTERS = 32_767


def write(
    file: IO[bytes], settings: PredictSettings, answers: Iterable[Answered], info: runs.RunInfo, ids: list[str]
) -> None:
    """Write JSON Lines, unless the output's name ends otherwise. `ids` says which of `id` and `qid` the rows have."""
    ending = ending_of(settings.output)
    texts = text_names(info)
    withholds = bool(settings.min_confidence)
    rows = (row_of(answer, texts) for answer in answers)
    if settings.for_tool:
        annotation_tools.write(settings.for_tool, file, rows, texts, info)
    elif ending == ".parquet":
        write_parquet(file, rows, schema([*ids, *texts], info, withholds))
    elif ending in TABLES:
        header = _spreadsheet_header([*ids, *texts], info, withholds)
        write_spreadsheet(file, ending, _spreadsheet_cells(header, rows))
    elif settings.pick or (info.is_ner and settings.input):  # Neither picked rows nor offsets mean much without texts.
        file.writelines(map(fs.json_line, rows))
    else:
        file.writelines(fs.json_line(answer.prediction) for answer in answers)


def check_output(output: str, paths_read: Iterable[str]) -> None:
    """Refuse an output file that is a folder, or that is or lies in something that the command reads."""
    if fs.is_folder(output):
        raise InputError(f"--output {output} is a folder.\nName a file, such as predictions.csv.")
    for path in paths_read:
        if fs.is_within(output, path):
            raise InputError(f"--output {output} would write into the input {path}.\nName another.")


def ending_of(name: str | None) -> str:
    return posixpath.splitext(name or "")[1].lower()


def text_names(info: runs.RunInfo) -> list[str]:
    return ["text"] if info.texts == 1 else ["text_a", "text_b"]


def row_of(answer: Answered, texts: list[str]) -> dict[str, Any]:
    """A prediction, after its texts under these names."""
    return dict(zip(texts, answer.texts, strict=False)) | answer.prediction


def facts_text(facts: list[dict[str, Any]]) -> str:
    return "; ".join(f"{fact['subject']} {fact['predicate']} {fact['object']}" for fact in facts)


def schema(strings: list[str], info: runs.RunInfo, withholds: bool = False) -> pa.Schema:
    """The Parquet schema of a run's predictions, after some columns of `strings`."""
    label_kind = TASKS[info.task].labels
    columns = dict.fromkeys(strings, pa.string())
    columns["label"], columns["scores"] = _LABEL_AND_SCORES_TYPES[label_kind]
    columns["facts"] = pa.list_(_FACT)
    if info.kinds is not None:
        columns["marks"] = pa.list_(_MARK)
    if info.reads_links:
        columns["links"] = pa.list_(_LINK)
    columns["truncated"] = pa.bool_()
    columns["error"] = pa.string()
    if label_kind in ("one", "several"):
        columns[CONFIDENCE] = pa.float64()
    if withholds:
        columns[WITHHELD] = pa.int32()
    return pa.schema(columns | SOURCE)


def write_parquet(file: IO[bytes], rows: Iterator[dict[str, Any]], columns: pa.Schema) -> None:
    with pq.ParquetWriter(file, columns) as writer:
        while group := list(islice(rows, _PARQUET_GROUP_ROWS)):
            writer.write_table(pa.Table.from_pylist(group, columns))


def _spreadsheet_header(strings: list[str], info: runs.RunInfo, withholds: bool) -> list[str]:
    label_kind = TASKS[info.task].labels
    header = [*strings, "label", *_AFTER_LABEL[label_kind], "facts", "truncated", "error", *_AFTER_ERROR[label_kind]]
    if info.reads_links:
        header.insert(header.index("facts") + 1, "links")
    if withholds:
        header.append(WITHHELD)
    if label_kind in ("spans", "several"):
        header.append(AS_PREDICTED)
    return [*header, *SOURCE]


def _spreadsheet_cells(header: list[str], rows: Iterable[dict[str, Any]]) -> _Cells:
    yield header
    for row in rows:
        cells = _as_cells(row)
        yield [cells.get(column) for column in header]


def _as_cells(row: dict[str, Any]) -> dict[str, Any]:
    """A row with its lists and dicts as text: `label` for people to read, and JSON beside it for programs."""
    if "error" in row:
        return {name: row.get(name) for name in ("error", *SOURCE)}
    label = row["label"]
    scores = row["scores"]
    cells = row | {"facts": facts_text(row["facts"])}
    if "links" in row:
        cells["links"] = "; ".join(link["text"] for link in row["links"])
    is_ner = isinstance(scores, list)
    if is_ner:
        label_json = to_cell([entity | {"score": score} for entity, score in zip(label, scores, strict=True)])
        cells["entities"] = label_json
        cells["entries"] = _entries_text(label)
    else:
        label_json = to_cell(label)
        cells["labels"] = label_json
        cells["confidence"] = max(scores.values(), default=None)
        cells["scores"] = to_cell(scores)
    readable_label = ""
    if isinstance(label, list):
        readable_label = label_text(label, row.get("text", ""))
        cells["label"] = readable_label
    cells[AS_PREDICTED] = stamp(readable_label, label_json)
    return cells


def _entries_text(entities: list[dict[str, Any]]) -> str:
    entries = [entity["entry"] for entity in entities if entity["entry"]]
    distinct = dict.fromkeys(f"{entry['name']} ({entry['score']:.2f})" for entry in entries)
    return "; ".join(distinct)


def write_spreadsheet(file: IO[bytes], ending: str, rows: _Cells) -> None:
    if ending == ".xlsx":
        write_workbook(file, rows)
    else:
        write_delimited(file, rows, "," if ending == ".csv" else "\t")


def write_delimited(file: IO[bytes], rows: _Cells, separator: str = ",") -> None:
    """Write CSV or TSV, with the BOM by which Excel knows UTF-8."""
    encoded = codecs.getwriter("utf-8-sig")(file, "replace")
    writer = csv.writer(encoded, delimiter=separator)
    for row in rows:
        writer.writerow(map(_never_a_formula, row))


def _never_a_formula(cell: Any) -> Any:
    if isinstance(cell, str) and FORMULA.match(cell):
        return f"'{cell}"
    return cell


def write_workbook(file: IO[bytes], rows: _Cells) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")
    sheet.freeze_panes = "A2"
    shortened = 0

    def as_cell(value: Any) -> Any:
        nonlocal shortened
        if not isinstance(value, str):
            return value
        text = _NOT_IN_XML.sub("\ufffd", value)
        text = _LIKE_AN_ESCAPE.sub("_x005F_", text)
        utf16 = text.encode("utf-16-le")  # Excel counts an emoji as two characters.
        if len(utf16) > 2 * _CELL_CHARACTERS:
            text = utf16[: 2 * _CELL_CHARACTERS].decode("utf-16-le", "ignore")
            shortened += 1
        cell = openpyxl.cell.WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # A text, even if it begins as a formula does.
        return cell

    try:
        for count, row in enumerate(rows, 1):
            if count > _SHEET_ROWS:
                raise InputError(f"A sheet holds only {_SHEET_ROWS:,} rows.\nName a .csv or a .parquet file.")
            sheet.append([as_cell(value) for value in row])
    finally:
        book.save(file)  # Saving also removes the sheet's temporary file.
    if shortened:
        console.warn(
            f"{shortened:,} cells were cut at a sheet's limit of {_CELL_CHARACTERS:,} characters, where an emoji "
            "counts as two.\nA .parquet or .jsonl file holds them whole."
        )
