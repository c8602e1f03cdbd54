"""The layouts of dataset files, as --layout names them. A new one is a row here, and a file if it has a reader."""

from collections.abc import Callable
from typing import NamedTuple

from pipeline.readers.datasets import conll, exports, fasttext, lines
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.tables import Table


class NamedLayout(NamedTuple):
    name: str
    fits: Callable[[Sample], object]
    read: Callable[[Sample], Table] | None = None  # Makes a table of a file that isn't one.
    bookkeeping: str = ""  # The columns that a tool adds, which are neither text nor label.
    verdict: str = ""  # The column that says whether a row's label was accepted.
    blank: str = ""  # What the tool writes for a row that nobody has labelled.
    empty_lists: str = "keep"  # `unclear` if it writes `[]` for that, and also for a row with no entity.


# The first that fits is taken.
LAYOUTS = (
    NamedLayout("fasttext", fasttext.fits, fasttext.read),
    NamedLayout("conll", conll.fits, conll.read),
    NamedLayout("lines", lines.fits, lines.read),
    NamedLayout("label-studio", exports.is_label_studio, blank="[]"),
    NamedLayout(
        "label-studio-min",
        lambda sample: "annotationid" in sample.by_name,
        bookkeeping="annotationid annotator createdat updatedat leadtime agreement",
    ),
    NamedLayout(
        "prodigy",
        exports.is_prodigy,
        bookkeeping="answer inputhash taskhash viewid sessionid annotatorid timestamp isbinary meta options config",
        verdict="answer",
    ),
    NamedLayout("doccano", exports.is_doccano, empty_lists="unclear"),
    NamedLayout("table", lambda sample: True),
)
