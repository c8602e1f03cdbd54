"""CoNLL: a token and its tag on each line, and a blank line after each sentence."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.readers.datasets.ner_tags import TAG
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import ParsedRows, Syntax, UnreadableError, checked, with_cells

NAMES = ("tokens", "tags")
_SENTENCE = re.compile(rb"(?m)(?:^(?!-DOCSTART-)[ \t\r]*+[^\n]+(?:\n|\Z))+")
_THROUGH_LAST_BLANK_LINE = re.compile(rb"(?s).*\n[ \t\r]*\n")


@dataclass(frozen=True)
class Conll(Syntax):
    """A record's two cells are its tokens and its tags, as JSON lists. Columns between them are ignored."""

    def describe(self) -> str:
        return "CoNLL"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        sentences = list(_SENTENCE.finditer(data))
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        lines = first_line + np.searchsorted(line_ends, [sentence.start() for sentence in sentences])
        rows = checked(ParsedRows(source, [], lines, pa.array([sentence[0] for sentence in sentences], pa.binary())))
        return with_cells(rows, [_cells(sentence) for sentence in rows.raw.view(pa.string()).to_pylist()])

    def boundary(self, data: bytes) -> int:
        match = _THROUGH_LAST_BLANK_LINE.match(data)
        return match.end() if match else 0


def is_conll(head: bytes) -> bool:
    lines = [line.split() for line in head[: 1 << 16].decode(errors="replace").split("\n")[:500] if line.strip()]
    tagged = [line for line in lines if 2 <= len(line) <= 4 and TAG.fullmatch(line[-1])]
    # Short rows of K-BERT's layout have several tags.
    tags = [line[-1] for line in tagged if len(line) < 4 or not TAG.fullmatch(line[-2]) or line[1].isupper()]
    # Class labels such as S, M and L look like tags too, but never like O or I-LOC.
    has_real_tags = any(tag == "O" or (tag[0] in "IM" and len(tag) > 1) for tag in tags)
    return len(tags) > max(1, 0.8 * len(lines)) and has_real_tags


def _cells(sentence: str) -> list[str] | UnreadableError:
    tokens, tags = [], []
    for line in sentence.rstrip("\n").split("\n"):
        parts = re.split(r"[ \t]+", line.rstrip(" \t\r"))
        if len(parts) < 2:
            return UnreadableError(f"no tag after the token {parts[0][:20]!r}")
        tokens.append(parts[0] or (parts[1] if len(parts) > 2 else " "))
        tags.append(parts[-1])
    return [to_cell(tokens), to_cell(tags)]
