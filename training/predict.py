"""Predict with a finished run, on a file in any format that pipeline.inject reads, or on texts.

Each row gives one line of JSON, or one row of a table, in input order, with its label, its scores and the facts that
the model saw.
"""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from kg.errors import InputError
from kg.support import cli, console
from pipeline.api import as_tuples, text_columns
from pipeline.cli import flags
from pipeline.settings import ReadSettings
from pipeline.storage import fs, output_file
from training import runs
from training.cli.flags import add_model_flags
from training.prediction import files, writers
from training.prediction.files import Answered
from training.prediction.loaded import LoadedRun


@cli.command
def main(argv: list[str]) -> None:
    parser = cli.Parser("training.predict", __doc__, "--run out/reviews-run --input new.csv --output predictions.csv")
    add_model_flags(parser)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--input", metavar="FILE", help="rows to predict; labels in it are ignored")
    source.add_argument("--text", action="append", nargs="+", help="a text, or the two of a pair; may be repeated")
    about = "a .csv, .tsv, .parquet or .xlsx file; else JSON Lines (default: standard output)"
    parser.add_argument("--output", metavar="FILE", help=about)
    parser.add_argument("--top-k", type=int, metavar="N", help="give only the N highest labels' scores (default: all)")
    flags.add_reading_flags(parser)
    arguments = parser.parse_all(argv)
    info, reading = runs.read_run(arguments.run), cli.settings_from(ReadSettings, arguments)
    opened = files.open_files([arguments.input], reading, info, labelled=False) if arguments.input else []
    if output := arguments.output:
        inputs = [*(file.table.path for file in opened), *runs.own_files(arguments.run), arguments.store or info.store]
        _check_output(output, inputs)

    run, top_k = LoadedRun.from_flags(arguments), arguments.top_k
    texts = as_tuples((arguments.text if info.texts == 2 else chain(*arguments.text)) if arguments.text else [])
    run.check(texts, top_k)
    answers: Iterable[Answered]
    if opened:
        answers = (
            answer for rows in files.pieces(opened, to_predict=True) for answer in files.answer(run, rows, top_k)
        )
    else:
        columns = text_columns(texts)
        spelt = zip(*(column.to_pylist() for column in columns.values()), strict=True)
        answers = map(Answered, spelt, run.predictions(run.infer(columns), top_k))
    counts = Counter[str]()
    ids = [name for name in ("id", "qid") if any(name in file.layout.columns.roles for file in opened)]
    with output_file.create(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file:
        writers.write(file, output or "", _counted(answers, counts), info, ids)
        if counts["rows"] == counts["error"]:
            raise InputError(
                f"{arguments.input} has no row that can be read.\nCheck the file, --columns and --separator."
            )
    if counts["error"]:
        console.warn(f"{counts['error']:,} rows can't be read. Their lines have a null label and an error.")
    if counts["truncated"]:
        limit = info.injection.max_length
        console.warn(f"{counts['truncated']:,} texts were cut at {limit} tokens. Their predictions say truncated.")
    if output:
        shown = sys.stderr if output_file.is_stdout(output) else sys.stdout
        print(console.printable(f"{counts['rows']:,} predictions in {output}"), file=shown)


def _counted(answers: Iterable[Answered], counts: Counter[str]) -> Iterator[Answered]:
    for answer in answers:
        counts.update(["rows", *(key for key in ("error", "truncated") if answer.prediction.get(key))])
        yield answer


def _check_output(path: str, inputs: list[str]) -> None:
    if fs.is_folder(path):
        raise InputError(f"--output {path} is a folder.\nName a file, such as predictions.csv.")
    for read in inputs:
        if fs.is_within(path, read):
            raise InputError(f"--output {path} would write into the input {read}.\nName another.")


if __name__ == "__main__":
    sys.exit(main())
