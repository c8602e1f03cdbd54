"""OBO, the text format of ontologies such as HPO, DOID and ChEBI."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from kg.predicates import plain
from pipeline.readers.formats.syntax import ParsedRows, Syntax, mask, split_lines
from pipeline.readers.graphs import names
from pipeline.readers.graphs.reader import EntityReader, Read, Role, Statement
from pipeline.readers.tables import Chunk, Table
from pipeline.settings import GraphSettings

_START = re.compile(rb"(?:\s*![^\n]*\n)*\s*(?:format-version:|(?:[\w-]+:[^\n]*\n\s*)*\[(?:Term|Typedef)\]\s*[\n!])")
_LINE = r"^\s*(?:\[\w+\]\s*(?:$|!)|!|[\w-]+:)"
_QUOTED = re.compile(r'"((?:[^"\\]++|\\.)*+)"\s*(\w*)\s*(\w*)')
_BEFORE_COMMENT = re.compile(r'(?:\\.|"(?:[^"\\]|\\.)*+"|\s(?!!)|\S)*+')
_WITHDRAWN = ("obsolete_synonym", "deprecated", "exclude")  # Types of synonym.
_MODIFIERS = re.compile(r'\s\{[\w:/.#-]+=(?:[^"{}]++|"(?:[^"\\]|\\.)*+")*+\}\s*$')

Stanza = dict[str, list[str]]  # Each tag's values. The kind of stanza, such as `[Term]`, is a tag without any.


@dataclass(frozen=True)
class Stanzas(Syntax):
    """A record is a line, and a piece holds whole stanzas."""

    def describe(self) -> str:
        return "stanzas"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        lines = split_lines(data, source, first_line)
        lines = lines.reject(~mask(pc.match_substring_regex(lines.raw, _LINE)), "not a tag and a value")
        texts = pc.utf8_trim_whitespace(lines.raw.view(pa.string()))
        return replace(lines, columns=[pc.split_pattern(texts, ":", max_splits=1)])

    def boundary(self, data: bytes) -> int:
        return data.rfind(b"\n[") + 1


@dataclass(frozen=True)
class Obo(EntityReader):
    namespace: str = ""  # Of the terms that name none.
    scopes: tuple[str, ...] = ()  # Of the synonyms that are aliases.

    def describe(self) -> str:
        return f"terms with their ids, definitions, relations and {', '.join(self.scopes).lower()} synonyms"

    def read(self, records: ParsedRows, tables: names.NameTables | None = None) -> Read:
        read = super().read(records, tables)
        unnamed = names.are_codes(read.triples["predicate"].combine_chunks())
        read.dropped["unnamed_id"] += int(unnamed.sum())
        return read._replace(triples=read.triples.filter(~unnamed))

    def entities(self, records: ParsedRows, dropped: Counter[str]) -> Iterator[list[Statement]]:
        for stanza in _stanzas(records):
            if _is_obsolete(stanza) or "name" not in stanza or "[Typedef]" in stanza:
                dropped["obsolete" if _is_obsolete(stanza) else "schema" if "name" in stanza else "unnamed_id"] += 1
            else:
                yield list(self._statements(stanza, dropped))

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        tables = []
        for chunk in chunks:
            named = [stanza for stanza in _stanzas(chunk.records()) if "name" in stanza and not _is_obsolete(stanza)]
            pairs = [
                (_text(key), _text(stanza["name"][0]))
                for stanza in named
                for key in (*stanza.get("id", ()), *stanza.get("alt_id", ()))
            ]
            tables.append(names.pairs(*(pa.array([pair[at] for pair in pairs], pa.string()) for at in (0, 1))))
        return tables

    def _statements(self, stanza: Stanza, dropped: Counter[str]) -> Iterator[Statement]:
        name = _text(stanza.pop("name")[0])
        namespace = _text(stanza.pop("namespace", [self.namespace])[0])
        for tag, value in ((tag, value) for tag, values in stanza.items() for value in values):
            quoted = _QUOTED.match(value)
            if tag in ("id", "alt_id"):
                yield name, tag, _text(value), Role.ID
            elif tag == "def" and quoted:
                yield name, "definition", _unescaped(quoted[1]), Role.VALUE
            elif tag.endswith("synonym") and quoted:  # Version 1.0 has the scope in the tag: exact_synonym.
                scope = tag.removesuffix("synonym").strip("_").upper() or quoted[2] or "RELATED"
                if scope in self.scopes and quoted[3].lower() not in _WITHDRAWN:
                    yield name, tag, _unescaped(quoted[1]), Role.ALIAS
                else:
                    dropped["inexact_synonym"] += 1
            elif tag in ("is_a", "instance_of"):
                yield name, tag, _text(value), Role.REFERENCE
            elif tag == "relationship" and len(words := _text(value).split()) == 2:
                yield name, words[0], words[1], Role.REFERENCE
            else:
                dropped["metadata"] += 1
        if namespace:
            yield name, "type", namespace, Role.VALUE


def sniff(head: bytes) -> tuple[Stanzas, tuple[str, ...]] | None:
    return (Stanzas(), ("tag", "value")) if _START.match(head[: 1 << 16]) else None


def reader(table: Table, settings: GraphSettings) -> Obo:
    default = re.search(rb"(?m)^default-namespace:(.*)", table.head)
    wanted = set(map(plain, settings.alias_predicates))
    scopes = [scope for scope in ("RELATED", "BROAD", "NARROW") if plain(f"has{scope}Synonym") in wanted]
    return Obo(2, (), namespace=default[1].decode(errors="replace") if default else "", scopes=("EXACT", *scopes))


def _stanzas(records: ParsedRows) -> list[Stanza]:
    """Without the lines above the first, which are about the ontology itself."""
    stanzas: list[Stanza] = []
    for tag, *value in records.columns[0].to_pylist():
        if tag.startswith("["):
            stanzas.append({_text(tag): []})
        elif stanzas and not tag.startswith("!"):
            stanzas[-1].setdefault(tag, []).append(value[0].strip())
    return stanzas


def _is_obsolete(stanza: Stanza) -> bool:
    return any(value.startswith("true") for value in stanza.get("is_obsolete", ()))


def _text(value: str) -> str:
    """Without a comment, trailing modifiers and escapes."""
    return _unescaped(_MODIFIERS.sub("", _BEFORE_COMMENT.findall(value)[0])).strip()


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: " " if match[1] in "nWt" else match[1], text)
