"""Links: how the graph joins each name in one text of a pair to the other text.

A name is `same` if the other text has it too, and an `alias` if the other text has another name of its entity. Any
other name is joined, if it can be, to something that only the other text has: as the `subject` of a fact whose object
is there, or else as the `sibling` of a name with which it shares a predicate and an object. Otherwise it is `alone`.
"""

from typing import NamedTuple

import numpy as np

from kg import marking
from kg.filters import names_of
from kg.kernels import kernel
from kg.linking import Mentions
from kg.ragged import Array, offsets_of, ranges
from kg.records import Facts
from kg.relevance import Candidates
from kg.scripts import word_characters
from kg.store import Store
from kg.text import Texts, decode, hash_slices

RELATIONS = ("same", "alias", "subject", "sibling", "alone")
SAME, ALIAS, SUBJECT, SIBLING, ALONE = range(len(RELATIONS))
_NO_LINK = -1  # A mention has this relation if it is the far end of another's `same` or `alias`.

# A sibling's grade counts how many of these its group of names exceeds.
_GROUP_SIZES = (10, 100, 1000)
# A subject's grade says whether its own text asks for that fact: it asks for none, for another, nearly, or just so.
_ASKS_NOTHING, _ASKS_ANOTHER, _NEARLY_ASKS, _ASKS = range(4)
_LEAST_SCORE_OF_A_QUESTION = 2_000  # As `kg.relevance` scores a fact. One shared character of a few gives this.
_NEARLY = 1_500

# The rows of an array of links, which has a column for each mention.
RELATION, GRADE, FACT, OTHER_START, OTHER_END = range(5)
_EMPTY = -1  # A free slot of a hash table. No name has this number, and no group this key.
_STAMPS = 1 << 14


class FactKeys(NamedTuple):
    """What linking needs of some facts.

    `subject` and `object` are the store's numbers for those names, or -1. `group` is a negative hash of the predicate
    and the object, and `grade` says how many names share those. `objects` are folded.
    """

    subject: Array
    object: Array
    group: Array
    grade: Array
    objects: Texts

    def joined(self, other: "FactKeys") -> "FactKeys":
        codes = np.append(self.objects.codes, other.objects.codes)
        offsets = np.append(self.objects.offsets, self.objects.offsets[-1] + other.objects.offsets[1:])
        numbers = (np.append(ours, theirs) for ours, theirs in zip(self[:-1], other[:-1], strict=True))
        return FactKeys._make([*numbers, Texts(codes, offsets)])


class KeyMaker:
    """Makes the keys of a store's facts. The sizes of groups are estimated from a sample of its names."""

    def __init__(self, store: Store) -> None:
        self._store = store
        names = marking.sampled_names(store)
        facts = store.facts(names)
        groups, counts = np.unique(_groups_of(decode(facts.cells).folded()), return_counts=True)
        # A group that the sample has once may have no other name, however large the graph.
        sizes = (counts - 1) * store.info.names / max(len(names), 1) + 1
        grades = np.searchsorted(_GROUP_SIZES, sizes)
        self._groups = np.append(groups[grades > 0], 0)  # The zero is above every group, and has the grade 0.
        self._grades = np.append(grades[grades > 0], 0)

    def keys_of(self, facts: Facts) -> FactKeys:
        cells = decode(facts.cells).folded()
        spells_subject = facts.spells_subject()
        subjects = self._store.numbers(names_of(facts.subjects(spells_subject)))
        objects = facts.cells.take(np.arange(2, len(facts.cells), 3))
        groups = _groups_of(cells)
        places = np.searchsorted(self._groups, groups)
        starts = cells.offsets[2:-1:3]
        lengths = cells.offsets[3::3] - starts
        return FactKeys(
            subject=subjects[np.cumsum(spells_subject) - 1],
            object=self._store.numbers(names_of(objects)),
            group=groups,
            grade=np.where(self._groups[places] == groups, self._grades[places], 0),
            objects=Texts(cells.codes[ranges(starts, lengths)], offsets_of(lengths)),
        )


def find_links(texts: Texts, mentions: Mentions, candidates: Candidates, keys: FactKeys) -> tuple[Array, Array]:
    """The numbers of the mentions that have a link, and an array of their links.

    `texts` are folded, and each two are a pair. `mentions` have the store's numbers for their names. `candidates` offer
    each mention's facts, scored against its own text alone. A link's other end is a place in `texts`, or 0 to 0.
    """
    links = np.zeros((OTHER_END + 1, len(mentions.name)), np.int64)
    links[RELATION] = ALONE
    links[FACT] = -1
    bounds = np.searchsorted(mentions.start, texts.offsets)
    _link_same_names(bounds, mentions, links)
    _link_aliases(bounds, mentions, candidates, keys.subject, links)
    _link_by_facts(texts, bounds, mentions, candidates, keys, word_characters(), links)
    linked = np.flatnonzero(links[RELATION] != _NO_LINK)
    return linked, links[:, linked]


