"""Batches of strings as code points, and their folding, which `kg.spelling` builds on."""

import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np
import opencc
import pyarrow as pa
import pyarrow.compute as pc

from kg.kernels import kernel
from kg.ragged import Array
from kg.scripts import CODE_POINTS

# Blocks that hold every cased letter and every full- or half-width form.
_FOLDED_BLOCKS = ((0, 0x3100), (0xA640, 0xAC00), (0xFF00, 0xFFF0), (0x10400, 0x10D00), (0x1E900, 0x1E960))
_HAN_BLOCKS = ((0x3400, 0x4DC0), (0x4E00, 0xA000), (0xF900, 0xFADA))
_DOTS = "•‧∙・･"  # People type these for the dot in a transliterated name, as in 迈克尔·乔丹.


class Texts(NamedTuple):
    """Text `i` is `codes[offsets[i]:offsets[i + 1] - 1]`. A zero follows each, so no match runs on into the next."""

    codes: Array
    offsets: Array

    def folded(self) -> "Texts":
        """The same texts with case, width and script folded, one code point to one, so that every offset holds."""
        return Texts(fold(self.codes), self.offsets)

    def to_binary(self) -> pa.Array:
        """Each text's code points as one Arrow value, for grouping and storing. Nothing is copied."""
        buffers = [None, pa.py_buffer(self.offsets * 4), pa.py_buffer(self.codes)]
        return pa.Array.from_buffers(pa.large_binary(), len(self.offsets) - 1, buffers)

    @staticmethod
    def from_binary(values: pa.Array) -> "Texts":
        data, offsets = value_buffers(values)
        codes = data[offsets[0] : offsets[-1]].view(np.uint32).copy()
        return Texts(codes, (offsets - offsets[0]) // 4)


def value_buffers(values: pa.Array) -> tuple[Array, Array]:
    """The bytes of an Arrow string or binary array, and each value's offset into them."""
    _, offsets, data = values.buffers()
    is_large = values.type in (pa.large_string(), pa.large_binary())
    offset_type = np.int64 if is_large else np.int32
    bounds = np.frombuffer(offsets, offset_type)[values.offset : values.offset + len(values) + 1]
    octets = np.frombuffer(data or b"", np.uint8)
    octets.flags.writeable = False  # A kernel is compiled again for each mix of read-only and writable arguments.
    return octets, bounds.astype(np.int64)


def run_starts(values: pa.Array) -> Array:
    """The places where a value differs from the one before it."""
    differs = pc.not_equal(values[1:], values[:-1]).to_numpy(zero_copy_only=False)
    return np.flatnonzero(np.append(True, differs)[: len(values)])


def decode(strings: pa.Array) -> Texts:
    """The code points of an Arrow string array without nulls."""
    data, bounds = value_buffers(strings)
    codes = np.empty(bounds[-1] - bounds[0] + len(strings), np.uint32)
    offsets = _decode(data, bounds, codes)
    return Texts(codes[: offsets[-1]], offsets)


def to_string(codes: Array) -> str:
    """The string of these code points, with any zeros that part their texts."""
    return codes.tobytes().decode("utf-32-le")


def fold(codes: Array) -> Array:
    return _translate(codes, fold_table())


@cache
def fold_table() -> Array:
    """What each code point is folded to."""
    table = np.arange(CODE_POINTS, dtype=np.uint32)
    for start, end in _FOLDED_BLOCKS:
        table[start:end] = [ord(_fold_character(chr(code))) for code in range(start, end)]
    # OpenCC converts phrases; with a line for each character it gives a table of single ones.
    han = [code for start, end in _HAN_BLOCKS for code in range(start, end)]
    lines = "\n".join(map(chr, han))
    simplified = opencc.OpenCC("t2s").convert(lines).split("\n")
    table[han] = [ord(new) if len(new) == 1 else code for code, new in zip(han, simplified, strict=True)]
    table[han] = table[table[han]]  # A few simplify to a character that simplifies again.
    return table


def _fold_character(character: str) -> str:
    if character.isspace() or character == "_":
        return " "
    if character in _DOTS:
        return "·"
    if "\uff00" <= character <= "\uffef":
        character = unicodedata.normalize("NFKC", character)[0]
    folded = character.casefold()
    return folded if len(folded) == 1 else character.lower()[0]


@kernel
def hash_slices(codes: Array, bounds: Array) -> Array:
    """64-bit FNV-1a over the code points from each of `bounds` to the next."""
    hashes = np.empty(len(bounds) - 1, np.int64)
    for index in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for code in codes[bounds[index] : bounds[index + 1]]:
            state = (state ^ np.uint64(code)) * np.uint64(0x100000001B3)
        hashes[index] = np.int64(state)
    return hashes


@kernel
def _translate(codes: Array, table: Array) -> Array:
    """`table[codes]`, without numpy's widening of the indices."""
    result = np.empty_like(codes)
    for i in range(len(codes)):
        result[i] = table[codes[i]]
    return result


@kernel
def _decode(data: Array, bounds: Array, codes: Array) -> Array:
    """Write the valid UTF-8 of `data[bounds[i]:bounds[i + 1]]` to `codes`, each with a zero; return the offsets."""
    offsets = np.zeros(len(bounds), np.int64)
    size = 0
    for text in range(len(bounds) - 1):
        at = bounds[text]
        end = bounds[text + 1]
        while at < end:
            lead = np.int64(data[at])
            if lead < 0x80:
                code = lead
                width = 1
            elif lead < 0xE0:
                code = (lead & 0x1F) << 6 | data[at + 1] & 0x3F
                width = 2
            elif lead < 0xF0:
                code = (lead & 0x0F) << 12 | (data[at + 1] & 0x3F) << 6 | data[at + 2] & 0x3F
                width = 3
            else:
                code = (lead & 7) << 18 | (data[at + 1] & 0x3F) << 12 | (data[at + 2] & 0x3F) << 6 | data[at + 3] & 0x3F
                width = 4
            codes[size] = code
            size += 1
            at += width
        codes[size] = 0
        size += 1
        offsets[text + 1] = size
    return offsets


def folded(text: str) -> str:
    """One text, as `fold` spells it."""
    codes = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32).copy()
    return to_string(fold(codes))
