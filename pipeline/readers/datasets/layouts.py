"""The layouts of dataset files, as --layout names them. A new one is a row of `LAYOUTS`."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pipeline.readers.datasets import (
    answers,
    label_studio,
    lines,
    nested,
    predictions,
    prose,
    standoff,
    token_rows,
    values,
)
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.unread import BIOC, Unread
from pipeline.readers.tables import GatheredRecord, Table

_DOCCANO_SPANS = re.compile(r"""\[\[("?\d+"?, ?){2}["']|.*["']start_offset["']""")


class NamedLayout(NamedTuple):
    """How to tell a layout from the start of a file, and how to read it."""

    name: str
    fits: Callable[[Sample], object]
    read: Callable[[Sample], Table] | None = None  # Makes a table of a file that isn't one.
    task: str | None = None  # The task, where the layout has only one.
    stated_task: Callable[[Sample], str | None] | None = None  # Finds the task, where a file says which it has.
    picks_columns: bool = False  # Whether --columns is for its reader, and not for the table that it makes.
    bookkeeping: str = ""  # The columns that a tool adds, which are neither text nor label.
    verdict: str = ""  # The column that says whether a row's label was accepted.
    blank: str = ""  # What the tool writes for a row that nobody has labelled.
    empty_lists: str = "keep"  # `unclear` if it writes `[]` both for such a row and for a row with no entity.


def _is_prodigy(sample: Sample) -> bool:
    """Whether it has Prodigy's hash of each input, or its answers."""
    answers = set(sample.by_name.get("answer", ()))
    return "inputhash" in sample.by_name or {"accept"} <= answers <= {"accept", "reject", "ignore"}


def _read_prodigy(sample: Sample) -> Table:
    """Where annotators chose among a span's entries, the span gets the chosen ids."""
    if sample.settings.columns or not all(map(sample.first_value, ("spans", "accept", "options"))):
        return sample.table
    spans_at, chosen_at = (list(sample.by_name).index(name) for name in ("spans", "accept"))

    def rows() -> Iterator[GatheredRecord]:
        for line, cells, fault in sample.records():
            if not fault:
                chosen = values.parse(cells.pop(chosen_at)) or []
                at = spans_at - (spans_at > chosen_at)
                cells[at] = to_cell([span | {"ids": chosen} for span in values.parse(cells[at]) or []])
            yield line, cells, fault

    names = sample.names[:chosen_at] + sample.names[chosen_at + 1 :]
    return sample.table.gathered("with the chosen ids", names, rows)


def _is_doccano(sample: Sample) -> bool:
    """Whether it has doccano's `Comments`, or an id and spans such as `[7, 9, "LOC"]` or with a `start_offset`."""
    columns = sample.by_name
    labels = []
    for name in ("label", "labels", "entities"):
        labels += columns.get(name, [])[:200]
    if "id" in columns and any(_DOCCANO_SPANS.match(label[:500]) for label in labels):
        return True
    return bool(labels) and "[]" in columns.get("comments", [])


# The first that fits is taken.
LAYOUTS = (
    NamedLayout("nested", nested.has_paths, nested.read_nested, picks_columns=True),
    NamedLayout(
        "predictions", predictions.are_predictions, predictions.read_predictions, stated_task=predictions.stated_task
    ),
    NamedLayout("brat", standoff.is_brat, standoff.read_brat, "ner", empty_lists="unclear"),
    NamedLayout("pubtator", standoff.is_pubtator, standoff.read_pubtator, "ner"),
    NamedLayout("fasttext", lines.is_fasttext, lines.read_fasttext),
    NamedLayout("token-rows", token_rows.is_token_rows, token_rows.read_token_rows, "ner", picks_columns=True),
    NamedLayout("conll", token_rows.is_conll, token_rows.read_conll, "ner", picks_columns=True),
    NamedLayout("inline-tags", lines.is_inline_tags, lines.read_inline_tags, "ner"),
    NamedLayout("paragraphs", prose.is_paragraphs, prose.read_paragraphs),
    NamedLayout("lines", prose.is_lines, prose.read_lines),
    NamedLayout("documents", lambda sample: False, prose.read_documents),
    NamedLayout("answers", answers.has_answers, answers.read_answers, "ranking", picks_columns=True),
    NamedLayout("judgements", answers.are_judgements, answers.read_judgements, "ranking"),
    NamedLayout("label-studio", label_studio.is_full_export, label_studio.read_full_export, blank="[]"),
    NamedLayout(
        "label-studio-tasks",
        label_studio.are_tasks,
        label_studio.read_tasks,
        stated_task=label_studio.stated_task,
        blank="[]",
    ),
    NamedLayout(
        "label-studio-min",
        label_studio.is_short_export,
        label_studio.read_short_export,
        bookkeeping=label_studio.BOOKKEEPING,
        verdict="annotationid",
    ),
    NamedLayout(
        "prodigy",
        _is_prodigy,
        _read_prodigy,
        bookkeeping="answer inputhash taskhash viewid sessionid annotatorid timestamp isbinary meta options config",
        verdict="answer",
    ),
    NamedLayout("doccano-predictions", predictions.went_through_doccano, predictions.read_from_doccano),
    NamedLayout("doccano", _is_doccano, empty_lists="unclear"),
    NamedLayout("table", lambda sample: True),
)

STATING_RIGHT = ("answers", "judgements")  # Their labels are `RIGHT` and `WRONG`.

# Formats that are recognised only so that the refusal can say what to do.
UNREAD = (
    BIOC._replace(pattern=rb'(?s)\s*[\[{].*"passages"\s*:\s*\[\s*\{.*"(offset|infons)"\s*:'),
    Unread(rb"#FORMAT=WebAnno TSV", "in WebAnno's TSV format, which isn't read", "Export it as CoNLL 2002."),
    Unread(
        rb"T\d+\t\S+ \d+ \d+[\t;]",
        "brat's annotations, without their text",
        "Give the folder in which each .ann file has a .txt file of the same name.",
    ),
)
