"""Signs that a graph's file was misread."""

import re

import numpy as np
import pyarrow as pa

from pipeline.readers.graphs import names
from pipeline.readers.graphs.reader import PARTS
from pipeline.support import console

_GIVE_NAMES = "Give the tables of their names with --kg-names"
_SWAP = (
    "If the objects are the names, swap the columns' roles in the header or with --kg-columns: object,predicate,subject"
)
_EXPORT = "docs/inputs.md says what to export from each tool"
# Of the parts that it is tried on: what most cells of a misread graph look like, what that is, and the way out.
_SIGNS = (
    (PARTS[:2], names.ID, "ids, not names", _GIVE_NAMES),
    (PARTS[2:], r"Q\d+|/m/\w+", "ids, not names", _GIVE_NAMES),
    (PARTS, r"""["'<(\[{].*["'>)\]}]( \.)?|[(\[]["':].*""", "still in quotes or brackets", _EXPORT),
    (PARTS[:1], r"[A-Za-z]{0,9}:\S+", "IRIs, not names", f"Save the graph as Turtle or N-Triples. Or: {_GIVE_NAMES}"),
    (PARTS[:1], r"(?:[-*•]|\d+[.)]) .*|\d+、.*", "still bulleted or numbered", "Give the names alone, one a line"),
    (PARTS[:1], r".{12,}[。！？]|(?:\S+ ){6}.*[.!?]", "sentences, not names", "Check that this file is the graph"),
)


def shown_facts(triples: pa.Table) -> str:
    return " | ".join(console.shorten(triples[part][0].as_py(), 40) for part in PARTS) if len(triples) else ""


def misreading_warning(triples: pa.Table) -> str:
    """Why these triples can't be what the user meant, if they can't."""
    sample = triples.take(np.arange(0, len(triples), 1 + len(triples) // 200)).to_pydict()
    for parts, sign, what, advice in _SIGNS:
        for part in parts:
            if sum(bool(re.fullmatch(sign, cell.strip())) for cell in sample[part]) > 0.6 * len(sample[part]):
                return f"{part}s are {what}. The first triple was read as: {shown_facts(triples)}\n{advice}."
    subjects, predicates, objects = (len(set(sample[part])) for part in PARTS)
    if subjects <= 12 and predicates <= 2 and objects >= max(6, 2.5 * subjects, 0.95 * len(sample["object"])):
        return (
            f"subjects are a handful and its objects all differ, so it looks reversed. The first triple was read as: "
            f"{shown_facts(triples)}\n{_SWAP}, or for two columns, type,name."
        )
    return ""
