"""CoNLL: a token and its tag on each line, and a blank line after each sentence."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pipeline.readers.datasets import token_columns
from pipeline.readers.datasets.ner_tags import TAG, parts_of
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import ParsedRows, Syntax, UnreadableError, checked, with_cells
from pipeline.readers.tables import Table

_SENTENCE = re.compile(rb"(?m)(?:^(?!-DOCSTART-|# \S+ ?= )[ \t\r]*+[^\n]+(?:\n|\Z))+")
_THROUGH_LAST_BLANK_LINE = re.compile(rb"(?s).*\n[ \t\r]*\n")
_AT_TABS, _AT_SPACES = re.compile(r" *\t[ \t]*"), re.compile(r"[ \t]+")
_QUOTED = re.compile(r'"((?:[^"]|"")*(?:,|"")(?:[^"]|"")*)"')  # By a spreadsheet, for a comma or a quote.
_LINES_TRIED, _USUAL_WIDTH = 500, 4


@dataclass(frozen=True)
class Conll(Syntax):
    """A record's two cells are its tokens and its tags, as JSON lists. The other columns are ignored.

    If the columns are between `tabs`, a space is part of its cell. Tokens may be characters `with_places` in their
    words, as in `北0 京1`.
    """

    tabs: bool
    width: int
    token: int = 0
    tag: int = -1  # From the end, so that a line may lack a column between.
    with_places: bool = False

    def describe(self) -> str:
        places = f"tokens in column {self.token + 1} and tags in {self.width + self.tag + 1}"
        return places + ", without each character's digit" * self.with_places

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        sentences = list(_SENTENCE.finditer(data))
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        lines = first_line + np.searchsorted(line_ends, [sentence.start() for sentence in sentences])
        rows = checked(ParsedRows(source, [], lines, pa.array([sentence[0] for sentence in sentences], pa.binary())))
        return with_cells(rows, [self._sentence(sentence) for sentence in rows.raw.view(pa.string()).to_pylist()])

    def boundary(self, data: bytes) -> int:
        match = _THROUGH_LAST_BLANK_LINE.match(data)
        return match.end() if match else 0

    def cells(self, line: str) -> list[str]:
        """A line with too many cells has notes after its tag; or, between spaces, a space in its type or its token."""
        cells = (_AT_TABS if self.tabs and "\t" in line else _AT_SPACES).split(line.rstrip(" \t\r"))
        if len(cells) > self.width > 0 and not cells[0]:  # It is indented.
            del cells[0]
        if (extra := len(cells) - self.width) <= 0 or not self.width:
            return cells
        if "\t" in line:
            return cells if TAG.fullmatch(cells[-1]) else cells[: self.width]
        at = self.width - 1 if TAG.fullmatch(" ".join(cells[self.width - 1 :])) else self.token
        return [*cells[:at], " ".join(cells[at : at + extra + 1]), *cells[at + extra + 1 :]]

    def _sentence(self, sentence: str) -> list[str] | UnreadableError:
        tokens, tags = list[str](), []
        for line in sentence.rstrip("\n").split("\n"):
            if len(cells := line.split()) != self.width:  # Nearly every line is that simple.
                cells = self.cells(line)
            if line[0] == "#" and not tokens and self._is_comment(line):
                continue
            if len(cells) < max(self.token + 1, -self.tag) or len(cells) + self.tag == self.token:
                return UnreadableError(f"no tag after the token {line[:20].strip()!r}")
            token = cells[self.token].lstrip(" ") or " "
            if token[0] == '"' and (quoted := _QUOTED.fullmatch(token[:200])):
                token = quoted[1].replace('""', '"')
            tokens.append(token[0] if self.with_places and token[1:].isdecimal() else token)
            tags.append(cells[self.tag])
        return [to_cell(tokens), to_cell(tags)] if tokens else []

    def _is_comment(self, line: str) -> bool:
        """A comment stands above its sentence. So may the tokens `#` and `#winning`, but they have a tag."""
        if len(cells := replace(self, width=0).cells(line)) != self.width:
            return True
        place, _ = parts_of(cells[self.tag])
        return place == "?" or (not place and cells[0] == "#")


def fits(sample: Sample) -> bool:
    return _cut(sample.plain_text)[2]


def read(sample: Sample) -> Table:
    syntax, rows, _ = _cut(sample.plain_text)
    token, tag = token_columns.token_and_tag(replace(sample, names=()), rows)
    with_places = sum(row[token][1:].isdecimal() for row in rows) > 0.9 * len(rows)
    syntax = replace(syntax, token=token, tag=tag - syntax.width, with_places=with_places)
    table, top = sample.table, sample.table.head.partition(b"\n")[0]
    if token_columns.is_header(syntax.cells(top.decode(errors="replace"))):
        table = replace(table, preamble=table.preamble + len(top) + 1)
    return table.read_as(syntax, ("tokens", "tags"))


def _cut(text: str) -> tuple[Conll, list[list[str]], bool]:
    """How the lines are cut, the first whole lines' cells, and whether those look like tokens with tags."""
    lines = [line for line in text.split("\n", _LINES_TRIED)[:_LINES_TRIED] if line.strip() and line[0] != "#"]
    # A row of K-BERT's has a whole sentence, a tab, and as many tags.
    sides = ([len(side.split()) for side in line.split("\t")] for line in lines)
    is_sentences = 2 * sum(len(counts) == 2 and counts[0] == counts[1] > 1 for counts in sides) > len(lines)
    has_breaks = re.search(r"\n\s*\n\s*\S", text) is not None
    found, has_tabs = [], 2 * sum("\t" in line for line in lines) > len(lines)
    for tabs in (True, False) if has_tabs else (False,):
        widths = Counter(len(Conll(tabs, 0).cells(line)) for line in lines)
        width = min((width for width, count in widths.items() if width > 1 and 5 * count >= len(lines)), default=2)
        syntax = Conll(tabs, width)
        rows = [cells for cells in map(syntax.cells, lines) if len(cells) == width]
        # Sentences with a class each would also end in a tag, but only a few tokens have a space.
        tags = token_columns.tag_columns(rows)
        plain = sum(not any(" " in cell for at, cell in enumerate(row) if at not in tags) for row in rows)
        are_tokens = 2 * plain > len(lines) and len(rows) > 0.8 * len(lines) and not is_sentences
        if has_breaks:
            are_tokens &= tabs or width <= _USUAL_WIDTH or (not has_tabs and widths[width] > 0.9 * len(lines))
        else:  # One sentence, or a table: only the plainest case is taken for a sentence.
            are_tokens &= width <= _USUAL_WIDTH and sum(bool(TAG.fullmatch(row[-1])) for row in rows) > 0.8 * len(rows)
        found.append((syntax, rows, are_tokens and bool(tags)))
    return max(found, key=lambda cut: cut[2])
