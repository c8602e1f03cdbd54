"""How much a row says about each fact of the names that it mentions.

Text is compared by its terms: each Han character or Latin word, and each two that follow one another. A fact scores
by the share of its predicate's terms that occur in the rest of the row, less so by its object's and its sense's, and by
answering what the row asks. Far smaller amounts favour rare names and type-like predicates.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.filters import names_of
from kg.kernels import kernel, prefetch
from kg.linking import Mentions
from kg.predicates import DATE_TOPIC, NUMBER_TOPIC, Cues, find_cues, is_among, traits_of
from kg.ragged import Array
from kg.records import Facts
from kg.scripts import unspaced_characters, word_characters
from kg.text import Texts, decode

# A score below NEVER is a reason why the fact is never chosen.
NEVER = -(1 << 30)
REPEATS_SUBJECT = NEVER - 1
PARAGRAPH = NEVER - 2
UNSUPPORTED = NEVER - 3

# Scores are integers, so that they add up alike in every batch. Each part's weight is shared among its terms.
FULL_MATCH = 10_000  # This is the predicate's weight.
_OBJECT_WEIGHT = 4_000
_SENSE_WEIGHT = 5_000
_PER_PREDICATE_TERM = 300  # Of two predicates that match in full, the longer says more.
_ANSWERS = 4_500
_IS_NUMBER = 800
_PREFERRED = 10 * FULL_MATCH  # No other fact can reach this.
_SAID_AGAIN = 3 * FULL_MATCH  # Of a name's facts whose object the row already has, all but the best lose this.
_SUPPORT = 3_900  # The row must say this much for an everyday word that is no noun. One shared character is less.
_PER_NAME_CHARACTER = 20
_LONG_NAME = 8  # Further characters add nothing.
_PER_COMMONNESS = 40

_LONGEST_OBJECT = 100  # An object of more code points is a paragraph.
_AHEAD = 3  # Facts are prefetched this many mentions ahead.
_YEAR = ord("年")
_FUNCTION_WORDS = "的 了 是 在 和 与 吗 呢 啊 a an the of is are was in on to and"

# Terms are numbered: 0 for none, then characters, hashed words and hashed pairs, 2¹⁶ of each.
_FIRST_WORD = 1 << 16
_FIRST_PAIR = 2 << 16
_TERMS = 3 << 16
_WEIGHT_BITS = 14  # They hold FULL_MATCH and _PER_PREDICATE_TERM together, and leave 18 for a term.
_WEIGHT_MASK = (1 << _WEIGHT_BITS) - 1
# The columns of `FactTerms.table`.
_START, _OBJECT_START, _OBJECT_END, _PRIOR = range(4)
# The classes of code points. Any other (0) is a sign, which ends a phrase.
_CHARACTER, _IN_WORD, _SPACE = range(1, 4)


class Candidates(NamedTuple):
    """Mention `m` offers the facts `first[m]`, `first[m] + 1`, …, scored `scores[offsets[m]:offsets[m + 1]]`."""

    first: Array
    offsets: Array
    scores: Array


class FactTerms(NamedTuple):
    """All that scoring needs of some facts. Scoring waits on memory, so what it reads lies together.

    Each of `terms` is a term above its weight's bits. A fact gains the weight of each of its terms that the row has.

    `table[f]` has where fact `f`'s terms start, where its object's start and end, counted from there, and its prior.
    One more row ends the last fact. The prior is added whatever the row, or is a reason never to choose the fact.
    `topics[f]` are the topics that it answers.
    """

    terms: Array
    table: Array
    topics: Array

    def joined(self, other: "FactTerms") -> "FactTerms":
        table = np.concatenate([self.table[:-1], other.table])
        table[len(self.topics) :, _START] += len(self.terms)
        return FactTerms(np.append(self.terms, other.terms), table, np.append(self.topics, other.topics))


def terms_of_facts(facts: Facts, cells: Texts, preferred: tuple[str, ...]) -> FactTerms:
    """Prepare `facts` for scoring. `cells` are theirs, folded, and facts with `preferred` predicates will win."""
    spells_subject = facts.spells_subject()
    names = names_of(facts.subjects(spells_subject))
    name_lengths = pc.utf8_length(names).to_numpy()[np.cumsum(spells_subject) - 1]
    prior, topics = traits_of(facts.predicates())
    if preferred:
        prior += _PREFERRED * is_among(facts.predicates(), preferred)
    terms, table = _weigh(_terms_of(cells), cells, facts.subject_cell, name_lengths, prior, topics)
    return FactTerms(terms, table, topics)


def score_facts(texts: Texts, row_starts: Array, mentions: Mentions, candidates: Candidates, facts: FactTerms) -> None:
    """Fill in the scores of `candidates`. `texts` are folded, and `row_starts` index them."""
    _score(_terms_of(texts), row_starts, find_cues(texts), mentions, candidates, facts)


def _terms_of(texts: Texts) -> Array:
    terms = np.empty(2 * len(texts.codes), np.uint32)
    _find_terms(texts.codes, _classes(), _silent_terms(), terms)
    return terms


@cache
def _classes() -> Array:
    """By code point: `_CHARACTER`, `_IN_WORD`, `_SPACE` or 0."""
    classes = (unspaced_characters() * np.uint8(_CHARACTER)) | (word_characters() * np.uint8(_IN_WORD))
    classes[ord(" ")] = _SPACE
    return classes


@cache
def _silent_terms() -> Array:
    """By term: whether it is a function word, which counts only within a pair."""
    silent = np.zeros(_TERMS, np.bool_)
    words = decode(pa.array(_FUNCTION_WORDS.split()))
    terms = np.empty(2 * len(words.codes), np.uint32)
    _find_terms(words.codes, _classes(), silent, terms)
    silent[terms] = True
    return silent


@kernel
def _find_terms(codes: Array, classes: Array, silent: Array, terms: Array) -> None:
    """Two `terms` for each position, or zeros: the character or word that ends there, and its pair with the one before.

    `classes` classifies code points, and `silent` marks the terms that count only within a pair. Multiplying by a
    condition spares the loop a branch.
    """
    word_hash = 0
    previous = 0
    for at in range(len(codes)):
        code = np.int64(codes[at])
        class_ = classes[codes[at]]
        term = int(code & 0xFFFF) * (class_ == _CHARACTER)
        if class_ == _IN_WORD:
            word_hash = int((word_hash + code) * 0x5BD1E995 & 0xFFFFFFFF)
            if classes[codes[at + 1]] != _IN_WORD:
                term = _FIRST_WORD + (word_hash >> 16)
                word_hash = 0
        pair = _FIRST_PAIR + ((previous * 0x2545F491 + term) * 0x5BD1E995 >> 20 & 0xFFFF)
        terms[2 * at] = term * (not silent[np.uint32(term)])
        terms[2 * at + 1] = pair * ((previous != 0) & (term != 0))
        # The previous term outlasts a space and an unfinished word, but not a sign.
        previous = term + previous * (class_ >= _IN_WORD) * (term == 0)


@kernel
def _weigh(
    terms: Array, cells: Texts, subject_cell: Array, name_lengths: Array, prior: Array, topics: Array
) -> tuple[Array, Array]:
    """The first two arrays of `FactTerms`, from the `terms` of `cells`. This adds the `topics` that objects answer.

    A subject's sense is what it has beyond its name.
    """
    codes, starts = cells
    sense_lengths = starts[subject_cell + 1] - starts[subject_cell] - name_lengths
    kept = np.empty(len(terms) + 2 * sense_lengths.sum(), np.uint32)
    table = np.zeros((len(subject_cell) + 1, 4), np.int32)
    size = 0
    for fact in range(len(subject_cell)):
        subject = starts[subject_cell[fact]]
        subject_end = starts[subject_cell[fact] + 1] - 1
        predicate = starts[3 * fact + 1]
        object_ = starts[3 * fact + 2]
        object_end = starts[3 * fact + 3] - 1
        length = object_end - object_
        shared = 0
        while shared < length and codes[subject + shared] == codes[object_ + shared]:
            shared += 1
        if shared == length and (length == name_lengths[fact] or length == subject_end - subject):
            table[fact, _PRIOR] = REPEATS_SUBJECT
        elif length > _LONGEST_OBJECT:
            table[fact, _PRIOR] = PARAGRAPH
        else:
            table[fact, _PRIOR] = prior[fact]
            if 0x30 <= codes[object_] <= 0x39:  # The object starts with a digit.
                is_year = length > 4 and codes[object_ + 4] == _YEAR
                topics[fact] |= NUMBER_TOPIC | DATE_TOPIC * is_year
            origin = size
            for start, end, weight, per_term in (
                (predicate, object_ - 1, FULL_MATCH, _PER_PREDICATE_TERM),
                (object_, object_end, _OBJECT_WEIGHT, 0),
                (subject + name_lengths[fact], subject_end, _SENSE_WEIGHT, 0),
            ):
                first = size
                for at in range(2 * start, 2 * end):
                    kept[size] = terms[at]
                    size += terms[at] != 0
                term_weight = weight // max(size - first, 1) + per_term
                for at in range(first, size):
                    kept[at] = kept[at] << _WEIGHT_BITS | term_weight
                if start == object_:
                    table[fact, _OBJECT_START] = first - origin
                    table[fact, _OBJECT_END] = size - origin
        table[fact + 1, _START] = size
    return kept[:size].copy(), table


@kernel
def _score(
    terms: Array, row_starts: Array, cues: Cues, mentions: Mentions, candidates: Candidates, facts: FactTerms
) -> None:
    """Score every candidate against the rows' `terms`.

    `counts` holds how often each term occurs in the row, outside the mention at hand. A name's facts are adjacent, so
    one loop leaves the running total over all their terms in `totals`, and each score is a difference.
    """
    starts, ends, _, commonnesses = mentions
    first_facts, bounds, scores = candidates
    fact_terms, table, topics = facts
    cue_starts, cue_topics = cues
    flat_table = table.ravel()
    counts = np.zeros(_TERMS, np.uint16)
    totals = np.empty(len(fact_terms) + 1, np.int64)
    totals[0] = 0
    row_cues = np.searchsorted(cue_starts, row_starts)
    topics_from_cue = cue_topics.copy()  # This gets the topics of each cue and of those after it in its row.
    last_mention = len(first_facts) - 1
    mention = 0
    for row in range(len(row_starts) - 1):
        if mention == len(starts) or starts[mention] >= row_starts[row + 1]:
            continue
        for at in range(np.uint64(2 * row_starts[row]), np.uint64(2 * row_starts[row + 1])):
            counts[terms[at]] += 1
        cue = row_cues[row]
        cues_end = row_cues[row + 1]
        asked_before = 0
        for i in range(cues_end - 2, cue - 1, -1):
            topics_from_cue[i] |= topics_from_cue[i + 1]

        while mention < len(starts) and starts[mention] < row_starts[row + 1]:
            first_fact = first_facts[mention]
            count = bounds[mention + 1] - bounds[mention]
            # The table says where a fact's terms are, so it is prefetched twice as far ahead as they are.
            far_fact = first_facts[min(mention + 2 * _AHEAD, last_mention)]
            near_mention = min(mention + _AHEAD, last_mention)
            for line in range(3):
                prefetch(flat_table, 4 * far_fact + 16 * line)
            prefetch(topics, far_fact)
            for line in range(5):
                prefetch(fact_terms, table[np.uint64(first_facts[near_mention]), _START] + 16 * line)
            if not count:
                mention += 1
                continue

            # Add up the weights of the facts' terms that the rest of the row has.
            for at in range(np.uint64(2 * starts[mention]), np.uint64(2 * ends[mention])):
                counts[terms[at]] -= 1
            origin = table[first_fact, _START]
            total = 0
            for i in range(table[first_fact + count, _START] - origin):
                weighted_term = fact_terms[np.uint64(origin + i)]
                total += (weighted_term & _WEIGHT_MASK) * (counts[np.uint32(weighted_term >> _WEIGHT_BITS)] > 0)
                totals[np.uint64(i + 1)] = total

            # Find the topics that the row asks about, outside the mention.
            while cue < cues_end and cue_starts[cue] < starts[mention]:
                asked_before |= cue_topics[cue]
                cue += 1
            cue_after = cue
            while cue_after < cues_end and cue_starts[cue_after] < ends[mention]:
                cue_after += 1
            asked = asked_before
            if cue_after < cues_end:
                asked |= topics_from_cue[cue_after]

            commonness = commonnesses[mention]
            rarity = _PER_NAME_CHARACTER * min(ends[mention] - starts[mention], _LONG_NAME)
            rarity -= _PER_COMMONNESS * abs(commonness)
            best_said = -1  # This is the best candidate so far whose object is in the row.
            for i in range(count):
                fact = np.uint64(first_fact + i)
                candidate = np.uint64(bounds[mention] + i)
                start = table[fact, _START] - origin
                prior = table[fact, _PRIOR]
                end = table[fact + np.uint64(1), _START] - origin
                gained = totals[np.uint64(end)] - totals[np.uint64(start)]
                answered = asked & topics[fact] if asked else 0
                bonus = _ANSWERS * (answered & ~NUMBER_TOPIC != 0) + _IS_NUMBER * (answered & NUMBER_TOPIC != 0)
                is_unsupported = (commonness < 0) & (gained < _SUPPORT)
                score = UNSUPPORTED if is_unsupported else gained + bonus + prior + rarity
                scores[candidate] = prior if prior < NEVER else score
                if gained > _OBJECT_WEIGHT // 2 and scores[candidate] > NEVER:
                    # The row has the whole object if it gained the weight of each of the object's terms.
                    low = start + table[fact, _OBJECT_START]
                    high = start + table[fact, _OBJECT_END]
                    object_gained = totals[high] - totals[low]
                    if low < high and object_gained == (high - low) * (fact_terms[origin + low] & _WEIGHT_MASK):
                        worse = bounds[mention] + i
                        if best_said < 0 or score > scores[best_said]:
                            best_said, worse = worse, best_said
                        if worse >= 0:
                            scores[worse] -= _SAID_AGAIN

            for at in range(np.uint64(2 * starts[mention]), np.uint64(2 * ends[mention])):
                counts[terms[at]] += 1
            mention += 1
        for at in range(np.uint64(2 * row_starts[row]), np.uint64(2 * row_starts[row + 1])):
            counts[terms[at]] = 0
