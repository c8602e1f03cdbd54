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

# In place of a score, why a fact is never chosen.
NEVER = -(1 << 30)
REPEATS_SUBJECT, PARAGRAPH, UNSUPPORTED = NEVER - 1, NEVER - 2, NEVER - 3

# Scores are integers, so that they add up alike in every batch. Each part's weight is shared among its terms.
FULL_MATCH = 10_000  # For a predicate.
_OBJECT_WEIGHT = 4_000
_SENSE_WEIGHT = 5_000
_PER_PREDICATE_TERM = 300  # Of two predicates that match in full, the longer says more.
_ANSWERS = 4_500
_IS_NUMBER = 800
_PREFERRED = 10 * FULL_MATCH  # More than any other fact can reach.
_SAID_AGAIN = 3 * FULL_MATCH  # Lost by all but the best of a name's facts whose object the row already has.
_SUPPORT = 3_900  # What the row must say for an everyday word that is no noun. One shared character is less.
_PER_NAME_CHARACTER, _LONG_NAME = 20, 8
_PER_COMMONNESS = 40
_LONGEST_OBJECT = 100  # Code points; longer ones are paragraphs.
_AHEAD = 3  # Mentions, for prefetching.
_YEAR = ord("年")
_FUNCTION_WORDS = "的 了 是 在 和 与 吗 呢 啊 a an the of is are was in on to and"

# Terms are numbered: 0 for none, then characters, hashed words and hashed pairs, 2¹⁶ of each.
_KIND = 1 << 16
_TERMS = 3 * _KIND
_WEIGHT_BITS = 14  # Enough for FULL_MATCH and _PER_PREDICATE_TERM together, and they leave 18 for a term.
_WEIGHT = (1 << _WEIGHT_BITS) - 1
_START, _OBJECT_START, _OBJECT_END, _PRIOR = range(4)
# Kinds of code point. Any other (0) is a sign, which ends a phrase.
_CHARACTER, _IN_WORD, _SPACE = 1, 2, 3


class Candidates(NamedTuple):
    """Mention `m` offers the facts `first[m]`, `first[m] + 1`, …, scored `scores[offsets[m]:offsets[m + 1]]`."""

    first: Array
    offsets: Array
    scores: Array


class FactTerms(NamedTuple):
    """Each of `terms` is a term above its weight's bits. Scoring waits on memory, so what it reads lies together.

    `table[f]` has where fact `f`'s terms start, where its object's start and end, counted from there, and its prior.
    One more row ends the last fact. A fact gains the weight of each of its terms that the row has. Its prior is added
    whatever the row, or is a reason never to choose it. `topics[f]` are those that it answers.
    """

    terms: Array
    table: Array
    topics: Array

    def joined(self, other: "FactTerms") -> "FactTerms":
        table = np.concatenate([self.table[:-1], other.table])
        table[len(self.topics) :, _START] += len(self.terms)
        return FactTerms(np.append(self.terms, other.terms), table, np.append(self.topics, other.topics))


def terms_of_facts(facts: Facts, cells: Texts, preferred: tuple[str, ...]) -> FactTerms:
    """The facts' `cells` are folded."""
    is_written = np.diff(facts.subject_cell, prepend=-1) > 0
    names = names_of(facts.cells.take(facts.subject_cell[is_written]))
    name_lengths = pc.utf8_length(names).to_numpy()[np.cumsum(is_written) - 1]
    prior, topics = traits_of(facts.predicates())
    if preferred:
        prior += _PREFERRED * is_among(facts.predicates(), preferred)
    return FactTerms(*_weigh(_terms_of(cells), cells, facts.subject_cell, name_lengths, prior, topics), topics)


def score_facts(texts: Texts, row_starts: Array, mentions: Mentions, candidates: Candidates, facts: FactTerms) -> None:
    """Fill in the scores of `candidates`. `texts` are folded, and `row_starts` index them."""
    _score(_terms_of(texts), row_starts, find_cues(texts), mentions, candidates, facts)


