"""A tagger's predictions, from a file of any of their formats or from a corpus job's folder, a row at a time."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from kg.errors import InputError
from pipeline.readers import paths
from pipeline.readers.datasets import values
from pipeline.readers.datasets.predictions import unescaped
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.tables import open_table
from pipeline.settings import ReadSettings
from pipeline.shards import MANIFEST, TOKENIZER
from pipeline.storage import fs
from training.inference.corpus_folder import PredictionsFolder

_COLUMNS = ("id", "file", "line", "text", "label", "scores", "entities", "error")
_PROSE = re.compile(r"(?i)\.(txt|text|md)(\.(gz|bz2|zst|xz|zip))?$")
_FILE_AND_LINE = re.compile(r"(?s)(.+\.\w+):(\d+)")  # The id that a corpus job gives a row that has none.
_ROWS_AT_ONCE = 1024

_Json = dict[str, Any]


class Tagged(NamedTuple):
    """A row with its entities, each of which has its `score`. `text` is empty in the JSON Lines of earlier releases."""

    document: str
    file: str
    line: int
    text: str
    entities: list[_Json]


def tagged_rows(sources: Sequence[str], faults: Counter[str]) -> Iterator[Tagged]:
    """The rows that have a prediction. The others are counted in `faults`, by their source."""
    for source in sources:
        rows = _rows_of_folder(source) if fs.is_folder(source) else _rows_of_file(source)
        for number, row in enumerate(rows, 1):
            if row.get("error"):
                faults[source] += 1
                continue
            try:
                yield _tagged(row, source, number)
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(
                    f"{source}, row {number}: these are not a tagger's predictions.\n"
                    "Give --input what predict wrote with a run for NER."
                ) from error


def sources_of(patterns: tuple[str, ...]) -> list[str]:
    """A corpus job's folder is one source, and any other stands for its files."""
    sources = []
    for pattern in patterns:
        is_job = fs.is_file(fs.join(pattern, MANIFEST)) or fs.is_folder(fs.join(pattern, fs.WORK))
        sources += [pattern] if is_job else paths.expand_folders((pattern,), "--input")
    return list({fs.resolved(source): source for source in sources}.values())


def _rows_of_folder(path: str) -> Iterator[_Json]:
    folder = PredictionsFolder(path)
    is_shards = fs.is_file(fs.join(path, TOKENIZER))
    manifest = None if is_shards else folder.manifest()
    if not manifest or folder.damaged(manifest):
        raise InputError(f"{path} holds no whole, finished predictions.\nRun its predict command again.")
    for part in manifest.files:
        with fs.open_file(fs.join(path, part["path"])) as file:
            parquet = pq.ParquetFile(file)
            names = [name for name in _COLUMNS if name in parquet.schema_arrow.names]
            for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False):
                yield from batch.to_pylist()


def _rows_of_file(path: str) -> Iterator[_Json]:
    table = open_table(path, ReadSettings(), _COLUMNS.__contains__, 2)
    names = table.names or table.sample[0].cells
    header_line = 0 if table.names else table.sample[0].line
    for line, cells, fault in table.records():
        if line <= header_line or not any(cells):
            continue
        if isinstance(table.syntax, Delimited):
            cells = list(map(unescaped, cells))
        row: _Json = {name: cell for name, cell in zip(names, cells, strict=False) if name in _COLUMNS}
        for name in {"label", "scores", "entities"} & row.keys():
            row[name] = values.parse(row[name])
        # A workbook's cell holds only so many characters, so a long list may have been cut.
        yield {"error": True} if fault or row.get("entities", []) is None else row


def _tagged(row: _Json, source: str, number: int) -> Tagged:
    """A document is a row that has an id of its own; or else a text file; or else a table's row."""
    id_ = row.get("id") or ""
    file = row.get("file") or ""
    line = int(row.get("line") or number)
    place = _FILE_AND_LINE.fullmatch(id_)
    if place and place[1] == (file or place[1]):
        id_ = ""
        file = place[1]
        line = int(place[2])
    document = id_ or (file if _PROSE.search(file) else f"{file or source}:{line}")

    entities = row.get("entities")
    if entities is None:
        entities = [entity | {"score": score} for entity, score in zip(row["label"], row["scores"], strict=True)]
    for entity in entities:
        entity.update(start=int(entity["start"]), end=int(entity["end"]), score=float(entity["score"]))
        entity.update(text=" ".join(entity["text"].split()), type=str(entity["type"]))
    return Tagged(document, file or source, line, row.get("text") or "", entities)
