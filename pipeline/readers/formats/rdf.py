"""RDF and ConceptNet's dump: graphs that write their names as IRIs.

A record's cells are `NAMES`: subject, predicate, object, and the languages of subject and object ("" for none). RDF
adds `KEYS`, by which each term's label is found: its IRI, or "" for a literal.
"""

import io
import re
import urllib.parse
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyoxigraph
from pyoxigraph import Quad

from kg.errors import InputError
from pipeline.readers.formats import syntax
from pipeline.readers.formats.encodings import TextFile
from pipeline.readers.formats.parquet_xlsx import Sheet, numbered_batches
from pipeline.readers.formats.syntax import ParsedRows, Syntax, UnreadableError, mask, split_lines, with_cells
from pipeline.support import console

NAMES = ("subject", "predicate", "object", "subject language", "object language")
KEYS = ("subject key", "predicate key", "object key")

# These stand in the place of a language, for a term that has no name or makes no fact.
BLANK_NODE = "_"
LINK = "url"
SCHEMA = "owl"
LABEL_NODE = "skos-xl"

LABEL = "label"  # The key of every predicate that names its subject.
_LABELS = ("rdf-schema#label", "/skos/core#prefLabel", "//schema.org/name", "/skos-xl#literalForm")
# In SKOS-XL a label is a node of its own, which these predicates lead to.
XL_LABEL = "/skos-xl#(pref|alt|hidden)Label$"
XL_NAME = "/skos-xl#prefLabel"
DEPRECATED = "owl#deprecated"
# A subject of one of these types is no entity.
NO_ENTITIES = "(owl#[A-Za-z]*|rdf-syntax-ns#)Property|owl#Ontology|/skos/core#ConceptScheme"
_ABOUT_LABELS = "|".join([*_LABELS, XL_NAME, DEPRECATED, NO_ENTITIES])
_VOCABULARIES = ("http://www.w3.org/2002/07/owl#", "http://www.w3.org/2000/01/rdf-schema#")
_SCHEMA_PREDICATES = ("rdf-schema#domain", "rdf-schema#range")
_WHOLE_NAME = re.compile(r"[^#]*?/(?:resource|wiki|page|entity)/(?![a-z_-]+/)([^#]+)")


@dataclass(frozen=True)
class NTriples(Syntax):
    """A statement on each line.

    `only_labels` keeps only the labels, and the statements that a subject is obsolete or is no entity.
    """

    only_labels: bool = False

    def describe(self) -> str:
        return "N-Triples"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        lines = split_lines(data, source, first_line)
        if self.only_labels:
            lines = lines.only(mask(pc.match_substring_regex(lines.raw, _ABOUT_LABELS)))
        is_comment = mask(pc.match_substring_regex(lines.raw, r"^\s*#"))
        lines = lines.only(~is_comment)
        texts = lines.raw.view(pa.string()).to_pylist()
        return with_cells(lines, [_statement_cells(text) for text in texts])


@dataclass(frozen=True)
class Document(Sheet):
    """Turtle or RDF/XML, as `name` says. They can't be cut as bytes, and a record's line is its triple's number."""

    def describe(self) -> str:
        return self.name or ""

    def batches(self, path: str, text: TextFile | None) -> Iterator[pa.RecordBatch]:
        assert text
        guard: _Guard
        if self.name == "Turtle":
            rdf_format = pyoxigraph.RdfFormat.TRIG
            guard = TurtleGuard()
        else:
            rdf_format = pyoxigraph.RdfFormat.RDF_XML
            guard = XmlGuard()
        try:
            blocks = guard.checked(text.blocks(1 << 20))
            file = _Utf8(blocks)
            parser = pyoxigraph.parse(file, rdf_format, base_iri="file:///", lenient=True)  # type: ignore[arg-type]

            def cells_of(quads: list[Quad]) -> list[list[str]]:
                prefixes = frozenset(parser.prefixes.values())  # Those that the file has declared so far.
                return [_quad_cells(quad, prefixes) for quad in quads]

            yield from numbered_batches(guard.bounded(parser), cells_of)
        except UnreadableError as error:
            raise InputError(
                f"{path}, line {guard.line}: {error}.\nMend the file, or copy or save it again."
            ) from error
        except (SyntaxError, UnicodeError) as error:
            cause = console.shorten(str(error), 200)
            raise InputError(f"{path} is not valid {self.name}: {cause}\nMend it, or save it again.") from error


