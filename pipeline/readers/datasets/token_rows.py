"""Layouts with a token and its tag on each line: CoNLL, and tables that have a row for each token."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from pipeline.readers.datasets import columns
from pipeline.readers.datasets.guessing import is_prose
from pipeline.readers.datasets.ner_tags import BARE, NO_TAG, TAG, split_tag
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.json_records import JsonLines, to_cell
from pipeline.readers.formats.syntax import ParsedRows, Syntax, UnreadableError, checked_records, with_cells
from pipeline.readers.headers import plain_name
from pipeline.readers.tables import GatheredRecord, Table
from pipeline.support import console

_ROWS_TRIED = 500
_NAMES = ("tokens", "tags")  # The columns of the table that either layout makes.

# Which column has the token, and which has its tag.

_TOKEN_NAMES = ("token", "tokens", "word", "words", "form", "char", "text", "字", "词")
_TYPED_TAG = re.compile(r"[BIMS][-_].+|.+[-_][BI]")


def _token_and_tag_columns(sample: Sample, rows: list[list[str]]) -> tuple[int, int]:
    """The columns that --columns gives, or else the likeliest."""
    if not rows or len(rows[0]) < 2:
        raise InputError(f"{sample.table.path} has no rows of a token and its tag.\nCheck --layout.")
    width = len(rows[0])
    given_roles = columns.given_roles(replace(sample, narrowed_to=width))
    given = {role: at for at, role in given_roles.items()}
    if "label" in given:
        tag = given["label"]
    else:
        *others, tag = _tag_columns(rows) or [width - 1]
        if others:
            console.warn(
                f"{sample.table.path} has tags in more than one column, and those of column {tag + 1} are read.\n"
                f"To read others, add for example: --columns label={others[-1] + 1}"
            )
    if "text_a" in given:
        return given["text_a"], tag
    return _token_column(rows, sample.names, tag), tag


def _tag_columns(rows: list[list[str]]) -> list[int]:
    """The columns that hold entities' tags, the likeliest last. The rows are equally wide.

    The likeliest marks the most tokens, as the outer tags of nested entities do.
    """
    if not rows or len(rows[0]) < 2:
        return []
    found = []
    for at, column in enumerate(zip(*rows, strict=True)):
        tags = [cell for cell in column if TAG.fullmatch(cell)]
        if not _are_tags(rows, at, tags):
            continue
        # Parts of speech and places in a word have no O, and chunks have noun phrases.
        are_entities = "O" in tags and {"B-NP", "I-NP"}.isdisjoint(tags)
        marked_tokens = len(rows) - tags.count("O") if are_entities else 0
        found.append((are_entities, marked_tokens, at))
    if not found:
        return []
    *others, (_, _, likeliest) = sorted(found)
    return [at for _, marked_tokens, at in others if marked_tokens] + [likeliest]


def _are_tags(rows: list[list[str]], at: int, tags: list[str]) -> bool:
    """Whether the column `at` is one of tags. `tags` are those of its cells that are spelt like one."""
    distinct = set(tags)
    is_last = at == len(rows[0]) - 1
    if not is_last and not any(map(_TYPED_TAG.fullmatch, distinct)):
        return False
    # Class labels such as S, M and L look like tags too, but never like O or I-LOC.
    are_unlike_classes = any(tag == "O" or tag[:2] in ("I-", "I_", "M-", "M_") for tag in distinct)
    if are_unlike_classes and len(tags) > max(1, 0.8 * len(rows)):
        return True
    # Bare types, such as PER beside O, show only by how many short words have the O.
    are_mostly_outside = 2 * tags.count("O") > len(rows) > 5
    return are_mostly_outside and sum(len(row[at - 1]) for row in rows) < 10 * len(rows)


def _token_column(rows: list[list[str]], names: tuple[str, ...], tag: int) -> int:
    """The column with a token's name; else the first that neither numbers the tokens nor names their sentence."""
    plain_names = list(map(plain_name, names))
    for name in _TOKEN_NAMES:
        if name in plain_names:
            return plain_names.index(name)
    candidates = range(tag)
    if tag == 0:
        candidates = range(1, len(rows[0]))
    worded = [at for at in candidates if 2 * sum(row[at].isdecimal() for row in rows) <= len(rows)]
    for at in worded:
        changes = sum(below[at] not in ("", above[at]) for above, below in pairwise(rows))
        if 2 * changes >= len(rows) - 1:
            return at
    return (worded or candidates)[0]


