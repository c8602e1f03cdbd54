"""One normal form for names and texts, so that a name matches however people spell it.

Beyond the folding of `kg.text`:

- A Latin letter loses its accents, a ligature is written out, and a Greek letter is spelt by its name.
- Every apostrophe becomes `'`, every double quote `"` and every dash `-`. Invisible characters go.
- White space is one space between two letters, and nothing beside a sign: `1 , 2` is `1,2`.
- A dash between two words is a space too. One that clings to only one of them, as in `Rh- blood`, is a sign.

Capitals and accents can tell two names apart, so a name that depends on them has a *tag*, which `kg.variants` compares.
"""

import unicodedata
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kg.kernels import kernel
from kg.ragged import Array, offsets_of
from kg.scripts import CODE_POINTS, unspaced_characters, word_characters
from kg.text import Texts, decode, fold, fold_table

# A tag has a bit for each accent that occurs, and one for an acronym. In a key it follows the name, as FIRST_TAG + tag.
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u0309\u030a\u030c\u031b\u0323\u0327\u0328\u0338"
ACRONYM = 2 << len(_ACCENTS)  # The bit below it is for any other accent.
FIRST_TAG = CODE_POINTS
UNTAGGED = 0x2E80  # No name that starts with this code point or a later one, such as a Han character, has a tag.
_CAPITAL = ACRONYM << 1
_OTHER_LETTER = ACRONYM << 2
# An acronym has so many letters. Digits and signs don't count.
_SHORTEST_ACRONYM = 2
_LONGEST_ACRONYM = 5

_RESPELT_BLOCKS = (
    (0xAA, 0x250),
    (0x370, 0x400),
    (0x1E00, 0x2000),
    (0x2080, 0x208A),
    (0x2160, 0x2180),
    (0xFB00, 0xFB07),
)
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho sigma sigma tau upsilon "
    "phi chi psi omega"
)
_LETTERS = {chr(ord("α") + place): name for place, name in enumerate(_GREEK.split())}
_LETTERS |= {"æ": "ae", "œ": "oe", "ı": "i", "ø": "o\u0338", "ł": "l\u0338", "đ": "d\u0338", "ħ": "h\u0338"}
_LONGEST_LETTER = 8  # One code point becomes at most this many.
_NO_CHARACTER = 0xFFFF
_SPACE, _HYPHEN, _A, _Z, _MU = map(ord, " -azμ")
# In the table of respellings, what is not simply another code point. From `_SEVERAL` on, it is a row of letters.
_INVISIBLE, _BLANK, _LINE_BREAK, _DASH, _ACCENT, _SEVERAL = range(CODE_POINTS, CODE_POINTS + 6)
_SIGNS = {
    ord("'"): "‘’‛ʼ`´′",
    ord('"'): "“”„″",
    _INVISIBLE: "\u00ad\u200b\u2060\ufeff",
    _BLANK: " ",
    _DASH: "-‐‑‒–—―−⁃⸺⸻︱︲﹘﹣",
}
# The classes of code points, which decide whether a space beside one is kept.
_SIGN, _IN_WORD, _UNSPACED = range(3)


