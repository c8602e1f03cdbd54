"""CoNLL: a token and its tag on each line, and a blank line after each sentence.

A table with a row for each token. A column tells the sentences apart, or a blank row ends each.

Where a row is one token: which column has the token, and which has its tag.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa

from kg.errors import InputError
from pipeline.readers.datasets import columns
from pipeline.readers.datasets.guessing import is_prose
from pipeline.readers.datasets.ner_tags import TAG, parts_of
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.gathered import Gathering
from pipeline.readers.formats.json_records import JsonLines, to_cell
from pipeline.readers.formats.syntax import ParsedRows, Syntax, UnreadableError, checked, with_cells
from pipeline.readers.headers import plain_name
from pipeline.readers.tables import Table
from pipeline.support import console

_TOKEN_NAMES = ("token", "tokens", "word", "words", "form", "char", "text", "字", "词")
_TYPED = re.compile(r"[BIMS][-_].+|.+[-_][BI]")


def is_header(cells: list[str]) -> bool:
    return bool(cells[1:]) and plain_name(cells[0]) in _TOKEN_NAMES and columns.is_name(cells[-1])


def tag_columns(rows: list[list[str]]) -> list[int]:
    """Those that hold entities' tags, the likeliest last. The rows are equally wide."""
    found = []
    for at, column in enumerate(zip(*rows, strict=True)):
        tags = [cell for cell in column if TAG.fullmatch(cell)]
        # Class labels such as S, M and L look like tags too, but never like O or I-LOC.
        are_real = any(tag == "O" or tag[:2] in ("I-", "I_", "M-", "M_") for tag in set(tags))
        is_typed = any(map(_TYPED.fullmatch, set(tags)))
        # Bare types, such as PER beside O, show only by how many short words have the O.
        are_bare = 2 * tags.count("O") > len(rows) > 5 and sum(len(row[at - 1]) for row in rows) < 10 * len(rows)
        are_tags = are_bare or (are_real and len(tags) > max(1, 0.8 * len(rows)))
        if are_tags and (is_typed or at == len(rows[0]) - 1) and len(rows[0]) > 1:
            # Parts of speech and places in a word have no O, and chunks have noun phrases.
            are_entities = "O" in tags and not {"B-NP", "I-NP"} & set(tags)
            found.append((are_entities, are_entities * (len(rows) - tags.count("O")), at))
    found.sort()
    return [at for _, tagged, at in found[:-1] if tagged] + [at for _, _, at in found[-1:]]


def token_and_tag(sample: Sample, rows: list[list[str]]) -> tuple[int, int]:
    """As --columns says. Else the tags are those that mark the most, as the outer ones of nested entities do."""
    width = len(rows[0]) if rows else 0
    if width < 2:
        raise InputError(f"{sample.table.path} has no rows of a token and its tag.\nCheck --layout.")
    given = {role: at for at, role in columns.given_roles(replace(sample, narrowed_to=width)).items()}
    *others, tag = [given["label"]] if "label" in given else tag_columns(rows) or [width - 1]
    if others:
        console.warn(
            f"{sample.table.path} has tags in more than one column, and those of column {tag + 1} are read.\n"
            f"To read others, add for example: --columns label={others[-1] + 1}"
        )
    return given.get("text_a", token_column(rows, sample.names, tag)), tag


def token_column(rows: list[list[str]], names: tuple[str, ...], tag: int) -> int:
    """By its name; else the first that neither numbers the tokens nor names their sentence."""
    plain = list(map(plain_name, names))
    named = [plain.index(name) for name in _TOKEN_NAMES if name in plain]
    words = [
        at for at in range(tag) or range(1, len(rows[0])) if 2 * sum(row[at].isdecimal() for row in rows) <= len(rows)
    ]
    changing = [at for at in words if 2 * sum(a[at] != b[at] != "" for a, b in pairwise(rows)) >= len(rows) - 1]
    return [*named, *changing, *words, int(tag == 0)][0]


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


def is_conll(sample: Sample) -> bool:
    return _cut(sample.plain_text)[2]


def read_conll(sample: Sample) -> Table:
    syntax, rows, _ = _cut(sample.plain_text)
    token, tag = token_and_tag(replace(sample, names=()), rows)
    with_places = sum(row[token][1:].isdecimal() for row in rows) > 0.9 * len(rows)
    syntax = replace(syntax, token=token, tag=tag - syntax.width, with_places=with_places)
    table, top = sample.table, sample.table.head.partition(b"\n")[0]
    if is_header(syntax.cells(top.decode(errors="replace"))):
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
        tags = tag_columns(rows)
        plain = sum(not any(" " in cell for at, cell in enumerate(row) if at not in tags) for row in rows)
        are_tokens = 2 * plain > len(lines) and len(rows) > 0.8 * len(lines) and not is_sentences
        if has_breaks:
            are_tokens &= tabs or width <= _USUAL_WIDTH or (not has_tabs and widths[width] > 0.9 * len(lines))
        else:  # One sentence, or a table: only the plainest case is taken for a sentence.
            are_tokens &= width <= _USUAL_WIDTH and sum(bool(TAG.fullmatch(row[-1])) for row in rows) > 0.8 * len(rows)
        found.append((syntax, rows, are_tokens and bool(tags)))
    return max(found, key=lambda cut: cut[2])


