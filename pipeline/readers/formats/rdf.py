"""RDF and ConceptNet's dump: graphs that write their names as IRIs.

A record's cells are `NAMES`: subject, predicate, object, and the languages of subject and object ("" for none). RDF
adds `KEYS`, by which each term's label is found: its IRI, or "" for a literal.

Checks of Turtle and RDF/XML, made on each block before the parser sees it.

pyoxigraph accepts XML that is cut short, expands entities without bound, is quadratic in the depth of XML, and
overflows its stack on nested triple terms. expat can't stand guard instead: it refuses element names that XML 1.0's
fifth edition allows and pyoxigraph reads, such as those with full-width brackets.
"""

import io
import re
import urllib.parse
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyoxigraph
from pyoxigraph import Quad

from kg.errors import InputError
from pipeline.readers.formats import syntax
from pipeline.readers.formats.encodings import TextFile
from pipeline.readers.formats.parquet_xlsx import Sheet
from pipeline.readers.formats.syntax import CELLS, ParsedRows, Syntax, UnreadableError, mask, split_lines, with_cells
from pipeline.support import console

DEPTH = 4096  # Protégé takes two levels for each item of a list of values.
ENTITY_BYTES = 4096
TAG_BYTES = 128 << 10
GROWTH = 200  # Of the triples, with their IRIs spelt out, over the file.
TERMS_TOO_DEEP = f"triples in << >> are nested deeper than the limit of {syntax.NESTING} levels"
_TOO_DEEP = f"it is nested deeper than the limit of {DEPTH:,} levels"
_TOO_LONG = f"a text is longer than the limit of {syntax.RECORD_BYTES >> 20} MB, or a quote isn't closed"

# Each token also matches where the data ends inside it.
_STRINGS = (rf"{q * 3}(?:[^{q}\\]++|\\.?|{q}(?!{q * 2}))*+(?:{q * 3})?|{q}(?:[^{q}\\]++|\\.?)*+{q}?" for q in "\"'")
_TURTLE_TOKEN = re.compile("|".join([*_STRINGS, r"<<|>>?|<[^>]*+>?|[][(){}]|#[^\r\n]*+|\\.?"]).encode(), re.DOTALL)
_XML_TOKEN = re.compile(
    rb"""[^<]++|<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:]]>|\Z)|<\?.*?(?:\?>|\Z)|<!(?:[^<>"]++|"[^"<]*+"?)*+>?"""
    rb"""|<(?:[^>"']++|"[^"]*+"?|'[^']*+'?)*+>?""",
    re.DOTALL,
)
_ENTITY = re.compile(rb'<!ENTITY[\s%]*+([^\s<]++)\s++"([^"<]*+)')
_REFERENCE = re.compile(rb"&([^&;]++);")


