"""Term lists: one name a line, or a name with its type, its id or both, in any order.

The dictionaries of jieba (word, count, tag) and of HanLP (word, and then tags with their counts) are term lists too. In
those, a tag is the word's type, and a count is no fact.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from pipeline.readers.advice import UnclearError
from pipeline.readers.graphs import columns, names, triples, wide
from pipeline.readers.graphs.columns import Column
from pipeline.readers.graphs.reader import Role
from pipeline.readers.graphs.triples import SAVE_AS_TABLE
from pipeline.readers.headers import filled_width, top_row
from pipeline.readers.tables import Record, Table
from pipeline.settings import GraphSettings
from pipeline.support import console

_USUAL_TYPES = re.compile("(?i)per|person|loc|location|org|organi[sz]ation|misc|gpe|chemical|gene|protein|species")
_HAN = "[\u3400-\u9fff]"
_LONGEST_LINE = 600
_SEPARATING = re.compile(r"(?<=\S) ?(?:[|;；，、=~→—]+|--+>?|[-=]>|::+|: | [-–/>] ) ?(?=\S)")
# With a space between the two, a type must stand out from the words of a name.
_SPACED = (
    r"(?P<name>.+) (?P<types>[A-Z_]{2,})",
    r"(?P<types>[A-Z_]{2,}) (?P<name>.+)",
    rf"(?P<name>.*{_HAN}.*) (?P<types>\D+)",
    rf"(?P<types>[^\d ]+) (?P<name>.*{_HAN}.*)",
)
# As in jieba, a tag is in small Latin letters, so "Tab 60 Max" is one name. Users also write a type in capitals, or in
# Chinese, which is taken for one only where the word before it ends in a Han character.
_JIEBA = rf"(?P<name>.+?)(?P<types> \d+(?: [a-z_]+)?| [a-z_]+|(?<={_HAN}) (?:\d+ \S+|[A-Z_]{{3,}}))?"
_HANLP = r"(?P<name>.+?)(?P<types>(?: [^\d ]\S* \d+)*| [a-z_]+)"
_PART_OF_SPEECH = re.compile("n[a-z]{0,3}|g[bcgimp]c?|eng|[a-z]{1,2}")
_QUOTED_NAME = re.compile(r'"((?:[^"]|"")*+)",?')  # A spreadsheet writes a name with a comma in this way.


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
            line = _joined(row) if self.pattern else self.joiner.join(row).strip(self.joiner + " ")
            quoted = _QUOTED_NAME.fullmatch(line)
            if quoted:
                line = quoted[1].replace('""', '"')
            if line:
                yield self._name_and_types(line)

    def _name_and_types(self, line: str) -> list[str]:
        if not self.pattern or len(line) > _LONGEST_LINE:
            return [line, ""]
        match = re.fullmatch(self.pattern, line)
        if not match:
            return [line, ""]
        words = (match["types"] or "").split()
        return [match["name"], "|".join(word for word in words if not word.isdecimal())]


@dataclass(frozen=True)
class ByColumn(wide.Wide):
    """A column of names for each of `parts`, which are the types."""

    def describe(self) -> str:
        return f"a column of names for each of the types {console.listed(self.parts)}"

    def entries(self, rows: Iterator[list[str]], dropped: Counter[str]) -> Iterator[list[str]]:
        for row in rows:
            for name, entity_type in zip(row, self.parts, strict=False):
                if name.strip():
                    yield [name, entity_type]


def columns_reader(table: Table, settings: GraphSettings) -> ByColumn:
    header_line, types = top_row(table)
    type_column = Column(1, "type", separator="none")
    return ByColumn(len(types), (0,), header_line, tuple(types), others=(type_column,))


def are_names(table: Table) -> bool:
    return filled_width(table) == 1 or have_commas(table)


def have_commas(table: Table) -> bool:
    """Whether a text file's commas are those of names such as "Arthritis, Experimental", and part no columns."""
    rows = [record.cells for record in table.sample]
    later = [cell for row in rows for cell in row[1:] if cell]
    if getattr(table.syntax, "separator", "") != "," or not later or wide.header_of(table):
        return False
    spaced = [cell for cell in later if cell.startswith(" ") and not cell.strip().isdecimal()]
    if len(spaced) < 0.9 * len(later):
        return False
    if len(set(map(len, rows))) > 1:
        return True
    # Every line has as many commas, so only a second part that is a type or a predicate makes them columns.
    seconds = {row[1].strip() for row in rows}
    if len(rows[0]) > 2:
        return all(second[:1].isupper() for second in seconds) and 2 * len(seconds) > len(rows)
    return not _are_types(seconds) and 4 * len(seconds) > len(rows)


