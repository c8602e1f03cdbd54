"""Predicting in this process, into one file or to standard output.

The rows that are most worth labelling: those that the model doubts most, and no two nearly the same.
"""

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from kg.entries.nearest import grams_of
from kg.errors import InputError
from kg.ragged import Array
from pipeline.api import as_tuples, text_columns
from pipeline.settings import ReadSettings
from pipeline.storage import folders, fs
from pipeline.support import console
from training import runs
from training.inference import annotation_tools, files, writers
from training.inference.files import Answered, OutputOptions
from training.inference.loaded import LoadedRun
from training.results import Predictions
from training.settings import PredictSettings

# Texts are compared by the share of their grams that they have in common, as MinHash estimates it.
_NEARLY_THE_SAME, _HASHES = 0.7, 128
_FACTORS = np.random.default_rng(0).integers(1 << 32, size=_HASHES, dtype=np.uint32) | 1
_SPARE = 2  # So many times as many rows are held, since a later row may put out several that are like it.


def pick(answers: Iterable[Answered], count: int) -> list[Answered]:
    """The most doubtful first. Memory doesn't grow with the `answers`."""
    most = _SPARE * count
    held, doubts, signatures, least = dict[int, Answered](), np.empty(0), np.empty((0, _HASHES), np.uint32), -1.0
    for answer in answers:
        if answer.doubt <= least or not (text := " ".join(answer.texts).strip()):
            continue
        signature = _signature(text)
        alike = np.flatnonzero(((signatures == signature).mean(axis=1) >= _NEARLY_THE_SAME) & (doubts >= 0))
        if (doubts[alike] >= answer.doubt).any():
            continue
        doubts[alike] = -1  # A free place.
        if len(doubts) < most and not (doubts < 0).any():
            more = min(len(doubts) + 1, most - len(doubts))
            doubts, signatures = np.append(doubts, [-1] * more), np.pad(signatures, ((0, more), (0, 0)))
        place = int(doubts.argmin())
        held[place], doubts[place], signatures[place] = answer, answer.doubt, signature
        least = doubts.min() if len(doubts) == most else -1
    return [held[place] for place in np.argsort(-doubts, kind="stable")[:count].tolist() if doubts[place] >= 0]


def _signature(text: str) -> Array:
    """Rows of one template differ in their numbers, so all numbers are alike."""
    grams = grams_of(pa.array([re.sub(r"\d+", "0", text)]))[0].astype(np.uint32)
    return ((grams[:, None] + 1) * _FACTORS).min(axis=0, initial=np.iinfo(np.uint32).max)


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
        OutputOptions(settings.top_k, settings.min_confidence, bool(settings.pick)),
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
    picked = pick(answers, settings.pick) if settings.pick else None
    with folders.create(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file:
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
