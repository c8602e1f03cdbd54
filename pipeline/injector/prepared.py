"""Some names' facts, with all that can be worked out about them before any row is read. Large batches share them."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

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

    def size(self) -> int:
        return self.facts.cells.nbytes


class PreparedKinds(NamedTuple):
    """A list of the kinds' numbers for each of the `names`."""

    names: Array
    kinds: pa.Array

    def joined(self, other: "PreparedKinds") -> "PreparedKinds":
        return PreparedKinds(np.append(self.names, other.names), pa.concat_arrays([self.kinds, other.kinds]))

    def size(self) -> int:
        return self.kinds.nbytes + self.names.nbytes


Content = TypeVar("Content", Prepared, PreparedKinds)


class Kept(Generic[Content]):
    """Most of a batch's names were in the batches before it. Threads may share this, since nothing kept is changed."""

    def __init__(self) -> None:
        self._kept: Content | None = None

    def of(self, mentioned: Array, prepare: Callable[[Array], Content]) -> tuple[Content, Array]:
        """What is prepared for the `mentioned` names, among others, and each one's place in it.

        `prepare` is not kept. It is the injector's method, and in a reference cycle a dropped injector would hold its
        store's files open until the next garbage collection.
        """
        distinct = pc.dictionary_encode(pa.array(mentioned, pa.int64()))
        names, kept = distinct.dictionary, self._kept
        if kept is None or len(names) < _LEAST_NAMES or kept.size() > _MOST_BYTES:
            kept = prepare(np.sort(names.to_numpy()))
        elif len(new := names.filter(pc.invert(pc.is_in(names, pa.array(kept.names))))):
            kept = kept.joined(prepare(np.sort(new.to_numpy())))
        if len(names) >= _LEAST_NAMES:
            self._kept = kept
        places = pc.index_in(names, pa.array(kept.names)).to_numpy().astype(np.int64)
        return kept, places.take(distinct.indices.to_numpy())
