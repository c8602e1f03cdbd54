"""A link's score, which is about the chance that its entry is right; and the least score that is worth giving."""

import math
from collections.abc import Sequence

from kg.entries.candidates import NearName

USUAL_LEAST_SCORE = 0.5
UNLIKELY = 0.25  # The factor for a name that matches, where the text gives reason to think that it is not meant.

# Weights in log-odds. They are those of a logistic regression on disease names, rounded, and changed so that a
# left-over word never counts for a name.
_BIAS, _COSINE, _LEAD, _COMMONNESS = -3.6, 3.0, 6.0, 0.2
_SAME_WORDS, _WORD_ONLY_IN_SPAN, _WORD_ONLY_IN_NAME, _NAMED_IN_TEXT = 2.3, -0.3, -1.0, 1.0
_MOST_LEAD, _MOST_WORDS = 0.2, 2
_LEAST_COSINE_OF_SAME_WORDS = 0.7  # Short words that end otherwise, as obese and obesity do, share few letters.
_HIGHEST = 0.99  # Only a name or an alias scores 1.

_LEAST_SCORES_TRIED = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9)
_PRICE_OF_A_CHANGE = 40  # In right entries, for each 1 away from the usual. It keeps a few dev spans from moving it.


def of_near_name(near: NearName, rival_cosine: float, is_named_in_text: bool) -> float:
    """`rival_cosine` is that of the nearest name of any other entity.

    A name whose numbers, lone letters or negations aren't the span's scores 0, however alike the rest is.
    """
    only_in_span, only_in_name, conflicts = near.difference
    if conflicts:
        return 0.0
    has_same_words = only_in_span == only_in_name == 0
    cosine = max(near.cosine, _LEAST_COSINE_OF_SAME_WORDS) if has_same_words else near.cosine
    lead = max(min(cosine - rival_cosine, _MOST_LEAD), -_MOST_LEAD)
    log_odds = (
        _BIAS
        + _COSINE * cosine
        + _LEAD * lead
        + _COMMONNESS * near.commonness
        + _SAME_WORDS * has_same_words
        + _WORD_ONLY_IN_SPAN * min(only_in_span, _MOST_WORDS)
        + _WORD_ONLY_IN_NAME * min(only_in_name, _MOST_WORDS)
        + _NAMED_IN_TEXT * is_named_in_text
    )
    return min(1 / (1 + math.exp(-log_odds)), _HIGHEST)


def least_worth_giving(links: Sequence[tuple[float, bool]]) -> float:
    """From some links' scores and whether each is right: the least score at which right ones most outnumber wrong."""

    def gain(least: float) -> float:
        given = [is_right for score, is_right in links if score >= least]
        return given.count(True) - given.count(False) - _PRICE_OF_A_CHANGE * abs(least - USUAL_LEAST_SCORE)

    return max(_LEAST_SCORES_TRIED, key=gain)
