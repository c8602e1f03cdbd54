"""The step that predicts a file or some texts, and its command."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from kg.errors import InputError
from kg.support import cli, console
from pipeline.api import as_tuples, text_columns
from pipeline.settings import ReadSettings
from pipeline.storage import fs, output_file
from training import runs
from training.prediction import files, writers
from training.prediction.files import Answered
from training.prediction.loaded import LoadedRun
from training.results import Predictions
from training.step_settings import PredictSettings


@cli.command
def main(argv: list[str]) -> None:
    example = "--run out/reviews-run --input new.csv --output predictions.csv"
    result = run(cli.SettingsParser("predict", PredictSettings, example).settings(argv))
    if result.path:
        print(result.summary, file=sys.stderr if output_file.is_stdout(result.path) else sys.stdout)


def run(settings: PredictSettings) -> Predictions:
    info, reading, output = runs.read_run(settings.run), settings.part(ReadSettings), settings.output
    inputs = files.Inputs([settings.input], reading, info, labelled=False) if settings.input else None
    opened = inputs.files if inputs else []
    if output:
        read = [*(file.table.path for file in opened), *runs.own_files(settings.run), settings.store or info.store]
        _check_output(output, list(filter(None, read)))

    loaded, top_k = LoadedRun.from_flags(settings), settings.top_k
    texts = as_tuples(settings.text if info.texts == 2 else chain(*settings.text))
    loaded.check(texts, top_k)
    answers: Iterable[Answered]
    if inputs:
        pieces = (rows for file in opened for rows in inputs.pieces(file, to_predict=True))
        answers = (answer for rows in pieces for answer in files.answer(loaded, rows, top_k))
    else:
        columns = text_columns(texts)
        spelt = zip(*(column.to_pylist() for column in columns.values()), strict=True)
        answers = map(Answered, spelt, loaded.predictions(loaded.infer(columns), top_k))
    counts = Counter[str]()
    ids = [name for name in ("id", "qid") if any(name in file.layout.columns.roles for file in opened)]
    with output_file.create(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file:
        writers.write(file, output or "", _counted(answers, counts), info, ids)
        if counts["rows"] == counts["error"]:
            raise InputError(
                f"{settings.input} has no row that can be read.\nCheck the file, --columns and --separator."
            )
    if counts["error"]:
        console.warn(f"{counts['error']:,} rows can't be read. Their lines have a null label and an error.")
    if counts["truncated"]:
        limit = info.injection.max_length
        console.warn(f"{counts['truncated']:,} texts were cut at {limit} tokens. Their predictions say truncated.")
    summary = f"{counts['rows']:,} predictions" + (f" in {output}" if output else "")
    return Predictions(output, console.printable(summary), counts["rows"])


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
