"""N-Triples and ConceptNet's dump: graphs that write their names as IRIs.

Both give records of five cells: subject, predicate, object, and the languages of subject and object ("" for none).
"""

import urllib.parse
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyoxigraph

from pipeline.readers.formats.syntax import ParsedRows, Syntax, UnreadableError, mask, split_lines, with_cells

NAMES = ("subject", "predicate", "object", "subject language", "object language")
BLANK_NODE, LINK = "_", "url"  # In place of a language, for what has no name.


@dataclass(frozen=True)
class NTriples(Syntax):
    def describe(self) -> str:
        return "N-Triples"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        lines = split_lines(data, source, first_line)
        lines = lines.only(~mask(pc.match_substring_regex(lines.raw, r"^\s*#")))
        return with_cells(lines, [_triple(line) for line in lines.raw.view(pa.string()).to_pylist()])


@dataclass(frozen=True)
class ConceptNet(Syntax):
    def describe(self) -> str:
        return "ConceptNet"

    def parse(self, data: bytes, source: str, first_line: int) -> ParsedRows:
        lines = split_lines(data, source, first_line)
        return with_cells(lines, [_assertion(line) for line in lines.raw.view(pa.string()).to_pylist()])


def sniff(head: bytes) -> tuple[Syntax, tuple[str, ...]] | None:
    lines = [line for line in head[: 1 << 16].decode(errors="replace").split("\n")[:50] if line.strip()[:1] not in "#"]
    if 2 * sum(line.startswith("/a/[/r/") for line in lines) >= len(lines) > 0:
        return ConceptNet(), NAMES
    if 2 * sum(isinstance(_triple(line), list) for line in lines) >= len(lines) > 0:
        return NTriples(), NAMES
    return None


def _triple(line: str) -> list[str] | UnreadableError:
    """A line at a time, so that a bad one is named. The fourth term of N-Quads is ignored."""
    try:
        (quad,) = pyoxigraph.parse(line, pyoxigraph.RdfFormat.N_QUADS, lenient=True)
    except (SyntaxError, ValueError):
        return UnreadableError("not an N-Triples statement")
    (subject, subject_language), (object_, object_language) = _term(quad.subject), _term(quad.object)
    return [subject, _term(quad.predicate)[0], object_, subject_language, object_language]


def _term(term: object) -> tuple[str, str]:
    """Its name and language. An IRI's name is its last segment."""
    if isinstance(term, pyoxigraph.Literal):
        return term.value, term.language or ""
    if not isinstance(term, pyoxigraph.NamedNode):
        return str(term), BLANK_NODE
    iri = term.value.rstrip("/#")
    return urllib.parse.unquote(iri[max(iri.rfind("/"), iri.rfind("#")) + 1 :]), ""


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