class Respelt(NamedTuple):
    """`codes[i]` comes from `written[origin[i]]`. Both end in a zero."""

    codes: Array
    origin: Array
    written: Array

    def as_written(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """Where some spans of `codes` lie in `written`: with their last accent, and without the space after them."""
        table, _ = _respellings()
        return self.origin[starts], _written_ends(self.origin, self.written, table, ends)

    def tags(self, starts: Array, ends: Array) -> Array:
        """How each of some spans of `codes` was written: with which accents, and whether as an acronym."""
        return _tags(*self, _traits(), starts, ends)

    def offsets(self, texts: Texts) -> Array:
        """Where each of the `texts` that were respelt starts in `codes`."""
        return np.searchsorted(self.origin, texts.offsets.astype(self.origin.dtype))


Speller = Callable[[Array], Respelt]


def respell(written: Array) -> Respelt:
    """The normal form of some texts' code points."""
    capacity = len(written) + len(written) // 8 + _LONGEST_LETTER
    while True:
        codes = np.empty(capacity, np.uint32)
        origin = np.empty(capacity, np.int32)
        size = _respell(written, *_respellings(), _classes(), codes, origin)
        if size >= 0:
            return Respelt(codes[:size], origin[:size], written)
        capacity *= 3


def only_fold(written: Array) -> Respelt:
    """Fold some texts' code points, and respell nothing. This is the speller of a store whose names are only folded."""
    return Respelt(fold(written), np.arange(len(written), dtype=np.int32), written)


def normal_forms(names: pa.Array) -> pa.Array:
    """Each name's normal form, as a binary value. Names that differ only in their capitals or accents are equal."""
    texts = decode(names)
    respelt = respell(texts.codes)
    return Texts(respelt.codes, respelt.offsets(texts)).to_binary()


def name_keys(names: pa.Array) -> pa.Array:
    """Each name's key in the store, as a binary value: its normal form, and its tag if it has one."""
    texts = decode(names)
    respelt = respell(texts.codes)
    offsets = respelt.offsets(texts)
    starts = offsets[:-1]
    ends = offsets[1:] - 1
    tags = respelt.tags(starts, ends)
    is_too_short = ends - starts < 2  # The trie holds no key of one code point.
    if not tags.any() and not is_too_short.any():
        return Texts(respelt.codes, offsets).to_binary()
    suffixes = np.where(tags & ACRONYM, FIRST_TAG + ACRONYM, (FIRST_TAG + tags) * (tags > 0))
    suffixes[is_too_short] = _NO_CHARACTER
    has_suffix = suffixes > 0
    codes = np.insert(respelt.codes, ends[has_suffix], suffixes[has_suffix])
    return Texts(codes, offsets + offsets_of(has_suffix)).to_binary()


@cache
def _decomposed() -> dict[int, tuple[str, str]]:
    """The plain letters or digits, and the accents, of each code point that has another spelling."""
    found = {}
    for start, end in _RESPELT_BLOCKS:
        for code in range(start, end):
            decomposed = unicodedata.normalize("NFKD", chr(code)).casefold()
            parts = "".join(_LETTERS.get(part, part) for part in decomposed)
            plain = "".join(part for part in parts if not unicodedata.combining(part))
            is_letter_or_numeral = chr(code).isalpha() or code >= 0x2080  # This leaves out ², often a footnote.
            if plain.isascii() and plain.isalnum() and is_letter_or_numeral:
                found[code] = plain, "".join(filter(unicodedata.combining, parts))
    return found


@cache
def _respellings() -> tuple[Array, Array]:
    """What each code point becomes; and the rows of letters, padded with zeros, of those that become several."""
    changes = {ord(sign): new for new, signs in _SIGNS.items() for sign in signs}
    row_numbers: dict[str, int] = {}
    for code, (plain, _) in _decomposed().items():
        if len(plain) == 1:
            changes[code] = ord(plain)
        else:
            changes[code] = _SEVERAL + row_numbers.setdefault(plain, len(row_numbers))
    table = fold_table().copy()
    for start, end in ((0, 0x3100), (0xFB00, 0x10000)):
        table[start:end] = [changes.get(code, code) for code in table[start:end].tolist()]
    table[0x300:0x370] = _ACCENT
    table[[ord("\n"), ord("\r")]] = _LINE_BREAK
    rows = np.array(list(row_numbers), f"U{_LONGEST_LETTER}")
    return table, rows.view(np.uint32).reshape(len(rows), -1)


@cache
def _classes() -> Array:
    """By code point: `_SIGN`, `_IN_WORD` or `_UNSPACED`."""
    return word_characters() * np.uint8(_IN_WORD) | unspaced_characters() * np.uint8(_UNSPACED)


@cache
def _traits() -> Array:
    """By code point: the bits of its accents, and `_CAPITAL` or `_OTHER_LETTER` for a letter."""
    characters = np.arange(0x10000, dtype=np.uint32).view("U1")
    traits = np.zeros(CODE_POINTS, np.int32)
    traits[:0x10000] = np.where(np.char.isupper(characters), _CAPITAL, _OTHER_LETTER * np.char.isalpha(characters))
    accents_of = {code: accents for code, (_, accents) in _decomposed().items()}
    accents_of |= {code: chr(code) for code in range(0x300, 0x370)}
    for code, accents in accents_of.items():
        # An accent that isn't listed gets the bit after the listed ones.
        bits = {1 << (_ACCENTS + accent).index(accent) for accent in accents}
        traits[code] |= sum(bits)
    return traits


@kernel
def _respell(written: Array, table: Array, rows: Array, classes: Array, codes: Array, origin: Array) -> int:
    """Fill `codes` and `origin`, and return their length, or -1 if they are too small.

    `table` and `rows` are the `_respellings`, and `classes` tells letters from signs. A code point is written first,
    and is kept only if `size` then grows.
    """
    at = 0
    size = 0
    while at < len(written):
        code = table[written[np.uint64(at)]]  # An unsigned index spares numba's test for a negative one.
        if code < CODE_POINTS:  # Nearly all of a text goes this way.
            codes[np.uint64(size)] = code
            origin[np.uint64(size)] = at
            at += 1
            size += 1
            continue
        before = codes[size - 1] if size else 0
        end = at + 1
        following = table[written[end]]
        if code >= _SEVERAL:
            if size + _LONGEST_LETTER + len(written) - at > len(codes):
                return -1
            if code == table[_MU] and _A <= following <= _Z:  # μg is no mug.
                codes[size] = _MU
                origin[size] = at
                size += 1
            else:
                for place in range(_LONGEST_LETTER):
                    letter = rows[code - _SEVERAL, place]
                    codes[size] = letter
                    origin[size] = at
                    size += letter != 0
        elif code == _ACCENT:
            codes[size] = written[at]
            origin[size] = at
            size += not _A <= before <= _Z
        elif code != _INVISIBLE:  # A gap begins: white space and dashes, from `code` to `last`.
            last = code
            has_dash = code == _DASH
            has_break = code == _LINE_BREAK
            while _INVISIBLE <= following <= _DASH:
                if following != _INVISIBLE:
                    last = following
                has_dash |= last == _DASH
                has_break |= last == _LINE_BREAK
                end += 1
                following = table[written[end]]
            left = classes[before]
            right = classes[following] if following < CODE_POINTS else _IN_WORD
            clings_to_one_side = (code == _DASH) != (last == _DASH) and not has_break
            joins_words = left == _IN_WORD and right == _IN_WORD and not clings_to_one_side
            if joins_words or not has_dash:
                codes[size] = _SPACE
                origin[size] = at
                size += left != _SIGN and right != _SIGN
            else:
                for place in range(at, end):
                    codes[size] = _HYPHEN
                    origin[size] = place
                    size += table[written[place]] == _DASH
        at = end
    return size


@kernel
def _written_ends(origin: Array, written: Array, table: Array, ends: Array) -> Array:
    """Where each of `ends` is in `written`: after the code point before it, and any accents taken off that one."""
    written_ends = np.empty(len(ends), np.int64)
    for span in range(len(ends)):
        end = origin[ends[span] - 1] + 1
        following = origin[ends[span]]
        while end < following and table[written[end]] == _ACCENT:
            end += 1
        written_ends[span] = end
    return written_ends


@kernel
def _tags(codes: Array, origin: Array, written: Array, traits: Array, starts: Array, ends: Array) -> Array:
    """The tag of each span. The first three arrays are a `Respelt`, maybe with its endings cut off."""
    tags = np.zeros(len(starts), np.int64)
    for span in range(len(starts)):
        start = starts[span]
        end = ends[span]
        if codes[start] >= UNTAGGED or start == end:
            continue
        capitals = 0
        other_letters = 0
        for at in range(start, end):
            capitals += traits[written[origin[at]]] & _CAPITAL != 0
            other_letters |= traits[written[origin[at]]] & _OTHER_LETTER
        for at in range(origin[start], origin[end]):
            tags[span] |= traits[written[at]] & (ACRONYM - 1)
        # CATs are several CAT, but ARDS is no plural of ARD: the ending that was cut off must be no capital.
        after = origin[end - 1] + 1
        lost_capital = after < origin[end] and traits[written[after]] & _CAPITAL
        if _SHORTEST_ACRONYM <= capitals <= _LONGEST_ACRONYM and not other_letters and not lost_capital:
            tags[span] |= ACRONYM
    return tags
