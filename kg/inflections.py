"""English plurals and possessives: "strokes" matches the name stroke, and "Parkinson's disease" Parkinson disease.

The text around each such ending is searched again without the ending, and what is found joins the exact matches.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa

from kg import trie
from kg.kernels import kernel
from kg.ragged import Array
from kg.scripts import word_characters
from kg.spelling import Respelt
from kg.text import decode

_REACH = 64  # A name must lie within this many code points on each side of an ending.
_C, _E, _H, _I, _O, _S, _U, _X, _Y, _Z = map(ord, "cehiosuxyz")
_SPACE, _APOSTROPHE, _CURLY_APOSTROPHE = map(ord, " '’")
# Words that end like the plural of another word, and seldom or never are. None that ends in -ss, -us or -is is needed.
_NO_PLURALS = (
    "afterwards alas alias always athletics atlas backwards besides bias billiards canvas caries chaos christmas "
    "cosmos diabetes does downstairs economics ethics ethos forwards genetics goes goods herpes hers indoors lens "
    "mars mathematics means measles mumps news nowadays odds ours outdoors overseas pancreas pants pathos perhaps "
    "physics politics rabies rickets scabies series sometimes species summons texas thanks theirs towards upstairs "
    "upwards wales whereas yours"
)


def find(search: Callable[[Respelt], trie.Matches], text: Respelt) -> trie.Matches:
    """What `search` finds in `text`, with the inflected forms. Each has the length of its whole form."""
    matches = search(text)
    letters_s = np.flatnonzero(text.codes == _S)
    if not len(letters_s):
        return matches
    # An ending such as "ses" has two readings: "diseases" loses one letter, and "viruses" two.
    for long_endings in (False, True):
        plain, origin = _uninflect(text, letters_s, word_characters(), _no_plurals(), long_endings)
        if len(plain) > 1:
            found = search(Respelt(plain, text.origin[origin], text.written))
            matches = trie.Matches(*_join(*matches, *found, origin, text.codes))
    return matches


@cache
def _no_plurals() -> Array:
    """The hashes of `_NO_PLURALS`, sorted."""
    words = decode(pa.array(_NO_PLURALS.split()))
    return np.sort([_word_before(words.codes, end - 1, word_characters()) for end in words.offsets[1:].tolist()])


@kernel
def _word_before(codes: Array, end: int, in_word: Array) -> int:
    """A hash of the word that ends at `end`."""
    hashed = 0
    while end and in_word[codes[end - 1]]:
        hashed = (hashed * 131 + codes[end - 1]) & 0xFFFFFFFFFFFF
        end -= 1
    return hashed


@kernel
def _is_capital(code: int) -> bool:
    return ord("A") <= code <= ord("Z")


@kernel
def _is_apostrophe(code: int) -> bool:
    return code in (_APOSTROPHE, _CURLY_APOSTROPHE)


@kernel
def _ending(
    codes: Array, at: int, ends_acronym: bool, in_word: Array, no_plurals: Array, long_endings: bool
) -> tuple[int, int, bool]:
    """What to cut for the s at `at`, as start and end; and whether that is a long ending.

    The end is 0 if there is nothing to cut. A stem has at least three letters, unless it is an acronym. Before the
    first of `codes` comes the last, which is a zero.
    """
    if in_word[codes[at + 1]]:
        return 0, 0, False
    before = codes[at - 1]
    earlier = codes[at - 2]
    if _is_apostrophe(before) and in_word[earlier]:
        return at - 1, at + 1, False
    # Tokenised text has "Parkinson ' s" or "Parkinson 's", and keeps those spaces where it is only folded.
    if before == _SPACE and _is_apostrophe(earlier) and codes[at - 3] == _SPACE:
        return at - 3, at + 1, False
    if _is_apostrophe(before) and earlier == _SPACE:
        return at - 2, at + 1, False
    if _is_apostrophe(codes[at + 1]) and (codes[at + 2] == _SPACE or in_word[codes[at + 2]]):
        if codes[at + 2] == _S and not in_word[codes[at + 3]]:  # In "James's", the next s is the ending.
            return 0, 0, False
        return at + 1, at + 2, False
    if ends_acronym:
        return at, at + 1, False
    if before in (_S, _U, _I) or not (in_word[before] and in_word[earlier] and in_word[codes[at - 3]]):
        return 0, 0, False
    word = _word_before(codes, at + 1, in_word)
    if no_plurals[np.searchsorted(no_plurals[:-1], word)] == word:
        return 0, 0, False
    takes_es = earlier in (_S, _X, _Z, _O, _I) or (earlier == _H and codes[at - 3] in (_C, _S))
    is_long = long_endings and before == _E and takes_es and in_word[codes[at - 4]]
    return at - is_long, at + 1, is_long


@kernel
def _uninflect(
    text: Respelt, letters_s: Array, in_word: Array, no_plurals: Array, long_endings: bool
) -> tuple[Array, Array]:
    """The stretches of `text` near an ending, without it and each with a zero; and where each code point came from.

    `letters_s` are the places of the letter s. `text` is copied up to `done`, and the current stretch ends at `reach`.
    """
    codes, source, written = text
    capacity = len(codes) + len(letters_s) + 1
    plain = np.empty(capacity, np.uint32)
    origin = np.empty(capacity, np.int64)
    size = done = reach = 0
    for at in letters_s:
        ends_acronym = (
            written[source[at]] == _S and _is_capital(written[source[at - 1]]) and _is_capital(written[source[at - 2]])
        )
        start, end, is_long = _ending(codes, at, ends_acronym, in_word, no_plurals, long_endings)
        if start < done or not end or (long_endings and not is_long and start > reach):
            continue
        if start - _REACH > reach:  # Close the current stretch with a zero, and begin another.
            for i in range(done, reach + 1):
                plain[size] = codes[i] * (i < reach)
                origin[size] = i
                size += 1
            done = start - _REACH
        for i in range(done, start):
            plain[size] = codes[i]
            origin[size] = i
            size += 1
        if is_long and plain[size - 1] == _I:
            plain[size - 1] = _Y
        if in_word[codes[end]]:  # The normal form of "Graves' disease" has no space after the apostrophe.
            plain[size] = _SPACE
            origin[size] = start
            size += 1
        done = end
        reach = min(end + _REACH, len(codes) - 1)
    for i in range(done, reach + 1):
        plain[size] = codes[i] * (i < reach)
        origin[size] = i
        size += 1
    return plain[:size], origin[:size]


@kernel
def _join(
    first: Array,
    shorter: Array,
    length: Array,
    node: Array,
    plain_first: Array,
    plain_shorter: Array,
    plain_length: Array,
    plain_node: Array,
    origin: Array,
    codes: Array,
) -> tuple[Array, Array, Array, Array]:
    """The `Matches` in `codes`, with those in the plain text added. `origin` places the plain text in `codes`.

    Of two matches that are as long, the one in `codes` stays, unless its node is -1.
    """
    count = len(node)
    room = np.empty(len(plain_node), np.int32)
    shorter = np.append(shorter, room)
    length = np.append(length, room)
    node = np.append(node, room)
    for at in range(len(plain_first)):
        match = plain_first[at]
        while match >= 0:
            start = origin[at]
            end = origin[at + plain_length[match]]
            # A possessive that ends a name is no part of it.
            last = origin[at + plain_length[match] - 1] + 1
            is_possessive = last < end and (_is_apostrophe(codes[last]) or codes[last] == _SPACE)
            if not is_possessive:
                # The match belongs between `longer` and `following`, in the chain of those at its start.
                longer = -1
                following = first[start]
                while following >= 0 and length[following] > end - start:
                    longer = following
                    following = shorter[following]
                if following < 0 or length[following] < end - start:
                    shorter[count] = following
                    length[count] = end - start
                    node[count] = plain_node[match]
                    if longer < 0:
                        first[start] = count
                    else:
                        shorter[longer] = count
                    count += 1
                elif node[following] < 0:
                    node[following] = plain_node[match]
            match = plain_shorter[match]
    return first, shorter[:count], length[:count], node[:count]