def names_reader(table: Table, settings: GraphSettings) -> Lines:
    separator = getattr(table.syntax, "separator", "\t")
    width = 1 if separator == "\t" and not settings.kg_layout else 16
    return Lines(width, (0,), _line_of_heading(table), file_type=wide.file_type(table), joiner=separator)


def _line_of_heading(table: Table) -> int:
    """The line of the heading above a list of names, or 0 if it has none."""
    if table.names or len(table.sample) < 2:
        return 0
    first, second = table.sample[:2]
    is_under_title = second.line > first.line + 1 and not _is_heading(first)
    top = second if is_under_title else first
    has_own_line = sum(record.line == top.line for record in table.sample) == 1  # In a JSON array, it may not.
    if _is_heading(top) and has_own_line and top != table.sample[-1]:
        return top.line
    return 0


def _is_heading(record: Record) -> bool:
    line = _joined(record.cells)
    return columns.is_known(line) or columns.is_thing(line)


def check_names(table: Table) -> None:
    """Refuse a list whose lines are no names, since nearly all hold one separator."""
    lines = [" ".join(record.cells).strip() for record in table.sample]
    if len(lines) > 3:
        lines = lines[1:]  # The first may be a heading.
    as_names = ("If each line is one name", {"kg_layout": "names"})
    example = console.shorten(lines[-1])
    separator = _separator_of_triples(lines)
    if separator:
        ways = [("If they are triples", {"kg_separator": separator}), as_names]
        raise UnclearError(
            table.path, f"has one column, but its lines have three parts: {example}", ways, SAVE_AS_TABLE
        )
    signs = Counter(sign for line in lines for sign in set(_SEPARATING.findall(line)))
    for separator, count in signs.most_common(1):
        if count > max(0.8 * len(lines), 2):
            ways = [(condition, flags | {"kg_separator": separator}) for condition, flags in triples.TWO_COLUMNS]
            problem = f"has lines of several parts, between {separator!r}: {example}"
            raise UnclearError(table.path, problem, [*ways, as_names], SAVE_AS_TABLE)


def _separator_of_triples(lines: list[str]) -> str | None:
    """What parts nearly every line in three, if that is a space or a sign that names hardly have."""
    signs = re.findall(r"[^\w\s()'.&/+-]+|-{2,}>?|->", lines[0])[:4]
    for separator in [*signs, " "]:
        split_lines = (line.split(separator) for line in lines)
        rows = [parts for parts in split_lines if len(parts) == 3 and all(parts)]
        if len(rows) > 0.8 * len(lines) and (separator != " " or _are_unlike_names(rows)):
            return separator
    return None


def _are_unlike_names(rows: list[list[str]]) -> bool:
    """Whether rows of three words are triples, and not names that have three words."""
    for subject, predicate, _ in rows:
        if re.search(_HAN, predicate) or re.fullmatch(names.ID, subject) or "_" in predicate:
            return True
    predicates = {predicate for _, predicate, _ in rows}
    return len(predicates) <= len(rows) / 2


def are_terms(table: Table) -> bool:
    """Whether a table has names, and beside them nothing but their types, aliases and ids."""
    if filled_width(table) == 1:
        return bool(_spaced_pattern(table))
    if have_commas(table):
        return False
    if not wide.fits(table):
        return not all(map(triples.is_part, top_row(table).cells)) and bool(_roles_by_values(table))
    others = wide.reader(table, GraphSettings()).others
    return all(column.role in (Role.ID, Role.ALIAS) or columns.is_type(column.predicate) for column in others)


