"""The marks of a pair: how each token, and each name of the graph, bears on the other text.

Every token has a feature for its side, for whether the other text has it (not at all, alone, or with a neighbour), and
for how common it is. That needs no graph. A token under one of the row's links also has features for the link's
relation, its predicate and its grade. A view gives each feature a vector, and the votes count them.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.ragged import Array, offsets_of, owners_of, positions_within, ranges, sorted_distinct

# A token is common to the grade 1, 2 or 3 if this share of the texts have it.
_COMMON_SHARES = (0.004, 0.02, 0.1)
COMMONNESSES = len(_COMMON_SHARES) + 1
SHARINGS = 3
OVERLAP_FEATURES = 2 * SHARINGS * COMMONNESSES

# What a name is to the other text. Where a token is under several links, the last of these wins.
_ROLES = ("alone", "sibling", "object", "subject", "alias", "same")
_OBJECT = _ROLES.index("object")
_SUBJECT = _ROLES.index("subject")
_JOINED_ROLES = ("sibling", "object", "subject")  # These have a predicate and a grade.
_GRADES = 4
_MOST_PREDICATES = 16
_LEAST_LINKS_OF_A_PREDICATE = 3


class Tokens(NamedTuple):
    """The text tokens of some rows, special ones included. `side` is 0 or 1, or -1 for a special token."""

    row: Array
    ids: Array
    side: Array


class PairFeatures:
    """Numbers the features from 1, first those of overlap and then those of links.

    `common` has the token ids of each grade from 1. `predicates` are those with features of their own, or None if
    links aren't read.
    """

    def __init__(self, common: Sequence[Sequence[int]] = (), predicates: Sequence[str] | None = None) -> None:
        self._common = [list(ids) for ids in common]
        self._predicates = None if predicates is None else list(predicates)
        self.reads_links = predicates is not None
        # The last entry is for every token that is beyond the others.
        self._commonness = np.zeros(2 + max((max(ids, default=0) for ids in common), default=0), np.int64)
        for grade, ids in enumerate(self._common, 1):
            self._commonness[ids] = grade

        self._first_role = 1 + OVERLAP_FEATURES
        self._first_grade = self._first_role + 2 * len(_ROLES)
        self._first_predicate = self._first_grade + 2 * len(_JOINED_ROLES) * _GRADES
        self.count = OVERLAP_FEATURES
        if predicates is not None:
            self.count = self._first_predicate - 1 + 2 * len(_JOINED_ROLES) * len(predicates)

    @staticmethod
    def fit(texts: pa.RecordBatch, links: pa.Array | None) -> "PairFeatures":
        """Count tokens in the rows `texts`, which need no label, and predicates in the labelled rows' `links`."""
        row, ids, side = tokens_of(texts)
        size = int(ids.max()) + 1
        is_text = side >= 0
        in_each_text = sorted_distinct(((2 * row + side) * size + ids)[is_text]) % size
        shares = (np.bincount(in_each_text) - 1) / (2 * len(texts))  # One text alone makes no token common.
        grades = np.searchsorted(_COMMON_SHARES, shares, side="right")
        common = [np.flatnonzero(grades == grade).tolist() for grade in range(1, COMMONNESSES)]
        if links is None:
            return PairFeatures(common)
        counts = Counter(predicate for predicate in links.flatten().field("predicate").to_pylist() if predicate)
        commonest = counts.most_common(_MOST_PREDICATES)
        return PairFeatures(
            common, [predicate for predicate, count in commonest if count >= _LEAST_LINKS_OF_A_PREDICATE]
        )

    def state(self) -> dict[str, Any]:
        """The keywords that make these features again, as JSON."""
        return {"common": self._common, "predicates": self._predicates}

    def of_tokens(self, tokens: Tokens, links: pa.Array | None) -> Array:
        """For each token, the numbers of its features, padded with zeros. A feature's side is its number's parity."""
        commonness = self._commonness[np.minimum(tokens.ids, len(self._commonness) - 1)]
        features = [1 + 2 * (_sharing(tokens) * COMMONNESSES + commonness)]
        if self.reads_links:
            features += self._of_links(tokens, links)
        without_side = np.column_stack(features)
        side = tokens.side[:, None]
        return np.where((without_side > 0) & (side >= 0), without_side + side, 0)

    def _of_links(self, tokens: Tokens, row_links: pa.Array) -> list[Array]:
        """Each token's features of its role, grade and predicate, as they are on side 0; or zeros."""
        links = row_links.flatten()
        row = owners_of(row_links.value_lengths().fill_null(0).to_numpy())
        role = pc.index_in(links.field("relation"), pa.array(_ROLES)).to_numpy().astype(np.int64)
        grade = links.field("grade").to_numpy().astype(np.int64)
        known = pa.array(self._predicates, pa.string())
        predicate = pc.index_in(links.field("predicate"), known).fill_null(-1).to_numpy().astype(np.int64)

        # From here on there is an entry for each of a link's two ends.
        role = np.append(role, np.where(role == _SUBJECT, _OBJECT, role))
        row, grade, predicate = (np.tile(values, 2) for values in (row, grade, predicate))
        starts, ends = (
            np.append(links.field(f"mention_{bound}"), links.field(f"other_mention_{bound}")).astype(np.int64)
            for bound in ("start", "end")
        )
        lengths = np.bincount(tokens.row, minlength=len(row_links))
        sizes = np.maximum(np.minimum(ends, lengths[row]) - starts, 0)  # Another row's links may reach beyond this one.
        covered = ranges(offsets_of(lengths)[row] + starts, sizes)

        # Each token takes the end with the last role, and of those the last end. Zero stands for none.
        ranks = 1 + role * len(role) + np.arange(len(role))
        best_rank = np.zeros(len(tokens.ids), np.int64)
        np.maximum.at(best_rank, covered, np.repeat(ranks, sizes))
        end_of_token = np.where(best_rank > 0, (best_rank - 1) % max(len(role), 1), len(role))

        joined = role - _ROLES.index(_JOINED_ROLES[0])
        is_joined = (joined >= 0) & (joined < len(_JOINED_ROLES))
        of_ends = [
            self._first_role + 2 * role,
            is_joined * (self._first_grade + 2 * (joined * _GRADES + grade)),
            (is_joined & (predicate >= 0)) * (self._first_predicate + 2 * (predicate * len(_JOINED_ROLES) + joined)),
        ]
        return [np.append(features, 0)[end_of_token] for features in of_ends]


