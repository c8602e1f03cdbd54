"""Abbreviations that a text defines, as in "myocardial infarction (MI)". It follows Schwartz and Hearst (2003)."""

import re

_BRACKETED = re.compile(r"[(（]\s*([^\W_][^()（）]{1,120}?)\s*(?:[;,] [^()（）]{0,120}|[；，][^()（）]{0,120})?[)）]")
_CLAUSE_END = re.compile(r"[.;:!?(\[] |[。；，：、（(]\s*$")
_WORD = re.compile(r"[A-Za-z0-9]+")
_LONGEST_SHORT_FORM = 10
_REACH = 200  # A long form is looked for in this many characters before the bracket.


def defined_in(text: str) -> dict[str, str]:
    """Each short form's long one. Either may be the one in brackets, and a first definition holds."""
    found: dict[str, str] = {}
    for match in _BRACKETED.finditer(text):
        bracketed = match[1]
        before = text[max(match.start() - _REACH, 0) : match.start()]
        words = _CLAUSE_END.split(before)[-1].split()
        if _is_short_form(bracketed):
            long = _long_form(bracketed, words)
            if long:
                found.setdefault(bracketed, long)
        elif words and _is_spelt_out_by(words[-1], bracketed):
            found.setdefault(words[-1], bracketed)
    return found


def spelt_out(words: str, defined: dict[str, str]) -> str:
    """`words`, with each short form replaced by its long one, also in the plural: "acute MIs"."""
    if not defined or words in defined:
        return defined.get(words, words)

    def long_form(match: re.Match[str]) -> str:
        word = match[0]
        long = defined.get(word) or defined.get(word.removesuffix("s")) or defined.get(f"{word}s")
        if not long:
            return word
        if long != word and long in words:  # The span holds the definition itself.
            return ""
        return long

    return _WORD.sub(long_form, words).replace("()", "").strip()


def _is_short_form(words: str) -> bool:
    return 2 <= len(words) <= _LONGEST_SHORT_FORM and len(words.split()) <= 2 and words != words.lower()


def _is_spelt_out_by(short: str, bracketed: str) -> bool:
    """Whether the `bracketed` words are the long form of the word before them.

    Most brackets after a word are a remark on it. So the word needs two capitals, and must stand for all of them.
    """
    words = bracketed.split()
    is_abbreviation = _is_short_form(short) and sum(map(str.isupper, short)) > 1
    return is_abbreviation and _long_form(short, words) == " ".join(words)


def _long_form(short: str, words: list[str]) -> str | None:
    """The shortest end of `words` that has the short form's letters in order, the first at the start of a word."""
    letters = [letter for letter in short if letter.isalnum()]
    most_words = min(len(letters) + 5, 2 * len(letters))
    text = " ".join(words[-most_words:])
    at = len(text)
    for place in reversed(range(len(letters))):
        letter = letters[place].lower()
        at -= 1
        while at >= 0 and (text[at].lower() != letter or (place == 0 and not _starts_word(text, at))):
            at -= 1
        if at < 0:
            return None
    long = text[at:]
    repeats_short = re.search(rf"(?i)(?<!\w){re.escape(short)}(?!\w)", long)
    if len(long) <= len(short) or repeats_short:
        return None
    return long


def _starts_word(text: str, at: int) -> bool:
    return at == 0 or not text[at - 1].isalnum()
