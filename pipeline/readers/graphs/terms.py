"""Term lists: one name a line, or a name with its type, its id or both, in any order.

The dictionaries of jieba (word, count, tag) and of HanLP (word, and then tags with their counts).

A tag is the word's type, and a count is no fact.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from kg.errors import InputError
from pipeline.readers.formats.delimited import Delimited
from pipeline.readers.graphs import columns, names, triples, wide
from pipeline.readers.graphs.columns import Column
from pipeline.readers.graphs.reader import Role
from pipeline.readers.headers import filled_width, top_row
from pipeline.readers.tables import Table
from pipeline.settings import GraphSettings
from pipeline.support import console

_USUAL_TYPES = re.compile("(?i)per|person|loc|location|org|organi[sz]ation|misc|gpe|chemical|gene|protein|species")
_HAN = "[\u3400-\u9fff]"
LONGEST_LINE = 600
# With a space between the two, a type must stand out from the words of a name.
_SPACED = (
    r"(?P<name>.+) (?P<types>[A-Z_]{2,})",
    r"(?P<types>[A-Z_]{2,}) (?P<name>.+)",
    rf"(?P<name>.*{_HAN}.*) (?P<types>\D+)",
    rf"(?P<types>[^\d ]+) (?P<name>.*{_HAN}.*)",
)


@dataclass(frozen=True)
class Lines(wide.Wide):
    """A row's cells, joined by `joiner`, are a name; or where `pattern` matches, a `name` and its `types`."""

    pattern: str = ""
    joiner: str = " "

    def describe(self) -> str:
        if self.pattern:
            return f"a name and its types in each line, or else the type {self.file_type}"
        return f"one name a line, of the type {self.file_type}"

    def entries(self, rows: Iterator[list[str]], dropped: Counter[str]) -> Iterator[list[str]]:
        for row in rows:
            line = joined(row) if self.pattern else self.joiner.join(row).strip(self.joiner + " ")
            if quoted := re.fullmatch(r'"((?:[^"]|"")*+)",?', line):  # As a spreadsheet writes a name with a comma.
                line = quoted[1].replace('""', '"')
            match = re.fullmatch(self.pattern, line) if self.pattern and len(line) <= LONGEST_LINE else None
            types = (match["types"] or "").split() if match else ()
            if line:
                yield [match["name"] if match else line, "|".join(word for word in types if not word.isdecimal())]


@dataclass(frozen=True)
class ByColumn(wide.Wide):
    """A column of names for each of `parts`, which are the types."""

    def describe(self) -> str:
        return f"a column of names for each of the types {console.listed(self.parts)}"

    def entries(self, rows: Iterator[list[str]], dropped: Counter[str]) -> Iterator[list[str]]:
        return ([name, kind] for row in rows for name, kind in zip(row, self.parts, strict=False) if name.strip())


def columns_reader(table: Table, settings: GraphSettings) -> ByColumn:
    line, types = top_row(table)
    return ByColumn(len(types), (0,), line, tuple(types), others=(Column(1, "type", separator="none"),))


def joined(cells: list[str]) -> str:
    return " ".join(" ".join(cells).split())


def lines_reader(table: Table, pattern: str) -> Lines:
    width = max(len(record.cells) for record in table.sample) + 8  # Spaces and tabs are one to a pattern.
    types = Column(1, "type", separator="|")
    return Lines(width, (0,), file_type=wide.file_type(table), others=(types,), pattern=pattern)


def are_names(table: Table) -> bool:
    """One column; or two, where the commas of a text file are those of names such as "Fever, Fen"."""
    if filled_width(table) == 1:
        return True
    has_commas = isinstance(table.syntax, Delimited) and table.syntax.separator == "," and table.width == 2
    are_spaced = all(cell.startswith(" ") for record in table.sample for cell in record.cells[1:])
    return has_commas and are_spaced and not wide.header_of(table)


def names_reader(table: Table, settings: GraphSettings) -> Lines:
    if not settings.kg_layout:
        _refuse_triples(table)
    first, second = table.sample[0], table.sample[:2][-1]
    top = second if second.line > first.line + 1 and not _is_heading(joined(first.cells)) else first  # Under a title.
    header_line = top.line if _is_heading(joined(top.cells)) and top != table.sample[-1] and not table.names else 0
    separator = getattr(table.syntax, "separator", "\t")
    width = 1 if separator == "\t" and not settings.kg_layout else 16
    return Lines(width, (0,), header_line, file_type=wide.file_type(table), joiner=separator)


