"""The frequent terms of some texts that are no names of the graph: what to add to it."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg import trie
from kg.linking import MentionFinder
from kg.text import decode

_CHARACTERS = 300  # Of each text.
_EVERYDAY = 13  # A commonness: jieba counts such a noun 4,096 times or more.
_LATIN_WORD = re.compile(r"[^\W\d\u0e00-\U0010ffff]{5,}")


def lacking_terms(linker: MentionFinder, strings: pa.Array, most: int) -> dict[str, int]:
    """Each with the number of texts that have it: nouns that aren't everyday words, and long Latin words."""
    texts = decode(pc.utf8_slice_codeunits(strings, 0, _CHARACTERS))
    names, named, texts = linker.match(texts), np.zeros(len(texts.codes), np.bool_), texts.folded()
    for start, end in zip(names.start.tolist(), names.end.tolist(), strict=True):
        named[start:end] = True
    whole, segmenter = texts.codes.tobytes().decode("utf-32-le"), linker.segmenter
    cuts = np.flatnonzero(segmenter.segment(texts.codes).starts_word)
    is_word = np.diff(cuts) > 1
    spans = [*zip(cuts[:-1][is_word].tolist(), cuts[1:][is_word].tolist(), strict=True)]
    spans += (word.span() for word in _LATIN_WORD.finditer(whole))
    spans = [(start, end) for start, end in spans if not named[start:end].all()]
    owners = np.searchsorted(texts.offsets, [start for start, _ in spans], side="right").tolist()
    counts = Counter(
        term for _, term in dict.fromkeys(zip(owners, (whole[start:end] for start, end in spans), strict=True))
    )
    nodes = trie.look_up(segmenter.words, decode(pa.array(counts, pa.string())))
    for term, node in zip(list(counts), nodes.tolist(), strict=True):
        if node >= 0 and not (segmenter.is_noun[node] and segmenter.commonness[node] < _EVERYDAY):
            del counts[term]
    return {term: count for term, count in counts.most_common(most) if count > 1}