@dataclass(frozen=True)
class ConceptNet(Syntax):
    def describe(self) -> str:
        return "ConceptNet"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        lines = split_lines(data, source, first_line)
        texts = lines.raw.view(pa.string()).to_pylist()
        return with_cells(lines, [_assertion_cells(text) for text in texts])


def sniff(head: bytes) -> tuple[Syntax, tuple[str, ...]] | None:
    """The syntax and its cells' names, if `head` is RDF or ConceptNet's dump."""
    is_xml = re.match(rb"(?s)\s*<(\?xml|!DOCTYPE|!--|rdf:RDF)", head)
    if is_xml and b"rdf:RDF" in head[:4096] and b"<rdf:RDF" in head:
        return Document("RDF/XML"), NAMES + KEYS
    lines = head[: 1 << 16].decode(errors="replace").split("\n")
    lines = [line for line in lines if line.strip() and not line.lstrip().startswith("#")][:50]
    if not lines:
        return None
    if re.match(r"(?i)\s*@?(prefix\s+\S*:\s*|base\s+)<", lines[0]):
        return Document("Turtle"), NAMES + KEYS
    assertions = sum(line.startswith("/a/[/r/") for line in lines)
    if 2 * assertions >= len(lines):
        return ConceptNet(), NAMES
    statements = sum("> <<(" in line or isinstance(_statement_cells(line), list) for line in lines)
    if 2 * statements >= len(lines):
        return NTriples(), NAMES + KEYS
    if re.match(r"<\w+://\S+>\s.*;\s*$", lines[0]):
        return Document("Turtle"), NAMES + KEYS
    return None


def _statement_cells(line: str) -> list[str] | UnreadableError:
    """Parse one line of N-Triples by itself, so that a bad one is named. The fourth term of N-Quads is ignored."""
    if line.count("<<") > syntax.NESTING:
        return UnreadableError(_TERMS_TOO_DEEP)
    try:
        (quad,) = pyoxigraph.parse(line, pyoxigraph.RdfFormat.N_QUADS, lenient=True)
    except (SyntaxError, ValueError):
        return UnreadableError("not an N-Triples statement")
    return _quad_cells(quad, ())


def _quad_cells(quad: Any, prefixes: Container[str]) -> list[str]:
    subject, subject_language, subject_key = _term(quad.subject, prefixes)
    predicate, _, predicate_key = _term(quad.predicate, prefixes)
    object_, object_language, object_key = _term(quad.object, prefixes)
    if predicate_key.endswith("/skos-xl#literalForm"):
        subject_language = LABEL_NODE
        subject_key = _label_node_key(quad.subject)
    elif re.search(XL_LABEL, predicate_key):
        object_language = ""
        object_key = _label_node_key(quad.object)
    if object_key.startswith(_VOCABULARIES) or predicate_key.endswith(_SCHEMA_PREDICATES):
        object_language = SCHEMA
    elif not object_key and predicate_key.endswith(_LABELS):
        predicate_key = LABEL
    return [subject, predicate, object_, subject_language, object_language, subject_key, predicate_key, object_key]


def _label_node_key(term: Any) -> str:
    """The key of a SKOS-XL label. Only here does a blank node have a key of its own."""
    if isinstance(term, pyoxigraph.BlankNode):
        return f"_:{term.value}"
    return str(term.value)


def _term(term: object, prefixes: Container[str]) -> tuple[str, str, str]:
    """A term's name, language and key.

    An IRI's name is its last segment. It is all that follows `resource/` or a declared prefix, as in `AC/DC`.
    """
    if isinstance(term, pyoxigraph.Literal):
        return term.value, term.language or "", ""
    if not isinstance(term, pyoxigraph.NamedNode):
        return "_:", BLANK_NODE, "_:"
    key = term.value
    iri = key.rstrip("/#")
    name = iri.rpartition("#" if "#" in iri else "/")[2]
    whole_name = _WHOLE_NAME.fullmatch(iri)
    if whole_name:
        name = whole_name[1]
    elif prefixes and iri.removesuffix(name) not in prefixes:
        name = _name_after_prefix(iri, prefixes) or name
    return urllib.parse.unquote(name), "", key


