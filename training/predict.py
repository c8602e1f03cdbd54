"""Predict with a finished run, on a file in any format that pipeline.inject reads, or on texts.

Each row gives one line of JSON, in input order, with its label, its scores and the facts that the model saw.
"""

import contextlib
import heapq
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa

from kg.errors import InputError
from kg.support import cli, console
from pipeline.cli import flags
from pipeline.readers.datasets import guard
from pipeline.readers.datasets.files import DataFile, inspect_dataset
from pipeline.readers.datasets.rows import DatasetRows, read_rows
from pipeline.readers.paths import expand
from pipeline.settings import ReadSettings
from pipeline.storage import fs, output_file
from training import runs
from training.predictor import Predictor
from training.settings import BACKENDS

Prediction = dict[str, Any]
_PIECE_BYTES = 1 << 17


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.Parser("training.predict", __doc__, "--run out/reviews-run --input new.csv --output new.jsonl")
    parser.add_argument("--run", required=True, type=Path, help="the --output of training.train or training.distill")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--input", metavar="FILE", help="rows to predict; labels in it are ignored")
    source.add_argument("--text", action="append", nargs="+", help="a text, or the two of a pair; may be repeated")
    parser.add_argument("--output", metavar="FILE", help="JSON Lines (default: standard output)")
    parser.add_argument("--top-k", type=int, metavar="N", help="give only the N highest labels' scores (default: all)")
    parser.add_argument("--store", metavar="DIR", help="use this store in place of the run's, such as an updated graph")
    parser.add_argument(
        "--backend", choices=BACKENDS, default="torch", help="onnx runs the latest export (default: torch)"
    )
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:N or mps (default: cuda if there is one)")
    flags.add_reading_flags(parser)
    arguments = parser.parse_all(argv)
    info = runs.read_run(arguments.run)
    opened = _open_input(arguments.input, cli.settings_from(ReadSettings, arguments), info) if arguments.input else []
    if arguments.output:
        inputs = [*(file.table.path for file in opened), *runs.own_files(arguments.run), arguments.store or info.store]
        _check_output(arguments.output, inputs)

    predictor = Predictor(arguments.run, arguments.store, arguments.device, arguments.backend)
    if predictor.export:
        console.note(f"Running {predictor.export}")
    if opened:
        results: Iterable[Prediction] = _predict_files(predictor, opened, arguments.top_k)
    else:
        texts = arguments.text if info.texts == 2 else chain.from_iterable(arguments.text)
        results = predictor.stream(texts, arguments.top_k)
    rows = unreadable = 0
    with (
        output_file.create(arguments.output) if arguments.output else contextlib.nullcontext(sys.stdout.buffer) as file
    ):
        for result in results:
            file.write(fs.json_line(result))
            rows, unreadable = rows + 1, unreadable + ("error" in result)
        if rows == unreadable:
            raise InputError(
                f"{arguments.input} has no row that can be read.\nCheck the file, --columns and --separator."
            )
    if unreadable:
        console.warn(f"{unreadable:,} rows can't be read. Their lines have a null label and an error.")
    if arguments.output:
        shown = sys.stderr if output_file.is_stdout(arguments.output) else sys.stdout
        print(console.printable(f"{rows:,} predictions in {arguments.output}"), file=shown)


def _open_input(pattern: str, settings: ReadSettings, info: runs.RunInfo) -> list[DataFile]:
    opened = inspect_dataset(expand((pattern,), "--input"), settings, info.task, info.texts, labelled=False)
    console.note(f"Reading {opened[0].table.path}: {opened[0].describe()}")
    first = read_rows(opened[0].table.first_records, opened[0].layout, to_predict=True).columns
    for doubt in guard.doubts(pa.table(first).drop_columns("label")[:200].to_pylist(), []):
        console.warn(doubt)
    return opened


def _check_output(path: str, inputs: list[str]) -> None:
    if fs.is_folder(path):
        raise InputError(f"--output {path} is a folder.\nName a file, such as predictions.jsonl.")
    for read in inputs:
        if fs.is_within(path, read):
            raise InputError(f"--output {path} would write into the input {read}.\nName another.")


def _predict_files(predictor: Predictor, opened: list[DataFile], top_k: int | None) -> Iterator[Prediction]:
    with console.progress("Predicting", 0, "row") as bar:
        for table, layout in opened:
            for piece in table.pieces(_PIECE_BYTES):
                records = piece.syntax.parse(piece.data, table.path, piece.first_line)
                for _, result in _predict_rows(predictor, read_rows(records, layout, to_predict=True), top_k):
                    bar.update()
                    yield result


def _predict_rows(predictor: Predictor, rows: DatasetRows, top_k: int | None) -> Iterator[tuple[int, Prediction]]:
    """By line. A row that can't be read keeps its place, so that the output lines up with the input."""
    values = {name: column.to_pylist() for name, column in rows.columns.items()}
    texts = list(zip(*(values[name] for name in ("text_a", "text_b") if name in values), strict=True))
    predicted = (
        (line, {name: values[name][index] for name in ("id", "qid") if name in values} | result)
        for index, (line, result) in enumerate(zip(rows.lines, predictor.stream(texts, top_k), strict=True))
    )
    rejected: list[tuple[int, Prediction]] = [
        (row.line, {"label": None, "scores": None, "facts": [], "error": row.describe()}) for row in rows.rejected
    ]
    return heapq.merge(predicted, sorted(rejected, key=itemgetter(0)), key=itemgetter(0))


if __name__ == "__main__":
    sys.exit(main())
