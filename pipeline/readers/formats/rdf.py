"""N-Triples and ConceptNet's dump: graphs that write their names as IRIs.

Both give records of five cells: subject, predicate, object, and the languages of subject and object ("" for none).
"""

import re
import urllib.parse
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.readers.formats.syntax import ParsedRows, Syntax, UnreadableError, mask, split_lines, with_cells

NAMES = ("subject", "predicate", "object", "subject language", "object language")
BLANK_NODE, LINK = "_", "url"  # In place of a language, for what has no name.

_IRI, _BLANK = r"<([^<>]*+)>", r"(_:[^\s<]*[^\s<.])"
_LITERAL = r'"((?:[^"\\]++|\\.)*+)"(?:@([A-Za-z0-9-]+)|\^\^<[^<>]*>)?'
# A fourth term, as N-Quads has, is allowed and ignored.
_TRIPLE = re.compile(
    rf"\s*(?:{_IRI}|{_BLANK})\s*{_IRI}\s*(?:{_IRI}|{_BLANK}|{_LITERAL})\s*(?:<[^<>]*>\s*)?\.\s*(?:#.*\s*)?"
)
_ESCAPE = re.compile(r"\\(?:u([0-9A-Fa-f]{4})|U(000[0-9A-Fa-f]{5}|0010[0-9A-Fa-f]{4})|(.))")
_ESCAPED = {"t": "\t", "b": "\b", "n": "\n", "r": "\r", "f": "\f"}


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
    if 2 * sum(bool(_TRIPLE.fullmatch(line)) for line in lines) >= len(lines) > 0:
        return NTriples(), NAMES
    return None


def _triple(line: str) -> list[str] | UnreadableError:
    if not (match := _TRIPLE.fullmatch(line)):
        return UnreadableError("not an N-Triples statement")
    subject, blank_subject, predicate, object_, blank_object, literal, language = match.groups("")
    value = _last_segment(object_) if object_ else _unescape(literal)
    languages = [BLANK_NODE if blank_subject else "", BLANK_NODE if blank_object else language]
    return [blank_subject or _last_segment(subject), _last_segment(predicate), blank_object or value, *languages]


def _last_segment(iri: str) -> str:
    iri = _unescape(iri).rstrip("/#")
    return urllib.parse.unquote(iri[max(iri.rfind("/"), iri.rfind("#")) + 1 :])


def _unescape(text: str) -> str:
    if "\\" not in text:
        return text
    text = _ESCAPE.sub(lambda m: _ESCAPED.get(m[3], m[3]) if m[3] else chr(int(m[1] or m[2], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Some dumps escape each half of a pair.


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
