"""Reading a file for a run, piece by piece."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa

from pipeline.readers import paths
from pipeline.readers.datasets import guard
from pipeline.readers.datasets.files import DatasetFile, inspect_dataset
from pipeline.readers.datasets.rows import KEPT, DatasetRows, read_rows
from pipeline.settings import ReadSettings
from pipeline.storage import fs
from pipeline.support import console
from training import runs
from training.inference.loaded import Inferred, LoadedRun, Prediction

_PIECE_BYTES, _ROWS_GUARDED = 1 << 17, 200


class Answered(NamedTuple):
    """A row's texts and its prediction. One that can't be read has no text, a null label, and an `error`."""

    texts: tuple[str, ...]
    prediction: Prediction
    doubt: float = 0.0  # Only where rows are picked.


class OutputOptions(NamedTuple):
    top_k: int | None = None
    min_confidence: float = 0.0
    doubts: bool = False


class Inputs:
    """Files that are open for a run. They are read more than once, so one that changes meanwhile is refused."""

    def __init__(
        self,
        patterns: Sequence[str],
        settings: ReadSettings,
        info: runs.RunInfo,
        labelled: bool,
        keep: Sequence[str] = (),
        output: str | None = None,
    ) -> None:
        self.paths = paths.expand_folders(tuple(patterns), "--input", output)
        self.paths = paths.not_empty(self.paths) if len(self.paths) > 1 else self.paths
        self._stamps = list(map(paths.stamps, self.paths))
        self.digests = dict(zip(self.paths, paths.digests(self.paths), strict=True))
        self._sizes = {path: fs.size(path) for path in self.paths}
        self.files = inspect_dataset(self.paths, settings, info.task, info.texts, labelled, keep)
        table, layout = self.files[0]
        console.note(f"Reading {table.path}: {self.files[0].describe(keep)}")
        first = pa.table(read_rows(table.first_records, layout, to_predict=True).columns).drop_columns("label")
        for doubt in guard.misreading_warnings(first[:_ROWS_GUARDED].to_pylist(), []):
            console.warn(doubt)

    def have_changed(self) -> bool:
        """Since they were opened, by their sizes and times."""
        return list(map(paths.stamps, self.paths)) != self._stamps

    def check_unchanged(self, path: str) -> None:
        if paths.digests([path]) != [self.digests[path]]:
            raise paths.changed(path)

    @property
    def ids(self) -> list[str]:
        """Those of `id` and `qid` that any file has."""
        return [name for name in ("id", "qid") if any(name in file.layout.columns.roles for file in self.files)]

    def pieces(self, file: DatasetFile, to_predict: bool) -> Iterator[DatasetRows]:
        """A new size shows at the next piece, and any other change once the file has been read."""
        table, size = file.table, self._sizes[file.table.path]
        with console.progress("Predicting", 0, "row") as bar:
            for piece in table.pieces(_PIECE_BYTES):
                if fs.size(table.path) != size:
                    raise paths.changed(table.path)
                rows = read_rows(piece.syntax.parse(piece.data, table.path, piece.first_line), file.layout, to_predict)
                yield rows
                bar.update(len(rows.lines))
        self.check_unchanged(table.path)


def infer(run: LoadedRun, columns: dict[str, pa.Array]) -> Iterator[Inferred]:
    texts = {name: columns[name] for name in ("text_a", "text_b") if name in columns}
    for start in range(0, len(texts["text_a"]), run.rows_at_once):
        yield run.infer({name: column.slice(start, run.rows_at_once) for name, column in texts.items()})


def answer_columns(run: LoadedRun, columns: dict[str, pa.Array], wishes: OutputOptions) -> Iterator[Answered]:
    """Columns that are no text, such as `id`, are copied into each prediction."""
    values = {name: columns[name].to_pylist() for name in sorted(columns) if name != "label"}
    texts, index = [values.pop(name) for name in ("text_a", "text_b") if name in values], 0
    for inferred in infer(run, columns):
        results = run.predictions(inferred, wishes.top_k, wishes.min_confidence)
        doubts = run.task.uncertainties(inferred.outputs, inferred.rows).tolist() if wishes.doubts else repeat(0.0)
        for result, doubt in zip(results, doubts, strict=False):
            ids = {name.removeprefix(KEPT): column[index] for name, column in values.items()}
            yield Answered(tuple(column[index] for column in texts), ids | result, doubt)
            index += 1


def answer(run: LoadedRun, rows: DatasetRows, wishes: OutputOptions) -> Iterator[tuple[int, Answered]]:
    """With each row's line. One that can't be read keeps its place, so that the output lines up with the input."""
    predicted = zip(rows.lines, answer_columns(run, rows.columns, wishes), strict=True)
    rejected = [
        (row.line, Answered((), {"label": None, "scores": None, "facts": [], "error": row.describe()}))
        for row in sorted(rows.rejected)
    ]
    return heapq.merge(predicted, rejected, key=itemgetter(0))


def counted(answers: Iterable[Answered], counts: Counter[str]) -> Iterator[Answered]:
    for each in answers:
        counts.update(["rows", *(key for key in ("error", "truncated") if each.prediction.get(key))])
        counts["withheld"] += each.prediction.get("withheld", 0)
        yield each


def warn_of(
    counts: Counter[str], info: runs.RunInfo, unreadable: str = "Their lines have a null label and an error."
) -> None:
    if counts["error"]:
        console.warn(f"{counts['error']:,} rows can't be read. {unreadable}")
    if counts["truncated"]:
        limit = info.injection.max_length
        console.warn(f"{counts['truncated']:,} texts were cut at {limit} tokens. Their predictions say truncated.")
    if counts["withheld"]:
        console.note(f"{counts['withheld']:,} {'entities' if info.task == 'ner' else 'labels'} were withheld.")
