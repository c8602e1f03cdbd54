"""CoNLL: a token and its tag on each line, and a blank line after each sentence."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.readers.datasets.ner_tags import TAG
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import ParsedRows, Syntax, UnreadableError, checked, with_cells
from pipeline.readers.tables import Table

_SENTENCE = re.compile(rb"(?m)(?:^(?!-DOCSTART-|# \S+ ?= )[ \t\r]*+[^\n]+(?:\n|\Z))+")
_THROUGH_LAST_BLANK_LINE = re.compile(rb"(?s).*\n[ \t\r]*\n")
_QUOTED = {'""""': '"', '","': ","}  # By a spreadsheet.


@dataclass(frozen=True)
class Conll(Syntax):
    """A record's two cells are its tokens and its tags, as JSON lists. Columns between them are ignored.

    Tokens may be `numbered` in a column before them, or be characters `with_places` in their words, as in `北0 京1`.
    """

    numbered: bool = False
    with_places: bool = False

    def describe(self) -> str:
        return "CoNLL" + ", numbered" * self.numbered + ", without each character's digit" * self.with_places

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        sentences = list(_SENTENCE.finditer(data))
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        lines = first_line + np.searchsorted(line_ends, [sentence.start() for sentence in sentences])
        rows = checked(ParsedRows(source, [], lines, pa.array([sentence[0] for sentence in sentences], pa.binary())))
        return with_cells(rows, [self._cells(sentence) for sentence in rows.raw.view(pa.string()).to_pylist()])

    def boundary(self, data: bytes) -> int:
        match = _THROUGH_LAST_BLANK_LINE.match(data)
        return match.end() if match else 0

    def _cells(self, sentence: str) -> list[str] | UnreadableError:
        tokens, tags = [], []
        for line in sentence.rstrip("\n").split("\n"):
            parts = re.split(r"[ \t]+", line.rstrip(" \t\r"))[self.numbered :]
            if len(parts) < 2:
                return UnreadableError(f"no tag after the token {line[:20].strip()!r}")
            token = parts[0] or (parts[1] if len(parts) > 2 else " ")
            tokens.append(token[0] if self.with_places and token[1:].isdecimal() else _QUOTED.get(token, token))
            tags.append(parts[-1])
        return [to_cell(tokens), to_cell(tags)]


def fits(sample: Sample) -> bool:
    return _sniff(sample.plain_text) is not None


def read(sample: Sample) -> Table:
    return sample.table.read_as(_sniff(sample.plain_text) or Conll(), ("tokens", "tags"))


def _sniff(text: str) -> Conll | None:
    lines = [line.split() for line in text.split("\n")[:500] if line.strip() and not re.match(r"# \S+ ?= ", line)]
    numbers = [int(line[0]) if len(line) > 2 and re.fullmatch(r"\d{1,6}", line[0]) else -9 for line in lines]
    numbered = sum(b in (0, 1, a + 1) for a, b in zip([0, *numbers], numbers, strict=False)) > 0.8 * len(lines)
    tagged = [line[numbered:] for line in lines if 2 <= len(line) <= 4 + 8 * numbered and TAG.fullmatch(line[-1])]
    # Short rows of K-BERT's layout have several tags, after a second token and not a part of speech.
    tags = [
        line[-1]
        for line in tagged
        if len(line) < 4 or not TAG.fullmatch(line[-2]) or line[1].isupper() or not line[1].isalnum()
    ]
    # Class labels such as S, M and L look like tags too, but never like O or I-LOC.
    has_real_tags = any(tag == "O" or (tag[0] in "IM" and tag[1:2] in ("-", "_")) for tag in tags)
    if len(tags) <= max(1, 0.8 * len(lines)) or not has_real_tags:
        return None
    return Conll(numbered, sum(line[0][1:].isdecimal() for line in tagged) > 0.9 * len(tagged))
