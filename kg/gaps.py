"""The frequent terms of some texts that are no names of the graph: what to add to it."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg import trie
from kg.linking import MentionFinder
from kg.ragged import Array
from kg.segmenting import Segmenter
from kg.text import Texts, decode, to_string

_CHARACTERS_READ = 300  # Only this much of each text is read.
_EVERYDAY_COMMONNESS = 13  # jieba counts a noun of this commonness 4,096 times or more.
_LONG_LATIN_WORD = re.compile(r"[^\W\d\u0e00-\U0010ffff]{5,}")


def lacking_terms(finder: MentionFinder, strings: pa.Array, most: int) -> dict[str, int]:
    """The `most` frequent terms that no name covers, each with the number of texts that have it.

    A term is a noun that isn't an everyday word, or a long Latin word.
    """
    texts = decode(pc.utf8_slice_codeunits(strings, 0, _CHARACTERS_READ))
    names = finder.match(texts)
    is_named = np.zeros(len(texts.codes), np.bool_)
    for start, end in zip(names.start.tolist(), names.end.tolist(), strict=True):
        is_named[start:end] = True

    segmenter = finder.segmenter
    counts = _count_unnamed_words(segmenter, texts.folded(), is_named)
    nodes = trie.look_up(segmenter.words, decode(pa.array(counts, pa.string())))
    for word, node in zip(list(counts), nodes.tolist(), strict=True):
        if node >= 0 and not (segmenter.is_noun[node] and segmenter.commonness[node] < _EVERYDAY_COMMONNESS):
            del counts[word]
    return {term: count for term, count in counts.most_common(most) if count > 1}


def _count_unnamed_words(segmenter: Segmenter, texts: Texts, is_named: Array) -> Counter[str]:
    """In how many of the folded `texts` each word occurs, where names don't cover all of its code points."""
    joined = to_string(texts.codes)
    cuts = np.flatnonzero(segmenter.segment(texts.codes).starts_word)
    is_word = np.diff(cuts) > 1
    spans = list(zip(cuts[:-1][is_word].tolist(), cuts[1:][is_word].tolist(), strict=True))
    spans += [word.span() for word in _LONG_LATIN_WORD.finditer(joined)]
    spans = [(start, end) for start, end in spans if not is_named[start:end].all()]

    words = [joined[start:end] for start, end in spans]
    text_numbers = np.searchsorted(texts.offsets, [start for start, _ in spans], side="right").tolist()
    once_in_each_text = dict.fromkeys(zip(text_numbers, words, strict=True))
    return Counter(word for _, word in once_in_each_text)
