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
_CAPITAL, _OTHER_LETTER = ACRONYM << 1, ACRONYM << 2
_SHORTEST_ACRONYM, _LONGEST_ACRONYM = 2, 5  # Letters. Digits and signs don't count.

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
_LONGEST_LETTER = 8  # Code points that one may become.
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
_SIGN, _IN_WORD, _UNSPACED = range(3)


class Respelt(NamedTuple):
    """`codes[i]` comes from `written[origin[i]]`. Both end in a zero."""

    codes: Array
    origin: Array
    written: Array

    def as_written(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """Where some spans of `codes` lie in `written`: with their last accent, and without the space after them."""
        return self.origin[starts], _written_ends(self.origin, self.written, _respellings()[0], ends)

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
        codes, origin = np.empty(capacity, np.uint32), np.empty(capacity, np.int32)
        if (size := _respell(written, *_respellings(), _kinds(), codes, origin)) >= 0:
            return Respelt(codes[:size], origin[:size], written)
        capacity *= 3


def only_fold(written: Array) -> Respelt:
    """In place of `respell` for a store of format 1 or 2, whose names are only folded."""
    return Respelt(fold(written), np.arange(len(written), dtype=np.int32), written)


def normal_forms(names: pa.Array) -> pa.Array:
    """Each as a binary value. Spellings that differ only in their capitals or accents are equal."""
    respelt = respell((texts := decode(names)).codes)
    return Texts(respelt.codes, respelt.offsets(texts)).to_binary()


def name_keys(names: pa.Array) -> pa.Array:
    """Each name's key in the store, as a binary value: its normal form, and its tag if it has one."""
    respelt = respell((texts := decode(names)).codes)
    offsets = respelt.offsets(texts)
    starts, ends = offsets[:-1], offsets[1:] - 1
    tags = respelt.tags(starts, ends)
    if not tags.any() and (ends - starts >= 2).all():
        return Texts(respelt.codes, offsets).to_binary()
    last = np.where(tags & ACRONYM, FIRST_TAG + ACRONYM, (FIRST_TAG + tags) * (tags > 0))
    last[ends - starts < 2] = _NO_CHARACTER  # The trie holds no key of one code point.
    return Texts(np.insert(respelt.codes, ends[last > 0], last[last > 0]), offsets + offsets_of(last > 0)).to_binary()


@cache
def _decomposed() -> dict[int, tuple[str, str]]:
    """The plain letters or digits, and the accents, of each code point that has another spelling."""
    found = {}
    for code in (code for block in _RESPELT_BLOCKS for code in range(*block)):
        parts = "".join(_LETTERS.get(part, part) for part in unicodedata.normalize("NFKD", chr(code)).casefold())
        plain = "".join(part for part in parts if not unicodedata.combining(part))
        if plain.isascii() and plain.isalnum() and (chr(code).isalpha() or code >= 0x2080):  # Not ², often a footnote.
            found[code] = plain, "".join(filter(unicodedata.combining, parts))
    return found


@cache
def _respellings() -> tuple[Array, Array]:
    """What each code point becomes; and the rows of letters, padded with zeros, of those that become several."""
    changes = {ord(sign): new for new, signs in _SIGNS.items() for sign in signs}
    rows: dict[str, int] = {}
    for code, (plain, _) in _decomposed().items():
        changes[code] = ord(plain) if len(plain) == 1 else _SEVERAL + rows.setdefault(plain, len(rows))
    table = fold_table().copy()
    for start, end in ((0, 0x3100), (0xFB00, 0x10000)):
        table[start:end] = [changes.get(code, code) for code in table[start:end].tolist()]
    table[0x300:0x370], table[list(map(ord, "\n\r"))] = _ACCENT, _LINE_BREAK
    return table, np.array(list(rows), f"U{_LONGEST_LETTER}").view(np.uint32).reshape(len(rows), -1)


@cache
def _kinds() -> Array:
    return word_characters() * np.uint8(_IN_WORD) | unspaced_characters() * np.uint8(_UNSPACED)


@cache
def _traits() -> Array:
    """By code point: the bits of its accents, and `_CAPITAL` or `_OTHER_LETTER` for a letter."""
    characters, traits = np.arange(0x10000, dtype=np.uint32).view("U1"), np.zeros(CODE_POINTS, np.int32)
    traits[:0x10000] = np.where(np.char.isupper(characters), _CAPITAL, _OTHER_LETTER * np.char.isalpha(characters))
    accents = {code: marks for code, (_, marks) in _decomposed().items()}
    for code, marks in (accents | {code: chr(code) for code in range(0x300, 0x370)}).items():
        traits[code] |= sum({1 << (_ACCENTS + mark).index(mark) for mark in marks})
    return traits


@kernel
def _respell(written: Array, table: Array, rows: Array, kinds: Array, codes: Array, origin: Array) -> int:
    """Fill `codes` and `origin`, and return their length, or -1 if they are too small.

    `table` and `rows` are the `_respellings`, and `kinds` tells letters from signs.
    """
    at, size = 0, 0
    while at < len(written):
        code = table[written[np.uint64(at)]]  # An unsigned index spares numba's test for a negative one.
        if code < CODE_POINTS:  # Nearly all of a text.
            codes[np.uint64(size)], origin[np.uint64(size)] = code, at
            at, size = at + 1, size + 1
            continue
        before, end = codes[size - 1] if size else 0, at + 1
        following = table[written[end]]
        if code >= _SEVERAL:
            if size + _LONGEST_LETTER + len(written) - at > len(codes):
                return -1
            is_micro = code == table[_MU] and _A <= following <= _Z  # μg is no mug.
            for place in range(1 if is_micro else _LONGEST_LETTER):
                letter = _MU if is_micro else rows[code - _SEVERAL, place]
                codes[size], origin[size] = letter, at
                size += 1 if letter else 0
        elif code == _ACCENT:
            codes[size], origin[size] = written[at], at
            size += 0 if _A <= before <= _Z else 1
        elif code != _INVISIBLE:  # A gap begins: white space and dashes, from `code` to `last`.
            last, has_dash, has_break = code, code == _DASH, code == _LINE_BREAK
            while _INVISIBLE <= following <= _DASH:
                last = last if following == _INVISIBLE else following
                has_dash, has_break, end = has_dash or last == _DASH, has_break or last == _LINE_BREAK, end + 1
                following = table[written[end]]
            left, right = kinds[before], kinds[following] if following < CODE_POINTS else _IN_WORD
            joins = left == _IN_WORD and right == _IN_WORD and (has_break or (code == _DASH) == (last == _DASH))
            if joins or not has_dash:
                codes[size], origin[size] = _SPACE, at
                size += 0 if left == _SIGN or right == _SIGN else 1
            else:
                for place in range(at, end):
                    codes[size], origin[size] = _HYPHEN, place
                    size += 1 if table[written[place]] == _DASH else 0
        at = end
    return size


@kernel
def _written_ends(origin: Array, written: Array, table: Array, ends: Array) -> Array:
    """For each of `ends`: after the code point before it, and after any accents that were taken off that one."""
    result = np.empty(len(ends), np.int64)
    for span in range(len(ends)):
        end, following = origin[ends[span] - 1] + 1, origin[ends[span]]
        while end < following and table[written[end]] == _ACCENT:
            end += 1
        result[span] = end
    return result


@kernel
def _tags(codes: Array, origin: Array, written: Array, traits: Array, starts: Array, ends: Array) -> Array:
    """The tag of each span. The first three arrays are a `Respelt`, maybe with its endings cut off."""
    tags = np.zeros(len(starts), np.int64)
    for span in range(len(starts)):
        start, end = starts[span], ends[span]
        if codes[start] >= UNTAGGED or start == end:
            continue
        capitals, others = 0, 0
        for at in range(start, end):
            capitals += traits[written[origin[at]]] & _CAPITAL != 0
            others |= traits[written[origin[at]]] & _OTHER_LETTER
        for at in range(origin[start], origin[end]):
            tags[span] |= traits[written[at]] & (ACRONYM - 1)
        after = origin[end - 1] + 1
        lost_capital = (
            after < origin[end] and traits[written[after]] & _CAPITAL
        )  # CATs are several CAT, but ARDS no ARD.
        if _SHORTEST_ACRONYM <= capitals <= _LONGEST_ACRONYM and not others and not lost_capital:
            tags[span] |= ACRONYM
    return tags
