"""A text on each line, with its entities marked inside it: `杭州/ns`, `<LOC>Lund</LOC>` or `[Lund](LOC)`."""

import re
from collections.abc import Iterator

from kg.errors import InputError
from pipeline.readers.datasets.sample import Sample
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.formats.gathered import Gathering
from pipeline.readers.formats.json_records import to_cell
from pipeline.readers.tables import Table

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


def fits(sample: Sample) -> bool:
    lines = _lines(sample)
    return (
        bool(lines) and not sample.names and (_are_slashed(lines) or 3 * _marked(lines, _markup_of(lines)) > len(lines))
    )


def read(sample: Sample) -> Table:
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
