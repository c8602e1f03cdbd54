"""Choosing a tokenizer, and so an encoder, by the language of some texts."""

import re
from collections.abc import Iterable

from kg.segmenting import ENGLISH_FUNCTION_WORDS
from pipeline.settings import DEFAULT_TOKENIZER

FOR_ENGLISH = "FacebookAI/roberta-base"
FOR_ANY_LANGUAGE = "FacebookAI/xlm-roberta-base"
_SAMPLED_CHARACTERS_PER_TEXT = 200
# These three are shares of the letters. The one for Han is low, since Chinese texts may be mostly Latin names.
_MOST_KANA_OR_HANGUL = 0.1
_LEAST_HAN = 0.02
_LEAST_ASCII = 0.98
_LEAST_FUNCTION_WORDS = 0.15  # This is a share of the words.


def tokenizer_for(texts: Iterable[str]) -> str:
    """The name of the tokenizer that suits the texts' language."""
    sample = " ".join(text[:_SAMPLED_CHARACTERS_PER_TEXT] for text in texts).lower()

    def count(pattern: str) -> int:
        return len(re.findall(pattern, sample))

    letters = count(r"[^\W\d_]")
    if count("[\u3040-\u30ff\uac00-\ud7af]") > _MOST_KANA_OR_HANGUL * letters:
        return FOR_ANY_LANGUAGE
    if count("[\u3400-\u9fff]") >= _LEAST_HAN * letters:
        return DEFAULT_TOKENIZER
    any_function_word = "|".join(ENGLISH_FUNCTION_WORDS.split())
    function_words = count(rf"\b(?:{any_function_word})\b")
    if count("[a-z]") >= _LEAST_ASCII * letters and function_words >= _LEAST_FUNCTION_WORDS * count("[a-z]+"):
        return FOR_ENGLISH
    return FOR_ANY_LANGUAGE
