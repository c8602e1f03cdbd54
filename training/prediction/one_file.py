"""Predicting in this process, into one file or to standard output."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from kg.errors import InputError
from kg.support import console
from pipeline.api import as_tuples, text_columns
from pipeline.settings import ReadSettings
from pipeline.storage import fs, output_file
from training import runs
from training.prediction import annotation_tools, files, picking, writers
from training.prediction.files import Answered, Wishes
from training.prediction.loaded import LoadedRun
from training.results import Predictions
from training.step_settings import PredictSettings


def predict(settings: PredictSettings, folder: Path, info: runs.RunInfo) -> Predictions:
    """`folder` is the run's, on this machine."""
    reading, output = settings.part(ReadSettings), settings.output
    inputs = files.Inputs(settings.input, reading, info, labelled=False) if settings.input else None
    opened = inputs.files if inputs else []
    if output:
        read = [*(file.table.path for file in opened), *runs.own_files(folder), settings.store or info.store]
        _check_output(output, list(filter(None, read)))

    loaded, wishes = (
        LoadedRun.from_flags(settings),
        Wishes(settings.top_k, settings.min_confidence, bool(settings.pick)),
    )
    texts = as_tuples(settings.text if info.texts == 2 else chain(*settings.text))
    loaded.check(texts, settings.top_k)
    answers: Iterable[Answered]
    if inputs:
        pieces = (rows for file in opened for rows in inputs.pieces(file, to_predict=True))
        answers = (answer for rows in pieces for _, answer in files.answer(loaded, rows, wishes))
    else:
        answers = files.answer_columns(loaded, text_columns(texts), wishes)
    counts = Counter[str]()
    answers = files.counted(answers, counts)
    picked = picking.pick(answers, settings.pick) if settings.pick else None
    with output_file.create(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file:
        writers.write(file, settings, answers if picked is None else picked, info, inputs.ids if inputs else [])
        if counts["rows"] == counts["error"]:
            raise InputError(
                f"{console.listed_paths(settings.input)} has no row that can be read.\n"
                "Check the file, --columns and --separator."
            )
    if settings.for_tool or settings.pick:
        files.warn_of(counts, info, "They are left out; predict without --for and --pick to see why.")
    else:
        files.warn_of(counts, info)
    summary = (
        f"{counts['rows']:,} predictions" if picked is None else f"{len(picked):,} of {counts['rows']:,} rows picked"
    )
    summary = console.printable(summary + (f" in {output}" if output else ""))
    if settings.for_tool:
        summary += "\n" + console.printable(
            annotation_tools.how_to_import(settings.for_tool, writers.text_names(info), info)
        )
    return Predictions(output, summary, counts["rows"] if picked is None else len(picked), [output] if output else [])


def _check_output(path: str, inputs: list[str]) -> None:
    if fs.is_folder(path):
        raise InputError(f"--output {path} is a folder.\nName a file, such as predictions.csv.")
    for read in inputs:
        if fs.is_within(path, read):
            raise InputError(f"--output {path} would write into the input {read}.\nName another.")
