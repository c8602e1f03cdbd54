"""Predictions in the format that a file's name asks for."""

import json
import posixpath
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.reporting.pages import label_text
from pipeline.settings import TASKS
from pipeline.storage import fs
from training import runs
from training.prediction import spreadsheets
from training.prediction.files import Answered

_PLACE = [(name, pa.int32()) for name in ("field", "start", "end")]
_WORDS = [(name, pa.string()) for name in ("subject", "predicate", "object")]
_BY_LABEL = pa.map_(pa.string(), pa.float64())
_ENTITY = pa.struct([*_PLACE[1:], ("type", pa.string()), ("text", pa.string())])
# The types of `label` and `scores`.
_TYPES = {
    "one": (pa.string(), _BY_LABEL),
    "several": (pa.list_(pa.string()), _BY_LABEL),
    "score": (pa.float64(), _BY_LABEL),
    "spans": (pa.list_(_ENTITY), pa.list_(pa.float64())),
}


def write(file: IO[bytes], name: str, answers: Iterable[Answered], info: runs.RunInfo, ids: list[str]) -> None:
    """JSON Lines, unless `name` ends otherwise. `ids` are those of `id` and `qid` that the rows have."""
    ending, texts = posixpath.splitext(name)[1].lower(), ["text"] if info.texts == 1 else ["text_a", "text_b"]
    rows = (dict(zip(texts, answer.texts, strict=False)) | answer.prediction for answer in answers)
    if ending == ".parquet":
        _write_parquet(file, rows, schema([*ids, *texts], info))
    elif ending in (".csv", ".tsv", ".xlsx"):
        kind = TASKS[info.task].labels
        about = {"one": ["confidence", "scores"], "several": ["scores"], "score": [], "spans": ["entities"]}[kind]
        header = [*ids, *texts, "label", *about, "facts", "truncated", "error"]
        cells: spreadsheets.Rows = chain(
            [header], ([row.get(column) for column in header] for row in map(_for_people, rows))
        )
        if ending == ".xlsx":
            spreadsheets.write_workbook(file, cells)
        else:
            spreadsheets.write_delimited(file, cells, "," if ending == ".csv" else "\t")
    else:
        file.writelines(fs.json_line(answer.prediction) for answer in answers)


def _for_people(row: dict[str, Any]) -> dict[str, Any]:
    if "error" in row:
        return {"error": row["error"]}
    label, scores = row["label"], row["scores"]
    changed: dict[str, Any] = {"facts": spreadsheets.facts_text(row["facts"])}
    if isinstance(scores, list):
        entities = [entity | {"score": score} for entity, score in zip(label, scores, strict=True)]
        changed["entities"] = json.dumps(entities, ensure_ascii=False)
    else:
        changed |= {"confidence": max(scores.values(), default=None), "scores": json.dumps(scores, ensure_ascii=False)}
    return row | changed | {"label": label_text(label, row.get("text", "")) if isinstance(label, list) else label}


def schema(strings: list[str], info: runs.RunInfo) -> pa.Schema:
    """Of a run's predictions, after some columns of `strings`."""
    label, scores = _TYPES[TASKS[info.task].labels]
    marks = pa.list_(pa.struct([*_PLACE, ("kinds", pa.list_(pa.string()))]))
    columns = dict.fromkeys(strings, pa.string()) | {"label": label, "scores": scores}
    columns |= {"facts": pa.list_(pa.struct(_WORDS + _PLACE))} | ({} if info.kinds is None else {"marks": marks})
    return pa.schema(columns | {"truncated": pa.bool_(), "error": pa.string()})


def _write_parquet(file: IO[bytes], rows: Iterator[dict[str, Any]], columns: pa.Schema) -> None:
    with pq.ParquetWriter(file, columns) as writer:
        while batch := list(islice(rows, 4096)):
            writer.write_table(pa.Table.from_pylist(batch, columns))