def _terms_of(texts: Texts) -> Array:
    terms = np.empty(2 * len(texts.codes), np.uint32)
    _find_terms(texts.codes, _kinds(), _silent_terms(), terms)
    return terms


@cache
def _kinds() -> Array:
    kinds = (unspaced_characters() * np.uint8(_CHARACTER)) | (word_characters() * np.uint8(_IN_WORD))
    kinds[ord(" ")] = _SPACE
    return kinds


@cache
def _silent_terms() -> Array:
    silent = np.zeros(_TERMS, np.bool_)
    words = decode(pa.array(_FUNCTION_WORDS.split()))
    terms = np.empty(2 * len(words.codes), np.uint32)
    _find_terms(words.codes, _kinds(), silent, terms)
    silent[terms] = True
    return silent


@kernel
def _find_terms(codes: Array, kinds: Array, silent: Array, terms: Array) -> None:
    """Two `terms` for each position, or zeros: the character or word that ends there, and its pair with the one before.

    `kinds` classifies code points, and `silent` marks the terms that count only within a pair.
    """
    word, previous = 0, 0
    for at in range(len(codes)):
        code, kind = np.int64(codes[at]), kinds[codes[at]]
        term = int(code & 0xFFFF) * (kind == _CHARACTER)
        if kind == _IN_WORD:
            word = int((word + code) * 0x5BD1E995 & 0xFFFFFFFF)
            if kinds[codes[at + 1]] != _IN_WORD:
                term, word = _KIND + (word >> 16), 0
        pair = 2 * _KIND + ((previous * 0x2545F491 + term) * 0x5BD1E995 >> 20 & 0xFFFF)
        terms[2 * at] = term * (not silent[np.uint32(term)])
        terms[2 * at + 1] = pair * ((previous != 0) & (term != 0))
        previous = term + previous * (kind >= _IN_WORD) * (term == 0)