# CoNLL: a token and its tag on each line, and a blank line after each sentence.

_SENTENCE = re.compile(rb"(?m)(?:^(?!-DOCSTART-|# \S+ ?= )[ \t\r]*+[^\n]+(?:\n|\Z))+")
_THROUGH_LAST_BLANK_LINE = re.compile(rb"(?s).*\n[ \t\r]*\n")
_AT_TABS = re.compile(r" *\t[ \t]*")
_AT_SPACES = re.compile(r"[ \t]+")
_QUOTED = re.compile(r'"((?:[^"]|"")*(?:,|"")(?:[^"]|"")*)"')  # A spreadsheet quotes a token with a comma or a quote.
_USUAL_WIDTH = 4


@dataclass(frozen=True)
class Conll(Syntax):
    """A record is a sentence, whose two cells are its tokens and its tags, as JSON lists. Other columns are ignored."""

    tabs: bool  # Whether the columns are between tabs, so that a space is part of its cell.
    width: int  # The number of columns, or 0 while it is unknown.
    token: int = 0
    tag: int = -1  # Counted from the end, so that a line may lack a column between.
    with_places: bool = False  # Whether tokens are characters with their places in their words, as in `北0 京1`.

    def describe(self) -> str:
        description = f"tokens in column {self.token + 1} and tags in {self.width + self.tag + 1}"
        if self.with_places:
            description += ", without each character's digit"
        return description

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        matches = list(_SENTENCE.finditer(data))
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        lines = first_line + np.searchsorted(line_ends, [match.start() for match in matches])
        raw = pa.array([match[0] for match in matches], pa.binary())
        rows = checked_records(ParsedRows(source, [], lines, raw))
        sentences = rows.raw.view(pa.string()).to_pylist()
        return with_cells(rows, [self._read_sentence(sentence) for sentence in sentences])

    def boundary(self, data: bytes) -> int:
        match = _THROUGH_LAST_BLANK_LINE.match(data)
        return match.end() if match else 0

    def cells(self, line: str) -> list[str]:
        """A line's cells.

        A line with too many has notes after its tag; or, between spaces, a space in its type or in its token.
        """
        separator = _AT_SPACES
        if self.tabs and "\t" in line:
            separator = _AT_TABS
        cells = separator.split(line.rstrip(" \t\r"))
        if not self.width:
            return cells
        if len(cells) > self.width and not cells[0]:  # The line is indented.
            del cells[0]
        extra = len(cells) - self.width
        if extra <= 0:
            return cells
        if "\t" in line:
            if not TAG.fullmatch(cells[-1]):
                del cells[self.width :]
            return cells
        start = self.width - 1
        if not TAG.fullmatch(" ".join(cells[start:])):
            start = self.token
        end = start + extra + 1
        return [*cells[:start], " ".join(cells[start:end]), *cells[end:]]

    def _read_sentence(self, sentence: str) -> list[str] | UnreadableError:
        tokens: list[str] = []
        tags = []
        least_cells = max(self.token + 1, -self.tag)
        for line in sentence.rstrip("\n").split("\n"):
            cells = line.split()  # Nearly every line is this simple.
            if len(cells) != self.width:
                cells = self.cells(line)
            if line[0] == "#" and not tokens and self._is_comment(line):
                continue
            if len(cells) < least_cells or len(cells) + self.tag == self.token:
                return UnreadableError(f"no tag after the token {line[:20].strip()!r}")
            token = cells[self.token].lstrip(" ") or " "
            if token[0] == '"':
                token = _unquoted(token)
            if self.with_places and token[1:].isdecimal():
                token = token[0]
            tokens.append(token)
            tags.append(cells[self.tag])
        if not tokens:
            return []
        return [to_cell(tokens), to_cell(tags)]

    def _is_comment(self, line: str) -> bool:
        """Whether a line above a sentence is a comment. A token such as `#` or `#winning` has a tag."""
        cells = replace(self, width=0).cells(line)
        if len(cells) != self.width:
            return True
        place, _ = split_tag(cells[self.tag])
        return place == NO_TAG or (place == BARE and cells[0] == "#")


def _unquoted(token: str) -> str:
    quoted = _QUOTED.fullmatch(token[:200])
    if not quoted:
        return token
    return quoted[1].replace('""', '"')


class _ConllStart(NamedTuple):
    """The start of a file, cut into cells in one way."""

    syntax: Conll
    rows: list[list[str]]  # The cells of the first lines that have the syntax's width.
    is_conll: bool  # Whether those look like tokens with tags.


