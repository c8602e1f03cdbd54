"""Predicting in this process, into one file or to standard output: every row, or those most worth labelling."""

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from kg.entries.nearest import grams_of
from kg.errors import InputError
from kg.ragged import Array
from pipeline.api import as_tuples, text_columns
from pipeline.settings import ReadSettings
from pipeline.storage import folders
from pipeline.support import console
from training import runs
from training.inference import annotation_tools, files, writers
from training.inference.files import Answered, OutputOptions
from training.inference.loaded import LoadedRun
from training.results import Predictions
from training.settings import PredictSettings

# To pick rows, texts are compared by the share of their grams that they have in common, as MinHash estimates it.
_NEARLY_THE_SAME = 0.7
_HASHES = 128
_HASH_FACTORS = np.random.default_rng(0).integers(1 << 32, size=_HASHES, dtype=np.uint32) | 1
_HELD_PER_PICK = 2  # More rows are held than are wanted, since a later row may put out several that are like it.
_FREE = -1.0  # The uncertainty of a place that holds no row.


def predict(settings: PredictSettings, folder: Path, info: runs.RunInfo) -> Predictions:
    """Predict --input or --text with the run in `folder`, which is on this machine."""
    inputs = None
    if settings.input:
        inputs = files.Inputs(settings.input, settings.part(ReadSettings), info, labelled=False)
    output = settings.output
    if output:
        stores = filter(None, [settings.store or info.store])
        writers.check_output(output, [*(inputs.paths if inputs else []), *runs.own_files(folder), *stores])

    run = LoadedRun.from_settings(settings)
    counts = Counter[str]()
    answers: Iterable[Answered] = files.counted(_answers(run, settings, inputs), counts)
    picked = None
    if settings.pick:
        picked = pick(answers, settings.pick)
        answers = picked
    ids = inputs.ids if inputs else []
    destination = folders.create_output_file(output) if output else contextlib.nullcontext(sys.stdout.buffer)
    with destination as file:
        writers.write(file, settings, answers, info, ids)
        if counts["rows"] == counts["error"]:
            raise InputError(
                f"{console.listed_paths(settings.input)} has no row that can be read.\n"
                "Check the file, --columns and --separator."
            )
    if settings.for_tool or settings.pick:
        files.warn_of_counts(counts, info, "They are left out; predict without --for and --pick to see why.")
    else:
        files.warn_of_counts(counts, info)
    return _result(settings, info, counts["rows"], picked)


def _answers(run: LoadedRun, settings: PredictSettings, inputs: files.Inputs | None) -> Iterator[Answered]:
    """The answers, which are worked out as they are read. A bad --text is refused at once."""
    options = OutputOptions(settings.top_k, settings.min_confidence, with_uncertainty=bool(settings.pick))
    if inputs:
        return _answers_to_files(run, inputs, options)
    # For a run of single texts, `--text a b` is two rows.
    given = settings.text if run.info.texts == 2 else chain(*settings.text)
    texts = as_tuples(given)
    run.check(texts, settings.top_k)
    return files.answer_columns(run, text_columns(texts), options)


def _answers_to_files(run: LoadedRun, inputs: files.Inputs, options: OutputOptions) -> Iterator[Answered]:
    for file in inputs.files:
        for rows in inputs.pieces(file, to_predict=True):
            yield from files.answer_rows(run, rows, options, inputs.short_names[file.table.path])


def _result(settings: PredictSettings, info: runs.RunInfo, rows: int, picked: list[Answered] | None) -> Predictions:
    if picked is None:
        rows_written = rows
        summary = f"{rows:,} predictions"
    else:
        rows_written = len(picked)
        summary = f"{rows_written:,} of {rows:,} rows picked"
    files_written = []
    if settings.output:
        files_written.append(settings.output)
        summary += f" in {settings.output}"
    if settings.for_tool:
        summary += "\n" + annotation_tools.how_to_import(settings.for_tool, writers.text_names(info), info)
    return Predictions(settings.output, console.printable(summary), rows_written, files_written)


def pick(answers: Iterable[Answered], count: int) -> list[Answered]:
    """The `count` rows that are most worth labelling: the most uncertain first, and no two nearly the same.

    Memory doesn't grow with the `answers`: there is a bounded number of places, each with a row, its uncertainty and
    its signature.
    """
    most_places = _HELD_PER_PICK * count
    held: dict[int, Answered] = {}
    uncertainties = np.empty(0)
    signatures = np.empty((0, _HASHES), np.uint32)
    to_beat = _FREE
    for answer in answers:
        if answer.uncertainty <= to_beat:
            continue
        text = " ".join(answer.texts).strip()
        if not text:
            continue
        signature = _signature(text)
        similarities = (signatures == signature).mean(axis=1)
        alike = np.flatnonzero((similarities >= _NEARLY_THE_SAME) & (uncertainties >= 0))
        if (uncertainties[alike] >= answer.uncertainty).any():
            continue
        uncertainties[alike] = _FREE

        places = len(uncertainties)
        if places < most_places and not (uncertainties < 0).any():
            new_places = min(places + 1, most_places - places)
            uncertainties = np.append(uncertainties, [_FREE] * new_places)
            signatures = np.pad(signatures, ((0, new_places), (0, 0)))
        place = int(uncertainties.argmin())
        held[place] = answer
        uncertainties[place] = answer.uncertainty
        signatures[place] = signature
        if len(uncertainties) == most_places:
            to_beat = uncertainties.min()
    best_places = np.argsort(-uncertainties, kind="stable")[:count].tolist()
    return [held[place] for place in best_places if uncertainties[place] >= 0]


def _signature(text: str) -> Array:
    """A text's MinHash. Rows of one template differ in their numbers, so all numbers count as the same."""
    text = re.sub(r"\d+", "0", text)
    grams = grams_of(pa.array([text]))[0].astype(np.uint32)
    hashes = (grams[:, None] + 1) * _HASH_FACTORS
    return hashes.min(axis=0, initial=np.iinfo(np.uint32).max)