def _groups_of(cells: Texts) -> Array:
    """For each fact, a hash below -1 of its predicate and its object."""
    hashes = hash_slices(*cells)
    return -2 - ((hashes[1::3] * 31 + hashes[2::3]) & ((1 << 62) - 1))


@kernel
def _link_same_names(bounds: Array, mentions: Mentions, links: Array) -> None:
    """Link each mention whose name the other text has. Text `t` has the mentions `bounds[t]` to `bounds[t + 1]`."""
    for text in range(len(bounds) - 1):
        other_text = text ^ 1
        for mention in range(bounds[text], bounds[text + 1]):
            for other in range(bounds[other_text], bounds[other_text + 1]):
                if links[RELATION, mention] == ALONE and mentions.name[mention] == mentions.name[other]:
                    _match(mention, other, SAME, mentions, links)


@kernel
def _link_aliases(bounds: Array, mentions: Mentions, candidates: Candidates, subjects: Array, links: Array) -> None:
    """Link each mention that is an alias of a name in the other text, or of an entity that such a name is an alias of.

    The second holds only for a name that has no facts of its own, or stands for one entity. A word with many synonyms
    shares one of them with many others. A mention has its own facts first, and then those of the entities that it is
    an alias of. `subjects` has each fact's.
    """
    for text in range(len(bounds) - 1):
        other_text = text ^ 1
        for mention in range(bounds[text], bounds[text + 1]):
            name = mentions.name[mention]
            entities = _subjects_offered(mention, candidates, subjects)
            previous = name
            for place in range(len(entities)):
                entity = entities[place]
                if entity == previous or entity < 0:
                    continue
                is_clear = entities[0] != name or (previous == name and entity == entities[-1])
                previous = entity
                for other in range(bounds[other_text], bounds[other_text + 1]):
                    if links[RELATION, other] != ALONE or links[RELATION, mention] != ALONE:
                        continue
                    is_shared = is_clear and (_subjects_offered(other, candidates, subjects) == entity).any()
                    if is_shared or mentions.name[other] == entity:
                        _match(mention, other, ALIAS, mentions, links)
                        links[FACT, mention] = candidates.first[mention] + place


@kernel
def _subjects_offered(mention: int, candidates: Candidates, subjects: Array) -> Array:
    first = candidates.first[mention]
    return subjects[first : first + candidates.offsets[mention + 1] - candidates.offsets[mention]]


@kernel
def _match(mention: int, other: int, relation: int, mentions: Mentions, links: Array) -> None:
    """Link `mention` to `other`, which then needs no link of its own."""
    links[RELATION, mention] = relation
    links[OTHER_START, mention] = mentions.start[other]
    links[OTHER_END, mention] = mentions.end[other]
    if links[RELATION, other] == ALONE:
        links[RELATION, other] = _NO_LINK


@kernel
def _link_by_facts(
    texts: Texts,
    bounds: Array,
    mentions: Mentions,
    candidates: Candidates,
    keys: FactKeys,
    is_word: Array,
    links: Array,
) -> None:
    """Link each mention that is still alone by its best-scoring fact whose object is in the other text.

    Failing that, link it to the sibling with which it shares its smallest group. `table` is a hash table from the other
    text's unmatched names, and their groups, to their mentions. `stamps` says which pairs of characters that text has.
    """
    codes, text_starts = texts
    first_facts, offsets, scores = candidates
    is_unmatched = links[RELATION] == ALONE
    most_keys = 0
    for text in range(len(bounds) - 1):
        most_keys = max(most_keys, bounds[text + 1] - bounds[text] + offsets[bounds[text + 1]] - offsets[bounds[text]])
    table = np.empty((4 * most_keys + 2, 2), np.int64)
    stamps = np.full(_STAMPS, -1, np.int64)

    for text in range(len(bounds) - 1):
        other_text = text ^ 1
        if not is_unmatched[bounds[text] : bounds[text + 1]].any():
            continue
        mask = _fill_table(table, bounds[other_text], bounds[other_text + 1], is_unmatched, mentions, candidates, keys)
        own_codes = codes[text_starts[text] : text_starts[text + 1]]
        other_codes = codes[text_starts[other_text] : text_starts[other_text + 1]]
        for at in range(len(other_codes) - 1):
            stamps[_stamp_of(other_codes[at], other_codes[at + 1])] = text
        best_in_text = 0
        for candidate in range(offsets[bounds[text]], offsets[bounds[text + 1]]):
            best_in_text = max(best_in_text, scores[candidate])

        for mention in range(bounds[text], bounds[text + 1]):
            if not is_unmatched[mention]:
                continue
            best_score = -1
            for candidate in range(offsets[mention], offsets[mention + 1]):
                fact = first_facts[mention] + candidate - offsets[mention]
                score = max(scores[candidate], 0)
                if score <= best_score:
                    continue
                # The object may be a name that the other text mentions in any spelling, or just some of its words.
                start = 0
                end = 0
                other = _look_up(table, mask, keys.object[fact])
                words = keys.objects.codes[keys.objects.offsets[fact] : keys.objects.offsets[fact + 1]]
                if other >= 0:
                    start = mentions.start[other]
                    end = mentions.end[other]
                elif len(words) > 1 and stamps[_stamp_of(words[0], words[1])] == text:
                    found = _find(words, other_codes, is_word)
                    if found >= 0 and _find(words, own_codes, is_word) < 0:
                        start = text_starts[other_text] + found
                        end = start + len(words) - 1
                if start < end:
                    best_score = score
                    _set_link(links, mention, SUBJECT, _grade_of_question(score, best_in_text), fact, start, end)
                elif best_score < 0:
                    other = _look_up(table, mask, keys.group[fact])
                    is_closer = links[RELATION, mention] == ALONE or keys.grade[fact] < links[GRADE, mention]
                    if other >= 0 and is_closer:
                        grade = keys.grade[fact]
                        _set_link(links, mention, SIBLING, grade, fact, mentions.start[other], mentions.end[other])