_ROWS_TRIED = 500
_SENTENCE_NAME = re.compile(r"(sentence|sent|doc|document|句子?)(id|idx|index|no|num|number|编号|号)?")


def is_token_rows(sample: Sample) -> bool:
    rows = _whole_rows(sample)
    if not (tags := tag_columns(rows)) or not any(len(row[tags[-1]]) > 2 for row in rows):
        return False
    token = token_column(rows, sample.names, tags[-1])
    has_header = bool(sample.names) and not TAG.fullmatch(sample.names[tags[-1]])
    lines = [record.line for record in sample.table.sample if record.line > sample.header_line]
    has_gaps = not isinstance(sample.table.syntax, JsonLines) and any(b > a + 1 for a, b in pairwise(lines))
    if is_prose([row[token] for row in rows]) or (has_gaps and not has_header and is_conll(sample)):
        return False
    return has_gaps or bool(_sentence_columns(sample, rows, token) or _counter(rows))


def read_token_rows(sample: Sample) -> Table:
    rows = _whole_rows(sample)
    token, tag = token_and_tag(sample, rows)
    keys, counter = _sentence_columns(sample, rows, token), _counter(rows)
    about = f"{sample.table.syntax.describe()}, tokens in column {token + 1} and tags in {tag + 1}"
    return sample.table.gathered(
        about, ("tokens", "tags"), lambda: (_sentence(block, token, tag) for block in _blocks(sample, keys, counter))
    )


def _whole_rows(sample: Sample) -> list[list[str]]:
    rows = (row[: sample.width] for row in sample.rows[:_ROWS_TRIED] if len(row) >= sample.width)
    return [[cell.strip() for cell in row] for row in rows]


def _sentence_columns(sample: Sample, rows: list[list[str]], token: int) -> list[int]:
    """By their names; else those that seldom change, and stand before the token or never return to a value."""
    named = [at for at, name in enumerate(sample.names) if at != token and _SENTENCE_NAME.fullmatch(plain_name(name))]
    runs = {
        at: [value for value, _ in groupby(filter(None, cells))] for at, cells in enumerate(zip(*rows, strict=True))
    }
    return named or [
        at
        for at, values in runs.items()
        if 0 < 2 * len(values) - 2 < len(rows)
        and (at < token or (at > token and len(set(values)) == len(values) > 2))
        and not any(map(TAG.fullmatch, values))
    ]


def _counter(rows: list[list[str]]) -> tuple[int, str] | None:
    """The column that numbers the tokens of each sentence, and the number that it starts from."""
    for at, cells in enumerate(zip(*rows, strict=True)):
        counts_on = all(b == cells[0] or (a.isdecimal() and b == str(int(a[:9]) + 1)) for a, b in pairwise(cells))
        if counts_on and cells[0] in ("0", "1") and 1 < cells.count(cells[0]) <= len(cells) / 2:
            return at, cells[0]
    return None


def _blocks(sample: Sample, keys: list[int], counter: tuple[int, str] | None) -> Iterator[list[Gathering]]:
    """A blank cell in a sentence's column goes on with the sentence above."""
    block, sentence, syntax = list[Gathering](), dict[int, str](), sample.table.syntax
    for line, cells, fault in sample.table.records():
        cells = cells[0].split(syntax.separator) if fault and isinstance(syntax, Delimited) else cells
        if line <= sample.header_line or not "".join(cells).strip() or tuple(cells) == sample.names:
            continue
        named = {at: cells[at].strip() for at in keys if at < len(cells) and cells[at].strip()}
        is_new = not named.items() <= sentence.items() if keys else bool(block) and line > block[-1][0] + 1
        if block and (is_new or (counter and counter in enumerate(cells))):
            yield block
            block = []
        block.append((line, cells, fault))
        sentence |= named
    if block:
        yield block


def _sentence(block: list[Gathering], token: int, tag: int) -> Gathering:
    for line, cells, fault in block:
        if fault or len(cells) <= max(token, tag) or not cells[tag].strip():
            return line, cells, fault or "a token without a tag, so its sentence is left out"
    tokens, tags = [cells[token].strip() or " " for _, cells, _ in block], [cells[tag].strip() for _, cells, _ in block]
    return block[0][0], [to_cell(tokens), to_cell(tags)], ""
