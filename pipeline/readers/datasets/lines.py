"""Layouts that have a labelled text on each line: after fastText's labels, or with its entities marked inside it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from kg.errors import InputError
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.formats.syntax import ParsedRows, Syntax, UnreadableError, split_lines, with_cells
from pipeline.readers.tables import GatheredRecord, Table

_LINES_TRIED = 200
_LEAST_LINES_OF_MARKUP = 5  # Where no label is wanted, fewer are taken for prose that only looks like it.
_FASTTEXT_LABEL = re.compile(r"__label__(\S+)(?:\s+,(?=\s))?")
_FASTTEXT_LINE = re.compile(r"__label__\S+ +\S|[^\t]*\S __label__\S+\s*$")
_HTML = "span|div|strong|font|code|sub|sup|title|small|mark|del|ins|pre|seg|ref"
_MARKUPS = [
    re.compile(pattern)
    for pattern in (
        r"""<(?P<element>\w+) (?i:type)=["'](?P<type>[^"']+)["'][^<>]*>(?P<words>[^<]+)</(?P=element)>""",  # MUC
        rf"<(?!(?i:{_HTML})>)(?P<type>[\w-]{{3,}}|[^\0-\x7f]+)>(?P<words>[^<]+)</(?P=type)>",
        r"\[(?P<words>[^\[\]]+)\]\((?P<type>[^\W\d]\w+)\)",  # Rasa
        r"\[[@$](?P<words>[^\[\]]+)#(?P<type>[^\[\]#]+)\*\]",  # YEDDA
        r"\{\{(?P<type>\w+):(?P<words>[^{}]+)\}\}",  # BosonNLP
    )
]
# A word and its tag. People's Daily puts a name of several words in brackets, with the name's tag after them.
_SLASHED = re.compile(
    r"(?P<opens>\[(?=[^/]))?(?!\w+://)(?P<word>\S+?)/(?P<tag>[A-Za-z][\w-]*)(?:\]/?(?P<closes>[a-z]+))?"
)


# fastText's lines.


@dataclass(frozen=True)
class FastText(Syntax):
    """A line has each label after `__label__`, and a text. A record's two cells are its labels and its text."""

    def describe(self) -> str:
        return "a row a line"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        rows = split_lines(data, source, first_line)
        records: list[list[str] | UnreadableError] = []
        for line in rows.raw.view(pa.string()).to_pylist():
            labels = _FASTTEXT_LABEL.findall(line)
            text = _FASTTEXT_LABEL.sub("", line)
            records.append([to_cell(labels or None), text.strip()])
        return with_cells(rows, records)


def is_fasttext(sample: Sample) -> bool:
    lines = [line for line in sample.plain_text.split("\n")[:50] if line.strip()]
    labelled = sum(bool(_FASTTEXT_LINE.match(line)) for line in lines)
    return 2 * labelled > len(lines)


def read_fasttext(sample: Sample) -> Table:
    return sample.table.read_as(FastText(), ("label", "text"))


# Inline tags: `杭州/ns`, `<LOC>Lund</LOC>` or `[Lund](LOC)`.


def is_inline_tags(sample: Sample) -> bool:
    lines = _first_lines(sample)
    if not lines or sample.names:
        return False
    if _are_slashed(lines):
        return True
    marked_up = _count_marked_up(lines, _commonest_markup(lines))
    return 3 * marked_up > len(lines) and (sample.is_labelled or marked_up >= _LEAST_LINES_OF_MARKUP)


def read_inline_tags(sample: Sample) -> Table:
    """A table of each line's text without its tags, and the entities that they mark."""
    table = sample.table
    lines = _first_lines(sample)
    are_slashed = _are_slashed(lines)
    markup = _commonest_markup(lines)
    if are_slashed and not sample.settings.layout and not any(re.search(r"/[oO](\s|$)", line) for line in lines):
        raise InputError(
            f"{table.path} has inline tags, as in {lines[0][:40]!r}, but no /o, so they may be parts of speech.\n"
            "To learn each tag as a type of entity, add: --layout inline-tags"
        )
    if sample.plain_text:
        whole_lines = sample.plain_text.splitlines()[:-1]
        are_quoted = _are_quoted(whole_lines or lines)
        table = table.read_as(Delimited("\n", are_quoted))

    def rows() -> Iterator[GatheredRecord]:
        for number, cells, fault in table.records():
            if fault:
                yield number, cells, fault
                continue
            line = " ".join(cells).strip()
            if not line:
                continue
            if are_slashed:
                yield _read_slashed(number, line)
            else:
                yield _read_marked_up(number, line, markup)

    return table.gathered("a row a line", ("text", "label"), rows)


def _first_lines(sample: Sample) -> list[str]:
    """The first lines that aren't blank; none if the file has several columns."""
    if not sample.plain_text:
        if sample.width != 1:
            return []
        return [row[0] for row in sample.rows[:_LINES_TRIED]]
    lines = sample.plain_text.split("\n", _LINES_TRIED)[:_LINES_TRIED]
    lines = [line.strip() for line in lines if line.strip()]
    if 2 * sum("\t" in line for line in lines) >= len(lines):
        return []
    return [line.strip('"').replace('""', '"') for line in lines]


def _are_quoted(lines: list[str]) -> bool:
    """Whether each line that has a comma or a quote is quoted, as a spreadsheet saves it."""
    special = [line for line in lines if "," in line or '"' in line]
    return bool(special) and all(line[0] == line[-1] == '"' for line in special)


def _are_slashed(lines: list[str]) -> bool:
    """Whether nearly every word has a slash and a tag after it."""
    words = [word for line in lines for word in line.split()[:20]]
    tagged = sum(bool(_SLASHED.fullmatch(word[:200])) for word in words)
    return len(words) > len(lines) and tagged > 0.9 * len(words)


def _count_marked_up(lines: list[str], markup: re.Pattern[str]) -> int:
    """The number of lines of which a part, but not the whole, is marked up."""
    return sum(bool(markup.search(line[:2000])) and not markup.fullmatch(line) for line in lines)


def _commonest_markup(lines: list[str]) -> re.Pattern[str]:
    return max(_MARKUPS, key=lambda markup: _count_marked_up(lines, markup))


def _read_marked_up(number: int, line: str, markup: re.Pattern[str]) -> GatheredRecord:
    text = ""
    spans = []
    read_up_to = 0
    for match in markup.finditer(line):
        text += line[read_up_to : match.start()]
        spans.append({"start": len(text), "text": match["words"].strip(), "type": match["type"]})
        text += match["words"]
        read_up_to = match.end()
    text += line[read_up_to:]
    if markup.search(text):
        return number, [line], "tags within tags"
    return number, [text, to_cell(spans)], ""


def _read_slashed(number: int, line: str) -> GatheredRecord:
    """A tag in small letters covers a whole name, as in MSRA's corpus. Any other is a token's tag, as in CoNLL."""
    tokens = []
    tags: list[str] = []
    name_start = 0
    for written in line.split():
        match = _SLASHED.fullmatch(written)
        if not match:
            return number, [line], f"no tag after the word {written[:20]!r}"
        if match["opens"]:
            name_start = len(tags)
        tag = match["tag"]
        if tag == "o":
            tag = "O"
        elif tag.islower():
            tag = f"S-{tag}"
        tokens.append(match["word"])
        tags.append(tag)
        name_type = match["closes"]
        if name_type:
            tags[name_start:] = [f"I-{name_type}"] * (len(tags) - name_start)
            tags[name_start] = f"B-{name_type}"
    return number, [to_cell(tokens), to_cell(tags)], ""