def is_conll(sample: Sample) -> bool:
    return _cut_start(sample.plain_text).is_conll


def read_conll(sample: Sample) -> Table:
    syntax, rows, _ = _cut_start(sample.plain_text)
    token, tag = _token_and_tag_columns(replace(sample, names=()), rows)
    with_places = sum(row[token][1:].isdecimal() for row in rows) > 0.9 * len(rows)
    syntax = replace(syntax, token=token, tag=tag - syntax.width, with_places=with_places)
    table = sample.table
    top_line = table.head.partition(b"\n")[0]
    top_cells = syntax.cells(top_line.decode(errors="replace"))
    if _is_header(top_cells):
        table = replace(table, preamble=table.preamble + len(top_line) + 1)
    return table.read_as(syntax, _NAMES)


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and plain_name(cells[0]) in _TOKEN_NAMES and columns.is_known_name(cells[-1])


def _cut_start(text: str) -> _ConllStart:
    """The first lines, cut at tabs if most have one, unless they look like CoNLL only when spaces cut them too."""
    lines = text.split("\n", _ROWS_TRIED)[:_ROWS_TRIED]
    lines = [line for line in lines if line.strip() and line[0] != "#"]
    are_sentences = 2 * sum(map(_is_tagged_sentence, lines)) > len(lines)
    has_blank_lines = re.search(r"\n\s*\n\s*\S", text) is not None
    has_tabs = 2 * sum("\t" in line for line in lines) > len(lines)

    def cut(tabs: bool) -> _ConllStart:
        widths = Counter(map(len, map(Conll(tabs, 0).cells, lines)))
        common_widths = [width for width, count in widths.items() if width > 1 and 5 * count >= len(lines)]
        width = min(common_widths, default=2)
        syntax = Conll(tabs, width)
        rows = [cells for cells in map(syntax.cells, lines) if len(cells) == width]
        if has_blank_lines:
            are_equally_wide = not has_tabs and widths[width] > 0.9 * len(lines)
            has_shape = tabs or width <= _USUAL_WIDTH or are_equally_wide
        else:  # It is one sentence, or a table. Only the plainest case is taken for a sentence.
            ending_in_tag = sum(bool(TAG.fullmatch(row[-1])) for row in rows)
            has_shape = width <= _USUAL_WIDTH and ending_in_tag > 0.8 * len(rows)
        return _ConllStart(syntax, rows, has_shape and not are_sentences and _are_tagged_tokens(rows, len(lines)))

    if not has_tabs:
        return cut(tabs=False)
    at_tabs = cut(tabs=True)
    if at_tabs.is_conll:
        return at_tabs
    at_spaces = cut(tabs=False)
    return at_spaces if at_spaces.is_conll else at_tabs


def _is_tagged_sentence(line: str) -> bool:
    """Whether a line is a row of K-BERT's: a whole sentence, a tab, and as many tags."""
    counts = [len(side.split()) for side in line.split("\t")]
    return len(counts) == 2 and counts[0] == counts[1] > 1


def _are_tagged_tokens(rows: list[list[str]], line_count: int) -> bool:
    tag_columns = _tag_columns(rows)

    def has_space(row: list[str]) -> bool:
        return any(" " in cell for at, cell in enumerate(row) if at not in tag_columns)

    # Sentences with a class each would also end in a tag, but only a few tokens have a space.
    without_space = sum(not has_space(row) for row in rows)
    return bool(tag_columns) and 2 * without_space > line_count and len(rows) > 0.8 * line_count


# A table with a row for each token. A column tells the sentences apart, or a blank row ends each.

_SENTENCE_NAME = re.compile(r"(sentence|sent|doc|document|句子?)(id|idx|index|no|num|number|编号|号)?")


class _TokenNumbers(NamedTuple):
    """A column that numbers the tokens of each sentence."""

    at: int
    first: str  # The number that it starts from.

    def starts_sentence(self, cells: list[str]) -> bool:
        return self.at < len(cells) and cells[self.at] == self.first


def is_token_rows(sample: Sample) -> bool:
    rows = _whole_rows(sample)
    tag_columns = _tag_columns(rows)
    if not tag_columns:
        return False
    tag = tag_columns[-1]
    if not any(len(row[tag]) > 2 for row in rows):
        return False
    token = _token_column(rows, sample.names, tag)
    has_header = bool(sample.names) and not TAG.fullmatch(sample.names[tag])
    if is_prose([row[token] for row in rows]):
        return False
    if _has_blank_rows(sample):
        return has_header or not is_conll(sample)
    return bool(_sentence_columns(sample, rows, token) or _find_token_numbers(rows))