@kernel
def _set_link(links: Array, mention: int, relation: int, grade: int, fact: int, start: int, end: int) -> None:
    links[RELATION, mention] = relation
    links[GRADE, mention] = grade
    links[FACT, mention] = fact
    links[OTHER_START, mention] = start
    links[OTHER_END, mention] = end


@kernel
def _grade_of_question(score: int, best_in_text: int) -> int:
    if best_in_text < _LEAST_SCORE_OF_A_QUESTION:
        return _ASKS_NOTHING
    if score == best_in_text:
        return _ASKS
    if score > best_in_text - _NEARLY:
        return _NEARLY_ASKS
    return _ASKS_ANOTHER


@kernel
def _fill_table(
    table: Array, first: int, end: int, is_unmatched: Array, mentions: Mentions, candidates: Candidates, keys: FactKeys
) -> int:
    """Enter the names and the groups of the unmatched mentions from `first` to `end`, and return the table's mask.

    Only as much of `table` is used as keeps it half empty. Of mentions with one key, the first is kept.
    """
    size = 2
    while size < 2 * (end - first + candidates.offsets[end] - candidates.offsets[first]):
        size *= 2
    table[:size, 0] = _EMPTY
    for mention in range(first, end):
        if is_unmatched[mention]:
            _enter(table, size - 1, mentions.name[mention], mention)
            first_fact = candidates.first[mention]
            for fact in range(first_fact, first_fact + candidates.offsets[mention + 1] - candidates.offsets[mention]):
                _enter(table, size - 1, keys.group[fact], mention)
    return size - 1


@kernel
def _slot_of(table: Array, mask: int, key: int) -> int:
    """The slot that has `key`, or the free one where it would go."""
    slot = key & mask
    while table[slot, 0] != key and table[slot, 0] != _EMPTY:
        slot = (slot + 1) & mask
    return slot


@kernel
def _enter(table: Array, mask: int, key: int, mention: int) -> None:
    slot = _slot_of(table, mask, key)
    if table[slot, 0] == _EMPTY:
        table[slot, 0] = key
        table[slot, 1] = mention


@kernel
def _look_up(table: Array, mask: int, key: int) -> int:
    """The mention that was entered with `key`, or -1."""
    slot = _slot_of(table, mask, key)
    return -1 if table[slot, 0] == _EMPTY else table[slot, 1]


@kernel
def _stamp_of(first: int, second: int) -> int:
    return int(np.int64(first) * 131 + np.int64(second)) & (_STAMPS - 1)


@kernel
def _find(words: Array, text: Array, is_word: Array) -> int:
    """Where `words` first stand in `text` without cutting a Latin word or a number, or -1. A zero ends each.

    One character alone is found only as the whole text, since it would be in most texts by chance.
    """
    length = len(words) - 1
    if length == 1 and len(text) != len(words):
        return -1
    for start in range(len(text) - length):
        matched = 0
        while matched < length and text[start + matched] == words[matched]:
            matched += 1
        if matched == length:
            cuts_start = start > 0 and is_word[words[0]] and is_word[text[start - 1]]
            cuts_end = is_word[words[length - 1]] and is_word[text[start + length]]
            if not (cuts_start or cuts_end):
                return start
    return -1
