"""English plurals and possessives: "strokes" matches the name stroke, and "Parkinson's disease" Parkinson disease.

The text around each such ending is searched again without the ending, and what is found joins the exact matches.
"""

import numpy as np

from kg import trie
from kg.scripts import word_characters
from kg.support.kernels import kernel
from kg.support.ragged import Array

_REACH = 64  # Code points on each side of an ending within which a name must lie.
_SHORTEST_STEM = 3
_C, _E, _H, _I, _O, _S, _U, _X, _Y, _Z = map(ord, "cehiosuxyz")
_SPACE, _APOSTROPHE, _CURLY_APOSTROPHE = map(ord, " '’")


def find(names: Array, codes: Array) -> trie.Matches:
    """As `trie.find`, with the inflected forms. Each has the length of its whole form in folded `codes`."""
    matches, letters_s = trie.find(names, codes), np.flatnonzero(codes == _S)
    # An ending such as "ses" has two readings: "diseases" loses one letter, and "viruses" two.
    for long_endings in (False, True) if len(letters_s) else ():
        plain, origin = _uninflect(codes, letters_s, word_characters(), long_endings)
        if len(plain) > 1:
            matches = trie.Matches(*_join(*matches, *trie.find(names, plain), origin, codes))
    return matches


@kernel
def _is_apostrophe(code: int) -> bool:
    return code in (_APOSTROPHE, _CURLY_APOSTROPHE)


@kernel
def _ending(codes: Array, at: int, in_word: Array, long_endings: bool) -> tuple[int, int, bool]:
    """What to cut for the s at `at`, as start and end; and whether that is a long ending."""
    if at < _SHORTEST_STEM or in_word[codes[at + 1]]:
        return 0, 0, False
    before, earlier = codes[at - 1], codes[at - 2]
    if _is_apostrophe(before) and in_word[earlier]:
        return at - 1, at + 1, False
    if before == _SPACE and _is_apostrophe(earlier) and codes[at - 3] == _SPACE:  # As tokenised text has it.
        return at - 3, at + 1, False
    if _is_apostrophe(before) and earlier == _SPACE:
        return at - 2, at + 1, False
    if _is_apostrophe(codes[at + 1]) and codes[at + 2] == _SPACE:
        return at + 1, at + 2, False
    if before in (_S, _U, _I) or not (in_word[before] and in_word[earlier] and in_word[codes[at - 3]]):
        return 0, 0, False
    takes_es = earlier in (_S, _X, _Z, _O, _I) or (earlier == _H and codes[at - 3] in (_C, _S))
    is_long = long_endings and before == _E and takes_es and at > _SHORTEST_STEM and in_word[codes[at - 4]]
    return at - is_long, at + 1, is_long


@kernel
def _uninflect(codes: Array, letters_s: Array, in_word: Array, long_endings: bool) -> tuple[Array, Array]:
    """The stretches of `codes` near an ending, without it and each with a zero; and where each code point came from."""
    plain, origin = (
        np.empty(len(codes) + len(letters_s) + 1, np.uint32),
        np.empty(len(codes) + len(letters_s) + 1, np.int64),
    )
    size = done = reach = 0
    for at in letters_s:
        start, end, is_long = _ending(codes, at, in_word, long_endings)
        if start < done or not end or (long_endings and not is_long and start > reach):
            continue
        if start - _REACH > reach:
            for i in range(done, reach + 1):
                plain[size], origin[size] = codes[i] * (i < reach), i
                size += 1
            done = start - _REACH
        for i in range(done, start):
            plain[size], origin[size] = codes[i], i
            size += 1
        if is_long and plain[size - 1] == _I:
            plain[size - 1] = _Y
        done, reach = end, min(end + _REACH, len(codes) - 1)
    for i in range(done, reach + 1):
        plain[size], origin[size] = codes[i] * (i < reach), i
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
    """The first `Matches` with those of the second that span an ending. Of two that are as long, the first stays."""
    count, room = len(node), np.empty(len(plain_node), np.int32)
    shorter, length, node = np.append(shorter, room), np.append(length, room), np.append(node, room)
    for at in range(len(plain_first)):
        match = plain_first[at]
        while match >= 0:
            start, end = origin[at], origin[at + plain_length[match]]
            # A possessive that ends a name is no part of it.
            last = origin[at + plain_length[match] - 1] + 1
            is_possessive = last < end and (_is_apostrophe(codes[last]) or codes[last] == _SPACE)
            if end - start > plain_length[match] and not is_possessive:
                longer, following = -1, first[start]
                while following >= 0 and length[following] > end - start:
                    longer, following = following, shorter[following]
                if following < 0 or length[following] < end - start:
                    shorter[count], length[count], node[count] = following, end - start, plain_node[match]
                    if longer < 0:
                        first[start] = count
                    else:
                        shorter[longer] = count
                    count += 1
            match = plain_shorter[match]
    return first, shorter[:count], length[:count], node[:count]