def tokens_of(rows: pa.RecordBatch) -> Tokens:
    """The texts' tokens. Not every tokenizer has token types, so the sides are told by the separator between them."""
    lengths = rows["text_length"].to_numpy().astype(np.int64)
    lists = rows["input_ids"]
    starts = offsets_of(lists.value_lengths().to_numpy())[:-1]
    ids = lists.flatten().to_numpy()[ranges(starts, lengths)].astype(np.int64)
    row = owners_of(lengths)
    bounds = offsets_of(lengths)
    is_separator = ids == ids[bounds[1:] - 1][row]
    is_first = positions_within(lengths) == 0
    separators_before = offsets_of(is_separator & ~is_first)
    is_second = separators_before[:-1] > separators_before[bounds[:-1]][row]
    return Tokens(row, ids, np.where(is_separator | is_first, -1, is_second))


def _sharing(tokens: Tokens) -> Array:
    """For each token: 2 if the other text has it with one of its neighbours, 1 if only alone, and else 0."""
    row, ids, side = tokens
    size = int(ids.max(initial=0)) + 1
    keys = row * size + ids
    is_shared = _in_other_text(keys, side)
    # Only two shared tokens can be a shared pair.
    firsts = np.flatnonzero(is_shared[:-1] & is_shared[1:])
    firsts = firsts[_in_other_text(keys[firsts] * size + ids[firsts + 1], side[firsts])]
    sharing = is_shared.astype(np.int64)
    sharing[firsts] = 2
    sharing[firsts + 1] = 2
    return sharing


def _in_other_text(keys: Array, side: Array) -> Array:
    """Whether each key also occurs on the other side."""
    sided = np.where(side >= 0, 2 * keys + side, -2)
    present = np.append(np.sort(sided), -2)
    return present[np.searchsorted(present[:-1], sided ^ 1)] == sided ^ 1
