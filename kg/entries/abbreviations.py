"""Abbreviations that a text defines, as in "myocardial infarction (MI)". It follows Schwartz and Hearst (2003)."""

import re

_BRACKETED = re.compile(r"[(（]\s*([^\W_][^()（）]{1,120}?)\s*(?:[;,] [^()（）]{0,120}|[；，][^()（）]{0,120})?[)）]")
_CLAUSE_END = re.compile(r"[.;:!?(\[] |[。；，：、（(]\s*$")
_WORD = re.compile(r"[A-Za-z0-9]+")
_LONGEST_SHORT_FORM, _REACH = 10, 200  # Characters.


def defined_in(text: str) -> dict[str, str]:
    """Each short form's long one. Either may be the one in brackets, and a first definition holds."""
    found: dict[str, str] = {}
    for match in _BRACKETED.finditer(text):
        words = _CLAUSE_END.split(text[max(match.start() - _REACH, 0) : match.start()])[-1].split()
        if _is_short_form(match[1]):
            short = match[1]
            long = _long_form(short, words)
        else:
            short = "".join(words[-1:])
            long = match[1] if _is_spelt_out_by(short, match[1]) else None
        if long:
            found.setdefault(short, long)
    return found


def spelt_out(words: str, defined: dict[str, str]) -> str:
    """With each short form replaced by its long one, also in the plural: "acute MIs"."""
    if not defined or words in defined:
        return defined.get(words, words)

    def long_form(match: re.Match[str]) -> str:
        word = match[0]
        long = defined.get(word) or defined.get(word.removesuffix("s")) or defined.get(f"{word}s") or word
        return "" if long != word and long in words else long  # The span may hold the definition itself.

    return _WORD.sub(long_form, words).replace("()", "").strip()


def _is_short_form(words: str) -> bool:
    return 2 <= len(words) <= _LONGEST_SHORT_FORM and len(words.split()) <= 2 and words != words.lower()


def _is_spelt_out_by(short: str, bracketed: str) -> bool:
    """Most brackets after a word are a remark on it. So the word needs two capitals, and must stand for all of them."""
    words = bracketed.split()
    is_abbreviation = _is_short_form(short) and sum(map(str.isupper, short)) > 1
    return is_abbreviation and _long_form(short, words) == " ".join(words)


def _long_form(short: str, words: list[str]) -> str | None:
    """The shortest end of `words` that has the short form's letters in order, the first at the start of a word."""
    letters = [letter for letter in short if letter.isalnum()]
    text = " ".join(words[-min(len(letters) + 5, 2 * len(letters)) :])
    at = len(text)
    for place, letter in reversed(list(enumerate(letters))):
        at -= 1
        while at >= 0 and (text[at].lower() != letter.lower() or (place == 0 and at and text[at - 1].isalnum())):
            at -= 1
        if at < 0:
            return None
    long = text[at:]
    repeats_it = re.search(rf"(?i)(?<!\w){re.escape(short)}(?!\w)", long)
    return long if len(long) > len(short) and not repeats_it else None
