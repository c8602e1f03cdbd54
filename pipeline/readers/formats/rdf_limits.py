"""Checks of Turtle and RDF/XML, made on each block before the parser sees it.

pyoxigraph accepts XML that is cut short, expands entities without bound, is quadratic in the depth of XML, and
overflows its stack on nested triple terms. expat can't stand guard instead: it refuses element names that XML 1.0's
fifth edition allows and pyoxigraph reads, such as those with full-width brackets.
"""

import re
from collections.abc import Iterable, Iterator

from pyoxigraph import Quad

from pipeline.readers.formats import limits
from pipeline.readers.formats.syntax import UnreadableError

DEPTH = 4096  # Protégé takes two levels for each item of a list of values.
ENTITY_BYTES = 4096
TAG_BYTES = 128 << 10
GROWTH = 200  # Of the triples, with their IRIs spelt out, over the file.
TERMS_TOO_DEEP = f"triples in << >> are nested deeper than the limit of {limits.NESTING} levels"
_TOO_DEEP = f"it is nested deeper than the limit of {DEPTH:,} levels"
_TOO_LONG = f"a text is longer than the limit of {limits.RECORD_BYTES >> 20} MB, or a quote isn't closed"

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
            if (size := size + len(str(quad))) > GROWTH * self.size + limits.RECORD_BYTES:
                raise UnreadableError(f"its triples so far pass the limit of {GROWTH} times its size")
            yield quad

    def _scan(self, data: bytes) -> bytes:
        """Returns the last token, if the next block may continue it."""
        start = len(data)
        try:
            for match in self.token.finditer(data):
                start, end = match.span()
                if end - start > limits.RECORD_BYTES:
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
            if self._brackets > DEPTH or self._terms > limits.NESTING:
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
        elif self._expanded(token) > limits.RECORD_BYTES:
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