def read_token_rows(sample: Sample) -> Table:
    rows = _whole_rows(sample)
    token, tag = _token_and_tag_columns(sample, rows)
    sentence_columns = _sentence_columns(sample, rows, token)
    token_numbers = _find_token_numbers(rows)

    def sentences() -> Iterator[GatheredRecord]:
        for records in _records_by_sentence(sample, sentence_columns, token_numbers):
            yield _as_one_record(records, token, tag)

    description = f"{sample.table.syntax.describe()}, tokens in column {token + 1} and tags in {tag + 1}"
    return sample.table.gathered(description, _NAMES, sentences)


def _whole_rows(sample: Sample) -> list[list[str]]:
    rows = (row[: sample.width] for row in sample.rows[:_ROWS_TRIED] if len(row) >= sample.width)
    return [list(map(str.strip, row)) for row in rows]


def _has_blank_rows(sample: Sample) -> bool:
    if isinstance(sample.table.syntax, JsonLines):
        return False
    lines = [record.line for record in sample.table.sample if record.line > sample.header_line]
    return any(below > above + 1 for above, below in pairwise(lines))


def _sentence_columns(sample: Sample, rows: list[list[str]], token: int) -> list[int]:
    """The columns that say which sentence a token is in, by their names or else by their values."""
    named = [at for at, name in enumerate(sample.names) if at != token and _SENTENCE_NAME.fullmatch(plain_name(name))]
    if named:
        return named
    found = []
    for at, column in enumerate(zip(*rows, strict=True)):
        runs = [value for value, _ in groupby(cell for cell in column if cell)]
        changes_seldom = len(runs) > 1 and 2 * (len(runs) - 1) < len(rows)
        if at == token or not changes_seldom or any(map(TAG.fullmatch, runs)):
            continue
        never_returns = len(runs) > 2 and len(set(runs)) == len(runs)
        if at < token or never_returns:
            found.append(at)
    return found


def _find_token_numbers(rows: list[list[str]]) -> _TokenNumbers | None:
    for at, column in enumerate(zip(*rows, strict=True)):
        first = column[0]
        if first in ("0", "1") and 1 < column.count(first) <= len(column) / 2 and _counts_up(column):
            return _TokenNumbers(at, first)
    return None


def _counts_up(column: Sequence[str]) -> bool:
    """Whether each cell is one more than the cell above it, or starts again from the first."""
    for above, below in pairwise(column):
        is_next = above.isdecimal() and below == str(int(above[:9]) + 1)
        if not is_next and below != column[0]:
            return False
    return True


def _records_by_sentence(
    sample: Sample, sentence_columns: list[int], token_numbers: _TokenNumbers | None
) -> Iterator[list[GatheredRecord]]:
    """Each sentence's records. A blank cell in one of the `sentence_columns` goes on with the sentence above."""
    syntax = sample.table.syntax
    records: list[GatheredRecord] = []
    sentence_ids: dict[int, str] = {}
    last_line = 0
    for line, cells, fault in sample.table.records():
        if fault and isinstance(syntax, Delimited):
            cells = cells[0].split(syntax.separator)
        if line <= sample.header_line or not "".join(cells).strip() or tuple(cells) == sample.names:
            continue
        if sentence_columns:
            row_ids = {at: cells[at].strip() for at in sentence_columns if at < len(cells) and cells[at].strip()}
            is_new = not row_ids.items() <= sentence_ids.items()
            sentence_ids |= row_ids
        else:
            is_new = line > last_line + 1
        if records and (is_new or (token_numbers and token_numbers.starts_sentence(cells))):
            yield records
            records = []
        records.append((line, cells, fault))
        last_line = line
    if records:
        yield records


def _as_one_record(records: list[GatheredRecord], token: int, tag: int) -> GatheredRecord:
    """A record of a sentence's tokens and its tags; or, if one of its rows can't be used, that row."""
    for line, cells, fault in records:
        if fault or len(cells) <= max(token, tag) or not cells[tag].strip():
            return line, cells, fault or "a token without a tag, so its sentence is left out"
    tokens = [cells[token].strip() or " " for _, cells, _ in records]
    tags = [cells[tag].strip() for _, cells, _ in records]
    first_line, _, _ = records[0]
    return first_line, [to_cell(tokens), to_cell(tags)], ""
