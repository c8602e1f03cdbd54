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
from training.prediction import annotation_tools, files, picking, writers
from training.prediction.files import Answered, Wishes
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
    _check_wishes(settings, info)
    inputs = files.Inputs([settings.input], reading, info, labelled=False) if settings.input else None
    opened = inputs.files if inputs else []
    if output:
        read = [*(file.table.path for file in opened), *runs.own_files(settings.run), settings.store or info.store]
        _check_output(output, list(filter(None, read)))

    loaded, wishes = (
        LoadedRun.from_flags(settings),
        Wishes(settings.top_k, settings.min_confidence, bool(settings.pick)),
    )
    texts = as_tuples(settings.text if info.texts == 2 else chain(*settings.text))
    loaded.check(texts, settings.top_k, settings.min_confidence)
    if settings.min_confidence and not info.calibration:
        console.warn("This run was not calibrated on a dev split, so --min-confidence goes by its scores.")
    answers: Iterable[Answered]
    if inputs:
        pieces = (rows for file in opened for rows in inputs.pieces(file, to_predict=True))
        answers = (answer for rows in pieces for answer in files.answer(loaded, rows, wishes))
    else:
        answers = files.answer_columns(loaded, text_columns(texts), wishes)
    counts = Counter[str]()
    answers = _counted(answers, counts)
    picked = picking.pick(answers, settings.pick) if settings.pick else None
    ids = [name for name in ("id", "qid") if any(name in file.layout.columns.roles for file in opened)]
    with output_file.create(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file:
        writers.write(file, settings, answers if picked is None else picked, info, ids)
        if counts["rows"] == counts["error"]:
            raise InputError(
                f"{settings.input} has no row that can be read.\nCheck the file, --columns and --separator."
            )
    _warn(counts, settings, info)
    summary = (
        f"{counts['rows']:,} predictions" if picked is None else f"{len(picked):,} of {counts['rows']:,} rows picked"
    )
    summary = console.printable(summary + (f" in {output}" if output else ""))
    if settings.for_tool:
        summary += "\n" + console.printable(
            annotation_tools.how_to_import(settings.for_tool, writers.text_names(info), info)
        )
    return Predictions(output, summary, counts["rows"] if picked is None else len(picked))


def _check_wishes(settings: PredictSettings, info: runs.RunInfo) -> None:
    if settings.pick and info.scale:
        raise InputError("--pick goes by the model's doubt, and a run that gives a score has none.\nLeave it out.")
    if settings.for_tool:
        annotation_tools.check(settings.for_tool, info)
        if (ending := writers.ending_of(settings.output)) in writers.TABLES:
            wanted = ".jsonl" if settings.for_tool == "doccano" else ".json"
            raise InputError(f"--for {settings.for_tool} writes JSON, not {ending}.\nName a {wanted} file.")


def _counted(answers: Iterable[Answered], counts: Counter[str]) -> Iterator[Answered]:
    for answer in answers:
        counts.update(["rows", *(key for key in ("error", "truncated") if answer.prediction.get(key))])
        counts["withheld"] += answer.prediction.get("withheld", 0)
        yield answer


def _warn(counts: Counter[str], settings: PredictSettings, info: runs.RunInfo) -> None:
    if counts["error"]:
        left_out = "They are left out; predict without --for and --pick to see why."
        fate = left_out if settings.for_tool or settings.pick else "Their lines have a null label and an error."
        console.warn(f"{counts['error']:,} rows can't be read. {fate}")
    if counts["truncated"]:
        limit = info.injection.max_length
        console.warn(f"{counts['truncated']:,} texts were cut at {limit} tokens. Their predictions say truncated.")
    if counts["withheld"]:
        what = "entities" if info.task == "ner" else "labels"
        console.note(
            f"{counts['withheld']:,} {what} were withheld, below --min-confidence {settings.min_confidence:g}."
        )


def _check_output(path: str, inputs: list[str]) -> None:
    if fs.is_folder(path):
        raise InputError(f"--output {path} is a folder.\nName a file, such as predictions.csv.")
    for read in inputs:
        if fs.is_within(path, read):
            raise InputError(f"--output {path} would write into the input {read}.\nName another.")


if __name__ == "__main__":
    sys.exit(main())
