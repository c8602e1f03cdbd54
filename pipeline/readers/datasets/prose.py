"""Running text, which is read whole: a row for each line, each paragraph or each file. It has no header."""

import re
import unicodedata
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.readers.datasets.columns import is_known_name
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.syntax import ParsedRows, Syntax, checked_records, split_lines
from pipeline.readers.headers import NUMBER
from pipeline.readers.tables import Table

_NAMES = ("text",)
_TABLE_ENDING = re.compile(r"(?i)\.[ct]sv(\.\w+)?$")
_NEARLY_ALL = 0.9
_WIDTHS_OF_WRAPPING = range(40, 133)
_SLACK = 2  # A line that is so many columns short of full counts as full, since the width is only estimated.
_MOST_LINES_OF_A_SENTENCE = 40
_UNSPACED = "[\u3000-\u9fff\uff00-\uffef]"
_WORD = re.compile(rf"{_UNSPACED}|(?:(?!{_UNSPACED})\S)+")
_SENTENCE_END = re.compile(r"""[.!?。！？][\s"'”’)\]）]*$""")
_WITHOUT_SPACE = re.compile(f"(?<={_UNSPACED})\n(?={_UNSPACED})")


@dataclass(frozen=True)
class Prose(Syntax):
    """A record is a line that isn't blank, or with a `width`, the lines of a paragraph that was wrapped at it."""

    width: int = 0

    def describe(self) -> str:
        return "a row for each paragraph" if self.width else "a row for each line"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        rows = split_lines(data, source, first_line)
        texts = pc.utf8_rtrim(rows.raw.view(pa.string()), "\r\n")
        if self.width and len(rows):
            lines = texts.to_pylist()
            goes_on = np.array([_goes_on(*pair, self.width) for pair in pairwise(lines)], np.bool_)
            is_first = np.append(True, ~goes_on | (np.diff(rows.lines) > 1))
            bounds = [*np.flatnonzero(is_first).tolist(), len(lines)]
            texts = pa.array([_joined(lines[start:end]) for start, end in pairwise(bounds)], pa.string())
            rows = replace(rows.only(is_first), raw=texts.view(pa.binary()))
        return _with_one_cell(rows, texts)

    def boundary(self, data: bytes) -> int:
        end = super().boundary(data)
        if not self.width:
            return end
        lines = data[:end].split(b"\n")[:-1]
        for below, above in pairwise(reversed(lines)):
            end -= len(below) + 1
            texts = [line.decode(errors="replace").rstrip("\r") for line in (above, below)]
            if not (all(map(str.strip, texts)) and _goes_on(texts[0], texts[1], self.width)):
                return end
        return 0


@dataclass(frozen=True)
class Document(Syntax):
    """The whole file is one record, with its line ends."""

    def describe(self) -> str:
        return "a row for the whole file"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        rows = checked_records(ParsedRows(source, [], np.array([first_line]), pa.array([data.rstrip(b"\r\n")])))
        return _with_one_cell(rows, rows.raw.view(pa.string()))

    def boundary(self, data: bytes) -> int:
        return 0


def _with_one_cell(rows: ParsedRows, texts: pa.Array) -> ParsedRows:
    offsets = np.arange(len(texts) + 1, dtype=np.int32)
    return replace(rows, columns=[pa.ListArray.from_arrays(offsets, texts)])


def is_lines(sample: Sample) -> bool:
    """Whether one text a row is wanted of a text file, and it doesn't show itself to be a table."""
    given = sample.settings.columns or ""
    if not sample.plain_text or sample.texts == 2 or "," in given or "=" in given:
        return False
    if _TABLE_ENDING.search(sample.table.path):
        return False
    if sample.is_labelled and (sample.texts != 1 or _widest(sample) == 1 or sample.names):
        return False
    return bool(given) or not _is_table(sample)


def is_paragraphs(sample: Sample) -> bool:
    return is_lines(sample) and bool(_wrapping_width(sample))


def read_lines(sample: Sample) -> Table:
    return sample.table.read_as(Prose(), _NAMES)


