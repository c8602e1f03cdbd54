"""Text files: finding the encoding and the line ends, and reading any of them as UTF-8."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import chardet

from pipeline.readers.formats import archives, unread

_HEAD_BYTES = 1 << 20
_SAMPLE_LINES = 9
# Among all that chardet knows, UTF-8 with one stray byte would be taken for some one-byte encoding.
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
_GUESSED = ["utf-16-le", "utf-16-be", "gb18030", "big5"]
_NONE_FITS = "ascii"  # The lines that chardet sees never are.
_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_NOT_ASCII = re.compile(rb"[\x80-\xff]|\0[^\0]\0")  # UTF-16 has a NUL beside each letter. A stray one tells nothing.

# Undecodable bytes come out as 0xFF, which no UTF-8 has, so that their row is rejected and named like any other.
codecs.register_error("cagbert.mark", lambda error: ("\udcff", error.end))


@dataclass(frozen=True)
class TextFile:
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
        return _with_lf(blocks) if self.ends_with_cr else blocks

    def describe(self) -> str:
        return ", ".join(filter(None, [self.compression, self.encoding.upper()]))


def open_text(path: str, compression: str | None, fallback: str | None) -> tuple[TextFile, bytes]:
    """The file, and its first megabyte as `blocks` gives it. `fallback` is the user's --encoding."""
    start = next(archives.blocks(path, compression, _HEAD_BYTES), b"")
    unread.refuse(path, start, unread.NOT_DATA)
    encoding = _encoding_of(start, fallback)
    head = next(TextFile(path, compression, encoding, False).blocks(_HEAD_BYTES), b"")
    archives.refuse_if_binary(path, head)
    # A stray CR inside a text isn't a line end; a quarter of all line ends being bare CRs is no accident.
    file = TextFile(path, compression, encoding, 3 * (head.count(b"\r") - head.count(b"\r\n")) > head.count(b"\n"))
    return file, b"".join(_with_lf(iter([head]))) if file.ends_with_cr else head


def needs_fallback(path: str, fallback: str | None) -> bool:
    """Whether the user's --encoding may have a say in how the file is read."""
    if not fallback or (kind := archives.kind_of(path)) in ("Parquet", "xlsx"):
        return False
    return open_text(path, kind, fallback)[0].encoding != "utf-8"


def _with_lf(blocks: Iterator[bytes]) -> Iterator[bytes]:
    after_cr = False
    for block in blocks:
        yield block[after_cr and block.startswith(b"\n") :].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        after_cr = block.endswith(b"\r")


def _encoding_of(start: bytes, given: str | None) -> str:
    """The user's encoding is for the files that chardet doesn't find to be UTF-8, or to have a BOM.

    Three kinds of file are misread if chardet is given the bytes as they are: GBK after a long start in ASCII; GBK or
    Big5 with one broken byte; and JSON in UTF-16 without a BOM, whose punctuation makes the wrong byte order look
    likelier. So it sees only the first few lines that aren't ASCII, and no punctuation.
    """
    lines = b"".join(islice(filter(_NOT_ASCII.search, io.BytesIO(start)), _SAMPLE_LINES))
    lines = re.sub(rb'[\t ",.:;]', b"\n", lines)
    candidates = [_NONE_FITS, *_UNICODE, *([] if given else _GUESSED)]
    found = chardet.detect(lines, include_encodings=candidates, no_match_encoding=_NONE_FITS, compat_names=False)
    if found["encoding"] and found["encoding"] != _NONE_FITS:
        return found["encoding"].removesuffix("-sig")
    named = codecs.lookup(given or "utf-8").name
    return _WITHOUT_BOM.get(named, named)
