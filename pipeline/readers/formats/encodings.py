"""Text files: finding the encoding and the line ends, and reading any of them as UTF-8."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import chardet

from pipeline.readers.formats import archives, unread

_HEAD_BYTES = 1 << 20
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
# No one-byte encoding is guessed: any bytes are valid in one, so UTF-8 with a stray byte would pass for it.
_GUESSED = ["gb18030", "big5hkscs"]
# Without these, Korean and Japanese would pass for Chinese. A little Chinese can pass for them, so they need the flag.
# So does UTF-16 without a BOM, since chardet takes the wrong byte order for JSON.
_NEED_THE_FLAG = ["cp949", "cp932", "euc_jis_2004", "utf-16-le", "utf-16-be"]
_LEAST_CONFIDENCE = 0.04  # The accented letters of Latin-1 are valid Big5, at about 0.003.
_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}

# Undecodable bytes come out as 0xFF, which no UTF-8 has, so that their row is rejected and named like any other.
codecs.register_error("cagbert.mark", lambda error: ("\udcff", error.end))


@dataclass(frozen=True)
class TextFile:
    """How to read a file as text. `ends_with_cr` says that its lines end with a bare CR."""

    path: str
    compression: str | None
    encoding: str
    ends_with_cr: bool

    @property
    def is_plain(self) -> bool:
        """Whether `blocks` gives the file's own bytes, so that a worker can read a range of it."""
        return self.compression is None and self.encoding == "utf-8" and not self.ends_with_cr

    def blocks(self, size: int) -> Iterator[bytes]:
        """The content as UTF-8 with LF or CRLF line ends. A byte-order mark stays."""
        blocks = archives.blocks(self.path, self.compression, size)
        if self.encoding != "utf-8":
            texts = codecs.iterdecode(blocks, self.encoding, "cagbert.mark")
            blocks = (text.encode(errors="surrogateescape") for text in texts)
        if self.ends_with_cr:
            return _with_lf(blocks)
        return blocks

    def describe(self) -> str:
        if self.compression:
            return f"{self.compression}, {self.encoding.upper()}"
        return self.encoding.upper()


def open_text(path: str, compression: str | None, fallback: str | None) -> tuple[TextFile, bytes]:
    """The file, and its first megabyte as `blocks` gives it. `fallback` is the user's --encoding."""
    start = next(archives.blocks(path, compression, _HEAD_BYTES), b"")
    unread.refuse_formats(path, start, unread.NOT_DATA)
    encoding = _encoding_of(start, fallback)
    head = next(TextFile(path, compression, encoding, False).blocks(_HEAD_BYTES), b"")
    archives.refuse_if_binary(path, head)
    # A stray CR inside a text isn't a line end; a quarter of all line ends being bare CRs is no accident.
    bare_crs = head.count(b"\r") - head.count(b"\r\n")
    ends_with_cr = 3 * bare_crs > head.count(b"\n")
    if ends_with_cr:
        head = b"".join(_with_lf([head]))
    return TextFile(path, compression, encoding, ends_with_cr), head


def needs_fallback(path: str, fallback: str | None) -> bool:
    """Whether the user's --encoding may have a say in how the file is read."""
    if not fallback:
        return False
    kind = archives.kind_of(path)
    if kind in ("Parquet", "xlsx"):
        return False
    text, _ = open_text(path, kind, fallback)
    return text.encoding != "utf-8"


def _with_lf(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The blocks with LF for every line end, even for a CRLF that is cut between two of them."""
    after_cr = False
    for block in blocks:
        rest = block.removeprefix(b"\n") if after_cr else block
        yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        after_cr = block.endswith(b"\r")


def _encoding_of(start: bytes, fallback: str | None) -> str:
    """The encoding of a file that begins with `start`. The user's `fallback` is for one that isn't seen to be Unicode.

    A file that chardet can't settle is read as UTF-8. Each of its rows that isn't then gets a message naming the flag.
    """
    trusted = list(_UNICODE)
    if not fallback:
        trusted += _GUESSED
    candidates = ["ascii", *trusted, *_NEED_THE_FLAG]
    found = chardet.detect(
        start, max_bytes=_HEAD_BYTES, include_encodings=candidates, no_match_encoding="ascii", compat_names=False
    )
    if found["encoding"] in trusted and found["confidence"] >= _LEAST_CONFIDENCE:
        return str(found["encoding"]).removesuffix("-sig")
    is_all_ascii = start.isascii() and len(start) < _HEAD_BYTES and b"\0" not in start
    if not fallback or is_all_ascii:
        return "utf-8"
    name = codecs.lookup(fallback).name
    return _WITHOUT_BOM.get(name, name)
