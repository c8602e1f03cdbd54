"""The dictionaries of jieba (word, count, tag) and of HanLP (word, and then tags with their counts).

A tag is the word's type, and a count is no fact.
"""

import re
from collections import Counter

from pipeline.readers.graphs import names, terms, wide
from pipeline.readers.headers import filled_width
from pipeline.readers.tables import Table

_HAN = "[\u3400-\u9fff]"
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
        are_tags = len(tags) <= tags.total() / 2 or all(map(_PART_OF_SPEECH.fullmatch, tags)) or terms.are_types(tags)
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
    are_tags = 2 * chinese > len(entries) or terms.are_types(tags) or (are_parts_of_speech and "nz" in tags)
    return len(entries) > len(table.sample) / 3 and are_tags and all(map(str.isascii, tags))


def _entries(table: Table, pattern: str) -> list[tuple[str, list[str]]]:
    """The words that something follows, with that. None at all under a header."""
    if filled_width(table) > 1 and wide.header_of(table):
        return []
    matches = (re.fullmatch(pattern, terms.joined(record.cells)[: terms.LONGEST_LINE]) for record in table.sample)
    return [
        (m["name"], m["types"].split()) for m in matches if m and m["types"] and not re.fullmatch(names.ID, m["name"])
    ]


def _are_columns(table: Table, counts_at: int) -> bool:
    """Whether the counts have a column of their own, and are not the ends of other cells."""
    cells = [record.cells[counts_at].strip() for record in table.sample if len(record.cells) > counts_at]
    return sum(map(str.isdecimal, cells)) > len(table.sample) / 2