@kernel
def _weigh(
    terms: Array, cells: Texts, subject_cell: Array, name_lengths: Array, prior: Array, topics: Array
) -> tuple[Array, Array]:
    """The first two arrays of `FactTerms`, from the `terms` of `cells`. Adds the `topics` that objects answer.

    A subject's sense is what it has beyond its name.
    """
    starts, codes = cells.offsets, cells.codes
    most = len(terms) + 2 * (starts[subject_cell + 1] - starts[subject_cell] - name_lengths).sum()
    kept, table = np.empty(most, np.uint32), np.zeros((len(subject_cell) + 1, 4), np.int32)
    size = 0
    for fact in range(len(subject_cell)):
        subject, subject_end = starts[subject_cell[fact]], starts[subject_cell[fact] + 1] - 1
        predicate, object_, object_end = starts[3 * fact + 1], starts[3 * fact + 2], starts[3 * fact + 3] - 1
        length, shared = object_end - object_, 0
        while shared < length and codes[subject + shared] == codes[object_ + shared]:
            shared += 1
        repeats_subject = shared == length and (length == name_lengths[fact] or length == subject_end - subject)
        if repeats_subject or length > _LONGEST_OBJECT:
            table[fact, _PRIOR] = REPEATS_SUBJECT if repeats_subject else PARAGRAPH
        else:
            table[fact, _PRIOR], origin = prior[fact], size
            if 0x30 <= codes[object_] <= 0x39:
                topics[fact] |= NUMBER_TOPIC | DATE_TOPIC * (length > 4 and codes[object_ + 4] == _YEAR)
            for start, end, weight, extra in (
                (predicate, object_ - 1, FULL_MATCH, _PER_PREDICATE_TERM),
                (object_, object_end, _OBJECT_WEIGHT, 0),
                (subject + name_lengths[fact], subject_end, _SENSE_WEIGHT, 0),
            ):
                first = size
                for at in range(2 * start, 2 * end):
                    kept[size] = terms[at]
                    size += terms[at] != 0
                each = weight // max(size - first, 1) + extra
                for at in range(first, size):
                    kept[at] = kept[at] << _WEIGHT_BITS | each
                if start == object_:
                    table[fact, _OBJECT_START], table[fact, _OBJECT_END] = first - origin, size - origin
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
    counts, totals = np.zeros(_TERMS, np.uint16), np.empty(len(facts.terms) + 1, np.int64)
    totals[0] = 0
    (starts, ends, _, commonnesses), (first, bounds, scores) = mentions, candidates
    (fact_terms, table, topics), flat = facts, facts.table.ravel()
    row_cues, cue_starts, cue_topics = np.searchsorted(cues.start, row_starts), cues.start, cues.topics
    later, mention = cue_topics.copy(), 0  # The topics of each cue and of those after it in its row.
    for row in range(len(row_starts) - 1):
        if mention == len(starts) or starts[mention] >= row_starts[row + 1]:
            continue
        for at in range(np.uint64(2 * row_starts[row]), np.uint64(2 * row_starts[row + 1])):
            counts[terms[at]] += 1
        cue, last_cue, earlier = row_cues[row], row_cues[row + 1], 0
        for i in range(last_cue - 2, cue - 1, -1):
            later[i] |= later[i + 1]
        while mention < len(starts) and starts[mention] < row_starts[row + 1]:
            fact, count = first[mention], bounds[mention + 1] - bounds[mention]
            later_fact, sooner = first[min(mention + 2 * _AHEAD, len(first) - 1)], min(mention + _AHEAD, len(first) - 1)
            for line in range(3):
                prefetch(flat, 4 * later_fact + 16 * line)
            prefetch(topics, later_fact)
            for line in range(5):
                prefetch(fact_terms, table[np.uint64(first[sooner]), _START] + 16 * line)
            if not count:
                mention += 1
                continue
            for at in range(np.uint64(2 * starts[mention]), np.uint64(2 * ends[mention])):
                counts[terms[at]] -= 1
            origin, total = table[fact, _START], 0
            for i in range(table[fact + count, _START] - origin):
                entry = fact_terms[np.uint64(origin + i)]
                total += (entry & _WEIGHT) * (counts[np.uint32(entry >> _WEIGHT_BITS)] > 0)
                totals[np.uint64(i + 1)] = total
            while cue < last_cue and cue_starts[cue] < starts[mention]:
                earlier, cue = earlier | cue_topics[cue], cue + 1
            after = cue
            while after < last_cue and cue_starts[after] < ends[mention]:
                after += 1
            asked, commonness = earlier | (later[after] if after < last_cue else 0), commonnesses[mention]
            rarity = _PER_NAME_CHARACTER * min(ends[mention] - starts[mention], _LONG_NAME)
            rarity -= _PER_COMMONNESS * abs(commonness)
            said = -1  # The best candidate so far whose object is in the row.
            for i in range(count):
                row_of, candidate = np.uint64(fact + i), np.uint64(bounds[mention] + i)
                start, prior = table[row_of, _START] - origin, table[row_of, _PRIOR]
                gained = totals[np.uint64(table[row_of + np.uint64(1), _START] - origin)] - totals[np.uint64(start)]
                answered = asked & topics[row_of] if asked else 0
                bonus = _ANSWERS * (answered & ~NUMBER_TOPIC != 0) + _IS_NUMBER * (answered & NUMBER_TOPIC != 0)
                score = UNSUPPORTED if (commonness < 0) & (gained < _SUPPORT) else gained + bonus + prior + rarity
                scores[candidate] = prior if prior < NEVER else score
                if gained > _OBJECT_WEIGHT // 2 and scores[candidate] > NEVER:
                    low, high = start + table[row_of, _OBJECT_START], start + table[row_of, _OBJECT_END]
                    if low < high and totals[high] - totals[low] == (high - low) * (fact_terms[origin + low] & _WEIGHT):
                        this = bounds[mention] + i
                        said, worse = (this, said) if said < 0 or score > scores[said] else (said, this)
                        if worse >= 0:
                            scores[worse] -= _SAID_AGAIN
            for at in range(np.uint64(2 * starts[mention]), np.uint64(2 * ends[mention])):
                counts[terms[at]] += 1
            mention += 1
        for at in range(np.uint64(2 * row_starts[row]), np.uint64(2 * row_starts[row + 1])):
            counts[terms[at]] = 0
