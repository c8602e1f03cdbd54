"""A span and a name compared word by word, which tells what their letters in common can't.

"blood pressure" has most of the letters of "low blood pressure", and "type 1 diabetes" those of "type 2 diabetes".
Numbers are compared however they are written: type II, type Ⅱ, type two, type 2 and 二型 all have a 2.
"""

import functools
import re
import unicodedata
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kg.text import fold_table

_ROMAN = "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx xxi xxii xxiii xxiv xxv"
_CARDINALS = "one two three four five six seven eight nine ten eleven twelve"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_VALUES = {word: value for words in (_ROMAN, _CARDINALS, _ORDINALS) for value, word in enumerate(words.split(), 1)}
_HAN_DIGITS = "〇一二三四五六七八九"
_LETTER = "[a-zß-öø-ɏḀ-ỿ]"  # A Latin letter, with or without accents.

# A subtype's letter may cling to a small Roman numeral, as in IIb. Beyond IV that would take "via" for a number.
_NUMBER_WORD = re.compile(
    rf"(?i)(?<!{_LETTER})(?:(i{{1,3}}|iv)(?=[abc](?!{_LETTER}))|({'|'.join(_VALUES)})(?!{_LETTER}))"
)
_HAN_NUMBER = re.compile(f"([{_HAN_DIGITS}]?)十([{_HAN_DIGITS}]?)|[{_HAN_DIGITS}]")
_HAN_ORDINAL = re.compile("[甲乙丙丁戊](?=[型类级等])")
_DIGITS = re.compile(r"(\d+)(?:(?:st|nd|rd|th)\b)?")
_MAY_HAVE_NUMBER = rf"(?i)[\pN十{_HAN_DIGITS}]|(?:^|[^a-z])(?:{'|'.join(_VALUES)})[abc]?(?:$|[^a-z])"

_HAN = "\u3400-\u9fff"
_WORD = re.compile(rf"\d+|[{_HAN}]|[^\W\d_{_HAN}]+")
_POSSESSIVE = re.compile(r"\s*['’]\s*s\b")
_BRITISH_VOWEL = re.compile(r"[ao](?=e)|(?<=\w\wo)u(?=r)")
# These make an adjective, a noun or a plural of one stem. Endings such as -itis, -oma and -ate make another thing.
_ENDING = re.compile(
    r"(?<=[a-z]{4})(?:a?[st])?(?:ical|ic|ive|ion|ian|ism|(?:ic)?it(?:y|ie)|ous|ia|ie|al|ar|is|ed|ing|[aey])?s?$"
)
_NEGATIONS = frozenset(["no", "non", "not", "without", *"不非无未"])
_FILLERS = "of the and in to with by disease disorder syndrome type 的 性 型 病 症 征"
_SHORTEST_MISSPELT = 8  # In a word of fewer letters, one other letter often makes another word.


class WordDifference(NamedTuple):
    """How many words only the span has, and only the name; and whether the two can be one thing at all."""

    only_in_span: int
    only_in_name: int
    conflicts: bool


class _Wording(NamedTuple):
    """A span or a name, taken apart.

    `qualifiers` are the numbers in order, and then the lone letters and the negations. `words` are the other words, but
    for fillers. `letters` are those of all words, with no gap between them.
    """

    words: tuple[str, ...]
    qualifiers: tuple[str, ...]
    letters: str


def difference(span: str, name: str) -> WordDifference:
    of_span = _wording(span)
    of_name = _wording(name)
    if of_span.letters == of_name.letters:  # "thrombo-embolism" and "thromboembolism"
        return WordDifference(0, 0, conflicts=False)
    return WordDifference(
        only_in_span=_unmatched(of_span.words, of_name.words),
        only_in_name=_unmatched(of_name.words, of_span.words),
        conflicts=of_span.qualifiers != of_name.qualifiers,
    )