def are_terms(table: Table) -> bool:
    """Whether a table has names, and beside them nothing but their types, aliases and ids."""
    if filled_width(table) == 1:
        return bool(_spaced(table))
    if not wide.fits(table):
        return not all(map(triples.is_part, top_row(table).cells)) and bool(_roles(table))
    others = wide.reader(table, GraphSettings()).others
    return all(column.role in (Role.ID, Role.ALIAS) or columns.is_type(column.predicate) for column in others)


def reader(table: Table, settings: GraphSettings) -> wide.Wide:
    if settings.kg_columns or wide.fits(table):
        return wide.reader(table, settings)
    if pattern := filled_width(table) == 1 and _spaced(table):
        return lines_reader(table, pattern)
    if not (roles := _roles(table)):
        raise triples.too_few_columns(table)
    found = wide.with_roles(table, settings, roles)
    types = columns.sampled(table, 0, len(roles))[roles.index("type")] if "type" in roles else []
    if (
        not found.header_line
        and len(counts := Counter(types)) > 1
        and counts.pop(types[0]) == 1 < min(counts.values()) - 1
    ):
        console.warn(
            f"{table.path}: its first row ({console.listed(top_row(table).cells)}) is read as a name and a type.\n"
            "If that is a header, call its columns name and type."
        )
    others = tuple(column._replace(commas=False) for column in found.others)
    return replace(found, others=others, file_type=wide.file_type(table))


def _is_heading(line: str) -> bool:
    return columns.is_known(line) or columns.is_thing(line)


def _roles(table: Table) -> list[str] | None:
    """Ids look like ids, types repeat, and names mostly don't."""
    top = top_row(table)
    cells = columns.sampled(table, top.line - 1 if top.line else 0, filled_width(table))
    filled = {at: list(filter(None, column)) for at, column in enumerate(cells) if any(column)}
    distinct = {at: len(set(column)) for at, column in filled.items()}
    ids = [
        at for at, column in filled.items() if sum(bool(re.fullmatch(names.ID, c)) for c in column) > 0.9 * len(column)
    ]
    worded = sorted(filled.keys() - ids, key=lambda at: (-distinct[at], are_types(filled[at])))
    if not worded or len(ids) > 1 or len(worded) > 2 or len(filled) < 2 or 2 * distinct[worded[0]] <= len(cells[0]):
        return None
    roles = {worded[0]: "name"} | dict.fromkeys(ids, "id")
    if len(worded) == 2:
        name, kind = worded
        repeats = distinct[kind] < distinct[name] and distinct[kind] <= max(4, len(cells[0]) / 2)
        is_triple = ids and (kind == 1 or distinct[ids[0]] < distinct[name] / 2 or len(cells[0]) < 3)
        if is_triple or not (repeats or (not ids and are_types(filled[kind]))):
            return None
        roles[kind] = "type"
    return [roles.get(at, "skip") for at in range(len(cells))]


def are_types(cells: Iterable[str]) -> bool:
    return any(columns.is_thing(cell) or _USUAL_TYPES.fullmatch(cell) for cell in set(cells))


def _spaced(table: Table) -> str | None:
    """The pattern of a name and a type with only a space between them, if the lines have one."""
    lines = [joined(record.cells)[:LONGEST_LINE] for record in table.sample]
    for pattern in _SPACED:
        found = [match for line in lines if (match := re.fullmatch(pattern, line))]
        types = list({match["types"] for match in found})
        is_clear = are_types(types) or (_HAN in pattern and 2 * len(types) <= len(lines))
        if len(found) > 0.9 * len(lines) and is_clear and not any(" " in kind for kind in types):
            return None if _separator_of_triples(lines) else pattern
    return None


