"""Text files: finding the encoding and the line ends, and reading any of them as UTF-8."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass

from kg.errors import InputError
from pipeline.readers.formats import archives

_HEAD_BYTES = 1 << 20
_BOMS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    ("\ufeff".encode("gb18030"), "gb18030"),
)
_CONTROL_BYTES = bytes([*range(9), *range(14, 27), *range(28, 32)])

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
    archives.refuse_if_not_data(path, start)
    encoding = _detect(path, start, fallback)
    head = next(TextFile(path, compression, encoding, False).blocks(_HEAD_BYTES), b"")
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


def _detect(path: str, start: bytes, fallback: str | None) -> str:
    for mark, encoding in _BOMS:
        if start.startswith(mark):
            return encoding
    if wide := _utf16_without_mark(start):
        return wide
    given = fallback and codecs.lookup(fallback).name.removesuffix("-sig")
    if given and given.startswith(("utf-16", "utf-32")) and b"\0" in start:
        return given if given.endswith("e") else f"{given}-le"
    if len(start) - len(start.translate(None, _CONTROL_BYTES)) > max(8, len(start) // 20):
        raise InputError(f"{path} is a binary file, not text.\nGive the data as TSV, CSV, JSON, Parquet or xlsx.")
    if start.isascii():
        return given if given and not given.startswith("utf") else "utf-8"
    if _is_utf8(start):
        return "utf-8"
    lines = start.splitlines()[: -1 if len(start) == _HEAD_BYTES and start.count(b"\n") else None]
    foreign = [(number, line) for number, line in enumerate(lines, 1) if not line.isascii()]
    invalid = [(number, line) for number, line in foreign if not _is_utf8(line)]
    if not invalid or len(invalid) * 2 < len(foreign):
        return "utf-8"
    if given:
        return given
    if _is_chinese(b"\n".join(line for _, line in foreign[:2000])):
        return "gb18030"
    if len(invalid) <= max(min(3, len(lines) // 3), len(lines) // 100):  # A few stray bytes: only their rows are lost.
        return "utf-8"
    raise InputError(
        f"{path} is not UTF-8, UTF-16 or GB18030 (see line {invalid[0][0]}).\n"
        "Name its encoding, for example --encoding big5, --encoding gb18030 or --encoding cp1252."
    )


def _is_utf8(line: bytes) -> bool:
    try:
        codecs.utf_8_decode(line, "strict", False)  # The head may end inside a character.
    except UnicodeDecodeError:
        return False
    return True


def _utf16_without_mark(start: bytes) -> str | None:
    """Each line end and separator of UTF-16 has a zero byte."""
    if b"\0" not in start:
        return None
    texts = {name: start.decode(name, "replace") for name in ("utf-16-le", "utf-16-be")}
    encoding = max(texts, key=lambda name: len(re.findall("[\n\t,]", texts[name])))
    lines = texts[encoding].count("\n")
    marks = len(re.findall('[\n\t,"]', texts[encoding]))
    plausible = (
        marks > 1 and start.count(b"\0") >= max(2 * lines, 3) and 2 * marks >= len(re.findall(b'[\n\t,"]', start))
    )
    return encoding if plausible and texts[encoding].count("\ufffd") <= 1 and "\0\0" not in texts[encoding] else None


def _is_chinese(data: bytes) -> bool:
    """Nearly any bytes decode as GB18030, Latin-1 and Big5 among them. Real Chinese then uses common characters."""
    foreign = re.sub(r"[\x00-\x7f]", "", data.decode("gb18030", "replace"))
    # In GB2312, rows A1 to A3 are punctuation, and B0 to D7 the common Han characters.
    leads = foreign.encode("gb2312", "ignore")[::2]
    common = sum(0xA1 <= lead <= 0xA3 or 0xB0 <= lead <= 0xD7 for lead in leads)
    return common > 0.6 * len(foreign) and foreign.count("\ufffd") <= 1 + len(foreign) // 50
