"""Lists of names in JSON.

One object may map each type to a list of names, or each name to its type. Or the file holds the patterns of spaCy's
EntityRuler, each with a label, a phrase or a list of tokens, and maybe an id.
"""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from kg.errors import InputError
from pipeline.readers.datasets import values
from pipeline.readers.formats import json_records
from pipeline.readers.formats.encodings import TextFile
from pipeline.readers.formats.parquet_xlsx import Sheet, numbered_batches
from pipeline.readers.formats.syntax import UnreadableError
from pipeline.readers.graphs import columns, triples, wide
from pipeline.readers.graphs.columns import Column
from pipeline.readers.graphs.reader import Role
from pipeline.readers.headers import plain_name, top_row
from pipeline.readers.tables import Table
from pipeline.settings import GraphSettings
from pipeline.support import console

_MOST_MEGABYTES = 256
_STRING = re.compile(rb'"((?:[^"\\]|\\.)*+)"\s*(:?)')
_ADVICE = 'Save it as JSON Lines, with a line such as {"name": "Zorvex", "type": "drug"} for each entity.'

_WORD_KEYS = ("orth", "text", "lower", "norm", "lemma")  # The keys of a pattern's token that spell its word.
_MOST_PHRASES = 4096  # One pattern may stand for so many.
_SPACE_AT_PUNCTUATION = re.compile(r" (?=[-/,.)]( |$)|['’]s\b)|(?<=[-/(]) ")


@dataclass(frozen=True)
class JsonObject(Sheet):
    """A record is a key and its value, or one item of that. Its line is its number."""

    def describe(self) -> str:
        return "a JSON object"

    def batches(self, path: str, text: TextFile | None) -> Iterator[pa.RecordBatch]:
        assert text
        blocks = itertools.islice(text.blocks(1 << 20), _MOST_MEGABYTES + 1)
        mapping = _decoded(path, b"".join(blocks))
        return numbered_batches(_pairs(path, mapping))


def _decoded(path: str, data: bytes) -> dict[str, Any]:
    if len(data) > _MOST_MEGABYTES << 20:
        raise InputError(f"{path} is one JSON object of more than the limit of {_MOST_MEGABYTES} MB.\n{_ADVICE}")
    try:
        mapping = json_records.decode(data.decode("utf-8-sig"))
    except (UnreadableError, UnicodeError) as error:
        place = path
        if isinstance(error.__cause__, json.JSONDecodeError):
            place += f", line {error.__cause__.lineno}"
        raise InputError(f"{place}: {error}.\nMend the file, or see --encoding.") from error
    keys = list(mapping)[:64]
    are_parts = len(keys) == 3 and all(map(triples.is_part, keys))
    if are_parts or {"name", "type"} <= set(keys):
        raise InputError(f"{path} has a list for each column ({console.listed(keys)}).\n{_ADVICE}")
    return mapping


def _pairs(path: str, mapping: dict[str, Any]) -> Iterator[list[bytes]]:
    for key, value in mapping.items():
        for item in _as_list(value):
            if not isinstance(item, str | None):
                raise InputError(f"{path} has more than names under the key {console.shorten(key)}.\n{_ADVICE}")
            yield [text.encode(errors="replace") for text in (key, item or "")]


def sniff(head: bytes) -> tuple[JsonObject, tuple[str, ...]] | None:
    """The syntax and its cells' names, if `head` is one object that is neither a record nor a wrapper of records."""
    start = head[: 1 << 16]
    if not re.match(rb'\s*\{\s*"', start):
        return None
    # The outline has no white space, and one quote for each string: {"a": ["b", "c"]} becomes {":[","]}.
    outline = re.sub(rb"\s+", b"", _STRING.sub(rb'"\2', start))
    has_records = re.search(rb"\}\{|\[[\[{]", outline) or re.search(rb"\}\s*\n\s*\{", head)
    if has_records or not outline.startswith(b'{":'):
        return None
    if outline.startswith(b'{":['):
        return JsonObject(), ("type", "name")
    keys = [key.decode(errors="replace") for key, colon in _STRING.findall(start) if colon][:3]
    has_column_names = any(columns.is_known(key) or triples.is_part(key) for key in keys)
    names_a_thing = outline.startswith(b'{":"') and any(map(columns.is_thing, keys))
    if (has_column_names or names_a_thing) and outline.count(b":") <= 64:  # It is one record.
        return None
    return JsonObject(), ()


def are_lists(table: Table) -> bool:
    return isinstance(table.syntax, JsonObject) and bool(table.names)


def lists_reader(table: Table, settings: GraphSettings) -> wide.Wide:
    if settings.kg_columns or not are_lists(table):
        return wide.reader(table, settings)
    key_count = len({record.cells[0] for record in table.sample})
    if key_count > max(50, len(table.sample) / 10):
        console.warn(
            f"{table.path}: its {key_count:,} or more keys are read as types.\n"
            "If each is a name with a list of its synonyms, add: --kg-columns name,alias"
        )
    return wide.Wide(2, (1,), others=(Column(0, "type", separator="none"),))


@dataclass(frozen=True)
class Patterns(wide.Wide):
    def describe(self) -> str:
        return "a name for each phrase that a pattern spells out, with its label as the type"

    def entries(self, rows: Iterator[list[str]], dropped: Counter[str]) -> Iterator[list[str]]:
        at = self.columns[0]
        for row in rows:
            pattern = row[at] if at < len(row) else ""
            phrases = _phrases(pattern)
            dropped["pattern_without_words"] += not phrases
            for phrase in phrases:
                yield [*row[:at], phrase, *row[at + 1 :]]


def are_patterns(table: Table) -> bool:
    return {"label", "pattern"} <= set(map(plain_name, top_row(table).cells))


def patterns_reader(table: Table, settings: GraphSettings) -> Patterns:
    header = top_row(table)
    keys = list(map(plain_name, header.cells))
    others = [Column(keys.index("label"), "type", separator="none")]
    if "id" in keys:
        others.append(Column(keys.index("id"), "id", Role.ID, "none"))
    return Patterns(len(keys), (keys.index("pattern"),), header.line, others=tuple(others))


def _phrases(pattern: str) -> list[str]:
    """Every phrase that a pattern spells out, or none if there are too many."""
    tokens = values.parse(pattern)
    if not isinstance(tokens, list):
        return [pattern]
    choices = list(map(_words, tokens))
    if math.prod(map(len, choices)) > _MOST_PHRASES:
        return []
    phrases = []
    for words in itertools.product(*choices):
        phrase, _ = values.join([word for word in words if word])
        if phrase:
            phrase = _SPACE_AT_PUNCTUATION.sub("", phrase)
            phrases.append(phrase.encode(errors="replace").decode())
    return phrases


def _words(token: Any) -> list[str]:
    """What a token can be, with "" if it is optional. One that is known only by a shape or a regex has no word."""
    if isinstance(token, str):
        return [token]
    if not isinstance(token, dict):
        return []
    token = {key.lower(): value for key, value in token.items()}
    if token.get("op") == "!":
        return []
    spelling = next((token[key] for key in _WORD_KEYS if key in token), None)
    if isinstance(spelling, dict):  # It is a set of words, or a fuzzy word, which matches at least itself.
        spelling = next((value for key, value in spelling.items() if re.fullmatch(r"(?i)in|fuzzy\d?", key)), None)
    words = [word for word in _as_list(spelling) if isinstance(word, str)]
    if token.get("op") in ("?", "*"):
        words.append("")
    return words


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
