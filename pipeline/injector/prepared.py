"""Some names' facts, with all that can be worked out about them before any row is read. Large batches share them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kg.records import Facts
from kg.relevance import FactTerms
from kg.support.ragged import Array
from pipeline.injector.row_layout import FactTokens

_LEAST_NAMES = 2_000  # Fewer are prepared anew sooner than what is kept could be copied.
_MOST_BYTES = 32 << 20  # Of the facts' words. With their tokens and terms, that is some 250 MB.


class Prepared(NamedTuple):
    """`names` are the store's numbers, and `cost` is each fact's tokens. `terms` is None if facts aren't ranked."""

    names: Array
    facts: Facts
    tokens: FactTokens
    cost: Array
    terms: FactTerms | None

    def joined(self, other: "Prepared") -> "Prepared":
        facts, terms = self.facts.joined(other.facts), None
        if self.terms and other.terms:
            facts = facts._replace(identity=np.append(self.facts.identity, other.facts.identity))
            terms = self.terms.joined(other.terms)
        names, cost = np.append(self.names, other.names), np.append(self.cost, other.cost)
        return Prepared(names, facts, self.tokens.joined(other.tokens), cost, terms)


class PreparedFacts:
    """Most of a batch's names were in the batches before it. Threads may share this, since nothing kept is changed."""

    def __init__(self, prepare: Callable[[Array], Prepared]) -> None:
        self._prepare = prepare
        self._kept: Prepared | None = None

    def of(self, mentioned: Array) -> tuple[Prepared, Array]:
        """Facts that include those of the `mentioned` names, and each one's place among them."""
        distinct = pc.dictionary_encode(pa.array(mentioned, pa.int64()))
        names, kept = distinct.dictionary, self._kept
        if kept is None or len(names) < _LEAST_NAMES or kept.facts.cells.nbytes > _MOST_BYTES:
            kept = self._prepare(np.sort(names.to_numpy()))
        elif len(new := names.filter(pc.invert(pc.is_in(names, pa.array(kept.names))))):
            kept = kept.joined(self._prepare(np.sort(new.to_numpy())))
        if len(names) >= _LEAST_NAMES:
            self._kept = kept
        places = pc.index_in(names, pa.array(kept.names)).to_numpy().astype(np.int64)
        return kept, places.take(distinct.indices.to_numpy())