def _separator_of_triples(lines: list[str]) -> str | None:
    """What parts nearly every line in three, if that is a space or a sign that names hardly have."""
    for separator in [*re.findall(r"[^\w\s()'.&/+-]+|-{2,}>?|->", lines[0])[:4], " "]:
        rows = [parts for line in lines if len(parts := line.split(separator)) == 3 and all(parts)]
        is_odd = any(re.search(_HAN, row[1]) or re.fullmatch(names.ID, row[0]) or "_" in row[1] for row in rows)
        repeats = len({row[1] for row in rows}) <= len(rows) / 2
        if len(rows) > 0.8 * len(lines) and (separator != " " or is_odd or repeats):
            return separator
    return None


def _refuse_triples(table: Table) -> None:
    lines = [" ".join(record.cells).strip() for record in table.sample]
    if separator := _separator_of_triples(lines[1:] if len(lines) > 3 else lines):
        raise InputError(
            f"{table.path} has one column, but its lines have three parts: {console.shorten(lines[-1])}\n"
            f"If they are triples, add: --kg-separator {shlex.quote(separator)}\n"
            "If each line is one name, add: --kg-layout names"
        )


# As in jieba, a tag is in small Latin letters, so "Tab 60 Max" is one name. Users also write a type in capitals, or in
# Chinese, which is taken for one only where the word before it ends in a Han character.
JIEBA = rf"(?P<name>.+?)(?P<types> \d+(?: [a-z_]+)?| [a-z_]+|(?<={_HAN}) (?:\d+ \S+|[A-Z_]{{3,}}))?"
HANLP = r"(?P<name>.+?)(?P<types>(?: [^\d ]\S* \d+)*| [a-z_]+)"
_PART_OF_SPEECH = re.compile("n[a-z]{0,3}|g[bcgimp]c?|eng|[a-z]{1,2}")


def is_jieba(table: Table) -> bool:
    entries, rows = _entries(table, JIEBA), len(table.sample)
    counted = [(name, rest) for name, rest in entries if rest[0].isdecimal()]
    tags = Counter(rest[1] for _, rest in counted if len(rest) == 2)
    if any(re.fullmatch(r"[-+.\d]+", tag) for tag in tags):
        return False
    if filled_width(table) > 1:  # Triples may have numbers for predicates, but have many objects.
        are_tags = len(tags) <= tags.total() / 2 or all(map(_PART_OF_SPEECH.fullmatch, tags)) or are_types(tags)
        return len(counted) > rows / 2 and are_tags and filled_width(table) <= 3 and _are_columns(table, 1)
    chinese = [rest for name, rest in entries if re.search(_HAN, name)]
    is_plain = any(len(rest) == 2 or (_PART_OF_SPEECH.fullmatch(rest[0]) and rest[0][0] == "n") for rest in chinese)
    return (is_plain and len(entries) > rows / 50) or len(chinese) > rows / 2 or tags.total() > 0.9 * rows


def is_hanlp(table: Table) -> bool:
    entries = [(name, rest) for name, rest in _entries(table, HANLP) if len(rest) > 1]
    chinese, tags = sum(bool(re.search(_HAN, name)) for name, _ in entries), {rest[0] for _, rest in entries}
    are_parts_of_speech = all(map(_PART_OF_SPEECH.fullmatch, tags))
    if filled_width(table) > 1:  # (Paris, population, 2000000) is a triple.
        are_tags = are_parts_of_speech and "id" not in tags and 2 * chinese > len(entries)
        return len(entries) > len(table.sample) / 2 and are_tags and _are_columns(table, 2)
    are_tags = 2 * chinese > len(entries) or are_types(tags) or (are_parts_of_speech and "nz" in tags)
    return len(entries) > len(table.sample) / 3 and are_tags and all(map(str.isascii, tags))


def _entries(table: Table, pattern: str) -> list[tuple[str, list[str]]]:
    """The words that something follows, with that. None at all under a header."""
    if filled_width(table) > 1 and wide.header_of(table):
        return []
    matches = (re.fullmatch(pattern, joined(record.cells)[:LONGEST_LINE]) for record in table.sample)
    return [
        (m["name"], m["types"].split()) for m in matches if m and m["types"] and not re.fullmatch(names.ID, m["name"])
    ]


def _are_columns(table: Table, counts_at: int) -> bool:
    """Whether the counts have a column of their own, and are not the ends of other cells."""
    cells = [record.cells[counts_at].strip() for record in table.sample if len(record.cells) > counts_at]
    return sum(map(str.isdecimal, cells)) > len(table.sample) / 2
