"""RDF and ConceptNet's dump: graphs that write their names as IRIs.

A record's cells are `NAMES`: subject, predicate, object, and the languages of subject and object ("" for none). RDF
adds `KEYS`, by which each term's label is found: its IRI, or "" for a literal.
"""

import io
import re
import urllib.parse
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyoxigraph

from kg.errors import InputError
from kg.support import console
from pipeline.readers.formats import limits, rdf_limits
from pipeline.readers.formats.encodings import TextFile
from pipeline.readers.formats.parquet_xlsx import Sheet
from pipeline.readers.formats.syntax import CELLS, ParsedRows, Syntax, UnreadableError, mask, split_lines, with_cells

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
        guard = rdf_limits.TurtleGuard() if is_turtle else rdf_limits.XmlGuard()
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
    if line.count("<<") > limits.NESTING:
        return UnreadableError(rdf_limits.TERMS_TOO_DEEP)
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
