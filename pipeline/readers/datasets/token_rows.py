"""A table with a row for each token. A column tells the sentences apart, or a blank row ends each."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from pipeline.readers.datasets import conll, token_columns
from pipeline.readers.datasets.guessing import is_prose
from pipeline.readers.datasets.ner_tags import TAG
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.gathered import Gathering
from pipeline.readers.formats.json_records import JsonLines, to_cell
from pipeline.readers.headers import plain_name
from pipeline.readers.tables import Table

_ROWS_TRIED = 500
_SENTENCE_NAME = re.compile(r"(sentence|sent|doc|document|句子?)(id|idx|index|no|num|number|编号|号)?")


def fits(sample: Sample) -> bool:
    rows = _whole_rows(sample)
    if not (tags := token_columns.tag_columns(rows)) or not any(len(row[tags[-1]]) > 2 for row in rows):
        return False
    token = token_columns.token_column(rows, sample.names, tags[-1])
    has_header = bool(sample.names) and not TAG.fullmatch(sample.names[tags[-1]])
    lines = [record.line for record in sample.table.sample if record.line > sample.header_line]
    has_gaps = not isinstance(sample.table.syntax, JsonLines) and any(b > a + 1 for a, b in pairwise(lines))
    if is_prose([row[token] for row in rows]) or (has_gaps and not has_header and conll.fits(sample)):
        return False
    return has_gaps or bool(_sentence_columns(sample, rows, token) or _counter(rows))


def read(sample: Sample) -> Table:
    rows = _whole_rows(sample)
    token, tag = token_columns.token_and_tag(sample, rows)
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