def read_paragraphs(sample: Sample) -> Table:
    """Where no wrapping is seen, the user has asked for this layout, and only a blank line ends a paragraph."""
    return sample.table.read_as(Prose(_wrapping_width(sample) or 1), _NAMES)


def read_documents(sample: Sample) -> Table:
    return sample.table.read_as(Document(), _NAMES)


def _widest(sample: Sample) -> int:
    return max(len(record.cells) for record in sample.table.sample)


def _is_table(sample: Sample) -> bool:
    """Whether nearly every line has the same cells, and those are not just the clauses of sentences."""
    table = sample.table
    assert isinstance(table.syntax, Delimited)
    has_tabs = table.syntax.separator == "\t"
    if _widest(sample) == 1:  # It is a column, if it has the plainest header, or a spreadsheet's quotes.
        return table.sample[0].cells in (["text"], ["text_a"]) or (has_tabs and bool(table.syntax.quoted))
    if len(sample.names) > 1 and sum(map(is_known_name, sample.names)) >= (1 if has_tabs else 2):
        return True
    rows = [record.cells for record in table.sample]
    if has_tabs:
        with_cells = sum(sum(bool(cell.strip()) for cell in row) > 1 for row in rows)
        return with_cells >= (0.5 if sample.is_labelled else _NEARLY_ALL) * len(rows)
    are_alike = sum(len(row) == table.width for row in rows) >= _NEARLY_ALL * len(rows)
    are_clauses = all(cell.startswith(" ") for row in rows for cell in row[1:] if not cell[:1].isdecimal())
    has_labels = any(_may_be_labels([row[at].strip() for row in rows]) for at in (0, -1))
    if sample.is_labelled:
        return has_labels
    return has_labels and are_alike and not (are_clauses and not _are_numbers([row[-1].strip() for row in rows]))


def _may_be_labels(cells: list[str]) -> bool:
    return 2 * len(set(cells)) <= len(cells) or _are_numbers(cells[1:] or cells)


def _are_numbers(cells: list[str]) -> bool:
    return all(map(NUMBER.fullmatch, cells))


def _wrapping_width(sample: Sample) -> int:
    """The width at which the file's lines were broken, or 0 if they end where their writer ended them.

    In wrapped text, most lines that stop inside a sentence are full, and the sentence goes on below.
    """
    lines = [line.rstrip("\r") for line in sample.plain_text.split("\n")]
    widths = sorted(_width_of(line) for line in lines if line.strip())
    if not widths:
        return 0
    width = widths[int(0.9 * len(widths))]
    pairs = [(line, below) for line, below in pairwise(lines) if line.strip() and below.strip()]
    unfinished = [(line, below) for line, below in pairs if not _SENTENCE_END.search(line)]
    broken = sum(_is_full(line, below, width) and not below.lstrip()[0].isupper() for line, below in unfinished)
    sentences = len(re.findall(r"[.!?](?!\S)|[。！？]", sample.plain_text))
    has_sentences = _MOST_LINES_OF_A_SENTENCE * sentences >= len(widths)
    is_wrapped = 2 * broken >= len(unfinished) and 4 * broken > len(pairs) and has_sentences
    return width if is_wrapped and width in _WIDTHS_OF_WRAPPING else 0


def _goes_on(line: str, below: str, width: int) -> bool:
    """Whether a paragraph goes on below a line. Some programs even out their lines, and so leave them less full."""
    if _is_full(line, below, width):
        return True
    return 2 * _width_of(line) > width and below.lstrip()[0].islower() and not _SENTENCE_END.search(line)


def _is_full(line: str, below: str, width: int) -> bool:
    """Whether the first word `below` would not have fitted on the line."""
    [word, *_] = _WORD.findall(below[:200]) or [""]
    return _width_of(line) + 1 + _width_of(word) > width - _SLACK


def _width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _joined(lines: list[str]) -> str:
    """Each line end becomes one space, or between two Chinese or Japanese characters nothing."""
    return _WITHOUT_SPACE.sub("", "\n".join(lines)).replace("\n", " ")