class Guard:
    """Raises `UnreadableError`, with `line` set to the place."""

    token: re.Pattern[bytes]

    def __init__(self) -> None:
        self.line, self.size = 1, 0

    def checked(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        unfinished = b""
        for block in blocks:
            unfinished = self._scan(unfinished + block)
            self.size += len(block)
            yield block
        self.finish(unfinished)

    def bounded(self, quads: Iterable[Quad]) -> Iterator[Quad]:
        """A long prefix or subject is written once, and copied into every triple."""
        size = 0
        for quad in quads:
            if (size := size + len(str(quad))) > GROWTH * self.size + syntax.RECORD_BYTES:
                raise UnreadableError(f"its triples so far pass the limit of {GROWTH} times its size")
            yield quad

    def _scan(self, data: bytes) -> bytes:
        """Returns the last token, if the next block may continue it."""
        start = len(data)
        try:
            for match in self.token.finditer(data):
                start, end = match.span()
                if end - start > syntax.RECORD_BYTES:
                    raise UnreadableError(_TOO_LONG)
                if end == len(data):
                    return match[0]
                self.check(match[0])
            start = len(data)
            return b""
        finally:
            self.line += data.count(b"\n", 0, start)

    def check(self, token: bytes) -> None:
        raise NotImplementedError

    def finish(self, last_token: bytes) -> None:
        """The parser itself notices Turtle that ends within a statement."""


class TurtleGuard(Guard):
    token, _brackets, _terms = _TURTLE_TOKEN, 0, 0

    def check(self, token: bytes) -> None:
        if len(token) <= 2:
            self._brackets += (token in b"[({") - (token in b"])}")
            self._terms += (token == b"<<") - (token == b">>")
            if self._brackets > DEPTH or self._terms > syntax.NESTING:
                raise UnreadableError(_TOO_DEEP if self._brackets > DEPTH else TERMS_TOO_DEEP)
        elif len(token) > TAG_BYTES and token.startswith(b"<"):
            raise UnreadableError(f"an IRI is longer than the limit of {TAG_BYTES >> 10} kB")


class XmlGuard(Guard):
    token = _XML_TOKEN

    def __init__(self) -> None:
        super().__init__()
        self._entities: dict[bytes, int] = {}  # Each one's bytes, once expanded.
        self._open = [0]  # For each open tag, its bytes together with those of the tags around it.
        self._is_whole = False

    def check(self, token: bytes) -> None:
        if token.startswith((b"<!", b"<?")):
            for name, value in _ENTITY.findall(token):  # The parser takes those in comments too.
                self._entities[name] = self._expanded(value)
                if self._entities[name] > ENTITY_BYTES:
                    raise UnreadableError(f"an XML entity expands beyond the limit of {ENTITY_BYTES:,} bytes")
        elif token.startswith(b"</"):
            if len(self._open) > 1:
                self._open.pop()
            self._is_whole = len(self._open) == 1
        elif token.startswith(b"<"):
            if (size := self._open[-1] + self._expanded(token)) > TAG_BYTES:
                raise UnreadableError(f"a tag and those around it are longer than the limit of {TAG_BYTES >> 10} kB")
            if not token.endswith(b"/>"):
                self._open.append(size)
            if len(self._open) > DEPTH + 1:
                raise UnreadableError(_TOO_DEEP)
            self._is_whole = len(self._open) == 1
        elif self._expanded(token) > syntax.RECORD_BYTES:
            raise UnreadableError(_TOO_LONG)

    def finish(self, last_token: bytes) -> None:
        if last_token.endswith(b">"):
            self.check(last_token)
        if not self._is_whole:
            raise UnreadableError("it is cut off before its last closing tag")

    def _expanded(self, text: bytes) -> int:
        if not self._entities or b"&" not in text:
            return len(text)
        return len(text) + sum(self._entities.get(name, 0) for name in _REFERENCE.findall(text))


NAMES = ("subject", "predicate", "object", "subject language", "object language")
KEYS = ("subject key", "predicate key", "object key")
# In place of a language, for what has no name or is no fact.
BLANK_NODE, LINK, SCHEMA, LABEL_NODE = "_", "url", "owl", "skos-xl"
LABEL = "label"  # The key of every predicate that names its subject.
_LABELS = ("rdf-schema#label", "/skos/core#prefLabel", "//schema.org/name", "/skos-xl#literalForm")
# In SKOS-XL a label is a node of its own, which these predicates lead to.
XL_LABEL, XL_NAME = "/skos-xl#(pref|alt|hidden)Label$", "/skos-xl#prefLabel"
DEPRECATED = "owl#deprecated"
NO_ENTITIES = "(owl#[A-Za-z]*|rdf-syntax-ns#)Property|owl#Ontology|/skos/core#ConceptScheme"  # As a subject's type.
_VOCABULARIES = ("http://www.w3.org/2002/07/owl#", "http://www.w3.org/2000/01/rdf-schema#")
_OF_SCHEMAS = ("rdf-schema#domain", "rdf-schema#range")
_WHOLE_NAME = re.compile(r"[^#]*?/(?:resource|wiki|page|entity)/(?![a-z_-]+/)([^#]+)")


@dataclass(frozen=True)
class NTriples(Syntax):
    only_labels: bool = False  # And the statements that a subject is obsolete, or no entity.

    def describe(self) -> str:
        return "N-Triples"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        lines = split_lines(data, source, first_line)
        if self.only_labels:
            wanted = [*_LABELS, XL_NAME, DEPRECATED, NO_ENTITIES]
            lines = lines.only(mask(pc.match_substring_regex(lines.raw, "|".join(wanted))))
        lines = lines.only(~mask(pc.match_substring_regex(lines.raw, r"^\s*#")))
        return with_cells(lines, [_triple(line) for line in lines.raw.view(pa.string()).to_pylist()])


@dataclass(frozen=True)
class Document(Sheet):
    """Turtle or RDF/XML, as `name` says. They can't be cut as bytes, and a record's line is its triple's number."""

    def describe(self) -> str:
        return self.name or ""

    def batches(self, path: str, text: TextFile | None) -> Iterator[pa.RecordBatch]:
        assert text
        is_turtle = self.name == "Turtle"
        kind = pyoxigraph.RdfFormat.TRIG if is_turtle else pyoxigraph.RdfFormat.RDF_XML
        guard = TurtleGuard() if is_turtle else XmlGuard()
        try:
            file = _Utf8(guard.checked(text.blocks(1 << 20)))
            parser = pyoxigraph.parse(file, kind, base_iri="file:///", lenient=True)  # type: ignore[arg-type]
            quads = guard.bounded(parser)
            for first in count(1, 1024):
                if not (batch := list(islice(quads, 1024))):
                    return
                prefixes = frozenset(parser.prefixes.values())
                cells = pa.array([_cells(quad, prefixes) for quad in batch], CELLS)
                yield pa.record_batch({"line": range(first, first + len(batch)), "cells": cells})
        except UnreadableError as error:
            raise InputError(
                f"{path}, line {guard.line}: {error}.\nMend the file, or copy or save it again."
            ) from error
        except (SyntaxError, UnicodeError) as error:
            cause = console.shorten(str(error), 200)
            raise InputError(f"{path} is not valid {self.name}: {cause}\nMend it, or save it again.") from error


class _Utf8(io.RawIOBase):
    """A text file's content, without a BOM or an XML declaration, which may name the encoding that it had."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._block = io.BytesIO(re.sub(rb"^(\xef\xbb\xbf)?(\s*<\?xml.*?\?>)?", b"", next(self._blocks, b"")))

    def read(self, size: int = -1) -> bytes:
        if not (data := self._block.read(size)):
            self._block = io.BytesIO(next(filter(None, self._blocks), b""))
        return data or self._block.read(size)


@dataclass(frozen=True)
class ConceptNet(Syntax):
    def describe(self) -> str:
        return "ConceptNet"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        lines = split_lines(data, source, first_line)
        return with_cells(lines, [_assertion(line) for line in lines.raw.view(pa.string()).to_pylist()])


def sniff(head: bytes) -> tuple[Syntax, tuple[str, ...]] | None:
    lines = [line for line in head[: 1 << 16].decode(errors="replace").split("\n") if line.strip()[:1] not in "#"][:50]
    if re.match(rb"(?s)\s*<(\?xml|!DOCTYPE|!--|rdf:RDF)", head) and b"rdf:RDF" in head[:4096] and b"<rdf:RDF" in head:
        return Document("RDF/XML"), NAMES + KEYS
    if lines and re.match(r"(?i)\s*@?(prefix\s+\S*:\s*|base\s+)<", lines[0]):
        return Document("Turtle"), NAMES + KEYS
    if 2 * sum(line.startswith("/a/[/r/") for line in lines) >= len(lines) > 0:
        return ConceptNet(), NAMES
    if 2 * sum("> <<(" in line or isinstance(_triple(line), list) for line in lines) >= len(lines) > 0:
        return NTriples(), NAMES + KEYS
    return (Document("Turtle"), NAMES + KEYS) if lines and re.match(r"<\w+://\S+>\s.*;\s*$", lines[0]) else None


def _triple(line: str) -> list[str] | UnreadableError:
    """A line at a time, so that a bad one is named. The fourth term of N-Quads is ignored."""
    if line.count("<<") > syntax.NESTING:
        return UnreadableError(TERMS_TOO_DEEP)
    try:
        (quad,) = pyoxigraph.parse(line, pyoxigraph.RdfFormat.N_QUADS, lenient=True)
    except (SyntaxError, ValueError):
        return UnreadableError("not an N-Triples statement")
    return _cells(quad, ())


def _cells(quad: Any, prefixes: Container[str]) -> list[str]:
    subject, subject_language, subject_key = _term(quad.subject, prefixes)
    predicate, _, predicate_key = _term(quad.predicate, prefixes)
    object_, language, object_key = _term(quad.object, prefixes)
    if predicate_key.endswith("/skos-xl#literalForm"):
        subject_language, subject_key = LABEL_NODE, _node_key(quad.subject)
    elif re.search(XL_LABEL, predicate_key):
        language, object_key = "", _node_key(quad.object)
    if object_key.startswith(_VOCABULARIES) or predicate_key.endswith(_OF_SCHEMAS):
        language = SCHEMA
    elif not object_key and predicate_key.endswith(_LABELS):
        predicate_key = LABEL
    return [subject, predicate, object_, subject_language, language, subject_key, predicate_key, object_key]


def _node_key(term: Any) -> str:
    """Unlike elsewhere, a blank node has a key of its own."""
    return f"_:{term.value}" if isinstance(term, pyoxigraph.BlankNode) else str(term.value)


def _term(term: object, prefixes: Container[str]) -> tuple[str, str, str]:
    """Its name, language and key. An IRI's name is its last segment, or all after `resource/` or a prefix: `AC/DC`."""
    if isinstance(term, pyoxigraph.Literal):
        return term.value, term.language or "", ""
    if not isinstance(term, pyoxigraph.NamedNode):
        return "_:", BLANK_NODE, "_:"
    key = term.value
    iri = key.rstrip("/#")
    name = iri.rpartition("#" if "#" in iri else "/")[2]
    if whole := _WHOLE_NAME.fullmatch(iri):
        name = whole[1]
    elif prefixes and iri.removesuffix(name) not in prefixes:
        starts = (iri.rsplit("/", segments)[0] + "/" for segments in range(2, 6))
        if prefix := next((start for start in starts if start in prefixes), ""):
            name = rest if re.fullmatch(r"[^a-z#][^#]*", rest := iri.removeprefix(prefix)) else name
    return urllib.parse.unquote(name), "", key


def _assertion(line: str) -> list[str] | UnreadableError:
    cells = line.rstrip("\r\n").split("\t", 4)
    if len(cells) < 4 or not cells[1].startswith("/r/"):
        return UnreadableError("not a ConceptNet assertion")
    (subject_language, subject), (object_language, object_) = _concept(cells[2]), _concept(cells[3])
    return [subject, cells[1].rpartition("/")[2], object_, subject_language, object_language]


def _concept(uri: str) -> tuple[str, str]:
    """`/c/en/hard_questions/n` is in `en`, and reads "hard questions"."""
    parts = uri.split("/", 4)
    return (parts[2], parts[3].replace("_", " ")) if uri.startswith("/c/") and len(parts) > 3 else (LINK, uri)
