"""Names that share a normal form, and differ in their capitals or accents: MAP and map, or má and mà.

A name with a tag (see `kg.spelling`) lies one step beyond its normal form in the trie, where no text can lead. A search
stops at the normal form, and the tag of what is written there chooses the name:

1. the acronym, for a text in capitals;
2. else the name with just the text's accents;
3. else the name with no tag;
4. else the one with the lowest tag, if the text only leaves accents out or adds some, and changes none. That may
   be an acronym only in Chinese text, where people type hpv for HPV, and no English word is meant.

Where there is no name without a tag, the normal form's node is a *stand-in*, and holds the tag for the last step.
"""

import numpy as np

from kg import trie
from kg.ragged import Array
from kg.spelling import ACRONYM, FIRST_TAG

STAND_IN = np.uint32(1 << 30)


def add_stand_ins(name_trie: Array, name_of_node: Array, tagged: Array) -> None:
    """Make the normal forms of the `tagged` nodes words of `name_trie`, once it has all its names."""
    tags = trie.last_codes(name_trie, tagged) - FIRST_TAG
    order = np.argsort(tags)  # An acronym comes last, and the order of the graph's parts has no say.
    forms, first = np.unique(trie.parents(name_trie, tagged[order]), return_index=True)
    is_new = trie.end_words(name_trie, forms)
    lowest_tags = tags[order[first[is_new]]]
    name_of_node[forms[is_new]] = STAND_IN | lowest_tags


def choose(
    name_trie: Array,
    name_of_node: Array,
    forms: Array,
    tags: Array,
    in_chinese: Array | bool = False,
    any_will_do: bool = False,
) -> Array:
    """The node of the name that is meant at each of the nodes `forms`, by a text with `tags`; or -1.

    With `any_will_do`, the last step takes the name with the lowest tag however the text is written.
    """
    held = name_of_node[forms].astype(np.int64)
    if not tags.any() and not (held & STAND_IN).any():
        return forms
    is_stand_in = held & STAND_IN != 0
    lowest_tag = held & (2 * ACRONYM - 1)
    accents = tags & (ACRONYM - 1)
    has_like_accents = (lowest_tag & accents == accents) | (lowest_tag & accents == lowest_tag)
    agrees = np.where(lowest_tag == ACRONYM, in_chinese, has_like_accents)
    last_resort = lowest_tag * (is_stand_in & (agrees | any_will_do))

    chosen = np.where(is_stand_in, -1, forms)
    for wanted in (last_resort, accents, tags & ACRONYM):  # The best comes last, and 0 wants no tag.
        tried = np.flatnonzero(wanted)
        found = trie.children(name_trie, forms[tried], FIRST_TAG + wanted[tried])
        exists = found >= 0
        chosen[tried[exists]] = found[exists]
    return chosen


def is_acronym(name_trie: Array, nodes: Array) -> Array:
    return trie.last_codes(name_trie, nodes) == FIRST_TAG + ACRONYM
