"""A text on each line, whatever commas it holds.

fastText's lines: each label after `__label__`, and then the text.

A text on each line, with its entities marked inside it: `杭州/ns`, `<LOC>Lund</LOC>` or `[Lund](LOC)`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from kg.errors import InputError
from pipeline.readers.datasets.columns import is_name
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.gathered import Gathering
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import ParsedRows, Syntax, split_lines, with_cells
from pipeline.readers.tables import Table


def is_lines(sample: Sample) -> bool:
    """Whether a file that is cut at commas has no header and no column of labels, where one text is wanted."""
    syntax, rows = sample.table.syntax, [record.cells for record in sample.table.sample]
    if not (sample.plain_text and isinstance(syntax, Delimited) and syntax.separator in ",;|" and sample.texts == 1):
        return False
    if ".csv" in sample.table.path.lower():
        return False
    if sample.settings.columns:
        return not {",", "="} & set(sample.settings.columns)
    labels = any(2 * len({row[end] for row in rows}) <= len(rows) or rows[-1][end].strip().isdigit() for end in (0, -1))
    return not labels and not any(map(is_name, rows[0]))


def read_lines(sample: Sample) -> Table:
    return sample.table.read_as(Delimited("\n", False))


_LABEL = re.compile(r"__label__(\S+)(?:\s+,(?=\s))?")


@dataclass(frozen=True)
class FastText(Syntax):
    def describe(self) -> str:
        return "a row a line"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        rows = split_lines(data, source, first_line)
        lines = ((_LABEL.findall(line), _LABEL.sub("", line)) for line in rows.raw.view(pa.string()).to_pylist())
        return with_cells(rows, [[to_cell(labels or None), text.strip()] for labels, text in lines])


def is_fasttext(sample: Sample) -> bool:
    lines = list(filter(str.strip, sample.plain_text.split("\n")[:50]))
    return 2 * sum(bool(re.match(r"__label__\S+ +\S|[^\t]*\S __label__\S+\s*$", line)) for line in lines) > len(lines)


def read_fasttext(sample: Sample) -> Table:
    return sample.table.read_as(FastText(), ("label", "text"))


_HTML = "span|div|strong|font|code|sub|sup|title|small|mark|del|ins|pre|seg|ref"
_MARKUPS = [
    re.compile(pattern)
    for pattern in (
        r"""<(?P<element>\w+) (?i:type)=["'](?P<type>[^"']+)["'][^<>]*>(?P<words>[^<]+)</(?P=element)>""",  # MUC
        rf"<(?!(?i:{_HTML})>)(?P<type>[\w-]{{3,}}|[^\0-\x7f]+)>(?P<words>[^<]+)</(?P=type)>",
        r"\[(?P<words>[^\[\]]+)\]\((?P<type>[^\W\d]\w*)\)",  # Rasa
        r"\[[@$](?P<words>[^\[\]]+)#(?P<type>[^\[\]#]+)\*\]",  # YEDDA
        r"\{\{(?P<type>\w+):(?P<words>[^{}]+)\}\}",  # BosonNLP
    )
]
# A word and its tag. People's Daily puts a name of several words in brackets, with the name's tag after them.
_SLASHED = re.compile(
    r"(?P<opens>\[(?=[^/]))?(?!\w+://)(?P<word>\S+?)/(?P<tag>[A-Za-z][\w-]*)(?:\]/?(?P<closes>[a-z]+))?"
)


def is_inline_tags(sample: Sample) -> bool:
    lines = _lines(sample)
    return (
        bool(lines) and not sample.names and (_are_slashed(lines) or 3 * _marked(lines, _markup_of(lines)) > len(lines))
    )


def read_inline_tags(sample: Sample) -> Table:
    table, lines = sample.table, _lines(sample)
    are_slashed, markup = _are_slashed(lines), _markup_of(lines)
    if are_slashed and not sample.settings.layout and not any(re.search(r"/[oO](\s|$)", line) for line in lines):
        raise InputError(
            f"{table.path} has inline tags, as in {lines[0][:40]!r}, but no /o, so they may be parts of speech.\n"
            "To learn each tag as a type of entity, add: --layout inline-tags"
        )
    if sample.plain_text:
        table = table.read_as(Delimited("\n", _are_quoted(sample.plain_text.splitlines()[:-1] or lines)))

    def rows() -> Iterator[Gathering]:
        for line, cells, fault in table.records():
            if fault:
                yield line, cells, fault
            elif text := " ".join(cells).strip():
                yield line, *(_slashed(text) if are_slashed else _marked_up(text, markup))

    return table.gathered("a row a line", ("text", "label"), rows)


def _lines(sample: Sample) -> list[str]:
    """The first lines, unless the file has several columns."""
    if not sample.plain_text:
        return [row[0] for row in sample.rows[:200]] if sample.width == 1 else []
    lines = [line.strip() for line in sample.plain_text.split("\n", 200)[:200] if line.strip()]
    if 2 * sum("\t" in line for line in lines) >= len(lines):
        return []
    return [line.strip('"').replace('""', '"') for line in lines]


def _are_quoted(lines: list[str]) -> bool:
    """As a spreadsheet quotes each line that has a comma or a quote."""
    special = [line for line in lines if "," in line or '"' in line]
    return bool(special) and all(line[0] == line[-1] == '"' for line in special)


def _are_slashed(lines: list[str]) -> bool:
    words = [word for line in lines for word in line.split()[:20]]
    return len(words) > len(lines) and sum(bool(_SLASHED.fullmatch(word[:200])) for word in words) > 0.9 * len(words)


def _marked(lines: list[str], markup: re.Pattern[str]) -> int:
    return sum(bool(markup.search(line[:2000])) and not markup.fullmatch(line) for line in lines)


def _markup_of(lines: list[str]) -> re.Pattern[str]:
    return max(_MARKUPS, key=lambda markup: _marked(lines, markup))


def _marked_up(line: str, markup: re.Pattern[str]) -> tuple[list[str], str]:
    text, spans, done = "", [], 0
    for match in markup.finditer(line):
        text += line[done : match.start()]
        spans.append({"start": len(text), "text": match["words"].strip(), "type": match["type"]})
        text, done = text + match["words"], match.end()
    text += line[done:]
    return ([line], "tags within tags") if markup.search(text) else ([text, to_cell(spans)], "")


def _slashed(line: str) -> tuple[list[str], str]:
    """A tag in small letters covers a whole name, as in MSRA's corpus. Any other is a token's tag, as in CoNLL."""
    tokens, tags, opened = [], list[str](), 0
    for written in line.split():
        if not (match := _SLASHED.fullmatch(written)):
            return [line], f"no tag after the word {written[:20]!r}"
        opened = len(tags) if match["opens"] else opened
        tokens.append(match["word"])
        tags.append("O" if match["tag"] == "o" else f"S-{match['tag']}" if match["tag"].islower() else match["tag"])
        if kind := match["closes"]:
            tags[opened:] = [f"B-{kind}", *[f"I-{kind}"] * (len(tags) - opened - 1)]
    return [to_cell(tokens), to_cell(tags)], ""