def terms_reader(table: Table, settings: GraphSettings) -> wide.Wide:
    if settings.kg_columns or wide.fits(table):
        return wide.reader(table, settings)
    if filled_width(table) == 1:
        pattern = _spaced_pattern(table)
        if pattern:
            return _pattern_reader(table, pattern)
    roles = _roles_by_values(table)
    if not roles:
        raise triples.too_few_columns(table)
    reader = wide.reader_with_roles(table, settings, roles)
    if "type" in roles and not reader.header_line:
        types = columns.sampled(table, 0, len(roles))[roles.index("type")]
        if _only_first_is_rare(types):
            console.warn(
                f"{table.path}: its first row ({console.listed(top_row(table).cells)}) is read as a name and a type.\n"
                "If that is a header, call its columns name and type."
            )
    others = tuple(column._replace(commas=False) for column in reader.others)
    return replace(reader, others=others, file_type=wide.file_type(table))


def _only_first_is_rare(types: list[str]) -> bool:
    """Whether the first type comes once, as a header would, and every other at least three times."""
    counts = Counter(types)
    if len(counts) < 2:
        return False
    first_count = counts.pop(types[0])
    return first_count == 1 and min(counts.values()) >= 3


def _roles_by_values(table: Table) -> list[str] | None:
    """Each column's role, or None if that isn't clear. Ids look like ids, types repeat, and names mostly don't."""
    above_top = max(top_row(table).line - 1, 0)
    cells = columns.sampled(table, above_top, filled_width(table))
    row_count = len(cells[0])
    filled = {at: [cell for cell in column if cell] for at, column in enumerate(cells) if any(column)}
    distinct = {at: len(set(column)) for at, column in filled.items()}
    ids = [at for at, column in filled.items() if _are_ids(column)]
    if (
        not ids and len(filled) == 2 and 2 * min(distinct.values()) > row_count
    ):  # A short code, such as U20, and a name.
        ids = [at for at, column in filled.items() if columns.hold_codes(column)]
    worded = sorted(filled.keys() - ids, key=lambda at: (-distinct[at], _are_types(filled[at])))
    if len(filled) < 2 or len(ids) > 1 or len(worded) > 2:
        return None
    name_at = worded[0]
    if 2 * distinct[name_at] <= row_count:
        return None

    roles = {name_at: "name"} | dict.fromkeys(ids, "id")
    if len(worded) == 2:
        type_at = worded[1]
        types_repeat = distinct[type_at] < distinct[name_at] and distinct[type_at] <= max(4, row_count / 2)
        if ids:
            may_be_triples = type_at == 1 or distinct[ids[0]] < distinct[name_at] / 2 or row_count < 3
            holds_types = types_repeat and not may_be_triples
        else:
            holds_types = types_repeat or _are_types(filled[type_at])
        if not holds_types:
            return None
        roles[type_at] = "type"
    return [roles.get(at, "skip") for at in range(len(cells))]


def _are_ids(cells: list[str]) -> bool:
    return sum(bool(re.fullmatch(names.ID, cell)) for cell in cells) > 0.9 * len(cells)


def _are_types(cells: Iterable[str]) -> bool:
    return any(columns.is_thing(cell) or _USUAL_TYPES.fullmatch(cell) for cell in set(cells))


def _spaced_pattern(table: Table) -> str | None:
    """The pattern of a name and a type with only a space between them, if the lines have one."""
    lines = _sampled_lines(table)
    for pattern in _SPACED:
        matches = _full_matches(pattern, lines)
        types = {match["types"] for match in matches}
        is_clear = _are_types(types) or (_HAN in pattern and 2 * len(types) <= len(lines))
        are_single_words = not any(" " in entity_type for entity_type in types)
        if len(matches) > 0.9 * len(lines) and is_clear and are_single_words:
            return None if _separator_of_triples(lines) else pattern
    return None


