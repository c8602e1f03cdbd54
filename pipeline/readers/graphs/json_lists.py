"""A JSON object that maps each type to a list of names, or each name to its type.

spaCy's EntityRuler patterns: a label, a phrase or a list of tokens, and maybe an id.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import pyarrow as pa

from kg.errors import InputError
from pipeline.readers.datasets import values
from pipeline.readers.formats import json_records
from pipeline.readers.formats.encodings import TextFile
from pipeline.readers.formats.parquet_xlsx import Sheet
from pipeline.readers.formats.syntax import CELLS, UnreadableError
from pipeline.readers.graphs import columns, triples, wide
from pipeline.readers.graphs.columns import Column
from pipeline.readers.graphs.reader import Role
from pipeline.readers.headers import plain_name, top_row
from pipeline.readers.tables import Table
from pipeline.settings import GraphSettings
from pipeline.support import console

_MOST_BYTES = 256 << 20
_STRING = re.compile(rb'"((?:[^"\\]|\\.)*+)"\s*(:?)')
_ADVICE = 'Save it as JSON Lines, with a line such as {"name": "Zorvex", "type": "drug"} for each entity.'


@dataclass(frozen=True)
class JsonObject(Sheet):
    """A record is a key and its value, or one item of that. Its line is its number."""

    def describe(self) -> str:
        return "a JSON object"

    def batches(self, path: str, text: TextFile | None) -> Iterator[pa.RecordBatch]:
        assert text
        pairs = _pairs(path, b"".join(islice(text.blocks(1 << 20), (_MOST_BYTES >> 20) + 1)))
        for first in count(1, 1024):
            if not (batch := list(islice(pairs, 1024))):
                return
            yield pa.record_batch({"line": range(first, first + len(batch)), "cells": pa.array(batch, CELLS)})


def sniff(head: bytes) -> tuple[JsonObject, tuple[str, ...]] | None:
    """One object, which is neither a record of its own nor a wrapper around records."""
    if not re.match(rb'\s*\{\s*"', start := head[: 1 << 16]):
        return None
    outline = re.sub(rb"\s+", b"", _STRING.sub(rb'"\2', start))
    if re.search(rb"\}\{|\[[\[{]", outline) or re.search(rb"\}\s*\n\s*\{", head) or not outline.startswith(b'{":'):
        return None
    if outline.startswith(b'{":['):
        return JsonObject(), ("type", "name")
    keys = [key.decode(errors="replace") for key, colon in _STRING.findall(start) if colon][:3]
    is_record = any(columns.is_known(key) or triples.is_part(key) for key in keys)
    is_record = is_record or (outline.startswith(b'{":"') and any(map(columns.is_thing, keys)))
    return None if is_record and outline.count(b":") <= 64 else (JsonObject(), ())


def fits(table: Table) -> bool:
    return isinstance(table.syntax, JsonObject) and bool(table.names)


def reader(table: Table, settings: GraphSettings) -> wide.Wide:
    if settings.kg_columns or not fits(table):
        return wide.reader(table, settings)
    if (keys := len({record.cells[0] for record in table.sample})) > max(50, len(table.sample) / 10):
        console.warn(
            f"{table.path}: its {keys:,} or more keys are read as types.\n"
            "If each is a name with a list of its synonyms, add: --kg-columns name,alias"
        )
    return wide.Wide(2, (1,), others=(Column(0, "type", separator="none"),))


def _pairs(path: str, data: bytes) -> Iterator[list[bytes]]:
    if len(data) > _MOST_BYTES:
        raise InputError(f"{path} is one JSON object of more than the limit of {_MOST_BYTES >> 20} MB.\n{_ADVICE}")
    try:
        mapping = json_records.decode(data.decode("utf-8-sig"))
    except (UnreadableError, UnicodeError) as error:
        line = f", line {error.__cause__.lineno}" if hasattr(error.__cause__, "lineno") else ""  # type: ignore[union-attr]
        raise InputError(f"{path}{line}: {error}.\nMend the file, or see --encoding.") from error
    keys = list(mapping)[:64]
    if sum(map(triples.is_part, keys)) == len(keys) == 3 or {"name", "type"} <= set(keys):
        raise InputError(f"{path} has a list for each column ({console.listed(keys)}).\n{_ADVICE}")
    for key, value in mapping.items():
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, str | None):
                raise InputError(f"{path} has more than names under the key {console.shorten(key)}.\n{_ADVICE}")
            yield [text.encode(errors="replace") for text in (key, item or "")]


_WORD_KEYS = ("orth", "text", "lower", "norm", "lemma")
_MOST_NAMES = 4096  # That one pattern stands for.
_TIGHT = re.compile(r" (?=[-/,.)]( |$)|['’]s\b)|(?<=[-/(]) ")


@dataclass(frozen=True)
class Patterns(wide.Wide):
    def describe(self) -> str:
        return "a name for each phrase that a pattern spells out, with its label as the type"

    def entries(self, rows: Iterator[list[str]], dropped: Counter[str]) -> Iterator[list[str]]:
        at = self.columns[0]
        for row in rows:
            phrases = _phrases("".join(row[at : at + 1]))
            dropped["pattern_without_words"] += not phrases
            yield from ([*row[:at], phrase, *row[at + 1 :]] for phrase in phrases)


def are_patterns(table: Table) -> bool:
    return {"label", "pattern"} <= set(map(plain_name, top_row(table).cells))


def patterns_reader(table: Table, settings: GraphSettings) -> Patterns:
    header = top_row(table)
    keys = list(map(plain_name, header.cells))
    others = [Column(keys.index("label"), "type", separator="none")]
    others += [Column(keys.index("id"), "id", Role.ID, "none")] if "id" in keys else []
    return Patterns(len(keys), (keys.index("pattern"),), header.line, others=tuple(others))


def _phrases(cell: str) -> list[str]:
    if not isinstance(tokens := values.parse(cell), list):
        return [cell]
    choices = list(map(_words, tokens))
    if math.prod(map(len, choices)) > _MOST_NAMES:
        return []
    phrases = (values.join(list(filter(None, words)))[0] for words in itertools.product(*choices))
    return [_TIGHT.sub("", phrase).encode(errors="replace").decode() for phrase in phrases if phrase]


def _words(token: Any) -> list[str]:
    """What a token can be, with "" if it is optional. One that is known only by a shape or a regex has no word."""
    if not isinstance(token, dict):
        return [token] if isinstance(token, str) else []
    token = {key.lower(): value for key, value in token.items()}
    word = next((token[key] for key in _WORD_KEYS if key in token), None)
    if isinstance(word, dict):  # A fuzzy word is at least itself.
        word = next((value for key, value in word.items() if re.fullmatch(r"(?i)in|fuzzy\d?", key)), None)
    words = [word for word in (word if isinstance(word, list) else [word]) if isinstance(word, str)]
    return [] if token.get("op") == "!" else [*words, *[""] * (token.get("op") in ("?", "*"))]
