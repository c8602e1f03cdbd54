"""OBO, the text format of ontologies such as HPO, DOID and ChEBI."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from kg.predicates import plain_predicate
from pipeline.readers.formats.syntax import ParsedRows, Syntax, mask, split_lines
from pipeline.readers.graphs import names
from pipeline.readers.graphs.reader import EntityReader, GraphRows, Role, Statement, string_columns
from pipeline.readers.tables import Chunk, Table
from pipeline.settings import GraphSettings

_START = re.compile(rb"(?:\s*![^\n]*\n)*\s*(?:format-version:|(?:[\w-]+:[^\n]*\n\s*)*\[(?:Term|Typedef)\]\s*[\n!])")
_LINE = r"^\s*(?:\[\w+\]\s*(?:$|!)|!|[\w-]+:)"
_QUOTED = re.compile(r'"(?P<text>(?:[^"\\]++|\\.)*+)"\s*(?P<scope>\w*)\s*(?P<type>\w*)')
_BEFORE_COMMENT = re.compile(r'(?:\\.|"(?:[^"\\]|\\.)*+"|\s(?!!)|\S)*+')
_WITHDRAWN = ("obsolete_synonym", "deprecated", "exclude")  # A synonym of one of these types is no alias.
_MODIFIERS = re.compile(r'\s\{[\w:/.#-]+=(?:[^"{}]++|"(?:[^"\\]|\\.)*+")*+\}\s*$')

_Stanza = dict[str, list[str]]  # Each tag's values. The kind of stanza, such as `[Term]`, is a tag without any.


@dataclass(frozen=True)
class Stanzas(Syntax):
    """A record is a line, and a piece holds whole stanzas."""

    def describe(self) -> str:
        return "stanzas"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        lines = split_lines(data, source, first_line)
        is_well_formed = mask(pc.match_substring_regex(lines.raw, _LINE))
        lines = lines.reject(~is_well_formed, "not a tag and a value")
        texts = pc.utf8_trim_whitespace(lines.raw.view(pa.string()))
        return replace(lines, columns=[pc.split_pattern(texts, ":", max_splits=1)])

    def boundary(self, data: bytes) -> int:
        return data.rfind(b"\n[") + 1


@dataclass(frozen=True)
class Obo(EntityReader):
    namespace: str = ""  # The type of the terms that name no namespace.
    scopes: tuple[str, ...] = ()  # A synonym of one of these scopes is an alias.

    def describe(self) -> str:
        return f"terms with their ids, definitions, relations and {', '.join(self.scopes).lower()} synonyms"

    def read(self, records: ParsedRows, tables: names.NameTables | None = None) -> GraphRows:
        rows = super().read(records, tables)
        unnamed = names.are_codes(rows.triples["predicate"].combine_chunks())
        rows.dropped["unnamed_id"] += int(unnamed.sum())
        return rows._replace(triples=rows.triples.filter(~unnamed))

    def entities(self, records: ParsedRows, dropped: Counter[str]) -> Iterator[list[Statement]]:
        for stanza in _stanzas(records):
            if _is_obsolete(stanza):
                dropped["obsolete"] += 1
            elif "name" not in stanza:
                dropped["unnamed_id"] += 1
            elif "[Typedef]" in stanza:
                dropped["schema"] += 1
            else:
                yield list(self._statements(stanza, dropped))

    def names_in(self, chunks: list[Chunk]) -> list[pa.Table]:
        tables = []
        for chunk in chunks:
            pairs = []
            for stanza in _stanzas(chunk.records()):
                if "name" in stanza and not _is_obsolete(stanza):
                    name = _text(stanza["name"][0])
                    keys = stanza.get("id", []) + stanza.get("alt_id", [])
                    pairs += [(_text(key), name) for key in keys]
            tables.append(names.pairs(*string_columns(pairs, 2)))
        return tables

    def _statements(self, stanza: _Stanza, dropped: Counter[str]) -> Iterator[Statement]:
        name = _text(stanza.pop("name")[0])
        namespace = _text(stanza.pop("namespace", [self.namespace])[0])
        for tag, values in stanza.items():
            for value in values:
                quoted = _QUOTED.match(value)
                if tag in ("id", "alt_id"):
                    yield name, tag, _text(value), Role.ID
                elif tag == "def" and quoted:
                    yield name, "definition", _unescaped(quoted["text"]), Role.VALUE
                elif tag.endswith("synonym") and quoted:
                    if self._is_alias(tag, quoted):
                        yield name, tag, _unescaped(quoted["text"]), Role.ALIAS
                    else:
                        dropped["inexact_synonym"] += 1
                elif tag in ("is_a", "instance_of"):
                    yield name, tag, _text(value), Role.REFERENCE
                elif tag == "relationship" and len(words := _text(value).split()) == 2:
                    predicate, target = words
                    yield name, predicate, target, Role.REFERENCE
                else:
                    dropped["metadata"] += 1
        if namespace:
            yield name, "type", namespace, Role.VALUE

    def _is_alias(self, tag: str, synonym: re.Match[str]) -> bool:
        scope_in_tag = tag.removesuffix("synonym").strip("_").upper()  # Version 1.0 writes `exact_synonym`.
        scope = scope_in_tag or synonym["scope"] or "RELATED"
        return scope in self.scopes and synonym["type"].lower() not in _WITHDRAWN


def sniff(head: bytes) -> tuple[Stanzas, tuple[str, ...]] | None:
    """The syntax and its cells' names, if `head` is OBO."""
    if _START.match(head[: 1 << 16]):
        return Stanzas(), ("tag", "value")
    return None


def fits(table: Table) -> bool:
    return isinstance(table.syntax, Stanzas)


def reader(table: Table, settings: GraphSettings) -> Obo:
    default = re.search(rb"(?m)^default-namespace:(.*)", table.head)
    namespace = default[1].decode(errors="replace") if default else ""
    wanted = set(map(plain_predicate, settings.alias_predicates))
    scopes = [scope for scope in ("RELATED", "BROAD", "NARROW") if plain_predicate(f"has{scope}Synonym") in wanted]
    return Obo(2, (), namespace=namespace, scopes=("EXACT", *scopes))


def _stanzas(records: ParsedRows) -> list[_Stanza]:
    """The records' stanzas, without the lines above the first, which are about the ontology itself."""
    stanzas: list[_Stanza] = []
    for tag, *value in records.columns[0].to_pylist():
        if tag.startswith("["):
            stanzas.append({_text(tag): []})
        elif stanzas and not tag.startswith("!"):
            stanzas[-1].setdefault(tag, []).append(value[0].strip())
    return stanzas


def _is_obsolete(stanza: _Stanza) -> bool:
    return any(value.startswith("true") for value in stanza.get("is_obsolete", ()))


def _text(value: str) -> str:
    """A value without its comment, its trailing modifiers and its escapes."""
    uncommented = _BEFORE_COMMENT.findall(value)[0]
    return _unescaped(_MODIFIERS.sub("", uncommented)).strip()


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: " " if match[1] in "nWt" else match[1], text)
