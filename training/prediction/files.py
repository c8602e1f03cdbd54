"""Reading a file for a run, piece by piece."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa

from kg.errors import InputError
from kg.support import console
from pipeline.readers import paths
from pipeline.readers.datasets import guard
from pipeline.readers.datasets.files import DataFile, inspect_dataset
from pipeline.readers.datasets.rows import DatasetRows, read_rows
from pipeline.settings import ReadSettings
from pipeline.storage import fs
from training import runs
from training.prediction.loaded import Inferred, LoadedRun, Prediction

_PIECE_BYTES, _ROWS_GUARDED = 1 << 17, 200


class Answered(NamedTuple):
    """A row's texts and its prediction. One that can't be read has no text, a null label, and an `error`."""

    texts: tuple[str, ...]
    prediction: Prediction
    doubt: float = 0.0  # Only where rows are picked.


class Wishes(NamedTuple):
    top_k: int | None = None
    min_confidence: float = 0.0
    doubts: bool = False


class Inputs:
    """Files that are open for a run. They are read more than once, so one that changes meanwhile is refused."""

    def __init__(self, patterns: Sequence[str], settings: ReadSettings, info: runs.RunInfo, labelled: bool) -> None:
        self.paths = paths.expand_dataset(tuple(patterns), "--input")
        self._at_first = {path: (fs.size(path), paths.digests([path])) for path in self.paths}
        self.files = inspect_dataset(self.paths, settings, info.task, info.texts, labelled)
        table, layout = self.files[0]
        console.note(f"Reading {table.path}: {self.files[0].describe()}")
        first = pa.table(read_rows(table.first_records, layout, to_predict=True).columns).drop_columns("label")
        for doubt in guard.doubts(first[:_ROWS_GUARDED].to_pylist(), []):
            console.warn(doubt)

    def pieces(self, file: DataFile, to_predict: bool) -> Iterator[DatasetRows]:
        """A new size shows at the next piece, and any other change once the file has been read."""
        table, (size, digests) = file.table, self._at_first[file.table.path]
        changed = InputError(f"{table.path} changed while it was being read.\nRun the command again.")
        with console.progress("Predicting", 0, "row") as bar:
            for piece in table.pieces(_PIECE_BYTES):
                if fs.size(table.path) != size:
                    raise changed
                rows = read_rows(piece.syntax.parse(piece.data, table.path, piece.first_line), file.layout, to_predict)
                yield rows
                bar.update(len(rows.lines))
        if paths.digests([table.path]) != digests:
            raise changed


def infer(run: LoadedRun, columns: dict[str, pa.Array]) -> Iterator[Inferred]:
    texts = {name: columns[name] for name in ("text_a", "text_b") if name in columns}
    for start in range(0, len(texts["text_a"]), run.rows_at_once):
        yield run.infer({name: column.slice(start, run.rows_at_once) for name, column in texts.items()})


def answer_columns(run: LoadedRun, columns: dict[str, pa.Array], wishes: Wishes) -> Iterator[Answered]:
    values = {name: columns[name].to_pylist() for name in ("text_a", "text_b", "id", "qid") if name in columns}
    texts, index = [values.pop(name) for name in ("text_a", "text_b") if name in values], 0
    for inferred in infer(run, columns):
        results = run.predictions(inferred, wishes.top_k, wishes.min_confidence)
        doubts = run.task.doubts(inferred.outputs, inferred.rows).tolist() if wishes.doubts else repeat(0.0)
        for result, doubt in zip(results, doubts, strict=False):
            ids = {name: column[index] for name, column in values.items()}
            yield Answered(tuple(column[index] for column in texts), ids | result, doubt)
            index += 1


def answer(run: LoadedRun, rows: DatasetRows, wishes: Wishes) -> Iterator[Answered]:
    """A row that can't be read keeps its place, so that the output lines up with the input."""
    predicted = zip(rows.lines, answer_columns(run, rows.columns, wishes), strict=True)
    rejected = [
        (row.line, Answered((), {"label": None, "scores": None, "facts": [], "error": row.describe()}))
        for row in sorted(rows.rejected)
    ]
    return map(itemgetter(1), heapq.merge(predicted, rejected, key=itemgetter(0)))
