"""The numbers in a name, however they are written: type II, type Ⅱ, type two, type 2 and 二型 all have a 2."""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

_ROMAN = "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx xxi xxii xxiii xxiv xxv"
_CARDINALS = "one two three four five six seven eight nine ten eleven twelve"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_VALUES = {word: value for words in (_ROMAN, _CARDINALS, _ORDINALS) for value, word in enumerate(words.split(), 1)}
_HAN_DIGITS = "〇一二三四五六七八九"
_LETTER = "[a-zß-öø-ɏḀ-ỿ]"  # Latin, with its accents.

# A subtype's letter may cling to a small Roman numeral, as in IIb. Beyond IV that would take "via" for a number.
_WORD = re.compile(rf"(?i)(?<!{_LETTER})(?:(i{{1,3}}|iv)(?=[abc](?!{_LETTER}))|({'|'.join(_VALUES)})(?!{_LETTER}))")
_HAN_NUMBER = re.compile(f"([{_HAN_DIGITS}]?)十([{_HAN_DIGITS}]?)|[{_HAN_DIGITS}]")
_DIGITS = re.compile(r"(\d+)(?:(?:st|nd|rd|th)\b)?")
_MAY_HAVE_ONE = rf"(?i)[\pN十{_HAN_DIGITS}]|(?:^|[^a-z])(?:{'|'.join(_VALUES)})[abc]?(?:$|[^a-z])"


def with_digits(text: str) -> str:
    """With each number in digits, and apart from the letters around it: "type IIb" becomes "type 2 b"."""
    text = unicodedata.normalize("NFKC", text)
    text = _WORD.sub(lambda match: f" {_VALUES.get(match[0].lower(), match[0])} ", text)
    text = _HAN_NUMBER.sub(_han_value, text)
    return " ".join(_DIGITS.sub(r" \1 ", text).split())


def each_with_digits(texts: pa.Array) -> pa.Array:
    """`with_digits` for many texts, of which most have no number."""
    may_have_one = pc.match_substring_regex(pc.utf8_normalize(texts, "NFKC"), _MAY_HAVE_ONE)
    rewritten = [with_digits(text) for text in texts.filter(may_have_one).to_pylist()]
    return pc.replace_with_mask(texts, may_have_one, pa.array(rewritten, texts.type))


def _han_value(match: re.Match[str]) -> str:
    if "十" not in match[0]:
        return str(_HAN_DIGITS.index(match[0]))
    tens = _HAN_DIGITS.index(match[1] or "一")
    ones = _HAN_DIGITS.index(match[2] or "〇")
    return str(10 * tens + ones)
