"""Signs that a graph's file was misread."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.readers.graphs import columns, names
from pipeline.readers.graphs.reader import PARTS, GraphRows
from pipeline.support import console


class _Sign(NamedTuple):
    """In a misread graph, most cells of one of these `parts` match `pattern`. `what` says what they are."""

    parts: tuple[str, ...]
    pattern: str
    what: str
    advice: str


_GIVE_NAMES = "Give the tables of their names with --kg-names"
_SWAP = (
    "If the objects are the names, swap the columns' roles in the header or with --kg-columns: object,predicate,subject"
)
_EXPORT = "docs/reference/graphs.md says what to export from each tool"
_SAVE_AS_RDF = f"Save the graph as Turtle or N-Triples. Or: {_GIVE_NAMES}"
_SIGNS = (
    _Sign(("subject", "predicate"), names.ID, "ids, not names", _GIVE_NAMES),
    _Sign(("object",), r"Q\d+|/m/\w+", "ids, not names", _GIVE_NAMES),
    _Sign(PARTS, r"""["'<(\[{].*["'>)\]}]( \.)?|[(\[]["':].*""", "still in quotes or brackets", _EXPORT),
    _Sign(("subject",), r"[A-Za-z]{0,9}:\S+", "IRIs, not names", _SAVE_AS_RDF),
    _Sign(
        ("subject",), r"(?:[-*•]|\d+[.)]) .*|\d+、.*", "still bulleted or numbered", "Give the names alone, one a line"
    ),
    _Sign(
        ("subject",), r".{12,}[。！？]|(?:\S+ ){6}.*[.!?]", "sentences, not names", "Check that this file is the graph"
    ),
)
_SAMPLE_ROWS = 200
_LEAST_TYPES_TO_RECUR = 4


def first_triple(triples: pa.Table) -> str:
    """The first triple as a user is shown it, or "" if there is none."""
    if not len(triples):
        return ""
    return " | ".join(console.shorten(triples[part][0].as_py(), 40) for part in PARTS)


def misreading_warning(triples: pa.Table) -> str:
    """Why these triples can't be what the user meant, or "" if they can."""
    step = 1 + len(triples) // _SAMPLE_ROWS
    sample = triples.take(np.arange(0, len(triples), step)).to_pydict()
    as_read = f"The first triple was read as: {first_triple(triples)}"
    for sign in _SIGNS:
        for part in sign.parts:
            matching = sum(bool(re.fullmatch(sign.pattern, cell.strip())) for cell in sample[part])
            if matching > 0.6 * len(sample[part]):
                return f"{part}s are {sign.what}. {as_read}\n{sign.advice}."
    subjects, predicates, objects = (len(set(sample[part])) for part in PARTS)
    objects_all_differ = objects >= max(6, 2.5 * subjects, 0.95 * len(sample["object"]))
    if subjects <= 12 and predicates <= 2 and objects_all_differ:
        return (
            f"subjects are a handful and its objects all differ, so it looks reversed. {as_read}\n"
            f"{_SWAP}, or for two columns, type,name."
        )
    return ""


def pass_check(rows: GraphRows) -> bool:
    """Whether a sample was read as a graph: its names are no codes, its ids are, and types recur."""
    subjects = rows.triples["subject"].to_pylist()
    if len(rows.malformed) >= len(subjects) or misreading_warning(rows.triples):
        return False
    objects = rows.triples["object"].to_pylist() + rows.aliases["mention"].to_pylist()
    are_codes = columns.hold_codes(subjects) and not columns.hold_codes(objects)
    types = rows.triples.filter(pc.field("predicate") == "type")["object"].to_pylist()
    do_types_differ = len(set(types)) == len(types) > _LEAST_TYPES_TO_RECUR
    return not are_codes and not do_types_differ and columns.hold_codes(rows.ids["id"].to_pylist())
