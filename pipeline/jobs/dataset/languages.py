"""The tokenizer, and so the encoder, for a dataset that names none."""

import re
from collections.abc import Iterable

from kg.segmenting import ENGLISH_FUNCTION_WORDS
from pipeline.settings import DEFAULT_TOKENIZER

FOR_ENGLISH, FOR_ANY_LANGUAGE = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"

_CHARACTERS_OF_A_TEXT = 200
_LEAST_HAN, _MOST_KANA_OR_HANGUL = 0.02, 0.1  # Of the letters. Chinese texts may be mostly Latin names.
_LEAST_ASCII, _LEAST_FUNCTION_WORDS = 0.98, 0.15  # Of the letters, and of the words.


def suited_to(texts: Iterable[str]) -> str:
    sample = " ".join(text[:_CHARACTERS_OF_A_TEXT] for text in texts).lower()

    def count(pattern: str) -> int:
        return len(re.findall(pattern, sample))

    letters = count(r"[^\W\d_]")
    if count("[\u3040-\u30ff\uac00-\ud7af]") > _MOST_KANA_OR_HANGUL * letters:
        return FOR_ANY_LANGUAGE
    if count("[\u3400-\u9fff]") >= _LEAST_HAN * letters:
        return DEFAULT_TOKENIZER
    function_words = count(rf"\b(?:{'|'.join(ENGLISH_FUNCTION_WORDS.split())})\b")
    if count("[a-z]") >= _LEAST_ASCII * letters and function_words >= _LEAST_FUNCTION_WORDS * count("[a-z]+"):
        return FOR_ENGLISH
    return FOR_ANY_LANGUAGE