@functools.lru_cache(maxsize=1 << 16)
def family_of(name: str) -> str:
    """What a name with a number, a lone letter or a negation shares with those that differ only in that. Else empty."""
    wording = _wording(_HAN_ORDINAL.sub("1", name))
    if not wording.qualifiers:
        return ""
    return " ".join(sorted(map(_stem, wording.words)))


def with_digits(text: str) -> str:
    """`text` with each number in digits, and apart from the letters around it: "type IIb" becomes "type 2 b"."""
    text = unicodedata.normalize("NFKC", text)
    text = _NUMBER_WORD.sub(lambda match: f" {_VALUES.get(match[0].lower(), match[0])} ", text)
    text = _HAN_NUMBER.sub(_han_value, text)
    return " ".join(_DIGITS.sub(r" \1 ", text).split())


def each_with_digits(texts: pa.Array) -> pa.Array:
    """`with_digits` for many texts, of which most have no number."""
    may_have_number = pc.match_substring_regex(pc.utf8_normalize(texts, "NFKC"), _MAY_HAVE_NUMBER)
    rewritten = [with_digits(text) for text in texts.filter(may_have_number).to_pylist()]
    return pc.replace_with_mask(texts, may_have_number, pa.array(rewritten, texts.type))


def _han_value(match: re.Match[str]) -> str:
    if "十" not in match[0]:
        return str(_HAN_DIGITS.index(match[0]))
    tens = _HAN_DIGITS.index(match[1] or "一")
    ones = _HAN_DIGITS.index(match[2] or "〇")
    return str(10 * tens + ones)


@functools.lru_cache(maxsize=1 << 16)
def _wording(text: str) -> _Wording:
    text = _plain(with_digits(text))
    words = _WORD.findall(_POSSESSIVE.sub("", text))
    numbers = [str(int(word)) for word in words if word.isdecimal()]
    signs = sorted(word for word in words if word in _NEGATIONS or re.fullmatch("[a-z]", word))
    others = [word for word in words if not word.isdecimal() and word not in signs]
    return _Wording(
        words=tuple(word for word in others if _stem(word) not in _filler_stems()),
        qualifiers=(*numbers, *signs),
        letters="".join(f"<{word}>" if word.isdecimal() else word for word in words),
    )


def _plain(text: str) -> str:
    """`text` in small letters and simplified script, and without accents."""
    table = fold_table()
    letters = (letter for letter in unicodedata.normalize("NFD", text) if not "\u0300" <= letter <= "\u036f")
    folded = "".join(chr(table[ord(letter)]) for letter in letters)
    return unicodedata.normalize("NFC", folded)


@functools.lru_cache(maxsize=1 << 16)
def _stem(word: str) -> str:
    return _ENDING.sub("", _BRITISH_VOWEL.sub("", word), count=1)


@functools.cache
def _filler_stems() -> frozenset[str]:
    return frozenset(map(_stem, _FILLERS.split()))


def _unmatched(words: tuple[str, ...], others: tuple[str, ...]) -> int:
    """How many of `words` are not among `others`, by their stems or as a misspelling."""
    stems = set(map(_stem, others))
    lone = [word for word in words if _stem(word) not in stems]
    long_enough = [other for other in others if len(other) >= _SHORTEST_MISSPELT - 1]
    return sum(not any(_is_misspelling(word, other) for other in long_enough) for word in lone)


def _is_misspelling(one: str, other: str) -> bool:
    """Whether they are long, and differ by one letter somewhere in their middle."""
    longest = max(len(one), len(other))
    if longest < _SHORTEST_MISSPELT:
        return False
    before = _common_start(one, other)
    after = _common_start(one[before:][::-1], other[before:][::-1])
    return before >= 2 and after >= 3 and before + after >= longest - 1


def _common_start(one: str, other: str) -> int:
    """How many letters the two words begin with alike."""
    for at, (letter, other_letter) in enumerate(zip(one, other, strict=False)):
        if letter != other_letter:
            return at
    return min(len(one), len(other))