def _name_after_prefix(iri: str, prefixes: Container[str]) -> str | None:
    """The segments after the nearest declared prefix, unless they start in lower case, as a folder's name does."""
    for segments in range(2, 6):
        prefix = iri.rsplit("/", segments)[0] + "/"
        if prefix in prefixes:
            rest = iri.removeprefix(prefix)
            return rest if re.fullmatch(r"[^a-z#][^#]*", rest) else None
    return None


def _assertion_cells(line: str) -> list[str] | UnreadableError:
    cells = line.rstrip("\r\n").split("\t", 4)
    if len(cells) < 4 or not cells[1].startswith("/r/"):
        return UnreadableError("not a ConceptNet assertion")
    predicate = cells[1].rpartition("/")[2]
    subject_language, subject = _concept(cells[2])
    object_language, object_ = _concept(cells[3])
    return [subject, predicate, object_, subject_language, object_language]


def _concept(uri: str) -> tuple[str, str]:
    """A concept's language and name: `/c/en/hard_questions/n` is in `en`, and reads "hard questions"."""
    parts = uri.split("/", 4)
    if uri.startswith("/c/") and len(parts) > 3:
        return parts[2], parts[3].replace("_", " ")
    return LINK, uri


class _Utf8(io.RawIOBase):
    """A text file's content, without a BOM or an XML declaration, which may name the encoding that it had."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        first_block = next(blocks, b"")
        self._block = io.BytesIO(re.sub(rb"^(\xef\xbb\xbf)?(\s*<\?xml.*?\?>)?", b"", first_block))

    def read(self, size: int = -1) -> bytes:
        data = self._block.read(size)
        if data:
            return data
        next_block = next((block for block in self._blocks if block), b"")
        self._block = io.BytesIO(next_block)
        return self._block.read(size)


# The limits that the guards below hold Turtle and RDF/XML to.
_DEPTH = 4096  # Protégé takes two levels for each item of a list of values.
_ENTITY_BYTES = 4096
_TAG_BYTES = 128 << 10
_GROWTH = 200  # The triples, with their IRIs spelt out, may be so many times the size of the file.
_TERMS_TOO_DEEP = f"triples in << >> are nested deeper than the limit of {syntax.NESTING} levels"
_TOO_DEEP = f"it is nested deeper than the limit of {_DEPTH:,} levels"
_TOO_LONG = f"a text is longer than the limit of {syntax.RECORD_BYTES >> 20} MB, or a quote isn't closed"

# Each token also matches where the data ends inside it.
_TURTLE_TOKEN = re.compile(
    rb'"""(?:[^"\\]++|\\.?|"(?!""))*+(?:""")?|"(?:[^"\\]++|\\.?)*+"?'
    rb"|'''(?:[^'\\]++|\\.?|'(?!''))*+(?:''')?|'(?:[^'\\]++|\\.?)*+'?"
    rb"|<<|>>?|<[^>]*+>?|[][(){}]|#[^\r\n]*+|\\.?",
    re.DOTALL,
)
_XML_TOKEN = re.compile(
    rb"""[^<]++|<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:]]>|\Z)|<\?.*?(?:\?>|\Z)|<!(?:[^<>"]++|"[^"<]*+"?)*+>?"""
    rb"""|<(?:[^>"']++|"[^"]*+"?|'[^']*+'?)*+>?""",
    re.DOTALL,
)
_XML_ENTITY = re.compile(rb'<!ENTITY[\s%]*+([^\s<]++)\s++"([^"<]*+)')
_XML_REFERENCE = re.compile(rb"&([^&;]++);")


class _Guard:
    """Checks each block before the parser sees it. A fault raises `UnreadableError`, with `line` set to its place.

    pyoxigraph accepts XML that is cut short, expands entities without bound, is quadratic in the depth of XML, and
    overflows its stack on nested triple terms. expat can't stand guard instead: it refuses element names that XML 1.0's
    fifth edition allows and pyoxigraph reads, such as those with full-width brackets.
    """

    token: re.Pattern[bytes]

    def __init__(self) -> None:
        self.line = 1
        self._bytes_read = 0

    def checked(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        unfinished = b""
        for block in blocks:
            unfinished = self._scan(unfinished + block)
            self._bytes_read += len(block)
            yield block
        self.finish(unfinished)

    def bounded(self, quads: Iterable[Quad]) -> Iterator[Quad]:
        """The quads, unless they outgrow the file. A long prefix or subject is written once, and copied into each."""
        size = 0
        for quad in quads:
            size += len(str(quad))
            if size > _GROWTH * self._bytes_read + syntax.RECORD_BYTES:
                raise UnreadableError(f"its triples so far pass the limit of {_GROWTH} times its size")
            yield quad

    def check(self, token: bytes) -> None:
        raise NotImplementedError

    def finish(self, last_token: bytes) -> None:
        """Check the file's end. The parser itself notices Turtle that ends within a statement."""

    def _scan(self, data: bytes) -> bytes:
        """Check the tokens in `data`, and return the last one instead if the next block may continue it."""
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


class TurtleGuard(_Guard):
    token = _TURTLE_TOKEN

    def __init__(self) -> None:
        super().__init__()
        self._open_brackets = 0
        self._open_terms = 0

    def check(self, token: bytes) -> None:
        if len(token) <= 2:
            self._open_brackets += (token in b"[({") - (token in b"])}")
            self._open_terms += (token == b"<<") - (token == b">>")
            if self._open_brackets > _DEPTH:
                raise UnreadableError(_TOO_DEEP)
            if self._open_terms > syntax.NESTING:
                raise UnreadableError(_TERMS_TOO_DEEP)
        elif len(token) > _TAG_BYTES and token.startswith(b"<"):
            raise UnreadableError(f"an IRI is longer than the limit of {_TAG_BYTES >> 10} kB")


class XmlGuard(_Guard):
    token = _XML_TOKEN

    def __init__(self) -> None:
        super().__init__()
        self._entity_sizes: dict[bytes, int] = {}  # Each one's bytes, once it is expanded.
        self._open_sizes = [0]  # For each open tag, its bytes together with those of the tags around it.
        self._is_whole = False

    def check(self, token: bytes) -> None:
        if token.startswith((b"<!", b"<?")):
            for name, value in _XML_ENTITY.findall(token):  # The parser takes those in comments too.
                self._entity_sizes[name] = self._expanded_size(value)
                if self._entity_sizes[name] > _ENTITY_BYTES:
                    raise UnreadableError(f"an XML entity expands beyond the limit of {_ENTITY_BYTES:,} bytes")
        elif token.startswith(b"</"):
            if len(self._open_sizes) > 1:
                self._open_sizes.pop()
            self._is_whole = len(self._open_sizes) == 1
        elif token.startswith(b"<"):
            size = self._open_sizes[-1] + self._expanded_size(token)
            if size > _TAG_BYTES:
                raise UnreadableError(f"a tag and those around it are longer than the limit of {_TAG_BYTES >> 10} kB")
            if not token.endswith(b"/>"):
                self._open_sizes.append(size)
            if len(self._open_sizes) > _DEPTH + 1:
                raise UnreadableError(_TOO_DEEP)
            self._is_whole = len(self._open_sizes) == 1
        elif self._expanded_size(token) > syntax.RECORD_BYTES:
            raise UnreadableError(_TOO_LONG)

    def finish(self, last_token: bytes) -> None:
        if last_token.endswith(b">"):
            self.check(last_token)
        if not self._is_whole:
            raise UnreadableError("it is cut off before its last closing tag")

    def _expanded_size(self, text: bytes) -> int:
        if not self._entity_sizes or b"&" not in text:
            return len(text)
        return len(text) + sum(self._entity_sizes.get(name, 0) for name in _XML_REFERENCE.findall(text))
