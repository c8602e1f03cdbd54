"""A text as a search reads it: its terms, with the graph's entries among them, and its aliases spelt as their names."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kg.entries.entries import Entries, Entry
from kg.entries.wording import family_of, with_digits
from kg.filters import names_of
from kg.linking import MentionFinder
from kg.store import Store
from kg.text import decode
from pipeline.bm25 import terms_of

# No word has these, so they keep an entry's term, and that of its family, apart from words.
_ENTRY = "="
_FAMILY = "~"
_TEXTS_AT_ONCE = 4096
_SPACE_BESIDE_HAN = re.compile("(?<=[\u3400-\u9fff]) | (?=[\u3400-\u9fff])")


class Reading(NamedTuple):
    """`families` has, for the term of each family of numbered names, the terms of those that the text names."""

    text: str
    terms: list[str]
    families: dict[str, list[str]]


class _Named(NamedTuple):
    start: int
    end: int
    name: int
    entries: list[Entry]


class TextReader:
    """Threads may share one. With no store, a text is only its words."""

    def __init__(self, store: Store | None) -> None:
        self._graph = (MentionFinder(store), Entries(store)) if store else None

    def read(self, texts: Sequence[str]) -> Iterator[Reading]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = texts[start : start + _TEXTS_AT_ONCE]
            if not self._graph:
                yield from (Reading(text, terms_of(text), {}) for text in batch)
                continue
            # "Type II" is found in a graph that has "type 2".
            in_digits = [_SPACE_BESIDE_HAN.sub("", with_digits(text)) for text in batch]
            yield from map(_reading, batch, self._named(batch), self._named(in_digits))

    def _named(self, texts: Sequence[str]) -> list[list[_Named]]:
        assert self._graph
        finder, entries = self._graph
        batch = decode(pa.array(texts, pa.string()))
        mentions = finder.link(batch)
        names = mentions.name.tolist()
        by_name = entries.by_name(set(names))
        bounds = np.searchsorted(mentions.start, batch.offsets)
        origins = np.repeat(batch.offsets[:-1], np.diff(bounds))
        places = zip((mentions.start - origins).tolist(), (mentions.end - origins).tolist(), names, strict=True)
        found = [_Named(start, end, name, by_name[name]) for start, end, name in places]
        return [found[low:high] for low, high in pairwise(bounds.tolist())]


def _reading(text: str, named: list[_Named], named_in_digits: list[_Named]) -> Reading:
    respelt = text
    for start, end, name, entries in reversed(named):
        if len(entries) == 1 and entries[0].own_name != name:
            respelt = respelt[:start] + _bare_name(entries[0]) + respelt[end:]
    terms = terms_of(respelt)
    if respelt != text:  # The other side may have the alias where it isn't found as one.
        terms += sorted(set(terms_of(text)) - set(terms))

    families: dict[str, list[str]] = {}
    entries = [entry for mention in named for entry in mention.entries]
    entries += [entry for mention in named_in_digits for entry in mention.entries if family_of(entry.name)]
    for subject in dict.fromkeys(entry.name for entry in entries):
        terms.append(_ENTRY + subject)
        family = family_of(subject)
        if family:
            families.setdefault(_FAMILY + family, []).append(_ENTRY + subject)
    return Reading(respelt, terms + list(families), families)


def _bare_name(entry: Entry) -> str:
    if not entry.has_sense:
        return entry.name
    return names_of(pa.array([entry.name]))[0].as_py()
