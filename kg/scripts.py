"""Which characters make up words, by script. Training uses this too, so it needs only numpy."""

import sys
import unicodedata
from functools import cache

import numpy as np

from kg.ragged import Array

CODE_POINTS = sys.maxunicode + 1

# Scripts that put spaces between words: all below the CJK blocks but Thai to Myanmar, and Khmer.
_SPACED_BLOCKS = ((0, 0x0E00), (0x10A0, 0x1780), (0x1800, 0x2000))
_UNSPACED_BLOCKS = ((0x0E00, 0x10A0), (0x1780, 0x1800), (0x3040, 0xA000), (0xAC00, 0xD7B0), (0x20000, 0x32400))


@cache
def word_characters() -> Array:
    """By code point: whether it is a letter, mark or digit of a script that puts spaces between its words."""
    table = np.zeros(CODE_POINTS, np.bool_)
    for start, end in _SPACED_BLOCKS:
        table[start:end] = [unicodedata.category(chr(code))[0] in "LMN" for code in range(start, end)]
    return table


@cache
def unspaced_characters() -> Array:
    """By code point: whether it belongs to a script, such as Han, in which a word can start at any character."""
    table = np.zeros(CODE_POINTS, np.bool_)
    for start, end in _UNSPACED_BLOCKS:
        table[start:end] = True
    return table
