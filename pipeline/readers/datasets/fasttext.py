"""fastText's lines: each label after `__label__`, and then the text."""

import re
from dataclasses import dataclass

import pyarrow as pa

from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import ParsedRows, Syntax, split_lines, with_cells
from pipeline.readers.tables import Table

_LABEL = re.compile(r"__label__(\S+)(?:\s+,(?=\s))?")


@dataclass(frozen=True)
class FastText(Syntax):
    def describe(self) -> str:
        return "a row a line"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        rows = split_lines(data, source, first_line)
        lines = ((_LABEL.findall(line), _LABEL.sub("", line)) for line in rows.raw.view(pa.string()).to_pylist())
        return with_cells(rows, [[to_cell(labels or None), text.strip()] for labels, text in lines])


def fits(sample: Sample) -> bool:
    lines = list(filter(str.strip, sample.plain_text.split("\n")[:50]))
    return 2 * sum(bool(re.match(r"__label__\S+ +\S|[^\t]*\S __label__\S+\s*$", line)) for line in lines) > len(lines)


def read(sample: Sample) -> Table:
    return sample.table.read_as(FastText(), ("label", "text"))