def is_jieba(table: Table) -> bool:
    entries = _dictionary_entries(table, _JIEBA)
    row_count = len(table.sample)
    counted = [fields for _, fields in entries if fields[0].isdecimal()]
    tags = Counter(fields[1] for fields in counted if len(fields) == 2)
    if any(re.fullmatch(r"[-+.\d]+", tag) for tag in tags):
        return False
    if filled_width(table) > 1:  # Triples may have numbers for predicates, but have many objects.
        are_tags = len(tags) <= tags.total() / 2 or all(map(_PART_OF_SPEECH.fullmatch, tags)) or _are_types(tags)
        return len(counted) > row_count / 2 and are_tags and filled_width(table) <= 3 and _holds_counts(table, 1)
    chinese = [fields for word, fields in entries if re.search(_HAN, word)]
    has_typical_line = any(len(fields) == 2 or _is_noun_tag(fields[0]) for fields in chinese)
    if has_typical_line and len(entries) > row_count / 50:
        return True
    return len(chinese) > row_count / 2 or tags.total() > 0.9 * row_count


def jieba_reader(table: Table, settings: GraphSettings) -> Lines:
    return _pattern_reader(table, _JIEBA)


def is_hanlp(table: Table) -> bool:
    entries = [(word, fields) for word, fields in _dictionary_entries(table, _HANLP) if len(fields) > 1]
    chinese_words = sum(bool(re.search(_HAN, word)) for word, _ in entries)
    is_chinese = 2 * chinese_words > len(entries)
    tags = {fields[0] for _, fields in entries}
    are_parts_of_speech = all(map(_PART_OF_SPEECH.fullmatch, tags))
    if filled_width(table) > 1:  # (Paris, population, 2000000) is a triple.
        are_tags = are_parts_of_speech and "id" not in tags and is_chinese
        return len(entries) > len(table.sample) / 2 and are_tags and _holds_counts(table, 2)
    are_tags = is_chinese or _are_types(tags) or (are_parts_of_speech and "nz" in tags)
    return len(entries) > len(table.sample) / 3 and are_tags and all(map(str.isascii, tags))


def hanlp_reader(table: Table, settings: GraphSettings) -> Lines:
    return _pattern_reader(table, _HANLP)


def _dictionary_entries(table: Table, pattern: str) -> list[tuple[str, list[str]]]:
    """Each word that tags or counts follow, with those fields. A table with a header has none."""
    if filled_width(table) > 1 and wide.header_of(table):
        return []
    entries = []
    for match in _full_matches(pattern, _sampled_lines(table)):
        if match["types"] and not re.fullmatch(names.ID, match["name"]):
            entries.append((match["name"], match["types"].split()))
    return entries


def _is_noun_tag(tag: str) -> bool:
    return tag.startswith("n") and bool(_PART_OF_SPEECH.fullmatch(tag))


def _holds_counts(table: Table, at: int) -> bool:
    """Whether the counts have the column `at` to themselves, and are not the ends of other cells."""
    cells = [record.cells[at].strip() for record in table.sample if len(record.cells) > at]
    return sum(map(str.isdecimal, cells)) > len(table.sample) / 2


def _pattern_reader(table: Table, pattern: str) -> Lines:
    # A pattern takes a tab for a space, so a later line may have more cells than any in the sample.
    width = max(len(record.cells) for record in table.sample) + 8
    type_column = Column(1, "type", separator="|")
    return Lines(width, (0,), file_type=wide.file_type(table), others=(type_column,), pattern=pattern)


def _joined(cells: list[str]) -> str:
    """The cells as one line, with single spaces between its words."""
    return " ".join(" ".join(cells).split())


def _sampled_lines(table: Table) -> list[str]:
    return [_joined(record.cells)[:_LONGEST_LINE] for record in table.sample]


def _full_matches(pattern: str, lines: list[str]) -> list[re.Match[str]]:
    matches = (re.fullmatch(pattern, line) for line in lines)
    return [match for match in matches if match]
