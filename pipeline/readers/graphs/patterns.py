"""spaCy's EntityRuler patterns: a label, a phrase or a list of tokens, and maybe an id."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pipeline.readers.datasets import values
from pipeline.readers.graphs import wide
from pipeline.readers.graphs.columns import Column
from pipeline.readers.graphs.reader import Role
from pipeline.readers.headers import plain_name, top_row
from pipeline.readers.tables import Table
from pipeline.settings import GraphSettings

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


def fits(table: Table) -> bool:
    return {"label", "pattern"} <= set(map(plain_name, top_row(table).cells))


def reader(table: Table, settings: GraphSettings) -> Patterns:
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
