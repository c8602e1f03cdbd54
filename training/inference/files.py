"""Reading input files for a run, piece by piece, and answering their rows."""

import heapq
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa

from pipeline.readers import paths
from pipeline.readers.datasets import misreadings
from pipeline.readers.datasets.files import DatasetFile, inspect_dataset
from pipeline.readers.datasets.rows import KEPT, DatasetRows, read_rows
from pipeline.settings import ReadSettings
from pipeline.storage import fs
from pipeline.support import console
from training import runs
from training.inference.loaded import Inferred, LoadedRun, Prediction

_PIECE_BYTES = 1 << 17
_ROWS_GUARDED = 200  # So many of the first rows are checked for signs that the file is misread.
_TEXT_COLUMNS = ("text_a", "text_b")


class Answered(NamedTuple):
    """A row's texts and its prediction. One that can't be read has no text, a null label, and an `error`."""

    texts: tuple[str, ...]
    prediction: Prediction
    uncertainty: float = 0.0  # It is worked out only `with_uncertainty`.


class OutputOptions(NamedTuple):
    """What each prediction holds. The values, in this order, are part of a corpus job's fingerprints."""

    top_k: int | None = None
    min_confidence: float = 0.0
    with_uncertainty: bool = False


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
        if len(self.paths) > 1:
            self.paths = paths.without_empty(self.paths)
        self._stamps = list(map(paths.stamps, self.paths))
        self.digests = dict(zip(self.paths, paths.digests(self.paths), strict=True))
        self._sizes = {path: fs.size(path) for path in self.paths}
        self.files = inspect_dataset(self.paths, settings, info.task, info.texts, labelled, keep)
        self.short_names = _short_names(self.paths)
        alike: dict[str, list[DatasetFile]] = {}
        for file in self.files:
            alike.setdefault(file.describe(keep), []).append(file)
        for description, group in alike.items():
            console.note(f"Reading {console.listed_paths([file.table.path for file in group])}: {description}")
            _warn_if_misread(group[0])

    @property
    def ids(self) -> list[str]:
        """Which of the columns `id` and `qid` any of the files has."""
        roles = {role for file in self.files for role in file.layout.columns.roles}
        return [name for name in ("id", "qid") if name in roles]

    def have_changed(self) -> bool:
        """Whether any file's size or time has changed since it was opened."""
        return list(map(paths.stamps, self.paths)) != self._stamps

    def check_unchanged(self, path: str) -> None:
        if paths.digests([path]) != [self.digests[path]]:
            raise paths.changed_error(path)

    def pieces(self, file: DatasetFile, to_predict: bool) -> Iterator[DatasetRows]:
        """Read a file's rows. A change of its size is refused at the next piece, and any other change at its end."""
        path = file.table.path
        with console.progress("Predicting", 0, "row") as bar:
            for rows in file.rows(to_predict, _PIECE_BYTES):
                if fs.size(path) != self._sizes[path]:
                    raise paths.changed_error(path)
                yield rows
                bar.update(len(rows.lines))
        self.check_unchanged(path)


def _short_names(paths: list[str]) -> dict[str, str]:
    """What each file is called in its rows' predictions: its name, or its whole path if another file has that name."""
    uses = Counter(map(posixpath.basename, paths))
    return {path: path if uses[posixpath.basename(path)] > 1 else posixpath.basename(path) for path in paths}


def _warn_if_misread(file: DatasetFile) -> None:
    rows = read_rows(file.table.first_records, file.layout, to_predict=True)
    sample = pa.table(rows.columns).drop_columns("label")[:_ROWS_GUARDED]
    for warning in misreadings.misreading_warnings(sample.to_pylist(), []):
        console.warn(warning)


def infer(run: LoadedRun, columns: dict[str, pa.Array]) -> Iterator[Inferred]:
    """Run the model on the texts among `columns`, a bounded number of rows at a time."""
    texts = {name: columns[name] for name in _TEXT_COLUMNS if name in columns}
    for start in range(0, len(texts["text_a"]), run.rows_at_once):
        yield run.infer({name: column.slice(start, run.rows_at_once) for name, column in texts.items()})


def answer_columns(run: LoadedRun, columns: dict[str, pa.Array], options: OutputOptions) -> Iterator[Answered]:
    """Answer each row. The columns that are neither a text nor the label, such as `id`, go into its prediction."""
    texts = [columns[name].to_pylist() for name in _TEXT_COLUMNS if name in columns]
    copied_names = sorted(columns.keys() - {"label", *_TEXT_COLUMNS})
    copied = {name.removeprefix(KEPT): columns[name].to_pylist() for name in copied_names}
    row = 0
    for inferred in infer(run, columns):
        predictions = run.predictions(inferred, options.top_k, options.min_confidence)
        uncertainties = [0.0] * len(predictions)
        if options.with_uncertainty:
            uncertainties = run.task.uncertainties(inferred.outputs, inferred.rows).tolist()
        for prediction, uncertainty in zip(predictions, uncertainties, strict=True):
            row_texts = tuple(column[row] for column in texts)
            row_values = {name: column[row] for name, column in copied.items()}
            yield Answered(row_texts, row_values | prediction, uncertainty)
            row += 1


def answer_rows(run: LoadedRun, rows: DatasetRows, options: OutputOptions, file: str) -> Iterator[Answered]:
    """Each row's answer, with its `file` and line. One that can't be read keeps its place, so that outputs line up."""
    predicted = zip(rows.lines.tolist(), answer_columns(run, rows.columns, options), strict=True)
    rejected = []
    for row in sorted(rows.rejected):
        prediction: Prediction = {"label": None, "scores": None, "facts": [], "error": row.describe()}
        rejected.append((row.line, Answered((), prediction)))
    for line, answer in heapq.merge(predicted, rejected, key=itemgetter(0)):
        answer.prediction.update(file=file, line=line)
        yield answer


def counted(answers: Iterable[Answered], counts: Counter[str]) -> Iterator[Answered]:
    """Pass the answers on, and add up in `counts` what `warn_of` reports."""
    for answered in answers:
        counts["rows"] += 1
        for key in ("error", "truncated"):
            if answered.prediction.get(key):
                counts[key] += 1
        counts["withheld"] += answered.prediction.get("withheld", 0)
        yield answered


def warn_of_counts(
    counts: Counter[str], info: runs.RunInfo, unreadable: str = "Their lines have a null label and an error."
) -> None:
    """Report the rows that got less than a whole answer. `unreadable` says what became of those with an error."""
    if counts["error"]:
        console.warn(f"{counts['error']:,} rows can't be read. {unreadable}")
    if counts["truncated"]:
        limit = info.injection.max_length
        console.warn(f"{counts['truncated']:,} texts were cut at {limit} tokens. Their predictions say truncated.")
    if counts["withheld"]:
        answers = "entities" if info.is_ner else "labels"
        console.note(f"{counts['withheld']:,} {answers} were withheld.")
